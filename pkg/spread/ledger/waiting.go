package ledger

import (
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/spread"
)

// stayLimit removes pods that were deleted just before their turn. The scheduler retries all others sooner.
const stayLimit = 30 * time.Minute

// waitingRoom holds each pod from its turn until it is reserved, so that no change
// can fall between a refusal and the start of the wait. Freed room is the inventory's to announce.
type waitingRoom struct {
	pods map[types.UID]waiter
	// strict are those that take turns.
	strict  map[types.UID]waiter
	due     []*v1.Pod
	changes chan struct{}
}

type waiter struct {
	*Turn
	entered time.Time
}

func newWaitingRoom() waitingRoom {
	return waitingRoom{pods: map[types.UID]waiter{}, strict: map[types.UID]waiter{}, changes: make(chan struct{}, 1)}
}

func (room *waitingRoom) enter(t *Turn) {
	uid, w := t.need.Pod.UID, waiter{t, time.Now()}
	room.leave(uid)
	if room.pods[uid] = w; t.takesTurns() {
		room.strict[uid] = w
	}
}

func (room *waitingRoom) leave(uid types.UID) {
	delete(room.pods, uid)
	delete(room.strict, uid)
}

func (room *waitingRoom) wake(w waiter) {
	room.leave(w.need.Pod.UID)
	room.due = append(room.due, w.need.Pod)
}

func (room *waitingRoom) wakeNamespace(namespace string) {
	for _, w := range room.pods {
		if w.Policy.Namespace == namespace {
			room.wake(w)
		}
	}
	room.noteChange()
}

func (room *waitingRoom) noteChange() {
	if len(room.strict)+len(room.due) > 0 {
		select {
		case room.changes <- struct{}{}:
		default:
		}
	}
}

// Changes delivers a token when Wakeups may have something to return.
func (l *Ledger) Changes() <-chan struct{} { return l.waiting.changes }

// peers are pods whose turns come out the same.
type peers struct {
	revision *revision
	kind     inventory.Kind
	replica  spread.Replica
	keptSeat int
	// uid is set for a pod with volumes, which can rule out targets.
	uid types.UID
}

// Wakeups returns the waiting pods whose policy has changed, or whose turn has passed to another target.
func (l *Ledger) Wakeups() []*v1.Pod {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	turns, served := map[peers]*Turn{}, map[peers]bool{}
	for _, w := range l.waiting.strict {
		pod := w.need.Pod
		p := l.governing(pod)
		key := peers{revision: p.revisionOf(pod), kind: w.need.Kind(), replica: w.replica, keptSeat: l.keptSeat(pod)}
		if w.reachesVolumes != nil {
			key.uid = pod.UID
		}
		if turns[key] == nil {
			turns[key] = l.turn(p, w.need)
		}
		now := turns[key]
		if served[key] || !now.differsFrom(w.Turn) {
			continue
		}
		// Where there is room, one pod will pass the turn on. Otherwise all need to hear what they wait for now.
		served[key] = now.waits && now.First != spread.NoTarget
		l.waiting.wake(w)
	}
	due := l.waiting.due
	l.waiting.due = nil
	return due
}

// differsFrom tells whether a pod that was refused under earlier should be tried again under t.
func (t *Turn) differsFrom(earlier *Turn) bool {
	if earlier.isHeldBack || !t.waits {
		return !t.isHeldBack
	}
	return t.Targets.Names[t.Wanted] != earlier.Targets.Names[earlier.Wanted] ||
		t.First != spread.NoTarget && !earlier.Permits(earlier.Targets.Named(t.Targets.Names[t.First]))
}

// Tick does the work that depends on time, or on changes to nodes. Call it about once a second.
func (l *Ledger) Tick(now time.Time) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.expireBookings(now)
	maps.DeleteFunc(l.replacementRounds, func(_ types.UID, round replacementRound) bool {
		return now.Sub(round.at) > replacementRetryInterval
	})
	for uid, w := range l.waiting.pods {
		if now.Sub(w.entered) > stayLimit {
			l.waiting.leave(uid)
		}
	}
	partitionKeys := sets.New[string]()
	for _, policies := range l.policies {
		for _, p := range policies {
			l.sweep(p)
			p.forgetEmptyRevisions()
			p.expireRejections(now)
			l.regroup(p)
			partitionKeys.Insert(p.partitionKey)
		}
	}
	maps.DeleteFunc(l.partitions, func(key string, _ *inventory.Partition) bool { return !partitionKeys.Has(key) })
	l.measureRevisions(now)
	l.waiting.noteChange()
}
