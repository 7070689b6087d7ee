package gang

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/plugins/gpu"
	"gpusched.io/gpusched/pkg/plugins/internal/kit"
)

// Reserve counts the member in. The GPU plugin then takes what its earmark kept.
func (p *Plugin) Reserve(_ context.Context, state fwk.CycleState, pod *v1.Pod, _ string) *fwk.Status {
	s := seatIn(state)
	if s == nil || state.IsPodGroupSchedulingCycle() {
		return nil
	}
	if s.gang.key.native {
		// The dry run has put the earmark back.
		p.fleet.Redeem(pod.UID)
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if s.round.failure != "" {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, s.round.failure)
	}
	s.reserved, s.round.hopeful = true, time.Now()
	s.round.unreserved--
	gpu.AnnotateOnBind(state, map[string]string{StartAnnotation: string(s.getStartsWith())})
	if s.round.isStart {
		return nil
	}
	if m := s.gang.members[pod.UID]; m != nil {
		m.reservedNode, m.evictions = s.Node, s.gang.evictions
		p.updateStanding(s.gang, m)
	}
	p.finish(s)
	return nil
}

// Unreserve calls the round off, unless it only ends the dry run of a native PodGroup.
func (p *Plugin) Unreserve(_ context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) {
	s := seatIn(state)
	if s == nil {
		return
	}
	why := p.whyUnprepared(pod, nodeName)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if state.IsPodGroupSchedulingCycle() {
		if s.round.failure == "" {
			p.fleet.Earmark(s.gang.key.String(), s.Placement)
		}
		return
	}
	p.fleet.Withdraw(pod.UID)
	if s.reserved && !s.round.isStart {
		p.failLaterMember(s, why)
		return
	}
	p.blame(s, why)
	p.finish(s)
}

// whyUnprepared adds the controllers' reason, if they have one. The framework does not tell Unreserve what went wrong.
func (p *Plugin) whyUnprepared(pod *v1.Pod, nodeName string) string {
	why := "could not be prepared or bound on node " + nodeName
	objection, wait := p.foresee(pod)
	if wait != nil {
		return why + ": " + wait.Error()
	}
	if node := p.fleet.Node(nodeName); objection != nil && node != nil && objection(node) != "" {
		return why + ": " + objection(node)
	}
	return why
}

// PreBindPreFlight implements fwk.PreBindPlugin.
func (p *Plugin) PreBindPreFlight(_ context.Context, state fwk.CycleState, _ *v1.Pod, _ string) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	if seatIn(state) == nil {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return &fwk.PreBindPreFlightResult{}, nil
}

// PreBind waits until every member of a start has its claims, devices and volumes, and then for the member's stage.
// All of that can be taken back, and a Binding cannot.
func (p *Plugin) PreBind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ string) *fwk.Status {
	s := seatIn(state)
	if s == nil {
		return nil
	}
	r := s.round
	if !r.isStart {
		if !p.isStarted(s.gang) {
			return kit.Reject(pod, s.gang.key.String()+" has lost all its bound members, and must start again")
		}
		return nil
	}
	if s.stage == startingStage {
		if err := p.redirectBoundMembers(ctx, s); err != nil {
			return fwk.AsStatus(err)
		}
	}
	p.mutex.Lock()
	s.prepared = true
	r.unprepared--
	r.openStages()
	p.mutex.Unlock()
	select {
	case <-ctx.Done():
		return fwk.AsStatus(context.Cause(ctx))
	case <-r.stageOpened[s.stage]:
		return nil
	case <-r.failed:
		return kit.Reject(pod, r.failure)
	}
}

func (d *Directory) isStarted(g *gang) bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return g.isStarted
}

// PostBind counts the member as bound, ahead of the watch.
func (p *Plugin) PostBind(_ context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) {
	s := seatIn(state)
	if s == nil {
		return
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	g := s.gang
	if m := g.members[pod.UID]; m != nil && m.node == "" {
		p.setBound(g, m, nodeName, s.getStartsWith())
		p.updateStanding(g, m)
	}
	if s.round.isStart {
		s.round.unboundCount[s.stage]--
		s.round.openStages()
	} else {
		g.resetRetries()
	}
	p.updateStarted(g)
	p.finish(s)
}
