package handshake

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/apis/podscheduling"
	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// rejection ends an attempt for a reason that is not the scheduler's failure.
type rejection string

func (r rejection) Error() string { return string(r) }

// negotiation is a pod's wait on one node. It keeps the attempt's standing up to date.
type negotiation struct {
	*Plugin
	*attempt
	state fwk.CycleState
	pod   *v1.Pod
	node  string
	// written is the version of the last write to the context.
	written string
}

// run returns the pod's claims once they are all allocated within the node's reach.
func (n *negotiation) run(ctx context.Context) (claimList, error) {
	timeout, quiet := time.After(n.timeout), time.After(min(quietTime, n.timeout/2))
	for {
		if done, err := n.step(ctx); done || err != nil {
			return n.claims, err
		}
		select {
		case <-n.talk.changed:
		case <-quiet:
			n.report(ctx)
		case <-timeout:
			n.board.locked(func() { n.board.silent.Insert(n.pending.unanswered(n.offer).drivers()...) })
			return nil, n.stall(fmt.Sprintf("waiting for %s, which did not allocate for node %s within %s", n.awaited().nameDrivers(), n.node, n.timeout))
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (n *negotiation) report(ctx context.Context) {
	n.board.locked(func() { n.talk.told = true })
	reason := fmt.Sprintf("waiting for %s to allocate for node %s", n.awaited().nameDrivers(), n.node)
	if err := gpu.GetPodWriter(n.state).ReportWait(ctx, n.node, reason); err != nil {
		klog.FromContext(ctx).Error(err, "Could not record what the pod waits for", "pod", klog.KObj(n.pod))
	}
}

// awaited returns the claims whose controllers have the next move.
func (n *negotiation) awaited() claimList {
	if unanswered := n.pending.unanswered(n.offer); n.selectedNode() == "" && len(unanswered) > 0 {
		return unanswered
	}
	if len(n.pending) == 0 {
		return n.claims
	}
	return n.pending
}

// stall has the pod rest before it holds a node again, so that other pods get their turn.
func (n *negotiation) stall(complaint string) error {
	n.board.locked(func() { n.wakeAfter(n.pod, n.talk.history.stall(n.node, complaint, n.timeout)) })
	return rejection(complaint)
}

// step makes the next move, if it is the scheduler's.
func (n *negotiation) step(ctx context.Context) (done bool, err error) {
	if n.standing, err = n.look(n.talk, n.pod); err != nil {
		return false, rejection(err.Error())
	}
	node := n.fleet.Node(n.node)
	switch {
	case n.ended:
		return false, rejection("the pod is no longer waiting to be scheduled")
	case node == nil:
		return false, rejection("node " + n.node + " was deleted")
	case claims.Newer(n.written, n.newestOffer):
		return false, nil
	}
	n.selected = n.selected || n.selectedNode() != ""
	for _, c := range n.claims {
		if c.Status.Allocation != nil && !c.reaches(node) {
			// It may have been for another pod that shares it. Then this pod follows without a rest.
			return false, n.stall(fmt.Sprintf("driver %s allocated claim %s out of the reach of node %s", c.driver, c.Name, n.node))
		}
	}
	if driver, refused := n.refused[n.node]; refused {
		n.refusedHere = true
		return false, rejection(fmt.Sprintf("driver %s refused node %s", driver, n.node))
	}
	if len(n.pending) == 0 {
		return true, nil
	}
	return false, n.publish(ctx)
}

// publish brings the context in line with the node that the pod holds.
func (n *negotiation) publish(ctx context.Context) error {
	offered, unanswered := n.offered(n.node), n.pending.unanswered(n.offer)
	// A lone driver checks all its claims before it allocates any. Several must all agree first.
	mayAllocate := offered && len(unanswered) == 0 || len(n.pending.drivers()) == 1 && !n.silent
	switch {
	case !offered:
		return n.fleet.Writer.Throttled(ctx, func() error { return n.replaceOffer(ctx, mayAllocate) })
	case n.selectedNode() == n.node:
		return nil
	case mayAllocate:
		n.selected = true
		return n.fleet.Writer.Throttled(ctx, func() (err error) {
			n.written, err = n.offers.selectNode(ctx, n.pod, n.node)
			return err
		})
	case n.silent:
		return awaitingAnswer(unanswered)
	}
	return nil
}

func (n *negotiation) replaceOffer(ctx context.Context, selectNode bool) (err error) {
	others := slices.DeleteFunc(slices.Clone(n.potential), func(name string) bool { return name == n.node })
	spec := podscheduling.Spec{PotentialNodes: append([]string{n.node}, others[:min(len(others), podscheduling.MaxNodes-1)]...)}
	if selectNode {
		spec.SelectedNode, n.selected = n.node, true
	}
	if old := cmp.Or(n.offer, n.stray); old != nil {
		if err := n.offers.remove(ctx, old); err != nil {
			return err
		}
	}
	n.board.locked(func() { n.talk.history.remember(n.pending.refusals(n.offer), spec.PotentialNodes) })
	n.written, err = n.offers.create(ctx, n.pod, spec)
	return err
}
