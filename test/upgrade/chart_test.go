//go:build upgrade

package upgrade

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

// TestChartUpgrade installs the previous release's chart with values.yaml, and upgrades it as docs/install.md says.
func TestChartUpgrade(t *testing.T) {
	c := cluster{world.NewWith(t, sandbox.Options{})}
	c.Must(c.ApplyFiles(t.Context(), "../install/testdata/prometheus-operator.yaml"))
	c.runHelm("install", "gpusched", filepath.Join(getPreviousDirectory(t), "manifests"),
		"--create-namespace", "--values="+sampleDirectory+"values.yaml")
	c.applyCRDs(repositoryRoot)
	// With --reuse-values, today's templates get none of today's defaults.
	for _, reuseFlag := range []string{"--reuse-values", "--reset-then-reuse-values"} {
		c.runHelm("upgrade", "gpusched", filepath.Join(repositoryRoot, "manifests"), reuseFlag)
		expectSubstrings(t, c.runHelm("get", "manifest", "gpusched"),
			"registry.example.com/gpusched:v0.1.0-custom", "imagePullPolicy: Always", "name: registry-credentials",
			"replicas: 3", "--device-guard=BestEffort", "--admission-port=9444", "targetPort: 9444",
			"addressType: IPv6", "--v=3", "cpu: 750m", "memory: 3Gi", "memory: 5Gi",
			"priorityClassName: system-node-critical", "example.com/role: control",
			"key: example.com/dedicated", "key: example.com/stable", "example.com/owner: platform",
			"kind: ServiceMonitor", "kind: PrometheusRule", "grafana_dashboard", "release: prometheus",
			"kind: ResourceQuota")
	}

	deployment, err := c.Client.AppsV1().Deployments(releaseNamespace).
		Get(t.Context(), sandbox.InstallName, metav1.GetOptions{})
	c.Must(err)
	configMap, err := c.Client.CoreV1().ConfigMaps(releaseNamespace).
		Get(t.Context(), sandbox.InstallName, metav1.GetOptions{})
	c.Must(err)
	directory, container := t.TempDir(), deployment.Spec.Template.Spec.Containers[0]
	c.Must(os.WriteFile(filepath.Join(directory, "config.yaml"), []byte(configMap.Data["config.yaml"]), 0o600))
	replacer := strings.NewReplacer(container.VolumeMounts[0].MountPath, directory, "$(POD_IP)", "127.0.0.1")
	args := strings.Fields(replacer.Replace(strings.Join(container.Args, " ")))
	expectSubstrings(t, c.getEffectiveConfig(args),
		"parallelism: 7", "bindingTimeout: 5m", "resourceNamespace: "+releaseNamespace)
}
