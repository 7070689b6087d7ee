package audit_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/fleet"
)

func allocationOfFirstClaim(s audit.State) error { return s.Allocation(s.Claims[0], s.Nodes[0]) }

func TestRequests(t *testing.T) {
	either := needs(fleet.FirstAvailable("any", fleet.AMDGPUs(1), fleet.GPUs(1)))
	all := needs(fleet.GPUs(1).All().Where(fleet.AttributeIs("resource.kubernetes.io", "pcieRoot", "pci0000:10")))
	both := given("gpu", "gpu-0", "gpu-1")
	run(t, audit.State.Allocations, map[string]testCase{
		"sound":                  {},
		"node gone":              {alter: func(s *scene) { s.Nodes = nil }, want: "selects no node"},
		"too few":                {needs: needs(fleet.GPUs(2)), want: "has 1 devices, want 2"},
		"too many":               {given: both, want: "has 2 devices, want 1"},
		"one device twice":       {needs: needs(fleet.GPUs(2)), given: given("gpu", "gpu-0", "gpu-0"), want: "given twice"},
		"unanswered request":     {needs: needs(fleet.GPUs(1), fleet.NICs(1)), want: "nic is answered in 0 ways"},
		"unasked result":         {given: append(given("gpu", "gpu-0"), given("extra", "gpu-1")...), want: "answer no request"},
		"sub-request":            {needs: either, given: given("any/gpu", "gpu-0")},
		"sub-request not named":  {needs: either, given: given("any", "gpu-0"), want: "answered in 0 ways"},
		"two sub-requests":       {needs: either, given: append(given("any/gpu", "gpu-0"), given("any/amd", "gpu-1")...), want: "in 2 ways"},
		"wrong class":            {needs: either, given: given("any/amd", "gpu-0"), want: "does not match"},
		"missing class":          {alter: func(s *scene) { s.Classes = nil }, want: "does not exist"},
		"request selector":       {needs: needs(fleet.GPUs(1).Where("false")), want: "does not match"},
		"failing selector":       {needs: needs(fleet.GPUs(1).Where(fleet.AttributeIs(fleet.NVIDIADriver, "index", 0))), want: "no such key"},
		"admin access left out":  {needs: needs(fleet.GPUs(1).Admin()), want: "wrong admin access"},
		"all":                    {needs: all, given: both},
		"all but one":            {needs: all, want: "lacks gpu.nvidia.com/node/gpu-1"},
		"all, others incomplete": {machine: fleet.H100WithNICs(node), needs: all, given: both, alter: func(s *scene) { s.Slices[1].Spec.Pool.ResourceSliceCount++ }, want: "cannot be known"},
		"binding conditions":     {alter: func(s *scene) { s.slice.Devices[0].BindingConditions = []string{"Attached"} }, want: "wrong binding conditions"},
		"class config":           {alter: func(s *scene) { s.Classes[0].Spec.Config = make([]resourceapi.DeviceClassConfiguration, 1) }, want: "wrong config"},
		"claim config":           {alter: func(s *scene) { s.claim.Spec.Devices.Config = make([]resourceapi.DeviceClaimConfiguration, 1) }, want: "wrong config"},
	})
}

func TestConstraints(t *testing.T) {
	sameRoot, otherRoots := given("gpu", "gpu-0", "gpu-1"), given("gpu", "gpu-0", "gpu-2")
	two := fleet.GPUs(2)
	run(t, allocationOfFirstClaim, map[string]testCase{
		"match":             {needs: needs(two, fleet.Match(fleet.PCIeRoot)), given: sameRoot},
		"mismatch":          {needs: needs(two, fleet.Match(fleet.PCIeRoot)), given: otherRoots, want: "do not match"},
		"distinct":          {needs: needs(two, fleet.Distinct(fleet.NVIDIADriver+"/uuid")), given: sameRoot},
		"not distinct":      {needs: needs(two, fleet.Distinct(fleet.PCIeRoot)), given: sameRoot, want: "not distinct"},
		"missing attribute": {needs: needs(two, fleet.Match(fleet.ParentUUID)), given: sameRoot, want: "lacks the constrained"},
		"other request": {
			needs: needs(two, fleet.GPUs(1).Named("free"), fleet.Match(fleet.PCIeRoot, "gpu")),
			given: append(given("free", "gpu-3"), sameRoot...),
		},
		"parent covers sub-request": {
			needs: needs(fleet.FirstAvailable("any", two), fleet.Match(fleet.PCIeRoot, "any")),
			given: given("any/gpu", "gpu-0", "gpu-2"), want: "do not match",
		},
	})
}

func TestCapacity(t *testing.T) {
	memory := func(amount string) []fleet.Part { return needs(fleet.MemoryShare(amount)) }
	policy := func(s *scene) *resourceapi.CapacityRequestPolicy {
		return s.slice.Devices[0].Capacity["memory"].RequestPolicy
	}
	onlyTenOrForty := func(s *scene) {
		policy(s).ValidRange, policy(s).ValidValues = nil, []resource.Quantity{resource.MustParse("10Gi"), resource.MustParse("40Gi")}
	}
	atMostOneGi := func(s *scene) { policy(s).ValidRange.Max = new(resource.MustParse("1Gi")) }
	run(t, allocationOfFirstClaim, map[string]testCase{
		"default":             {machine: shared, given: share("80Gi")},
		"default ignored":     {machine: shared, given: share("1Gi"), want: "wrong consumed capacity"},
		"raised to minimum":   {machine: shared, needs: memory("1"), given: share("1Mi")},
		"rounded to a step":   {machine: shared, needs: memory("1G"), given: share("954Mi")},
		"not rounded":         {machine: shared, needs: memory("1G"), given: share("1G"), want: "wrong consumed capacity"},
		"above the maximum":   {machine: shared, needs: memory("2Gi"), given: share("2Gi"), alter: atMostOneGi, want: "does not allow"},
		"next valid value":    {machine: shared, needs: memory("11Gi"), given: share("40Gi"), alter: onlyTenOrForty},
		"no valid value":      {machine: shared, needs: memory("41Gi"), given: share("41Gi"), alter: onlyTenOrForty, want: "does not allow"},
		"no share ID":         {machine: shared, want: "share ID"},
		"exclusive, enough":   {needs: memory("80Gi")},
		"exclusive, too much": {needs: memory("81Gi"), want: "does not allow"},
		"unknown capacity":    {needs: needs(fleet.GPUs(1).Consuming("cores", "1")), want: "has no capacity"},
	})
}

func TestTaints(t *testing.T) {
	taint := func(effect resourceapi.DeviceTaintEffect) func(*scene) {
		return func(s *scene) { s.slice.Devices[0].Taints = []resourceapi.DeviceTaint{{Key: "xid", Effect: effect}} }
	}
	rule := func(device string) func(*scene) {
		return func(s *scene) {
			s.TaintRules = []*resourceapi.DeviceTaintRule{{Spec: resourceapi.DeviceTaintRuleSpec{
				DeviceSelector: &resourceapi.DeviceTaintSelector{Device: &device},
				Taint:          resourceapi.DeviceTaint{Key: "xid", Effect: resourceapi.DeviceTaintEffectNoExecute},
			}}}
		}
	}
	tolerant := needs(fleet.GPUs(1).Tolerating("xid"))
	run(t, allocationOfFirstClaim, map[string]testCase{
		"taint":                  {alter: taint(resourceapi.DeviceTaintEffectNoSchedule), want: "not tolerated"},
		"informational taint":    {alter: taint(resourceapi.DeviceTaintEffectNone)},
		"rule":                   {alter: rule("gpu-0"), want: "not tolerated"},
		"rule for another":       {alter: rule("gpu-1")},
		"tolerations not copied": {needs: tolerant, want: "wrong tolerations"},
		"tolerated": {needs: tolerant, alter: func(s *scene) {
			rule("gpu-0")(s)
			s.allocation.Devices.Results[0].Tolerations = s.claim.Spec.Devices.Requests[0].Exactly.Tolerations
		}},
	})
}

func TestPoolsAndReach(t *testing.T) {
	linux := &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
		MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelOSStable, Operator: v1.NodeSelectorOpIn, Values: []string{"linux"}}},
	}}}
	everywhere := func(s *scene) { s.slice.NodeName, s.slice.AllNodes, s.allocation.NodeSelector = nil, new(true), nil }
	run(t, allocationOfFirstClaim, map[string]testCase{
		"another node's device": {alter: func(s *scene) { s.slice.NodeName = new("far") }, want: "not reachable"},
		"selector too wide":     {alter: func(s *scene) { s.allocation.NodeSelector = nil }, want: "wrong node selector"},
		"selector too narrow":   {alter: func(s *scene) { s.slice.NodeName, s.slice.NodeSelector = nil, linux }, want: "wrong node selector"},
		"selector copied":       {alter: func(s *scene) { s.slice.NodeName, s.slice.NodeSelector, s.allocation.NodeSelector = nil, linux, linux }},
		"all nodes":             {alter: everywhere},
		"binds to node":         {alter: func(s *scene) { everywhere(s); s.slice.Devices[0].BindsToNode = new(true) }, want: "wrong node selector"},
		"incomplete pool":       {alter: func(s *scene) { s.slice.Pool.ResourceSliceCount++ }, want: "incomplete"},
		"repeated device name":  {alter: func(s *scene) { s.slice.Devices[2].Name = "gpu-1" }, want: "two devices"},
		"undefined counter":     {machine: mig, alter: func(s *scene) { s.slice.SharedCounters = nil }, want: "undefined counter"},
		"device selects another node": {want: "not reachable", alter: func(s *scene) {
			s.slice.NodeName, s.slice.PerDeviceNodeSelection, s.slice.Devices[0].NodeName = nil, new(true), new("far")
		}},
		"old generation": {want: "newest generation", alter: func(s *scene) {
			newer := s.Slices[0].DeepCopy()
			newer.Spec.Pool.Generation++
			newer.Spec.Devices = newer.Spec.Devices[1:]
			s.Slices = append(s.Slices, newer)
		}},
	})
}
