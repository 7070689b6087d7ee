package whatif

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/inventory"
)

// warnOfPreemption marks the refused pods that the scheduler might place after all, since a simulation evicts nothing.
func (s *scene) warnOfPreemption(pods []*v1.Pod, refused []int, placements []Placement) {
	type question struct {
		kind      inventory.Kind
		clearance inventory.Clearance
	}
	helps, warned := map[question]bool{}, 0
	for _, i := range refused {
		clearance := inventory.Clearance{Pods: inventory.Below(pods[i]), Earmarks: inventory.Nobody}
		if !mayPreempt(pods[i]) || !s.Inventory.HasAnythingIn(clearance) {
			continue
		}
		need, err := s.Inventory.Need(pods[i])
		if err != nil {
			// It is kept off every node, whatever runs there.
			continue
		}
		q := question{need.Kind(), clearance}
		if _, asked := helps[q]; !asked {
			prospects := s.Inventory.Survey(need, inventory.Inquiry{Clearance: clearance})
			helps[q] = slices.ContainsFunc(prospects, func(p inventory.Prospect) bool { return p.Cleared > 0 })
		}
		if helps[q] {
			placements[i].Reason += " Preempting pods of lower priority may make room; that is not simulated."
			warned++
		}
	}
	if warned > 0 {
		s.saved.Note("no pod was evicted, but the scheduler may make room for %d pending pod(s) by preemption", warned)
	}
}

func mayPreempt(pod *v1.Pod) bool {
	return ptr.Deref(pod.Spec.PreemptionPolicy, "") != v1.PreemptNever && len(pod.Spec.SchedulingGates) == 0 && pod.DeletionTimestamp == nil
}
