package scheduler

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	configv1 "k8s.io/kube-scheduler/config/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"

	"gpusched.io/gpusched/pkg/admission"
	"gpusched.io/gpusched/pkg/metrics"
	"gpusched.io/gpusched/pkg/plugins/spread"
	"gpusched.io/gpusched/pkg/spread/ledger"
	"gpusched.io/gpusched/pkg/spread/live"
)

func tuneSpread(plugins *configv1.Plugins) {
	enable(&plugins.MultiPoint, spread.Name, 0)
	if lists(plugins.MultiPoint.Enabled, spread.Name) && !lists(plugins.Filter.Disabled, "*") {
		// As the first filter, it keeps nodes outside the targets out of the explanation for a pending pod.
		enable(&plugins.Filter, spread.Name, 0)
	}
}

func installSpread(ctx context.Context, a *assembly) error {
	var schedulers []string
	for _, profile := range a.config.ComponentConfig.Profiles {
		if slices.ContainsFunc(profile.Plugins.MultiPoint.Enabled, func(p config.Plugin) bool { return p.Name == spread.Name }) {
			schedulers = append(schedulers, profile.SchedulerName)
		}
	}
	if len(schedulers) == 0 {
		return nil
	}
	controller := &live.Controller{
		Ledger: ledger.New(a.fleet.Inventory, schedulers...), API: a.fleet.API, Client: a.config.Client,
		Changed: a.gangs.Reconsider,
	}
	sources, err := controller.Watch(ctx, a.config.InformerFactory, a.fleet.HasClaims)
	if err != nil {
		return err
	}
	a.sources = append(a.sources, sources...)
	a.admitter = &ledger.Admitter{
		Ledger: controller.Ledger, GetOwner: live.NewOwners(a.fleet.API.Dynamic).Get, GetGangSize: a.gangs.GetMinMember,
	}
	if a.webhooks != nil {
		controller.Admitter = a.admitter
		a.webhooks.Add(admission.Overriders(a.admitter, schedulers))
	}
	// Profiles share one queue, so any profile's handle will do.
	var queue fwk.PodActivator
	a.registry[spread.Name] = func(_ context.Context, _ runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
		queue = handle
		return spread.New(controller.Ledger, a.fleet.Inventory), nil
	}
	a.duties = append(a.duties, func(ctx context.Context) {
		// Only the leader reports, so that a sum over replicas is right.
		metrics.Registerer.MustRegister(controller)
		controller.Lead(ctx, queue.Activate, a.recorders(Name))
	})
	return nil
}

// spreadPlugins finds the plugin in each profile that has it.
func spreadPlugins(sched *scheduler.Scheduler) map[string]*spread.Plugin {
	found := map[string]*spread.Plugin{}
	for name, profile := range sched.Profiles {
		for _, extension := range profile.EnqueueExtensions() {
			if plugin, isSpread := extension.(*spread.Plugin); isSpread {
				found[name] = plugin
			}
		}
	}
	return found
}
