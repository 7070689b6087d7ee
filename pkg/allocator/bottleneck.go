package allocator

// Each task adds a column to the supply bound, counted in seats for that task. A
// meter that limits one of the task's moves has as many seats as that move's amount
// goes into it, and every move takes the seats that it surely blocks. This sees
// that a 4g partition costs two places for a 2g, and that nine shares of more
// than half need nine devices.

// drawsOf lists what a move surely takes, with meters indexed as in s.free. The result is valid until the next call.
func (s *solver) drawsOf(m move) []draw {
	b, slot, t := &s.exhaustive.supply, &s.slots[m.slot], &s.tasks[m.task]
	b.draws = b.draws[:0]
	switch {
	case t.admin:
	case slot.shareable:
		for c, amount := range t.shares[m.slot] {
			b.draws = append(b.draws, draw{slot.meterBase + slot.firstCapacity + int32(c), amount})
		}
	default:
		for _, counter := range slot.counters {
			b.draws = append(b.draws, draw{slot.meterBase + counter.meter, counter.amount})
		}
	}
	return b.draws
}

// seating is the size of a task's seats on one meter.
type seating struct {
	task int32
	size int64
}

// findBottleneck lays out seats on the meter of which a move takes the largest part.
func (s *solver) findBottleneck(m move) {
	b := &s.exhaustive.supply
	tightest, largest := draw{}, 0.0
	for _, d := range s.drawsOf(m) {
		if part := float64(d.amount) / float64(max(s.free[d.meter], 1)); part > largest {
			tightest, largest = d, part
		}
	}
	if largest == 0 {
		return
	}
	for _, laid := range b.seatings[tightest.meter] {
		if laid.task == m.task {
			return
		}
	}
	b.seatings[tightest.meter] = append(b.seatings[tightest.meter], seating{m.task, tightest.amount})
	b.left[int(s.slots[m.slot].group)*b.width+b.getSeatColumn(m.task)] += float64(s.free[tightest.meter] / tightest.amount)
}

// measureSeats adds the seats that a draw blocks to b.use.
func (s *solver) measureSeats(d draw) {
	b, free := &s.exhaustive.supply, s.free[d.meter]
	s.steps -= len(b.seatings[d.meter]) / 4
	for _, seats := range b.seatings[d.meter] {
		blocked := d.amount / seats.size
		if blocked > 0 && free-d.amount < seats.size {
			blocked = free / seats.size
		}
		b.use[b.getSeatColumn(seats.task)] += float64(blocked)
	}
}
