package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// SpreadPolicy divides the replicas of each workload that it selects among groups of nodes.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Division,type=string,JSONPath=`.spec.division`
// +kubebuilder:printcolumn:name=Dynamic-Weight,type=string,JSONPath=`.spec.dynamicWeight`
// +kubebuilder:printcolumn:name=Placed/Wanted,type=string,JSONPath=`.status.summary`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Balanced,type=string,JSONPath=`.status.conditions[?(@.type=="Balanced")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type SpreadPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec SpreadPolicySpec `json:"spec"`
	// +optional
	Status SpreadPolicyStatus `json:"status,omitzero"`
}

// SpreadPolicyList is a list of policies.
//
// +kubebuilder:object:root=true
type SpreadPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []SpreadPolicy `json:"items"`
}

// SpreadPolicySpec says which pods go where.
//
// +kubebuilder:validation:XValidation:rule="has(self.targets) != has(self.topologyKey)",fieldPath=".targets",message="set exactly one of targets and topologyKey"
// +kubebuilder:validation:XValidation:rule="!has(self.dynamicWeight) || !has(self.targets) || self.targets.all(t, !has(t.weight) || t.weight == 0)",fieldPath=".dynamicWeight",message="dynamicWeight replaces weights, so no target may have a weight other than 0"
// +kubebuilder:validation:XValidation:rule="!has(self.targets) || self.targets.exists(t, !has(t.weight) || t.weight > 0)",fieldPath=".targets",message="at least one target must have a weight above 0"
// +kubebuilder:validation:XValidation:rule="!has(self.targets) || !has(self.selector.matchLabels) || self.targets.all(t, !has(t.overriders) || !has(t.overriders.labelsOverrider) || t.overriders.labelsOverrider.all(o, o.value.all(key, !(key in self.selector.matchLabels))))",fieldPath=".targets",message="a labelsOverrider may not touch a label that the selector uses"
type SpreadPolicySpec struct {
	// Selector picks pods in the policy's namespace. If it is empty, it picks all.
	Selector Selector `json:"selector"`
	// Division is Weighted, or Aggregated for as few targets as will hold the replicas.
	// +kubebuilder:default=Weighted
	Division Division `json:"division,omitempty"`
	// WhenUnsatisfiable says what a pod does when its target is full: ScheduleAnyway uses the next, DoNotSchedule waits.
	// +kubebuilder:default=ScheduleAnyway
	WhenUnsatisfiable WhenUnsatisfiable `json:"whenUnsatisfiable,omitempty"`
	// Targets are the groups of nodes. A node in several belongs to the heaviest, then the first. A node in none is not used.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	Targets []Target `json:"targets,omitempty"`
	// TopologyKey is a node label. Each of its values is a target, and all weigh the same.
	TopologyKey LabelKey `json:"topologyKey,omitempty"`
	// DynamicWeight weighs each target by the replicas that it can hold.
	DynamicWeight DynamicWeight `json:"dynamicWeight,omitempty"`
}

// Division is a way to divide replicas.
//
// +kubebuilder:validation:Enum=Weighted;Aggregated
type Division string

// The divisions.
const (
	Weighted   Division = "Weighted"
	Aggregated Division = "Aggregated"
)

// WhenUnsatisfiable is what a pod does when its target is full.
//
// +kubebuilder:validation:Enum=ScheduleAnyway;DoNotSchedule
type WhenUnsatisfiable string

// The choices for a full target.
const (
	ScheduleAnyway WhenUnsatisfiable = "ScheduleAnyway"
	DoNotSchedule  WhenUnsatisfiable = "DoNotSchedule"
)

// DynamicWeight is a measure that takes the place of weights.
//
// +kubebuilder:validation:Enum=AvailableReplicas
type DynamicWeight string

// AvailableReplicas is the replicas that still fit in a target, plus the workload's pods that are there.
const AvailableReplicas DynamicWeight = "AvailableReplicas"

// Target is a group of nodes.
type Target struct {
	// Name identifies the target in the status, in metrics and in messages.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`
	Name string `json:"name"`
	// Weight is the target's share in relation to the others. It is 1 if left out.
	// 0 drains the target: it gets no new replica, and its replicas are deleted first on scale-down.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	Weight *int32 `json:"weight,omitempty"`
	// NodeSelector picks the nodes. If it is empty, it picks all.
	NodeSelector Selector `json:"nodeSelector"`
	// Overriders change the pods that go to this target, as they are created.
	Overriders *Overriders `json:"overriders,omitempty"`
}

// Selector is a label selector, with the bounds that let the API server check it.
type Selector struct {
	// MatchLabels must all be present with these values.
	// +kubebuilder:validation:MaxProperties=32
	MatchLabels map[string]LabelValue `json:"matchLabels,omitempty"`
	// MatchExpressions must all hold.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	MatchExpressions []Requirement `json:"matchExpressions,omitempty"`
}

// Requirement is a condition on one label.
//
// +kubebuilder:validation:XValidation:rule="(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",fieldPath=".values",message="In and NotIn need values; Exists and DoesNotExist take none"
type Requirement struct {
	Key LabelKey `json:"key"`
	// +kubebuilder:validation:Enum=In;NotIn;Exists;DoesNotExist
	Operator metav1.LabelSelectorOperator `json:"operator"`
	// +listType=atomic
	Values []LabelValue `json:"values,omitempty"`
}

// LabelKey is the name of a label.
//
// +kubebuilder:validation:MaxLength=317
// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`
type LabelKey string

// LabelValue is the value of a label.
//
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$`
type LabelValue string

// SpreadPolicyStatus adds up all workloads under the policy.
type SpreadPolicyStatus struct {
	// ObservedGeneration is the generation that the scheduler acts on.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Summary gives the first targets as "name placed/wanted".
	Summary string `json:"summary,omitempty"`
	// Targets lists at most 100. Of more, it keeps those furthest from their share.
	// +listType=atomic
	Targets []TargetStatus `json:"targets,omitempty"`
	// Conditions are Ready, Balanced, EmptyTarget and Conflict.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// TargetStatus compares a target's share with what it has.
type TargetStatus struct {
	Name string `json:"name"`
	// Nodes is how many nodes belong to the target.
	Nodes int32 `json:"nodes"`
	// Wanted is the target's share of the pods that exist, pending ones included.
	Wanted int32 `json:"wanted"`
	// Placed is how many pods are bound to its nodes, and neither terminating nor finished.
	Placed int32 `json:"placed"`
}

// The types of a policy's conditions.
const (
	// ConditionReady is false if the policy cannot be carried out as written.
	ConditionReady = "Ready"
	// ConditionBalanced is false if the selected pods are not divided as the policy says.
	ConditionBalanced = "Balanced"
	// ConditionEmptyTarget is true if a target has no schedulable node.
	ConditionEmptyTarget = "EmptyTarget"
	// ConditionConflict is true if another policy selects some of the same pods.
	ConditionConflict = "Conflict"
)
