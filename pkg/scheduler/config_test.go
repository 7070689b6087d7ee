package scheduler

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"gpusched.io/gpusched/pkg/plugins/gpu"
	"gpusched.io/gpusched/pkg/plugins/spread"
	"gpusched.io/gpusched/pkg/plugins/starvation"
)

func load(t *testing.T, body string) (*config.KubeSchedulerConfiguration, error) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte("apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"+body), 0o600); err != nil {
		t.Fatal(err)
	}
	given, err := readConfig(path)
	if err != nil {
		return nil, err
	}
	return Complete(given)
}

func has(plugins []config.Plugin, name string) bool {
	return slices.ContainsFunc(plugins, func(p config.Plugin) bool { return p.Name == name })
}

func TestConfigKeepsOurDefaults(t *testing.T) {
	c, err := load(t, "clientConnection: {burst: 7}")
	if err != nil {
		t.Fatal(err)
	}
	plugins := c.Profiles[0].Plugins
	if c.Profiles[0].SchedulerName != Name || c.LeaderElection.ResourceName != Name || c.ClientConnection.QPS != defaultQPS || c.ClientConnection.Burst != 7 {
		t.Errorf("got profile %s, lease %s and client %+v", c.Profiles[0].SchedulerName, c.LeaderElection.ResourceName, c.ClientConnection)
	}
	if has(plugins.MultiPoint.Enabled, names.DynamicResources) || has(plugins.MultiPoint.Enabled, names.NodeResourcesBalancedAllocation) || !has(plugins.Score.Disabled, names.NodeResourcesFit) {
		t.Errorf("plugins that work against ours are on: %+v", plugins)
	}
}

func TestConfigCanAskForUpstreamScores(t *testing.T) {
	c, err := load(t, "profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]}]")
	if err != nil {
		t.Fatal(err)
	}
	if has(c.Profiles[0].Plugins.Score.Disabled, names.NodeResourcesFit) {
		t.Error("a score that the file configures is off")
	}
}

func TestBadConfig(t *testing.T) {
	for body, want := range map[string]string{
		"profles: []": `unknown field "profles"`,
		"profiles: [{plugins: {multiPoint: {enabled: [{name: DynamicResources}]}}}]": "would give out the same devices",
		"profiles: [{plugins: {multiPoint: {disabled: [{name: GPU}]}}}]":             "without their devices",
		"profiles: [{plugins: {reserve: {disabled: [{name: '*'}]}}}]":                "without their devices",
		"profiles: [{pluginConfig: [{name: NodeAffinity, args: {typo: 1}}]}]":        `unknown field "typo"`,
	} {
		if _, err := load(t, body); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
}

func TestGPUPluginPrecedesThePluginsThatUseItsResult(t *testing.T) {
	for _, point := range []string{"multiPoint", "preFilter"} {
		for _, name := range []string{spread.Name, starvation.Name} {
			c, err := load(t, "profiles: [{plugins: {"+point+": {enabled: [{name: "+name+"}]}}}]")
			if err != nil {
				t.Fatal(err)
			}
			// Plugins that an extension point lists run before those of multiPoint.
			order := slices.Concat(c.Profiles[0].Plugins.PreFilter.Enabled, c.Profiles[0].Plugins.MultiPoint.Enabled)
			if index := slices.IndexFunc(order, func(p config.Plugin) bool { return p.Name == name }); !has(order[:index], gpu.Name) {
				t.Errorf("with %s under %s, the order is %v", name, point, order)
			}
		}
	}
}
