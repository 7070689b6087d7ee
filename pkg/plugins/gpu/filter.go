package gpu

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/inventory/live"
	"gpusched.io/gpusched/pkg/metrics"
)

const (
	reasonLacking        = "node(s) lack the requested devices"
	reasonUndecided      = "node(s) need a longer search for devices"
	reasonKept           = "node(s) keep their room for other pods"
	reasonTakenByDevices = "node(s) have too little CPU or memory left beside their allocated devices"
	reasonPinned         = "node(s) cannot reach the devices already allocated to a claim"
)

// Labels for pods that wait for something other than devices.
const (
	waitsForClaim = "claim"
	waitsForNode  = "node"
)

// PreFilter reads the pod's claims, and refuses at once if no node has the devices.
func (p *Plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if Rehearsing(state) {
		return nil, nil
	}
	if err := p.fleet.TakeOver(ctx); err != nil {
		return nil, fwk.AsStatus(err)
	}
	defer metrics.ObserveSince(metrics.RankSeconds, time.Now())
	a := &attempt{}
	state.Write(attemptKey, a)
	need, err := p.fleet.Attempt(WithServedClaims(p.fleet, pod))
	if err != nil {
		p.fleet.Refused(pod, waitsForClaim, false)
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, err.Error())
	}
	a.need, a.earmarks = need, p.fleet.HasEarmarks()
	if len(need.Abandoned) > 0 {
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "claim "+need.Abandoned[0].Name+" is left over from an earlier attempt")
	}
	if names := shortlist(state, need); len(names) > 0 {
		return &fwk.PreFilterResult{NodeNames: sets.New(names...)}, nil
	}
	// Asking the framework about every node would cost far more, and add nothing.
	if need.WantsDevices() && len(need.Pinned) == 0 && len(nodes) > 0 && !p.fleet.DevicesFitSomewhere(need) {
		a.explained = true
		if a.earmarks && p.fleet.LikelyToPreempt(need) {
			// Explaining would cost more than choosing the victims.
			p.fleet.Refused(pod, waitsForNode, false)
			a.explainLater = func() string { return p.explain(need) }
			return nil, fwk.NewStatus(fwk.Unschedulable, reasonLacking)
		}
		return nil, fwk.NewStatus(fwk.Unschedulable, p.explain(need))
	}
	return nil, nil
}

// WithServedClaims hides the claims of an older API, which are the handshake's business.
func WithServedClaims(fleet *live.Fleet, pod *v1.Pod) *v1.Pod {
	if fleet.HasClaims {
		return pod
	}
	stripped := *pod
	stripped.Spec.ResourceClaims = nil
	return &stripped
}

func (p *Plugin) explain(need *inventory.Need) string {
	explanation := p.fleet.Explain(need)
	if len(explanation) == 0 {
		p.fleet.Refused(need.Pod, waitsForNode, false)
		return reasonLacking
	}
	p.fleet.Refused(need.Pod, explanation[0].Cause.String(), explanation.Undecided())
	if owner := p.fleet.KeptFor(need); owner != "" {
		return explanation.String() + "; free devices are kept for " + owner
	}
	return explanation.String()
}

// PreFilterExtensions has nothing to do: preemption asks an overlay of the inventory, and nominated pods have earmarks.
func (p *Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter checks that the pod's claims can be used or allocated on a node.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, _ *v1.Pod, node fwk.NodeInfo) *fwk.Status {
	if Rehearsing(state) {
		return nil
	}
	a := attemptOf(state)
	if a.need == nil {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonLacking)
	}
	countsDevices := p.fleet.HasDeviceNodeResources()
	if !a.need.WantsDevices() && !a.earmarks && !countsDevices {
		return nil
	}
	switch fit := p.fleet.Fit(a.need, node.Node().Name); {
	case a.earmarks && fit.Devices == allocator.Fits && !fit.HasRoom:
		// NodeResourcesFit knows nothing of earmarks.
		return fwk.NewStatus(fwk.Unschedulable, reasonKept)
	case countsDevices && fit.Devices == allocator.Fits && !fit.HasRoom:
		// Nor of what devices take from their node.
		return fwk.NewStatus(fwk.Unschedulable, reasonTakenByDevices)
	case fit.Devices == allocator.Fits:
		return nil
	case fit.PinnedElsewhere:
		a.pinned.Store(true)
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonPinned)
	case fit.Devices == allocator.Undecided:
		a.lacked.Store(true)
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonUndecided)
	}
	a.lacked.Store(true)
	return fwk.NewStatus(fwk.Unschedulable, reasonLacking)
}
