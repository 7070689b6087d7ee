package inventory

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/allocator"
)

const (
	// returnTime is how long room is set aside for a woken pod before the next is woken too.
	returnTime = 2 * time.Second
	// stayLimit removes pods that something else bound just before they entered. The scheduler retries all others sooner.
	stayLimit = 30 * time.Minute
	// maxWakeChecks bounds the time for which the lock is held. Past it, waking everyone is cheaper.
	maxWakeChecks = 100_000
)

// Changes delivers a token when Wakeups may have something to return.
func (inv *Inventory) Changes() <-chan struct{} { return inv.waiting.changes }

// Wakeups returns the waiting pods that should be tried again. Of pods with equal needs, it returns only as many as there is room for.
func (inv *Inventory) Wakeups() []*v1.Pod {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	room := &inv.waiting
	inv.dischargeEnded()
	inv.announceReopened()
	inv.wakeRipe()
	if len(room.gains)*len(room.queues) > maxWakeChecks {
		room.wakeAll()
	} else {
		for _, q := range room.queues {
			inv.wakeQueue(q)
		}
	}
	if len(room.gains) > 0 {
		room.gains = sets.New[*node]()
	}
	due := room.due
	room.due = nil
	return due
}

func (inv *Inventory) wakeQueue(q *queue) {
	for n := range inv.waiting.gains {
		q.open.Insert(n)
	}
	if len(q.open) == 0 {
		return
	}
	q.need.budget = allocator.Budget{Total: attemptBudget.PerSearch, PerSearch: attemptBudget.PerSearch}
	places, latestGain := 0, uint64(0)
	var usable []*node
	for n := range q.open {
		fit := inv.judge(q.need, inv.roomOf(n))
		if fit.Devices == allocator.Undecided {
			inv.waiting.startSearch(q)
		}
		if !fit.Usable() {
			if !inv.wakePreemptor(q, n) {
				q.open.Delete(n)
			}
			continue
		}
		if inv.tellOfHold(q, n) {
			q.open.Delete(n)
			continue
		}
		usable, latestGain = append(usable, n), max(latestGain, n.gainedAt)
		if missing := len(q.waiters) - places; missing > 0 {
			places += max(inv.copies(q.need, inv.roomOf(n), missing), 1)
		}
	}
	if len(usable) > 0 && !inv.waiting.wakeFirst(q, places, latestGain) {
		q.open.Delete(usable...)
	}
}

// wakePreemptor offers a node to the first waiter that could clear it, and tells whether there is one.
func (inv *Inventory) wakePreemptor(q *queue, n *node) bool {
	room := &inv.waiting
	for _, w := range q.waiters {
		// No later waiter can clear more than this.
		most := Clearance{Pods: Below(w.pod), Earmarks: Below(w.pod)}
		if !inv.hasAnythingIn(most) {
			return false
		}
		if w.clears == AsIs || w.seen >= n.gainedAt || room.earmarks[w.pod.UID] != nil || room.holdsAgainst(w.pod).On(n.name) != nil {
			continue
		}
		if !inv.Overlay(most).judge(q.need, n, nil).Usable() {
			return false
		}
		if w.clears == most || inv.Overlay(w.clears).judge(q.need, n, nil).Usable() {
			room.wake(w)
			return true
		}
	}
	return false
}

// tellOfHold is true if a node is held against every waiter that has not tried it.
// Those that would have had its room are woken once, so that their messages say why.
func (inv *Inventory) tellOfHold(q *queue, n *node) bool {
	room := &inv.waiting
	h := room.holds.On(n.name)
	if h == nil {
		return false
	}
	var delayed []*waiter
	for _, w := range q.waiters {
		if room.holdsAgainst(w.pod).On(n.name) != nil {
			delayed = append(delayed, w)
		} else if w.seen < n.gainedAt {
			return false
		}
	}
	for _, w := range delayed[:inv.copies(q.need, inv.roomOf(n), len(delayed))] {
		if w.told != h {
			w.told = h
			room.wake(w)
		}
	}
	return true
}

func (inv *Inventory) wakeRipe() {
	for n := range inv.waiting.gains {
		for e := range inv.waiting.earmarksOn[n] {
			if w := inv.waiting.pods[e.Need.Pod.UID]; w != nil && w.seen < n.gainedAt && inv.fitsEarmark(e, inv.Overlay(AsIs)) {
				inv.waiting.wake(w)
			}
		}
	}
}

// wakeFirst fills the places with waiters that have not seen a gain, and tells whether any of those are left.
func (room *waitingRoom) wakeFirst(q *queue, places int, gainedAt uint64) (more bool) {
	now := time.Now()
	for _, w := range q.waiters {
		switch {
		case !w.woken.IsZero():
			if now.Sub(w.woken) < returnTime {
				places--
			}
		case w.seen >= gainedAt:
		case places <= 0:
			return true
		default:
			room.wake(w)
			places--
		}
	}
	return false
}

// Tick does the waiting room's work that depends on time. Call it about once a second.
func (inv *Inventory) Tick(now time.Time) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	for uid, w := range inv.waiting.pods {
		if now.Sub(w.entered) > stayLimit {
			inv.waiting.dequeue(uid)
		} else if !w.alarm.IsZero() && now.After(w.alarm) {
			inv.waiting.wake(w)
		}
	}
	inv.waiting.endHolds(func(h *NodeHold) bool { return now.After(h.Until) })
	inv.forgetFinishedDepartures()
	inv.resumeDeferred(now)
	inv.waiting.signal()
}
