package audit_test

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/fleet"
)

type result = resourceapi.DeviceRequestAllocationResult

const node = "node"

var (
	h100   = fleet.H100(node, 4)
	shared = fleet.SharedH100(node, 2)
	mig    = fleet.MIGH100(node, 1)
)

// scene is a machine and a claim allocated to a pod there, with handles on what cases alter.
type scene struct {
	audit.State
	claim      *resourceapi.ResourceClaim
	allocation *resourceapi.AllocationResult
	pod        *v1.Pod
	slice      *resourceapi.ResourceSliceSpec
}

// testCase wants an error that contains want, or none if want is empty.
type testCase struct {
	machine fleet.Machine
	needs   []fleet.Part
	given   []result
	alter   func(s *scene)
	want    string
}

func run(t *testing.T, check func(audit.State) error, cases map[string]testCase) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			err := check(c.state())
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

// state defaults to a claim for one GPU that was given the first of an H100 node's.
func (c testCase) state() audit.State {
	machine := c.machine
	if machine.Node == nil {
		machine = h100
	}
	if c.needs == nil {
		c.needs = needs(fleet.GPUs(1))
	}
	if c.given == nil {
		c.given = given("gpu", "gpu-0")
	}
	s := &scene{State: audit.State{Nodes: []*v1.Node{machine.Node.DeepCopy()}, Classes: fleet.Classes()}}
	for _, slice := range machine.Slices {
		s.Slices = append(s.Slices, slice.DeepCopy())
	}
	s.addPod("first", c.needs, c.given)
	s.claim, s.allocation, s.pod, s.slice = s.Claims[0], s.Claims[0].Status.Allocation, s.Pods[0], &s.Slices[0].Spec
	if c.alter != nil {
		c.alter(s)
	}
	return s.State
}

func (s *scene) addPod(name string, needs []fleet.Part, results []result) {
	pod, claim := fleet.Pod(name, fleet.WithClaim(name), fleet.OnNode(node)), fleet.Claim(name, needs...)
	claim.Finalizers = []string{resourceapi.Finalizer}
	claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: name, UID: pod.UID}}
	claim.Status.Allocation = &resourceapi.AllocationResult{
		Devices: resourceapi.DeviceAllocationResult{Results: results},
		NodeSelector: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
			MatchFields: []v1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{node}}},
		}}},
	}
	s.Pods, s.Claims = append(s.Pods, pod), append(s.Claims, claim)
}

func needs(parts ...fleet.Part) []fleet.Part { return parts }

func given(request string, devices ...string) []result {
	var results []result
	for _, device := range devices {
		results = append(results, result{Request: request, Driver: fleet.NVIDIADriver, Pool: node, Device: device})
	}
	return results
}

func share(memory string) []result {
	results := given("gpu", "gpu-0")
	results[0].ShareID = new(types.UID("share-" + memory))
	results[0].ConsumedCapacity = map[resourceapi.QualifiedName]resource.Quantity{"memory": resource.MustParse(memory)}
	return results
}

func alsoHeld(results []result) func(*scene) {
	return func(s *scene) { s.addPod("second", nil, results) }
}

func TestOverdraft(t *testing.T) {
	admin := given("gpu", "gpu-0")
	admin[0].AdminAccess = new(true)
	partition := given("mig", "gpu-0-mig-4g40gb-5-0")
	run(t, audit.State.Overdraft, map[string]testCase{
		"different devices":       {alter: alsoHeld(given("gpu", "gpu-1"))},
		"one device twice":        {alter: alsoHeld(given("gpu", "gpu-0")), want: "exclusive device"},
		"admin access":            {alter: alsoHeld(admin)},
		"unpublished, held twice": {given: given("gpu", "lost"), alter: alsoHeld(given("gpu", "lost")), want: "exclusive device"},
		"shares that just fit":    {machine: shared, given: share("50Gi"), alter: alsoHeld(share("30Gi"))},
		"shares that do not":      {machine: shared, given: share("50Gi"), alter: alsoHeld(share("30721Mi")), want: "capacity memory"},
		"share of a held device":  {machine: shared, alter: alsoHeld(share("1Gi")), want: "exclusive device"},
		"shares of an exclusive":  {given: share("2Gi"), alter: alsoHeld(share("1Gi")), want: "exclusive device"},
		"adjacent partitions":     {machine: mig, given: partition, alter: alsoHeld(given("mig", "gpu-0-mig-3g40gb-9-4"))},
		"overlapping partitions":  {machine: mig, given: partition, alter: alsoHeld(given("mig", "gpu-0-mig-1g10gb-19-3")), want: "memory-slice-3"},
		"counters of shares count once": {machine: mig, given: share("1Gi"), alter: func(s *scene) {
			s.Slices[1].Spec.Devices[0].AllowMultipleAllocations = new(true)
			alsoHeld(share("2Gi"))(s)
		}},
	})
}

func TestLeaks(t *testing.T) {
	run(t, audit.State.Leaks, map[string]testCase{
		"sound":             {},
		"pod gone":          {alter: func(s *scene) { s.Pods = nil }, want: "which is gone"},
		"pod replaced":      {alter: func(s *scene) { s.pod.UID = "another" }, want: "which is gone"},
		"pod finished":      {alter: func(s *scene) { s.pod.Status.Phase = v1.PodSucceeded }, want: "no live consumer"},
		"other consumer":    {alter: func(s *scene) { s.Pods, s.claim.Status.ReservedFor[0].Resource = nil, "podgroups" }},
		"no finalizer":      {alter: func(s *scene) { s.claim.Finalizers = nil }, want: "without the finalizer"},
		"claim gone":        {alter: func(s *scene) { s.Claims = nil }, want: "does not exist"},
		"claim unallocated": {alter: func(s *scene) { s.claim.Status.Allocation = nil }, want: "is not allocated"},
		"claim unreserved":  {alter: func(s *scene) { s.claim.Status.ReservedFor = nil }, want: "not reserved"},
		"claim not made":    {alter: func(s *scene) { fleet.WithTemplate("more")(s.pod) }, want: "not created"},
		"pod elsewhere":     {alter: func(s *scene) { s.Nodes[0].Name, s.pod.Spec.NodeName = "far", "far" }, want: "not usable on node far"},
		"extended resource": {alter: func(s *scene) { fleet.WithResource(fleet.NVIDIAResource, 1)(s.pod) }, want: "neither from node"},
		"extended claim gone": {want: "does not exist", alter: func(s *scene) {
			s.pod.Status.ExtendedResourceClaimStatus = &v1.PodExtendedResourceClaimStatus{ResourceClaimName: "lost"}
		}},
	})
}

func TestStranded(t *testing.T) {
	run(t, audit.State.Stranded, map[string]testCase{
		"bound":   {},
		"unbound": {alter: func(s *scene) { s.pod.Spec.NodeName = "" }, want: "unbound pod first"},
	})
}
