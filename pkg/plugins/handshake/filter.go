package handshake

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/plugins/gpu"
)

const (
	reasonUnreachable = "node(s) cannot reach the devices already allocated to a claim"
	reasonUnsuitable  = "node(s) are not among the suitable nodes of a claim's class"
)

// PreFilter parks a pod that can only wait, and chooses the nodes to offer for any other.
func (p *Plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if Surveying(state) {
		return nil, nil
	}
	if !p.adapter.concerns(pod) || gpu.Rehearsing(state) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	a := &attempt{talk: p.board.open(pod)}
	state.Write(attemptKey, a)
	var err error
	a.standing, err = p.begin(a.talk, pod)
	p.board.locked(func() { a.talk.told = err != nil })
	if err != nil {
		// Freed devices would not help, and the pod would be woken in place of one that they do.
		p.fleet.Withdraw(pod.UID)
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, err.Error())
	}
	if len(a.pending) > 0 {
		gpu.Offer(state, p.choose(ctx, state, pod, a)...)
	}
	return nil, nil
}

// begin is look at the start of an attempt. The error says why the pod can only wait.
func (b *Broker) begin(t *talk, pod *v1.Pod) (standing, error) {
	b.board.locked(func() { t.history.forgetIfDue(time.Now()) })
	s, err := b.look(t, pod)
	if err == nil {
		err = s.reasonToPark()
	}
	return s, err
}

// reasonToPark is nil if the pod may hold a node.
func (s *standing) reasonToPark() error {
	if behind := s.justReleased(); len(behind) > 0 {
		return fmt.Errorf("claim %s is being given back", behind[0].Name)
	}
	if len(s.pending) == 0 {
		return nil
	}
	if s.denial != nil {
		return s.denial
	}
	if time.Now().Before(s.history.restUntil) {
		return rejection(s.history.complaint)
	}
	if unanswered := s.pending.unanswered(s.offer); s.silent && s.offer != nil && s.selectedNode() == "" && len(unanswered) > 0 {
		return awaitingAnswer(unanswered)
	}
	return nil
}

func (s *standing) justReleased() claimList {
	return s.claims.where(func(c claim) bool { return s.history.released[c.UID] == c.ResourceVersion })
}

func awaitingAnswer(unanswered claimList) rejection {
	return rejection("waiting for " + unanswered.nameDrivers() + " to say which nodes are suitable")
}

// PreFilterExtensions implements fwk.PreFilterPlugin.
func (p *Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter rules out the nodes that a claim cannot reach or a controller has refused. Preemption cures neither.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, _ *v1.Pod, node fwk.NodeInfo) *fwk.Status {
	a := attemptOf(state)
	if a == nil {
		return nil
	}
	reason := a.objection(node.Node())
	if reason == "" {
		return nil
	}
	if reason == reasonUnreachable {
		a.keptOffNode.Store(true)
	}
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reason)
}

func (s *standing) objection(node *v1.Node) string {
	outOfReach := func(c claim) bool { return !c.reaches(node) }
	switch driver, refused := s.refused[node.Name]; {
	case slices.ContainsFunc(s.pending, outOfReach):
		return reasonUnsuitable
	case refused:
		return "node(s) were refused by driver " + driver
	case slices.ContainsFunc(s.claims, outOfReach):
		return reasonUnreachable
	}
	return ""
}

// Foresee gives a planner what PreFilter and Filter would say about a pod now: why it can only
// wait, or else what keeps it off a node. Both are nil for a pod that needs no handshake.
func (b *Broker) Foresee(pod *v1.Pod) (objection func(*v1.Node) string, wait error) {
	if !b.adapter.concerns(pod) {
		return nil, nil
	}
	t := b.board.peek(pod)
	// The members of a native PodGroup never reach PostFilter.
	b.board.locked(func() { t.history.planToForget(defaultTimeout) })
	s, err := b.begin(t, pod)
	return s.objection, err
}

// PostFilter makes sure that a pod which fits nowhere keeps nothing: no selected node and no devices.
func (p *Plugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	a := attemptOf(state)
	if a == nil {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	ctx, cancel := context.WithTimeout(ctx, writePatience)
	defer cancel()
	var err error
	status := fwk.NewStatus(fwk.Unschedulable)
	if stuck := a.claims.stuck(pod, a.keptOffNode.Load()); len(stuck) > 0 && len(a.justReleased()) == 0 {
		err = p.giveBack(ctx, pod, a, stuck)
		status = fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "Gave back claim "+stuck[0].Name+", to try every node again.")
	} else if a.selectedNode() != "" {
		_, err = p.offers.selectNode(ctx, pod, "")
	}
	p.board.locked(func() {
		if h := &a.talk.history; h.planToForget(p.timeout) {
			p.wakeAfter(pod, h.pause)
		}
	})
	if err != nil {
		p.wakeAfter(pod, quietTime)
		return nil, fwk.AsStatus(err)
	}
	return nil, status
}

// giveBack deletes the context first. Otherwise a controller would allocate for the
// selected node again, and its answers from before the allocation would pass for new.
func (p *Plugin) giveBack(ctx context.Context, pod *v1.Pod, a *attempt, stuck claimList) error {
	if a.offer != nil {
		if err := p.offers.remove(ctx, a.offer); err != nil {
			return err
		}
		p.board.locked(func() { a.talk.history.remember(a.pending.refusals(a.offer), nil) })
	}
	if err := p.adapter.release(ctx, pod, stuck); err != nil {
		return err
	}
	p.board.locked(func() { a.talk.history.noteReleased(stuck) })
	return nil
}
