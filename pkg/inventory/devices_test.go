package inventory

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gpusched.io/gpusched/internal/fleet"
)

func TestWholeGPUPodsLeaveDivisibleGPUs(t *testing.T) {
	for _, divisible := range []fleet.Machine{fleet.MIGH100("divisible", 2), fleet.SharedH100("divisible", 2)} {
		y := newYard(t, divisible, fleet.H100("plain", 8))
		y.lands("plain", fleet.GPUs(1))
		y.lands("plain", fleet.GPUs(1))
	}
}

func TestCapacityRequestTakesTheSmallestGPU(t *testing.T) {
	newYard(t, fleet.GB200("large"), fleet.A100("small", 8)).lands("small", fleet.MemoryShare("10Gi"))
}

func TestPassthroughTwinIsTheSameGPU(t *testing.T) {
	machine := fleet.H100("n", 1)
	twin := machine.Slices[0].Spec.Devices[0].DeepCopy()
	twin.Name, twin.Attributes["type"] = "gpu-vfio-0", resourceapi.DeviceAttribute{StringValue: new("vfio")}
	twin.Attributes["uuid"] = resourceapi.DeviceAttribute{StringValue: new("made-from-the-bus-address")}
	machine.Slices[0].Spec.Devices = append(machine.Slices[0].Spec.Devices, *twin)
	gpu, passthrough := fleet.GPUs(1), fleet.Devices("vm", "vfio", 1)
	for _, order := range [][]fleet.Request{{gpu, passthrough}, {passthrough, gpu}} {
		y := newYard(t, machine)
		y.SetClass(fleet.Class("vfio", fleet.AttributeIs(fleet.NVIDIADriver, "type", "vfio")))
		y.lands("n", order[0])
		y.refuses("", order[1])
		if gpus := y.Census()[0].GPUs; len(gpus) != 1 || gpus[0].Used != 1 {
			t.Errorf("got %+v, expected one GPU in full use", gpus)
		}
	}
}

func TestTypeYieldsNoPartitionIfWholeGPUsMatch(t *testing.T) {
	y := newYard(t, fleet.MIGH100("n", 2))
	y.SetClass(fleet.Class("any", "device.driver == 'gpu.nvidia.com'"))
	if _, devices := y.place(fleet.Devices("gpu", "any", 1), ofType("h100")); !slices.Equal(devices, []string{"gpu-0"}) {
		t.Errorf("got %v, expected a whole GPU", devices)
	}
	y.lands("n", fleet.MIG("1g.10gb", 1), ofType("h100"))
}

func TestHealthOfATaintedGPUFollowsItsPartitions(t *testing.T) {
	machine := fleet.MIGH100("n", 2)
	taints := []resourceapi.DeviceTaint{{Key: "xid", Effect: resourceapi.DeviceTaintEffectNoSchedule}}
	machine.Slices[1].Spec.Devices[0].Taints = taints
	for i := range machine.Slices[2].Spec.Devices {
		machine.Slices[2].Spec.Devices[i].Taints = taints
	}
	if gpus := newYard(t, machine).Census()[0].GPUs; gpus[0].Health != PartlyTainted || gpus[1].Health != Unhealthy {
		t.Errorf("got health %d and %d, expected PartlyTainted and Unhealthy", gpus[0].Health, gpus[1].Health)
	}
}

func TestGPUsOfAStoppedDriverAreUnhealthy(t *testing.T) {
	stopped := fleet.MIGH100("stopped", 8)
	labeled := fleet.CPUOnly("labeled").WithLabels(map[string]string{"nvidia.com/gpu.count": "8", "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"})
	y := newYard(t, stopped, labeled)
	for _, slice := range slices.Backward(stopped.Slices) {
		y.Census()
		y.RemoveSlice(slice)
	}
	for _, node := range y.Census() {
		if len(node.GPUs) != 8 || slices.ContainsFunc(node.GPUs, func(gpu GPU) bool { return gpu.Health != Unhealthy || gpu.Type != "h100" }) {
			t.Errorf("node %s has %+v, expected 8 unhealthy H100s", node.Node.Name, node.GPUs)
		}
	}
}

func TestConfiguredPoolLabelComesFirst(t *testing.T) {
	y := newYard(t, fleet.H100("n", 1).WithLabels(map[string]string{"example.com/pool": "a", "cloud.google.com/gke-nodepool": "b"}))
	y.AddSettings(Settings{NodePoolLabels: []string{"example.com/pool"}})
	if got := y.Census()[0].NodePool; got != "a" {
		t.Errorf("got pool %q, expected a", got)
	}
}

func TestRemovedDevicePluginDoesNotDecideTheType(t *testing.T) {
	mixed := fleet.H100("n", 2)
	mixed.Slices[0].Spec.Devices[0] = fleet.A100("n", 1).Slices[0].Spec.Devices[0]
	newYard(t, offering(mixed, fleet.NVIDIAResource, 0, 0)).lands("n", countedGPUs(1), ofType("h100"))
}

func TestWholeGPUOfAnotherTypeHidesNoPartition(t *testing.T) {
	machine := fixedMIG("n")
	machine.Slices[1].Spec.Devices = append(machine.Slices[1].Spec.Devices, fleet.A100("n", 8).Slices[0].Spec.Devices[7])
	y := newYard(t, machine)
	y.SetClass(fleet.Class("any", "device.driver == 'gpu.nvidia.com'"))
	y.lands("n", fleet.Devices("gpu", "any", 1), ofType("h100"))
}

// newMappedMachine has 10 CPUs, of which each of its 8 GPUs stands for 4.
func newMappedMachine() fleet.Machine {
	machine := offering(fleet.H100("n", 8), v1.ResourceCPU, 10, 10)
	for i := range machine.Slices[0].Spec.Devices {
		machine.Slices[0].Spec.Devices[i].NodeAllocatableResources = map[v1.ResourceName]resourceapi.NodeAllocatableResource{
			v1.ResourceCPU: {Mapping: &resourceapi.NodeAllocatableMapping{DeviceMultiplier: new(resource.MustParse("4"))}},
		}
	}
	return machine
}

func TestNodeResourcesOfDevicesLimitANode(t *testing.T) {
	y := newYard(t, newMappedMachine())
	y.refuses("more CPU or memory than the node has", fleet.GPUs(3))
	need, budget := y.ask(fleet.GPUs(1)), attemptBudget
	if got := (copyCounts{}).count(y.Inventory, need, y.roomOf(y.nodes["n"]), 8, &budget); got != 2 {
		t.Errorf("got %d copies, expected 2", got)
	}
	y.lands("n", fleet.GPUs(2))
	y.refuses("too little CPU or memory is free", fleet.GPUs(1))
}

func TestMappedClaimHasOneUser(t *testing.T) {
	allocated := fleet.Claim("shared", fleet.GPUs(1))
	allocated.Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{
		Results: []resourceapi.DeviceRequestAllocationResult{{Request: "gpu", Driver: fleet.NVIDIADriver, Pool: "n", Device: "gpu-0"}},
	}}
	for _, claim := range []*resourceapi.ResourceClaim{fleet.Claim("shared", fleet.GPUs(1)), allocated} {
		y := newYard(t, newMappedMachine())
		y.SetClaim(claim)
		first, second, overlay := y.ask(fleet.WithClaim("shared")), y.ask(fleet.WithClaim("shared")), y.Overlay(AsIs)
		if overlay.Add(overlay.Choose(first, "n", nil)); overlay.Choose(second, "n", nil) != nil {
			t.Error("a plan gives the claim a second user")
		}
		if _, err := y.Reserve(first, "n"); err != nil {
			t.Fatal(err)
		}
		if _, err := y.Attempt(second.Pod); err == nil || !strings.Contains(err.Error(), "cannot be shared") {
			t.Errorf("the second user got error %v", err)
		}
	}
}
