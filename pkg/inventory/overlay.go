package inventory

import (
	"maps"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/claims"
)

// overlayBudget is larger than an attempt's, because nothing searches on where an overlay gives up.
var overlayBudget = allocator.Budget{Total: 4 * attemptBudget.Total, PerSearch: 8 * attemptBudget.PerSearch}

// Ceiling selects the priorities below it.
type Ceiling int64

// The ceilings that select no priority and every priority.
const (
	Nobody    Ceiling = math.MinInt32
	Everybody Ceiling = math.MaxInt32 + 1
)

// Below selects the priorities that a pod outranks.
func Below(pod *v1.Pod) Ceiling { return Ceiling(corehelpers.PodPriority(pod)) }

// Covers tells whether the pod's priority is below the ceiling.
func (c Ceiling) Covers(pod *v1.Pod) bool { return Below(pod) < c }

// Clearance is what to imagine gone from every node.
type Clearance struct{ Pods, Earmarks Ceiling }

// AsIs clears nothing.
var AsIs = Clearance{Pods: Nobody, Earmarks: Nobody}

// Removes tells whether the pod is among those imagined gone. A node's own agents stay for as long as the node does.
func (c Clearance) Removes(pod *v1.Pod) bool {
	return c.Pods.Covers(pod) && (c.Pods != Everybody || !slices.ContainsFunc(pod.OwnerReferences, tiesToNode))
}

// Overlay is the fleet as it would be if some pods left and others came. It records only
// the difference, so it follows the inventory and never changes it. It is for one goroutine.
type Overlay struct {
	inv     *Inventory
	cleared Clearance
	// leaving selects the terminating pods to take for gone. Unless it is Nobody, so are claims that have lost their users.
	leaving Ceiling
	evicted sets.Set[types.UID]
	// lifted is one more earmark to leave out, or nil.
	lifted *earmark
	// distant is nil until Afar has listed, by pool, the claims that may be freed from other nodes.
	distant map[*pool][]claims.Key
	// vacated stands in for the usage of some pools, so that it is not worked out again for each node.
	vacated map[*pool]*allocator.Usage

	placed  map[string][]*Placement
	taken   map[*pool][]*resourceapi.AllocationResult
	granted map[claims.Key]*resourceapi.AllocationResult
	// adapted remembers the needs that share a granted claim, until the next grant.
	adapted map[*Need]*Need

	budget allocator.Budget
}

// Placement is a pod on a node, with the devices that it would get there.
type Placement struct {
	Need *Need
	Node string

	// grants has the claims that would be allocated for this pod, or for one placed before it.
	grants []claims.Grant
	// requests is what the pod takes from the node's allocatable resources.
	requests Resources
	// overrides selects the earmarks that were left out in choosing it.
	overrides Ceiling
}

// Overlay starts from the fleet as it is, less what is cleared.
func (inv *Inventory) Overlay(cleared Clearance) *Overlay {
	return &Overlay{inv: inv, cleared: cleared, leaving: Nobody, budget: overlayBudget}
}

// Evict takes a pod away. A claim is freed when all its users are.
func (o *Overlay) Evict(uid types.UID) {
	if o.evicted == nil {
		o.evicted = sets.New[types.UID]()
	}
	o.evicted.Insert(uid)
}

// Absence names further pods to take away for one question. Nil names none. It must not call the inventory.
type Absence func(types.UID) bool

// Fit judges one node.
func (o *Overlay) Fit(need *Need, nodeName string, absent Absence) Fit {
	o.inv.lockSettled()
	defer o.inv.mutex.Unlock()
	return o.judge(o.adapt(need), o.inv.nodes[nodeName], absent)
}

func (o *Overlay) judge(need *Need, n *node, absent Absence) Fit {
	if need == nil || n == nil || o.sharesMappedClaim(need) {
		return Fit{}
	}
	own := need.budget
	need.budget = o.budget
	fit := o.inv.judge(need, o.roomOf(n, need, absent))
	o.budget, need.budget = need.budget, own
	return fit
}

// Choose picks the pod's devices on a node. It returns nil if the pod does not fit there.
func (o *Overlay) Choose(need *Need, nodeName string, absent Absence) *Placement {
	o.inv.lockSettled()
	defer o.inv.mutex.Unlock()
	n, adapted := o.inv.nodes[nodeName], o.adapt(need)
	if !o.judge(adapted, n, absent).Usable() {
		return nil
	}
	p := o.inv.planFor(adapted, n)
	allocations, fits := o.inv.allocate(adapted, o.roomOf(n, adapted, absent), p)
	if !fits {
		return nil
	}
	f, err := o.inv.computeFootprint(adapted, n, p, allocations)
	if err != nil {
		return nil
	}
	placement := &Placement{Need: need, Node: nodeName, requests: f.Resources, overrides: o.cleared.Earmarks}
	placement.grants = slices.DeleteFunc(slices.Clone(adapted.Pinned), func(g claims.Grant) bool { return !o.hasGranted(g.Claim) })
	placement.grants = append(placement.grants, p.listGrants(allocations)...)
	return placement
}

// Add puts a chosen pod on its node.
func (o *Overlay) Add(placement *Placement) {
	o.inv.mutex.Lock()
	defer o.inv.mutex.Unlock()
	if o.placed == nil {
		o.placed, o.taken, o.granted = map[string][]*Placement{}, map[*pool][]*resourceapi.AllocationResult{}, map[claims.Key]*resourceapi.AllocationResult{}
	}
	o.placed[placement.Node] = append(o.placed[placement.Node], placement)
	for _, grant := range placement.grants {
		if o.hasGranted(grant.Claim) {
			continue
		}
		o.granted[claims.KeyOf(grant.Claim)], o.adapted = grant.Allocation, nil
		for _, p := range o.inv.poolsOf(grant.Allocation) {
			o.taken[p] = append(o.taken[p], grant.Allocation)
		}
	}
}

func (o *Overlay) hasGranted(api *resourceapi.ResourceClaim) bool {
	return o.granted[claims.KeyOf(api)] != nil
}

// adapt pins a pod to the claims that it shares with pods placed before it. It returns nil if a class has gone since.
func (o *Overlay) adapt(need *Need) *Need {
	if !slices.ContainsFunc(need.Unallocated, o.hasGranted) {
		return need
	}
	if adapted := o.adapted[need]; adapted != nil {
		return adapted
	}
	adapted, err := o.inv.needWith(need.Pod, slices.DeleteFunc(need.Claims(), o.hasGranted))
	if err != nil {
		return nil
	}
	for _, api := range need.Unallocated {
		if o.hasGranted(api) {
			adapted.pin(api, o.granted[claims.KeyOf(api)])
		}
	}
	if o.adapted == nil {
		o.adapted = map[*Need]*Need{}
	}
	o.adapted[need] = adapted
	return adapted
}

// Claims lists the claims in the pod's spec, for NeedWith.
func (need *Need) Claims() []*resourceapi.ResourceClaim {
	all := slices.Concat(need.Unallocated, need.Delegated)
	for _, grant := range need.Pinned {
		if claims.ExtendedOwner(grant.Claim) == "" {
			all = append(all, grant.Claim)
		}
	}
	return all
}

// roomOf is valid as long as the inventory's. What the pod's own claims hold is never freed.
func (o *Overlay) roomOf(n *node, need *Need, absent Absence) room {
	r := o.inv.roomOf(n)
	r.requested.Extended = maps.Clone(r.requested.Extended)
	var freed []*resourceapi.AllocationResult
	for t := range n.tenants {
		if o.isGone(t, absent) {
			r.requested.add(t.requests, -1)
			freed = o.appendFreed(freed, claimsUsedBy(t.pod), absent)
		}
	}
	for d := range o.inv.waiting.departuresFrom[n.name] {
		if o.leaving != Nobody && o.inv.pods[d.uid] == nil {
			freed = o.appendFreed(freed, d.claims, absent)
		}
	}
	for e := range o.inv.waiting.earmarksOn[n] {
		if e.charged && (e == o.lifted || o.cleared.Earmarks.Covers(e.Need.Pod)) {
			r.requested.add(e.requests, -1)
			for _, grant := range e.grants {
				freed = append(freed, grant.Allocation)
			}
		}
	}
	for _, placement := range o.placed[n.name] {
		r.requested.add(placement.requests, 1)
	}
	for i, l := range n.links {
		freed = o.appendFreed(freed, o.distant[l.pool], absent)
		if usage := o.vacated[l.pool]; usage != nil {
			r.site[i].Usage = usage
		} else if released := releasedIn(l.pool, need, freed); len(released) > 0 {
			r.site[i].Usage = r.site[i].Usage.Without(released...)
		}
		if taken := o.taken[l.pool]; len(taken) > 0 {
			r.site[i].Usage = r.site[i].Usage.With(taken...)
		}
	}
	return r
}

func releasedIn(p *pool, need *Need, freed []*resourceapi.AllocationResult) (released []*resourceapi.AllocationResult) {
	for _, allocation := range freed {
		pinned := func(g claims.Grant) bool { return claims.SameDevices(g.Allocation, allocation) }
		if p.held.Has(allocation) && !slices.Contains(released, allocation) && !slices.ContainsFunc(need.Pinned, pinned) {
			released = append(released, allocation)
		}
	}
	return released
}

func (o *Overlay) isGone(t *tenant, absent Absence) bool {
	return absent != nil && absent(t.pod.UID) || o.cleared.Removes(t.pod) || o.evicted.Has(t.pod.UID) ||
		o.leaving.Covers(t.pod) && t.terminatesOnTime()
}

// appendFreed adds the allocations of those claims that would be left without a user.
func (o *Overlay) appendFreed(freed []*resourceapi.AllocationResult, keys []claims.Key, absent Absence) []*resourceapi.AllocationResult {
	for _, key := range keys {
		c := o.inv.claims[key]
		if c == nil || c.api == nil || !o.losesAllUsers(c, absent) {
			continue
		}
		if h := c.reservation(); h != nil {
			freed = append(freed, h.allocation)
		}
		// The claim controller deallocates only what has its finalizer, and deletes only what a pod owns.
		if c.charged != nil && (slices.Contains(c.api.Finalizers, resourceapi.Finalizer) || len(c.api.OwnerReferences) > 0) {
			freed = append(freed, c.charged)
		}
	}
	return freed
}

func (o *Overlay) losesAllUsers(c *claim, absent Absence) bool {
	stays := func(uid types.UID) bool {
		if t := o.inv.pods[uid]; t != nil {
			return !o.isGone(t, absent)
		}
		return o.inv.waiting.departures[uid] == nil
	}
	if h := c.reservation(); h != nil && slices.ContainsFunc(h.pods.UnsortedList(), stays) {
		return false
	}
	return !slices.ContainsFunc(c.api.Status.ReservedFor, func(user resourceapi.ResourceClaimConsumerReference) bool { return stays(user.UID) })
}

func claimsUsedBy(pod *v1.Pod) []claims.Key {
	keys := claims.Keys(pod)
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		if key := (claims.Key{Namespace: pod.Namespace, Name: status.ResourceClaimName}); !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}
