package gpu

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/inventory"
)

// PreScore turns the inventory's costs into scores.
func (p *Plugin) PreScore(_ context.Context, state fwk.CycleState, _ *v1.Pod, nodes []fwk.NodeInfo) *fwk.Status {
	a := attemptOf(state)
	if a.need == nil {
		return fwk.NewStatus(fwk.Skip)
	}
	costs := make([]inventory.Cost, len(nodes))
	for i, node := range nodes {
		costs[i] = p.fleet.Fit(a.need, node.Node().Name).Cost
	}
	scores := ScoreCosts(costs)
	if scores == nil {
		return fwk.NewStatus(fwk.Skip)
	}
	a.scores = make(map[string]int64, len(nodes))
	for i, node := range nodes {
		a.scores[node.Node().Name] = scores[i]
	}
	return nil
}

// ScoreCosts gives the best cost the maximum score, and each further distinct cost an equal step less.
// It returns nil if all costs are equal.
func ScoreCosts(costs []inventory.Cost) []int64 {
	ranks := slices.Compact(slices.SortedFunc(slices.Values(costs), inventory.Cost.Compare))
	if len(ranks) < 2 {
		return nil
	}
	step, scores := max(fwk.MaxScore/int64(len(ranks)-1), 1), make([]int64, len(costs))
	for i, cost := range costs {
		rank, _ := slices.BinarySearchFunc(ranks, cost, inventory.Cost.Compare)
		scores[i] = max(fwk.MaxScore-step*int64(rank), fwk.MinScore)
	}
	return scores
}

// Score implements fwk.ScorePlugin.
func (p *Plugin) Score(_ context.Context, state fwk.CycleState, _ *v1.Pod, node fwk.NodeInfo) (int64, *fwk.Status) {
	return attemptOf(state).scores[node.Node().Name], nil
}

// ScoreExtensions implements fwk.ScorePlugin.
func (p *Plugin) ScoreExtensions() fwk.ScoreExtensions { return nil }
