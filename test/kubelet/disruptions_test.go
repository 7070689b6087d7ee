package kubelet

import (
	"fmt"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
)

func testPreemption(startProvider func(*testCase)) func(*testCase) {
	return func(tc *testCase) {
		// Admission reads the class from a cache.
		tc.Create(&schedulingv1.PriorityClass{Name: tc.name, Value: 100})
		startProvider(tc)
		victims := []string{tc.createPod("low-0", withGPUs(1)), tc.createPod("low-1", withGPUs(1))}
		for _, victim := range victims {
			tc.waitForDevices(victim)
		}
		preemptor := tc.createPod("high", withGPUs(2), func(pod *v1.Pod) { pod.Spec.PriorityClassName = tc.name })
		expectEqual(tc.T, "devices", containerDevices{"main": {"gpu-0", "gpu-1"}}, tc.waitForDevices(preemptor))
		tc.waitForRemoval(victims...)
	}
}

// The first Binding of each pod is rejected, and the pods fill the node exactly.
func testRollback(rejectedBindings *sync.Map) func(*testCase) {
	return func(tc *testCase) {
		tc.node.StartDriver(fleet.NVIDIADriver)
		claim, extended := tc.createPod("claim", tc.withNewTemplate("one", fleet.GPUs(1))), tc.createPod("extended", withGPUs(2))
		tc.expectAllocatedDevices(claim, 1)
		tc.expectAllocatedDevices(extended, 2)
		for _, name := range []string{claim, extended} {
			if _, wasRejected := rejectedBindings.Load("/api/v1/namespaces/default/pods/" + name + "/binding"); !wasRejected {
				tc.T.Errorf("no Binding of pod %s was rejected", name)
			}
		}
	}
}

// The driver is absent until the kubelet has deleted its slices, so it publishes its devices anew.
func testDriverRestart(tc *testCase) {
	stopDriver := tc.node.StartDriver(fleet.NVIDIADriver)
	running := tc.createPod("running", withGPUs(1))
	devices := tc.expectAllocatedDevices(running, 1)
	stopDriver()
	tc.Eventually(func() error {
		list, err := tc.Client.ResourceV1().ResourceSlices().List(tc.T.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + tc.name})
		if tc.Must(err); len(list.Items) > 0 {
			return fmt.Errorf("the node has %d slices", len(list.Items))
		}
		return nil
	})
	template := tc.withNewTemplate("one", fleet.GPUs(1))
	second := tc.createPod("second", template)
	tc.Pending(second)
	tc.node.StartDriver(fleet.NVIDIADriver)
	tc.expectAllocatedDevices(second, 1)
	tc.Pending(tc.createPod("third", template))
	expectEqual(tc.T, "devices of the running pod", devices, tc.expectAllocatedDevices(running, 1))
}

// The API does not show which GPU the device plugin's pod has, so no claim may get any while it runs.
func testMoveFromDevicePluginToDRA(tc *testCase) {
	stopPlugin := tc.node.StartDevicePlugin(4)
	old := tc.createPod("old", withGPUs(1))
	tc.waitForDevices(old)
	stopPlugin()
	tc.node.StartDriver(fleet.NVIDIADriver)
	names := []string{tc.createPod("claim", tc.withNewTemplate("one", fleet.GPUs(1)))}
	for index := range 3 {
		names = append(names, tc.createPod(fmt.Sprint("extended-", index), withGPUs(1)))
	}
	tc.Pending(names[0], "device plugin")
	tc.deletePods(old)
	for _, name := range names {
		tc.expectAllocatedDevices(name, 1)
	}
}

// Both schedulers get more pods than the node's 8 GPUs, and the GPUs pass on as the running pods are deleted.
// startProvider returns how kube-scheduler's pods request a GPU.
func testRaceWithStock(startProvider func(*testCase) fleet.PodOption) func(*testCase) {
	return func(tc *testCase) {
		requests := []fleet.PodOption{withGPUs(1), startProvider(tc)}
		// The guard covers a driver or device plugin once one of our pods has requested it.
		tc.waitForDevices(tc.createPod("first", withGPUs(1)))
		for index := range 23 {
			schedulerName := []string{fleet.SchedulerName, v1.DefaultSchedulerName}[index%2]
			tc.createPod(fmt.Sprint(index), requests[index%2], fleet.WithScheduler(schedulerName))
		}
		for range 3 {
			var running []string
			tc.Eventually(func() error {
				running = nil
				for _, pod := range tc.Pods("case=" + tc.name) {
					if pod.Spec.NodeName != "" {
						running = append(running, pod.Name)
					}
				}
				if len(running) < 8 {
					return fmt.Errorf("only these pods are bound: %s", strings.Join(running, ", "))
				}
				return nil
			})
			for _, name := range running {
				if devices := tc.waitForDevices(name)["main"]; len(devices) != 1 {
					tc.T.Errorf("pod %s has devices %v, expected 1", name, devices)
				}
			}
			tc.deletePods(running...)
		}
	}
}
