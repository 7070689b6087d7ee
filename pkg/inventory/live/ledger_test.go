package live

import (
	"context"
	"errors"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/client-go/tools/cache"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
)

func TestRelistDeliversAnEarlierAllocationLater(t *testing.T) {
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{}, &resourceapi.ResourceClaim{}, 0, cache.Indexers{})
	ledger, err := newOrderedLedger(inventory.New(), informer)
	if err != nil {
		t.Fatal(err)
	}
	listed := func(name, version string) *resourceapi.ResourceClaim {
		claim := fleet.Claim(name, fleet.GPUs(1))
		claim.ResourceVersion, claim.Status.Allocation = version, &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{
			Results: []resourceapi.DeviceRequestAllocationResult{{Driver: fleet.NVIDIADriver, Pool: "node", Device: "gpu-0"}},
		}}
		if err := informer.GetStore().Add(claim); err != nil {
			t.Fatal(err)
		}
		return claim
	}
	ours, theirs := listed("a-ours", "11"), listed("z-theirs", "10")
	// With a context that has ended, Await tells whether it would have to wait.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	await := func() error {
		return ledger.Await(ended, claims.KeyOf(ours), ours.ResourceVersion, func(*resourceapi.ResourceClaim) bool { return true })
	}
	ledger.SetClaim(ours)
	if err := await(); !errors.Is(err, context.Canceled) {
		t.Errorf("with the earlier claim still to come, got %v, want a wait", err)
	}
	ledger.SetClaim(theirs)
	if err := await(); err != nil {
		t.Error(err)
	}
}
