package inventory

import "time"

const (
	// sharedStepsPerTick is what all pods together may spend between two calls of Tick beyond their own credit.
	// It bounds the delay from any number of costly pods to some 100 ms, plus about a millisecond for each.
	sharedStepsPerTick = 1 << 23
	// maxDetachedQueues and detachedTimeout bound the background work for needs whose pods are not tracked.
	// The end of any such search has all those pods tried again, including any that found no queue.
	maxDetachedQueues = 256
	detachedTimeout   = time.Minute
)

// EnableThrottling bounds the total work for costly claims, and defers the rest to Deepen.
// The caller must then call Tick and Deepen.
// A simulation has no other tenant to protect, and stays reproducible without.
func (inv *Inventory) EnableThrottling() {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.isThrottling = true
	inv.catalog.SetSharedSteps(sharedStepsPerTick)
}

// recordDeferred has the next Tick start a search for a need. That covers the callers that do not report an
// undecided node through Refused, such as preemption and the planning of a gang.
func (room *waitingRoom) recordDeferred(need *Need) {
	if q := room.queues[need.key]; q != nil {
		q.isDeferred = true
	} else if room.detached[need.key] == nil && len(room.detached) < maxDetachedQueues {
		room.detached[need.key] = &queue{need: new(*need), detachedUntil: time.Now().Add(detachedTimeout)}
	}
}

// resumeDeferred refills the shared steps, and starts the searches that recordDeferred has asked for.
func (inv *Inventory) resumeDeferred(now time.Time) {
	room := &inv.waiting
	if inv.isThrottling {
		inv.catalog.SetSharedSteps(sharedStepsPerTick)
	}
	for _, q := range room.queues {
		if q.isDeferred {
			room.startSearch(q)
		}
	}
	for _, q := range room.detached {
		if now.After(q.detachedUntil) {
			// If its pods still wait, their next attempt continues from the cached results.
			room.finishSearch(q)
		} else {
			room.startSearch(q)
		}
	}
}
