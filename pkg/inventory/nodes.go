package inventory

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/gputype"
)

// node exists as long as anything names it, since pods and slices may arrive before their Node.
type node struct {
	name string
	slot int
	// api is nil while there is no such Node.
	api         *v1.Node
	allocatable Resources
	requested   Resources
	tenants     sets.Set[*tenant]
	// namedBy holds the pools that name the node, whether or not it exists.
	namedBy sets.Set[*pool]
	// links are sorted by pool, so that equal nodes give equal sites.
	links []link
	// hardware, class and standing are nil until they are needed. The standing holds while the node's version is standingAt.
	hardware   *hardware
	class      *class
	standing   *standing
	standingAt uint64
	// lastGPUTypes has an entry for each GPU that the node had when it last had any.
	lastGPUTypes []string
	// lacks lists shapes that have not fitted since the last gain.
	lacks []*allocator.Shape
	// gainedAt is the clock at the last change that could help a waiting pod.
	gainedAt uint64
}

type link struct {
	pool  *pool
	reach allocator.Reach
}

// SetNode adds or updates a node.
func (inv *Inventory) SetNode(api *v1.Node) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	n := inv.nodeNamed(api.Name)
	old, allocatable := n.api, resourcesOf(api.Status.Allocatable)
	n.api = api
	if old != nil && old.UID != api.UID {
		n.lastGPUTypes = nil
	}
	hasOtherSharing := func(key string) bool { return old.Annotations[key] != api.Annotations[key] }
	relabelled := old == nil || !maps.Equal(old.Labels, api.Labels) ||
		allocator.CanSkipNodeOperations(old) != allocator.CanSkipNodeOperations(api) ||
		slices.ContainsFunc(gputype.SharingAnnotations, hasOtherSharing)
	if relabelled {
		pools := n.namedBy.Clone().Insert(inv.landmarks.moveNode(n, old)...)
		for _, l := range n.links {
			pools.Insert(l.pool)
		}
		for p := range pools {
			inv.relink(n, p)
		}
	}
	// Most updates are heartbeats.
	if relabelled || !allocatable.equal(n.allocatable) || !sameAmounts(old.Status.Capacity, api.Status.Capacity) ||
		old.Spec.Unschedulable != api.Spec.Unschedulable || !slices.EqualFunc(old.Spec.Taints, api.Spec.Taints, sameTaint) {
		n.allocatable = allocatable
		inv.pluginResources.Insert(slices.Collect(maps.Keys(allocatable.Extended))...)
		n.forgetHardware()
		inv.gained(n)
	} else if !old.DeletionTimestamp.Equal(api.DeletionTimestamp) || !slices.EqualFunc(old.Status.Images, api.Status.Images, sameImage) {
		inv.changed(n)
	}
}

func sameTaint(a, b v1.Taint) bool { return a.MatchTaint(&b) && a.Value == b.Value }

func sameImage(a, b v1.ContainerImage) bool { return slices.Equal(a.Names, b.Names) }

// RemoveNode forgets a node. What is allocated on it stays held until its claims say otherwise.
func (inv *Inventory) RemoveNode(api *v1.Node) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	n := inv.nodes[api.Name]
	if n == nil {
		return
	}
	for _, l := range n.links {
		l.pool.nodes.Delete(n)
	}
	old := n.api
	n.api, n.links, n.lastGPUTypes = nil, nil, nil
	inv.landmarks.moveNode(n, old)
	n.forgetHardware()
	inv.changed(n)
	inv.dropIfUnused(n)
}

func (inv *Inventory) nodeNamed(name string) *node {
	if n := inv.nodes[name]; n != nil {
		return n
	}
	n := &node{name: name, slot: len(inv.slots), tenants: sets.New[*tenant](), namedBy: sets.New[*pool]()}
	if last := len(inv.vacant) - 1; last >= 0 {
		n.slot, inv.vacant = inv.vacant[last], inv.vacant[:last]
	} else {
		inv.slots, inv.versions = append(inv.slots, nil), append(inv.versions, 0)
	}
	inv.nodes[name], inv.slots[n.slot] = n, n
	inv.changed(n)
	return n
}

func (inv *Inventory) dropIfUnused(n *node) {
	if n.api == nil && len(n.tenants) == 0 && len(n.namedBy) == 0 {
		delete(inv.nodes, n.name)
		inv.slots[n.slot], inv.versions[n.slot] = nil, 0
		inv.clock++
		inv.vacant = append(inv.vacant, n.slot)
	}
}

// changed makes every remembered judgement of the node stale.
func (inv *Inventory) changed(n *node) {
	inv.clock++
	inv.versions[n.slot] = inv.clock
}

// gained is changed, for a change that could help a waiting pod.
func (inv *Inventory) gained(n *node) {
	inv.changed(n)
	n.gainedAt, n.lacks = inv.clock, n.lacks[:0]
	inv.waiting.noteGain(n)
}

// relink brings the link between a node and a pool up to date, and tells whether there was or is one.
func (inv *Inventory) relink(n *node, p *pool) bool {
	if n.api == nil {
		return false
	}
	at, wasLinked := slices.BinarySearchFunc(n.links, p.id, func(l link, id allocator.PoolID) int { return l.pool.id.Compare(id) })
	reach, isLinked := p.attachments.Reach(n.api)
	switch {
	case isLinked && wasLinked:
		n.links[at].reach = reach
	case isLinked:
		n.links = slices.Insert(n.links, at, link{p, reach})
		p.nodes.Insert(n)
	case wasLinked:
		n.links = slices.Delete(n.links, at, at+1)
		p.nodes.Delete(n)
	}
	if isLinked || wasLinked {
		n.forgetHardware()
	}
	return isLinked || wasLinked
}

// room is a node as it is, or as it would be.
type room struct {
	*node
	site allocator.Site
	// requested hides the node's own.
	requested Resources
}

// roomOf is valid until the next call of it or of siteOf. The node may be nil.
func (inv *Inventory) roomOf(n *node) room {
	if n == nil {
		return room{}
	}
	return room{node: n, site: inv.siteOf(n), requested: n.requested}
}

// siteOf is valid until the next call.
func (inv *Inventory) siteOf(n *node) allocator.Site {
	inv.site = inv.site[:0]
	for _, l := range n.links {
		inv.site = append(inv.site, allocator.Link{Usage: l.pool.usage, Reach: l.reach})
	}
	return inv.site
}
