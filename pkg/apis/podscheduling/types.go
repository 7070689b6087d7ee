// Package podscheduling is the PodSchedulingContext API. Kubernetes 1.30 and 1.31 serve the same fields in resource.k8s.io.
//
// +groupName=gpusched.io
// +versionName=v1alpha1
package podscheduling

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource is where current clusters serve the kind.
var Resource = schema.GroupVersionResource{Group: "gpusched.io", Version: "v1alpha1", Resource: "podschedulingcontexts"}

// MaxNodes is the length limit of every list of nodes.
const MaxNodes = 128

// PodSchedulingContext is where the scheduler and the controllers of a pod's claims agree on a node.
// It has the name of its pod, and is owned by it.
//
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=SelectedNode,type=string,JSONPath=`.spec.selectedNode`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type PodSchedulingContext struct { //nolint:revive // The type's name is the kind's.
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status,omitzero,omitempty"`
}

// Spec is written by the scheduler.
type Spec struct {
	// SelectedNode is the node to allocate the pod's claims for. While it is empty, controllers only answer.
	// +kubebuilder:validation:MaxLength=253
	SelectedNode string `json:"selectedNode,omitempty"`
	// PotentialNodes are the nodes that the pod could run on, best first.
	// +listType=set
	// +kubebuilder:validation:MaxItems=128
	// +kubebuilder:validation:items:MaxLength=253
	PotentialNodes []string `json:"potentialNodes,omitempty"`
}

// Status is written by the controllers.
type Status struct {
	// ResourceClaims has an answer for each claim whose controller has looked at the potential nodes.
	// +listType=map
	// +listMapKey=name
	ResourceClaims []Answer `json:"resourceClaims,omitempty"`
}

// Answer is a controller's word on one claim.
type Answer struct {
	// Name is that of the entry in the pod's spec.resourceClaims, not that of the ResourceClaim.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// UnsuitableNodes are the potential nodes for which the claim cannot be allocated.
	// +listType=set
	// +kubebuilder:validation:MaxItems=128
	// +kubebuilder:validation:items:MaxLength=253
	UnsuitableNodes []string `json:"unsuitableNodes,omitempty"`
}

// AnswerFor returns the answer for an entry of the pod's spec.resourceClaims, or nil. The context may be nil.
func (c *PodSchedulingContext) AnswerFor(name string) *Answer {
	if c != nil {
		for i, answer := range c.Status.ResourceClaims {
			if answer.Name == name {
				return &c.Status.ResourceClaims[i]
			}
		}
	}
	return nil
}
