package whatif

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/overview"
	"gpusched.io/gpusched/pkg/snapshot"
)

// rollout is a workload that has bound pods of an earlier template.
type rollout struct {
	// outdated are removed from the end.
	outdated []*v1.Pod
	// current has the pods of the present template, whether they exist or are new.
	current []*v1.Pod
	// minAvailable is the number of bound pods below which the controller removes no outdated one.
	minAvailable int
}

// getMinAvailable returns false for a controller that does not replace its pods.
func getMinAvailable(c snapshot.Controller, replicaCount int) (minAvailable int, replaces bool) {
	scale := func(value *intstr.IntOrString, roundUp bool) int {
		count, _ := intstr.GetScaledValueFromIntOrPercent(value, replicaCount, roundUp) // An absent value counts as 0.
		return count
	}
	switch o := c.Object.(type) {
	case *appsv1.Deployment:
		update := o.Spec.Strategy.RollingUpdate
		if update == nil || o.Spec.Paused {
			return 0, !o.Spec.Paused
		}
		if scale(update.MaxSurge, true) == 0 {
			return replicaCount - max(scale(update.MaxUnavailable, false), 1), true
		}
		return replicaCount - scale(update.MaxUnavailable, false), true
	case *appsv1.StatefulSet:
		update := ptr.Deref(o.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
		return replicaCount - max(scale(update.MaxUnavailable, false), 1),
			o.Spec.UpdateStrategy.Type == appsv1.RollingUpdateStatefulSetStrategyType && ptr.Deref(update.Partition, 0) == 0
	case *appsv1.DaemonSet:
		update := o.Spec.UpdateStrategy.RollingUpdate
		if update == nil {
			return 0, false
		}
		// Each pod needs the room of its own predecessor, so the order of the nodes does not matter.
		if scale(update.MaxSurge, true) == 0 {
			return 0, true
		}
		return replicaCount, true
	case *appsv1.ReplicaSet:
		return 0, false
	}
	// The template of a Job and the spec of a Pod are immutable, so the object has to be deleted first.
	return 0, true
}

// advanceRollouts removes the outdated pods that their controllers would, now that the placed pods run.
func (s *scene) advanceRollouts(placed sets.Set[types.UID]) (hasRemoved bool, err error) {
	if len(s.rollouts) == 0 {
		return false, nil
	}
	cluster := overview.Over(s.saved, s.Inventory, nil)
	for _, r := range s.rollouts {
		availableCount := len(r.outdated)
		for _, pod := range r.current {
			if _, isGenerated := s.generated[pod.UID]; placed.Has(pod.UID) || !isGenerated && pod.Spec.NodeName != "" {
				availableCount++
			}
		}
		keptCount := max(len(r.outdated)-max(availableCount-r.minAvailable, 0), 0)
		for _, pod := range slices.Backward(r.outdated[keptCount:]) {
			allocated := cluster.Allocated(pod)
			if _, err := s.Vacate(s.gangs.withGangLabel(pod), allocated); err != nil {
				return false, err
			}
			s.admission.quotas.refund(pod)
			for _, claim := range allocated {
				if metav1.IsControlledBy(claim, pod) && !metav1.HasAnnotation(claim.ObjectMeta, resourceapi.ExtendedResourceClaimAnnotation) {
					s.admission.quotas.refund(claim)
				}
			}
			hasRemoved = true
		}
		r.outdated = r.outdated[:keptCount]
	}
	if hasRemoved {
		s.ReplanGangs()
	}
	return hasRemoved, nil
}
