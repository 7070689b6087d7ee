package scheduler

import (
	"fmt"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/plugins/gpu"
	"gpusched.io/gpusched/pkg/plugins/spread"
	"gpusched.io/gpusched/pkg/plugins/starvation"
)

// Name is the default schedulerName, and the name of the Lease.
const Name = "gpu-scheduler"

// The client's rate limit is only a backstop. The bound on pods in flight is what paces the writes.
const (
	defaultQPS   = 5000
	defaultBurst = 10000
)

// Score weights form three tiers: the pod's own preferences outweigh packing, and packing outweighs ImageLocality.
const (
	packingWeight    = 100
	preferenceWeight = 10000
)

// readConfig decodes a KubeSchedulerConfiguration without defaults. With no path, it is empty.
func readConfig(path string) (*configv1.KubeSchedulerConfiguration, error) {
	versioned := &configv1.KubeSchedulerConfiguration{}
	if path == "" {
		return versioned, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	decoder := scheme.Codecs.UniversalDeserializer()
	if err = runtime.DecodeInto(decoder, data, versioned); err == nil {
		err = versioned.DecodeNestedObjects(decoder)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return versioned, nil
}

// Complete fills in what a configuration leaves open: first with this scheduler's
// defaults, and then with upstream's, which depend on the feature gates.
func Complete(given *configv1.KubeSchedulerConfiguration) (*config.KubeSchedulerConfiguration, error) {
	versioned := given.DeepCopy()
	setDefault(&versioned.LeaderElection.ResourceName, Name)
	setDefault(&versioned.ClientConnection.QPS, defaultQPS)
	setDefault(&versioned.ClientConnection.Burst, defaultBurst)
	setDefault(&versioned.EnableContentionProfiling, new(false))
	if len(versioned.Profiles) == 0 {
		versioned.Profiles = make([]configv1.KubeSchedulerProfile, 1)
	}
	if len(versioned.Profiles) == 1 {
		setDefault(&versioned.Profiles[0].SchedulerName, new(Name))
	}
	for i := range versioned.Profiles {
		if err := tuneProfile(&versioned.Profiles[i]); err != nil {
			return nil, err
		}
	}
	scheme.Scheme.Default(versioned)
	completed := &config.KubeSchedulerConfiguration{}
	if err := scheme.Scheme.Convert(versioned, completed, nil); err != nil {
		return nil, err
	}
	completed.APIVersion = configv1.SchemeGroupVersion.String()
	return completed, nil
}

func setDefault[T comparable](field *T, value T) {
	var unset T
	if *field == unset {
		*field = value
	}
}

func tuneProfile(profile *configv1.KubeSchedulerProfile) error {
	setDefault(&profile.Plugins, &configv1.Plugins{})
	plugins := profile.Plugins
	if err := checkDevicesAreSafe(plugins); err != nil {
		return err
	}
	// Scores that spread pods over nodes work against packing.
	if !lists(plugins.MultiPoint.Enabled, names.NodeResourcesFit) && !configures(profile, names.NodeResourcesFit) {
		disable(&plugins.Score, names.NodeResourcesFit)
	}
	if !configures(profile, names.NodeResourcesBalancedAllocation) {
		disable(&plugins.MultiPoint, names.NodeResourcesBalancedAllocation)
	}
	if !configures(profile, names.PodTopologySpread) {
		profile.PluginConfig = append(profile.PluginConfig, configv1.PluginConfig{
			Name: names.PodTopologySpread, Args: runtime.RawExtension{Object: &configv1.PodTopologySpreadArgs{DefaultingType: configv1.ListDefaulting}},
		})
	}
	disable(&plugins.MultiPoint, names.DynamicResources)
	if !lists(plugins.MultiPoint.Disabled, "*") {
		enable(&plugins.MultiPoint, names.TaintToleration, 3*preferenceWeight)
		for _, name := range []string{names.NodeAffinity, names.PodTopologySpread, names.InterPodAffinity} {
			enable(&plugins.MultiPoint, name, 2*preferenceWeight)
		}
	}
	enable(&plugins.MultiPoint, gpu.Name, packingWeight)
	// Naming a plugin at an extension point puts it first there: before preemption,
	// before the wait for volumes, and before DefaultBinder, which is then never reached.
	for _, point := range []*configv1.PluginSet{&plugins.PostFilter, &plugins.PreBind, &plugins.Bind} {
		enable(point, gpu.Name, 0)
	}
	for _, f := range features {
		f.tune(plugins)
	}
	putGPUPluginFirst(&plugins.MultiPoint)
	putGPUPluginFirst(&plugins.PreFilter)
	return nil
}

// putGPUPluginFirst moves or adds the GPU plugin before the plugins whose PreFilter uses its result,
// in whatever order the configuration lists them.
func putGPUPluginFirst(set *configv1.PluginSet) {
	first := slices.IndexFunc(set.Enabled, func(p configv1.Plugin) bool { return p.Name == spread.Name || p.Name == starvation.Name })
	entry, index := configv1.Plugin{Name: gpu.Name}, slices.IndexFunc(set.Enabled, func(p configv1.Plugin) bool { return p.Name == gpu.Name })
	if first < 0 || index >= 0 && index < first {
		return
	}
	if index >= 0 {
		entry = set.Enabled[index]
		set.Enabled = slices.Delete(set.Enabled, index, index+1)
	}
	set.Enabled = slices.Insert(set.Enabled, first, entry)
}

func checkDevicesAreSafe(p *configv1.Plugins) error {
	for _, point := range []*configv1.PluginSet{&p.MultiPoint, &p.PreFilter, &p.Filter, &p.PostFilter, &p.Reserve, &p.PreBind, &p.Bind} {
		if lists(point.Enabled, names.DynamicResources) {
			return fmt.Errorf("plugin %s cannot be enabled: plugin %s replaces it, and the two would give out the same devices", names.DynamicResources, gpu.Name)
		}
		// At these points, tuneProfile names the plugin again after a "*".
		restored := point == &p.MultiPoint || point == &p.PostFilter || point == &p.PreBind || point == &p.Bind
		if !lists(point.Enabled, gpu.Name) && (lists(point.Disabled, gpu.Name) || !restored && lists(point.Disabled, "*")) {
			return fmt.Errorf("plugin %s cannot be disabled: pods would be bound without their devices", gpu.Name)
		}
	}
	return nil
}

func lists(plugins []configv1.Plugin, name string) bool {
	return slices.ContainsFunc(plugins, func(p configv1.Plugin) bool { return p.Name == name })
}

func configures(profile *configv1.KubeSchedulerProfile, name string) bool {
	return slices.ContainsFunc(profile.PluginConfig, func(c configv1.PluginConfig) bool { return c.Name == name })
}

// enable and disable leave alone a plugin that the configuration names.
func enable(set *configv1.PluginSet, name string, weight int32) {
	if !lists(set.Enabled, name) && !lists(set.Disabled, name) {
		set.Enabled = append(set.Enabled, configv1.Plugin{Name: name, Weight: &weight})
	}
}

func disable(set *configv1.PluginSet, name string) {
	if !lists(set.Enabled, name) && !lists(set.Disabled, name) {
		set.Disabled = append(set.Disabled, configv1.Plugin{Name: name})
	}
}

// ignoreWhatFitIgnores needs the profiles as the scheduler has completed them, with what extenders manage.
func ignoreWhatFitIgnores(inv *inventory.Inventory, profiles []config.KubeSchedulerProfile) {
	for _, profile := range profiles {
		for _, plugin := range profile.PluginConfig {
			if args, isFit := plugin.Args.(*config.NodeResourcesFitArgs); isFit {
				inv.Ignore(profile.SchedulerName, slices.Concat(args.IgnoredResources, args.IgnoredResourceGroups)...)
			}
		}
	}
}
