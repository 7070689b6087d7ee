package placement

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"

	"gpusched.io/gpusched/pkg/inventory"
)

// nodeRanking places the members of one kind in one domain, without victims.
type nodeRanking struct {
	*trial
	kind *kind
	// nodes are in the inventory's order, best first.
	nodes []*rankedNode
	// scoring is nil if no score plugin could change that order.
	scoring *nodeScoring
	// usesScores is true if a member of the gang has terms that affect scores.
	usesScores bool

	// memberCount counts the calls of placeMember. skew is the state for the current one.
	memberCount int
	skew        skewState
}

type rankedNode struct {
	node *v1.Node
	cost *inventory.Cost
	// rejectedAt is the memberCount at which the node was rejected, or 0.
	rejectedAt int
}

func (a *attempt) newNodeRanking(t *trial, k *kind, d *domain) *nodeRanking {
	prospects := d.ranked(k.shape, a.shapes[k.shape], a.Preferred)
	r := &nodeRanking{trial: t, kind: k, nodes: make([]*rankedNode, len(prospects)), usesScores: a.hasScoredTerms}
	nodes := make([]rankedNode, len(prospects))
	for i := range prospects {
		nodes[i] = rankedNode{node: prospects[i].Node, cost: &prospects[i].Cost}
		r.nodes[i] = &nodes[i]
	}
	return r
}

// placeMember is false if no node takes member. Rejected nodes are evaluated again only when no other is left.
func (r *nodeRanking) placeMember(ctx context.Context, member *inventory.Need) (bool, error) {
	r.skew = r.stage.getSkewState(ctx, r.kind)
	if r.memberCount++; r.memberCount == 1 {
		r.scoring = r.newNodeScoring(ctx)
	}
	for {
		if r.scoring != nil {
			if placed, err := r.scoring.placeMember(ctx, member); placed || err != nil {
				return placed, err
			}
		}
		for _, n := range r.nodes {
			if placed, err := r.tryNode(ctx, member, n); placed || err != nil {
				return placed, err
			}
		}
		if !r.clearEarlierRejections() {
			return false, nil
		}
	}
}

// clearEarlierRejections is false if no node was rejected for an earlier member.
func (r *nodeRanking) clearEarlierRejections() (cleared bool) {
	for _, n := range r.nodes {
		if n.rejectedAt != 0 && n.rejectedAt < r.memberCount {
			n.rejectedAt, cleared = 0, true
		}
	}
	return cleared
}

// isCandidate is false for a node that is known not to take the current member.
func (r *nodeRanking) isCandidate(n *rankedNode) bool {
	if n.rejectedAt != 0 {
		return false
	}
	if r.skew.exceedsMaxSkew(n.node) {
		r.objection = podtopologyspread.ErrReasonConstraintsNotMatch
		return false
	}
	return true
}

// evaluateNode returns nil if n does not take member.
func (r *nodeRanking) evaluateNode(ctx context.Context, member *inventory.Need, n *rankedNode) (*quote, error) {
	if !r.isCandidate(n) {
		return nil, nil
	}
	q, err := r.settle(ctx, r.kind, member, n.node.Name)
	if q == nil {
		n.rejectedAt = r.memberCount
	}
	return q, err
}

// tryNode places member on n if it is feasible there.
func (r *nodeRanking) tryNode(ctx context.Context, member *inventory.Need, n *rankedNode) (bool, error) {
	q, err := r.evaluateNode(ctx, member, n)
	if q == nil {
		return false, err
	}
	placed, err := r.accept(ctx, r.kind, member, q)
	if !placed {
		n.rejectedAt = r.memberCount
	} else if r.scoring != nil || member.Spreads() {
		r.updateCost(member, n)
	}
	return placed, err
}

// updateCost follows a placement on n. Only the Spread strategy moves n down: packing fills one node at a time.
func (r *nodeRanking) updateCost(member *inventory.Need, n *rankedNode) {
	fit := r.overlay.Fit(member, n.node.Name, nil)
	if !fit.Usable() {
		return
	}
	if n.cost = &fit.Cost; !member.Spreads() {
		return
	}
	for i := slices.Index(r.nodes, n) + 1; i < len(r.nodes); i++ {
		next := r.nodes[i]
		if next.rejectedAt == 0 && next.cost.Compare(*n.cost) > 0 || !r.sharePreferredDomain(n, next) {
			break
		}
		r.nodes[i-1], r.nodes[i] = next, n
	}
}

func (r *nodeRanking) sharePreferredDomain(a, b *rankedNode) bool {
	label := r.request.Preferred
	return label == "" || a.node.Labels[label] == b.node.Labels[label]
}
