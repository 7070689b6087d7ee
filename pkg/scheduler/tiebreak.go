package scheduler

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"

	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// nameOrder breaks by name the ties that the live scheduler breaks by chance, so that a simulation can be repeated.
type nameOrder struct{}

const nameOrderPlugin = "NameOrder"

func newNameOrder(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) {
	return nameOrder{}, nil
}

// breakTiesByName scales the other weights, so that one point from any plugin outweighs all of this one's.
func breakTiesByName(plugins *config.Plugins) {
	for _, enabled := range [][]config.Plugin{plugins.MultiPoint.Enabled, plugins.Score.Enabled} {
		for i := range enabled {
			enabled[i].Weight = max(enabled[i].Weight, 1) * int32(fwk.MaxScore+1)
		}
	}
	plugins.Score.Enabled = append(plugins.Score.Enabled, config.Plugin{Name: nameOrderPlugin, Weight: 1})
	plugins.PreScore.Enabled = append(plugins.PreScore.Enabled, config.Plugin{Name: nameOrderPlugin})
}

func (nameOrder) Name() string { return nameOrderPlugin }

// PreScore skips the dry runs of the gang planner, which breaks its own ties without chance.
func (nameOrder) PreScore(_ context.Context, state fwk.CycleState, _ *v1.Pod, _ []fwk.NodeInfo) *fwk.Status {
	if gpu.Rehearsing(state) {
		return fwk.NewStatus(fwk.Skip)
	}
	return nil
}

func (nameOrder) Score(context.Context, fwk.CycleState, *v1.Pod, fwk.NodeInfo) (int64, *fwk.Status) {
	return 0, nil
}

func (n nameOrder) ScoreExtensions() fwk.ScoreExtensions { return n }

func (nameOrder) NormalizeScore(_ context.Context, _ fwk.CycleState, _ *v1.Pod, scores fwk.NodeScoreList) *fwk.Status {
	names := make([]string, len(scores))
	for i := range scores {
		names[i] = scores[i].Name
	}
	slices.Sort(names)
	for i := range scores {
		rank, _ := slices.BinarySearch(names, scores[i].Name)
		scores[i].Score = max(fwk.MaxScore-int64(rank), fwk.MinScore)
	}
	return nil
}
