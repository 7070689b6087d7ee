package scheduler

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/placement"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// Examination is what every filter says about a pod on some nodes.
type Examination struct {
	// Blocker is what keeps the pod off all nodes alike. With one, the rest is empty.
	Blocker string
	Need    *inventory.Need
	// Refusals has, for each node in turn, the status of every plugin that refuses it.
	Refusals [][]*fwk.Status
	// Policy is what the pod's SpreadPolicy would say if the pod found no node.
	Policy string
}

// Examine goes on where a scheduling cycle stops, at a node's first refusal. It reserves nothing.
func (o *Offline) Examine(ctx context.Context, pod *v1.Pod, nodeNames ...string) (Examination, error) {
	if reason := o.heldBack(pod); reason != "" {
		return Examination{Blocker: reason}, nil
	}
	ctx = placement.WithoutTimeout(ctx)
	profile := o.profileOf(pod)
	state := framework.NewCycleState()
	route := o.spreaders[profile.ProfileName()].Steer(state, pod)
	// Given nodes to look at, the GPU plugin does not refuse the whole fleet at once.
	gpu.Narrow(state, func(*inventory.Need) []string { return nodeNames })
	if _, status, _ := profile.RunPreFilterPlugins(ctx, state, pod); !status.IsSuccess() {
		return Examination{Blocker: status.Message()}, nil
	}
	route.Widen()
	e := Examination{Need: gpu.NeedOf(state), Refusals: make([][]*fwk.Status, len(nodeNames)), Policy: route.Refusal()}
	irrelevant := state.GetSkipFilterPlugins()
	for i, name := range nodeNames {
		node, err := profile.SnapshotSharedLister().NodeInfos().Get(name)
		if err != nil {
			return e, err
		}
		for skipped := irrelevant; ; {
			state.SetSkipFilterPlugins(skipped)
			status := profile.RunFilterPluginsWithNominatedPods(ctx, state, pod, node)
			if status.IsSuccess() {
				break
			} else if !status.IsRejected() {
				return e, status.AsError()
			}
			e.Refusals[i], skipped = append(e.Refusals[i], status), skipped.Union(sets.New(status.Plugin()))
		}
	}
	return e, nil
}
