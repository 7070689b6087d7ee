package inventory

import (
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/claims"
)

// Write is another writer's request to allocate a claim.
type Write struct {
	Key claims.Key
	UID types.UID
	// Against is the resource version that the write would replace.
	Against    string
	Allocation *resourceapi.AllocationResult
	DryRun     bool
}

// Admit checks a write against everything held, and holds its devices until it has committed or no longer can.
func (inv *Inventory) Admit(w Write) error {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	c := inv.claimNamed(w.Key)
	defer inv.tidyClaim(c)
	if c.api != nil && claims.Newer(c.api.ResourceVersion, w.Against) {
		// The write will lose to the newer version, and come here again if it is retried.
		return nil
	}
	// The claim ends up with one allocation at most, so its others are no rivals.
	var own []*resourceapi.AllocationResult
	if c.charged != nil {
		own = append(own, c.charged)
	}
	for _, h := range c.holds {
		own = append(own, h.allocation)
	}
	inv.dischargeEnded()
	// The nomination of the pod that is being scheduled is not charged, but is open to that pod alone.
	if e := inv.waiting.redeemed; e != nil && inv.waiting.earmarks[e.Need.Pod.UID] == e {
		inv.setCharged(e, true)
		defer inv.setCharged(e, false)
	}
	for _, p := range inv.poolsOf(w.Allocation) {
		if len(p.slices) == 0 {
			// Compiling forgets the pool again if nothing comes to be held in it.
			inv.markStale(p)
		}
		others := p.usage.Without(own...)
		if others.Pool.Incomplete() && others.InUse() {
			return fmt.Errorf("pool %s is being republished, so its counters cannot be checked", p.id)
		}
		if err := others.With(w.Allocation).Overdrawn(w.Allocation); err != nil {
			return err
		}
	}
	if w.DryRun {
		return nil
	}
	at := slices.IndexFunc(c.holds, func(h *hold) bool {
		return !h.isOurs() && h.version == w.Against && claims.SameDevices(h.allocation, w.Allocation)
	})
	if at < 0 {
		at = len(c.holds)
		inv.addHold(c, &hold{allocation: w.Allocation, claim: w.UID})
	}
	inv.doubt(c.key, c.holds[at], w.Against)
	return nil
}

// GetNodeName returns the node that one of an allocation's devices belongs to, or the empty string.
func (inv *Inventory) GetNodeName(allocation *resourceapi.AllocationResult) string {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	return inv.soleNodeOf(allocation)
}
