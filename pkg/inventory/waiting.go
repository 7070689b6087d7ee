package inventory

import (
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/claims"
)

// maxDeleted is far more pods than go during one attempt.
const maxDeleted = 1 << 13

// waitingRoom holds the pods that are being scheduled or have been refused.
//
// A pod enters before its attempt reads anything, and leaves when it is
// reserved. So no change can fall between a refusal and the start of the wait.
type waitingRoom struct {
	pods    map[types.UID]*waiter
	byClaim map[claims.Key]sets.Set[*waiter]
	queues  map[needKey]*queue
	// detached has a queue without waiters for each need that has deferred work and no waiting pod, such as a gang's.
	detached map[needKey]*queue
	// searching holds the queues that have a search, and searchCounts counts them by namespace.
	searching    sets.Set[*queue]
	searchCounts map[string]int
	// virtualTime is that of the search that had the latest turn.
	virtualTime int
	// gains are the nodes that have gained room since wake-ups were last worked out.
	gains sets.Set[*node]
	due   []*v1.Pod
	// changes has a token whenever Wakeups may have something to return.
	changes chan struct{}
	// gainCount counts every gain, whether or not a pod is waiting here.
	gainCount uint64

	// deleted remembers the latest pods to go. One can go in the middle of its attempt, which must then leave nothing behind.
	deleted *simplelru.LRU[types.UID, struct{}]

	earmarks map[types.UID]*earmark
	// earmarksOn also has those in ended, which are still to be discharged.
	earmarksOn map[*node]sets.Set[*earmark]
	ended      []*earmark
	// redeemed is the earmark that is open to the pod being scheduled, or nil.
	redeemed *earmark

	holds         NodeHolds
	holdExemption HoldExemption
	// reopened are the nodes of holds that have ended, until that is noted as a gain.
	reopened []string

	departures     map[types.UID]*departure
	departuresFrom map[string]sets.Set[*departure]
	surveys        *simplelru.LRU[surveyKey, []finding]
}

type waiter struct {
	pod    *v1.Pod
	claims []claims.Key
	// queue is nil if the pod's need could not be read.
	queue *queue
	// seen is the clock at the pod's attempt. Only later gains can help it.
	seen uint64
	// entered is the time of the latest attempt, and since that of the first.
	entered, since time.Time
	// clears is what the pod may take room from.
	clears Clearance
	// told is the hold that the pod was last woken to learn of.
	told *NodeHold
	// alarm, unless zero, is when to wake the pod whatever happens.
	alarm time.Time
	// woken is zero until the pod has been sent back to the scheduler.
	woken  time.Time
	reason string
}

// queue is the waiters with equal needs, in the order in which they should get what is freed.
type queue struct {
	need    *Need
	waiters []*waiter
	// open holds the nodes whose gains some waiter has not tried yet.
	open sets.Set[*node]
	// search is set while some node is undecided for this need.
	search *search
	// isDeferred says that throttling has cut short the work for this need.
	isDeferred bool
	// detachedUntil is when a detached queue expires. It is zero for other queues.
	detachedUntil time.Time
}

func newWaitingRoom() waitingRoom {
	surveys, _ := simplelru.NewLRU[surveyKey, []finding](maxSurveys, nil) // Fails only for a size below one.
	deleted, _ := simplelru.NewLRU[types.UID, struct{}](maxDeleted, nil)
	return waitingRoom{
		pods: map[types.UID]*waiter{}, byClaim: map[claims.Key]sets.Set[*waiter]{}, queues: map[needKey]*queue{},
		detached: map[needKey]*queue{}, searching: sets.New[*queue](), searchCounts: map[string]int{},
		gains: sets.New[*node](), changes: make(chan struct{}, 1),
		earmarks: map[types.UID]*earmark{}, earmarksOn: map[*node]sets.Set[*earmark]{},
		departures: map[types.UID]*departure{}, departuresFrom: map[string]sets.Set[*departure]{}, surveys: surveys, deleted: deleted,
	}
}

// Attempt is Need for a pod that is about to be scheduled. Unless the pod is then
// reserved, Wakeups returns it after any change that could help it.
func (inv *Inventory) Attempt(pod *v1.Pod) (*Need, error) {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	inv.redeem(pod.UID)
	need, err := inv.need(pod)
	inv.enter(pod, need)
	return need, err
}

// AwaitsClaims tells whether a pod cannot use its claims yet. If so, Wakeups returns it when they change, or at the alarm.
func (inv *Inventory) AwaitsClaims(pod *v1.Pod, alarm time.Time) bool {
	if len(pod.Spec.ResourceClaims) > maxPodClaims {
		// The pod's attempt rejects it.
		return false
	}
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	_, err := claims.Of(pod, inv.claim)
	if err != nil {
		inv.enter(pod, nil).alarm = alarm
	}
	return err != nil
}

// Refused records why an attempt failed, and has undecided nodes searched further.
func (inv *Inventory) Refused(pod *v1.Pod, reason string, undecided bool) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.closeRedeemed()
	w := inv.waiting.pods[pod.UID]
	if w == nil {
		return
	}
	w.reason = reason
	if undecided && w.queue != nil {
		inv.waiting.startSearch(w.queue)
	}
}

// Withdraw takes a pod out of the waiting room, because something else will wake it.
func (inv *Inventory) Withdraw(uid types.UID) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.waiting.dequeue(uid)
}

// WakeToPreempt has Wakeups also return a refused pod when it comes to fit on a cleared node.
func (inv *Inventory) WakeToPreempt(pod *v1.Pod, clears Clearance) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	if w := inv.waiting.pods[pod.UID]; w != nil {
		w.clears = clears
	}
}

// Pending counts the refused pods by reason.
func (inv *Inventory) Pending() map[string]int {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	counts := map[string]int{}
	for _, w := range inv.waiting.pods {
		if w.reason != "" {
			counts[w.reason]++
		}
	}
	return counts
}

func (inv *Inventory) enter(pod *v1.Pod, need *Need) *waiter {
	room := &inv.waiting
	w := &waiter{pod: pod, claims: claims.Keys(pod), seen: inv.clock, entered: time.Now(), since: time.Now(), clears: AsIs}
	if room.deleted.Contains(pod.UID) {
		return w
	}
	if earlier := room.pods[pod.UID]; earlier != nil {
		w.since, w.clears, w.told = earlier.since, earlier.clears, earlier.told
	}
	for key := range inv.extendedClaims[pod.UID] {
		w.claims = append(w.claims, key)
	}
	if need != nil {
		if room.queues[need.key] == nil {
			// The queue spends its own budget.
			room.queues[need.key] = &queue{need: new(*need), open: sets.New[*node]()}
		}
		w.queue = room.queues[need.key]
		at, _ := slices.BinarySearchFunc(w.queue.waiters, w, compareWaiters)
		w.queue.waiters = slices.Insert(w.queue.waiters, at, w)
	}
	// Leaving comes second, so that the queue and its search outlive a retry of its only pod.
	room.dequeue(pod.UID)
	room.pods[pod.UID] = w
	for _, key := range w.claims {
		insert(room.byClaim, key, w)
	}
	return w
}

func compareWaiters(a, b *waiter) int { return ComparePrecedence(a.pod, b.pod) }

// leave is for a pod that waits no longer, and so needs nothing kept for it.
func (room *waitingRoom) leave(uid types.UID) {
	room.dequeue(uid)
	room.unmark(uid)
	room.endHolds(func(h *NodeHold) bool { return h.Pods.Has(uid) })
}

func (room *waitingRoom) dequeue(uid types.UID) {
	w := room.pods[uid]
	if w == nil {
		return
	}
	delete(room.pods, uid)
	for _, key := range w.claims {
		remove(room.byClaim, key, w)
	}
	q := w.queue
	if q == nil {
		return
	}
	at := slices.Index(q.waiters, w)
	if q.waiters = slices.Delete(q.waiters, at, at+1); len(q.waiters) == 0 {
		delete(room.queues, q.need.key)
		room.stopSearch(q)
	} else if len(q.open) > 0 {
		// What this pod did not take passes to the next.
		room.signal()
	}
}

func (room *waitingRoom) signal() {
	select {
	case room.changes <- struct{}{}:
	default:
	}
}

func (room *waitingRoom) noteGain(n *node) {
	room.gainCount++
	if len(room.queues)+len(room.earmarks) > 0 {
		room.gains.Insert(n)
		room.signal()
	}
}

func (room *waitingRoom) wake(w *waiter) {
	if w.woken.IsZero() {
		w.woken = time.Now()
		room.due = append(room.due, w.pod)
		room.signal()
	}
}

func (room *waitingRoom) wakePod(uid types.UID) {
	if w := room.pods[uid]; w != nil {
		room.wake(w)
	}
}

func (room *waitingRoom) wakeUsersOf(key claims.Key) {
	for w := range room.byClaim[key] {
		room.wake(w)
	}
}

func (room *waitingRoom) wakeAll() {
	for _, w := range room.pods {
		room.wake(w)
	}
}

func (room *waitingRoom) wakeAllOf(q *queue) {
	for _, w := range q.waiters {
		room.wake(w)
	}
}
