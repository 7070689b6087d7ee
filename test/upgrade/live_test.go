//go:build upgrade

package upgrade

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/audit/recorder"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/apis/podscheduling"
	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

var writeSamples = flag.Bool("write-samples", false, "write objects.yaml and snapshot.json to "+sampleDirectory)

// getPreviousDirectory returns the previous release's source tree, which also holds its binaries.
func getPreviousDirectory(t *testing.T) string {
	directory := os.Getenv("GPUSCHED_PREVIOUS_DIR")
	if directory == "" {
		t.Fatal("GPUSCHED_PREVIOUS_DIR is not set: use the targets of make/upgrade.mk")
	}
	return directory
}

// TestLiveUpgrade has the previous release's scheduler place pods, and then hand its lease to today's.
func TestLiveUpgrade(t *testing.T) {
	previousDirectory := getPreviousDirectory(t)
	c := cluster{world.New(t, machines...)}
	recording, err := recorder.Start(t.Context(), c.EtcdURL())
	c.Must(err)
	previous := c.startPreviousScheduler(previousDirectory)
	c.createWorkloads()
	if *writeSamples {
		c.writeObjects()
		c.writeSnapshot(previousDirectory)
	}
	assignments := c.listAssignments()

	c.applyCRDs(repositoryRoot)
	current := c.Schedule(c.readFlags("flags-url.txt")...)
	c.Must(current.WaitReady(t.Context()))
	c.Must(previous.Stop())
	c.Leads(current)
	testUpgradedCluster(t, c, assignments)

	c.Must(recording.Sync(t.Context()))
	history := audit.History{Changes: recording.Changes()}
	c.Must(history.CheckEveryRevision(audit.State.Overdraft))
	c.Must(history.CheckEveryRevision(audit.State.CheckNodeResources))
	c.Must(history.CheckEveryRevision(audit.State.CheckBoundPods))
}

func (c cluster) startPreviousScheduler(directory string) *sandbox.Process {
	c.applyCRDs(directory)
	manifest, err := sandbox.ReadYAML(filepath.Join(directory, "manifests", "install.yaml"))
	c.Must(err)
	c.Create(slices.DeleteFunc(manifest, func(o runtime.Object) bool { return sandbox.KindOf(o) == "Deployment" })...)
	kubeconfig, err := c.KubeconfigFor(c.T.Context(), sandbox.InstallNamespace, sandbox.InstallName)
	c.Must(err)
	// A new leader fences an unallocated claim that has the finalizer.
	fenced := fleet.Claim("fenced", fleet.GPUs(1))
	fenced.Finalizers = []string{resourceapi.Finalizer}
	c.Create(fenced)
	c.Must(c.ApplyFiles(c.T.Context(), sampleDirectory+"policies.yaml"))
	process, err := c.StartSchedulerCommand([]string{filepath.Join(directory, "scheduler")},
		append(c.readFlags("flags-url.txt"), "--kubeconfig="+kubeconfig)...)
	c.Must(err)
	c.Leads(process)
	return process
}

func newDeployment(name string, replicaCount int32, options ...fleet.PodOption) *appsv1.Deployment {
	pod := fleet.Pod(name, inPool(name))
	pod.Labels = map[string]string{"app": name}
	for _, option := range options {
		option(pod)
	}
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
		Replicas: &replicaCount,
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}},
		Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
	}}
}

// createWorkloads builds the state that testUpgradedCluster expects.
func (c cluster) createWorkloads() {
	inGang := func(pod *v1.Pod) { pod.Labels[audit.PodGroupLabel] = pod.Name }
	c.Create(
		fleet.Template("one-gpu", fleet.GPUs(1)), fleet.Template("two-gpus", fleet.GPUs(2)),
		newDeployment("whole", 2, inGang, fleet.WithTemplate("two-gpus")),
		newDeployment("degraded", 3, inGang, withGPUs(2)),
		newDeployment("aggregated", 2, withGPUs(1)),
		newDeployment("overridden", 3, fleet.WithTemplate("one-gpu"), func(pod *v1.Pod) {
			pod.Spec.InitContainers = []v1.Container{{Name: "init", Image: "example.com/init:v1"}}
			main := &pod.Spec.Containers[0]
			main.Image = "example.com/serve@sha256:" + strings.Repeat("a", 64)
			main.Command, main.Args = []string{"serve"}, []string{"--fp8", "--port=80"}
		}),
		fleet.Claim("shared", fleet.GPUs(1)),
		fleet.Pod("shared-0", inPool("claims"), fleet.WithClaim("shared")),
		fleet.Pod("shared-1", inPool("claims"), fleet.WithClaim("shared")),
		fleet.Pod("extended", inPool("claims"), withGPUs(2)),
		fleet.Claim("mig", fleet.MIG("3g.40gb", 1)), fleet.Pod("mig", inPool("mig"), fleet.WithClaim("mig")),
		fleet.Claim("share", fleet.MemoryShare("50Gi")), fleet.Pod("share", inPool("shares"), fleet.WithClaim("share")),
		fleet.Pod("typed", withGPUType("capped-h100"), withGPUs(1)),
		fleet.Claim("fabric", fleet.Devices("gpu", fabricDriver, 1)),
		fleet.Pod("fabric", inPool("fabric"), fleet.WithClaim("fabric")),
	)
	for _, name := range []string{"shared-0", "shared-1", "extended", "mig", "share"} {
		c.Bound(name)
	}
	c.Pending("typed")
	c.waitForPlacement("aggregated", map[string]int{"aggregated-0": 2})
	c.waitForPlacement("overridden", map[string]int{"overridden-h100": 2, "overridden-a100": 1})
	members := c.waitForPlacement("degraded", map[string]int{"degraded-0": 1, "degraded-1": 1, "degraded-2": 1})
	c.cordonDegradedNodes()
	for _, member := range members {
		if member.Spec.NodeName != "degraded-0" {
			c.Delete(member.Name)
		}
	}
	c.waitForPlacement("degraded", map[string]int{"degraded-0": 1, pending: 2})
	c.waitForPlacement("whole", map[string]int{c.Bound(c.Pods("app=whole")[0].Name): 2})
	c.rejectUnselectedNode()
}

// rejectUnselectedNode writes the status of the PodSchedulingContext as a controller would.
func (c cluster) rejectUnselectedNode() {
	c.Eventually(func() error {
		schedulingContext, err := c.getSchedulingContext("fabric")
		if err != nil {
			return err
		}
		spec := schedulingContext.Spec
		if spec.SelectedNode == "" {
			return fmt.Errorf("no node is selected: %+v", spec)
		}
		unselected := slices.DeleteFunc(spec.PotentialNodes, func(node string) bool { return node == spec.SelectedNode })
		patch := fmt.Appendf(nil,
			`{"status": {"resourceClaims": [{"name": "fabric", "unsuitableNodes": [%q]}]}}`, unselected[0])
		_, err = c.Dynamic.Resource(podscheduling.Resource).Namespace(world.Namespace).
			Patch(c.T.Context(), "fabric", types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	})
}

// writeObjects writes owners before their dependents, as restoreObjects requires.
func (c cluster) writeObjects() {
	content := []byte("# Written by TestLiveUpgrade with -write-samples. Do not edit.\n")
	for _, resource := range []schema.GroupVersionResource{
		resourceapi.SchemeGroupVersion.WithResource("deviceclasses"),
		resourceapi.SchemeGroupVersion.WithResource("resourceclaimtemplates"),
		v1alpha1.SpreadPolicies, podGroups,
		appsv1.SchemeGroupVersion.WithResource("deployments"),
		appsv1.SchemeGroupVersion.WithResource("replicasets"),
		v1.SchemeGroupVersion.WithResource("pods"),
		resourceapi.SchemeGroupVersion.WithResource("resourceclaims"),
		podscheduling.Resource,
	} {
		options := metav1.ListOptions{}
		if resource.Resource == "deviceclasses" {
			options.FieldSelector = "metadata.name=" + fabricDriver
		}
		list, err := c.Dynamic.Resource(resource).List(c.T.Context(), options)
		c.Must(err)
		for _, item := range list.Items {
			item.SetManagedFields(nil)
			item.SetResourceVersion("")
			document, err := yaml.Marshal(item.Object)
			c.Must(err)
			content = slices.Concat(content, []byte("---\n"), document)
		}
	}
	c.Must(os.WriteFile(sampleDirectory+"objects.yaml", content, 0o644))
}

func (c cluster) writeSnapshot(previousDirectory string) {
	snapshot := runCommand(c.T, filepath.Join(previousDirectory, "kubectl-gpu"), "snapshot", "--kubeconfig="+c.Kubeconfig)
	c.Must(os.WriteFile(sampleDirectory+"snapshot.json", []byte(snapshot), 0o644))
}

func runCommand(t testing.TB, name string, args ...string) (stdout string) {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), name, args...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, &stderr)
	}
	return string(output)
}
