package allocator

import (
	"fmt"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"

	"gpusched.io/gpusched/internal/fleet"
)

func TestCopiesAndWarmFit(t *testing.T) {
	for name, tc := range map[string]struct {
		machine fleet.Machine
		part    fleet.Part
		copies  int
	}{
		"whole":           {fleet.H100("node", 8), fleet.GPUs(3), 2},
		"too many":        {fleet.H100("node", 8), fleet.GPUs(9), 0},
		"whole, counters": {fleet.MIGH100("node", 2), fleet.GPUs(1), 2},
		"shared":          {fleet.SharedH100("node", 8), fleet.MemoryShare("30Gi"), 16},
		"partitions":      {fleet.MIGH100("node", 8), mig("1g.10gb", 1), 56},
		"pairs":           {fleet.A100WithNICs("node"), fleet.GPUNICPairs(2), 2},
		"up to the limit": {fleet.H100("node", 1), fleet.GPUs(1).Admin(), 100},
	} {
		c, budget := clusterOf(tc.machine), ample()
		shape, site := c.shape(t, oneClaim(tc.part)...), c.site(c.nodes[0])
		if got := shape.Copies(site, 100, budget); got != tc.copies {
			t.Errorf("%s: %d copies, want %d", name, got, tc.copies)
		}
		if allocations := testing.AllocsPerRun(10, func() { shape.Fit(site, budget) }); allocations > 0 {
			t.Errorf("%s: a warm Fit allocates %v times", name, allocations)
		}
	}
}

func TestEqualNodesShareOneAnswer(t *testing.T) {
	c := clusterOf(fleet.H100("a", 8), fleet.H100("b", 8))
	shape := c.shape(t, oneClaim(fleet.GPUs(2).Where(`device.attributes["gpu.nvidia.com"].uuid != ""`))...)
	if shape.Fit(c.site(c.nodes[0]), ample()) != shape.Fit(c.site(c.nodes[1]), ample()) {
		t.Error("each node was searched")
	}
}

func TestUndecidedSearchIsResumed(t *testing.T) {
	c := clusterOf(fleet.H100WithNICs("node"))
	shape, site := c.shape(t, oneClaim(fleet.GPUNICPairs(8))...), c.site(c.nodes[0])
	tight := func() Verdict { return shape.Fit(site, &Budget{Total: 1 << 20, PerSearch: 100}).Verdict }
	if got := tight(); got != Undecided {
		t.Fatalf("verdict %d in 100 steps, want undecided", got)
	}
	q, _ := shape.Question(site, ample())
	if c.catalog.Remember(q, q.Search(smallBudget)); tight() != Fits {
		t.Error("the longer search was not remembered")
	}
}

func TestSmallPartitionsLeaveRoomForLargeOnes(t *testing.T) {
	c := clusterOf(fleet.MIGH100("node", 4))
	for range 7 {
		if device := c.place(t, mig("1g.10gb", 1))[0].Device; !strings.HasPrefix(device, "gpu-0-") {
			t.Errorf("%s opens another GPU", device)
		}
	}
	if c = clusterOf(fleet.MIGH100("node", 1)); c.place(t, mig("1g.10gb", 1)) == nil || c.place(t, mig("4g.40gb", 1)) == nil {
		t.Error("a 1g and then a 4g do not fit one GPU")
	}
}

func TestResultCarriesTolerations(t *testing.T) {
	results := clusterOf(changed(fleet.H100("node", 1), overheated)).place(t, fleet.GPUs(1).Tolerating("hot"))
	if len(results) != 1 || len(results[0].Tolerations) != 1 {
		t.Errorf("got %v, want one result with the toleration", results)
	}
}

func TestOneBadNodeDoesNotStopOthers(t *testing.T) {
	for name, bad := range map[string]fleet.Machine{"selector fails": changed(fleet.H100("bad", 2), untyped), "incomplete": incomplete(fleet.H100("bad", 2))} {
		for _, request := range []fleet.Request{fleet.GPUs(2), fleet.GPUs(1).All()} {
			if results := clusterOf(bad, fleet.H100("good", 2)).place(t, request); len(results) != 2 || results[0].Pool != "good" {
				t.Errorf("%s: got %v, want both GPUs of the good node", name, results)
			}
		}
	}
}

func TestFallbackKeepsWithinTheClaimLimit(t *testing.T) {
	either := fleet.FirstAvailable("more", fleet.GPUs(13).Named("many"), fleet.GPUs(12).Named("fewer"))
	if results := clusterOf(fleet.H100("node", 40)).place(t, either, fleet.GPUs(20)); len(results) != 32 {
		t.Errorf("got %d devices, want 32", len(results))
	}
}

func TestSurplusSlicesCloseAPool(t *testing.T) {
	a, b := fleet.H100("a", 1), fleet.H100("b", 1)
	b.Slices[0].Spec.Pool.Name, b.Slices[0].Spec.Devices[0].Name = "a", "other"
	checkDiagnoses(t, []diagnosisCase{{
		clusterOf(a, b), parts(fleet.GPUs(1)), Unsupported,
		"needs 1 gpu.nvidia.com on one node; a pool has 2 slices, but a resourceSliceCount of 1 (gpu.nvidia.com/a)",
	}})
}

func TestClaimsThatNoNodeCouldServe(t *testing.T) {
	if _, err := NewCatalog().Shape(oneClaim(fleet.MemoryShare("-1e1000000000")), classList(fleet.Classes()).find); err == nil {
		t.Error("an amount that would take minutes to compare was accepted")
	}
	derived := fleet.Claim("claim", fleet.GPUs(1).Deriving("derived/x", "device."), fleet.Match("derived/x"))
	for want, claim := range map[string]*resourceapi.ResourceClaim{
		"claim claim: request gpu: derived attribute `device.`: compilation failed": derived,
		"device class tpu does not exist":                                           fleet.Claim("claim", fleet.Devices("tpu", "tpu", 1)),
		"more than the 32 devices":                                                  fleet.Claim("claim", fleet.GPUs(33)),
		"selector `device.`: compilation failed":                                    fleet.Claim("claim", fleet.GPUs(1).Where("device.")),
		"asks for an amount of memory that no device":                               fleet.Claim("claim", fleet.MemoryShare("1e1000000000")),
	} {
		c := clusterOf()
		if _, err := c.catalog.Shape([]*resourceapi.ResourceClaim{claim}, c.classes.find); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
