package placement

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	schedulerutil "k8s.io/kubernetes/pkg/scheduler/util"

	"gpusched.io/gpusched/pkg/inventory"
)

const planOrderKey fwk.StateKey = "gpusched.io/plan-order"

// planOrder is the order in which a plan has placed its members.
type planOrder struct {
	pods    []fwk.PodInfo
	indexes map[types.UID]int
	// members also has the members of the request that the plan leaves out.
	members sets.Set[types.UID]
}

func (s *stage) newPlanOrder() *planOrder {
	order := &planOrder{indexes: map[types.UID]int{}, members: s.members}
	for _, m := range s.moves {
		if m.arrives {
			order.indexes[m.pod.GetPod().UID], order.pods = len(order.pods), append(order.pods, m.pod)
		}
	}
	return order
}

// Clone implements fwk.StateData.
func (o *planOrder) Clone() fwk.StateData { return o }

// WriteState marks the cycle of one of the plan's members, for RunFilters.
func (p *Plan) WriteState(state fwk.CycleState) {
	if p.order != nil {
		state.Write(planOrderKey, p.order)
	}
}

// HasBlockingVictims tells whether a victim that is still terminating could make a filter reject a member.
// The inventory knows only when the devices and resources of the victims are free.
func (p *Plan) HasBlockingVictims(inv *inventory.Inventory) bool {
	canConflict := slices.ContainsFunc(p.Placements, func(placement *inventory.Placement) bool {
		pod := placement.Need.Pod
		return hasPodAntiAffinity(pod) || hasFilteredVolumes(pod) || len(schedulerutil.GetHostPorts(pod)) > 0
	})
	overlay := inv.Overlay(inventory.AsIs).Anticipate(inventory.Everybody)
	return slices.ContainsFunc(p.Victims, func(victim inventory.Resident) bool {
		if !canConflict && !hasPodAntiAffinity(victim.Pod) {
			return false
		}
		// A pod that is long past its grace period is in neither list, and is not waited for.
		present, terminating := overlay.Residents(victim.Node)
		return slices.ContainsFunc(append(present, terminating...), func(r inventory.Resident) bool {
			return r.Pod.UID == victim.Pod.UID
		})
	})
}

// RunFilters replaces the profile's RunFilterPluginsWithNominatedPods in a scheduling cycle.
//
// Members reach their cycles in queue order, but pod affinity and topology spread depend on the order of placement.
// So on its planned node a member is evaluated as it was in the plan: after the members that precede it, and before
// those that follow it. All other pods count as they are now. Any other pod or node gets the profile's own result.
func RunFilters(
	ctx context.Context, profile framework.Framework, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo,
) *fwk.Status {
	data, err := state.Read(planOrderKey)
	if err != nil {
		return profile.RunFilterPluginsWithNominatedPods(ctx, state, pod, node)
	}
	order := data.(*planOrder)
	index, isPlanned := order.indexes[pod.UID]
	if !isPlanned || order.pods[index].GetPod().Spec.NodeName != node.Node().Name {
		return profile.RunFilterPluginsWithNominatedPods(ctx, state, pod, node)
	}
	s := newStage(profile, order.members)
	if newSkewState(state, pod) == nil && len(order.pods[index].GetRequiredAffinityTerms()) == 0 {
		return s.runFilters(ctx, state, pod, node)
	}
	moves := order.listMoves(s, index)
	state, node = state.Clone(), node.Snapshot()
	for _, m := range moves {
		// Later members stay on the node, so that its resources are checked for all that are reserved.
		if m.arrives && m.node.Node().Name == node.Node().Name {
			node.AddPodInfo(m.pod)
		}
	}
	if status := s.applyMoves(ctx, state, pod, moves...); !status.IsSuccess() {
		return status
	}
	newSkewState(state, pod).updateMinimums(false)
	return s.runFilters(ctx, state, pod, node)
}

// listMoves adds the members before index that are not in the snapshot yet, and removes those after it that are.
func (o *planOrder) listMoves(s *stage, index int) (moves []move) {
	for i, pod := range o.pods {
		node := s.node(pod.GetPod().Spec.NodeName)
		if node == nil || i == index {
			continue
		}
		if present := findPod(node, pod.GetPod().UID); i < index && present == nil {
			moves = append(moves, move{pod: pod, node: node, arrives: true})
		} else if i > index && present != nil {
			moves = append(moves, move{pod: present, node: node})
		}
	}
	return moves
}
