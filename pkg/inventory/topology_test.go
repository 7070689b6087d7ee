package inventory

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"

	"gpusched.io/gpusched/internal/fleet"
)

// taking allocates GPUs to a claim that no pod uses, so that the scorer learns nothing from it.
func (y *yard) taking(m fleet.Machine, gpus ...int) {
	claim, slice := fleet.Claim(m.Node.Name), m.Slices[0].Spec
	claim.Status.Allocation = &resourceapi.AllocationResult{}
	for _, gpu := range gpus {
		result := resourceapi.DeviceRequestAllocationResult{Driver: slice.Driver, Pool: slice.Pool.Name, Device: slice.Devices[gpu].Name}
		claim.Status.Allocation.Devices.Results = append(claim.Status.Allocation.Devices.Results, result)
	}
	y.SetClaim(claim)
}

// linked pairs GPUs across PCIe roots, as NVSwitch partitions may.
func linked(name string) fleet.Machine {
	m := eightH100(name)
	for i, pair := range []int64{0, 1, 0, 1, 2, 2, 3, 3} {
		m.Slices[0].Spec.Devices[i].Attributes["partition2"] = resourceapi.DeviceAttribute{IntValue: &pair}
	}
	return m
}

// numaOnlyNICs is Azure's shape: the NICs publish a NUMA node in their own domain, and no PCIe root.
func numaOnlyNICs(name string) fleet.Machine {
	m := fleet.H100WithNICs(name)
	for _, nic := range m.Slices[1].Spec.Devices {
		delete(nic.Attributes, fleet.PCIeRoot)
		delete(nic.Attributes, fleet.NUMANode)
	}
	return m
}

func TestTopologyIsPreferredWithoutConstraints(t *testing.T) {
	for name, c := range map[string]struct {
		machine fleet.Machine
		taken   []int
		wishes  []any
		// want lists GPUs by number, and NICs by the first digit of their bus, which is one more than their root.
		want string
	}{
		"a pair on one root":           {eightH100("n"), []int{0}, []any{fleet.GPUs(2)}, "2 3"},
		"a single fills a broken root": {eightH100("n"), []int{6}, []any{fleet.GPUs(1)}, "7"},
		"the tighter NUMA node":        {eightH100("n"), []int{4, 5}, []any{fleet.GPUs(2)}, "6 7"},
		"four on one NUMA node":        {eightH100("n"), []int{1}, []any{fleet.GPUs(4)}, "4 5 6 7"},
		"three leave a NUMA node":      {eightH100("n"), []int{5}, []any{fleet.GPUs(3)}, "4 6 7"},
		"no aligned set is left":       {eightH100("n"), []int{0, 2, 3, 4, 5, 6}, []any{fleet.GPUs(2)}, "1 7"},
		"AMD's own NUMA attribute":     {fleet.MI300X("n", 4), []int{0}, []any{fleet.AMDGPUs(2)}, "17-144 25-152"},
		"a fabric partition":           {linked("n"), []int{0, 4, 6}, []any{fleet.GPUs(2)}, "1 3"},
		"a NIC beside its GPU":         {fleet.H100WithNICs("n"), []int{0, 1, 2, 3, 4, 5}, []any{fleet.GPUs(1), fleet.NICs(1)}, "6 nic4"},
		"two pairs on one root":        {fleet.H100WithNICs("n"), []int{0}, []any{fleet.GPUs(2), fleet.NICs(2)}, "2 3 nic2 nic2"},
		"a GPU for each root's NIC":    {fleet.A100WithNICs("n"), nil, []any{fleet.GPUs(4), fleet.NICs(4)}, "0 2 4 6 nic1 nic2 nic3 nic4"},
		"NICs with only a NUMA node":   {numaOnlyNICs("n"), []int{0, 1, 2, 3}, []any{fleet.GPUs(4), fleet.NICs(4)}, "4 5 6 7 nic3 nic3 nic4 nic4"},
		"GB200 has no common root":     {fleet.GB200("n"), []int{0, 1}, []any{fleet.GPUs(2), fleet.NICs(2)}, "2 3 nic7 nic7"},
	} {
		y := newYard(t, c.machine)
		y.taking(c.machine, c.taken...)
		_, devices := y.place(c.wishes...)
		for i, device := range devices {
			if bus, isNIC := strings.CutPrefix(device, "pci-0000-"); isNIC {
				device = fmt.Sprintf("nic%c", bus[0])
			}
			devices[i] = strings.TrimPrefix(device, "gpu-")
		}
		if slices.Sort(devices); strings.Join(devices, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, devices, c.want)
		}
	}
}

func TestAlignmentChoosesBetweenEqualNodes(t *testing.T) {
	split, aligned := fleet.H100("split", 4), fleet.H100("aligned", 4)
	y := newYard(t, split, aligned)
	y.taking(split, 0, 2)
	y.taking(aligned, 0, 1)
	y.lands("aligned", fleet.GPUs(2))
}
