package allocator

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	resourceapi "k8s.io/api/resource/v1"

	"gpusched.io/gpusched/internal/fleet"
)

func (c *cluster) reasons(t *testing.T, budget *Budget, parts ...fleet.Part) []Reason {
	t.Helper()
	diagnosis := c.shape(t, oneClaim(parts...)...).Diagnose()
	for _, node := range c.nodes {
		diagnosis.Add(c.site(node), budget)
	}
	return diagnosis.Reasons()
}

// changed edits every device of a machine.
func changed(m fleet.Machine, change func(*resourceapi.Device)) fleet.Machine {
	for _, slice := range m.Slices {
		for i := range slice.Spec.Devices {
			change(&slice.Spec.Devices[i])
		}
	}
	return m
}

func overheated(d *resourceapi.Device) {
	d.Taints = []resourceapi.DeviceTaint{{Key: "hot", Effect: resourceapi.DeviceTaintEffectNoExecute}}
}

func untyped(d *resourceapi.Device) { delete(d.Attributes, "type") }

func incomplete(m fleet.Machine) fleet.Machine {
	m.Slices[0].Spec.Pool.ResourceSliceCount++
	return m
}

func parts(all ...fleet.Part) []fleet.Part { return all }

type diagnosisCase struct {
	cluster *cluster
	parts   []fleet.Part
	cause   Cause
	text    string
}

func checkDiagnoses(t *testing.T, cases []diagnosisCase) {
	for _, tc := range cases {
		t.Run(tc.cause.String(), func(t *testing.T) {
			want := []Reason{{tc.cause, len(tc.cluster.nodes), tc.text}}
			if diff := cmp.Diff(want, tc.cluster.reasons(t, ample(), tc.parts...)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestDiagnosisOfHardware(t *testing.T) {
	const needsOne = "needs 1 gpu.nvidia.com on one node; "
	one, h100 := parts(fleet.GPUs(1)), func() fleet.Machine { return fleet.H100("node", 2) }
	skipping, grouped := h100(), fleet.MIGH100("node", 1)
	skipping.Slices[0].Spec.SkipNodeOperations = []resourceapi.SkipNodeOperation{resourceapi.SkipNodeOperationAll}
	grouped = changed(grouped, func(d *resourceapi.Device) {
		if profile := d.Attributes["profile"].StringValue; profile != nil {
			d.ConsumesCounters[0].CompatibilityGroups = []string{*profile}
		}
	})
	const absent = `device.attributes["x.example"].y`
	checkDiagnoses(t, []diagnosisCase{
		{clusterOf(fleet.CPUOnly("a"), fleet.MI300X("b", 8)), one, NoDevices, needsOne + "the nodes have none"},
		{clusterOf(h100(), fleet.H100("b", 4)), parts(fleet.GPUs(6)), NodeTooSmall, "needs 6 gpu.nvidia.com on one node; the largest has 4"},
		{clusterOf(h100()), parts(fleet.GPUs(1).Where("false")), Selector, needsOne + "none matches selector `false`"},
		{clusterOf(changed(h100(), untyped)), one, Selector, needsOne + "none matches selector " +
			"`device.driver == \"gpu.nvidia.com\" && device.attributes[\"gpu.nvidia.com\"].type == \"gpu\"`, " +
			"which fails with `no such key: type` (gpu.nvidia.com/node/gpu-0)"},
		{clusterOf(h100()), parts(fleet.MemoryShare("90Gi")), Capacity, needsOne + "none can provide 90Gi of memory"},
		{clusterOf(changed(h100(), overheated)), one, Taint, needsOne + "none is without the untolerated taint hot"},
		{clusterOf(h100()), parts(fleet.GPUs(1), fleet.Match("x.example/y")), MissingAttribute, needsOne + "none has the constrained attribute x.example/y"},
		{clusterOf(incomplete(h100())), one, Unsupported, needsOne + "a pool is incomplete: 1 of 2 slices are published (gpu.nvidia.com/node)"},
		{clusterOf(skipping), one, Unsupported,
			needsOne + "devices have skipNodeOperations, and the kubelet does not declare DRAOptionalNodeOperations"},
		{clusterOf(grouped).holdDevices("node", "gpu-0-mig-3g40gb-9-4"), parts(mig("4g.40gb", 1)), Counter,
			"needs 1 mig.nvidia.com on one node; none is free, as incompatible devices of the same hardware are in use"},
		{clusterOf(h100()), parts(fleet.GPUs(1).Deriving("derived/y", absent), fleet.Match("derived/y")), Selector,
			needsOne + "none matches derived attribute `" + absent + "`, which fails with `no such key: y` (gpu.nvidia.com/node/gpu-0)"},
		{clusterOf(fleet.GB200("node")), parts(fleet.GPUNICPairs(2)), Constraint,
			"needs 2 gpu.nvidia.com and 2 dra.net on one node; enough are free, but no set of them meets matchAttribute resource.kubernetes.io/pcieRoot"},
	})
}

func TestDiagnosisOfUse(t *testing.T) {
	busy := clusterOf(fleet.Many("node", 4, func(name string) fleet.Machine { return fleet.H100(name, 8) })...)
	for _, node := range busy.nodes {
		busy.holdDevices(node.Name, "gpu-0", "gpu-1", "gpu-2", "gpu-3", "gpu-4")
	}
	halfUsed, partitioned := clusterOf(fleet.H100("node", 2)).holdDevices("node", "gpu-0"), clusterOf(fleet.MIGH100("node", 8))
	sharedOut := clusterOf(fleet.SharedH100("node", 1))
	sharedOut.place(t, fleet.MemoryShare("60Gi"))
	gaps := clusterOf(fleet.MIGH100("node", 1))
	for _, start := range []int{0, 1, 5} {
		gaps.holdDevices("node", fmt.Sprint("gpu-0-mig-1g10gb-19-", start))
	}
	const counters = ", as partitions draw on the same counters"
	checkDiagnoses(t, []diagnosisCase{
		{busy, parts(fleet.GPUs(6)), InUse, "needs 6 gpu.nvidia.com on one node; 12 are free, at most 3 on a node"},
		{halfUsed, parts(fleet.GPUs(2)), InUse, "needs 2 gpu.nvidia.com on one node; only 1 is free"},
		{halfUsed, parts(fleet.GPUs(1).All()), InUse, "needs all gpu.nvidia.com on one node; only 1 is free"},
		{sharedOut, parts(fleet.MemoryShare("30Gi")), InUse, "needs 1 gpu.nvidia.com on one node; none has 30Gi of memory left"},
		{gaps, parts(mig("3g.40gb", 1)), Counter, "needs 1 mig.nvidia.com on one node; none is free, as other partitions have used counter memory-slice-0"},
		{halfUsed, parts(fleet.GPUs(1), fleet.GPUs(1).Named("second")), Combination, "needs 2 gpu.nvidia.com on one node; at most 1 fits at once"},
		{partitioned, parts(mig("3g.40gb", 17)), Selector,
			"needs 17 mig.nvidia.com on one node; only 16 match selector `device.attributes[\"gpu.nvidia.com\"].profile == \"3g.40gb\"`"},
		{partitioned, each(17, func(int) fleet.Request { return mig("3g.40gb", 1) }), Combination,
			"needs 17 mig.nvidia.com on one node; at most 16 fit at once" + counters},
		{partitioned, parts(mig("1g.10gb+me", 12)), Combination, "needs 12 mig.nvidia.com on one node; at most 8 fit at once" + counters},
		{partitioned, parts(mig("4g.40gb", 8), mig("2g.20gb", 9)), Combination, "needs 17 mig.nvidia.com on one node; only the first 16 fit at once" + counters},
	})
}

func TestDiagnosisCoversEachAlternative(t *testing.T) {
	c := clusterOf(fleet.H100("node", 2)).holdDevices("node", "gpu-0", "gpu-1")
	want := []Reason{
		{InUse, 1, "request any/gpu needs 1 gpu.nvidia.com on one node; none is free"},
		{NoDevices, 1, "request any/amd needs 1 gpu.amd.com on one node; the node has none"},
	}
	if diff := cmp.Diff(want, c.reasons(t, ample(), fleet.FirstAvailable("any", fleet.AMDGPUs(1), fleet.GPUs(1)))); diff != "" {
		t.Error(diff)
	}
}

func TestDiagnosisWithoutBudget(t *testing.T) {
	want := []Reason{{SearchUnfinished, 1, "the search for devices has not finished, and will be tried again"}}
	if diff := cmp.Diff(want, clusterOf(fleet.H100("node", 2)).reasons(t, &Budget{}, fleet.GPUs(3))); diff != "" {
		t.Error(diff)
	}
}
