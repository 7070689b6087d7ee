package inventory

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/claims"
)

// maxEarmarkChecks bounds the work that goes into a message.
const maxEarmarkChecks = 16

// earmark keeps a placement for a pod that is not reserved yet. It is charged on top of
// whatever still holds the same devices, so they never look free to anyone else.
type earmark struct {
	*Placement
	node *node
	// owner names the pod or its gang, for messages.
	owner string
	// charged is false while the pod's own attempt is under way.
	charged bool
}

// Outlook says how an earmark stands, from worst to best.
type Outlook uint8

const (
	// Unmarked means that the pod has no earmark, or has lost it to a pod of higher priority.
	Unmarked Outlook = iota
	// Blocked means that the pod will not fit even when all that is leaving has left.
	Blocked
	// Draining means that it will.
	Draining
	// Ripe means that the pod fits now.
	Ripe
)

// Earmark keeps room for pods until they are reserved, bound, deleted or unmarked.
// It ends the earmarks that the placements were chosen in spite of.
func (inv *Inventory) Earmark(owner string, placements ...*Placement) {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	room := &inv.waiting
	for _, placement := range placements {
		n := inv.nodes[placement.Node]
		if n == nil || room.deleted.Contains(placement.Need.Pod.UID) {
			continue
		}
		room.unmark(placement.Need.Pod.UID)
		for other := range room.earmarksOn[n] {
			if pod := other.Need.Pod; placement.overrides.Covers(pod) {
				room.unmark(pod.UID)
				room.wakePod(pod.UID)
			}
		}
		inv.dischargeEnded()
		for _, grant := range placement.grants {
			inv.guardDrivers(grant.Allocation)
		}
		e := &earmark{Placement: placement, node: n, owner: owner}
		room.earmarks[placement.Need.Pod.UID] = e
		insert(room.earmarksOn, n, e)
		inv.setCharged(e, true)
	}
}

// DeleteNominations frees the capacity that is nominated for the pods, and tells whether there was any.
func (inv *Inventory) DeleteNominations(uids ...types.UID) bool {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	count := len(inv.waiting.earmarks)
	for _, uid := range uids {
		inv.waiting.unmark(uid)
	}
	inv.dischargeEnded()
	return len(inv.waiting.earmarks) < count
}

// unmark leaves the discharge to the next holder of the inventory that asks for it.
func (room *waitingRoom) unmark(uid types.UID) {
	if e := room.earmarks[uid]; e != nil {
		delete(room.earmarks, uid)
		room.ended = append(room.ended, e)
		room.signal()
	}
}

func (inv *Inventory) dischargeEnded() {
	room := &inv.waiting
	for _, e := range room.ended {
		remove(room.earmarksOn, e.node, e)
		inv.setCharged(e, false)
		inv.forNodesOf(e, inv.gained)
	}
	room.ended = nil
}

// setCharged wakes nobody. A claim that several pods share is charged once, and lifted with the first of them.
func (inv *Inventory) setCharged(e *earmark, charged bool) {
	if e.charged == charged {
		return
	}
	e.charged = charged
	if charged {
		e.node.requested.add(e.requests, 1)
	} else {
		e.node.requested.add(e.requests, -1)
	}
	for _, grant := range e.grants {
		for _, p := range inv.poolsOf(grant.Allocation) {
			p.setHeld(grant.Allocation, charged)
		}
	}
	inv.forNodesOf(e, func(n *node) {
		n.lacks = n.lacks[:0]
		inv.changed(n)
	})
}

func (inv *Inventory) forNodesOf(e *earmark, visit func(*node)) {
	if inv.nodes[e.node.name] == e.node {
		visit(e.node)
	}
	for _, grant := range e.grants {
		for _, p := range inv.poolsOf(grant.Allocation) {
			if len(p.slices) == 0 {
				inv.markStale(p)
			}
			for n := range p.nodes {
				visit(n)
			}
		}
	}
}

// Redeem opens a pod's earmark to it, if it is ripe. Pods are scheduled one at a time, so nobody
// else can use the opening. It is closed by a refusal or the next attempt. Attempt redeems too.
func (inv *Inventory) Redeem(uid types.UID) {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	inv.redeem(uid)
}

func (inv *Inventory) redeem(uid types.UID) {
	inv.closeRedeemed()
	if e := inv.waiting.earmarks[uid]; e != nil && inv.fitsEarmark(e, inv.Overlay(AsIs)) {
		inv.setCharged(e, false)
		inv.waiting.redeemed = e
	}
}

func (inv *Inventory) closeRedeemed() {
	inv.dischargeEnded()
	if e := inv.waiting.redeemed; e != nil && inv.waiting.earmarks[e.Need.Pod.UID] == e {
		inv.setCharged(e, true)
	}
	inv.waiting.redeemed = nil
}

func (inv *Inventory) fitsEarmark(e *earmark, o *Overlay) bool {
	need := e.Need
	if slices.ContainsFunc(need.Unallocated, func(api *resourceapi.ResourceClaim) bool { return inv.claims[claims.KeyOf(api)].allocation() != nil }) {
		// A pod that shares the claim has been reserved since. An error leaves no need, which fits nowhere.
		need, _ = inv.need(need.Pod)
	}
	o.lifted = e
	return o.judge(need, inv.nodes[e.Node], nil).Usable()
}

// Outlook returns the worst outlook of the pods' earmarks.
func (inv *Inventory) Outlook(uids ...types.UID) Outlook {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	inv.dischargeEnded()
	worst, now, later := Ripe, inv.Overlay(AsIs), inv.Overlay(AsIs).Anticipate(Everybody)
	for _, uid := range uids {
		e := inv.waiting.earmarks[uid]
		if e == nil {
			return Unmarked
		} else if inv.fitsEarmark(e, now) {
			continue
		}
		if later.distant == nil && !inv.fitsEarmark(e, later) {
			later.findDistant(AsIs)
		}
		if worst = min(worst, Draining); !inv.fitsEarmark(e, later) {
			worst = Blocked
		}
	}
	return worst
}

// HasEarmarks tells whether room is kept for any pod.
func (inv *Inventory) HasEarmarks() bool {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	return len(inv.waiting.earmarks) > 0
}

// LikelyToPreempt tells whether a pod of the same kind and priority has just preempted, and others are left to evict.
func (inv *Inventory) LikelyToPreempt(need *Need) bool {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	below := Below(need.Pod)
	for _, e := range inv.waiting.earmarks {
		if e.overrides == below && e.Need.key == need.key {
			return inv.hasAnythingIn(Clearance{Pods: below, Earmarks: Nobody})
		}
	}
	return false
}

// KeptFor names the owner of an earmark without which the pod would fit, if one is easily found.
// It counts terminating pods and their claims as gone: their removal does not wake the pod to update its message.
func (inv *Inventory) KeptFor(need *Need) string {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	o, checks := inv.Overlay(Clearance{Pods: Nobody, Earmarks: Everybody}).Anticipate(Everybody), 0
	for uid, e := range inv.waiting.earmarks {
		if e.node.api == nil || !need.eligible(e.node.api) {
			continue
		}
		if checks++; checks > maxEarmarkChecks {
			break
		}
		if uid != need.Pod.UID && o.judge(need, inv.nodes[e.Node], nil).Usable() {
			return e.owner
		}
	}
	return ""
}

// HasAnythingIn tells whether the clearance would remove anything.
func (inv *Inventory) HasAnythingIn(c Clearance) bool {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	return inv.hasAnythingIn(c)
}

func (inv *Inventory) hasAnythingIn(c Clearance) bool {
	for priority := range inv.priorities {
		if Ceiling(priority) < c.Pods {
			return true
		}
	}
	for _, e := range inv.waiting.earmarks {
		if c.Earmarks.Covers(e.Need.Pod) {
			return true
		}
	}
	return false
}
