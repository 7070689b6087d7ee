package allocator

import (
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// membership is a device's compatibility groups in one counter set.
//
// The held devices of a set must have a group in common. Meters without supply count them: one for the set, and one
// for each group. A group is common to all of them while its count equals the set's.
type membership struct {
	// set and groups index the pool's meters. A device without groups has one that is reserved for such devices.
	set    int32
	groups []int32
}

// listPassthroughBuses returns the PCI addresses at which the pool offers a GPU for VFIO passthrough.
// A driver publishes that GPU's ordinary devices too, with no counter in common, until it prepares one form.
func (p *Pool) listPassthroughBuses() (buses sets.Set[string]) {
	for i := range p.devices {
		// The name spares other devices a lookup.
		if strings.Contains(p.Name(i), passthroughType) && p.IsPassthrough(i) && p.getBusID(i) != "" {
			buses = buses.Union(sets.New(p.getBusID(i)))
		}
	}
	return buses
}

const passthroughType = "vfio"

// IsPassthrough tells whether a device is a whole GPU in the form that a virtual machine takes.
func (p *Pool) IsPassthrough(device int) bool {
	return ptr.Deref(p.Attribute(device, "type").StringValue, "") == passthroughType
}

func (p *Pool) getBusID(device int) string {
	return ptr.Deref(p.Attribute(device, "resource.kubernetes.io/pciBusID").StringValue, "")
}

// compileMemberships covers the counter sets in groupedSets, and treats each address with passthrough as one more.
func (p *Pool) compileMemberships(groupedSets sets.Set[string]) {
	buses := p.listPassthroughBuses()
	if len(groupedSets)+len(buses) == 0 {
		return
	}
	meters := map[[2]string]int32{}
	getMeter := func(set, group string) int32 {
		index, found := meters[[2]string{set, group}]
		if !found {
			index = int32(len(p.meters))
			meters[[2]string{set, group}], p.meters = index, append(p.meters, meter{})
		}
		return index
	}
	// These are no valid group names.
	const wholeSet, noGroup = "*", ""
	for i := range p.devices {
		d := &p.devices[i]
		for _, consumed := range d.api.ConsumesCounters {
			if !groupedSets.Has(consumed.CounterSet) {
				continue
			}
			m := membership{set: getMeter(consumed.CounterSet, wholeSet)}
			for _, group := range slices.Compact(slices.Sorted(slices.Values(consumed.CompatibilityGroups))) {
				m.groups = append(m.groups, getMeter(consumed.CounterSet, group))
			}
			if len(m.groups) == 0 {
				m.groups = append(m.groups, getMeter(consumed.CounterSet, noGroup))
			}
			d.memberships = append(d.memberships, m)
		}
		if bus := p.getBusID(i); buses.Has(bus) {
			set, group := getMeter(bus, wholeSet), getMeter(bus, strconv.FormatBool(p.IsPassthrough(i)))
			d.memberships = append(d.memberships, membership{set, []int32{group}})
		}
	}
}

// isCompatible tells whether, in each of its counter sets, the device has a group that all held devices have.
func (d *device) isCompatible(free []int64) bool {
	for _, m := range d.memberships {
		if !slices.ContainsFunc(m.groups, func(group int32) bool { return free[group] == free[m.set] }) {
			return false
		}
	}
	return true
}

// conflictsWith tells whether two devices of one pool are in one counter set without a group in common.
func (d *device) conflictsWith(other *device) bool {
	for _, own := range d.memberships {
		for _, theirs := range other.memberships {
			if own.set == theirs.set && !slices.ContainsFunc(own.groups, func(g int32) bool { return slices.Contains(theirs.groups, g) }) {
				return true
			}
		}
	}
	return false
}

func (d *device) digestMemberships() (sum digest) {
	for _, m := range d.memberships {
		sum = sum.then(digestOf([2]int32{-1, m.set}))
		for _, group := range m.groups {
			sum = sum.then(digestOf(group))
		}
	}
	return sum
}
