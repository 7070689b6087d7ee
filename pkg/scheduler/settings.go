package scheduler

import (
	"fmt"

	"sigs.k8s.io/yaml"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// ReadSettings returns the inventory's settings from a KubeSchedulerConfiguration. With no path, there are none.
func ReadSettings(configPath string) (settings inventory.Settings, err error) {
	given, err := readConfig(configPath)
	if err != nil {
		return settings, err
	}
	for _, profile := range given.Profiles {
		for _, plugin := range profile.PluginConfig {
			if plugin.Name != gpu.Name {
				continue
			}
			var args gpu.Args
			if err := yaml.UnmarshalStrict(plugin.Args.Raw, &args); err != nil {
				return settings, fmt.Errorf("read %s: %w", configPath, err)
			}
			settings.Add(args.Settings)
		}
	}
	return settings, settings.Validate()
}
