package inventory

import (
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/claims"
)

// yard is an inventory that a test schedules pods into, as the plugin would.
type yard struct {
	*Inventory
	t    testing.TB
	made int
}

func newYard(t testing.TB, machines ...fleet.Machine) *yard {
	y := &yard{Inventory: New(), t: t}
	for _, class := range fleet.Classes() {
		y.SetClass(class)
	}
	y.join(machines...)
	return y
}

func (y *yard) join(machines ...fleet.Machine) {
	for _, m := range machines {
		y.SetNode(m.Node)
		for _, slice := range m.Slices {
			y.SetSlice(slice)
		}
	}
}

// ask takes claim parts and pod options.
func (y *yard) ask(wishes ...any) *Need {
	y.t.Helper()
	y.made++
	pod, parts := fleet.Pod(fmt.Sprint("pod-", y.made)), []fleet.Part{}
	for _, wish := range wishes {
		if option, isOption := wish.(fleet.PodOption); isOption {
			option(pod)
		} else {
			parts = append(parts, wish.(fleet.Part))
		}
	}
	if len(parts) > 0 {
		fleet.WithClaim(pod.Name)(pod)
		y.SetClaim(fleet.Claim(pod.Name, parts...))
	}
	need, err := y.Attempt(pod)
	if err != nil {
		y.t.Fatal(err)
	}
	return need
}

// place reserves the best node, and returns it with the names of the devices.
func (y *yard) place(wishes ...any) (node string, devices []string) {
	y.t.Helper()
	need := y.ask(wishes...)
	best := y.Best(need, 1)
	if len(best) == 0 {
		y.t.Fatalf("%s fits nowhere: %s", need.Pod.Name, y.Explain(need))
	}
	r, err := y.Reserve(need, best[0])
	if err != nil {
		y.t.Fatal(err)
	}
	return best[0], namesOfDevices(r.Grants)
}

func namesOfDevices(grants []claims.Grant) (names []string) {
	for _, grant := range grants {
		for _, result := range grant.Allocation.Devices.Results {
			names = append(names, result.Device)
		}
	}
	return names
}

func offering(m fleet.Machine, name v1.ResourceName, capacity, allocatable int64) fleet.Machine {
	m.Node = m.Node.DeepCopy()
	m.Node.Status.Capacity[name] = *resource.NewQuantity(capacity, resource.DecimalSI)
	m.Node.Status.Allocatable[name] = *resource.NewQuantity(allocatable, resource.DecimalSI)
	return m
}

// fixedMIG is two GPUs, each cut for good into a 3g and a 4g.
func fixedMIG(name string) fleet.Machine {
	m := fleet.MIGH100(name, 2)
	for _, slice := range m.Slices {
		slice.Spec.Devices = slices.DeleteFunc(slice.Spec.Devices, func(d resourceapi.Device) bool {
			return d.Name[5:] != "-mig-3g40gb-9-4" && d.Name[5:] != "-mig-4g40gb-5-0"
		})
		for i := range slice.Spec.Devices {
			slice.Spec.Devices[i].ConsumesCounters = nil
		}
	}
	return m
}

func TestCensus(t *testing.T) {
	tainted := fleet.A100("n", 2)
	tainted.Slices[0].Spec.Devices[1].Taints = []resourceapi.DeviceTaint{{Key: "xid", Effect: resourceapi.DeviceTaintEffectNoSchedule}}
	passthrough := fleet.H100("n", 1)
	twin := passthrough.Slices[0].Spec.Devices[0].DeepCopy()
	twin.Name, twin.Attributes["type"] = "gpu-vfio-0", resourceapi.DeviceAttribute{StringValue: new("vfio")}
	passthrough.Slices[0].Spec.Devices = append(passthrough.Slices[0].Spec.Devices, *twin)
	amd := fleet.DevicePlugin("n", "amd.com/gpu", 3, map[string]string{"doks.digitalocean.com/gpu-model": "mi300x"})
	mig := offering(fleet.DevicePlugin("n", "nvidia.com/mig-3g.40gb", 2, nil), "nvidia.com/mig-1g.10gb", 7, 7)
	sliced := fleet.DevicePlugin("n", fleet.NVIDIAResource, 8, map[string]string{"nvidia.com/gpu.product": "Tesla-T4-SHARED", "nvidia.com/gpu.replicas": "4"})

	for name, c := range map[string]struct {
		machine fleet.Machine
		wish    any
		want    []string
	}{
		"whole":         {tainted, fleet.GPUs(1), []string{"a100-40gb 1.00 1", "a100-40gb 0.00 1 unhealthy"}},
		"shared":        {fleet.SharedH100("n", 1), fleet.MemoryShare("20Gi"), []string{"h100 0.25 1"}},
		"MIG":           {fleet.MIGH100("n", 2), fleet.MIG("7g.80gb", 1), []string{"h100 1.00 26", "h100 0.00 26"}},
		"fixed MIG":     {fixedMIG("n"), fleet.MIG("3g.40gb", 1), []string{"h100 0.50 2", "h100 0.00 2"}},
		"passthrough":   {passthrough, fleet.GPUs(1), []string{"h100 1.00 2"}},
		"NICs":          {fleet.GB200("n"), fleet.NICs(8), slices.Repeat([]string{"gb200 0.00 1"}, 4)},
		"device plugin": {offering(offering(amd, "amd.com/gpu", 3, 2), "rdma/fabric0", 100, 100), fleet.WithResource("amd.com/gpu", 1), []string{"mi300x 1.00 0", "mi300x 0.00 0", "mi300x 0.00 0 unhealthy"}},
		"plugin MIG":    {mig, fleet.WithResource("nvidia.com/mig-3g.40gb", 1), []string{"unknown 0.50 0", "unknown 0.00 0"}},
		"time slices":   {sliced, fleet.WithResource(fleet.NVIDIAResource, 5), []string{"t4 1.00 0", "t4 0.25 0"}},
		"both ways":     {offering(fleet.H100("n", 2), fleet.NVIDIAResource, 2, 2), fleet.WithResource(fleet.NVIDIAResource, 1), []string{"h100 1.00 1", "h100 0.00 1"}},
		"no GPUs":       {fleet.CPUOnly("n"), fleet.WithResource(v1.ResourceCPU, 1), nil},
	} {
		y := newYard(t, c.machine.WithLabels(map[string]string{"cloud.google.com/gke-nodepool": "train"}))
		y.place(c.wish)
		census := y.Census()
		var got []string
		for _, gpu := range census[0].GPUs {
			got = append(got, fmt.Sprintf("%s %.2f %d%s", gpu.Type, gpu.Used, len(gpu.Devices), []string{"", " partly tainted", " unhealthy"}[gpu.Health]))
		}
		if !slices.Equal(got, c.want) || census[0].NodePool != "train" {
			t.Errorf("%s: pool %q has %q, want train with %q", name, census[0].NodePool, got, c.want)
		}
	}
}

func BenchmarkCensus(b *testing.B) {
	y := newYard(b, fleet.Many("node", 5000, fleet.H100WithNICs)...)
	y.Census()
	for b.Loop() {
		y.Census()
	}
}
