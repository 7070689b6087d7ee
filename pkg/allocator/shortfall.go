package allocator

import (
	"slices"
	"sort"
)

// tryRelaxed searches an easier variant of a question, outside the catalog's memory.
func (s *Shape) tryRelaxed(p *problem, q Question, budget *Budget) Verdict {
	solver := &s.catalog.solver
	steps, _ := s.getSearchSteps(budget)
	if steps <= 0 {
		return Undecided
	}
	solver.load(p, q.parts, steps)
	verdict := solver.decide()
	s.spend(budget, (steps-solver.steps)*s.getSearchWeight())
	return verdict
}

// unconstrained returns the problem without the constraints that the claims name.
func (p *problem) unconstrained() *problem {
	free := *p
	free.options = slices.Clone(p.options)
	for i := range free.options {
		o := &free.options[i]
		o.matched = nil
		o.distinct = slices.DeleteFunc(slices.Clone(o.distinct), func(c int) bool { return p.shape.constraints[c].attribute != "" })
	}
	return &free
}

// mostThatFit counts how many of the devices asked for fit together, taken in the order of the
// requests. It is zero if the claims ask for no fixed number, or if the budget ran out.
func (s *Shape) mostThatFit(p *problem, q Question, budget *Budget) int {
	total := 0
	for _, a := range s.alternatives {
		if a.wantsAll() || len(s.alternatives) > len(s.requests) {
			return 0
		}
		total += int(a.Count)
	}
	decided := true
	most := sort.Search(total-1, func(n int) bool {
		verdict := s.tryRelaxed(p.firstDevices(n+1), q, budget)
		decided = decided && verdict != Undecided
		return verdict != Fits
	})
	if !decided {
		return 0
	}
	return most
}

// firstDevices cuts short a problem that has neither alternatives nor matchAttribute constraints.
func (p *problem) firstDevices(count int) *problem {
	cut, shape := *p, *p.shape
	cut.shape, cut.options = &shape, slices.Clone(p.options)
	last := 0
	for ; count > cut.options[last].count; last++ {
		count -= cut.options[last].count
	}
	shape.requests = shape.requests[:last+1]
	o := &cut.options[last]
	o.count, o.kind = count, o.kind.then(digestOf(count))
	return &cut
}
