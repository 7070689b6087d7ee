package v1alpha1

import apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

// Overriders are applied in this order: image, command, args, labels, annotations, plaintext.
type Overriders struct {
	// Image changes parts of image references.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Image []ImageOverrider `json:"imageOverrider,omitempty"`
	// Command changes a container's command.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Command []ListOverrider `json:"commandOverrider,omitempty"`
	// Args changes a container's arguments.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Args []ListOverrider `json:"argsOverrider,omitempty"`
	// Labels changes the pod's labels.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Labels []MapOverrider `json:"labelsOverrider,omitempty"`
	// Annotations changes the pod's annotations.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Annotations []MapOverrider `json:"annotationsOverrider,omitempty"`
	// Plaintext is a JSON patch of the pod.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Plaintext []PlaintextOverrider `json:"plaintext,omitempty"`
}

// Operator is what an overrider does.
//
// +kubebuilder:validation:Enum=add;remove;replace
type Operator string

// The operators.
const (
	Add     Operator = "add"
	Remove  Operator = "remove"
	Replace Operator = "replace"
)

// ImageComponent is a part of an image reference.
//
// +kubebuilder:validation:Enum=Registry;Repository;Tag
type ImageComponent string

// The parts of an image reference. Tag stands for a digest too.
const (
	Registry   ImageComponent = "Registry"
	Repository ImageComponent = "Repository"
	Tag        ImageComponent = "Tag"
)

// ImageOverrider appends to, empties or sets one part of an image reference.
//
// +kubebuilder:validation:XValidation:rule="self.operator == 'remove' || has(self.value) && size(self.value) > 0",fieldPath=".value",message="add and replace need a value"
// +kubebuilder:validation:XValidation:rule="self.component != 'Repository' || self.operator != 'remove'",fieldPath=".operator",message="an image cannot do without its Repository"
// +kubebuilder:validation:XValidation:rule="self.component != 'Tag' || self.operator != 'add' || !has(self.value) || self.value.matches('^[-.A-Za-z0-9_]*$')",fieldPath=".value",message="must be text that a tag can end with; to set a digest, use replace"
// +kubebuilder:validation:XValidation:rule="self.component != 'Tag' || self.operator != 'replace' || !has(self.value) || self.value.matches('^([A-Za-z0-9_][-.A-Za-z0-9_]{0,127}|sha[0-9]+:[0-9a-f]{64,})$')",fieldPath=".value",message="must be a tag or a digest"
type ImageOverrider struct {
	// Predicate picks one image. Without it, the containers of the controller's template change, and no init container does.
	Predicate *ImagePredicate `json:"predicate,omitempty"`
	Component ImageComponent  `json:"component"`
	Operator  Operator        `json:"operator"`
	// Value is ignored by remove.
	// +kubebuilder:validation:MaxLength=255
	// +kubebuilder:validation:Pattern=`^[-A-Za-z0-9_.:/\[\]]*$`
	Value string `json:"value,omitempty"`
}

// ImagePredicate picks one image reference in a pod.
//
// +kubebuilder:validation:XValidation:rule="has(self.path) != has(self.containerName)",message="set exactly one of path and containerName"
type ImagePredicate struct {
	// Path is a JSON pointer to the image of a container, an init container or a volume, such as /spec/initContainers/0/image.
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^/spec/((containers|initContainers)/[0-9]+/image|volumes/[0-9]+/image/reference)$`
	Path string `json:"path,omitempty"`
	// ContainerName names a container or an init container. A pod that has none of that name is left alone.
	// +kubebuilder:validation:MinLength=1
	ContainerName string `json:"containerName,omitempty"`
}

// PodPath is a JSON pointer into a pod's spec, labels or annotations.
//
// +kubebuilder:validation:MaxLength=512
// +kubebuilder:validation:Pattern=`^/(spec/.+|metadata/(labels|annotations)(/.+)?)$`
type PodPath string

// ListOverrider appends to a container's command or args, or removes whole elements.
//
// +kubebuilder:validation:XValidation:rule="self.operator != 'replace'",fieldPath=".operator",message="must be add or remove"
type ListOverrider struct {
	// ContainerName names a container or an init container. A pod that has none of that name is left alone.
	// +kubebuilder:validation:MinLength=1
	ContainerName string   `json:"containerName"`
	Operator      Operator `json:"operator"`
	// +listType=atomic
	Value []string `json:"value,omitempty"`
}

// MapOverrider changes labels or annotations: add sets keys, replace sets those that exist, and remove deletes them.
type MapOverrider struct {
	Operator Operator `json:"operator"`
	// +kubebuilder:validation:MinProperties=1
	// +kubebuilder:validation:MaxProperties=32
	Value map[string]string `json:"value"`
}

// PlaintextOverrider is one operation of a JSON patch.
//
// +kubebuilder:validation:XValidation:rule="!(self.path in ['/spec/nodeName', '/spec/schedulerName'])",fieldPath=".path",message="may not take the pod away from the scheduler"
type PlaintextOverrider struct {
	Path     PodPath  `json:"path"`
	Operator Operator `json:"operator"`
	// Value is needed by add and replace.
	Value *apiextensionsv1.JSON `json:"value,omitempty"`
}
