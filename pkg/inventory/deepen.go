package inventory

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/allocator"
)

const (
	// maxEffort caps one background search, at some ten seconds.
	maxEffort = 1 << 30
	// lockedTurnSteps is the budget for the part of a background turn that holds the lock.
	lockedTurnSteps = 1 << 18
)

// search is the background work on the nodes that an attempt left undecided.
type search struct {
	// slot is the next node to look at, and effort the budget for each in this round.
	slot, effort int
	// selectorSteps is the step limit of a selector task. It grows whenever it proves too low.
	selectorSteps int
	// skipsIneligible is false if no node is eligible. Explain then covers all nodes, and needs them decided.
	skipsIneligible bool
	// hasAnnouncedFit is set once the pods have been woken for a node that needed no search of its own.
	hasAnnouncedFit bool
	// tried holds the answers that this round has left undecided.
	tried sets.Set[*allocator.Answer]
	// virtualTime orders the searches, as in fair queueing. A turn adds its step limit, multiplied by the number
	// of searches in the same namespace, so that namespaces get equal time however many pods they have.
	virtualTime int
	namespace   string
}

// startSearch does nothing if the queue has a search already.
func (room *waitingRoom) startSearch(q *queue) {
	if q.search != nil {
		return
	}
	effort := 16 * attemptBudget.PerSearch
	s := &search{effort: effort, selectorSteps: effort, namespace: q.need.Pod.Namespace}
	s.tried = sets.New[*allocator.Answer]()
	q.search, s.virtualTime = s, room.virtualTime+effort*room.searchCounts[s.namespace]
	room.searchCounts[s.namespace]++
	room.searching.Insert(q)
}

// stopSearch does nothing if the queue has no search.
func (room *waitingRoom) stopSearch(q *queue) {
	if q.search == nil {
		return
	}
	if room.searchCounts[q.search.namespace]--; room.searchCounts[q.search.namespace] == 0 {
		delete(room.searchCounts, q.search.namespace)
	}
	q.search = nil
	room.searching.Delete(q)
}

// turn is one unit of background work. At most one of task and question is set.
type turn struct {
	queue    *queue
	search   *search
	task     *allocator.SelectorTask
	question *allocator.Question
}

// Deepen runs one turn of background work, and tells whether there was any. A turn evaluates a selector or searches
// one undecided node, without holding the lock. Each round over the fleet gets more effort than the last. The pods
// are woken when a node fits, or when none is undecided any more. Deepen must not be called concurrently.
func (inv *Inventory) Deepen() bool {
	t := inv.beginTurn()
	if t == nil {
		return false
	}
	var answer *allocator.Answer
	steps := lockedTurnSteps
	switch s := t.search; {
	case t.question != nil:
		answer, steps = t.question.Search(s.effort), steps+s.effort
	case t.task != nil:
		if steps += s.selectorSteps; !t.task.Run(s.selectorSteps) {
			s.selectorSteps *= 4
		}
	}
	inv.endTurn(t, answer, steps)
	return true
}

// beginTurn selects the search with the least virtual time, and advances it to its next unit of work.
func (inv *Inventory) beginTurn() *turn {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	var q *queue
	for other := range inv.waiting.searching {
		if q == nil || other.search.virtualTime < q.search.virtualTime {
			q = other
		}
	}
	if q == nil {
		return nil
	}
	t := &turn{queue: q, search: q.search}
	inv.waiting.virtualTime = q.search.virtualTime
	q.need.budget = allocator.Budget{Total: lockedTurnSteps, PerSearch: attemptBudget.PerSearch, IsBackground: true}
	if t.search.slot == 0 {
		isEligible := func(n *node) bool { return n != nil && n.api != nil && q.need.eligible(n.api) }
		t.search.skipsIneligible = slices.ContainsFunc(inv.slots, isEligible)
	}
	for v := inv.viewOf(q.need); t.search.slot < len(inv.slots); t.search.slot++ {
		if inv.findWork(t, v) {
			return t
		}
	}
	inv.finishRound(q)
	return t
}

// findWork is true if the node at the search's slot needs this turn, or a later one if the budget is spent.
func (inv *Inventory) findWork(t *turn, v *view) bool {
	need, n := t.queue.need, inv.slots[t.search.slot]
	wasUndecided := v.cells[t.search.slot].Devices == allocator.Undecided
	c := inv.fitIn(v, need, t.search.slot)
	if wasUndecided && c.Usable() && !t.search.hasAnnouncedFit {
		t.search.hasAnnouncedFit = true
		inv.waiting.announceResult(t.queue)
	}
	if c.Devices != allocator.Undecided || !c.Eligible && t.search.skipsIneligible {
		return false
	}
	cacheOnly := &allocator.Budget{IsBackground: true}
	shape, site := inv.planFor(need, n).shape, inv.consider(need, inv.roomOf(n), cacheOnly).site
	question, isReady := shape.Question(site, &need.budget)
	if shape.HasFailed() {
		return false
	}
	if !isReady {
		t.task = shape.TakeSelectorTask()
		return true
	}
	// Equal nodes share an answer, which is worth one search a round.
	if t.search.tried.Has(shape.Fit(site, cacheOnly)) {
		return false
	}
	t.question = &question
	return true
}

func (inv *Inventory) endTurn(t *turn, answer *allocator.Answer, steps int) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	s := t.search
	s.virtualTime += steps * inv.waiting.searchCounts[s.namespace]
	if t.task != nil {
		inv.catalog.StoreSelectorTask(t.task)
	}
	if answer == nil {
		return
	}
	inv.catalog.Remember(*t.question, answer)
	switch answer.Verdict {
	case allocator.Undecided:
		s.tried.Insert(answer)
		s.slot++
	case allocator.Fits:
		inv.waiting.announceResult(t.queue)
	}
}

// finishRound goes on while a node is undecided, even if others fit: another plugin may refuse those.
func (inv *Inventory) finishRound(q *queue) {
	if s := q.search; len(s.tried) > 0 {
		s.slot, s.effort, s.tried = 0, min(4*s.effort, maxEffort), sets.New[*allocator.Answer]()
		return
	}
	inv.waiting.finishSearch(q)
}

func (room *waitingRoom) finishSearch(q *queue) {
	room.stopSearch(q)
	q.isDeferred = false
	if room.detached[q.need.key] == q {
		delete(room.detached, q.need.key)
	}
	room.announceResult(q)
}

// announceResult has the pods of a queue tried again. Those of a detached queue watch Gains.
func (room *waitingRoom) announceResult(q *queue) {
	if room.wakeAllOf(q); !q.detachedUntil.IsZero() {
		room.gainCount++
	}
}
