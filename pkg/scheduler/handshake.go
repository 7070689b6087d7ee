package scheduler

import (
	"context"
	"fmt"
	"slices"

	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"

	"gpusched.io/gpusched/pkg/placement"
	"gpusched.io/gpusched/pkg/plugins/handshake"
)

// tuneHandshake puts the plugin before the GPU plugin, whose nodes it chooses and whose writes it precedes.
func tuneHandshake(plugins *configv1.Plugins) {
	enable(&plugins.MultiPoint, handshake.Name, 0)
	for _, point := range []*configv1.PluginSet{&plugins.PreFilter, &plugins.PostFilter, &plugins.PreBind} {
		others := slices.DeleteFunc(point.Enabled, func(p configv1.Plugin) bool { return p.Name == handshake.Name })
		point.Enabled = slices.Insert(others, 0, configv1.Plugin{Name: handshake.Name})
	}
}

func installHandshake(ctx context.Context, a *assembly) error {
	for _, profile := range a.config.ComponentConfig.Profiles {
		if !runsHandshake(profile.Plugins) {
			return fmt.Errorf("plugin %s cannot be disabled: pods would be bound without their devices", handshake.Name)
		}
	}
	broker, err := handshake.Watch(ctx, a.fleet, a.config.InformerFactory)
	if err != nil {
		return err
	}
	a.handshakes = broker
	a.gangs.Consult(broker.Foresee)
	a.registry[handshake.Name] = broker.Factory(placement.HasSoftInterPodTerms)
	a.sources = append(a.sources, broker.Sources...)
	a.duties = append(a.duties, broker.Sweep)
	return nil
}

// runsHandshake checks the points that tuneHandshake leaves to the configuration.
func runsHandshake(plugins *config.Plugins) bool {
	named := func(p config.Plugin) bool { return p.Name == handshake.Name }
	covered := func(p config.Plugin) bool { return named(p) || p.Name == "*" }
	for _, point := range []config.PluginSet{plugins.Filter, plugins.Reserve} {
		if slices.ContainsFunc(point.Disabled, covered) && !slices.ContainsFunc(point.Enabled, named) {
			return false
		}
	}
	return slices.ContainsFunc(plugins.MultiPoint.Enabled, named)
}
