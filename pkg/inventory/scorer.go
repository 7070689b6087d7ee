package inventory

import (
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/packing"
)

const (
	// Learning makes every judgement stale, so it happens after 1, 2, 4 and so on pods, and
	// then this many times in as many pods as the fleet has GPUs. That costs each pod the same in any fleet.
	lessonsPerFleet = 24
	minLessonPods   = 16
	// noveltyShare is how much of the wait for the next lesson a new kind of request takes away.
	noveltyShare = 0.25
	// leastWait is what new kinds cannot take away, or a stream of them would have every few pods start a lesson.
	leastWait    = 1.0 / 16
	maxStandings = 1 << 15
)

// scorer holds the model that was last learned, and what has been worked out from it.
type scorer struct {
	layouts *simplelru.LRU[fingerprint, *layout]
	lesson  *lesson
	// gpus is the size of the fleet at the last lesson.
	gpus int

	// The rest is working memory.
	picks, rivals []allocator.Pick
	takes         []packing.Take
	entries       []packing.GPU
	tried         []trial
}

type lesson struct {
	model     *packing.Model
	requests  []*request
	asks      map[askKey]*ask
	classes   map[fingerprint]*class
	standings map[fingerprint]*standing
}

// askKey relies on equal nodes sharing an answer.
type askKey struct {
	request *request
	layout  *layout
	answer  *allocator.Answer
}

type ask struct {
	*packing.Ask
	id fingerprint
}

// class is the nodes that one lesson cannot tell apart while they are idle.
type class struct {
	packing.Class
	id     fingerprint
	lesson *lesson
	layout *layout
	// asks has an entry, perhaps nil, for each of the lesson's requests.
	asks map[*request]*ask
	// successor is the class of the same nodes in the next lesson, if that has no new requests.
	successor *class
	appraiser *packing.Appraiser
}

// standing is a state that some nodes of a class are in.
type standing struct {
	class   *class
	state   packing.State
	stateID fingerprint
	free    int
	// Equal nodes cost a pod the same, so the last appraisal is kept.
	need   *Need
	answer *allocator.Answer
	loss   float64
}

func newScorer() scorer {
	layouts, _ := simplelru.NewLRU[fingerprint, *layout](maxLayouts, nil) // Fails only for a size below one.
	s := scorer{layouts: layouts, lesson: newLesson(nil)}
	s.lesson.model = packing.Learn(nil, nil)
	return s
}

func newLesson(requests []*request) *lesson {
	return &lesson{requests: requests, asks: map[askKey]*ask{}, classes: map[fingerprint]*class{}, standings: map[fingerprint]*standing{}}
}

func (inv *Inventory) learnIfDue() {
	h := &inv.history
	period := float64(max(inv.scorer.gpus/lessonsPerFleet, minLessonPods))
	if h.recent > 0 && (2*h.recent >= h.counted || h.recent >= period*max(1-noveltyShare*float64(h.novelties), leastWait)) {
		inv.learn()
	}
}

func (inv *Inventory) learn() {
	inv.history.fade(inv.scorer.gpus)
	demands, requests := inv.history.prune()
	for _, r := range requests {
		r.need.budget = attemptBudget
	}
	inv.scorer.lesson = newLesson(requests)
	var stocks []packing.Stock
	index, capacity := map[*standing]int{}, 0
	for _, n := range inv.slots {
		if n == nil || n.api == nil || !inv.hardwareOf(n).hasGPUs() {
			continue
		}
		s := inv.standingOf(inv.roomOf(n))
		if capacity += s.class.Idle.Free(); s.free > 0 {
			inv.changed(n)
			n.standingAt = inv.clock
		}
		if _, listed := index[s]; !listed {
			index[s], stocks = len(stocks), append(stocks, packing.Stock{Class: &s.class.Class, State: s.state})
		}
		stocks[index[s]].Nodes++
	}
	inv.scorer.gpus, inv.scorer.lesson.model = capacity/packing.Whole, packing.Learn(demands, stocks)
}

func (inv *Inventory) classOf(n *node) *class {
	lesson, old := inv.scorer.lesson, n.class
	switch {
	case old == nil:
		old = &class{layout: inv.layoutOf(n)}
	case old.lesson == lesson:
		return old
	case old.successor != nil && old.successor.lesson == lesson:
		n.class = old.successor
		return n.class
	}
	idle, asks, anyNew := n.idle(), make([]*ask, len(lesson.requests)), false
	id := mix(old.layout.id, coarse(n.allocatable.host()))
	for i, r := range lesson.requests {
		var known bool
		if asks[i], known = old.asks[r]; !known {
			asks[i], anyNew = inv.askOn(idle, old.layout, r), true
		}
		if asks[i] != nil {
			id = mix(id, [2]fingerprint{fingerprint(i), asks[i].id})
		}
	}
	if lesson.classes[id] == nil {
		lesson.classes[id] = lesson.newClass(id, old.layout, old.layout.stateOf(inv.hardwareOf(n), idle, nil), asks)
	}
	if n.class = lesson.classes[id]; !anyNew {
		old.successor = n.class
	}
	return n.class
}

func (l *lesson) newClass(id fingerprint, layout *layout, idle packing.State, asks []*ask) *class {
	c := &class{id: id, lesson: l, layout: layout, asks: make(map[*request]*ask, len(asks))}
	c.Idle, c.Asks = idle, make([]*packing.Ask, len(asks))
	for i, a := range asks {
		if c.asks[l.requests[i]] = a; a != nil {
			c.Asks[i] = a.Ask
		}
	}
	return c
}

// askOn is nil if the request would take no GPU from the idle node.
func (inv *Inventory) askOn(idle room, l *layout, r *request) *ask {
	if !r.need.eligible(idle.api) {
		return nil
	}
	option := inv.consider(r.need, idle, &r.need.budget)
	if option.verdict() != allocator.Fits {
		return nil
	}
	key := askKey{r, l, option.Answer}
	a, found := inv.scorer.lesson.asks[key]
	if !found {
		if described := l.askOf(inv.hardwareOf(idle.node), idle.node, r.need, option.Outline); described != nil {
			a = &ask{described, mix(0, [3]int{described.Count, described.Size, int(described.Form)})}
			for _, devices := range described.Devices {
				a.id = mix(a.id, devices)
			}
		}
		inv.scorer.lesson.asks[key] = a
	}
	return a
}

// standingOf may ask the allocator, which ends the life of an outline.
func (inv *Inventory) standingOf(n room) *standing {
	c := inv.classOf(n.node)
	if !n.hasOwnSite() || !n.requested.equal(n.node.requested) {
		return inv.measure(n, c)
	}
	if n.standing == nil || n.standingAt != inv.versions[n.slot] {
		n.standing, n.standingAt = inv.measure(n, c), inv.versions[n.slot]
	} else if n.standing.class != c {
		n.standing = c.standingIn(n.standing.state, n.standing.stateID)
	}
	return n.standing
}

// freeGPU leaves the node's standing up to date. Walking a large fleet is bound by memory, so it reads little if that is so already.
func (inv *Inventory) freeGPU(n *node) int {
	if n.standing != nil && n.standingAt == inv.versions[n.slot] {
		return n.standing.free
	}
	if !inv.hardwareOf(n).hasGPUs() {
		return 0
	}
	return inv.standingOf(inv.roomOf(n)).free
}

func (inv *Inventory) measure(n room, c *class) *standing {
	state := c.layout.stateOf(inv.hardwareOf(n.node), n, inv.scorer.entries[:0])
	inv.scorer.entries = state.GPUs
	id := mix(fingerprint(state.Twice), state.Host)
	for _, gpu := range state.GPUs {
		id = mix(id, gpu)
	}
	return c.standingIn(state, id)
}

func (c *class) standingIn(state packing.State, stateID fingerprint) *standing {
	id, standings := mix(c.id, stateID), c.lesson.standings
	if standings[id] == nil {
		if len(standings) >= maxStandings {
			clear(standings)
		}
		state.GPUs = slices.Clone(state.GPUs)
		standings[id] = &standing{class: c, state: state, stateID: stateID, free: state.Free()}
	}
	return standings[id]
}

func (s *standing) isIdle() bool { return s.free == s.class.Idle.Free() }
