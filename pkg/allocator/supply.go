package allocator

import "math"

// supplyBound refuses by adding up. For each kind of meter, the values of each
// distinctAttribute constraint, and the seats of each task (bottleneck.go),
// the least that the tasks can use must not exceed what the remaining groups have.
//
// Constraints and tasks beyond maxColumns share columns, which keeps memory linear in the request count.
// The sum of two valid bounds is valid, though weaker.
type supplyBound struct {
	width, firstSeats int
	// least has a row per task: the least that one pick uses of each kind.
	least []float64
	// left has a row per group: what it and all later groups have of each kind.
	left    []float64
	use     []float64
	counted []bool
	draws   []draw
	// seatings is indexed by meter.
	seatings [][]seating
}

// maxColumns limits the columns for constraints, and again those for seats.
const maxColumns = 32

func (b *supplyBound) getSeatColumn(task int32) int { return b.firstSeats + int(task)%maxColumns }

func (s *solver) prepareSupply() {
	b := &s.exhaustive.supply
	b.firstSeats = s.kindCount + min(len(s.values), maxColumns)
	if b.width = b.firstSeats; len(s.free) > 0 {
		b.width += min(len(s.tasks), maxColumns)
	}
	b.least, b.left = resize(b.least, len(s.tasks)*b.width), reset(b.left, (s.groups+1)*b.width)
	b.counted = reset(b.counted, len(s.free))
	for i := range b.least {
		b.least[i] = math.Inf(1)
	}
	b.seatings = resize(b.seatings, len(s.free))
	for meter := range b.seatings {
		b.seatings[meter] = b.seatings[meter][:0]
	}
	for _, m := range s.exhaustive.moves {
		s.findBottleneck(m)
	}
	for _, m := range s.exhaustive.moves {
		s.measure(m)
		least := b.least[int(m.task)*b.width:]
		for kind, used := range b.use {
			least[kind] = min(least[kind], used)
		}
	}
	for c := range s.taken {
		clear(s.taken[c])
	}
	for i := s.groups*b.width - 1; i >= 0; i-- {
		b.left[i] += b.left[i+b.width]
	}
}

// measure puts what a move surely uses in b.use, and credits what it touches to its
// group. It borrows s.taken to count each value once.
func (s *solver) measure(m move) {
	b, slot, t := &s.exhaustive.supply, &s.slots[m.slot], &s.tasks[m.task]
	b.use = reset(b.use, b.width)
	left := b.left[int(slot.group)*b.width:]
	for _, d := range s.drawsOf(m) {
		b.use[s.kinds[d.meter]] += float64(d.amount)
		s.measureSeats(d)
		if !b.counted[d.meter] {
			b.counted[d.meter] = true
			left[s.kinds[d.meter]] += float64(max(s.free[d.meter], 0))
		}
	}
	for _, c := range t.distinct {
		for _, value := range s.getValueNumbers(c, m.slot) {
			b.use[s.kindCount+c%maxColumns]++
			if !s.taken[c][value] {
				s.taken[c][value] = true
				left[s.kindCount+c%maxColumns]++
			}
		}
	}
}

func (s *solver) supplySuffices(group int32) bool {
	const roundingSlack = 1 + 1e-9
	b := &s.exhaustive.supply
	s.steps -= b.width * len(s.tasks) / 8
	for kind, left := range b.left[int(group)*b.width:][:b.width] {
		var needed float64
		for t := range s.tasks {
			needed += float64(s.tasks[t].missing) * b.least[t*b.width+kind]
		}
		if needed > left*roundingSlack {
			return false
		}
	}
	return true
}
