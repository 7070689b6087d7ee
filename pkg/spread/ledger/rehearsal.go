package ledger

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/spread"
)

// Rehearsal follows the turns through a plan for several pods, such as a gang's, and records nothing in the ledger.
//
// A planner cannot be told to try the next target, so only DoNotSchedule holds it to the ratio.
type Rehearsal struct {
	turn   Turn
	shares []spread.Share
}

// Rehearse starts from the pods that are placed. It returns nil for a pod under no policy.
func (l *Ledger) Rehearse(pod *v1.Pod) (*Rehearsal, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	p := l.governing(pod)
	if p == nil {
		return nil, nil
	}
	podClaims, err := claims.Of(pod, l.inventory.Claim)
	if err != nil {
		return nil, err
	}
	need, err := l.inventory.NeedWith(pod, podClaims)
	if err != nil {
		return nil, err
	}
	r := &Rehearsal{turn: *l.turn(p, need), shares: slices.Clone(p.revisionOf(pod).shares)}
	r.pass()
	return r, nil
}

// Admits tells whether the plan's next pod may go on a node.
func (r *Rehearsal) Admits(node string) bool { return r.turn.Permits(r.turn.Targets.GroupOf(node)) }

// With returns the rehearsal after the plan has put a pod on a node.
func (r *Rehearsal) With(pod *v1.Pod, node string) *Rehearsal {
	t, own := &r.turn, r.turn.replica
	replica, target := t.Policy.GetReplica(pod), t.Targets.GroupOf(node)
	if t.pinned || target == spread.NoTarget || replica.Workload != own.Workload || replica.Revision != own.Revision ||
		replica.Group != own.Group || !t.waits && own.Group == "" || !t.Policy.Selects(pod) {
		return r
	}
	next := *r
	if own.Group != "" {
		next.turn.Wanted, next.turn.waits, next.turn.isInRollout = target, true, false
		return &next
	}
	next.shares = slices.Clone(r.shares)
	next.shares[target].Held++
	if next.turn.headroom = slices.Clone(t.headroom); t.headroom != nil {
		next.turn.headroom[target]--
	}
	next.pass()
	return &next
}

func (r *Rehearsal) pass() {
	if t := &r.turn; t.waits && !t.pinned && t.replica.Group == "" {
		t.Wanted = t.findFirst(r.shares, t.isAllowed)
	}
}

// Planned returns the turn of a pod whose node comes from a rehearsed plan. Such pods arrive in any order.
func (t *Turn) Planned() *Turn {
	planned := *t
	planned.waits, planned.First = t.pinned, spread.NoTarget
	return &planned
}
