// Package starvation is the scheduler plugin that lets nodes drain for a pod or gang that smaller pods keep overtaking.
package starvation

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/placement"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "Starvation"

const stateKey fwk.StateKey = Name

var (
	_ fwk.PreFilterPlugin   = &Plugin{}
	_ fwk.FilterPlugin      = &Plugin{}
	_ fwk.PostFilterPlugin  = &Plugin{}
	_ fwk.EnqueueExtensions = &Plugin{}
)

// Plugin makes holds for the pods of its profile, and enforces those of every profile. Its PreFilter must follow the GPU plugin's.
type Plugin struct {
	handle    fwk.Handle
	inventory *inventory.Inventory
	planner   *placement.Planner
	args      Args

	mutex sync.Mutex
	turns map[types.UID]turn
}

// New builds the plugin for one profile.
func New(ctx context.Context, config runtime.Object, handle fwk.Handle, inv *inventory.Inventory, getGang placement.GangLookup) (*Plugin, error) {
	args, err := readArgs(config)
	if err != nil {
		return nil, fmt.Errorf("arguments of plugin %s: %w", Name, err)
	}
	p := &Plugin{handle: handle, inventory: inv, planner: placement.NewPlanner(inv, handle, getGang), args: args, turns: map[types.UID]turn{}}
	go wait.UntilWithContext(ctx, p.invite, time.Second)
	return p, nil
}

// Name implements fwk.Plugin.
func (p *Plugin) Name() string { return Name }

// EventsToRegister has none, because the inventory wakes pods when a hold ends.
func (p *Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return nil, nil
}

type holdsState struct{ inventory.NodeHolds }

func (s holdsState) Clone() fwk.StateData { return s }

// PreFilter finds the holds against a pod, and refuses at once if they cover every node that has room for it.
func (p *Plugin) PreFilter(_ context.Context, state fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	holds := p.inventory.HoldsAgainst(pod)
	if len(holds) == 0 {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	state.Write(stateKey, holdsState{holds})
	if need := gpu.NeedOf(state); need != nil && len(need.Pinned) == 0 {
		held := 0
		for _, h := range holds {
			held += len(h.Nodes)
		}
		best := p.inventory.Best(need, held+1)
		if len(best) > 0 && !slices.ContainsFunc(best, func(node string) bool { return holds.On(node) == nil }) {
			return nil, fwk.NewStatus(fwk.Unschedulable, Describe(holds.On(best[0])))
		}
	}
	return nil, nil
}

// PreFilterExtensions implements fwk.PreFilterPlugin.
func (p *Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter keeps a pod off the nodes that are held against it.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, _ *v1.Pod, node fwk.NodeInfo) *fwk.Status {
	data, err := state.Read(stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	if h := data.(holdsState).On(node.Node().Name); h != nil {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, Describe(h))
	}
	return nil
}

// Describe words a hold for the messages of the pods that it delays.
func Describe(h *inventory.NodeHold) string {
	return fmt.Sprintf("node(s) are held for %s, which has waited longer, until %s at the latest", h.Owner, h.Until.UTC().Format(time.RFC3339))
}

// PostFilter makes a hold for an invited pod that preemption could not help.
func (p *Plugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	p.mutex.Lock()
	invited := p.turns[pod.UID].invited
	p.mutex.Unlock()
	if need := gpu.NeedOf(state); invited && need != nil && p.hasVacancy() {
		if err := p.Hold(ctx, pod.UID, "pod "+klog.KObj(pod).String(), &placement.Request{Members: []*inventory.Need{need}, Least: 1}); err != nil {
			return nil, fwk.AsStatus(err)
		}
	}
	if progress := p.Progress(pod); progress != "" {
		return nil, fwk.NewStatus(fwk.Unschedulable, progress)
	}
	return nil, fwk.NewStatus(fwk.Unschedulable)
}
