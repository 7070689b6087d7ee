package inventory

import (
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/claims"
)

// CommitWindow is how long the API server may work on a write, and so how long after it was sent it can still commit.
const CommitWindow = 34 * time.Second

// hold keeps devices for an allocation that the watch has not delivered yet. It
// lasts while a pod counts on it, or while a write of it may still commit.
type hold struct {
	allocation *resourceapi.AllocationResult
	// claim is empty if the claim is still to be created.
	claim types.UID
	// pods is nil for another writer's allocation, which the guard admitted.
	pods sets.Set[types.UID]
	// version is that of the claim which a write was sent against, or empty.
	// The write cannot commit once the claim has a newer one, nor after the deadline.
	version  string
	deadline time.Time
}

func (h *hold) isOurs() bool { return h.pods != nil }

// settledBy tells whether the hold can go, now that the claim is as given.
func (h *hold) settledBy(latest *resourceapi.ResourceClaim) bool {
	if len(h.pods) > 0 {
		return latest != nil && latest.Status.Allocation != nil
	}
	return h.version == "" || latest != nil && claims.Newer(latest.ResourceVersion, h.version)
}

func (inv *Inventory) addHold(c *claim, h *hold) {
	c.holds = append(c.holds, h)
	inv.charge(h.allocation)
}

func (inv *Inventory) dropHolds(c *claim, ended func(*hold) bool) {
	c.holds = slices.DeleteFunc(c.holds, func(h *hold) bool {
		if !ended(h) {
			return false
		}
		inv.discharge(h.allocation)
		inv.waiting.wakeUsersOf(c.key)
		return true
	})
}

// reservation returns this scheduler's hold for the claim, or nil. The claim may be nil too.
func (c *claim) reservation() *hold {
	if c != nil {
		if i := slices.IndexFunc(c.holds, (*hold).isOurs); i >= 0 {
			return c.holds[i]
		}
	}
	return nil
}

// allocation returns what the claim has, or is about to get from this scheduler.
func (c *claim) allocation() *resourceapi.AllocationResult {
	if h := c.reservation(); h != nil {
		return h.allocation
	}
	if c == nil || c.api == nil {
		return nil
	}
	return c.api.Status.Allocation
}

// Holding implements claims.Ledger.
func (inv *Inventory) Holding(key claims.Key, allocation *resourceapi.AllocationResult) (*resourceapi.ResourceClaim, bool) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	h := inv.claims[key].reservation()
	return inv.claim(key), h != nil && h.allocation == allocation
}

// Doubt implements claims.Ledger.
func (inv *Inventory) Doubt(key claims.Key, allocation *resourceapi.AllocationResult, version string) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	if h := inv.claims[key].reservation(); h != nil && h.allocation == allocation {
		inv.doubt(key, h, version)
	}
}

func (inv *Inventory) doubt(key claims.Key, h *hold, version string) {
	h.version, h.deadline = version, time.Now().Add(CommitWindow)
	inv.doubtful.Insert(key)
}

// Overdue lists the claims with a hold whose write can no longer commit.
func (inv *Inventory) Overdue(now time.Time) []claims.Key {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	var keys []claims.Key
	for key := range inv.doubtful {
		if slices.ContainsFunc(inv.claims[key].holds, func(h *hold) bool { return h.overdue(now) }) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (h *hold) overdue(now time.Time) bool { return len(h.pods) == 0 && now.After(h.deadline) }

// Lapse drops the holds that were overdue at the given time and that a later read
// of the claim, nil if it is gone, shows to be unused. Time alone proves nothing:
// the write may have committed while the watch was stalled.
func (inv *Inventory) Lapse(key claims.Key, now time.Time, live *resourceapi.ResourceClaim) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	c := inv.claimNamed(key)
	inv.dropHolds(c, func(h *hold) bool {
		return h.overdue(now) && (live == nil || !claims.SameDevices(live.Status.Allocation, h.allocation))
	})
	inv.tidyClaim(c)
}
