package allocator

import (
	"cmp"
	"slices"
)

// exhaustive is the memory of the complete search over devices.
//
// Groups of slots do not affect each other, so the search fills one group after
// another. What is left to do then depends only on how much each task still
// misses, and a dead end rules out every state that misses as much or more.
type exhaustive struct {
	// moves are sorted by slot. Those of slot i are moves[firstMove[i]:firstMove[i+1]].
	moves     []move
	firstMove []int32
	// deadEnds holds, for each group, rows of what the tasks missed on entering it.
	deadEnds [][]int16

	supply   supplyBound
	matching matchingBound
}

// move is a task's chance to take a slot.
type move struct{ slot, task int32 }

func (e *exhaustive) movesOf(slot int32) []move {
	return e.moves[e.firstMove[slot]:e.firstMove[slot+1]]
}

// boundsAllow prepares the search, and is false if counting alone refuses the tasks.
func (s *solver) boundsAllow() bool {
	e := &s.exhaustive
	e.moves, e.firstMove = e.moves[:0], reset(e.firstMove, len(s.slots)+1)
	for _, t := range s.order {
		for _, i := range s.tasks[t].candidates {
			e.moves = append(e.moves, move{i, int32(t)})
			e.firstMove[i+1]++
		}
	}
	slices.SortStableFunc(e.moves, func(a, b move) int { return cmp.Compare(a.slot, b.slot) })
	for i := range s.slots {
		e.firstMove[i+1] += e.firstMove[i]
	}
	e.deadEnds = resize(e.deadEnds, s.groups)
	for group := range e.deadEnds {
		e.deadEnds[group] = e.deadEnds[group][:0]
	}
	s.spend(8 * len(e.moves))
	s.prepareSupply()
	if !s.supplySuffices(0) {
		return false
	}
	s.prepareMatching()
	return s.matchingExists(0)
}

// fill completes the picks with the moves from m on.
func (s *solver) fill(m int) bool {
	e := &s.exhaustive
	if !slices.ContainsFunc(s.tasks, func(t task) bool { return t.missing > 0 }) {
		return true
	}
	if m == len(e.moves) || !s.spend(2) {
		return false
	}
	slot := e.moves[m].slot
	group := s.slots[slot].group
	if m == 0 || s.slots[e.moves[m-1].slot].group == group {
		return s.branch(m, 0)
	}
	if !s.supplySuffices(group) || s.isDeadEnd(group) {
		return false
	}
	if s.matchingExists(slot) && s.branch(m, 0) {
		return true
	}
	for _, t := range s.tasks {
		e.deadEnds[group] = append(e.deadEnds[group], int16(t.missing))
	}
	return false
}

// branch tries move m once more, having made it the given number of times, and then goes on without it.
func (s *solver) branch(m, times int) bool {
	next := s.exhaustive.moves[m]
	t := &s.tasks[next.task]
	if t.missing > 0 && times < t.requests && s.canTake(t.option, next.slot) && !s.twinWasPassedOver(next.slot) {
		before := len(s.picks)
		s.take(int(next.task), next.slot)
		if s.branch(m, times+1) {
			return true
		}
		s.undoTo(before)
	}
	return s.fill(m + 1)
}

// twinWasPassedOver means that taking this slot would repeat a branch that has failed.
func (s *solver) twinWasPassedOver(slot int32) bool {
	e := &s.exhaustive
	for twin := s.slots[slot].twin; twin >= 0; twin = s.slots[twin].twin {
		if slices.EqualFunc(e.movesOf(twin), e.movesOf(slot), func(a, b move) bool { return a.task == b.task }) {
			return s.picked[twin] == 0
		}
	}
	return false
}

func (s *solver) isDeadEnd(group int32) bool {
	rows := s.exhaustive.deadEnds[group]
	for end := len(rows); end > 0; end -= len(s.tasks) {
		s.steps--
		if slices.EqualFunc(rows[end-len(s.tasks):end], s.tasks, func(then int16, now task) bool { return now.missing >= int(then) }) {
			return true
		}
	}
	return false
}
