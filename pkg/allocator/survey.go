package allocator

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
)

// Device describes one of a pool's devices. Methods of the pool and its usages know it by its Index.
type Device struct {
	*resourceapi.Device
	Index int
	// Size is the fraction of its chip that the device takes.
	Size                 float32
	Shareable, Withdrawn bool
}

// Chips lists the devices, with those that draw on common counters together.
func (p *Pool) Chips() [][]Device {
	chips, all := make([][]Device, len(p.chips)), make([]Device, 0, len(p.devices))
	for c, members := range p.chips {
		for _, i := range members {
			d := &p.devices[i]
			all = append(all, Device{Device: d.api, Index: int(i), Size: d.size, Shareable: d.shareable, Withdrawn: d.withdrawn})
		}
		chips[c] = slices.Clip(all[len(all)-len(members):])
	}
	return chips
}

// Layout is equal for pools whose devices differ only in their names and attributes.
func (p *Pool) Layout() [2]uint64 { return p.layout }

// Len is the number of devices.
func (p *Pool) Len() int { return len(p.devices) }

// Name returns the name of a device.
func (p *Pool) Name(device int) string { return p.devices[device].api.Name }

// Attribute returns the first of the named attributes that a device has. Names may leave out the driver's domain.
func (p *Pool) Attribute(device int, names ...resourceapi.QualifiedName) resourceapi.DeviceAttribute {
	for _, name := range names {
		if attribute, found := lookup(p.devices[device].api.Attributes, p.ID.Driver, name); found {
			return attribute
		}
	}
	return resourceapi.DeviceAttribute{}
}

// Capacity returns how much of something a device has, or zero.
func (p *Pool) Capacity(device int, name resourceapi.QualifiedName) int64 {
	if capacity, found := lookup(p.devices[device].api.Capacity, p.ID.Driver, name); found {
		return capacity.Value.Value()
	}
	return 0
}

// HasNodeResources tells whether any device has nodeAllocatableResources.
func (p *Pool) HasNodeResources() bool { return p.hasNodeResources }

// GetNodeResources returns the nodeAllocatableResources of the named device, or nil.
func (p *Pool) GetNodeResources(name string) map[v1.ResourceName]resourceapi.NodeAllocatableResource {
	if i, known := p.find(name); known {
		return p.devices[i].api.NodeAllocatableResources
	}
	return nil
}

// Blocked tells whether a device has a taint that keeps claims away.
func (p *Pool) Blocked(device int) bool {
	return slices.ContainsFunc(p.devices[device].api.Taints, blocks)
}

// Admits says why no further pod may use an allocated device, if that is so.
func (p *Pool) Admits(result *resourceapi.DeviceRequestAllocationResult) error {
	i, known := p.find(result.Device)
	if !known || p.devices[i].withdrawn {
		return nil
	}
	d := &p.devices[i]
	for _, taint := range d.api.Taints {
		if taint.Effect == resourceapi.DeviceTaintEffectNoExecute && !tolerated(taint, result.Tolerations) {
			return fmt.Errorf("device %s/%s has the taint %s, which would evict the pod", p.ID, result.Device, taint.Key)
		}
	}
	return nil
}

// Exclusive tells whether two devices together need more of some counter than there is, or are incompatible.
func (p *Pool) Exclusive(a, b int) bool {
	for _, first := range p.devices[a].counters {
		for _, second := range p.devices[b].counters {
			if first.meter == second.meter && first.amount+second.amount > p.meters[first.meter].supply {
				return true
			}
		}
	}
	return p.devices[a].conflictsWith(&p.devices[b])
}

// Held is the fraction of a device that allocations hold. A share can hold none of it.
func (u *Usage) Held(device int) (fraction float32, allocated bool) {
	switch h := u.holders[device]; {
	case h.owners > 0:
		return 1, true
	case h.sharers > 0:
		return 1 - u.Pool.capacityLeft(&u.Pool.devices[device], u.free), true
	}
	return 0, false
}

// Open tells whether a device could take another holder, if that asked for little enough.
func (u *Usage) Open(device int) bool {
	d, status := &u.Pool.devices[device], u.status(device)
	return !d.withdrawn && (status == shared || status == idle && d.canOpen(u.free))
}
