//go:build upgrade

package upgrade

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/audit/recorder"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

const (
	releaseName      = "gpusched"
	releaseNamespace = "scheduling"
	currentChart     = repositoryRoot + "/manifests"
	imagePrefix      = "localhost/gpusched:"

	// endpointSlicePolicy applies a JSON patch to every EndpointSlice that is written. Its arguments are
	// the policy's name, and the patch as a CEL expression.
	endpointSlicePolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
    - {apiGroups: [discovery.k8s.io], apiVersions: [v1], resources: [endpointslices], operations: [CREATE, UPDATE]}
  mutations:
  - {patchType: JSONPatch, jsonPatch: {expression: %[2]q}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s}
`
	podGroupManifest = `
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: gang}
spec: {minMember: 2}
`
)

// helmCluster runs kube-scheduler, and a scheduler process for each pod of the chart's Deployment. The image
// tags "previous" and "current" select the binary.
type helmCluster struct {
	cluster
	recording *recorder.Recorder
}

func startHelmCluster(t *testing.T) helmCluster {
	const gpuCount = 24
	c := helmCluster{cluster: cluster{world.NewWith(t, sandbox.Options{Controllers: true},
		withLabels(fleet.H100("claims-0", gpuCount)),
		withLabels(fleet.DevicePlugin("plugin-0", fleet.NVIDIAResource, gpuCount, nil)),
	)}}
	currentBinary, err := sandbox.SchedulerBinary()
	c.Must(err)
	c.recording, err = recorder.Start(t.Context(), c.EtcdURL())
	c.Must(err)
	runner, err := c.StartPodRunner(releaseNamespace, map[string]string{
		imagePrefix + "previous": filepath.Join(getPreviousDirectory(t), "scheduler"),
		imagePrefix + "current":  currentBinary,
	})
	c.Must(err)
	t.Cleanup(func() { c.Must(runner.Stop()) })
	_, err = c.StartStockScheduler()
	c.Must(err)
	// The API server accepts a loopback address only in an EndpointSlice of this type.
	c.patchEndpointSlices("loopback", `[JSONPatch{op: "replace", path: "/addressType", value: "FQDN"}]`,
		func(slice *discoveryv1.EndpointSlice) bool { return slice.AddressType == discoveryv1.AddressTypeFQDN })
	return c
}

// patchEndpointSlices installs endpointSlicePolicy, and waits until isPatched accepts the result of a dry run.
func (c helmCluster) patchEndpointSlices(policyName, patch string, isPatched func(*discoveryv1.EndpointSlice) bool) {
	c.Must(c.ApplyYAML(c.T.Context(), fmt.Appendf(nil, endpointSlicePolicy, policyName, patch)))
	c.Eventually(func() error {
		slice, err := c.Client.DiscoveryV1().EndpointSlices(world.Namespace).Create(c.T.Context(),
			&discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{Name: "dry-run"}, AddressType: discoveryv1.AddressTypeIPv4,
			}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && !isPatched(slice) {
			return fmt.Errorf("policy %s is not in effect: %v", policyName, slice)
		}
		return err
	})
}

func (c cluster) runHelm(args ...string) (stdout string) {
	c.T.Helper()
	args = append(args, "--kubeconfig="+c.Kubeconfig, "--namespace="+releaseNamespace)
	return runCommand(c.T, cmp.Or(os.Getenv("HELM"), "helm"), args...)
}

// rollOut runs a Helm command, and waits until the only pods are replicaCount Ready pods with imageTag.
func (c helmCluster) rollOut(imageTag string, replicaCount int, args ...string) {
	c.T.Helper()
	c.runHelm(append(args, "--wait", "--timeout=90s")...)
	c.Eventually(func() error {
		pods, err := c.Client.CoreV1().Pods(releaseNamespace).List(c.T.Context(), metav1.ListOptions{})
		c.Must(err)
		for _, pod := range pods.Items {
			isReady := slices.ContainsFunc(pod.Status.Conditions, func(condition v1.PodCondition) bool {
				return condition.Type == v1.PodReady && condition.Status == v1.ConditionTrue
			})
			if !isReady || pod.DeletionTimestamp != nil || pod.Spec.Containers[0].Image != imagePrefix+imageTag {
				return fmt.Errorf("expected a Ready pod with tag %s, got %v", imageTag, &pod)
			}
		}
		if len(pods.Items) != replicaCount {
			return fmt.Errorf("%d scheduler pods exist, expected %d", len(pods.Items), replicaCount)
		}
		return nil
	})
}

// createGPUPods creates one pod with a claim and one with a device plugin's GPU, and returns their names.
func (c helmCluster) createGPUPods(prefix string, options ...fleet.PodOption) []string {
	claimPod, pluginPod := prefix+"-claim", prefix+"-plugin"
	c.Create(
		fleet.Claim(claimPod, fleet.GPUs(1)),
		fleet.Pod(claimPod, slices.Concat(options, []fleet.PodOption{inPool("claims"), fleet.WithClaim(claimPod)})...),
		fleet.Pod(pluginPod, slices.Concat(options, []fleet.PodOption{inPool("plugin"), withGPUs(1)})...),
	)
	return []string{claimPod, pluginPod}
}

func (c helmCluster) waitUntilBound(podNames []string) {
	c.T.Helper()
	for _, podName := range podNames {
		c.Bound(podName)
	}
}

func (c helmCluster) expectDefaultSchedulerBinds(step string) {
	c.T.Helper()
	start := time.Now()
	c.waitUntilBound(c.createGPUPods(step+"-default", fleet.WithScheduler(v1.DefaultSchedulerName)))
	c.T.Logf("%s: kube-scheduler bound its pods in %s", step, time.Since(start).Round(time.Millisecond))
}

// expectBothSchedulersBind also checks that the guard rejects a second allocation of an allocated device.
func (c helmCluster) expectBothSchedulersBind(step string) {
	c.T.Helper()
	start := time.Now()
	podNames := c.createGPUPods(step)
	c.waitUntilBound(podNames)
	c.T.Logf("%s: gpusched bound its pods in %s", step, time.Since(start).Round(time.Millisecond))
	c.expectDefaultSchedulerBinds(step)

	c.Create(fleet.Claim(step+"-duplicate", fleet.GPUs(1)))
	c.Eventually(func() error {
		duplicate := c.Claim(step + "-duplicate")
		duplicate.Status.Allocation = c.Claim(podNames[0]).Status.Allocation
		_, err := c.Client.ResourceV1().ResourceClaims(world.Namespace).
			UpdateStatus(c.T.Context(), duplicate, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
		if !apierrors.IsForbidden(err) {
			return fmt.Errorf("%s: a duplicate allocation returned %s, expected Forbidden", step, fmt.Sprint(err))
		}
		return nil
	})
}

func (c helmCluster) waitUntilWebhooksDeleted() {
	c.T.Helper()
	c.Eventually(func() error {
		for _, resource := range []string{"validatingwebhookconfigurations", "mutatingwebhookconfigurations"} {
			list, err := c.Dynamic.Resource(registrationv1.SchemeGroupVersion.WithResource(resource)).
				List(c.T.Context(), metav1.ListOptions{})
			c.Must(err)
			if len(list.Items) > 0 {
				return fmt.Errorf("%s still exist: %v", resource, list.Items)
			}
		}
		return nil
	})
}

// checkHistory checks every recorded write: no workload's object is deleted, no bound pod's claim
// changes its allocation, and no device or node is overcommitted.
func (c helmCluster) checkHistory() {
	c.Must(c.recording.Sync(c.T.Context()))
	history := audit.History{Changes: c.recording.Changes()}
	// A pod and its claim have the same name.
	isBound := map[string]bool{}
	allocations := map[string]*resourceapi.AllocationResult{}
	for _, change := range history.Changes {
		if _, isEvent := change.Object.(*v1.Event); isEvent || change.Object.GetNamespace() != world.Namespace {
			continue
		}
		name := change.Object.GetName()
		if change.Deleted || change.Object.GetDeletionTimestamp() != nil {
			c.T.Errorf("revision %d deletes %T %s", change.Revision, change.Object, name)
		}
		switch object := change.Object.(type) {
		case *v1.Pod:
			isBound[name] = object.Spec.NodeName != ""
		case *resourceapi.ResourceClaim:
			if isBound[name] && !reflect.DeepEqual(allocations[name], object.Status.Allocation) {
				c.T.Errorf("revision %d changes the allocation of bound pod %s", change.Revision, name)
			}
			allocations[name] = object.Status.Allocation
		}
	}
	if len(allocations) == 0 {
		c.T.Error("the history has no claims")
	}
	c.Must(history.CheckEveryRevision(audit.State.Overdraft))
	c.Must(history.CheckEveryRevision(audit.State.CheckNodeResources))
	c.Must(history.CheckEveryRevision(audit.State.CheckBoundPods))
}

// TestChartLifecycle runs the operations of docs/install.md in sequence. The pods of each step keep running.
func TestChartLifecycle(t *testing.T) {
	t.Parallel()
	c := startHelmCluster(t)
	previousChart := filepath.Join(getPreviousDirectory(t), "manifests")
	c.rollOut("previous", 2, "install", releaseName, previousChart, "--create-namespace", "--set=image.tag=previous")
	c.expectBothSchedulersBind("install")
	c.Must(c.ApplyYAML(t.Context(), []byte(podGroupManifest)))
	c.waitUntilBound(c.createGPUPods("gang", func(pod *v1.Pod) {
		pod.Labels = map[string]string{audit.PodGroupLabel: "gang"}
	}))

	crdPaths, err := filepath.Glob(currentChart + "/crds/gpusched.io_*.yaml")
	c.Must(err)
	c.Must(c.ApplyFiles(t.Context(), crdPaths...))
	c.rollOut("current", 2, "upgrade", releaseName, currentChart, "--reuse-values", "--set=image.tag=current")
	c.expectBothSchedulersBind("upgrade")

	c.rollOut("previous", 2, "rollback", releaseName)
	c.expectBothSchedulersBind("rollback")

	upgradeArgs := []string{"upgrade", releaseName, currentChart, "--reset-then-reuse-values"}
	c.rollOut("current", 2, append(upgradeArgs, "--set=image.tag=current")...)
	c.expectBothSchedulersBind("second-upgrade")

	c.rollOut("current", 0, append(upgradeArgs, "--set=replicas=0")...)
	pendingPods := c.createGPUPods("pending")
	c.expectDefaultSchedulerBinds("scale-to-zero")

	c.rollOut("current", 2, append(upgradeArgs, "--set=replicas=2")...)
	c.waitUntilBound(pendingPods)
	c.expectBothSchedulersBind("scale-up")

	namespaces := c.Client.CoreV1().Namespaces()
	c.Must(namespaces.Delete(t.Context(), releaseNamespace, metav1.DeleteOptions{}))
	c.Eventually(func() error {
		namespace, err := namespaces.Get(t.Context(), releaseNamespace, metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			return cmp.Or(err, fmt.Errorf("the namespace still exists: %v", namespace.Status))
		}
		return nil
	})
	c.expectDefaultSchedulerBinds("delete-namespace")
	c.waitUntilWebhooksDeleted()

	c.rollOut("current", 2, "install", releaseName, currentChart, "--create-namespace", "--set=image.tag=current")
	c.expectBothSchedulersBind("reinstall")

	c.rollOut("current", 0, "uninstall", releaseName)
	c.expectDefaultSchedulerBinds("uninstall")
	c.waitUntilWebhooksDeleted()

	_, err = c.Dynamic.Resource(podGroups).Namespace(world.Namespace).Get(t.Context(), "gang", metav1.GetOptions{})
	c.Must(err)
	c.checkHistory()
}

func TestChartRolloutWithUnreachableWebhooks(t *testing.T) {
	t.Parallel()
	c := startHelmCluster(t)
	c.rollOut("current", 2, "install", releaseName, currentChart, "--create-namespace", "--set=image.tag=current")
	c.expectBothSchedulersBind("install")

	// Calls to a listener that accepts no connection time out, as they do behind a firewall.
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	c.Must(err)
	t.Cleanup(func() { c.Must(listener.Close()) })
	patch := fmt.Sprintf(`[
		JSONPatch{op: "add", path: "/endpoints", value: [{"addresses": ["127.0.0.1"]}]},
		JSONPatch{op: "add", path: "/ports", value: [{"name": dyn("admission"), "port": dyn(%d)}]}
	]`, listener.Addr().(*net.TCPAddr).Port)
	c.patchEndpointSlices("firewall", patch,
		func(slice *discoveryv1.EndpointSlice) bool { return len(slice.Ports) > 0 })
	_, err = c.Client.DiscoveryV1().EndpointSlices(releaseNamespace).
		Patch(t.Context(), sandbox.InstallName, types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
	c.Must(err)

	// The second rollout replaces a leader that has already reported the failure.
	for _, step := range []string{"first-rollout", "second-rollout"} {
		c.rollOut("current", 2, "upgrade", releaseName, currentChart, "--reuse-values", "--set=podLabels.step="+step)
		c.expectDefaultSchedulerBinds(step)
		c.Eventually(func() error {
			events, err := c.Client.CoreV1().Events(metav1.NamespaceAll).
				List(t.Context(), metav1.ListOptions{FieldSelector: "reason=WebhooksUnreachable"})
			if err == nil && len(events.Items) == 0 {
				return errors.New("no event has the reason WebhooksUnreachable")
			}
			return err
		})
	}

	c.Must(c.Client.AdmissionregistrationV1().MutatingAdmissionPolicyBindings().
		Delete(t.Context(), "firewall", metav1.DeleteOptions{}))
	c.expectBothSchedulersBind("recovery")
	c.checkHistory()
}
