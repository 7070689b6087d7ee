package ledger

import (
	"cmp"
	"context"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	schedulerutil "k8s.io/kubernetes/pkg/scheduler/util"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/podcreation"
	"gpusched.io/gpusched/pkg/spread"
)

// firstCandidateCount is how many of the best nodes are tried before all the others.
const firstCandidateCount = 8

// NodeFilter runs the scheduler's PreFilter plugins for a pod, and returns a function that runs its Filter plugins.
// It must not call the ledger.
type NodeFilter func(*v1.Pod) (isFeasible func(node string) bool)

// choice is the target for a pod that does not exist yet. node is empty unless the pod fits there now.
type choice struct {
	target int
	node   string
}

// chooser picks a target for one pod. The ledger's lock must be held while it is used.
type chooser struct {
	*Ledger
	ctx      context.Context
	filter   NodeFilter
	revision *revision
	variants *variants
	turn     *Turn
	offers   []offer
	expected map[int]int
}

// choose prefers a target with room, since a pinned pod cannot spill. With room in none it follows the ratio, so that
// an autoscaler grows the right target. keptTarget, unless spread.NoTarget, goes before its equals.
func (l *Ledger) choose(ctx context.Context, p *policy, v *variants, filter NodeFilter, keptTarget int) choice {
	t := l.newTurn(p, v.original)
	l.sweep(p)
	r := p.revisionOf(v.original)
	if t.canOverride = true; t.followGroup(r) {
		return choice{target: t.Wanted}
	}
	c := chooser{
		Ledger: l, ctx: ctx, filter: filter, revision: r, variants: v, turn: t,
		offers: l.listOffers(p, v), expected: l.countExpectedPods(p),
	}
	for target, o := range c.offers {
		r.weigh(target, o.vacancy, v.getPod(target))
	}
	shares := r.sharesFor(t.replica.Ordinal)
	l.decide(r, t, v.original, shares)
	if keptTarget != spread.NoTarget && t.isAllowed(keptTarget) && shares[keptTarget].Weight > 0 {
		t.Wanted = keptTarget
	}
	for _, target := range c.sortTargets(shares) {
		if node := c.findFeasibleNode(target); node != "" {
			return choice{target, node}
		}
	}
	return choice{target: c.chooseFullTarget(shares)}
}

// sortTargets returns the permitted targets in the order in which they are tried.
func (c *chooser) sortTargets(shares []spread.Share) []int {
	t := c.turn
	rejecting := c.revision.policy.findRejectingTarget(t.replica.Workload)
	getRank := func(target int) int {
		switch {
		case target == rejecting:
			return 3
		case target == t.Wanted:
			return 0
		case t.hasHeadroom(target):
			return 1
		}
		return 2
	}
	targets := t.Policy.Division().Order(shares, t.Permits)
	slices.SortStableFunc(targets, func(a, b int) int { return cmp.Compare(getRank(a), getRank(b)) })
	return targets
}

// chooseFullTarget is for a pod that fits nowhere now.
func (c *chooser) chooseFullTarget(shares []spread.Share) int {
	t, p := c.turn, c.revision.policy
	if t.isInRollout {
		// Room comes free where an old replica has just been deleted.
		shares = c.revision.getWorkloadShares()
	}
	isEmpty := func(target int) bool {
		return p.targets.Size(target) == 0 && !p.Targets[target].Contradicts(c.variants.getPod(target))
	}
	for _, isPreferred := range []func(int) bool{
		// A target without nodes has no dynamic weight, so only a pod that is pinned to it lets it grow.
		func(target int) bool { return p.WeighsRoom() && isEmpty(target) && c.revision.shares[target].Held == 0 },
		func(target int) bool { return c.offers[target].vacancy.Suitable > 0 || isEmpty(target) },
	} {
		isOpen := func(target int) bool { return t.Permits(target) && isPreferred(target) }
		if target := t.findFirst(shares, isOpen); target != spread.NoTarget {
			return target
		}
	}
	return t.Wanted
}

// findFeasibleNode returns a node of the target that passes every filter, if the target has room left.
func (c *chooser) findFeasibleNode(target int) string {
	o, size := c.offers[target], c.variants.groupSize
	if int(o.vacancy.Copies)-c.expected[target] < size {
		return ""
	}
	nodeCount := 1
	if excludesOwnKind(o.need.Pod) {
		// The filters do not see the replicas that are yet to be placed, each of which will take a node.
		nodeCount = size + c.revision.unplaced[target]
	}
	return c.findNode(c.ctx, o.need, c.filter, nodeCount, func(limit int) []string {
		return c.inventory.BestIn(c.turn.Targets, target, o.need, limit)
	})
}

// findNode returns the first of the nodes from listBest that pass every filter, if nodeCount of them do.
func (l *Ledger) findNode(
	ctx context.Context, need *inventory.Need, filter NodeFilter, nodeCount int, listBest func(limit int) []string,
) string {
	stored, err := podcreation.Prepare(ctx, need.Pod)
	if err != nil {
		return ""
	}
	l.Volumes.removeUnknownClaims(stored)
	// Without the filters the inventory alone decides. A pod that then cannot run is replaced.
	isFeasible := func(string) bool { return true }
	if filter != nil {
		isFeasible = filter(stored)
	}
	for _, limit := range []int{nodeCount + firstCandidateCount, math.MaxInt} {
		var feasible []string
		nodes := listBest(limit)
		for _, node := range nodes {
			if !isFeasible(node) {
				continue
			}
			if feasible = append(feasible, node); len(feasible) == nodeCount {
				return feasible[0]
			}
		}
		if len(nodes) < limit {
			break
		}
	}
	return ""
}

// excludesOwnKind tells whether two such pods cannot share a node.
func excludesOwnKind(pod *v1.Pod) bool {
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		for _, term := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
			if err == nil && selector.Matches(labels.Set(pod.Labels)) {
				return true
			}
		}
	}
	return len(schedulerutil.GetHostPorts(pod)) > 0
}
