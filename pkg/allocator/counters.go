package allocator

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// counterIndex finds a meter by the names of its counter set and its counter.
type counterIndex map[string]map[string]int32

// compileCounters returns the counter sets in which a device names a compatibility group.
func (p *Pool) compileCounters() (groupedSets sets.Set[string]) {
	index, total, groupedSets := p.listCounters(), 0, sets.New[string]()
	for i := range p.devices {
		for _, consumed := range p.devices[i].api.ConsumesCounters {
			if total += len(consumed.Counters); len(consumed.CompatibilityGroups) > 0 {
				groupedSets.Insert(consumed.CounterSet)
			}
		}
	}
	// All draws share one array: a node of partitionable GPUs has thousands.
	room := make([]draw, total)
	for i := range p.devices {
		d := &p.devices[i]
		d.counters = slices.Clip(p.appendDraws(room[:0], d, index))
		d.size, room = p.sizeOf(d.counters), room[len(d.counters):]
	}
	return groupedSets
}

func (p *Pool) listCounters() counterIndex {
	var counterSets []resourceapi.CounterSet
	for _, slice := range p.slices {
		counterSets = append(counterSets, slice.Spec.SharedCounters...)
	}
	slices.SortFunc(counterSets, func(a, b resourceapi.CounterSet) int { return strings.Compare(a.Name, b.Name) })
	index := make(counterIndex, len(counterSets))
	var names []string
	for i, set := range counterSets {
		if index[set.Name] != nil {
			p.reject("lists counter set %s twice", set.Name)
		}
		names = slices.AppendSeq(names[:0], maps.Keys(set.Counters))
		slices.Sort(names)
		// A pool's sets tend to be alike.
		p.meters = slices.Grow(p.meters, len(names)*(len(counterSets)-i))
		meters := make(map[string]int32, len(names))
		for _, name := range names {
			meters[name] = int32(len(p.meters))
			p.meters = append(p.meters, newMeter(name, set.Counters[name].Value))
		}
		index[set.Name] = meters
	}
	p.counters = len(p.meters)
	return index
}

// appendDraws sorts what a device takes by meter. A withdrawn device cannot spoil the pool.
func (p *Pool) appendDraws(draws []draw, d *device, index counterIndex) []draw {
	for _, consumed := range d.api.ConsumesCounters {
		set := index[consumed.CounterSet]
		for name, counter := range consumed.Counters {
			if at, found := set[name]; found {
				if amount := p.meters[at].amount(counter.Value); amount > 0 {
					draws = append(draws, draw{at, amount})
				}
			} else if !d.withdrawn {
				p.reject("has a device that draws on counter set %s, which lacks its counters", consumed.CounterSet)
			}
		}
	}
	slices.SortFunc(draws, func(a, b draw) int { return cmp.Compare(a.meter, b.meter) })
	return draws
}

func (p *Pool) sizeOf(draws []draw) (size float32) {
	for _, drawn := range draws {
		// A counter of one marks a place or an engine, and says nothing of size.
		if m := &p.meters[drawn.meter]; m.supply == 0 || m.supply != m.unit {
			size = max(size, float32(drawn.amount)/float32(max(m.supply, drawn.amount)))
		}
	}
	return cmp.Or(size, 1)
}

func (p *Pool) compileCapacities() {
	for i := range p.devices {
		d := &p.devices[i]
		if !d.shareable {
			continue
		}
		d.firstCapacity, d.capacities = int32(len(p.meters)), int32(len(d.api.Capacity))
		for _, name := range slices.Sorted(maps.Keys(d.api.Capacity)) {
			p.meters = append(p.meters, newMeter(string(name), d.api.Capacity[name].Value))
		}
	}
}

func (p *Pool) groupChips() {
	linked := newPartition(len(p.devices))
	firstUser := slices.Repeat([]int32{-1}, len(p.meters))
	for i, d := range p.devices {
		for _, counter := range d.counters {
			linked.joinFirst(&firstUser[counter.meter], int32(i))
		}
		for _, m := range d.memberships {
			linked.joinFirst(&firstUser[m.set], int32(i))
		}
	}
	p.chips = linked.groups()
	for chip, members := range p.chips {
		for _, i := range members {
			p.devices[i].chip = int32(chip)
		}
	}
}

// canOpen tells whether an idle device can get its first holder, given what is free on its pool's meters.
func (d *device) canOpen(free []int64) bool {
	for _, counter := range d.counters {
		if free[counter.meter] < counter.amount {
			return false
		}
	}
	return len(d.memberships) == 0 || d.isCompatible(free)
}

// open takes from free what a device uses however many holders it has. With sign -1 it returns that.
func (d *device) open(free []int64, sign int64) {
	for _, counter := range d.counters {
		free[counter.meter] -= sign * counter.amount
	}
	for _, m := range d.memberships {
		free[m.set] -= sign
		for _, group := range m.groups {
			free[group] -= sign
		}
	}
}

// usesCounterSet tells whether the device draws on a counter, or is in a counter set with compatibility groups.
func (d *device) usesCounterSet() bool {
	return len(d.counters) > 0 || len(d.memberships) > 0 && len(d.api.ConsumesCounters) > 0
}
