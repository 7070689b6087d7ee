// Package upgrade tests that what the previous release stored keeps working.
//
// In testdata, objects.yaml and snapshot.json were written by that release's binaries, during
// TestLiveUpgrade. The other files are input that it accepted.
package upgrade

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/apis/podscheduling"
)

const (
	sampleDirectory = "testdata/039b0d2/"
	repositoryRoot  = "../.."
	fabricDriver    = "fabric.example.com"
)

// machines are named POOL-SUFFIX. Each workload has a pool of its own.
var machines = []fleet.Machine{
	withLabels(fleet.H100("whole-0", 4), "clique", "0"),
	withLabels(fleet.H100("whole-1", 4), "clique", "1"),
	withLabels(fleet.DevicePlugin("degraded-0", fleet.NVIDIAResource, 2, nil), "clique", "0"),
	withLabels(fleet.DevicePlugin("degraded-1", fleet.NVIDIAResource, 2, nil), "clique", "0"),
	withLabels(fleet.DevicePlugin("degraded-2", fleet.NVIDIAResource, 2, nil), "clique", "1"),
	withLabels(fleet.H100("overridden-h100", 4), "model", "h100"),
	withLabels(fleet.A100("overridden-a100", 4), "model", "a100"),
	withLabels(fleet.H100("aggregated-0", 4), "zone", "0"),
	withLabels(fleet.H100("aggregated-1", 2), "zone", "1"),
	withLabels(fleet.H100("claims-0", 4)),
	withLabels(fleet.MIGH100("mig-0", 1)),
	withLabels(fleet.SharedH100("shares-0", 1)),
	withLabels(fleet.CPUOnly("fabric-0"), "rack", "a"),
	withLabels(fleet.CPUOnly("fabric-1"), "rack", "a"),
	withLabels(fleet.CPUOnly("fabric-2"), "rack", "a"),
}

type cluster struct{ *world.World }

// withLabels adds the pool label, and labels given as pairs of key and value.
func withLabels(machine fleet.Machine, pairs ...string) fleet.Machine {
	pool, _, _ := strings.Cut(machine.Node.Name, "-")
	labels := map[string]string{"pool": pool}
	for pair := range slices.Chunk(pairs, 2) {
		labels[pair[0]] = pair[1]
	}
	return machine.WithLabels(labels)
}

func inPool(pool string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Spec.NodeSelector = map[string]string{"pool": pool} }
}

func withGPUType(gpuType string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Annotations = map[string]string{"gpusched.io/gpu-type": gpuType} }
}

func withGPUs(count int) fleet.PodOption { return fleet.WithResource(fleet.NVIDIAResource, count) }

func (c cluster) applyCRDs(root string) {
	paths, err := filepath.Glob(filepath.Join(root, "manifests", "crds", "*.yaml"))
	c.Must(err)
	c.Must(c.ApplyFiles(c.T.Context(), paths...))
}

// readFlags reads a sample command line, and replaces $PORT with a free port.
func (c cluster) readFlags(name string) []string {
	content, err := os.ReadFile(sampleDirectory + name)
	c.Must(err)
	port, err := sandbox.FreePort()
	c.Must(err)
	return strings.Fields(strings.ReplaceAll(string(content), "$PORT", strconv.Itoa(port)))
}

// getEffectiveConfig has today's scheduler validate flags, build its plugins, and write its configuration.
func (c cluster) getEffectiveConfig(flags []string) string {
	path := filepath.Join(c.T.TempDir(), "config.yaml")
	process, err := c.StartScheduler(append(flags, "--write-config-to="+path)...)
	c.Must(err)
	if err := process.Wait(c.T.Context()); err != nil {
		c.T.Fatalf("the scheduler rejects %v: %v\n%s", flags, err, process.Log())
	}
	config, err := os.ReadFile(path)
	c.Must(err)
	return string(config)
}

func (c cluster) scaleDeployment(name string, replicaCount int) {
	patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicaCount)
	_, err := c.Client.AppsV1().Deployments(world.Namespace).
		Patch(c.T.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	c.Must(err)
}

func (c cluster) getSchedulingContext(name string) (*podscheduling.PodSchedulingContext, error) {
	object, err := c.Dynamic.Resource(podscheduling.Resource).Namespace(world.Namespace).
		Get(c.T.Context(), name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	typed := &podscheduling.PodSchedulingContext{}
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed)
}

// pending stands for unschedulable pods in the argument of waitForPlacement.
const pending = "pending"

// waitForPlacement waits until a Deployment's pods are running or unschedulable, with the expected count
// on each node, and returns them.
func (c cluster) waitForPlacement(app string, expected map[string]int) (pods []v1.Pod) {
	c.T.Helper()
	c.Eventually(func() error {
		counts := map[string]int{}
		pods = c.Pods("app=" + app)
		for _, pod := range pods {
			switch {
			case world.Refusal(&pod) != nil:
				counts[pending]++
			case pod.Status.Phase == v1.PodRunning && pod.DeletionTimestamp == nil:
				counts[pod.Spec.NodeName]++
			default:
				counts["starting or terminating"]++
			}
		}
		if !maps.Equal(counts, expected) {
			return fmt.Errorf("the pods of %s are placed as %v, want %v", app, counts, expected)
		}
		return nil
	})
	return pods
}
