package kubelet

import (
	"fmt"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

const alphaGates = fleet.AlphaGates + ",DRANodeAllocatableResources=true"

func TestAlphaFeatures(t *testing.T) {
	t.Parallel()
	w := world.NewWith(t, sandbox.Options{Controllers: true, APIServerFlags: []string{alphaGates}, ControllerManagerFlags: []string{alphaGates}})
	scheduler := w.Schedule(w.WithWebhooks())
	_, err := w.StartStockScheduler(alphaGates)
	w.Must(err)
	w.Leads(scheduler)
	var running sync.WaitGroup
	for _, c := range []struct {
		machine fleet.Machine
		run     func(*testCase)
	}{
		{fleet.H100WithFabrics("lists", 4), testListAttributes},
		{fleet.A100WithNICs("derived"), testDerivedAttributes},
		{fleet.UniformMIGH100("groups", 1), testCompatibilityGroups},
		{fleet.H100("skipped", 1).WithoutNodeOperations(), testSkippedNodeOperations},
		{withCPUOverhead(fleet.H100("overhead", 4)), testNodeAllocatableResources(fleet.SchedulerName)},
		{withCPUOverhead(fleet.H100("stock-overhead", 4)), testNodeAllocatableResources(v1.DefaultSchedulerName)},
	} {
		running.Go(func() {
			t.Run(c.machine.Node.Name, func(t *testing.T) {
				tc := newTestCase(t, w, c.machine, alphaGates)
				c.run(tc)
				tc.deleteAllPods()
			})
		})
	}
	running.Wait()
	w.AuditHoldings()
}

// Each fabric has two GPUs.
func testListAttributes(tc *testCase) {
	tc.node.StartDriver(fleet.NVIDIADriver)
	tc.expectAllocatedDevices(tc.createPod("pair", tc.withNewTemplate("pair", fleet.GPUsOnOneFabric(2))), 2)
	tc.Pending(tc.createPod("apart", tc.withNewTemplate("apart", fleet.GPUs(2), fleet.Distinct(fleet.FabricsAttribute))), string(fleet.FabricsAttribute))
	tc.AuditHoldings()
}

// Each PCIe root has two GPUs.
func testDerivedAttributes(tc *testCase) {
	tc.node.StartDriver(fleet.NVIDIADriver)
	tc.expectAllocatedDevices(tc.createPod("pair", tc.withNewTemplate("pair", fleet.GPUsOnOneDerivedRoot(2))), 2)
	tc.Pending(tc.createPod("three", tc.withNewTemplate("three", fleet.GPUsOnOneDerivedRoot(3))), "example.com/root")
	tc.AuditHoldings()
}

// The GPU has the counters for both profiles. Only their groups conflict.
func testCompatibilityGroups(tc *testCase) {
	tc.node.StartDriver(fleet.NVIDIADriver)
	small := tc.createPod("small", tc.withNewTemplate("small", fleet.MIG("1g.10gb", 1)))
	usedDevice := tc.expectAllocatedDevices(small, 1)[0]
	medium := tc.createPod("medium", tc.withNewTemplate("medium", fleet.MIG("2g.20gb", 1)))
	tc.Pending(medium, "compatib")

	foreign, err := tc.Client.ResourceV1().ResourceClaims(world.Namespace).Create(tc.T.Context(),
		fleet.Claim("foreign", fleet.MIG("2g.20gb", 1)), metav1.CreateOptions{})
	tc.Must(err)
	start := map[bool]string{true: "0", false: "4"}[usedDevice[len(usedDevice)-1] >= '4']
	foreign.Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{
		Results: []resourceapi.DeviceRequestAllocationResult{{
			Request: foreign.Spec.Devices.Requests[0].Name, Driver: fleet.NVIDIADriver, Pool: tc.name, Device: "gpu-0-mig-2g20gb-14-" + start,
		}},
	}}
	_, err = tc.Client.ResourceV1().ResourceClaims(world.Namespace).UpdateStatus(tc.T.Context(), foreign, metav1.UpdateOptions{})
	if !apierrors.IsConflict(err) && !apierrors.IsForbidden(err) {
		tc.T.Errorf("the guard let an incompatible allocation through: %v", err)
	}
	tc.deletePods(small)
	tc.expectAllocatedDevices(medium, 1)
}

// No driver runs, so the pod starts only if its allocation tells the kubelet to call none.
func testSkippedNodeOperations(tc *testCase) {
	slice := fleet.H100(tc.name, 1).WithoutNodeOperations().Slices[0]
	tc.Create(slice)
	tc.Create(fleet.Claim(tc.name, fleet.GPUs(1)))
	for _, suffix := range []string{"first", "joining"} {
		tc.waitForPhase(tc.createPod(suffix, fleet.WithClaim(tc.name)), v1.PodRunning)
	}
}

// withCPUOverhead gives a node 10 CPUs, of which each GPU takes 4.
func withCPUOverhead(machine fleet.Machine) fleet.Machine {
	machine.Node.Status.Capacity[v1.ResourceCPU] = resource.MustParse("10")
	machine.Node.Status.Allocatable[v1.ResourceCPU] = resource.MustParse("10")
	for i := range machine.Slices[0].Spec.Devices {
		machine.Slices[0].Spec.Devices[i].NodeAllocatableResources = map[v1.ResourceName]resourceapi.NodeAllocatableResource{
			v1.ResourceCPU: {Overhead: &resourceapi.NodeAllocatableOverhead{PerPod: new(resource.MustParse("4"))}},
		}
	}
	return machine
}

// kube-scheduler runs the same case, as the oracle.
func testNodeAllocatableResources(schedulerName string) func(*testCase) {
	return func(tc *testCase) {
		tc.node.StartDriver(fleet.NVIDIADriver)
		template := tc.withNewTemplate("one", fleet.GPUs(1))
		var names []string
		for index := range 2 {
			names = append(names, tc.createPod(fmt.Sprint(index), template, fleet.WithScheduler(schedulerName)))
			statuses := tc.waitForPhase(names[index], v1.PodRunning).Status.NodeAllocatableResourceClaimStatuses
			for i := range statuses {
				statuses[i].ResourceClaimName = ""
			}
			expectEqual(tc.T, "statuses", []v1.NodeAllocatableResourceClaimStatus{{
				Containers: []string{"main"}, Overhead: []v1.NodeAllocatableOverheadResources{{Name: v1.ResourceCPU, PerPod: new(resource.MustParse("4"))}},
			}}, statuses)
		}
		third := tc.createPod("third", template, fleet.WithScheduler(schedulerName))
		tc.Pending(third)
		tc.deletePods(names[0])
		tc.expectAllocatedDevices(third, 1)
	}
}
