package allocator

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/structured"

	"gpusched.io/gpusched/internal/fleet"
)

func (c *cluster) front(t *testing.T) structured.Allocator {
	t.Helper()
	front, err := NewAllocator(t.Context(), defaultFeatures, allocatedState(c.held), c.classes, c.slices, nil)
	if err != nil {
		t.Fatal(err)
	}
	return front
}

// lists tells whether the newest slices have every device of an allocation.
func (c *cluster) lists(allocation *resourceapi.AllocationResult) bool {
	return !slices.ContainsFunc(c.usages, func(u *Usage) bool { return len(u.With(allocation).unknown) > 0 })
}

func TestNewAllocatorAnswersAsTheCatalogDoes(t *testing.T) {
	for seed := range uint64(500) {
		d, c := newDice(seed), &cluster{catalog: NewCatalog(), classes: randomClasses}
		c.nodes, c.slices = d.fleet()
		c.compile()
		for range 4 {
			if held := d.foreignHold(c.slices); c.lists(held) {
				c.hold(held)
			}
		}
		claims, front := d.claims(), c.front(t)
		results, errs := make([][]resourceapi.AllocationResult, len(c.nodes)), make([]error, len(c.nodes))
		var calls sync.WaitGroup
		for i, node := range c.nodes {
			calls.Go(func() { results[i], errs[i] = front.Allocate(t.Context(), node, claims) })
		}
		calls.Wait()
		for i, node := range c.nodes {
			if want := c.shape(t, claims...).Fit(c.site(node), ample()).Verdict; errs[i] != nil || (results[i] != nil) != (want == Fits) {
				t.Fatalf("seed %d, %s: got %v, %v, want verdict %d", seed, node.Name, results[i], errs[i], want)
			}
			var allocations []*resourceapi.AllocationResult
			for _, result := range results[i] {
				allocations = append(allocations, &result)
			}
			if err := c.audit(node, claims[:len(allocations)], allocations); err != nil {
				t.Fatalf("seed %d, %s: %v", seed, node.Name, err)
			}
		}
	}
}

func TestNewAllocatorStopsWithItsContext(t *testing.T) {
	c := clusterOf(fleet.H100("node", 1))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := c.front(t).Allocate(ended, c.nodes[0], oneClaim(fleet.GPUs(1))); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v after the context ended", err)
	}
}

func TestNewAllocatorFinishesALongSearch(t *testing.T) {
	c := clusterOf(rooted(numbers(0, 128), nil))
	var claims []*resourceapi.ResourceClaim
	for root := range 129 {
		claims = append(claims, oneClaim(notOnRoot(root))...)
	}
	if verdict := c.shape(t, claims...).Fit(c.site(c.nodes[0]), &Budget{Total: 1 << 30, PerSearch: lockedSteps}).Verdict; verdict != Undecided {
		t.Fatalf("verdict %d, want a search that outlasts the lock", verdict)
	}
	if results, err := c.front(t).Allocate(t.Context(), c.nodes[0], claims); err != nil || results != nil {
		t.Errorf("got %v, %v, want a refusal", results, err)
	}
}

func TestNewAllocatorKeepsNothingOfItsCallers(t *testing.T) {
	for range 2 {
		c, claims := clusterOf(fleet.H100("node", 1)), oneClaim(fleet.GPUs(1).Tolerating("kept"))
		c.classes[0].Spec.Config = make([]resourceapi.DeviceClassConfiguration, 1)
		results, err := c.front(t).Allocate(t.Context(), c.nodes[0], claims)
		if err != nil || len(results[0].Devices.Config) != 1 || results[0].Devices.Results[0].Tolerations[0].Key != "kept" {
			t.Fatalf("got %v, %v, want the class's config and the claim's toleration", results, err)
		}
		c.classes[0].Spec.Config = nil
		claims[0].Spec.Devices.Requests[0].Exactly.Tolerations[0].Key, results[0].Devices.Results[0].Tolerations[0].Key = "edited", "edited"
	}
}
