package gang

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/spread"
)

const (
	// Label on a pod names its PodGroup.
	Label = spread.PodGroupLabel
	// RequiredTopology on a PodGroup names a node label of which all members must share one value.
	RequiredTopology = "gpusched.io/required-topology"
	// PreferredTopology names one of which they share a value if they can.
	PreferredTopology = "gpusched.io/preferred-topology"
)

// defaultTimeout stands in for scheduleTimeoutSeconds.
const defaultTimeout = time.Minute

// The PodGroups that job controllers create, and Kubernetes' own.
var (
	PodGroups       = schema.GroupVersionResource{Group: "scheduling.x-k8s.io", Version: "v1alpha1", Resource: "podgroups"}
	NativePodGroups = schedulingv1beta1.SchemeGroupVersion.WithResource("podgroups")
)

// podGroup is what is read of one of PodGroups.
type podGroup struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		MinMember              int32 `json:"minMember"`
		ScheduleTimeoutSeconds int32 `json:"scheduleTimeoutSeconds"`
	} `json:"spec"`
}

// key names a gang.
type key struct {
	types.NamespacedName
	native bool
}

func (k key) String() string { return "gang " + k.NamespacedName.String() }

func keyOf(group metav1.Object, native bool) key {
	return key{types.NamespacedName{Namespace: group.GetNamespace(), Name: group.GetName()}, native}
}

// disruptionMode says how many members a preemptor may evict without the others.
type disruptionMode uint8

const (
	disruptSurplus disruptionMode = iota
	disruptSingle
	disruptAll
)

// spec is what either kind of PodGroup asks for.
type spec struct {
	uid                 types.UID
	minimum             int
	required, preferred string
	timeout             time.Duration
	disruptionMode      disruptionMode
	// conflict, unless empty, names a constraint that cannot be honoured.
	conflict string
}

func specOf(group metav1.Object, minimum int32) *spec {
	return &spec{
		uid: group.GetUID(), minimum: max(int(minimum), 1), timeout: defaultTimeout,
		required: group.GetAnnotations()[RequiredTopology], preferred: group.GetAnnotations()[PreferredTopology],
	}
}

func (d *Directory) setGroup(group *podGroup) {
	s := specOf(group, group.Spec.MinMember)
	if seconds := group.Spec.ScheduleTimeoutSeconds; seconds > 0 {
		s.timeout = time.Duration(seconds) * time.Second
	}
	d.installed.Store(true)
	d.setSpec(keyOf(group, false), s)
}

func (d *Directory) removeGroup(group *podGroup) { d.setSpec(keyOf(group, false), nil) }

func (d *Directory) setDenial(err error) {
	d.mutex.Lock()
	d.denial = err
	d.mutex.Unlock()
	d.Reconsider(v1.NamespaceAll)
}

// denialOf is nil unless the gang may have a PodGroup that cannot be read.
func (d *Directory) denialOf(g *gang) error {
	if g.key.native {
		return nil
	}
	return d.denial
}

// setNativeGroup leaves a group with the basic policy without a spec, and so its pods alone.
func (d *Directory) setNativeGroup(group *schedulingv1beta1.PodGroup) {
	var s *spec
	if policy := group.Spec.SchedulingPolicy.Gang; policy != nil {
		s = specOf(group, policy.MinCount)
		s.disruptionMode = disruptSingle
		if mode := group.Spec.DisruptionMode; mode != nil && mode.All != nil {
			s.disruptionMode = disruptAll
		}
		for _, constraint := range ptr.Deref(group.Spec.SchedulingConstraints, schedulingv1beta1.PodGroupSchedulingConstraints{}).Topology {
			if s.required != "" && s.required != constraint.Key {
				s.conflict = fmt.Sprintf("its PodGroup requires both topology %s and spec.schedulingConstraints.topology %s; only one is supported",
					s.required, constraint.Key)
			}
			s.required = constraint.Key
		}
	}
	d.setSpec(keyOf(group, true), s)
}

// gangOf is false for a pod that names no group.
func (d *Directory) gangOf(pod *v1.Pod) (key, bool) {
	if group := pod.Spec.SchedulingGroup; d.native && group != nil && group.PodGroupName != nil {
		return key{types.NamespacedName{Namespace: pod.Namespace, Name: *group.PodGroupName}, true}, true
	}
	name := pod.Labels[Label]
	return key{NamespacedName: types.NamespacedName{Namespace: pod.Namespace, Name: name}}, name != ""
}
