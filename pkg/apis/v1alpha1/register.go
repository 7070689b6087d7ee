// Package v1alpha1 holds the types of the gpusched.io API group.
//
// +groupName=gpusched.io
// +kubebuilder:object:generate=true
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupName also prefixes the project's labels and annotations.
const GroupName = "gpusched.io"

var (
	// GroupVersion is the group and version of these types.
	GroupVersion = schema.GroupVersion{Group: GroupName, Version: "v1alpha1"}
	// SpreadPolicies is where the API server serves SpreadPolicy objects.
	SpreadPolicies = GroupVersion.WithResource("spreadpolicies")
)

// AddToScheme registers the types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &SpreadPolicy{}, &SpreadPolicyList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
