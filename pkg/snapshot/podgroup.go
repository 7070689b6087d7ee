package snapshot

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var podGroupVersion = schema.GroupVersion{Group: "scheduling.x-k8s.io", Version: "v1alpha1"}

// PodGroup is the gang that job controllers create, as far as it decides where pods go.
type PodGroup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		MinMember              int32 `json:"minMember"`
		ScheduleTimeoutSeconds int32 `json:"scheduleTimeoutSeconds,omitempty"`
	} `json:"spec"`
}

// DeepCopyObject implements runtime.Object.
func (g *PodGroup) DeepCopyObject() runtime.Object {
	return &PodGroup{TypeMeta: g.TypeMeta, ObjectMeta: *g.DeepCopy(), Spec: g.Spec}
}

type podGroupList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []PodGroup `json:"items"`
}

func (l *podGroupList) DeepCopyObject() runtime.Object {
	copied := &podGroupList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		copied.Items = append(copied.Items, *l.Items[i].DeepCopyObject().(*PodGroup))
	}
	return copied
}

func addPodGroups(s *runtime.Scheme) error {
	s.AddKnownTypes(podGroupVersion, &PodGroup{})
	s.AddKnownTypeWithName(podGroupVersion.WithKind("PodGroupList"), &podGroupList{})
	return nil
}
