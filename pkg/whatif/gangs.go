package whatif

import (
	"context"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/plugins/gang"
	"gpusched.io/gpusched/pkg/snapshot"
	"gpusched.io/gpusched/pkg/spread"
)

// gangNames has, for each of Kubernetes' own PodGroups, the name of the gang that stands in for it.
// That is empty for a group with the basic policy.
type gangNames map[types.NamespacedName]string

// translateNativeGroups returns a PodGroup of scheduling.x-k8s.io for each native gang. Both kinds have one planner,
// but upstream's cycle for the native kind needs an API server.
func translateNativeGroups(saved *snapshot.Snapshot) (translated gangNames, groups []runtime.Object) {
	translated = gangNames{}
	others := snapshot.ByName[*snapshot.PodGroup](saved)
	for _, native := range snapshot.All[*schedulingv1beta1.PodGroup](saved) {
		if translated[snapshot.NameOf(native)] = ""; native.Spec.SchedulingPolicy.Gang == nil {
			continue
		}
		group := &snapshot.PodGroup{ObjectMeta: *native.ObjectMeta.DeepCopy()}
		group.SetGroupVersionKind(gang.PodGroups.GroupVersion().WithKind("PodGroup"))
		if group.Spec.MinMember = native.Spec.SchedulingPolicy.Gang.MinCount; others[snapshot.NameOf(group)] != nil {
			group.Name += ".native"
		}
		for _, constraint := range ptr.Deref(native.Spec.SchedulingConstraints, schedulingv1beta1.PodGroupSchedulingConstraints{}).Topology {
			metav1.SetMetaDataAnnotation(&group.ObjectMeta, gang.RequiredTopology, constraint.Key)
		}
		translated[snapshot.NameOf(native)], groups = group.Name, append(groups, group)
	}
	return translated, groups
}

// withGangLabel returns pod, or a copy that names its native group by the label.
func (g gangNames) withGangLabel(pod *v1.Pod) *v1.Pod {
	if pod.Spec.SchedulingGroup == nil {
		return pod
	}
	name := spread.GetPodGroupName(pod)
	if translated, exists := g[types.NamespacedName{Namespace: pod.Namespace, Name: name}]; exists {
		name = translated
	}
	pod = new(*pod)
	pod.Spec.SchedulingGroup, pod.Labels = nil, labels.Merge(pod.Labels, labels.Set{gang.Label: name})
	return pod
}

// countSucceededMembers is for after the pending pods have been submitted.
func (s *scene) countSucceededMembers() {
	if len(snapshot.All[*snapshot.PodGroup](s.saved))+len(s.gangs) == 0 {
		return
	}
	var succeeded []*v1.Pod
	for _, pod := range snapshot.All[*v1.Pod](s.saved) {
		if pod.Status.Phase == v1.PodSucceeded {
			succeeded = append(succeeded, s.gangs.withGangLabel(pod))
		}
	}
	s.CountSucceededMembers(succeeded)
}

func noteUnknownTopologyLabels(saved *snapshot.Snapshot) {
	keys := sets.New[string]()
	for _, group := range snapshot.All[*snapshot.PodGroup](saved) {
		keys.Insert(group.Annotations[gang.PreferredTopology])
	}
	for _, group := range snapshot.All[*schedulingv1beta1.PodGroup](saved) {
		keys.Insert(group.Annotations[gang.PreferredTopology])
	}
	nodes := snapshot.All[*v1.Node](saved)
	for _, key := range sets.List(keys.Delete("")) {
		if !slices.ContainsFunc(nodes, func(node *v1.Node) bool { return metav1.HasLabel(node.ObjectMeta, key) }) {
			saved.Note("no node has label %s, which a PodGroup names in %s", key, gang.PreferredTopology)
		}
	}
}

// listUnboundMembers returns pod, followed by the other unbound pods of its PodGroup.
func listUnboundMembers(pods []*v1.Pod, pod *v1.Pod) []*v1.Pod {
	members, group := []*v1.Pod{pod}, spread.GetPodGroupName(pod)
	for _, other := range pods {
		if group != "" && other != pod && other.Namespace == pod.Namespace && spread.GetPodGroupName(other) == group && isUnbound(other) {
			members = append(members, other)
		}
	}
	return members
}

// explainGang places the members one by one, and explains the first that finds no node.
// It leaves e alone if each finds one, since only the gang's topology can then be in the way.
func (q *inquiry) explainGang(ctx context.Context, e *Explanation, nodes []*v1.Node, members []*v1.Pod) error {
	gangMessage, placedGPUCount := q.blocker, 0
	for _, member := range members {
		single := new(*member)
		single.Labels = maps.Clone(member.Labels)
		delete(single.Labels, gang.Label)
		if err := q.Set(single); err != nil {
			return err
		}
		outcome, err := q.Place(ctx, single)
		if err != nil {
			return err
		}
		if outcome.Node != "" {
			placedGPUCount += q.cluster.Asked(single)
			continue
		}
		q.pod = single
		if err := q.explain(ctx, e, nodes); err != nil {
			return err
		}
		// Only the gang's own members are in the way on every node.
		if e.Verdict == Busy || e.Verdict == Fragmented {
			if q.countSuitableGPUs(q.cluster.Asked(single)) < placedGPUCount+q.cluster.Asked(single) {
				e.Verdict, e.Summary, e.Misses = TooLarge, "The nodes that suit it have too few GPUs for the gang, so waiting will not help.", e.Misses[:1]
				e.Misses[0].Remedies = []string{"lower the gang's minimum or its members' requests, or add nodes"}
			}
		}
		e.Summary = fmt.Sprintf("Its %s. The first member without a node is %s. %s", gangMessage, single.Name, e.Summary)
		return nil
	}
	return nil
}

// countSuitableGPUs returns how many GPUs pods of perPodCount could have, if the nodes that are only busy, tainted or unhealthy were available.
func (q *inquiry) countSuitableGPUs(perPodCount int) (count int) {
	for _, c := range q.candidates {
		if perPodCount > 0 && !slices.ContainsFunc(c.objections, func(o objection) bool {
			return !o.passesWithTime() && !o.isUnhealthy && o.plugin != names.NodeUnschedulable && o.plugin != names.TaintToleration
		}) {
			count += c.gpus.Total - c.gpus.Total%perPodCount
		}
	}
	return count
}
