package allocator

import (
	"context"
	"fmt"
	"sync"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
)

// common serves every allocator of NewAllocator, since a scheduler makes one for each pod.
// A catalog remembers by content, so callers with different fleets cannot mislead each other.
var common = struct {
	sync.Mutex
	*Catalog
}{Catalog: NewCatalog()}

// lockedSteps bounds a search under common's lock. A longer one runs outside it.
const lockedSteps = 1 << 17

// NewAllocator can stand in for structured.NewAllocator. It honours every field of the objects that it is given,
// whatever the features say, and keeps its own compiled selectors. As upstream does, and unlike a Usage,
// it overlooks a held device that no slice lists.
func NewAllocator(_ context.Context, _ structured.Features, allocated structured.AllocatedState,
	classLister structured.DeviceClassLister, resourceSlices []*resourceapi.ResourceSlice, _ *cel.Cache,
) (structured.Allocator, error) {
	return &oneShot{classes: classLister, index: newSliceIndex(resourceSlices), allocated: allocated, pools: map[PoolID]*lazyPool{}}, nil
}

type oneShot struct {
	classes   structured.DeviceClassLister
	index     sliceIndex
	allocated structured.AllocatedState

	mutex sync.Mutex
	pools map[PoolID]*lazyPool
	// shared is allocated's shares by device. It is built when first needed.
	shared     sets.Set[structured.DeviceID]
	listShared sync.Once
}

// lazyPool is compiled when a node first needs it.
type lazyPool struct {
	compile     sync.Once
	usage       *Usage
	attachments *Attachments
}

// Allocate searches with ever larger budgets, until it knows or the context ends.
func (o *oneShot) Allocate(ctx context.Context, node *v1.Node, claims []*resourceapi.ResourceClaim) ([]resourceapi.AllocationResult, error) {
	site := o.site(node)
	for steps := 8 * lockedSteps; ctx.Err() == nil; steps += steps / 2 {
		results, verdict, err := o.attempt(site, node.Name, claims, steps)
		if verdict != Undecided {
			return results, err
		}
	}
	return nil, fmt.Errorf("allocation was not decided: %w", context.Cause(ctx))
}

// attempt leaves what it finds out in the catalog, even if the verdict is Undecided.
func (o *oneShot) attempt(site Site, node string, claims []*resourceapi.ResourceClaim, steps int) ([]resourceapi.AllocationResult, Verdict, error) {
	common.Lock()
	defer common.Unlock()
	shape, err := common.Shape(claims, o.class)
	if err != nil {
		return nil, DoesNotFit, err
	}
	budget := &Budget{Total: steps, PerSearch: lockedSteps}
	allocations, verdict := shape.Allocate(site, node, claims, budget)
	if verdict == Undecided {
		if q, ready := shape.Question(site, budget); ready {
			common.Remember(q, searchUnlocked(q, steps))
		}
	}
	if verdict != Fits {
		return nil, verdict, nil
	}
	results := make([]resourceapi.AllocationResult, len(allocations))
	for i, allocation := range allocations {
		results[i] = *allocation
	}
	return results, Fits, nil
}

func searchUnlocked(q Question, steps int) *Answer {
	common.Unlock()
	defer common.Lock()
	return q.Search(steps)
}

func (o *oneShot) class(name string) *resourceapi.DeviceClass {
	if class, err := o.classes.Get(name); err == nil {
		return class
	}
	return nil
}

func (o *oneShot) site(node *v1.Node) (site Site) {
	for _, id := range o.index.poolsAt(node) {
		pool := o.pool(id)
		if reach, reaches := pool.attachments.Reach(node); reaches {
			site = append(site, Link{pool.usage, reach})
		}
	}
	return site
}

func (o *oneShot) pool(id PoolID) *lazyPool {
	o.mutex.Lock()
	pool := o.pools[id]
	if pool == nil {
		pool = &lazyPool{}
		o.pools[id] = pool
	}
	o.mutex.Unlock()
	pool.compile.Do(func() {
		compiled := NewPool(id, o.index.slicesOf(id), nil)
		pool.usage, pool.attachments = o.usageOf(compiled), compiled.Attachments()
		compiled.topology() // Here it needs no lock.
	})
	return pool
}

// usageOf looks up the pool's devices, which takes no longer in a large fleet than in a small one.
func (o *oneShot) usageOf(pool *Pool) *Usage {
	u := pool.idle()
	if len(o.allocated.AllocatedDevices)+len(o.allocated.AllocatedSharedDeviceIDs)+len(o.allocated.AggregatedCapacity) == 0 {
		return u.seal()
	}
	id := structured.MakeDeviceID(pool.ID.Driver, pool.ID.Name, "")
	consumed := map[resourceapi.QualifiedName]resource.Quantity{}
	owner := resourceapi.DeviceRequestAllocationResult{}
	sharer := resourceapi.DeviceRequestAllocationResult{Driver: pool.ID.Driver, ShareID: new(types.UID), ConsumedCapacity: consumed}
	for i := range pool.devices {
		d := &pool.devices[i]
		if id.Device = draapi.MakeUniqueString(d.api.Name); o.allocated.AllocatedDevices.Has(id) {
			u.countKnown(i, &owner, 1)
			continue
		}
		// A share that consumes no capacity keeps nothing from a shareable device without counters.
		amounts, isShared := o.allocated.AggregatedCapacity[id]
		if isShared || (!d.shareable || len(d.counters)+len(d.memberships) > 0) && o.hasShares(id) {
			clear(consumed)
			for name, amount := range amounts {
				consumed[name] = *amount
			}
			u.countKnown(i, &sharer, 1)
		}
	}
	return u.seal()
}

func (o *oneShot) hasShares(id structured.DeviceID) bool {
	o.listShared.Do(func() {
		o.shared = sets.New[structured.DeviceID]()
		for share := range o.allocated.AllocatedSharedDeviceIDs {
			o.shared.Insert(share.GetDeviceID())
		}
	})
	return o.shared.Has(id)
}
