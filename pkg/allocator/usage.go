package allocator

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// Usage is what allocations hold in one pool. It never changes: With and Without return new ones.
type Usage struct {
	Pool *Pool

	holders []holders
	// free is what is left on each meter. It is negative where one is overdrawn.
	free []int64
	// unknown holds the devices that are allocated but were never seen in the pool.
	unknown map[string]holders
	state   digest
}

type holders struct{ owners, sharers int32 }

func (h holders) any() bool      { return h.owners+h.sharers > 0 }
func (h holders) clashing() bool { return h.owners > 0 && h.owners+h.sharers > 1 }

// Usage returns the pool with the given allocations held. Devices of other pools are ignored.
func (p *Pool) Usage(allocations ...*resourceapi.AllocationResult) *Usage {
	return p.idle().apply(allocations, 1)
}

// idle returns a usage that is still to be sealed.
func (p *Pool) idle() *Usage {
	u := &Usage{Pool: p, holders: make([]holders, len(p.devices)), free: make([]int64, len(p.meters))}
	for i := range p.meters {
		u.free[i] = p.meters[i].supply
	}
	return u
}

// With returns the usage with more allocations held.
func (u *Usage) With(allocations ...*resourceapi.AllocationResult) *Usage {
	return u.clone().apply(allocations, 1)
}

// Without returns the usage with allocations released. Each must be held.
func (u *Usage) Without(allocations ...*resourceapi.AllocationResult) *Usage {
	return u.clone().apply(allocations, -1)
}

// Equal tells whether the two would give the same answer to every question.
func (u *Usage) Equal(other *Usage) bool {
	return u.Pool.layout == other.Pool.layout && slices.Equal(u.holders, other.holders) &&
		slices.Equal(u.free, other.free) && maps.Equal(u.unknown, other.unknown)
}

func (u *Usage) clone() *Usage {
	return &Usage{Pool: u.Pool, holders: slices.Clone(u.holders), free: slices.Clone(u.free), unknown: maps.Clone(u.unknown)}
}

// Holds tells whether a result keeps others from its device. Admin access does not.
func Holds(result *resourceapi.DeviceRequestAllocationResult) bool {
	return !ptr.Deref(result.AdminAccess, false)
}

func (u *Usage) concerns(result *resourceapi.DeviceRequestAllocationResult) bool {
	return Holds(result) && u.Pool.ID == PoolID{result.Driver, result.Pool}
}

func (u *Usage) apply(allocations []*resourceapi.AllocationResult, sign int32) *Usage {
	for _, allocation := range allocations {
		for i := range allocation.Devices.Results {
			if result := &allocation.Devices.Results[i]; u.concerns(result) {
				u.count(result, sign)
			}
		}
	}
	return u.seal()
}

// seal ends the changes to a usage.
func (u *Usage) seal() *Usage {
	state := make([]byte, 0, 1+len(u.holders)+8*len(u.free))
	for i := range u.holders {
		state = append(state, byte(u.status(i)))
	}
	for _, free := range u.free {
		state = binary.LittleEndian.AppendUint64(state, uint64(free))
	}
	if len(u.unknown) > 0 {
		// Partitions that an unknown device closes still count as free, and are explained differently.
		for _, h := range u.holders {
			state = append(state, byte(min(h.owners, 1)))
		}
	}
	u.state = digestBytes(state)
	return u
}

func (u *Usage) count(result *resourceapi.DeviceRequestAllocationResult, sign int32) {
	if i, known := u.Pool.find(result.Device); known {
		u.countKnown(i, result, sign)
	} else {
		u.countUnknown(result, sign)
	}
}

func (u *Usage) countKnown(i int, result *resourceapi.DeviceRequestAllocationResult, sign int32) {
	d, h := &u.Pool.devices[i], &u.holders[i]
	wasHeld := h.any()
	if d.shareable && result.ShareID != nil {
		h.sharers += sign
		for at := d.firstCapacity; at < d.firstCapacity+d.capacities; at++ {
			m := &u.Pool.meters[at]
			if consumed, found := lookup(result.ConsumedCapacity, result.Driver, resourceapi.QualifiedName(m.name)); found {
				u.free[at] -= int64(sign) * m.amount(consumed)
			}
		}
	} else {
		h.owners += sign
	}
	// A device draws its counters once, however many shares it has.
	if wasHeld != h.any() {
		d.open(u.free, int64(sign))
	}
}

func (u *Usage) countUnknown(result *resourceapi.DeviceRequestAllocationResult, sign int32) {
	h := u.unknown[result.Device]
	if result.ShareID != nil {
		h.sharers += sign
	} else {
		h.owners += sign
	}
	if !h.any() {
		delete(u.unknown, result.Device)
		return
	}
	if u.unknown == nil {
		u.unknown = map[string]holders{}
	}
	u.unknown[result.Device] = h
}

// status is a device's availability, leaving meters aside.
type status uint8

const (
	idle status = iota
	// shared devices have drawn their counters and take further shares.
	shared
	// closed devices take no further holder.
	closed
)

func (u *Usage) status(i int) status {
	switch h := u.holders[i]; {
	case h.owners > 0:
		return closed
	case h.sharers > 0:
		return shared
	case len(u.unknown) > 0 && u.Pool.devices[i].usesCounterSet():
		// An allocation does not record its counters, so an unknown device may overlap any partition.
		return closed
	}
	return idle
}

// Overdrawn reports a device, capacity or counter of a held allocation that is given out more than once.
func (u *Usage) Overdrawn(allocation *resourceapi.AllocationResult) error {
	for r := range allocation.Devices.Results {
		result := &allocation.Devices.Results[r]
		if !u.concerns(result) {
			continue
		}
		if problem := u.overdraft(result.Device); problem != "" {
			return fmt.Errorf("device %s/%s %s", u.Pool.ID, result.Device, problem)
		}
	}
	return nil
}

func (u *Usage) overdraft(name string) string {
	i, known := u.Pool.find(name)
	if u.unknown[name].clashing() || known && u.holders[i].clashing() {
		return "is held by another claim"
	}
	if !known {
		return ""
	}
	d := &u.Pool.devices[i]
	for at := d.firstCapacity; at < d.firstCapacity+d.capacities; at++ {
		if u.free[at] < 0 {
			return fmt.Sprintf("has too little %s left", u.Pool.meters[at].name)
		}
	}
	for _, counter := range d.counters {
		if u.free[counter.meter] < 0 {
			return fmt.Sprintf("needs counter %s, which other claims have used up", u.Pool.meters[counter.meter].name)
		}
	}
	if !d.isCompatible(u.free) {
		return "is incompatible with a device that another claim holds"
	}
	return ""
}

// Withdrawn tells whether the pool's current slices no longer offer a device. While
// a driver is still publishing them, that cannot be told.
func (p *Pool) Withdrawn(name string) bool {
	i, known := p.find(name)
	return p.defect == "" && (!known || p.devices[i].withdrawn)
}

// InUse tells whether any device is held.
func (u *Usage) InUse() bool {
	return len(u.unknown) > 0 || slices.ContainsFunc(u.holders, holders.any)
}

// Free is how many whole chips' worth of the pool is not held.
func (u *Usage) Free() float32 {
	var free float32
	for _, chip := range u.Pool.chips {
		free += u.chipFree(chip)
	}
	return free
}

func (u *Usage) chipFree(chip []int32) float32 {
	free, published := float32(1), false
	for _, i := range chip {
		d := &u.Pool.devices[i]
		published = published || !d.withdrawn
		switch {
		case u.holders[i].owners > 0:
			free -= d.size
		case u.holders[i].sharers > 0:
			free -= d.size * (1 - u.Pool.capacityLeft(d, u.free))
		}
	}
	if !published {
		return 0
	}
	return max(free, 0)
}

// capacityLeft is the fraction left of a shareable device's scarcest capacity.
func (p *Pool) capacityLeft(d *device, free []int64) float32 {
	left := float32(1)
	for at := d.firstCapacity; at < d.firstCapacity+d.capacities; at++ {
		if supply := p.meters[at].supply; supply > 0 {
			left = min(left, float32(max(free[at], 0))/float32(supply))
		}
	}
	return left
}
