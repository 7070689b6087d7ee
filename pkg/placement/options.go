package placement

import (
	"context"
	"slices"

	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// Options returns up to count ways to make room for the pod of a scheduling cycle, each on another permitted node, cheapest first.
// It looks to pods on other nodes, for their network-attached devices, only if no node can be cleared by itself.
func (p *Planner) Options(ctx context.Context, state fwk.CycleState, count int, permits func(node string) bool) ([]*Plan, error) {
	need := gpu.NeedOf(state)
	k := &kind{members: []*inventory.Need{need}, pod: need.Pod, state: state.Clone()}
	gpu.Rehearse(k.state)
	t := p.newMarket(Preempting(need), need.Pod).newTrial(&Request{Members: k.members, Least: 1})
	plans, err := t.newAuction(k, p.inventory.Survey(need, inventory.Inquiry{Clearance: t.clearance}), permits).best(ctx, count)
	if len(plans) > 0 || err != nil || !need.WantsDevices() {
		return plans, err
	}
	prospects := t.overlay.Afar(t.clearance).DistantProspects(need, t.clearance)
	if len(prospects) == 0 {
		return nil, nil
	}
	return t.newAuction(k, prospects, permits).best(ctx, count)
}

// best makes a plan of each of the cheapest quotes, and accepts none.
func (a *auction) best(ctx context.Context, count int) ([]*Plan, error) {
	need := a.kind.members[0]
	var plans []*Plan
	for len(plans) < count {
		q, err := a.next(ctx, need)
		if err != nil {
			return nil, err
		} else if q == nil {
			break
		}
		if placement := a.choose(need, q); placement != nil {
			plans = append(plans, newPlan([]*inventory.Placement{placement}, q.victims, a.bill.with(q.victims)))
		}
	}
	slices.SortStableFunc(plans, func(a, b *Plan) int { return a.price.compare(b.price) })
	return plans, nil
}

// Resume places a pod on the node that it was nominated for, if what is leaving makes room. Otherwise it returns nil.
func (p *Planner) Resume(need *inventory.Need) *inventory.Placement {
	overlay := p.inventory.Overlay(inventory.AsIs).Anticipate(inventory.Below(need.Pod)).Afar(inventory.AsIs)
	return overlay.Choose(need, need.Pod.Status.NominatedNodeName, nil)
}
