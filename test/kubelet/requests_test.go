package kubelet

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"gpusched.io/gpusched/internal/fabric"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/claims"
)

func TestPodsStart(t *testing.T) {
	t.Parallel()
	w := world.NewWith(t, sandbox.Options{Controllers: true})
	crds, err := filepath.Glob("../../manifests/crds/*.yaml")
	w.Must(err)
	w.Must(w.ApplyFiles(t.Context(), crds...))
	proxy := w.Proxy(w.SchedulerKubeconfig())
	var rejectedBindings sync.Map
	proxy.Intercept(func(response http.ResponseWriter, request *http.Request, forward http.Handler) {
		if path := request.URL.Path; strings.Contains(path, "/rollback-") && strings.HasSuffix(path, "/binding") {
			if _, wasRejected := rejectedBindings.LoadOrStore(path, true); !wasRejected {
				http.Error(response, "the first Binding is rejected", http.StatusForbidden)
				return
			}
		}
		forward.ServeHTTP(response, request)
	})
	scheduler := w.Schedule(w.WithWebhooks(), proxy.Flag)
	_, err = w.StartStockScheduler()
	w.Must(err)
	w.Leads(scheduler)

	// The cases mostly wait for the kubelet, so they run together whatever the number of cores.
	var running sync.WaitGroup
	for _, c := range []struct {
		machine fleet.Machine
		run     func(*testCase)
	}{
		{fleet.H100("whole", 4), testWholeGPUs},
		{fleet.SharedH100("shares", 1), testShares},
		{fleet.MIGH100("mig", 1), testPartitions},
		{fleet.H100("shared-claim", 1), testSharedClaim},
		{fleet.H100("extended", 4), testExtendedResources(func(tc *testCase) { tc.node.StartDriver(fleet.NVIDIADriver) })},
		{fleet.CPUOnly("plugin"), testExtendedResources(func(tc *testCase) { tc.node.StartDevicePlugin(4) })},
		{withBindingCondition(fleet.H100("conditions", 1)), testBindingConditions},
		{fleet.CPUOnly("handshake").WithLabels(map[string]string{fabric.RackLabel: "rack"}), testHandshake},
		{fleet.H100("preemption", 2), testPreemption(func(tc *testCase) { tc.node.StartDriver(fleet.NVIDIADriver) })},
		{fleet.CPUOnly("plugin-preemption"), testPreemption(func(tc *testCase) { tc.node.StartDevicePlugin(2) })},
		{fleet.H100("rollback", 3), testRollback(&rejectedBindings)},
		{fleet.H100("restart", 2), testDriverRestart},
		{fleet.H100("migration", 4), testMoveFromDevicePluginToDRA},
		{fleet.H100("race", 8), testRaceWithStock(func(tc *testCase) fleet.PodOption {
			tc.node.StartDriver(fleet.NVIDIADriver)
			// With an extended resource, kube-scheduler can keep choosing a held device. See docs/device-guard.md.
			return tc.withNewTemplate("one", fleet.GPUs(1))
		})},
		{fleet.CPUOnly("plugin-race"), testRaceWithStock(func(tc *testCase) fleet.PodOption {
			tc.node.StartDevicePlugin(8)
			return withGPUs(1)
		})},
	} {
		running.Go(func() {
			t.Run(c.machine.Node.Name, func(t *testing.T) {
				tc := newTestCase(t, w, c.machine)
				c.run(tc)
				tc.deleteAllPods()
			})
		})
	}
	running.Wait()
	w.AuditHoldings()
}

// Each container of the pod names one request of its claim.
func testWholeGPUs(tc *testCase) {
	tc.node.StartDriver(fleet.NVIDIADriver)
	either := fleet.FirstAvailable("either", fleet.AMDGPUs(1), fleet.GPUs(2))
	name := tc.createPod("two-containers", tc.withNewTemplate("two", fleet.GPUs(1), either), func(pod *v1.Pod) {
		second := *pod.Spec.Containers[0].DeepCopy()
		second.Name, second.Resources.Claims[0].Request = "second", "either"
		pod.Spec.Containers[0].Resources.Claims[0].Request = "gpu"
		pod.Spec.Containers = append(pod.Spec.Containers, second)
	})
	got := tc.waitForDevices(name)
	allocated := tc.Devices(*tc.Pod(name).Status.ResourceClaimStatuses[0].ResourceClaimName)
	expected := containerDevices{"main": allocated[:1], "second": slices.Sorted(slices.Values(allocated[1:]))}
	expectEqual(tc.T, "devices", expected, got)

	// The last GPU passes from each finished pod to the next.
	oneGPU := tc.withNewTemplate("one", fleet.GPUs(1))
	runsOnce := func(pod *v1.Pod) { pod.Spec.RestartPolicy = v1.RestartPolicyNever }
	for _, job := range []string{
		tc.createPod("job-0", oneGPU, runsOnce, withCommand(sandbox.CommandExit)),
		tc.createPod("job-1", oneGPU, runsOnce, withCommand(sandbox.CommandExit)),
	} {
		if devices := tc.node.GetContainerDevices(tc.waitForPhase(job, v1.PodSucceeded).UID)["main"]; len(devices) != 1 {
			tc.T.Errorf("pod %s had devices %v, expected 1", job, devices)
		}
	}
}

// testThirdPodWaits is for a request of which the node holds two.
func testThirdPodWaits(tc *testCase, request fleet.Part) (devices []string) {
	tc.node.StartDriver(fleet.NVIDIADriver)
	template := tc.withNewTemplate("half", request)
	first, second := tc.createPod("first", template), tc.createPod("second", template)
	devices = slices.Concat(tc.expectAllocatedDevices(first, 1), tc.expectAllocatedDevices(second, 1))
	third := tc.createPod("third", template)
	tc.Pending(third)
	tc.deletePods(first)
	expectEqual(tc.T, "devices of the third pod", devices[:1], tc.expectAllocatedDevices(third, 1))
	return devices
}

func testShares(tc *testCase) {
	expectEqual(tc.T, "devices", []string{"gpu-0", "gpu-0"}, testThirdPodWaits(tc, fleet.MemoryShare("40Gi")))
}

func testPartitions(tc *testCase) {
	devices := testThirdPodWaits(tc, fleet.MIG("3g.40gb", 1))
	slices.Sort(devices)
	expectEqual(tc.T, "devices", []string{"gpu-0-mig-3g40gb-9-0", "gpu-0-mig-3g40gb-9-4"}, devices)
}

func testSharedClaim(tc *testCase) {
	tc.node.StartDriver(fleet.NVIDIADriver)
	tc.Create(fleet.Claim(tc.name, fleet.GPUs(1)))
	first, second := tc.createPod("first", fleet.WithClaim(tc.name)), tc.createPod("second", fleet.WithClaim(tc.name))
	tc.expectAllocatedDevices(first, 1)
	tc.expectAllocatedDevices(second, 1)
	other := tc.createPod("other", withGPUs(1))
	tc.Pending(other)
	tc.deletePods(first)
	tc.expectAllocatedDevices(tc.createPod("third", fleet.WithClaim(tc.name)), 1)
	tc.Pending(other)
	tc.deletePods(second, tc.name+"-third")
	tc.expectAllocatedDevices(other, 1)
}

// The node has 4 GPUs. Its first init container uses 3, and its sidecar and main container then run together on 4.
func testExtendedResources(startProvider func(*testCase)) func(*testCase) {
	return func(tc *testCase) {
		startProvider(tc)
		newContainer := func(name string, gpuCount int, options ...fleet.PodOption) v1.Container {
			container := fleet.Pod("", append(options, withGPUs(gpuCount))...).Spec.Containers[0]
			container.Name = name
			return container
		}
		sidecar := newContainer("sidecar", 1)
		sidecar.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
		name := tc.createPod("stages", withGPUs(3), func(pod *v1.Pod) {
			pod.Spec.InitContainers = []v1.Container{
				newContainer("early", 3, withCommand(sandbox.CommandExit)), sidecar,
				newContainer("late", 2, withCommand(sandbox.CommandExit)),
			}
			pod.Spec.Containers = append(pod.Spec.Containers, newContainer("none", 0))
		})
		devices := tc.waitForDevices(name)
		for containers, expected := range map[string]int{
			"early": 3, "sidecar": 1, "late": 2, "main": 3, "none": 0, "sidecar late": 3, "sidecar main": 4,
		} {
			var union []string
			for container := range strings.FieldsSeq(containers) {
				union = append(union, devices[container]...)
			}
			slices.Sort(union)
			// A claim's request cannot be split, so an init container gets all the devices of the request that it reuses.
			if got := len(slices.Compact(union)); got < expected || got > expected && !strings.Contains(containers, "late") {
				tc.T.Errorf("containers %q must have %d GPUs between them: %v", containers, expected, devices)
			}
		}
		next := tc.createPod("next", withGPUs(4))
		tc.Pending(next)
		tc.deletePods(name)
		expectEqual(tc.T, "devices", containerDevices{"main": {"gpu-0", "gpu-1", "gpu-2", "gpu-3"}}, tc.waitForDevices(next))
	}
}

func withBindingCondition(machine fleet.Machine) fleet.Machine {
	device := &machine.Slices[0].Spec.Devices[0]
	device.BindingConditions, device.BindingFailureConditions = []string{"Attached"}, []string{"Failed"}
	return machine
}

// The first attachment fails, so the pod starts with its second allocation.
func testBindingConditions(tc *testCase) {
	tc.node.StartDriver(fleet.NVIDIADriver)
	tc.Create(fleet.Claim(tc.name, fleet.GPUs(1)))
	name := tc.createPod("pod", fleet.WithClaim(tc.name))
	for _, condition := range []string{"Failed", "Attached"} {
		tc.Eventually(func() error {
			if status := tc.Claim(tc.name).Status; status.Allocation == nil || len(status.Devices) > 0 {
				return fmt.Errorf("the claim has no new allocation: %+v", status)
			}
			return nil
		})
		if node := tc.Pod(name).Spec.NodeName; node != "" {
			tc.T.Fatal("the pod was bound before its device was attached")
		}
		tc.Must(retry.RetryOnConflict(retry.DefaultRetry, func() error {
			claim := tc.Claim(tc.name)
			claim.Status.Devices = []resourceapi.AllocatedDeviceStatus{{
				Driver: fleet.NVIDIADriver, Pool: tc.name, Device: "gpu-0", Conditions: []metav1.Condition{
					{Type: condition, Status: metav1.ConditionTrue, Reason: "Test", LastTransitionTime: metav1.Now()},
				},
			}}
			_, err := tc.Client.ResourceV1().ResourceClaims(world.Namespace).UpdateStatus(tc.T.Context(), claim, metav1.UpdateOptions{})
			return err
		}))
	}
	tc.expectAllocatedDevices(name, 1)
}

func testHandshake(tc *testCase) {
	const driver = "fabric.example.com"
	tc.node.StartDriver(driver)
	tc.Must(fabric.Start(tc.T.Context(), tc.Config, driver, map[string]int{"rack": 2}))
	class := fleet.Class(driver, "false")
	class.Annotations = map[string]string{claims.ControllerAnnotation: driver}
	tc.Create(class)
	template := tc.withNewTemplate("attached", fleet.Devices("gpu", driver, 2))
	first := tc.createPod("first", template)
	devices := tc.expectAllocatedDevices(first, 2)
	second := tc.createPod("second", template)
	tc.Pending(second)
	tc.deletePods(first)
	expectEqual(tc.T, "devices of the second pod", devices, tc.expectAllocatedDevices(second, 2))
}
