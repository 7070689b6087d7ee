package allocator

import (
	"cmp"
	"slices"
)

// pack finds devices for some of the requests, under the current choices and value
// ranges. It leaves the node as it was, and on success the picks in s.solution.
func (s *solver) pack(requests []int) bool {
	if !s.gatherTasks(requests) {
		return false
	}
	found := s.firstFit()
	if !found {
		s.undoTo(0)
		found = s.boundsAllow() && s.fill(0)
	}
	if found {
		s.solution = append(s.solution[:0], s.picks...)
	}
	s.undoTo(0)
	return found
}

// mayPack is pack without the search. Only false is certain.
func (s *solver) mayPack(requests []int) bool {
	if !s.gatherTasks(requests) {
		return false
	}
	found := s.firstFit()
	s.undoTo(0)
	return found || s.boundsAllow()
}

// gatherTasks merges equal requests, so that their permutations are never tried. It is false if one has too few candidates.
func (s *solver) gatherTasks(requests []int) bool {
	total := 0
	for _, r := range requests {
		total += len(s.options[s.choices[r]].candidates)
	}
	if !s.spend(total/2 + 4*len(requests)) {
		return false
	}
	s.tasks, s.candidates = s.tasks[:0], resize(s.candidates, total)[:0]
	for _, r := range requests {
		o := &s.options[s.choices[r]]
		usable := s.usableCandidates(o)
		if len(usable) < o.count {
			return false
		}
		t := slices.IndexFunc(s.tasks, func(t task) bool { return t.kind == o.kind && slices.Equal(t.candidates, usable) })
		if t < 0 {
			t = len(s.tasks)
			s.tasks = append(s.tasks, task{option: o, candidates: usable})
		}
		s.taskOf[r] = t
		s.tasks[t].requests++
		s.tasks[t].missing += o.count
	}
	s.order = resize(s.order, len(s.tasks))
	for t := range s.order {
		s.order[t] = t
	}
	slices.SortStableFunc(s.order, func(a, b int) int {
		first, second := &s.tasks[a], &s.tasks[b]
		return cmp.Or(cmp.Compare(len(first.candidates)-first.missing, len(second.candidates)-second.missing),
			cmp.Compare(s.shareSize(second), s.shareSize(first)))
	})
	return true
}

// shareSize is the fraction that a task takes of its first candidate, if that is shareable. Large shares pack best when placed first.
func (s *solver) shareSize(t *task) float32 {
	slot := &s.slots[t.candidates[0]]
	if !slot.shareable {
		return 0
	}
	return slot.pool.fractionOf(slot.device, t.shares[t.candidates[0]])
}

func (s *solver) usableCandidates(o *option) []int32 {
	start := len(s.candidates)
	for _, i := range o.candidates {
		outOfRange := func(c int) bool { return !s.ranges[c].allowsAny(s.getValueNumbers(c, i)) }
		if !slices.ContainsFunc(o.matched, outOfRange) && s.canTake(o, i) {
			s.candidates = append(s.candidates, i)
		}
	}
	return s.candidates[start:]
}

// firstFit settles nearly all claims that can be met.
func (s *solver) firstFit() bool {
	for _, n := range s.order {
		t := &s.tasks[n]
		for _, i := range t.candidates {
			// One request takes a device once, even a shareable one.
			for times := 0; times < t.requests && t.missing > 0 && s.canTake(t.option, i); times++ {
				s.take(n, i)
			}
			if t.missing == 0 {
				break
			}
		}
		if t.missing > 0 {
			return false
		}
	}
	return true
}
