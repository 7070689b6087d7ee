package live

import (
	"context"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/client-go/tools/cache"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
)

const poolIndex = "gpusched.io/pool"

// orderedLedger makes "the watch has delivered this write" mean that every earlier
// allocation in its pools is delivered too. A watch keeps that order, but a relist
// does not. It does fill the informer's store first, so the store tells what is to come.
type orderedLedger struct {
	*inventory.Inventory
	store cache.Indexer
}

func newOrderedLedger(inv *inventory.Inventory, informer cache.SharedIndexInformer) (orderedLedger, error) {
	index := func(object any) ([]string, error) { return poolsOf(object.(*resourceapi.ResourceClaim)), nil }
	return orderedLedger{inv, informer.GetIndexer()}, informer.AddIndexers(cache.Indexers{poolIndex: index})
}

func poolsOf(claim *resourceapi.ResourceClaim) []string {
	if claim == nil || claim.Status.Allocation == nil {
		return nil
	}
	var pools []string
	for _, result := range claim.Status.Allocation.Devices.Results {
		if pool := result.Driver + "/" + result.Pool; !slices.Contains(pools, pool) {
			pools = append(pools, pool)
		}
	}
	return pools
}

// Await implements claims.Ledger.
func (l orderedLedger) Await(ctx context.Context, key claims.Key, version string, done func(*resourceapi.ResourceClaim) bool) error {
	if err := l.Inventory.Await(ctx, key, version, done); err != nil || version == "" {
		return err
	}
	for _, pool := range poolsOf(l.Claim(key)) {
		neighbours, err := l.store.ByIndex(poolIndex, pool)
		if err != nil {
			return err
		}
		for _, neighbour := range neighbours {
			if err := l.awaitDelivery(ctx, neighbour.(*resourceapi.ResourceClaim)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l orderedLedger) awaitDelivery(ctx context.Context, stored *resourceapi.ResourceClaim) error {
	return l.Inventory.Await(ctx, claims.KeyOf(stored), "", func(seen *resourceapi.ResourceClaim) bool {
		if seen != nil {
			return !claims.Newer(stored.ResourceVersion, seen.ResourceVersion)
		}
		_, exists, err := l.store.Get(stored)
		return err == nil && !exists
	})
}
