package scheduler

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gpusched.io/gpusched/pkg/placement"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// resumable is a profile, within one cycle, that can be offered other nodes without
// running its PreFilters again. Those for pod affinity and topology spread walk every node.
type resumable struct {
	framework.Framework
	// narrowers are the plugins that named nodes when the PreFilters last ran.
	narrowers sets.Set[string]
	// next, unless nil, stands in for the next run.
	next []string
}

// resumeWith does nothing if another plugin has named nodes too, since its choice must hold.
func (r *resumable) resumeWith(nodes []string) {
	if len(r.narrowers) == 1 && r.narrowers.Has(gpu.Name) {
		r.next = nodes
	}
}

func (r *resumable) RunPreFilterPlugins(ctx context.Context, state fwk.CycleState, pod *v1.Pod) (*fwk.PreFilterResult, *fwk.Status, sets.Set[string]) {
	if nodes := r.next; nodes != nil {
		r.next = nil
		return &fwk.PreFilterResult{NodeNames: sets.New(nodes...)}, nil, sets.New(gpu.Name)
	}
	result, status, narrowers := r.Framework.RunPreFilterPlugins(ctx, state, pod)
	// The caller adds to the set.
	r.narrowers = narrowers.Clone()
	return result, status, narrowers
}

// RunFilterPluginsWithNominatedPods evaluates a member of a gang in the order of its plan.
func (r *resumable) RunFilterPluginsWithNominatedPods(
	ctx context.Context, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo,
) *fwk.Status {
	return placement.RunFilters(ctx, r.Framework, state, pod, node)
}
