// Package inventory is the ledger of a fleet: its nodes, their devices, and who holds them.
//
// It does no I/O. API objects go in through the Set and Remove methods, in any
// order. It always equals what those objects add up to, plus the holds in flight.
package inventory

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/singleflight"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/claims"
)

// Inventory is safe for concurrent use. One lock covers it, so a check and the hold that follows are atomic.
type Inventory struct {
	mutex sync.Mutex
	// lockProbes keeps CheckLock to one goroutine, however long the lock is stuck.
	lockProbes singleflight.Group
	// clock counts changes to nodes and to what is held on them.
	clock uint64

	nodes map[string]*node
	// slots and versions are indexed by node.slot, and nil or zero where vacant.
	// A version is the clock at the node's last change.
	slots    []*node
	versions []uint64
	vacant   []int

	pods map[types.UID]*tenant
	// priorities counts the pods by priority.
	priorities map[int32]int
	requests   RequestMemo[Resources]

	pools      map[allocator.PoolID]*pool
	stalePools sets.Set[*pool]
	landmarks  landmarks
	// slicePools remembers the pool of each slice by name.
	slicePools map[string]*pool
	taintRules map[string]*resourceapi.DeviceTaintRule

	classes      map[string]*resourceapi.DeviceClass
	classChanges uint64

	claims map[claims.Key]*claim
	// newestClaim is the highest resource version of any claim event so far.
	newestClaim string
	// extendedClaims lists the claims that were created for a pod's extended resources.
	extendedClaims map[types.UID]sets.Set[claims.Key]
	// doubtful lists the claims that have a hold with a deadline.
	doubtful sets.Set[claims.Key]

	// admittedBindings has the deadline of each pod that is in pods only because AdmitBinding has admitted it.
	admittedBindings map[types.UID]time.Time
	// pluginResources has every extended resource of which a node has had an allocatable amount.
	pluginResources       sets.Set[v1.ResourceName]
	guardScope            atomic.Pointer[GuardScope]
	guardScopeChanges     chan struct{}
	isAllocationSuspended bool

	hasDeviceNodeResources atomic.Bool

	settings Settings
	// strategies is keyed by scheduler name.
	strategies map[string]Strategy
	ignored    map[string]sets.Set[string]
	history    history
	scorer     scorer

	catalog      *allocator.Catalog
	isThrottling bool
	views        *simplelru.LRU[needKey, *view]
	// site and unjudged are working memory.
	site     allocator.Site
	unjudged []int

	waiting waitingRoom
}

// New returns an empty inventory.
func New() *Inventory {
	views, _ := simplelru.NewLRU[needKey, *view](maxViews, nil) // Fails only for a size below one.
	return &Inventory{
		nodes:          map[string]*node{},
		pods:           map[types.UID]*tenant{},
		priorities:     map[int32]int{},
		pools:          map[allocator.PoolID]*pool{},
		stalePools:     sets.New[*pool](),
		landmarks:      newLandmarks(),
		slicePools:     map[string]*pool{},
		taintRules:     map[string]*resourceapi.DeviceTaintRule{},
		classes:        map[string]*resourceapi.DeviceClass{},
		claims:         map[claims.Key]*claim{},
		extendedClaims: map[types.UID]sets.Set[claims.Key]{},
		doubtful:       sets.New[claims.Key](),
		strategies:     map[string]Strategy{},
		ignored:        map[string]sets.Set[string]{},
		history:        newHistory(),
		scorer:         newScorer(),
		catalog:        allocator.NewCatalog(),
		views:          views,
		waiting:        newWaitingRoom(),

		admittedBindings:  map[types.UID]time.Time{},
		pluginResources:   sets.New[v1.ResourceName](),
		guardScopeChanges: make(chan struct{}, 1),
	}
}

// lockSettled takes the lock for a question, compiling the pools that have changed since the last one.
func (inv *Inventory) lockSettled() {
	inv.mutex.Lock()
	for p := range inv.stalePools {
		inv.compile(p)
	}
	if len(inv.stalePools) > 0 {
		// A map that was once large stays slow to walk.
		inv.stalePools = sets.New[*pool]()
	}
}

// CheckLock returns an error if the lock cannot be acquired before the context ends.
func (inv *Inventory) CheckLock(ctx context.Context) error {
	acquired := inv.lockProbes.DoChan("", func() (any, error) {
		inv.mutex.Lock()
		defer inv.mutex.Unlock()
		return nil, nil
	})
	select {
	case <-acquired:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the inventory's lock was not acquired: %w", context.Cause(ctx))
	}
}

// Node returns the node of that name, or nil.
func (inv *Inventory) Node(name string) *v1.Node {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	if n := inv.nodes[name]; n != nil {
		return n.api
	}
	return nil
}

func insert[K, V comparable](index map[K]sets.Set[V], key K, value V) {
	if index[key] == nil {
		index[key] = sets.New[V]()
	}
	index[key].Insert(value)
}

func remove[K, V comparable](index map[K]sets.Set[V], key K, value V) {
	if len(index[key].Delete(value)) == 0 {
		delete(index, key)
	}
}
