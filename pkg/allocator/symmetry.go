package allocator

import (
	"encoding/binary"
	"slices"
)

// symmetry tells which values of an attribute can trade places, such as the parentUUIDs
// of two idle GPUs. It is worked out once a search first has to backtrack over values.
type symmetry struct {
	// classes has, for each attribute's first constraint, a digest per value, which
	// is equal for values that can trade places. It is empty until needed.
	classes [][]digest
	// groups describes each group of slots without saying which one it is.
	groups [][]byte
	// starts holds the first slot of each group.
	starts []int32
}

// mirrorsEarlierValue means that the value at position would repeat a branch of constraint c that has failed.
func (s *solver) mirrorsEarlierValue(c int, position int32) bool {
	r := &s.ranges[c]
	if position == 0 || s.pinnedBefore(c, r.order[position]) {
		return false
	}
	classes := s.valueClasses(s.shape.constraints[c].first)
	s.spend(int(position))
	return slices.ContainsFunc(r.order[:position], func(earlier int32) bool {
		return classes[earlier] == classes[r.order[position]] && !s.pinnedBefore(c, earlier)
	})
}

func (s *solver) pinnedBefore(c int, value int32) bool {
	for earlier := range c {
		if s.pins(earlier, c, value) {
			return true
		}
	}
	return false
}

// pins tells whether a constraint, which must be settled, took this value of constraint c's attribute.
func (s *solver) pins(settled, c int, value int32) bool {
	r := &s.ranges[settled]
	return r.active && s.shape.constraints[settled].first == s.shape.constraints[c].first && r.order[r.low] == value
}

func (s *solver) valueClasses(c int) []digest {
	y := &s.symmetry
	if len(y.classes[c]) > 0 {
		return y.classes[c]
	}
	s.describeGroups(c)
	classes := reset(y.classes[c], s.valueCounts[c])
	for group, description := range y.groups {
		start, end := y.starts[group], y.starts[group+1]
		if entries := s.values[c][start:end]; entries[0] >= 0 && slices.Min(entries) == slices.Max(entries) {
			classes[entries[0]] = classes[entries[0]].and(digestBytes(description))
		} else {
			// A value that shares a group with another is like no other.
			for i := start; i < end; i++ {
				for _, value := range s.getValueNumbers(c, i) {
					classes[value] = classes[value].and(digestOf(value))
				}
			}
		}
		s.spend(4 + len(description)/4)
	}
	y.classes[c] = classes
	return classes
}

// describeGroups writes down all that the search can see of each group, apart from the attribute of constraint c.
func (s *solver) describeGroups(c int) {
	y := &s.symmetry
	y.groups, y.starts = resize(y.groups, s.groups), y.starts[:0]
	for i := range int32(len(s.slots)) {
		if group := int(s.slots[i].group); group == len(y.starts) {
			y.groups[group], y.starts = y.groups[group][:0], append(y.starts, i)
		}
		s.describeSlot(i, c)
	}
	y.starts = append(y.starts, int32(len(s.slots)))
	for a, o := range s.options[:len(s.shape.alternatives)] {
		for _, i := range o.candidates {
			s.note(i, int64(a), int64(i-y.starts[s.slots[i].group]))
			if s.slots[i].shareable {
				s.note(i, o.shares[i]...)
			}
		}
	}
}

// describeSlot gives meters and distinct values relative to those of the group's first slot.
func (s *solver) describeSlot(i int32, c int) {
	slot := &s.slots[i]
	start := s.symmetry.starts[slot.group]
	origin := s.slots[start].meterBase
	if counters := s.slots[start].counters; len(counters) > 0 {
		origin += counters[0].meter
	}
	s.note(i, -1, int64(s.status[slot.deviceBase+slot.index]), int64(len(slot.counters)), int64(slot.capacities))
	if slot.shareable {
		s.note(i, -2)
		s.note(i, s.free[slot.meterBase+slot.firstCapacity:][:slot.capacities]...)
	}
	for _, counter := range slot.counters {
		meter := slot.meterBase + counter.meter
		s.note(i, int64(meter-origin), counter.amount, s.free[meter])
	}
	if slot.isRepeated {
		s.note(i, -3, int64(slot.index-s.slots[start].index), int64(slot.part-s.slots[start].part))
	}
	s.describeMemberships(i, &s.slots[start])
	for other, constraint := range s.shape.constraints {
		switch value := s.values[other][i]; {
		case constraint.first == c:
		case constraint.distinct:
			origin := int32(0)
			if values := s.getValueNumbers(other, start); len(values) > 0 {
				origin = values[0]
			}
			s.note(i, 0, int64(len(s.getValueNumbers(other, i))))
			for _, value := range s.getValueNumbers(other, i) {
				s.note(i, int64(value-origin))
			}
		default:
			s.note(i, 1, int64(value))
		}
	}
}

// describeMemberships gives meters relative to those of first.
func (s *solver) describeMemberships(i int32, first *slot) {
	slot, origin := &s.slots[i], first.meterBase
	if len(first.memberships) > 0 {
		origin += first.memberships[0].set
	}
	for _, m := range slot.memberships {
		s.note(i, -4, int64(slot.meterBase+m.set-origin), s.free[slot.meterBase+m.set], int64(len(m.groups)))
		for _, group := range m.groups {
			s.note(i, int64(slot.meterBase+group-origin), s.free[slot.meterBase+group])
		}
	}
}

func (s *solver) note(slot int32, numbers ...int64) {
	description := &s.symmetry.groups[s.slots[slot].group]
	for _, n := range numbers {
		*description = binary.AppendVarint(*description, n)
	}
}
