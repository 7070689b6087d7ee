// Package preemption is the scheduler plugin that evicts pods of lower priority, and keeps what they free for the preemptor. It replaces DefaultPreemption.
package preemption

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/kubernetes/pkg/scheduler/metrics"

	"gpusched.io/gpusched/pkg/disruption"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/inventory/live"
	"gpusched.io/gpusched/pkg/placement"
	"gpusched.io/gpusched/pkg/plugins/gpu"
	"gpusched.io/gpusched/pkg/plugins/internal/kit"
	"gpusched.io/gpusched/pkg/served"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "GPUPreemption"

const (
	// finalists is how many nodes get the full search for victims.
	finalists = 3
	// finalistsForExtenders leaves extenders something to rule out.
	finalistsForExtenders = 32
)

var (
	_ fwk.PostFilterPlugin  = &Plugin{}
	_ fwk.EnqueueExtensions = &Plugin{}
)

// Plugin preempts for single pods. Gangs preempt in their own plugin, if this one is enabled.
type Plugin struct {
	handle   fwk.Handle
	fleet    *live.Fleet
	planner  *placement.Planner
	getGang  placement.GangLookup
	executor *disruption.Executor
	pods     corelisters.PodLister
	// lifetime outlasts the cycle that starts an eviction.
	lifetime context.Context

	mutex    sync.Mutex
	nominees map[types.UID]*nominee
	// preemptors has the pending pods for which pods were evicted.
	preemptors map[types.UID]*preemptor
}

// FactoryFor returns the plugin's factory. It takes no arguments. onCreated gets each profile's plugin.
func FactoryFor(fleet *live.Fleet, getGang placement.GangLookup, onCreated func(*Plugin)) frameworkruntime.PluginFactory {
	return func(ctx context.Context, _ runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
		pods := handle.SharedInformerFactory().Core().V1().Pods()
		p := &Plugin{
			handle: handle, fleet: fleet, planner: placement.NewPlanner(fleet.Inventory, handle, getGang), getGang: getGang,
			executor: disruption.NewExecutor(fleet, handle), pods: pods.Lister(), lifetime: ctx,
			nominees: map[types.UID]*nominee{}, preemptors: map[types.UID]*preemptor{},
		}
		_, err := pods.Informer().AddEventHandler(served.Handler(func(pod *v1.Pod) {
			if pod.DeletionTimestamp != nil {
				fleet.NoteDeparture(pod)
				fleet.DeleteNominations(pod.UID)
			}
		}, fleet.NoteDeparture))
		if err != nil {
			return nil, err
		}
		onCreated(p)
		go p.watchNominees(ctx)
		return p, nil
	}
}

// EnabledIn tells whether a profile, once built, has this plugin.
func EnabledIn(handle fwk.Handle) bool {
	profile, isProfile := handle.(framework.Framework)
	isThisPlugin := func(p config.Plugin) bool { return p.Name == Name }
	return isProfile && slices.ContainsFunc(profile.ListPlugins().PostFilter.Enabled, isThisPlugin)
}

// Name implements fwk.Plugin.
func (p *Plugin) Name() string { return Name }

// EventsToRegister has none, because the inventory wakes a pod when preemption could help it.
func (p *Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return nil, nil
}

// PostFilter evicts the cheapest victims that let the pod run, unless it is still waiting for earlier ones.
func (p *Plugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, refusals fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	result, status := p.preempt(ctx, state, pod, refusals)
	if status.Code() == fwk.Unschedulable {
		if explanation := gpu.OwedExplanation(state); explanation != "" {
			status = fwk.NewStatus(fwk.Unschedulable, append([]string{explanation}, status.Reasons()...)...)
		}
	}
	return result, status
}

func (p *Plugin) preempt(ctx context.Context, state fwk.CycleState, pod *v1.Pod, refusals fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	need := gpu.NeedOf(state)
	if need == nil {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	if node := p.awaitedNode(pod); node != "" {
		return nominate(node, fwk.UnschedulableAndUnresolvable, "waiting for pods to leave node "+node)
	}
	clearance := placement.Preempting(need)
	p.fleet.WakeToPreempt(pod, clearance)
	if !p.fleet.HasAnythingIn(clearance) {
		return nominate("", fwk.Unschedulable, p.checkBackoff(ctx, pod))
	}
	metrics.PreemptionAttempts.Inc()
	count := finalists
	if len(p.handle.Extenders()) > 0 {
		count = finalistsForExtenders
	}
	plans, err := p.planner.Options(ctx, state, count, func(node string) bool { return refusals.Get(node).Code() == fwk.Unschedulable })
	if err == nil {
		plans, err = p.filterPlansByExtenders(pod, plans)
	}
	if err != nil {
		return nil, fwk.AsStatus(err)
	}
	if len(plans) > 0 && len(plans[0].Victims) == 0 {
		return p.keep(ctx, pod, plans[0], "room is coming free")
	}
	var reasons []string
	if len(plans) == 0 && clearance.Pods != inventory.Nobody {
		reasons = append(reasons, "evicting pods of lower priority would not make room")
	}
	if explanation := p.checkBackoff(ctx, pod); explanation != "" {
		reasons = append(reasons, explanation)
	}
	if len(plans) == 0 || len(reasons) > 0 {
		return nominate("", fwk.Unschedulable, strings.Join(reasons, "; "))
	}
	result, status := p.keep(ctx, pod, plans[0], fmt.Sprintf("evicting %d pod(s) to make room", len(plans[0].Victims)))
	p.evictVictims(pod, plans[0])
	return result, status
}

func (p *Plugin) keep(ctx context.Context, pod *v1.Pod, plan *placement.Plan, reason string) (*fwk.PostFilterResult, *fwk.Status) {
	chosen := plan.Placements[0]
	p.earmark(chosen)
	if p.fleet.Outlook(pod.UID) == inventory.Ripe {
		kit.Activate(ctx, p.handle, pod)
	}
	return nominate(chosen.Node, fwk.Success, reason+" on node "+chosen.Node)
}

func nominate(node string, code fwk.Code, reason string) (*fwk.PostFilterResult, *fwk.Status) {
	status := fwk.NewStatus(code)
	if reason != "" {
		status.AppendReason("preemption: " + reason + ".")
	}
	return framework.NewPostFilterResultWithNominatedNode(node), status
}
