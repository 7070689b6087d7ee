package allocator

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// PoolID names a pool. Pool names are unique only within a driver.
type PoolID struct{ Driver, Name string }

func (id PoolID) String() string { return id.Driver + "/" + id.Name }

// Compare orders pools by driver, then name.
func (id PoolID) Compare(other PoolID) int {
	return cmp.Or(strings.Compare(id.Driver, other.Driver), strings.Compare(id.Name, other.Name))
}

// PoolOf names the pool that a slice belongs to.
func PoolOf(slice *resourceapi.ResourceSlice) PoolID {
	return PoolID{slice.Spec.Driver, slice.Spec.Pool.Name}
}

// Pool is the newest generation of a pool's slices, as dense tables.
type Pool struct {
	ID PoolID

	slices []*resourceapi.ResourceSlice
	// devices are sorted by name, so that equal hardware compiles to equal tables.
	devices []device
	// meters are the shared counters, then the capacities of shareable devices, then the counts of memberships.
	meters   []meter
	counters int
	// chips group the devices that draw on common counters, such as the
	// partitions of one GPU. Any other device is a chip of its own.
	chips [][]int32
	// defect says why nothing may be allocated from the pool, if that is so.
	defect           string
	hasNodeResources bool

	// layout covers all that a search depends on, apart from columns.
	layout  digest
	columns map[field]*column
	places  *topology
	// absentColumn stands for every field that no device has. fieldHashes lists the others, once that is set.
	absentColumn *column
	fieldHashes  []uint64
	// lastMatch saves the cache lookup when the same shape asks again, as it does several times in one attempt.
	lastMatch   *match
	lastShapeID digest
}

type device struct {
	api   *resourceapi.Device
	slice *resourceapi.ResourceSlice
	// withdrawn devices are held but no longer published. They keep their counters.
	withdrawn bool
	shareable bool
	// waits says that the device has binding conditions.
	waits bool
	// skipsNodeOperations says that only a node which declares nodeOperationsFeature can use the device.
	skipsNodeOperations bool
	counters            []draw
	memberships         []membership
	// A shareable device owns the meters from firstCapacity, one per capacity.
	firstCapacity, capacities int32
	chip                      int32
	// size is the largest fraction of any counter that the device takes, or 1.
	size float32
}

// NewPool compiles the slices of one pool. Devices that are held in previous,
// which may be nil, keep their counters even if the slices no longer list them.
func NewPool(id PoolID, all []*resourceapi.ResourceSlice, previous *Usage) *Pool {
	p := &Pool{ID: id, slices: newestGeneration(all), columns: map[field]*column{}}
	p.checkSliceCount()
	p.listDevices(previous)
	groupedSets := p.compileCounters()
	p.compileCapacities()
	p.compileMemberships(groupedSets)
	p.groupChips()
	p.layout = p.digestLayout()
	return p
}

// Incomplete tells whether the driver has published only some of the pool's slices.
func (p *Pool) Incomplete() bool {
	return len(p.slices) > 0 && int64(len(p.slices)) != p.slices[0].Spec.Pool.ResourceSliceCount
}

func (p *Pool) checkSliceCount() {
	if !p.Incomplete() {
		return
	}
	if published, announced := int64(len(p.slices)), p.slices[0].Spec.Pool.ResourceSliceCount; published < announced {
		p.reject("is incomplete: %d of %d slices are published", published, announced)
	} else {
		p.reject("has %d slices, but a resourceSliceCount of %d", published, announced)
	}
}

func newestGeneration(all []*resourceapi.ResourceSlice) []*resourceapi.ResourceSlice {
	sorted := slices.Clone(all)
	slices.SortFunc(sorted, func(a, b *resourceapi.ResourceSlice) int {
		return cmp.Or(cmp.Compare(b.Spec.Pool.Generation, a.Spec.Pool.Generation), strings.Compare(a.Name, b.Name))
	})
	for i, slice := range sorted {
		if slice.Spec.Pool.Generation != sorted[0].Spec.Pool.Generation {
			return slices.Clone(sorted[:i])
		}
	}
	return sorted
}

func (p *Pool) reject(format string, args ...any) {
	if p.defect == "" {
		p.defect = fmt.Sprintf(format, args...)
	}
}

func (p *Pool) listDevices(previous *Usage) {
	add := func(slice *resourceapi.ResourceSlice, api *resourceapi.Device, withdrawn bool) {
		p.hasNodeResources = p.hasNodeResources || len(api.NodeAllocatableResources) > 0
		p.devices = append(p.devices, device{
			api: api, slice: slice, withdrawn: withdrawn, waits: len(api.BindingConditions) > 0,
			shareable: ptr.Deref(api.AllowMultipleAllocations, false), skipsNodeOperations: len(slice.Spec.SkipNodeOperations) > 0,
		})
	}
	published := 0
	for _, slice := range p.slices {
		published += len(slice.Spec.Devices)
	}
	p.devices = make([]device, 0, published)
	for _, slice := range p.slices {
		for i := range slice.Spec.Devices {
			add(slice, &slice.Spec.Devices[i], false)
		}
	}
	if previous != nil {
		for i, old := range previous.Pool.devices {
			if previous.holders[i].any() {
				add(old.slice, old.api, true)
			}
		}
	}
	slices.SortStableFunc(p.devices, func(a, b device) int { return strings.Compare(a.api.Name, b.api.Name) })
	p.devices = slices.CompactFunc(p.devices, func(a, b device) bool {
		if a.api.Name == b.api.Name && !a.withdrawn && !b.withdrawn {
			p.reject("lists device %s twice", a.api.Name)
		}
		return a.api.Name == b.api.Name
	})
}

func (p *Pool) find(name string) (int, bool) {
	return slices.BinarySearchFunc(p.devices, name, func(d device, name string) int { return strings.Compare(d.api.Name, name) })
}

func (p *Pool) digestLayout() digest {
	type traits struct {
		counters, capacities                             int32
		withdrawn, shareable, waits, skipsNodeOperations bool
	}
	sum := digestOf([2]string{p.ID.Driver, p.defect})
	for i := range p.meters {
		m := &p.meters[i]
		sum = sum.then(digestOf(m.name).and(digestOf([2]int64{m.supply, int64(m.scale)})))
	}
	// One buffer serves for all devices, and one digest for all that a device draws.
	var encoded []byte
	for i := range p.devices {
		d := &p.devices[i]
		encoded = encoded[:0]
		for _, counter := range d.counters {
			encoded = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(encoded, uint32(counter.meter)), uint64(counter.amount))
		}
		own := traits{int32(len(d.counters)), d.capacities, d.withdrawn, d.shareable, d.waits, d.skipsNodeOperations}
		sum = sum.then(digestOf(own).and(digestBytes(encoded)).and(d.digestMemberships()))
		for _, taint := range d.api.Taints {
			sum = sum.then(digestOf([3]string{taint.Key, taint.Value, string(taint.Effect)}))
		}
		for _, m := range p.meters[d.firstCapacity:][:d.capacities] {
			capacity := d.api.Capacity[resourceapi.QualifiedName(m.name)]
			sum = sum.then(digestMessage(capacity.DeepCopy()))
		}
	}
	return sum
}
