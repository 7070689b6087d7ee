package handshake

import (
	"maps"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/apis/podscheduling"
	"gpusched.io/gpusched/pkg/claims"
)

// board knows every handshake under way, and wakes a pod when something that it waits for changes. It does no I/O.
type board struct {
	mutex sync.Mutex
	// activate sends a pod back to the queue, whose lock is held during PreEnqueue. So never call it with the mutex held.
	activate func(*v1.Pod)

	talks   map[types.NamespacedName]*talk
	byClaim map[claims.Key]sets.Set[*talk]
	offers  map[types.NamespacedName]*podscheduling.PodSchedulingContext
	// newestOffer is the highest resource version of any event about a context.
	newestOffer string
	// denial is set while contexts cannot be listed.
	denial error

	// holding counts, by node, the pods that hold it while they wait.
	holding map[string]int
	// silent drivers have let a pod time out, and answered nothing since. No node is held for them.
	silent sets.Set[string]
	// shunned has the nodes that a driver has lately refused to any pod.
	shunned sets.Set[driverNode]
}

type driverNode struct{ driver, node string }

// talk is one pod's handshake, over all its attempts. The board's mutex guards what changes.
type talk struct {
	pod    *v1.Pod
	keys   []claims.Key
	claims claimList
	// node is where the pod waits now. Then changed gets a token, instead of the pod being activated.
	node    string
	changed chan struct{}
	ended   bool
	// told says that the pod's last word from the scheduler is that it waits for a controller.
	told    bool
	history history
}

func newBoard() *board {
	return &board{
		activate: func(*v1.Pod) {},
		talks:    map[types.NamespacedName]*talk{}, byClaim: map[claims.Key]sets.Set[*talk]{},
		offers:  map[types.NamespacedName]*podscheduling.PodSchedulingContext{},
		holding: map[string]int{}, silent: sets.New[string](), shunned: sets.New[driverNode](),
	}
}

func (b *board) locked(do func()) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	do()
}

// change applies a change under the lock, and wakes the talks that it returns.
func (b *board) change(apply func() []*talk) {
	var parked []*v1.Pod
	var activate func(*v1.Pod)
	b.locked(func() {
		activate = b.activate
		for _, t := range apply() {
			if t.node == "" {
				parked = append(parked, t.pod)
				continue
			}
			select {
			case t.changed <- struct{}{}:
			default:
			}
		}
	})
	for _, pod := range parked {
		activate(pod)
	}
}

// open returns a pod's talk. From then on, changes to the pod and its context wake it.
func (b *board) open(pod *v1.Pod) *talk {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	t := b.talks[keyOf(pod)]
	if t == nil || t.pod.UID != pod.UID {
		if t != nil {
			b.end(t)
		}
		t = &talk{pod: pod, changed: make(chan struct{}, 1)}
		b.talks[keyOf(pod)] = t
	}
	return t
}

// peek is open for a caller whose copy of the pod may be out of date. If there is no talk, it returns one that has ended.
func (b *board) peek(pod *v1.Pod) *talk {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if t := b.talks[keyOf(pod)]; t != nil && t.pod.UID == pod.UID {
		return t
	}
	return &talk{pod: pod, ended: true}
}

// follow has changes to these claims wake the talk too.
func (b *board) follow(t *talk, keys []claims.Key) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, key := range keys {
		if t.ended || b.byClaim[key].Has(t) {
			continue
		}
		if b.byClaim[key] == nil {
			b.byClaim[key] = sets.New[*talk]()
		}
		b.byClaim[key].Insert(t)
		t.keys = append(t.keys, key)
	}
}

func (b *board) end(t *talk) {
	t.ended = true
	delete(b.talks, keyOf(t.pod))
	for _, key := range t.keys {
		if len(b.byClaim[key].Delete(t)) == 0 {
			delete(b.byClaim, key)
		}
	}
}

// hold records the node that a pod waits on, or with an empty name that it has stopped waiting.
func (b *board) hold(t *talk, node string) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if t.node != "" {
		if b.holding[t.node]--; b.holding[t.node] == 0 {
			delete(b.holding, t.node)
		}
	}
	if t.node = node; node != "" {
		b.holding[node]++
	}
}

func (b *board) talkOf(key types.NamespacedName) []*talk {
	if t := b.talks[key]; t != nil {
		return []*talk{t}
	}
	return nil
}

func (b *board) podChanged(key types.NamespacedName) {
	b.change(func() []*talk { return b.talkOf(key) })
}

// podLeft ends the talk of a pod that is bound or gone.
func (b *board) podLeft(pod *v1.Pod) {
	b.change(func() []*talk {
		t := b.talks[keyOf(pod)]
		if t == nil || t.pod.UID != pod.UID {
			return nil
		}
		b.end(t)
		return []*talk{t}
	})
}

func (b *board) claimChanged(key claims.Key) {
	b.change(func() []*talk { return b.byClaim[key].UnsortedList() })
}

func (b *board) wakeAll() {
	b.change(func() []*talk { return slices.Collect(maps.Values(b.talks)) })
}

func (b *board) setDenial(err error) {
	b.locked(func() { b.denial = err })
	b.wakeAll()
}

func (b *board) setOffer(offer *podscheduling.PodSchedulingContext) {
	b.change(func() []*talk {
		key := keyOf(offer)
		old := b.offers[key]
		b.offers[key] = offer
		b.noteVersion(offer)
		t := b.talks[key]
		if t == nil {
			return nil
		}
		if answered := b.learn(t.claims, old, offer); !answered && t.node == "" {
			return nil
		}
		return []*talk{t}
	})
}

// learn notes what new answers say about their drivers, and tells whether there are any.
func (b *board) learn(list claimList, old, offer *podscheduling.PodSchedulingContext) (answered bool) {
	for _, c := range list {
		answer := offer.AnswerFor(c.entry)
		if answer == nil || equality.Semantic.DeepEqual(answer, old.AnswerFor(c.entry)) {
			continue
		}
		answered = true
		b.silent.Delete(c.driver)
		for _, node := range offer.Spec.PotentialNodes {
			b.shunned.Delete(driverNode{c.driver, node})
		}
		for _, node := range answer.UnsuitableNodes {
			b.shunned.Insert(driverNode{c.driver, node})
		}
	}
	return answered
}

func (b *board) removeOffer(offer *podscheduling.PodSchedulingContext) {
	b.change(func() []*talk {
		delete(b.offers, keyOf(offer))
		b.noteVersion(offer)
		return b.talkOf(keyOf(offer))
	})
}

func (b *board) noteVersion(offer *podscheduling.PodSchedulingContext) {
	if claims.Newer(offer.ResourceVersion, b.newestOffer) {
		b.newestOffer = offer.ResourceVersion
	}
}

// tidy drops what is no longer of use, and returns every pod with a talk and every context.
func (b *board) tidy() (pods []*v1.Pod, contexts []*podscheduling.PodSchedulingContext) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	clear(b.shunned)
	awaited := sets.New[string]()
	for _, t := range b.talks {
		pods = append(pods, t.pod)
		awaited.Insert(t.claims.drivers()...)
	}
	b.silent = b.silent.Intersection(awaited)
	return pods, slices.Collect(maps.Values(b.offers))
}
