package inventory

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/allocator"
)

// pool exists as long as it has a slice, or an allocation names it.
type pool struct {
	id     allocator.PoolID
	slices map[string]*resourceapi.ResourceSlice
	// held is every allocation with a device here, written or in flight.
	held sets.Set[*resourceapi.AllocationResult]
	// usage is always held, counted against the slices as last compiled.
	usage       *allocator.Usage
	attachments *allocator.Attachments
	nodes       sets.Set[*node]
	// lastGPUs is nil, or how the latest node saw the pool as last compiled.
	lastGPUs *poolGPUs
}

// SetSlice adds or updates a ResourceSlice.
func (inv *Inventory) SetSlice(slice *resourceapi.ResourceSlice) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.forgetSlice(slice.Name)
	p := inv.poolNamed(allocator.PoolOf(slice))
	p.slices[slice.Name], inv.slicePools[slice.Name] = slice, p
	inv.markStale(p)
}

// RemoveSlice forgets a ResourceSlice.
func (inv *Inventory) RemoveSlice(slice *resourceapi.ResourceSlice) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.forgetSlice(slice.Name)
}

func (inv *Inventory) forgetSlice(name string) {
	if p := inv.slicePools[name]; p != nil {
		delete(p.slices, name)
		delete(inv.slicePools, name)
		inv.markStale(p)
	}
}

func (inv *Inventory) poolNamed(id allocator.PoolID) *pool {
	p := inv.pools[id]
	if p == nil {
		empty := allocator.NewPool(id, nil, nil)
		p = &pool{
			id: id, slices: map[string]*resourceapi.ResourceSlice{}, held: sets.New[*resourceapi.AllocationResult](),
			usage: empty.Usage(), attachments: empty.Attachments(), nodes: sets.New[*node](),
		}
		inv.pools[id] = p
	}
	return p
}

// markStale puts off compiling, since a pool's slices tend to change together.
func (inv *Inventory) markStale(p *pool) {
	inv.stalePools.Insert(p)
	inv.waiting.signal()
}

func (inv *Inventory) compile(p *pool) {
	tainted := make([]*resourceapi.ResourceSlice, 0, len(p.slices))
	for _, slice := range p.slices {
		tainted = append(tainted, inv.withRuleTaints(slice))
	}
	compiled, old := allocator.NewPool(p.id, tainted, p.usage), p.attachments
	p.usage, p.attachments = compiled.Usage(p.held.UnsortedList()...), compiled.Attachments()
	p.lastGPUs = nil
	if compiled.HasNodeResources() {
		inv.enableDeviceNodeResources()
	}

	affected := p.nodes.Clone().Insert(inv.landmarks.movePool(p, old)...)
	for _, name := range old.Nodes {
		inv.nodes[name].namedBy.Delete(p)
		affected.Insert(inv.nodes[name])
	}
	for _, name := range p.attachments.Nodes {
		inv.nodeNamed(name).namedBy.Insert(p)
		affected.Insert(inv.nodes[name])
	}
	for n := range affected {
		if inv.relink(n, p) {
			inv.gained(n)
		}
		inv.dropIfUnused(n)
	}
	if len(p.slices) == 0 && len(p.held) == 0 {
		delete(inv.pools, p.id)
	}
}

// poolsOf lists the pools in which an allocation holds something.
func (inv *Inventory) poolsOf(allocation *resourceapi.AllocationResult) []*pool {
	var pools []*pool
	for i := range allocation.Devices.Results {
		if result := &allocation.Devices.Results[i]; allocator.Holds(result) {
			if p := inv.poolNamed(allocator.PoolID{Driver: result.Driver, Name: result.Pool}); !slices.Contains(pools, p) {
				pools = append(pools, p)
			}
		}
	}
	return pools
}

func (p *pool) setHeld(allocation *resourceapi.AllocationResult, held bool) {
	switch {
	case p.held.Has(allocation) == held:
	case held:
		p.held.Insert(allocation)
		p.usage = p.usage.With(allocation)
	default:
		p.held.Delete(allocation)
		p.usage = p.usage.Without(allocation)
	}
}

// charge counts an allocation, which may be nil, as held. The pointer identifies it.
func (inv *Inventory) charge(allocation *resourceapi.AllocationResult) {
	if allocation == nil {
		return
	}
	for _, p := range inv.poolsOf(allocation) {
		p.setHeld(allocation, true)
		for n := range p.nodes {
			inv.changed(n)
		}
	}
}

func (inv *Inventory) discharge(allocation *resourceapi.AllocationResult) {
	if allocation == nil {
		return
	}
	for _, p := range inv.poolsOf(allocation) {
		p.setHeld(allocation, false)
		for n := range p.nodes {
			inv.gained(n)
		}
		if len(p.slices) == 0 && len(p.held) == 0 {
			inv.markStale(p)
		}
	}
}
