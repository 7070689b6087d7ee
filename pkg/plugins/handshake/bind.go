package handshake

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/plugins/gpu"
	"gpusched.io/gpusched/pkg/plugins/internal/kit"
)

const (
	// writePatience bounds the writes that end an attempt. The next attempt, or the sweep, redoes what they leave.
	writePatience = 10 * time.Second
	// reservePatience bounds adding the pod to its claims, which includes a wait for the claim watch.
	reservePatience = 30 * time.Second
	// requeueTime is enough for a rejected pod to be back in the queue. If it is not, it sits out its backoff.
	requeueTime = 100 * time.Millisecond
)

// Reserve notes the node. It writes nothing, so that it can serve as a dry run.
func (p *Plugin) Reserve(_ context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	a := attemptOf(state)
	if a != nil {
		p.board.hold(a.talk, nodeName)
		return nil
	}
	if need := gpu.NeedOf(state); need != nil && len(need.Delegated) > 0 {
		// A claim or class arrived between the two plugins' PreFilters.
		p.board.open(pod)
		p.board.podChanged(keyOf(pod))
		return fwk.NewStatus(fwk.Unschedulable, "claim "+need.Delegated[0].Name+" changed in the meantime")
	}
	return nil
}

// Unreserve withdraws the selection, so that nothing is allocated for a node that the pod no longer holds.
// What has been allocated stays, and leads the next attempt to the same node.
func (p *Plugin) Unreserve(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ string) {
	a := attemptOf(state)
	if a == nil {
		return
	}
	if a.selected {
		a.selected = false
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writePatience)
		defer cancel()
		if _, err := p.offers.selectNode(ctx, pod, ""); err != nil {
			klog.FromContext(ctx).Error(err, "Could not withdraw the selected node; the pod's next attempt will", "pod", klog.KObj(pod))
		}
	}
	p.board.hold(a.talk, "")
	if a.refusedHere {
		p.wakeAfter(pod, requeueTime)
	}
}

// PreBindPreFlight implements fwk.PreBindPlugin.
func (p *Plugin) PreBindPreFlight(_ context.Context, state fwk.CycleState, _ *v1.Pod, _ string) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	if attemptOf(state) == nil {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return &fwk.PreBindPreFlightResult{}, nil
}

// PreBind returns once the pod's claims are allocated for its node and reserved for it.
func (p *Plugin) PreBind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	a := attemptOf(state)
	if a == nil {
		return nil
	}
	allocated, err := (&negotiation{Plugin: p, attempt: a, state: state, pod: pod, node: nodeName}).run(ctx)
	if err == nil {
		err = p.take(ctx, state, allocated)
	}
	if reason := rejection(""); errors.As(err, &reason) {
		return kit.Reject(pod, reason.Error())
	}
	return fwk.AsStatus(err)
}

func (p *Plugin) take(ctx context.Context, state fwk.CycleState, allocated claimList) error {
	need, reservation := gpu.NeedOf(state), gpu.ReservationOf(state)
	if need == nil || reservation == nil {
		return errors.New("plugin " + gpu.Name + " has not reserved the node")
	}
	for _, delegated := range need.Delegated {
		if !slices.ContainsFunc(allocated, func(c claim) bool { return c.UID == delegated.UID }) {
			return rejection("claim " + delegated.Name + " or its class changed in the meantime")
		}
	}
	ctx, cancel := context.WithTimeout(ctx, reservePatience)
	defer cancel()
	return p.adapter.reserve(ctx, reservation, allocated)
}

// PostBind deletes the context.
func (p *Plugin) PostBind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ string) {
	a := attemptOf(state)
	if a == nil {
		return
	}
	p.board.hold(a.talk, "")
	if a.offer == nil {
		return
	}
	if err := p.fleet.Writer.Throttled(ctx, func() error { return p.offers.remove(ctx, a.offer) }); err != nil {
		klog.FromContext(ctx).Error(err, "Leaving the context to the next sweep", "pod", klog.KObj(pod))
	}
}
