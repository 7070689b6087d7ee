package inventory

import (
	"context"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"gpusched.io/gpusched/pkg/claims"
)

// claim exists as long as there is such a ResourceClaim, a hold for it, or a goroutine that awaits it.
type claim struct {
	key claims.Key
	// api is the latest version that the watch delivered, or nil.
	api *resourceapi.ResourceClaim
	// charged is the allocation in api, as the pools know it.
	charged *resourceapi.AllocationResult
	holds   []*hold
	// updated is closed at the next event. awaiting counts those who listen.
	updated  chan struct{}
	awaiting int
}

// SetClaim adds or updates a ResourceClaim, whoever allocated it.
func (inv *Inventory) SetClaim(api *resourceapi.ResourceClaim) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	c := inv.claimNamed(claims.KeyOf(api))
	old := c.api
	if old != nil && old.UID != api.UID {
		// A relist shows a claim that was deleted and created again as an update.
		inv.clearClaim(c, old)
		old = nil
	}
	c.api = api
	owner := claims.ExtendedOwner(api)
	if old != nil && claims.ExtendedOwner(old) != owner {
		remove(inv.extendedClaims, claims.ExtendedOwner(old), c.key)
		inv.waiting.wakeUsersOf(c.key)
	}
	if owner != "" {
		insert(inv.extendedClaims, owner, c.key)
	}
	if !claims.SameDevices(c.charged, api.Status.Allocation) {
		inv.discharge(c.charged)
		c.charged = inv.adoptOrCharge(c, api.Status.Allocation)
		inv.waiting.wakeUsersOf(c.key)
	} else if old == nil || len(api.Status.ReservedFor) < len(old.Status.ReservedFor) {
		inv.waiting.wakeUsersOf(c.key)
	}
	inv.dropHolds(c, func(h *hold) bool { return h.settledBy(api) })
	inv.announce(c, api.ResourceVersion)
}

// adoptOrCharge takes over the hold that announced an allocation, so that its devices never look free in between.
func (inv *Inventory) adoptOrCharge(c *claim, allocation *resourceapi.AllocationResult) *resourceapi.AllocationResult {
	for i, h := range c.holds {
		if claims.SameDevices(h.allocation, allocation) && h.settledBy(c.api) {
			c.holds = slices.Delete(c.holds, i, i+1)
			return h.allocation
		}
	}
	inv.charge(allocation)
	return allocation
}

// RemoveClaim forgets a ResourceClaim and frees its devices.
func (inv *Inventory) RemoveClaim(api *resourceapi.ResourceClaim) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	c := inv.claimNamed(claims.KeyOf(api))
	inv.clearClaim(c, api)
	inv.announce(c, api.ResourceVersion)
}

func (inv *Inventory) clearClaim(c *claim, last *resourceapi.ResourceClaim) {
	inv.discharge(c.charged)
	if c.api != nil {
		// The update that deletes a claim can also change its owner, so last need not have the indexed one.
		remove(inv.extendedClaims, claims.ExtendedOwner(c.api), c.key)
	}
	c.api, c.charged = nil, nil
	inv.dropHolds(c, func(h *hold) bool { return h.claim == last.UID || h.claim == "" })
	inv.waiting.wakeUsersOf(c.key)
}

func (inv *Inventory) announce(c *claim, version string) {
	if claims.Newer(version, inv.newestClaim) {
		inv.newestClaim = version
	}
	if c.updated != nil {
		close(c.updated)
		c.updated = nil
	}
	inv.tidyClaim(c)
}

func (inv *Inventory) claimNamed(key claims.Key) *claim {
	if inv.claims[key] == nil {
		inv.claims[key] = &claim{key: key}
	}
	return inv.claims[key]
}

func (inv *Inventory) tidyClaim(c *claim) {
	if len(c.holds) == 0 {
		inv.doubtful.Delete(c.key)
		if c.api == nil && c.awaiting == 0 {
			delete(inv.claims, c.key)
		}
	}
}

// Claim returns the latest version of a claim that the inventory has seen, or nil.
func (inv *Inventory) Claim(key claims.Key) *resourceapi.ResourceClaim {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	return inv.claim(key)
}

func (inv *Inventory) claim(key claims.Key) *resourceapi.ResourceClaim {
	if c := inv.claims[key]; c != nil {
		return c.api
	}
	return nil
}

// Await implements claims.Ledger. It calls done with the lock held.
func (inv *Inventory) Await(ctx context.Context, key claims.Key, version string, done func(*resourceapi.ResourceClaim) bool) error {
	inv.mutex.Lock()
	c := inv.claimNamed(key)
	c.awaiting++
	defer func() {
		c.awaiting--
		inv.tidyClaim(c)
		inv.mutex.Unlock()
	}()
	for !inv.hasReached(c, version) || !done(c.api) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if c.updated == nil {
			c.updated = make(chan struct{})
		}
		updated := c.updated
		inv.mutex.Unlock()
		select {
		case <-updated:
		case <-ctx.Done():
		}
		inv.mutex.Lock()
	}
	return nil
}

// hasReached takes a claim that is absent, although later events have come, for deleted.
func (inv *Inventory) hasReached(c *claim, version string) bool {
	if c.api == nil {
		return !claims.Newer(version, inv.newestClaim)
	}
	return !claims.Newer(version, c.api.ResourceVersion)
}
