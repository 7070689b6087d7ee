package ledger

import (
	"fmt"
	"math"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/spread"
)

// Turn is a policy's decision for one attempt to schedule a pod. It never changes.
type Turn struct {
	Policy  *spread.Policy
	Targets *inventory.Partition
	// Wanted is the target whose turn it is, and First the first in turn that is permitted and has room.
	// Either may be spread.NoTarget.
	Wanted, First int

	need    *inventory.Need
	replica spread.Replica
	// pinned says that the pod has a pin, and waits that it may not spill from Wanted.
	pinned, waits bool
	// isHeldBack says that the pod is pinned elsewhere, and waits until Wanted has placed an earlier replica.
	isHeldBack bool
	// canOverride says that the pod does not exist yet, so it may use targets with overriders.
	canOverride bool
	// reachesVolumes is nil unless the pod's bound volumes rule out some of the targets.
	reachesVolumes []bool
	// allowsDrained says that the pod cannot leave a drained target.
	allowsDrained bool
	// headroom is how many more replicas each target needs for its share of the whole workload. It may be nil.
	headroom []int64
	// isInRollout lets a pod that waits take any target with headroom.
	isInRollout bool
}

// Turn decides where a pod should go, or returns nil if it is under no policy. Unless
// the pod is then reserved, Wakeups returns it when the decision would be another.
func (l *Ledger) Turn(need *inventory.Need) *Turn {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	p := l.governing(need.Pod)
	if p == nil {
		return nil
	}
	if m := l.members[need.Pod.Namespace][need.Pod.UID]; m != nil && m.isExpectedToFit {
		l.update(m, func() { m.isExpectedToFit = false })
	}
	turn := l.turn(p, need)
	l.waiting.enter(turn)
	return turn
}

func (l *Ledger) turn(p *policy, need *inventory.Need) *Turn {
	t := l.newTurn(p, need.Pod)
	if t.need = need; p.Err != nil {
		return t
	}
	r := p.revision(t.replica.Workload, t.replica.Revision)
	if pinned := p.pinnedTarget(need.Pod); pinned != spread.NoTarget {
		t.Wanted, t.pinned, t.waits = pinned, true, true
		t.allowsDrained = t.allowsDrained || !spread.IsReplaceable(need.Pod)
		if blocking := r.findBlockingTarget(pinned); blocking != spread.NoTarget && t.Permits(pinned) {
			t.Wanted, t.isHeldBack = blocking, true
		} else if t.Permits(pinned) {
			t.First = pinned
		}
		return t
	}
	if t.followGroup(r) {
		if t.Permits(t.Wanted) {
			t.First = t.Wanted
		}
		return t
	}
	shares, vacancies := l.survey(r, t)
	l.decide(r, t, need.Pod, shares)
	if kept := l.keptSeat(need.Pod); kept != spread.NoTarget {
		t.Wanted = kept
	}
	hasRoom := func(target int) bool { return vacancies[target].Copies > 0 && t.Permits(target) }
	if t.replica.Size > 1 {
		expected := l.countExpectedPods(p)
		t.First = t.findFirst(shares, func(target int) bool {
			return hasRoom(target) && int(vacancies[target].Copies)-expected[target] >= t.replica.Size
		})
	} else if t.Wanted != spread.NoTarget && hasRoom(t.Wanted) {
		t.First = t.Wanted
	}
	if t.First == spread.NoTarget {
		t.First = t.findFirst(shares, hasRoom)
	}
	return t
}

// newTurn fills in what follows from the pod and the nodes alone.
func (l *Ledger) newTurn(p *policy, pod *v1.Pod) *Turn {
	l.regroup(p)
	t := &Turn{
		Policy: p.Policy, Targets: p.targets, Wanted: spread.NoTarget, First: spread.NoTarget, replica: p.GetReplica(pod),
		reachesVolumes: l.findTargetsWithVolumes(p, pod),
	}
	t.allowsDrained = t.reachesVolumes != nil
	for target, isReached := range t.reachesVolumes {
		t.allowsDrained = t.allowsDrained && (!isReached || p.IsDrained(target))
	}
	return t
}

// followGroup sends the pod to the target of its group, and tells whether the group has one.
func (t *Turn) followGroup(r *revision) bool {
	target := r.groups[t.replica.Group].getTarget()
	if target != spread.NoTarget {
		t.Wanted, t.waits, t.allowsDrained = target, true, true
	}
	return target != spread.NoTarget
}

// decide sets Wanted, and what the pod may do if that target is full.
func (l *Ledger) decide(r *revision, t *Turn, pod *v1.Pod, shares []spread.Share) {
	// Outside a rollout, only a StatefulSet's pods can take their turns in an order that misses the ratio.
	_, isSizeKnown := l.controllers[getControllerUID(pod)]
	if t.isInRollout = r.isInRollout(); t.isInRollout || t.replica.Ordinal >= 0 && isSizeKnown {
		t.headroom = r.getHeadroom(l.getWorkloadSize(r, pod))
	}
	t.Wanted = t.findFirst(shares, t.isAllowed)
	// With no weight anywhere, it is nobody's turn.
	t.waits = t.Wanted != spread.NoTarget && t.Policy.Strict() && shares[t.Wanted].Weight > 0
}

// findFirst returns the first in turn of the targets that isOpen accepts, those with headroom before the others.
func (t *Turn) findFirst(shares []spread.Share, isOpen func(target int) bool) int {
	if t.headroom != nil {
		isOpenWithHeadroom := func(target int) bool { return t.hasHeadroom(target) && isOpen(target) }
		if first := t.Policy.Division().Next(shares, isOpenWithHeadroom); first != spread.NoTarget {
			return first
		}
	}
	return t.Policy.Division().Next(shares, isOpen)
}

func (t *Turn) hasHeadroom(target int) bool { return t.headroom != nil && t.headroom[target] > 0 }

func (l *Ledger) keptSeat(pod *v1.Pod) int {
	if m := l.members[pod.Namespace][pod.UID]; m != nil && m.revision != nil && m.favoured != "" {
		return m.policies[0].targets.GroupOf(m.favoured)
	}
	return spread.NoTarget
}

// survey weighs the targets for a pod. The vacancies must not be changed.
func (l *Ledger) survey(r *revision, t *Turn) ([]spread.Share, []inventory.Vacancy) {
	p, perNode := r.policy, 1
	if p.WeighsRoom() || t.replica.Size > 1 {
		perNode = math.MaxInt
		l.sweep(p)
	}
	vacancies := l.inventory.Vacancies(p.targets, t.need, perNode)
	for target, vacancy := range vacancies {
		r.weigh(target, vacancy, t.need.Pod)
	}
	return r.sharesFor(t.replica.Ordinal), vacancies
}

// Alternatives lists in turn the targets other than First that are permitted and have room.
func (l *Ledger) Alternatives(t *Turn) []int {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	p := l.governing(t.need.Pod)
	if t.waits && !t.isInRollout || p == nil || p.Policy != t.Policy {
		return nil
	}
	shares, vacancies := l.survey(p.revisionOf(t.need.Pod), t)
	var alternatives []int
	for _, target := range p.Division().Order(shares, func(target int) bool { return vacancies[target].Copies > 0 }) {
		// The targets may have been renumbered since the turn began.
		if then := t.Targets.Named(p.targets.Names[target]); then != t.First && t.Permits(then) {
			alternatives = append(alternatives, then)
		}
	}
	return alternatives
}

// isAllowed tells whether a target has a turn at all for this pod.
func (t *Turn) isAllowed(target int) bool {
	return (t.pinned || t.reachesVolumes == nil || t.reachesVolumes[target]) &&
		(t.allowsDrained || !t.Policy.IsDrained(target))
}

// Permits tells whether the pod may go to a target, should those before it be full.
func (t *Turn) Permits(target int) bool {
	if target == spread.NoTarget || t.Policy.Err != nil || t.isHeldBack || !t.isAllowed(target) {
		return false
	}
	return (!t.waits || target == t.Wanted || t.isInRollout && t.hasHeadroom(target)) &&
		(t.pinned || t.canOverride || t.Policy.GetOverriders(target) == nil)
}

// takesTurns tells whether the pod waits for one target, and other pods can end that wait by being placed.
func (t *Turn) takesTurns() bool { return t.waits && !t.pinned || t.isHeldBack }

// IsRestricted tells whether the pod may not spill.
func (t *Turn) IsRestricted() bool { return t.waits }

// Refusal says, in the policy's terms, why a pod that found no node has to wait.
func (t *Turn) Refusal() string {
	policy := "SpreadPolicy " + t.Policy.Name
	if t.Policy.Err != nil {
		return fmt.Sprintf("%s is invalid (%v)", policy, t.Policy.Err)
	}
	if t.Wanted == spread.NoTarget {
		return fmt.Sprintf("%s has no target, because no node has label %s", policy, t.Policy.Spec.TopologyKey)
	}
	problem := "cannot take it"
	switch {
	case t.isHeldBack:
		problem = "cannot take an earlier replica"
	case !t.isAllowed(t.Wanted):
		problem = "has weight 0"
	case !t.pinned && t.Policy.GetOverriders(t.Wanted) != nil:
		problem = "has overriders, which only the webhook can apply as a pod is created; delete this one"
	case t.Targets.Size(t.Wanted) == 0:
		problem = "matches no node"
	}
	target := t.Targets.Names[t.Wanted]
	switch {
	case t.pinned && t.Policy.Overrides() && !t.isHeldBack:
		return fmt.Sprintf("%s pinned the pod to target %s, which %s", policy, target, problem)
	case t.waits:
		return fmt.Sprintf("%s waits for target %s, which %s", policy, target, problem)
	}
	return fmt.Sprintf("%s can use no target, and prefers %s, which %s", policy, target, problem)
}
