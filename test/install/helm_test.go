//go:build install

package install

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

const (
	chart     = "../../manifests"
	namespace = "scheduling"
)

func helm(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return exec.CommandContext(t.Context(), cmp.Or(os.Getenv("HELM"), "helm"), args...)
}

func output(t testing.TB, command *exec.Cmd) string {
	t.Helper()
	printed, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, printed)
	}
	return string(printed)
}

// runHelm runs a Helm command on w's cluster, in the release's namespace.
func runHelm(w *world.World, args ...string) {
	w.T.Helper()
	output(w.T, helm(w.T, append(args, "--kubeconfig="+w.Kubeconfig, "--namespace="+namespace)...))
}

func installChart(w *world.World, args ...string) {
	w.T.Helper()
	runHelm(w, append([]string{"install", "gpusched", chart, "--create-namespace"}, args...)...)
}

func writeTempFile(t testing.TB, content string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "input.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestHelmInstallsUpgradesAndUninstalls(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 1))
	restrict(w, namespace)
	runHelm(w, "install", "gpusched", chart, "--set=config.parallelism=7")
	pods := waitForReplicas(w, namespace)
	wantAll(t, effectiveConfig(w, pods[0]), "parallelism: 7", "resourceNamespace: "+namespace, "schedulerName: gpu-scheduler")

	scheduler := scheduleAs(w, namespace, "--leader-elect", "--leader-elect-resource-namespace="+namespace, w.WithWebhooks())
	w.Leads(scheduler)
	w.Ask("first", fleet.GPUs(1))
	w.BoundTo("first", "node")
	w.Must(scheduler.Kill())
	// A leader in a cluster writes these. One on loopback has no address that a slice may hold.
	endpointSlices := w.Client.DiscoveryV1().EndpointSlices(namespace)
	_, err := endpointSlices.Patch(t.Context(), name, types.MergePatchType, []byte(`{"ports": [{"name": "admission", "port": 9443}]}`), metav1.PatchOptions{})
	w.Must(err)

	w.Must(w.ApplyFiles(t.Context(), "testdata/prometheus-operator.yaml"))
	runHelm(w, "upgrade", "gpusched", chart, "--reuse-values",
		"--set=deviceGuard=BestEffort,monitoring.dashboard=true,monitoring.labels.release=prometheus")
	wantGuard(w)
	slice, err := endpointSlices.Get(t.Context(), name, metav1.GetOptions{})
	w.Must(err)
	if len(slice.Ports) != 1 {
		t.Errorf("the upgrade left the EndpointSlice with ports %v", slice.Ports)
	}
	for _, resource := range []schema.GroupVersionResource{
		{Group: "monitoring.coreos.com", Version: "v1", Resource: "servicemonitors"},
		{Group: "monitoring.coreos.com", Version: "v1", Resource: "prometheusrules"},
		{Version: "v1", Resource: "configmaps"},
	} {
		list, err := w.Dynamic.Resource(resource).Namespace(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "release=prometheus"})
		w.Must(err)
		if len(list.Items) != 1 {
			t.Errorf("%d %s have the monitoring label, want 1", len(list.Items), resource.Resource)
		}
	}

	runHelm(w, "uninstall", "gpusched")
	wantNoWebhooks(w)
}

func formatPluginArgs(pluginName, args string) string {
	return "config: {profiles: [{pluginConfig: [{name: " + pluginName + ", args: {" + args + "}}]}]}"
}

func TestHelmValues(t *testing.T) {
	t.Parallel()
	digest := "sha256:" + strings.Repeat("a", 64)
	for _, c := range []struct {
		values, want string
		refused      bool
	}{
		{values: "{}", want: "--device-guard=Enforce"},
		{values: "deviceGuard: BestEffort", want: "--device-guard=BestEffort"},
		{values: "deviceGuard: Off", want: "--device-guard=Off"},
		{values: "admission: {addressType: IPv6}", want: "addressType: IPv6"},
		{values: "extraArgs: [--v=4]", want: `- "--v=4"`},
		{values: "monitoring: {serviceMonitor: true}", want: "kind: ServiceMonitor"},
		{values: "monitoring: {prometheusRule: true}", want: "alert: GPUSchedulerHasNoLeader"},
		{values: "deviceGuard: enforce", want: "deviceGuard", refused: true},
		{values: "deviceGuard: null", want: "deviceGuard", refused: true},
		{values: "deviceGuards: Off", want: "deviceGuards", refused: true},
		{values: "replicas: 0", want: "replicas: 0"},
		{values: "replicas: -1", want: "replicas", refused: true},
		{values: "resources: {}", want: "memory: 1Gi"},
		{values: "image: {digest: " + digest + "}", want: "image: localhost/gpusched@" + digest + "\n"},
		{values: "image: {tag: v1, digest: " + digest + "}", want: "image: localhost/gpusched:v1@" + digest + "\n"},
		{values: "image: {digest: abc}", want: "digest", refused: true},
		{values: "securePort: 10300", want: "--secure-port=10300"},
		{values: "securePort: 9443", want: "both are 9443", refused: true},
		{values: "{hostNetwork: true, dnsPolicy: Default}", want: "dnsPolicy: Default"},
		{values: "networkPolicy: {enabled: true}", want: "admissionFrom", refused: true},
		{values: "podGroupCRD: always", want: "podGroupCRD", refused: true},
		{values: "config: {podMaxBackoffSeconds: 5}", want: "podMaxBackoffSeconds: 5"},
		{values: "config: {podMaxBackofSeconds: 5}", want: "podMaxBackofSeconds", refused: true},
		{values: "config: {parallelism: many}", want: "parallelism", refused: true},
		{values: "config: {leaderElection: {leaseDuration: 1m30s}}", want: "leaseDuration: 1m30s"},
		{values: "config: {leaderElection: {leaseDuration: 8 seconds}}", want: "leaseDuration", refused: true},
		{values: "config: {profiles: [{plugins: {scores: {}}}]}", want: "scores", refused: true},
		{values: formatPluginArgs("GPU", "gpuTypes: [{type: a, product: b}]"), want: "product: b"},
		{values: formatPluginArgs("GPU", "gpuTypes: [{type: a, produce: b}]"), want: "produce", refused: true},
		{values: formatPluginArgs("NodeResourcesFit", "ignoredResource: []"), want: "ignoredResource", refused: true},
	} {
		t.Run(c.values, func(t *testing.T) {
			command := helm(t, "template", chart, "--values=-")
			command.Stdin = strings.NewReader(c.values)
			printed, err := command.CombinedOutput()
			if refused := err != nil; refused != c.refused || !strings.Contains(string(printed), c.want) {
				t.Errorf("want %q, refused: %t; got error %v and:\n%s", c.want, c.refused, err, printed)
			}
		})
	}
}
