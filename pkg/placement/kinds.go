package placement

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	schedulerutil "k8s.io/kubernetes/pkg/scheduler/util"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// kind is an equivalence class: members of one shape that the filters evaluate alike, apart from their volumes.
type kind struct {
	members []*inventory.Need
	// shape is an index into the request's shapes.
	shape int
	// pod represents the members in calls to the framework.
	pod *v1.Pod
	// terms are the parsed inter-pod terms of pod. They are nil for a kind that is built from a cycle's state.
	terms *interPodTerms

	// state, permitted and refusal are the outcome of the PreFilter plugins. State is nil until they have run.
	state     fwk.CycleState
	permitted *fwk.PreFilterResult
	refusal   *fwk.Status
}

type kindKey struct {
	signature            inventory.Kind
	constraints, matches string
}

// groupByKind sets a.kinds and what is derived from them.
func (a *attempt) groupByKind() error {
	selectors, err := collectLabelSelectors(a.members, a.profile.SnapshotSharedLister())
	if err != nil {
		return err
	}
	a.kindByMember = map[types.UID]*kind{}
	for i, s := range a.shapes {
		byKey := map[kindKey]*kind{}
		for _, member := range s.members {
			if err := a.timer.checkTimeout(1); err != nil {
				return err
			}
			key := kindKey{member.Kind(), encodeConstraints(member.Pod), selectors.encodeMatches(member.Pod)}
			k := byKey[key]
			if k == nil {
				k = &kind{shape: i, pod: new(*member.Pod), terms: parseInterPodTerms(member.Pod)}
				k.pod.Spec.Volumes = nil
				byKey[key], a.kinds = k, append(a.kinds, k)
			}
			k.members, a.kindByMember[member.Pod.UID] = append(k.members, member), k
		}
	}
	a.hasScoredTerms = slices.ContainsFunc(a.kinds, (*kind).hasScoredTerms)
	if slices.ContainsFunc(a.kinds, func(k *kind) bool { return hasPodAntiAffinity(k.pod) }) {
		for _, k := range a.kinds {
			k.enableInterPodAffinity()
		}
	}
	return nil
}

// encodeConstraints serializes what the filters read and the inventory does not, except for labels and volumes.
func encodeConstraints(pod *v1.Pod) string {
	spec := v1.PodSpec{
		Affinity: pod.Spec.Affinity, TopologySpreadConstraints: pod.Spec.TopologySpreadConstraints,
		// The priority selects the nominated pods and node holds that apply.
		Priority:   pod.Spec.Priority,
		Containers: []v1.Container{{Ports: schedulerutil.GetHostPorts(pod)}},
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		// SpreadPolicies and default spread constraints count the pods of one workload.
		spec.Subdomain = owner.Kind + "/" + owner.Name
	}
	text, _ := spec.Marshal() // Generated encoders of these types cannot fail.
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		for _, key := range constraint.MatchLabelKeys {
			text = fmt.Appendf(text, "%q", pod.Labels[key])
		}
	}
	return string(text)
}

// enableInterPodAffinity adds a term that matches no pod. InterPodAffinity skips a pod without required terms
// unless a bound pod repels it, and would then ignore the anti-affinity of the members that are planned before it.
func (k *kind) enableInterPodAffinity() {
	if len(k.terms.GetRequiredAffinityTerms())+len(k.terms.GetRequiredAntiAffinityTerms()) > 0 {
		return
	}
	affinity := k.pod.Spec.Affinity.DeepCopy()
	if affinity == nil {
		affinity = &v1.Affinity{}
	}
	if affinity.PodAntiAffinity == nil {
		affinity.PodAntiAffinity = &v1.PodAntiAffinity{}
	}
	affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution = []v1.PodAffinityTerm{
		{TopologyKey: v1.LabelHostname},
	}
	k.pod.Spec.Affinity = affinity
}

// runPreFilters fills in the kind's state from the snapshot.
func (k *kind) runPreFilters(ctx context.Context, profile framework.Framework) {
	k.state = framework.NewCycleState()
	gpu.Rehearse(k.state)
	k.permitted, k.refusal, _ = profile.RunPreFilterPlugins(ctx, k.state, k.pod)
}
