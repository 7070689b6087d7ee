package allocator

// solver is the working memory of a search. It is reused, so a warm search allocates nothing.
//
// The search has three levels: alternatives (search.go), values of matchAttribute
// constraints (values.go), and devices (pack.go). The upper two prune by asking
// the levels below with their open choices loosened.
type solver struct {
	*problem
	steps int

	// The node as the search has changed it. status and free are indexed from a slot's bases.
	status []status
	free   []int64
	// picked counts the picks of each slot.
	picked []int32
	// taken marks the values in use under each distinctAttribute constraint.
	taken [][]bool

	// choices holds the option of each request.
	choices []int
	ranges  []valueRange
	// everyRequest counts from zero, and neighbours is a part of it.
	everyRequest, neighbours []int

	tasks []task
	// order lists the tasks with the least to spare first.
	order      []int
	taskOf     []int
	candidates []int32
	picks      []pick
	// solution is the last complete set of picks.
	solution []pick
	// rating is that of the solution, once it is polished.
	rating rating
	places []group

	exhaustive exhaustive
	symmetry   symmetry
}

// task is one or more requests that have become indistinguishable.
type task struct {
	*option
	candidates []int32
	requests   int
	// missing is how many picks the task still needs.
	missing int
}

type pick struct {
	task, slot int32
	// opened says that this pick drew the device's counters.
	opened bool
}

// reset returns a zeroed slice of the given length, in the old memory if that is large enough.
func reset[T any](buffer []T, length int) []T {
	buffer = resize(buffer, length)
	clear(buffer)
	return buffer
}

// resize is reset without zeroing, for elements that own buffers themselves.
func resize[T any](buffer []T, length int) []T {
	if cap(buffer) < length {
		buffer = append(buffer[:cap(buffer)], make([]T, length-cap(buffer))...)
	}
	return buffer[:length]
}

// stepsPerSearch pays for loading the node and remembering the answer.
const stepsPerSearch = 30

func (s *solver) load(p *problem, parts []part, steps int) {
	s.problem, s.steps = p, steps
	s.status, s.free, s.picks = s.status[:0], s.free[:0], s.picks[:0]
	for _, part := range parts {
		for i := range part.Usage.holders {
			s.status = append(s.status, part.Usage.status(i))
		}
		s.free = append(s.free, part.Usage.free...)
	}
	s.spend(stepsPerSearch + len(s.status)/4)
	s.symmetry.classes = resize(s.symmetry.classes, len(p.values))
	s.picked = reset(s.picked, len(p.slots))
	s.taken, s.ranges = resize(s.taken, len(p.values)), resize(s.ranges, len(p.values))
	for c := range p.values {
		s.taken[c] = reset(s.taken[c], p.valueCounts[c])
		s.symmetry.classes[c] = s.symmetry.classes[c][:0]
	}
	s.choices, s.taskOf = reset(s.choices, len(p.shape.requests)), reset(s.taskOf, len(p.shape.requests))
	s.everyRequest = resize(s.everyRequest, len(s.choices))
	for r := range s.choices {
		s.choices[r], s.everyRequest[r] = s.loose(r), r
	}
}

func (p *problem) loose(request int) int { return len(p.shape.alternatives) + request }

// spend is false once the budget is used up. Every level then fails, and the search ends undecided.
func (s *solver) spend(steps int) bool {
	s.steps -= steps
	return s.steps >= 0
}

func (s *solver) canTake(o *option, i int32) bool {
	for _, c := range o.distinct {
		for _, value := range s.getValueNumbers(c, i) {
			if s.taken[c][value] {
				return false
			}
		}
	}
	if o.admin {
		return true
	}
	slot := &s.slots[i]
	free := s.free[slot.meterBase:]
	if status := s.status[slot.deviceBase+slot.index]; status == closed || status == idle && !slot.canOpen(free) {
		return false
	}
	if slot.shareable {
		for c, amount := range o.shares[i] {
			if free[int(slot.firstCapacity)+c] < amount {
				return false
			}
		}
	}
	return true
}

func (s *solver) take(t int, i int32) {
	slot := &s.slots[i]
	status := &s.status[slot.deviceBase+slot.index]
	p := pick{task: int32(t), slot: i, opened: !s.tasks[t].admin && *status == idle}
	if p.opened {
		*status = closed
		if slot.shareable {
			*status = shared
		}
	}
	s.picks = append(s.picks, p)
	s.charge(p, 1)
}

// undoTo takes back all picks but the first n.
func (s *solver) undoTo(n int) {
	for len(s.picks) > n {
		p := s.picks[len(s.picks)-1]
		s.picks = s.picks[:len(s.picks)-1]
		if slot := &s.slots[p.slot]; p.opened {
			s.status[slot.deviceBase+slot.index] = idle
		}
		s.charge(p, -1)
	}
}

func (s *solver) charge(p pick, sign int64) {
	t, slot := &s.tasks[p.task], &s.slots[p.slot]
	t.missing -= int(sign)
	s.picked[p.slot] += int32(sign)
	for _, c := range t.distinct {
		for _, value := range s.getValueNumbers(c, p.slot) {
			s.taken[c][value] = sign > 0
		}
	}
	free := s.free[slot.meterBase:]
	if p.opened {
		slot.open(free, sign)
	}
	if slot.shareable && !t.admin {
		for c, amount := range t.shares[p.slot] {
			free[int(slot.firstCapacity)+c] -= sign * amount
		}
	}
}
