package gang

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	schedulermetrics "k8s.io/kubernetes/pkg/scheduler/metrics"

	"gpusched.io/gpusched/pkg/disruption"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/placement"
	"gpusched.io/gpusched/pkg/plugins/preemption"
	"gpusched.io/gpusched/pkg/plugins/starvation"
)

// continuationShare divides the wait after a plan that ran out of time.
const continuationShare = 5

// maxExtenderRounds bounds the plans that one attempt offers to the extenders.
const maxExtenderRounds = 8

// clearanceFor is the most that a request may take room from.
func (p *Plugin) clearanceFor(request *placement.Request) inventory.Clearance {
	if c := placement.Preempting(request.Members...); p.preempts() && p.fleet.HasAnythingIn(c) {
		return c
	}
	return inventory.AsIs
}

// decide plans for a whole gang, and leaves it with a round or a refusal. It runs in a member's cycle.
func (p *Plugin) decide(ctx context.Context, g *gang, r *roster) error {
	verdict := &refusal{gains: p.fleet.Gains(), countedAt: time.Now()}
	// These are nominations that a new leader has restored.
	uids := make([]types.UID, len(r.unbound))
	for i, pod := range r.unbound {
		uids[i] = pod.UID
	}
	p.fleet.DeleteNominations(uids...)
	var plan *placement.Plan
	request, err := p.read(r)
	if err != nil {
		verdict.cause, verdict.message = lacksObjects, fmt.Sprintf("%s is waiting: %v", r.key, err)
	} else {
		p.openLostCapacity(g, r.pods)
		defer p.openLostCapacity(g, nil)
		if plan, err = p.plan(ctx, g, r, request, verdict); err != nil {
			return err
		}
	}
	if plan != nil && request.Preferred != "" && !p.isNodeLabel(request.Preferred) {
		p.handle.EventRecorder().Eventf(plan.Placements[0].Need.Pod, nil, v1.EventTypeWarning, "UnknownTopologyLabel", "Scheduling",
			"Annotation %s of %s has no effect: no node has label %s", PreferredTopology, r.key, request.Preferred)
	}
	verdict.leftovers = plan == nil && slices.ContainsFunc(r.unbound, p.hasLeftovers)

	p.mutex.Lock()
	defer p.mutex.Unlock()
	isGone := func(chosen *inventory.Placement) bool {
		m := g.members[chosen.Need.Pod.UID]
		return m == nil || m.standing != pending && m.standing != forming
	}
	if plan != nil && g.spec == r.spec && g.isStarted == r.isStarted && len(plan.Placements) >= g.missing() &&
		!g.isRepairing() && !slices.ContainsFunc(plan.Placements, isGone) {
		g.limits = r.limits
		p.begin(ctx, g, plan)
		return nil
	}
	if plan != nil {
		verdict.message = r.key.String() + " changed while it was being planned"
	}
	if len(r.pods) < len(r.unbound) {
		// The plan did without the members that had failed, and they may be the only ones that fit.
		g.clearFailedMembers()
		verdict.mayFit = true
	}
	verdict.mayFit = verdict.mayFit || g.version != r.version
	g.refuse(verdict)
	if verdict.mayFit {
		rest := p.restAfter(time.Since(verdict.countedAt))
		if request != nil && request.HasTimedOut() {
			// The next attempt continues this one, so it deserves a larger share of the scheduling loop.
			rest /= continuationShare
		}
		verdict.retryAt = verdict.retryAt.Add(rest)
	}
	return nil
}

// plan returns nil, and fills in the verdict, if the gang cannot be placed.
func (p *Plugin) plan(ctx context.Context, g *gang, r *roster, request *placement.Request, verdict *refusal) (*placement.Plan, error) {
	plan, err := p.planWithinLimits(ctx, r, request, inventory.AsIs)
	shortfall, short := errors.AsType[*placement.ShortfallError](err)
	if !short {
		return plan, err
	}
	verdict.cause, verdict.request, verdict.message = lacksRoom, request, p.describe(r, request, shortfall)
	if verdict.heldBy = p.holdAgainst(request); verdict.heldBy != nil {
		verdict.message += "; " + starvation.Describe(verdict.heldBy)
	}
	clearance := p.clearanceFor(request)
	if plan, err := p.planPreemption(ctx, g, r, request, clearance, verdict); plan != nil || err != nil {
		return plan, err
	}
	if holds := p.starvation(); holds != nil {
		if !r.refusedSince.IsZero() && holds.IsDue(r.spec.uid, r.refusedSince) {
			if err := holds.Hold(ctx, r.spec.uid, r.key.String(), request); err != nil {
				return nil, err
			}
		}
		if progress := holds.Progress(request.Members[0].Pod); progress != "" {
			verdict.message += "; " + progress
		}
	}
	verdict.mayFit, err = new(placement.Census).MayFit(p.planner, request, clearance)
	return nil, err
}

// planPreemption returns nil, and extends the verdict's message, if the gang cannot or may not preempt.
func (p *Plugin) planPreemption(
	ctx context.Context, g *gang, r *roster, request *placement.Request, clearance inventory.Clearance, verdict *refusal,
) (plan *placement.Plan, err error) {
	if request.HasTimedOut() {
		return nil, nil
	}
	if clearance != inventory.AsIs {
		afterTerminations := p.fleet.Overlay(inventory.AsIs).Anticipate(inventory.Everybody)
		if lost := p.findUsableLostMember(g, afterTerminations, request.Members); lost != nil && p.fleet.Occupies(lost) {
			verdict.message += "; waiting for member " + lost.Name + " to leave node " + lost.Spec.NodeName
			return nil, nil
		}
		schedulermetrics.PreemptionAttempts.Inc()
		plan, err = p.planAcceptedByExtenders(ctx, r, request, clearance)
		if err != nil || plan != nil && len(plan.Victims) == 0 {
			return plan, err
		}
	}
	if request.HasTimedOut() {
		verdict.message += "; the search for victims will be continued"
		return nil, nil
	}
	if plan == nil && clearance.Pods != inventory.Nobody {
		verdict.message += "; evicting pods of lower priority would not make room for all"
	}
	if _, explanation := p.executor.CheckBackoff(ctx, r.evictions); explanation != "" {
		verdict.cause, verdict.message = inEvictionBackoff, verdict.message+"; "+explanation
		return nil, nil
	}
	return plan, nil
}

// planAcceptedByExtenders returns nil if there is no plan. It asks the extenders before any victim is evicted.
func (p *Plugin) planAcceptedByExtenders(
	ctx context.Context, r *roster, request *placement.Request, clearance inventory.Clearance,
) (*placement.Plan, error) {
	for range maxExtenderRounds {
		plan, err := p.planWithinLimits(ctx, r, request, clearance)
		if _, short := errors.AsType[*placement.ShortfallError](err); short {
			return nil, nil
		} else if err != nil || len(plan.Victims) == 0 {
			return plan, err
		}
		rejected, err := preemption.ListRejectedNodes(p.handle, plan)
		if err != nil {
			return nil, err
		} else if len(rejected) == 0 {
			return plan, nil
		}
		for node := range rejected {
			r.limits[node] = 0
		}
	}
	return nil, nil
}

// planWithinLimits drops the limits that failed rounds have set only if there is no other plan. They are then learnt afresh.
func (p *Plugin) planWithinLimits(ctx context.Context, r *roster, request *placement.Request, clearance inventory.Clearance) (*placement.Plan, error) {
	if len(r.limits) > 0 {
		// Not a copy of the request, which accumulates the planning time.
		request.Limits = r.limits
		plan, err := p.planner.Plan(ctx, request, clearance)
		request.Limits = nil
		if err == nil {
			return plan, nil
		}
	}
	plan, err := p.planner.Plan(ctx, request, clearance)
	if plan != nil {
		clear(r.limits)
	}
	return plan, err
}

func (p *Plugin) describe(r *roster, request *placement.Request, shortfall *placement.ShortfallError) string {
	message := fmt.Sprintf("%s needs %d pod(s) placed together, and there is room for %d", r.key, request.Least, shortfall.Places)
	if request.Required != "" && !p.isNodeLabel(request.Required) {
		return fmt.Sprintf("%s must be placed within one %s, and no node has label %[2]s", r.key, request.Required)
	}
	if r.isStarted {
		message = fmt.Sprintf("%s has started and has %d pending member(s), and there is room for 0", r.key, len(r.unbound))
	}
	if request.Required != "" {
		message += " within one " + request.Required
		if len(request.Beside) > 0 {
			message += fmt.Sprintf(" (its bound members are in %q)", request.Beside[0].Labels[request.Required])
		}
	}
	if need := shortfall.Homeless; need != nil {
		reason := "no node that it may run on has the room"
		if need.WantsDevices() && !p.fleet.DevicesFitSomewhere(need) {
			reason = p.fleet.Explain(need).String()
		}
		message += "; member " + need.Pod.Name + ": " + reason
	} else if shortfall.Objection != "" {
		message += "; " + shortfall.Objection
	}
	return message
}

// isNodeLabel tells whether any node has the label key.
func (p *Plugin) isNodeLabel(key string) bool {
	nodes, err := p.handle.SnapshotSharedLister().NodeInfos().List()
	return err != nil || slices.ContainsFunc(nodes, func(node fwk.NodeInfo) bool { return metav1.HasLabel(node.Node().ObjectMeta, key) })
}

// holdAgainst returns a hold on a node where some member would fit now, or nil.
func (d *Directory) holdAgainst(request *placement.Request) *inventory.NodeHold {
	// The last member is likely to be a worker if the first is not.
	for _, need := range []*inventory.Need{request.Members[len(request.Members)-1], request.Members[0]} {
		for _, h := range d.fleet.HoldsAgainst(need.Pod) {
			for node := range h.Nodes {
				if d.fleet.Overlay(inventory.AsIs).Fit(need, node, nil).Usable() {
					return h
				}
			}
		}
	}
	return nil
}

// begin earmarks the whole plan before any member is reserved or any victim evicted.
func (p *Plugin) begin(ctx context.Context, g *gang, plan *placement.Plan) {
	r := newRound(g, plan)
	g.round, g.refusal, g.asleep = r, nil, true
	g.clearFailedMembers()
	p.fleet.Earmark(g.key.String(), plan.Placements...)
	g.assignLostMembers(plan.Placements)
	r.evicting = len(plan.Victims) > 0
	r.draining = r.evicting || p.fleet.Outlook(r.uids()...) != inventory.Ripe
	p.signal()
	if !r.evicting {
		return
	}
	klog.FromContext(ctx).V(2).Info("Preempting for a gang", "gang", g.key.NamespacedName, "victims", len(plan.Victims))
	beneficiary := disruption.Beneficiary{Name: g.key.String(), Pod: plan.Placements[0].Need.Pod}
	g.evictions = p.executor.Preempt(p.lifetime, beneficiary, plan, g.evictions, func(err error) {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		r.evicting, r.hopeful = false, time.Now()
		if err != nil && g.round == r {
			p.fail(g, "evicting for it failed: "+err.Error())
		}
	})
}
