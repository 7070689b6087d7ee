package allocator

import (
	"cmp"
	"slices"
)

// Verdict says whether claims can be allocated on a node, from worst to best.
type Verdict uint8

const (
	// DoesNotFit is certain.
	DoesNotFit Verdict = iota
	// Undecided means that the budget ran out. A larger one may give either answer.
	Undecided
	// Fits comes with a choice of devices.
	Fits
)

// Answer is the result of a search. Equal nodes share one, so it must not be changed.
type Answer struct {
	Verdict Verdict
	// Fallbacks adds up how far down its firstAvailable list each request had to go.
	Fallbacks int
	// Harm is how much the chosen devices take from later claims, and Left what
	// the pools that could serve the claims had free. Both are in chips.
	Harm, Left float32
	// Misalignment grows with the distance between the chosen devices. It is zero if drivers publish no topology.
	Misalignment float32
	// Waits counts the chosen devices that have binding conditions.
	Waits int

	grants []grant
	// steps is the budget that an undecided search had.
	steps int
}

// grant gives one device to an alternative.
type grant struct{ alternative, part, device int32 }

var outOfBudget = &Answer{Verdict: Undecided}

// Question is a shape against one state of a node.
type Question struct {
	problem *problem
	parts   []part
	id      digest
}

// Fit answers from memory, or searches. Once warm, it allocates nothing.
func (s *Shape) Fit(site Site, budget *Budget) *Answer {
	q, ready := s.question(site, budget)
	if !ready {
		return outOfBudget
	}
	return s.answer(q, budget)
}

func (s *Shape) answer(q Question, budget *Budget) *Answer {
	answer, found := s.catalog.answers.get(q.id)
	if !found {
		answer = outOfBudget
	} else if answer.Verdict != Undecided {
		return answer
	}
	steps, isThrottled := s.getSearchSteps(budget)
	if steps > answer.steps {
		answer = q.searchWith(&s.catalog.solver, steps)
		s.spend(budget, (steps-s.catalog.solver.steps)*s.getSearchWeight())
		s.catalog.answers.add(q.id, answer, answer.estimateBytes(), defaultLifetime)
	}
	if isThrottled && answer.Verdict == Undecided && answer.steps < budget.PerSearch {
		s.isDeferred = true
	}
	return answer
}

func (a *Answer) estimateBytes() int { return 80 + 12*len(a.grants) }

// question is false if the budget ran out. The result is valid until the catalog's next question.
func (s *Shape) question(site Site, budget *Budget) (Question, bool) {
	c := s.catalog
	c.parts = c.parts[:0]
	problemID, state := s.id, digest{}
	for _, link := range site {
		m := s.match(link.Usage.Pool, budget)
		if m == nil {
			return Question{}, false
		}
		if !m.matters {
			continue
		}
		c.parts = append(c.parts, part{link, m})
		problemID, state = problemID.then(m.outcome.and(link.Reach.sum)), state.then(link.Usage.state)
		for i, constraint := range s.constraints {
			if constraint.attribute != "" && constraint.first == i {
				problemID = problemID.then(link.Usage.Pool.column(field{name: constraint.attribute}).sum)
			}
		}
	}
	problemID = problemID.then(digestTopology(c.parts))
	p, found := c.problems.get(problemID)
	if !found {
		if !s.trySpend(budget, s.estimateProblemSteps(c.parts)) {
			return Question{}, false
		}
		p = newProblem(s, c.parts)
		c.problems.add(problemID, p, p.estimateBytes(), defaultLifetime)
	}
	return Question{problem: p, parts: c.parts, id: problemID.then(state)}, true
}

// Question prepares a search that can run apart from the catalog. It is false if the budget ran out first.
func (s *Shape) Question(site Site, budget *Budget) (Question, bool) {
	q, ready := s.question(site, budget)
	q.parts = slices.Clone(q.parts)
	return q, ready
}

// Search may run concurrently with anything else.
func (q Question) Search(steps int) *Answer {
	return q.searchWith(&solver{}, steps/q.problem.shape.getSearchWeight())
}

// Remember keeps the result of Search for later calls of Fit.
func (c *Catalog) Remember(q Question, answer *Answer) {
	c.answers.add(q.id, answer, answer.estimateBytes(), backgroundLifetime)
}

func (q Question) searchWith(s *solver, steps int) *Answer {
	s.load(q.problem, q.parts, steps)
	answer := &Answer{Verdict: s.search(), steps: steps}
	if answer.Verdict != Fits {
		return answer
	}
	answer.Harm, answer.Misalignment, answer.Waits, answer.grants = s.rating.harm, s.rating.misalignment, s.rating.waits, s.grants()
	for r, request := range s.shape.requests {
		answer.Fallbacks += s.choices[r] - request.first
	}
	for _, part := range q.parts {
		answer.Left += part.Usage.Free()
	}
	return answer
}

// grants deals each task's picks to its requests in turn, so that no request gets one device twice.
func (s *solver) grants() []grant {
	slices.SortFunc(s.solution, func(a, b pick) int { return cmp.Or(cmp.Compare(a.task, b.task), cmp.Compare(a.slot, b.slot)) })
	grants := make([]grant, 0, len(s.solution))
	for r, t := range s.taskOf {
		next := slices.IndexFunc(s.solution, func(p pick) bool { return int(p.task) == t })
		for _, earlier := range s.taskOf[:r] {
			if earlier == t {
				next++
			}
		}
		for range s.tasks[t].count {
			slot := &s.slots[s.solution[next].slot]
			grants = append(grants, grant{int32(s.choices[r]), slot.part, slot.index})
			next += s.tasks[t].requests
		}
	}
	return grants
}
