package gpu

import (
	"context"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
)

// PostFilter frees the claims that keep a pod from running, or else says why nodes lack its devices.
func (p *Plugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	a := attemptOf(state)
	if a.need == nil {
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable)
	}
	if stuck := a.stuckClaims(pod); len(stuck) > 0 {
		p.fleet.Refused(pod, waitsForClaim, false)
		if err := p.fleet.Writer.Release(ctx, pod, stuck); err != nil {
			p.retrySoon(ctx, pod)
			return nil, fwk.AsStatus(err)
		}
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "Deallocated claim "+stuck[0].Name+", to try every node again.")
	}
	if a.explained {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	if p.knowsUnseenNode(a.need) {
		p.retrySoon(ctx, pod)
	}
	if a.lacked.Load() {
		return nil, fwk.NewStatus(fwk.Unschedulable, "devices: "+p.explain(a.need))
	}
	p.fleet.Refused(pod, waitsForNode, false)
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

// knowsUnseenNode tells whether the inventory has heard of a usable node before the framework. No further event would wake the pod for it.
func (p *Plugin) knowsUnseenNode(need *inventory.Need) bool {
	return slices.ContainsFunc(p.fleet.Best(need, math.MaxInt), func(name string) bool {
		_, err := p.handle.SnapshotSharedLister().NodeInfos().Get(name)
		return err != nil
	})
}

// stuckClaims lists what an unfinished attempt left for this pod alone, and unused
// allocations that keep it off a node which it could otherwise have had.
func (a *attempt) stuckClaims(pod *v1.Pod) []*resourceapi.ResourceClaim {
	stuck := slices.Clone(a.need.Abandoned)
	for _, grant := range a.need.Pinned {
		claim := grant.Claim
		if claim.Status.Allocation != nil && !claims.UsedByOthers(claim, pod) &&
			(claims.ReservedFor(claim, pod) || a.pinned.Load() && claim.Status.Allocation.NodeSelector != nil) {
			stuck = append(stuck, claim)
		}
	}
	return stuck
}
