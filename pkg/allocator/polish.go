package allocator

import (
	"cmp"
	"slices"
)

const (
	// waitPenalty outweighs any packing gain: a device with binding conditions delays its pod.
	waitPenalty = 100
	// harmTolerance lets sums of the same sizes tie, in whatever order they were added.
	harmTolerance = 1e-3
	// maxStarts bounds how many first devices are tried for a set that should be close together.
	maxStarts = 16
)

// rating is how good a whole solution is.
type rating struct {
	harm, misalignment float32
	waits              int
	// brokenGroups and slack are counted for the first pick of each task.
	brokenGroups, slack float32
}

func (r rating) less(other rating) bool {
	return cmp.Or(compareHarm(r.harm, other.harm), cmp.Compare(r.misalignment, other.misalignment),
		cmp.Compare(r.brokenGroups, other.brokenGroups), cmp.Compare(r.slack, other.slack)) < 0
}

func compareHarm(a, b float32) int {
	if max(a-b, b-a) < harmTolerance {
		return 0
	}
	return cmp.Compare(a, b)
}

// polish picks the devices again, each time the one that does least harm, and of those the best
// placed. If that greedy order leads nowhere, the solution that was found stands.
func (s *solver) polish() {
	if s.pickGreedily(-1) {
		s.solution = append(s.solution[:0], s.picks...)
	}
	s.rating = s.rate(s.solution)
	if s.rating.misalignment == 0 {
		return
	}
	// The first pick cannot know what will be near it, so each place gets a turn.
	first := &s.tasks[s.order[0]]
	var tried [][len(levels)]int32
	for _, i := range first.candidates {
		if slot := &s.slots[i]; slot.size == 1 && len(tried) < maxStarts && !slices.Contains(tried, slot.places) {
			tried = append(tried, slot.places)
			s.tryFrom(i)
		}
	}
}

func (s *solver) tryFrom(start int32) {
	if s.pickGreedily(start) {
		picks := slices.Clone(s.picks)
		if r := s.rate(picks); r.less(s.rating) {
			s.solution, s.rating = append(s.solution[:0], picks...), r
		}
	}
	s.undoTo(0)
}

// rate leaves the node as it was at the start of the search.
func (s *solver) rate(picks []pick) (r rating) {
	s.undoTo(0)
	for i, p := range picks {
		if t := &s.tasks[p.task]; len(picks) > 1 && (i == 0 || picks[i-1].task != p.task) {
			s.countGroups(t)
			place := s.placementOf(t, p.slot)
			r.brokenGroups, r.slack = r.brokenGroups+place[brokenGroups], r.slack+place[slack]
		}
		r.harm += s.harmOf(int(p.task), p.slot)
		if s.slots[p.slot].waits {
			r.waits++
		}
		s.take(int(p.task), p.slot)
	}
	s.undoTo(0)
	r.misalignment = s.misalignment(picks)
	return r
}

// pickGreedily begins with the given slot, unless that is negative.
func (s *solver) pickGreedily(start int32) bool {
	for _, n := range s.order {
		t, first := &s.tasks[n], len(s.picks)
		if first == 0 && start >= 0 {
			s.take(n, start)
		}
		for t.missing > 0 {
			best := s.nextPick(n, s.picks[first:])
			if best < 0 || s.steps < 0 {
				return false
			}
			s.take(n, best)
		}
	}
	return true
}

// nextPick is negative if the task can have no more.
func (s *solver) nextPick(n int, own []pick) int32 {
	t := &s.tasks[n]
	s.countGroups(t)
	s.spend(len(t.candidates) * len(s.picks) / 2)
	best, least, nearest := int32(-1), float32(0), placement{}
	for _, i := range t.candidates {
		if !s.canTake(t.option, i) || s.picked[i] > 0 && timesPicked(own, i) == t.requests {
			continue
		}
		harm := s.harmOf(n, i)
		order := compareHarm(harm, least)
		if best >= 0 && order > 0 {
			continue
		}
		if place := s.placementOf(t, i); best < 0 || order < 0 || place.less(nearest) {
			best, least, nearest = i, harm, place
		}
	}
	return best
}

func timesPicked(picks []pick, slot int32) (times int) {
	for _, p := range picks {
		if p.slot == slot {
			times++
		}
	}
	return times
}

// harmOf measures a pick in chips: the size of every idle device that it makes
// unavailable, plus, for a share, what it leaves on the device. So a partition
// goes where it blocks least, and a share where it fits best.
func (s *solver) harmOf(task int, i int32) float32 {
	slot := &s.slots[i]
	if s.tasks[task].admin {
		return 0
	}
	harm := s.idleOnChip(slot)
	s.take(task, i)
	harm -= s.idleOnChip(slot)
	if slot.shareable {
		harm += slot.size * slot.pool.capacityLeft(slot.device, s.free[slot.meterBase:])
	}
	s.undoTo(len(s.picks) - 1)
	if slot.waits {
		harm += waitPenalty
	}
	return harm
}

func (s *solver) idleOnChip(slot *slot) (size float32) {
	chip, status, free := slot.pool.chips[slot.chip], s.status[slot.deviceBase:], s.free[slot.meterBase:]
	s.spend(len(chip) / 2)
	for _, i := range chip {
		if d := &slot.pool.devices[i]; status[i] == idle && d.canOpen(free) {
			size += d.size
		}
	}
	return size
}
