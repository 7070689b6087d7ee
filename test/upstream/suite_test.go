// Package upstream runs the cases of upstream's allocator suite on our allocator, beside upstream's experimental one.
package upstream

import (
	"context"
	"errors"
	"path"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/dynamic-resource-allocation/structured/internal"
	"k8s.io/dynamic-resource-allocation/structured/internal/allocatortesting"
	"k8s.io/dynamic-resource-allocation/structured/internal/experimental"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"gpusched.io/gpusched/pkg/allocator"
)

// intendedDifferences has the reason for each case in which the two allocators differ.
var intendedDifferences = map[string]string{
	"multi-host-resource-pool-complete-update-from-node-1-to-node-2":   olderGeneration,
	"multi-host-resource-pool-incomplete-update-from-node-1-to-node-2": olderGeneration,

	"list-attributes-distinct-constraint-backtrack-needs-remove": otherDevices,
	"prioritized-list-max-allocation-limit-request":              otherDevices,
	"exact-count-sum-exactly-fills-claim-limit":                  otherDevices,

	"partitionable-devices-device-counter-consumption-references-unknown-counter-set": "the device consumes no counter of the unknown set",
	"consumable-capacity-range-policy-overflow-aborts-not-skip":                       "an error rules out only its own device",
	"consumable-capacity-requests-are-not-modified":                                   "amounts are rounded up to 52 bits of the capacity",
}

const (
	olderGeneration = "a newer generation of a pool supersedes the older one on every node"
	otherDevices    = "both allocate, and choose different devices"
)

// comparingAllocator gives the suite upstream's result, and fails the test if ours differs.
type comparingAllocator struct {
	*experimental.Allocator
	t               *testing.T
	ours, reference structured.Allocator
}

func (c comparingAllocator) Allocate(ctx context.Context, node *v1.Node, claims []*resourceapi.ResourceClaim) ([]resourceapi.AllocationResult, error) {
	// An error means that the pod stays pending, as no result does. The texts are each allocator's own.
	expected, expectedErr := c.reference.Allocate(ctx, node, claims)
	got, err := c.ours.Allocate(ctx, node, claims)
	diff := cmp.Diff(expected, got, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(resourceapi.DeviceRequestAllocationResult{}, "ShareID"),
		cmpopts.SortSlices(func(a, b resourceapi.DeviceRequestAllocationResult) bool {
			return a.Request+a.Device < b.Request+b.Device
		}))
	if reason, isIntended := intendedDifferences[path.Base(c.t.Name())]; isIntended && diff == "" {
		c.t.Errorf("the results agree, but the case is listed as different: %s", reason)
	} else if !isIntended && diff != "" || reason == otherDevices && len(got) != len(expected) {
		c.t.Errorf("upstream's error is %v, ours is %v; results (-upstream +ours):\n%s", expectedErr, err, diff)
	}
	return c.Allocator.Allocate(ctx, node, claims)
}

// The suite checks that neither allocator modifies its input.
func TestAgreesWithUpstream(t *testing.T) {
	allocatortesting.TestAllocator(t, experimental.SupportedFeatures, func(
		ctx context.Context, features structured.Features, allocated structured.AllocatedState,
		classes structured.DeviceClassLister, slices []*resourceapi.ResourceSlice, expressions *cel.Cache,
	) (internal.Allocator, error) {
		c := comparingAllocator{t: klog.FromContext(ctx).GetSink().(ktesting.Underlier).GetUnderlying().(*testing.T)}
		// Our allocator has no feature gates: an API server drops the fields of a disabled feature.
		allFeatures := cel.NewCache(1, cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})
		var errs [3]error
		c.Allocator, errs[0] = experimental.NewAllocator(ctx, features, allocated, classes, slices, expressions)
		c.reference, errs[1] = experimental.NewAllocator(ctx, experimental.SupportedFeatures, allocated, classes, slices, allFeatures)
		c.ours, errs[2] = allocator.NewAllocator(ctx, experimental.SupportedFeatures, allocated, classes, slices, allFeatures)
		return c, errors.Join(errs[:]...)
	})
}
