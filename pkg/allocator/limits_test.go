package allocator

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gpusched.io/gpusched/internal/fleet"
)

func newUniqueSelector(index int) string {
	return fmt.Sprintf("device.attributes[%q].productName != 'model-%d'", fleet.NVIDIADriver, index)
}

// newLoopSelector returns a selector that is true after 10^depth iterations.
func newLoopSelector(depth int, body string) string {
	return strings.Repeat("[0,1,2,3,4,5,6,7,8,9].all(x, ", depth) + body + strings.Repeat(")", depth)
}

// newShareClaims returns claims of 32 requests each, all for different amounts.
func newShareClaims(claimCount int) (claims []*resourceapi.ResourceClaim) {
	for c := range claimCount {
		requests := each(32, func(i int) fleet.Request { return fleet.MemoryShare(fmt.Sprint(20_000+32*c+i, "Mi")) })
		claims = append(claims, fleet.Claim(fmt.Sprint("claim-", c), requests...))
	}
	return claims
}

func TestClaimsBeyondALimitAreRejectedBeforeCompilation(t *testing.T) {
	withSelectors := func(count int, newExpression func(int) string) []*resourceapi.ResourceClaim {
		return oneClaim(each(32, func(r int) fleet.Request {
			request := fleet.GPUs(1)
			for i := r; i < count; i += 32 {
				request = request.Where(newExpression(i))
			}
			return request
		})...)
	}
	withConstraints := func(count int, attribute string) []fleet.Part {
		parts := []fleet.Part{fleet.GPUs(1)}
		for i := range count {
			parts = append(parts, fleet.Match(resourceapi.FullyQualifiedName(fmt.Sprintf(attribute, i))))
		}
		return parts
	}
	manyCapacities := fleet.GPUs(1)
	for i := range 33 {
		manyCapacities = manyCapacities.Consuming(resourceapi.QualifiedName(fmt.Sprint("capacity", i)), "1")
	}
	for want, claims := range map[string][]*resourceapi.ResourceClaim{
		"35200 requests, which exceeds the limit of 256":          newShareClaims(1100),
		"1024 distinct selectors, which exceeds the limit of 256": withSelectors(1024, newUniqueSelector),
		"bytes of selectors, which exceeds the limit of 65536": withSelectors(7, func(int) string {
			return "true" + strings.Repeat(" ", 10_000)
		}),
		"288 constraints, which exceeds the limit of 256":                      claimsOf(9, withConstraints(32, "a/b%d")...),
		"17 distinct attributes in constraints, which exceeds the limit of 16": oneClaim(withConstraints(17, "a/b%d")...),
		"33 capacity requests, which exceeds the limit of 32":                  oneClaim(manyCapacities),
		"capacity name of 97 bytes, which exceeds the limit of 96": oneClaim(
			fleet.GPUs(1).Consuming(resourceapi.QualifiedName(strings.Repeat("a", 97)), "1")),
		"memory that no device can have: the limit is 1e+30": oneClaim(fleet.MemoryShare("1e999999999")),
	} {
		c := clusterOf()
		if _, err := c.catalog.Shape(claims, c.classes.find); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
		if count := c.catalog.programs.entries.Len(); count > 0 {
			t.Errorf("%s: %d selectors were compiled", want, count)
		}
	}
}

func TestSupplyTableIsLinearInRequests(t *testing.T) {
	measureTable := func(claimCount int) int {
		c := clusterOf(fleet.SharedH100("node", 8))
		shape := c.shape(t, newShareClaims(claimCount)...)
		if verdict := shape.Fit(c.site(c.nodes[0]), ample()).Verdict; verdict != DoesNotFit {
			t.Fatalf("%d claims: got verdict %d, want DoesNotFit", claimCount, verdict)
		}
		return len(c.catalog.solver.exhaustive.supply.least)
	}
	if small, large := measureTable(2), measureTable(8); small == 0 || large > 4*small {
		t.Errorf("the table has %d cells for 64 requests, and %d for 256", small, large)
	}
}

// Requests beyond maxColumns share columns of the supply bound, which must still admit an exact fit.
func TestSharedColumnsAdmitAnExactFit(t *testing.T) {
	for _, tc := range []struct {
		extraMebibytes int
		want           Verdict
	}{{0, Fits}, {1, DoesNotFit}} {
		var claims []*resourceapi.ResourceClaim
		for i := range 24 {
			// Each pair fills one device of 80Gi.
			small, large := 30_000+i, 80*1024-30_000-i+tc.extraMebibytes
			claims = append(claims, fleet.Claim(fmt.Sprint("claim-", i),
				fleet.MemoryShare(fmt.Sprint(small, "Mi")), fleet.MemoryShare(fmt.Sprint(large, "Mi")).Named("large")))
		}
		c := clusterOf(changed(fleet.SharedH100("node", 24), func(d *resourceapi.Device) {
			d.Capacity["memory"] = resourceapi.DeviceCapacity{Value: resource.MustParse("80Gi")}
		}))
		q, _ := c.shape(t, claims...).Question(c.site(c.nodes[0]), ample())
		solver := &c.catalog.solver
		solver.load(q.problem, q.parts, 1<<30)
		// First fit would find the solution without consulting the bound.
		if got := solver.gatherTasks(solver.everyRequest) && solver.boundsAllow(); got != (tc.want == Fits) {
			t.Errorf("with %d Mi too much: the bounds allow the requests: %t", tc.extraMebibytes, got)
		}
	}
}

func measureLiveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestHeapIsFlatOverUniqueSelectors(t *testing.T) {
	c := clusterOf(fleet.H100("node", 8))
	site, podCount := c.site(c.nodes[0]), 0
	runPods := func(count int) (heapBytes int) {
		for range count {
			podCount++
			if c.shape(t, oneClaim(fleet.GPUs(1).Where(newUniqueSelector(podCount)))...).Fit(site, ample()).Verdict != Fits {
				t.Fatalf("pod %d does not fit", podCount)
			}
		}
		return measureLiveHeap()
	}
	const laterPods, maxBytesPerPod = 1500, 200
	warm, later := runPods(maxShapes+200), runPods(laterPods)
	if runtime.KeepAlive(c); later-warm > laterPods*maxBytesPerPod {
		t.Errorf("the heap grew from %d to %d bytes over %d pods", warm, later, laterPods)
	}
}

func TestShapeWorksAfterItsProgramIsEvicted(t *testing.T) {
	c := clusterOf(fleet.H100("node", 1))
	shape := c.shape(t, oneClaim(fleet.GPUs(1).Where(newUniqueSelector(0)))...)
	c.catalog.programs.entries.Purge()
	if verdict := shape.Fit(c.site(c.nodes[0]), ample()).Verdict; verdict != Fits {
		t.Errorf("got verdict %d, want Fits", verdict)
	}
}

func TestCacheEvictsBySizeAndByAge(t *testing.T) {
	generation := 0
	c := newCache[int](100, 3*(1000+entryOverheadBytes), &generation)
	expectKeys := func(want ...digest) {
		t.Helper()
		if got := c.entries.Keys(); !reflect.DeepEqual(got, want) {
			t.Errorf("got keys %v, want %v", got, want)
		}
	}
	for key := range uint64(4) {
		c.add(digest{key}, 0, 1000, defaultLifetime)
	}
	expectKeys(digest{1}, digest{2}, digest{3})
	generation = defaultLifetime
	c.get(digest{2})
	generation++
	c.add(digest{4}, 0, 0, defaultLifetime)
	expectKeys(digest{2}, digest{4})
	c.add(digest{5}, 0, 1<<20, defaultLifetime)
	expectKeys(digest{5})
}

func TestSlicesAndClaimsAreOnlyRead(t *testing.T) {
	// These quantities have no cached string, and the last has no int64 form.
	newQuantity := func(gibibytes int64) *resource.Quantity {
		return resource.NewQuantity(gibibytes<<30, resource.BinarySI)
	}
	for name, policy := range map[string]*resourceapi.CapacityRequestPolicy{
		"range": {Default: newQuantity(80), ValidRange: &resourceapi.CapacityRequestPolicyRange{
			Min: newQuantity(1), Max: newQuantity(80), Step: newQuantity(1),
		}},
		"values": {Default: newQuantity(80), ValidValues: []resource.Quantity{*newQuantity(40), *newQuantity(80).ToDec()}},
	} {
		machine := changed(fleet.SharedH100("node", 1), func(d *resourceapi.Device) {
			d.Capacity["memory"] = resourceapi.DeviceCapacity{Value: *newQuantity(80), RequestPolicy: policy}
		})
		selector := "device.capacity['gpu.nvidia.com'].memory.add(1).isGreaterThan(quantity('1.5Gi'))"
		claims := oneClaim(fleet.MemoryShare("40.5Gi").Where(selector))
		wantSlice, wantClaim := machine.Slices[0].DeepCopy(), claims[0].DeepCopy()
		c := clusterOf(machine)
		shape := c.shape(t, claims...)
		allocations, verdict := shape.Allocate(c.site(c.nodes[0]), "node", claims, ample())
		if verdict != Fits {
			t.Fatalf("%s: got verdict %d, want Fits", name, verdict)
		}
		digestMessage(allocations[0])
		shape.Diagnose().Add(c.hold(allocations...).site(c.nodes[0]), ample())
		// Unlike semantic equality, this compares the cached string and the representation.
		if !reflect.DeepEqual(machine.Slices[0], wantSlice) || !reflect.DeepEqual(claims[0], wantClaim) {
			t.Errorf("%s: the slice or the claim was written to", name)
		}
	}
}

func TestHugeExponentsInARequestPolicyAreNotExpanded(t *testing.T) {
	const huge = "1e999999999"
	type policy = resourceapi.CapacityRequestPolicy
	type valueRange = resourceapi.CapacityRequestPolicyRange
	for name, tc := range map[string]struct {
		policy policy
		want   bool
	}{
		"min":    {policy{ValidRange: &valueRange{Min: quantity(huge)}}, false},
		"max":    {policy{ValidRange: &valueRange{Min: quantity("0e999999999"), Max: quantity(huge)}}, true},
		"step":   {policy{ValidRange: &valueRange{Min: quantity("1"), Step: quantity(huge)}}, false},
		"values": {policy{ValidValues: []resource.Quantity{*quantity(huge)}}, false},
	} {
		capacity := resourceapi.DeviceCapacity{Value: *quantity("10"), RequestPolicy: &tc.policy}
		if _, got := consumption(capacity, *quantity("2"), true); got != tc.want {
			t.Errorf("%s: allowed is %t, want %t", name, got, tc.want)
		}
	}
}

func TestEvaluationStaysWithinTheBudget(t *testing.T) {
	c := clusterOf(fleet.H100("node", 8))
	shape, site := c.shape(t, oneClaim(fleet.GPUs(1).Where(newLoopSelector(4, "true")))...), c.site(c.nodes[0])
	budget := &Budget{Total: 100_000, PerSearch: 100_000}
	if verdict := shape.Fit(site, budget).Verdict; verdict != Undecided || budget.Total < 0 {
		t.Fatalf("got verdict %d with %d steps left, want Undecided within the budget", verdict, budget.Total)
	}
	task := shape.TakeSelectorTask()
	if task.Run(100_000) || !task.Run(1<<24) {
		t.Fatal("the task must fail with a low step limit, and succeed with a high one")
	}
	c.catalog.StoreSelectorTask(task)
	if verdict := shape.Fit(site, &Budget{Total: 10_000, PerSearch: 10_000}).Verdict; verdict != Fits {
		t.Errorf("got verdict %d after the task, want Fits", verdict)
	}
}

func TestSpentBudgetStopsItsLookups(t *testing.T) {
	c := clusterOf(fleet.Many("node", maxMisses+1, func(name string) fleet.Machine { return fleet.H100(name, 1) })...)
	shape := c.shape(t, oneClaim(fleet.GPUs(1).Where("device.attributes['gpu.nvidia.com'].uuid.size() > 0"))...)
	cachedSite, spent := c.site(c.nodes[0]), &Budget{}
	shape.Fit(cachedSite, ample())
	for _, node := range c.nodes[1:] {
		if shape.Fit(cachedSite, spent).Verdict != Fits || shape.Fit(c.site(node), spent).Verdict != Undecided {
			t.Fatalf("before %s: a spent budget must give the cached answer, and no other", node.Name)
		}
	}
	if !spent.IsExhausted() || shape.Fit(cachedSite, &Budget{}).Verdict != Fits {
		t.Errorf("%d misses must exhaust their own budget only", maxMisses)
	}
}

func TestAbsentFieldsShareOneColumn(t *testing.T) {
	pool := clusterOf(fleet.H100("node", 2)).usages[0].Pool
	absent := pool.column(field{name: "gpu.nvidia.com/absent"})
	for f, isAbsent := range map[field]bool{
		{name: "other"}: true, {name: "example.com/uuid"}: true, {name: "uuid", capacity: true}: true,
		{name: "uuid"}: false, {name: "gpu.nvidia.com/uuid"}: false, {name: "memory", capacity: true}: false,
		{name: fleet.PCIeRoot}: false, everyField: false,
	} {
		if got := pool.column(f) == absent; got != isAbsent {
			t.Errorf("field %v has the shared column: %t, want %t", f, got, isAbsent)
		}
	}
}

func TestThrottlingBoundsTheStepsOfManyShapes(t *testing.T) {
	const podCount, sharedSteps = 30, 1 << 20
	c := clusterOf(fleet.H100("node", 8))
	c.catalog.SetSharedSteps(sharedSteps)
	site, spent := c.site(c.nodes[0]), 0
	for i := range podCount {
		budget := ample()
		c.shape(t, oneClaim(fleet.GPUs(1).Where(newLoopSelector(4, newUniqueSelector(i))))...).Fit(site, budget)
		spent += ample().Total - budget.Total
	}
	if limit := sharedSteps + podCount*creditPerLookup; spent < sharedSteps || spent > limit {
		t.Errorf("%d pods spent %d steps, want from %d to %d", podCount, spent, sharedSteps, limit)
	}
	ordinary := c.shape(t, oneClaim(fleet.GPUs(2).Where(newUniqueSelector(0)))...)
	if verdict := ordinary.Fit(site, ample()).Verdict; verdict != Fits {
		t.Errorf("an ordinary pod behind them got verdict %d, want Fits", verdict)
	}
}

func TestManyFieldsAreMergedWithoutChangingResults(t *testing.T) {
	for name, format := range map[string]string{
		"names":  "!has(device.attributes['gpu.nvidia.com'].absent%d)",
		"values": "device.attributes['gpu.nvidia.com'].uuid != 'uuid-%d'",
	} {
		machines := []fleet.Machine{fleet.H100("excluded", 1), fleet.H100("other", 1)}
		uuid := *machines[0].Slices[0].Spec.Devices[0].Attributes["uuid"].StringValue
		terms := []string{fmt.Sprintf("device.attributes['gpu.nvidia.com'].uuid != %q", uuid)}
		for i := range 2 * maxReadings {
			terms = append(terms, fmt.Sprintf(format, i))
		}
		c, request := clusterOf(machines...), fleet.GPUs(1).Where(strings.Join(terms, " && "))
		if count := len(c.shape(t, oneClaim(request)...).fields); count > maxReadings {
			t.Errorf("%s: the shape has %d fields, want at most %d", name, count, maxReadings)
		}
		if results := c.place(t, request); len(results) != 1 || results[0].Pool != "other" {
			t.Errorf("%s: got %v, want the GPU of node other", name, results)
		}
	}
}
