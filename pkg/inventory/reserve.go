package inventory

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/claims"
)

// Reservation is a pod's place on a node, held in memory until the API shows it.
type Reservation struct {
	Pod    *v1.Pod
	Node   string
	Grants []claims.Grant
	// Extended is what the pod's status must say about its extended resources.
	Extended *v1.PodExtendedResourceClaimStatus
	// NodeResources is what it must say about its devices' use of the node's own resources.
	NodeResources []v1.NodeAllocatableResourceClaimStatus

	requests Resources
}

// Reserve chooses devices on a node and holds them. It fails if things have changed since the node was judged.
func (inv *Inventory) Reserve(need *Need, nodeName string) (*Reservation, error) {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	r, err := inv.choose(need, nodeName)
	if err != nil {
		return nil, err
	}
	inv.guardResources(need.Resources)
	for i, grant := range r.Grants {
		inv.guardDrivers(grant.Allocation)
		c := inv.claimNamed(claims.KeyOf(grant.Claim))
		if i >= len(need.Pinned) {
			inv.addHold(c, &hold{allocation: grant.Allocation, claim: grant.Claim.UID, pods: sets.New(need.Pod.UID)})
		} else if h := c.reservation(); h != nil {
			r.Grants[i].Allocation = h.allocation
			h.pods.Insert(need.Pod.UID)
		}
	}
	if t := inv.pods[need.Pod.UID]; t == nil || !t.bound {
		inv.moveIn(&tenant{pod: need.Pod, requests: r.requests}, nodeName)
	}
	inv.waiting.leave(need.Pod.UID)
	return r, nil
}

func (inv *Inventory) choose(need *Need, nodeName string) (*Reservation, error) {
	r := &Reservation{Pod: need.Pod, Node: nodeName, Grants: slices.Clone(need.Pinned), requests: need.Resources}
	if !need.WantsDevices() {
		return r, nil
	}
	if err := inv.checkClaimsUnchanged(need); err != nil {
		return nil, err
	}
	n := inv.nodes[nodeName]
	if n == nil || n.api == nil || need.pinnedAwayFrom(n.api) {
		return nil, fmt.Errorf("node %s is gone or has changed", nodeName)
	}
	p := inv.planFor(need, n)
	if p.err != nil {
		return nil, p.err
	}
	allocations, fits := inv.allocate(need, inv.roomOf(n), p)
	if !fits {
		return nil, fmt.Errorf("the devices on node %s were taken in the meantime", nodeName)
	}
	f, err := inv.computeFootprint(need, n, p, allocations)
	r.Grants, r.Extended = append(r.Grants, p.listGrants(allocations)...), p.getExtendedStatus(need)
	r.requests, r.NodeResources = f.Resources, f.statuses
	return r, err
}

// allocate builds the allocations that judge had in mind.
func (inv *Inventory) allocate(need *Need, n room, p *plan) ([]*resourceapi.AllocationResult, bool) {
	var s *standing
	if inv.hardwareOf(n.node).hasGPUs() {
		s = inv.standingOf(n)
	}
	budget := attemptBudget
	o := inv.consider(need, n, &budget)
	if o.verdict() != allocator.Fits {
		return nil, false
	}
	// Other devices could take other node resources than those that were checked.
	if s != nil && !inv.hardwareOf(n.node).hasNodeResources {
		if _, better := inv.appraise(need, n, s, o.Outline); len(better) > 0 {
			if allocations, verdict := p.shape.Allocate(steer(o.site, better), n.name, p.claims, &budget); verdict == allocator.Fits {
				return allocations, true
			}
		}
	}
	allocations, verdict := p.shape.Allocate(o.site, n.name, p.claims, &budget)
	return allocations, verdict == allocator.Fits
}

func (inv *Inventory) checkClaimsUnchanged(need *Need) error {
	expected := slices.Clone(need.Pinned)
	for _, api := range need.Unallocated {
		expected = append(expected, claims.Grant{Claim: api})
	}
	for _, grant := range expected {
		c := inv.claims[claims.KeyOf(grant.Claim)]
		if c == nil || c.api == nil || c.api.UID != grant.Claim.UID || !claims.SameDevices(c.allocation(), grant.Allocation) {
			return fmt.Errorf("claim %s changed in the meantime", grant.Claim.Name)
		}
	}
	return nil
}

// Unreserve gives up what a reservation still holds in memory.
func (inv *Inventory) Unreserve(r *Reservation) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	for _, grant := range r.Grants {
		c := inv.claims[claims.KeyOf(grant.Claim)]
		if h := c.reservation(); h != nil {
			h.pods.Delete(r.Pod.UID)
			inv.dropHolds(c, func(h *hold) bool { return h.settledBy(c.api) })
			inv.tidyClaim(c)
		}
	}
	if t := inv.pods[r.Pod.UID]; t != nil && !t.bound {
		inv.moveOut(t)
	}
}

// Confirm checks that a reservation is still good: its node and devices exist, and no other claim holds them.
func (inv *Inventory) Confirm(r *Reservation) error {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	if n := inv.nodes[r.Node]; len(r.Grants) > 0 && (n == nil || n.api == nil) {
		return fmt.Errorf("node %s was deleted", r.Node)
	}
	for _, grant := range r.Grants {
		if err := inv.confirm(r.Pod, grant); err != nil {
			return fmt.Errorf("claim %s: %w", grant.Claim.Name, err)
		}
	}
	return nil
}

func (inv *Inventory) confirm(pod *v1.Pod, grant claims.Grant) error {
	c := inv.claims[claims.KeyOf(grant.Claim)]
	if !claims.SameDevices(c.allocation(), grant.Allocation) {
		return errors.New("it was deleted or reallocated")
	}
	for _, result := range grant.Allocation.Devices.Results {
		if p := inv.pools[allocator.PoolID{Driver: result.Driver, Name: result.Pool}]; p != nil {
			if err := p.usage.Pool.Admits(&result); err != nil {
				return err
			}
		}
	}
	if c.api != nil && inv.servesBoundPod(c, pod) {
		// Giving way would free nothing.
		return nil
	}
	for _, p := range inv.poolsOf(grant.Allocation) {
		if err := p.usage.Overdrawn(grant.Allocation); err != nil {
			return err
		}
	}
	// An allocation that was there before, such as an outside controller's, need not be in any slice.
	if grant.Claim.Status.Allocation != nil {
		return nil
	}
	for _, result := range grant.Allocation.Devices.Results {
		if p := inv.pools[allocator.PoolID{Driver: result.Driver, Name: result.Pool}]; p == nil || p.usage.Pool.Withdrawn(result.Device) {
			return fmt.Errorf("device %s/%s/%s is no longer published", result.Driver, result.Pool, result.Device)
		}
	}
	return nil
}

// IsBound tells whether the inventory counts the pod with the given UID as bound to a node.
func (inv *Inventory) IsBound(uid types.UID) bool {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	t := inv.pods[uid]
	return t != nil && t.bound
}

func (inv *Inventory) servesBoundPod(c *claim, other *v1.Pod) bool {
	for _, user := range c.api.Status.ReservedFor {
		if t := inv.pods[user.UID]; t != nil && t.bound && user.UID != other.UID {
			return true
		}
	}
	return false
}
