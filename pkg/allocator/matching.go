package allocator

import (
	"math"
	"slices"
)

// matchingBound refuses by bipartite matching of missing picks to slots. Where
// devices are whole and independent it is exact, so the search never backtracks far.
type matchingBound struct {
	// seats bounds how many picks each slot can serve.
	seats []int32
	load  []int32
	// flow counts the picks that are matched through each move.
	flow    []int32
	visited []int32
	visit   int32
}

func (s *solver) prepareMatching() {
	b := &s.exhaustive.matching
	b.seats = resize(b.seats, len(s.slots))
	for i := range s.slots {
		b.seats[i] = 1
		if s.slots[i].shareable {
			b.seats[i] = s.sharesThatFit(int32(i))
		}
	}
}

// sharesThatFit assumes that every share is as small as the smallest on offer.
func (s *solver) sharesThatFit(i int32) int32 {
	slot, seats := &s.slots[i], int64(math.MaxInt16)
	for c := range slot.capacities {
		smallest := int64(math.MaxInt64)
		for _, m := range s.exhaustive.movesOf(i) {
			if t := &s.tasks[m.task]; !t.admin {
				smallest = min(smallest, t.shares[i][c])
			}
		}
		if smallest > 0 {
			seats = min(seats, s.free[slot.meterBase+slot.firstCapacity+c]/smallest)
		}
	}
	return int32(seats)
}

// matchingExists considers the slots from first on.
func (s *solver) matchingExists(first int32) bool {
	b := &s.exhaustive.matching
	b.load, b.flow = reset(b.load, len(s.slots)), reset(b.flow, len(s.exhaustive.moves))
	b.visited, b.visit = reset(b.visited, len(s.slots)), 0
	for n, t := range s.tasks {
		if t.admin {
			// Admin access takes no seat.
			if start, _ := slices.BinarySearch(t.candidates, first); (len(t.candidates)-start)*t.requests < t.missing {
				return false
			}
			continue
		}
		for range t.missing {
			b.visit++
			if !s.augment(int32(n), first) {
				return false
			}
		}
	}
	return true
}

// augment seats one more pick of a task, moving other tasks if it must.
func (s *solver) augment(task, first int32) bool {
	e, b, t := &s.exhaustive, &s.exhaustive.matching, &s.tasks[task]
	start, _ := slices.BinarySearch(t.candidates, first)
	flowTo := func(slot int32) *int32 {
		return &b.flow[int(e.firstMove[slot])+slices.Index(e.movesOf(slot), move{slot, task})]
	}
	for _, i := range t.candidates[start:] {
		if b.load[i] < b.seats[i] && int(*flowTo(i)) < t.requests {
			b.load[i]++
			*flowTo(i)++
			return s.spend(1)
		}
	}
	s.spend(len(t.candidates))
	for _, i := range t.candidates[start:] {
		if b.visited[i] == b.visit || int(*flowTo(i)) >= t.requests {
			continue
		}
		b.visited[i] = b.visit
		for m := e.firstMove[i]; m < e.firstMove[i+1]; m++ {
			if other := e.moves[m].task; other != task && b.flow[m] > 0 && s.augment(other, first) {
				b.flow[m]--
				*flowTo(i)++
				return true
			}
		}
	}
	return false
}
