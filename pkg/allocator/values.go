package allocator

import (
	"cmp"
	"math"
	"slices"
)

// valueRange is the values that a matchAttribute constraint may still take.
type valueRange struct {
	// active is false while the constraint restricts nothing.
	active bool
	// order lists the values that could work, tightest first. position is its inverse, or -1.
	order, position []int32
	// Only order[low:high] is allowed.
	low, high int32
	// bundles bounds how many times the constraint's requests fit within each value.
	bundles []int32
	// spare counts the usable devices of each value, and offered those of one request.
	spare, offered []int32
}

func (r *valueRange) allowsAny(values []int32) bool {
	for _, value := range values {
		if !r.active || r.position[value] >= r.low && r.position[value] < r.high {
			return true
		}
	}
	return false
}

// chooseValues settles the matchAttribute constraints for the chosen alternatives.
func (s *solver) chooseValues() bool {
	for c, constraint := range s.shape.constraints {
		if s.ranges[c].active = false; !constraint.distinct {
			s.openRange(c)
		}
	}
	return s.chooseValue(0)
}

func (s *solver) openRange(c int) {
	r, count := &s.ranges[c], s.valueCounts[c]
	r.bundles, r.spare, r.position = resize(r.bundles, count), reset(r.spare, count), resize(r.position, count)
	for value := range count {
		r.bundles[value], r.position[value] = math.MaxInt16, -1
	}
	for _, choice := range s.choices {
		if o := &s.options[choice]; slices.Contains(o.matched, c) {
			r.active = true
			s.countOffers(c, o)
		}
	}
	r.order = r.order[:0]
	for value := range int32(count) {
		if r.bundles[value] > 0 {
			r.order = append(r.order, value)
		}
	}
	slices.SortStableFunc(r.order, func(a, b int32) int { return cmp.Compare(r.spare[a], r.spare[b]) })
	for position, value := range r.order {
		r.position[value] = int32(position)
	}
	r.low, r.high = 0, int32(len(r.order))
}

func (s *solver) countOffers(c int, o *option) {
	r := &s.ranges[c]
	r.offered = reset(r.offered, len(r.bundles))
	s.spend(len(o.candidates) / 2)
	for _, i := range o.candidates {
		if !s.canTake(o, i) {
			continue
		}
		for _, value := range s.getValueNumbers(c, i) {
			r.spare[value]++
			r.offered[value]++
			if o.admin || s.slots[i].shareable {
				r.offered[value] += int32(len(s.choices))
			}
		}
	}
	for value, offered := range r.offered {
		r.bundles[value] = min(r.bundles[value], offered/int32(o.count))
	}
}

// chooseValue fixes the constraints from c on.
func (s *solver) chooseValue(c int) bool {
	for c < len(s.ranges) && !s.ranges[c].active {
		c++
	}
	if c == len(s.ranges) {
		return s.pack(s.everyRequest)
	}
	if !s.mayPack(s.everyRequest) {
		return false
	}
	r := &s.ranges[c]
	low, high := r.low, r.high
	for position := low; position < high && s.twinsHaveRoom(c, position); position++ {
		if s.mirrorsEarlierValue(c, position) {
			continue
		}
		s.narrow(c, position, position+1)
		if s.neighboursFit(c, r.order[position]) && s.chooseValue(c+1) {
			return true
		}
	}
	s.narrow(c, low, high)
	return false
}

// neighboursFit packs only the requests that the constraints up to c tie to one value, which is quick to refute.
func (s *solver) neighboursFit(c int, value int32) bool {
	s.neighbours = s.neighbours[:0]
	for r, choice := range s.choices {
		if slices.ContainsFunc(s.options[choice].matched, func(other int) bool { return other <= c && s.pins(other, c, value) }) {
			s.neighbours = append(s.neighbours, r)
		}
	}
	return s.pack(s.neighbours)
}

// narrow restricts a constraint, and keeps its later twins from going back to earlier values.
func (s *solver) narrow(c int, low, high int32) {
	s.ranges[c].low, s.ranges[c].high = low, high
	for later := c + 1; later < len(s.ranges); later++ {
		if s.shape.constraints[later].twin == c {
			s.ranges[later].low, c = low, later
		}
	}
}

// twinsHaveRoom counts whether constraint c and its later twins can fit in the values from position on.
func (s *solver) twinsHaveRoom(c int, position int32) bool {
	constraints := s.shape.constraints
	needed := 1
	for earlier := constraints[c].twin; earlier >= 0 && s.ranges[earlier].low == position; earlier = constraints[earlier].twin {
		needed++
	}
	for last, later := c, c+1; later < len(constraints); later++ {
		if constraints[later].twin == last {
			needed, last = needed+1, later
		}
	}
	r := &s.ranges[c]
	for _, value := range r.order[position:] {
		if needed -= int(r.bundles[value]); needed <= 0 {
			return s.steps >= 0
		}
	}
	return false
}
