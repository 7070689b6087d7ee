package scheduler

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	configv1 "k8s.io/kube-scheduler/config/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"gpusched.io/gpusched/pkg/disruption"
	"gpusched.io/gpusched/pkg/plugins/gang"
	"gpusched.io/gpusched/pkg/plugins/preemption"
	"gpusched.io/gpusched/pkg/plugins/starvation"
	"gpusched.io/gpusched/pkg/served"
)

// tuneGangs enables preemption, gangs and starvation holds, which share one planner.
func tuneGangs(plugins *configv1.Plugins) {
	all := &plugins.MultiPoint
	if lists(all.Disabled, "*") {
		return
	}
	// Whoever turns upstream's preemption off wants none.
	if !lists(all.Disabled, names.DefaultPreemption) && !lists(plugins.PostFilter.Disabled, names.DefaultPreemption) {
		enable(all, preemption.Name, 0)
		// It would evict part of a gang, and evict again while claims are being released.
		disable(all, names.DefaultPreemption)
	}
	enable(all, starvation.Name, 0)
	enable(all, gang.Name, 0)
	if !lists(all.Enabled, gang.Name) {
		return
	}
	// The Gang plugin does this work, so that minCount does not delay a started gang.
	disable(&plugins.PreEnqueue, names.GangScheduling)
	disable(&plugins.Permit, names.GangScheduling)
	for _, point := range []*configv1.PluginSet{&plugins.PreFilter, &plugins.PostFilter, &plugins.Reserve} {
		if !lists(point.Enabled, gang.Name) && !lists(point.Disabled, gang.Name) {
			point.Enabled = slices.Insert(point.Enabled, 0, configv1.Plugin{Name: gang.Name})
		}
	}
}

func installGangs(ctx context.Context, a *assembly) error {
	gangs, err := gang.Watch(ctx, a.fleet, a.config.Client, a.config.InformerFactory)
	if err != nil {
		return err
	}
	a.gangs, a.sources, a.duties = gangs, append(a.sources, gangs.Sources()...), append(a.duties, gangs.Run)
	holds := map[string]*starvation.Plugin{}
	a.registry[starvation.Name] = func(ctx context.Context, config runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
		plugin, err := starvation.New(ctx, config, handle, a.fleet.Inventory, gangs.GetGang)
		holds[handle.ProfileName()] = plugin
		return plugin, err
	}
	a.registry[preemption.Name] = preemption.FactoryFor(a.fleet, gangs.GetGang, func(plugin *preemption.Plugin) {
		a.preemptors = append(a.preemptors, plugin)
	})
	a.registry[gang.Name] = gangs.Factory(func(profile string) *starvation.Plugin { return holds[profile] })
	return nil
}

// waiveNativeQuorums lets the later members of a started native PodGroup pass upstream's minCount check.
func (a *assembly) waiveNativeQuorums(sched *scheduler.Scheduler) {
	for name, profile := range sched.Profiles {
		sched.Profiles[name] = a.gangs.WithWaivedQuorum(profile)
	}
}

// fenceEvictions cancels the evictions that an earlier leader has begun. It fails only when the context ends.
func (a *assembly) fenceEvictions(ctx context.Context) error {
	return served.Insist(ctx, "cancel an earlier leader's evictions", func(ctx context.Context) error {
		pods, err := a.config.InformerFactory.Core().V1().Pods().Lister().List(labels.Everything())
		if err != nil {
			return err
		}
		return disruption.FenceEvictions(ctx, a.config.Client, pods, listSchedulerNames(a.config))
	})
}
