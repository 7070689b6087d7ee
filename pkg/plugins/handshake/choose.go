package handshake

import (
	"cmp"
	"context"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/apis/podscheduling"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// maxTies leaves other score plugins a choice among nodes that rank alike.
const maxTies = 4

// rank orders the nodes for one pod. Lower is better, and an earlier field outweighs all later ones.
type rank struct {
	// refused nodes fill up an offer, so that their controllers can change their minds.
	refused bool
	// unselected lets a controller finish what it began under an earlier leader.
	unselected bool
	// stalled is higher the more lately the node was selected in vain.
	stalled int
	firm    inventory.Cost
	// unoffered nodes need a new context.
	unoffered bool
	shunned   bool
	// holding spreads a burst of pods. Only the controllers know how many a node can take, and each one too many costs a round.
	holding int
	cost    inventory.Cost
}

func (r rank) compare(other rank) int {
	return cmp.Or(
		falseFirst(r.refused, other.refused), falseFirst(r.unselected, other.unselected), cmp.Compare(r.stalled, other.stalled),
		r.firm.Compare(other.firm),
		falseFirst(r.unoffered, other.unoffered), falseFirst(r.shunned, other.shunned), cmp.Compare(r.holding, other.holding),
		r.cost.Compare(other.cost),
	)
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

type candidate struct {
	name string
	rank
}

// choose finds the potential nodes, and returns those among which the framework is to pick. With none, it looks at all.
func (p *Plugin) choose(ctx context.Context, state fwk.CycleState, pod *v1.Pod, a *attempt) (best []string) {
	passing := p.survey(ctx, state, pod, a)
	for _, c := range passing {
		a.potential = append(a.potential, c.name)
		if len(best) < maxTies && !c.refused && c.rank == passing[0].rank {
			best = append(best, c.name)
		}
	}
	if p.needsAllNodes(pod) || len(p.profile.Extenders()) > 0 {
		return nil
	}
	return best
}

// Surveying tells a plugin that the state serves only to find the potential nodes, which a choice of one node should not narrow.
func Surveying(state fwk.CycleState) bool {
	a := attemptOf(state)
	return a != nil && a.survey
}

// survey returns the best nodes that pass every filter, as many as fit in a context.
// The framework would look at too few, so it runs the plugins itself, on a copy of the cycle's state.
func (p *Plugin) survey(ctx context.Context, state fwk.CycleState, pod *v1.Pod, a *attempt) (passing []candidate) {
	state = state.Clone()
	unrefused := a.standing
	unrefused.refused = nil
	state.Write(attemptKey, &attempt{standing: unrefused, survey: true})
	gpu.Offer(state)
	permitted, status, _ := p.profile.RunPreFilterPlugins(ctx, state, pod)
	need := gpu.NeedOf(state)
	if !status.IsSuccess() || need == nil {
		return nil // The cycle itself meets the same refusal, and reports it.
	}
	for _, c := range p.ranking(need, &a.standing) {
		if !permitted.AllNodes() && !permitted.NodeNames.Has(c.name) {
			continue
		}
		node, err := p.profile.SnapshotSharedLister().NodeInfos().Get(c.name)
		if err != nil || !p.profile.RunFilterPluginsWithNominatedPods(ctx, state, pod, node).IsSuccess() {
			continue
		}
		if passing = append(passing, c); len(passing) == podscheduling.MaxNodes {
			break
		}
	}
	return passing
}

func (p *Plugin) ranking(need *inventory.Need, s *standing) []candidate {
	var candidates []candidate
	for _, name := range p.fleet.Best(need, math.MaxInt) {
		_, refused := s.refused[name]
		cost := p.fleet.Fit(need, name).Cost
		candidates = append(candidates, candidate{name, rank{
			refused: refused, unselected: name != s.selectedNode(), stalled: slices.Index(s.history.stalledOn, name),
			firm: cost.Firm(need), unoffered: !s.offered(name), cost: cost,
		}})
	}
	p.board.locked(func() {
		for i := range candidates {
			c := &candidates[i]
			c.holding = p.board.holding[c.name]
			c.shunned = slices.ContainsFunc(s.pending, func(pending claim) bool { return p.board.shunned.Has(driverNode{pending.driver, c.name}) })
		}
	})
	slices.SortStableFunc(candidates, func(a, b candidate) int { return a.compare(b.rank) })
	return candidates
}
