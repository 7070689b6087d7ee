// Package e2e tests the scheduler binary against a real control plane.
package e2e

import (
	"fmt"
	"slices"
	"testing"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

func TestEveryKindOfClaim(t *testing.T) {
	t.Parallel()
	cases := []struct {
		machine fleet.Machine
		needs   []fleet.Part
	}{
		{fleet.H100("constrained", 8), []fleet.Part{fleet.GPUs(2), fleet.Match(fleet.PCIeRoot)}},
		{fleet.A100("fallback", 4), []fleet.Part{fleet.FirstAvailable("any", fleet.AMDGPUs(1), fleet.GPUs(1).All())}},
		{fleet.SharedH100("shared", 1), []fleet.Part{fleet.MemoryShare("40Gi"), fleet.MemoryShare("39Gi").Named("second")}},
		{fleet.MIGH100("mig", 8), []fleet.Part{fleet.MIG("3g.40gb", 2), fleet.Distinct(fleet.ParentUUID)}},
		{fleet.MIGH100("whole-with-counters", 1), []fleet.Part{fleet.GPUs(1)}},
		{fleet.MI300X("amd", 8), []fleet.Part{fleet.AMDGPUs(8)}},
		{fleet.A100WithNICs("pairs"), []fleet.Part{fleet.GPUNICPairs(4)}},
		{fleet.GB200("unaligned"), []fleet.Part{fleet.GPUs(4), fleet.NICs(8)}},
		{fleet.CPUOnly("empty-claim"), nil},
	}
	w := world.New(t)
	w.Schedule()
	for _, c := range cases {
		name := c.machine.Node.Name
		w.Must(w.AddMachines(t.Context(), c.machine))
		w.Create(fleet.Template(name, c.needs...), fleet.Pod(name, fleet.WithTemplate(name), world.Selecting(name)))
	}
	w.Settled(len(cases))
	w.Audit()
}

var oneGPU = []fleet.Part{fleet.GPUs(1)}

// askOn creates a pod, with a claim of the same name, that may run on one node only.
func askOn(w *world.World, node, name string, parts ...fleet.Part) {
	w.Create(fleet.Claim(name, parts...), fleet.Pod(name, fleet.WithClaim(name), world.Selecting(node)))
}

func TestAsManyPodsAsDevices(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.Many("node", 20, func(name string) fleet.Machine { return fleet.H100(name, 8) })...)
	w.Schedule()
	first := w.AskMany("first", 160, oneGPU)
	w.Settled(160)
	w.AskMany("second", 100, oneGPU)
	w.Settled(160)
	w.Delete(first[:70]...)
	w.Settled(160)
	w.Audit()
}

func TestPacking(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("a-large", 4), fleet.H100("b-large", 4), fleet.H100("c-small", 2))
	w.Schedule()
	w.Ask("two", fleet.GPUs(2))
	w.BoundTo("two", "c-small")
	w.AskMany("four", 2, []fleet.Part{fleet.GPUs(4)})
	w.Settled(3)

	w.Must(w.AddMachines(t.Context(), fleet.SharedH100("shared", 4)))
	for i, memory := range []string{"50Gi", "60Gi", "15Gi"} {
		w.Ask(fmt.Sprint("share-", i), fleet.MemoryShare(memory))
		w.Bound(fmt.Sprint("share-", i))
	}
	if got, want := w.Devices("share-2"), w.Devices("share-1"); !slices.Equal(got, want) {
		t.Errorf("the small share went to %v, want the fullest device that holds it, %v", got, want)
	}

	// A first choice on an empty node beats a second choice that would fill one.
	w.Must(w.AddMachines(t.Context(), fleet.MI300X("amd", 8), fleet.A100("snug", 1)))
	w.Ask("either", fleet.FirstAvailable("gpu", fleet.AMDGPUs(1), fleet.GPUs(1)))
	w.BoundTo("either", "amd")
	w.Audit()
}

func TestSharedClaim(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("a", 1), fleet.H100("b", 1))
	w.Create(fleet.Claim("shared", fleet.GPUs(1)))
	var users []string
	for i := range 20 {
		users = append(users, fmt.Sprint("user-", i))
		w.Create(fleet.Pod(users[i], fleet.WithClaim("shared")))
	}
	w.Schedule()
	w.Settled(20)
	w.Audit()

	// Twenty users hold one device between them, until the last has gone.
	w.Ask("other", fleet.GPUs(1))
	w.Bound("other")
	w.Ask("waiting", fleet.GPUs(1))
	w.Delete(users[1:]...)
	w.Pending("waiting")
	w.Delete(users[0])
	w.Bound("waiting")
	w.Audit()
}

func TestExtendedResources(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.CPUOnly("cpu"), fleet.H100("dra", 4), fleet.DevicePlugin("plugin", fleet.NVIDIAResource, 2, nil))
	w.Schedule()
	withInit := fleet.Pod("three", fleet.WithResource(fleet.NVIDIAResource, 2))
	withInit.Spec.InitContainers = fleet.Pod("", fleet.WithResource(fleet.NVIDIAResource, 3)).Spec.Containers
	withInit.Spec.InitContainers[0].Name = "init"
	w.Create(withInit)
	w.BoundTo("three", "dra")
	status := w.Pod("three").Status.ExtendedResourceClaimStatus
	if got := w.Devices(status.ResourceClaimName); len(got) != 3 || len(status.RequestMappings) != 3 {
		t.Errorf("got devices %v and mappings %v, want the init container to reuse two of three devices", got, status.RequestMappings)
	}

	w.Create(fleet.Pod("two", fleet.WithResource(fleet.NVIDIAResource, 2)))
	w.BoundTo("two", "plugin")
	if status := w.Pod("two").Status.ExtendedResourceClaimStatus; status != nil {
		t.Errorf("a pod on a device-plugin node has claim %s", status.ResourceClaimName)
	}
	w.Create(fleet.Pod("waiting", fleet.WithResource(fleet.NVIDIAResource, 2)))
	w.Pending("waiting", "needs 2 gpu.nvidia.com on one node")
	w.Delete("three")
	w.BoundTo("waiting", "dra")
	w.Audit()
}
