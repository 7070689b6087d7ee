package inventory

import (
	"iter"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Bounds on one ranking's packing effort, for a kind of pod that is new to a large fleet.
const (
	// maxFreshFits usable nodes are judged, and after those only nodes in states not yet met, up to as many states.
	maxFreshFits = 512
	// maxFreshClasses is lower, since the first node of a class costs most.
	maxFreshClasses = 128
)

// Best ranks the whole fleet, and returns up to limit usable nodes, best first. It returns fewer only if there are no more.
//
// A node is left unjudged only if it could at most pack better. Later pods of the kind catch up on those.
func (inv *Inventory) Best(need *Need, limit int) []string {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	return inv.best(need, inv.everySlot, limit)
}

func (inv *Inventory) everySlot(yield func(int) bool) {
	for slot := range inv.slots {
		if !yield(slot) {
			return
		}
	}
}

func (inv *Inventory) best(need *Need, slots iter.Seq[int], limit int) []string {
	r := ranking{inv: inv, need: need, view: inv.viewOf(need), limit: limit}
	unjudged := inv.unjudged[:0]
	for slot := range slots {
		if inv.isJudged(r.view, slot) {
			r.offer(slot)
		} else {
			unjudged = append(unjudged, slot)
		}
	}
	if inv.unjudged = unjudged; len(unjudged) > max(maxFreshFits, limit) {
		r.judgeSparingly(unjudged)
	} else {
		for _, slot := range unjudged {
			r.judge(slot)
		}
	}
	r.trim()
	names := make([]string, len(r.best))
	for i, slot := range r.best {
		names[i] = inv.slots[slot].name
	}
	return names
}

// ranking keeps the best of the nodes that it is offered.
type ranking struct {
	inv   *Inventory
	need  *Need
	view  *view
	limit int
	// best holds slots. After a trim that leaves limit of them, hasBar is set, and a node must beat the last of those.
	best   []int
	hasBar bool
}

func (r *ranking) compare(a, b int) int {
	if order := r.view.cells[a].Cost.compare(&r.view.cells[b].Cost); order != 0 {
		return order
	}
	return a - b
}

func (r *ranking) offer(slot int) {
	if !r.view.cells[slot].Usable() || r.hasBar && r.compare(slot, r.best[r.limit-1]) > 0 {
		return
	}
	if r.best = append(r.best, slot); len(r.best)/2 >= r.limit {
		r.trim()
	}
}

func (r *ranking) trim() {
	slices.SortFunc(r.best, r.compare)
	r.best, r.hasBar = r.best[:min(r.limit, len(r.best))], len(r.best) >= r.limit
}

func (r *ranking) judge(slot int) (usable bool) {
	usable = r.inv.fitIn(r.view, r.need, slot).Usable()
	r.offer(slot)
	return usable
}

func (r *ranking) judgeSparingly(slots []int) {
	spent := effort{states: sets.New[*standing](), classes: sets.New[*class]()}
	for _, slot := range r.likeliestFirst(slots) {
		if n := r.inv.slots[slot]; (spent.allows(n) || r.mayBePreferred(n)) && r.judge(slot) {
			spent.add(n)
		}
	}
}

// effort is the usable nodes that a ranking has judged.
type effort struct {
	fits    int
	states  sets.Set[*standing]
	classes sets.Set[*class]
}

func (e *effort) allows(n *node) bool {
	return (len(e.classes) < maxFreshClasses || e.classes.Has(n.class)) &&
		(e.fits < maxFreshFits || len(e.states) < maxFreshFits && !e.states.Has(n.standing))
}

func (e *effort) add(n *node) {
	e.fits++
	e.states.Insert(n.standing)
	e.classes.Insert(n.class)
}

// likeliestFirst leaves out nodes that do not exist. Pods tend to pack best on the fullest, and to spread best on the emptiest.
func (r *ranking) likeliestFirst(slots []int) []int {
	byFree := map[int][]int{}
	for _, slot := range slots {
		if n := r.inv.slots[slot]; n != nil && n.api != nil {
			free := r.inv.freeGPU(n)
			byFree[free] = append(byFree[free], slot)
		}
	}
	amounts, ordered := slices.Sorted(maps.Keys(byFree)), slots[:0]
	if r.need.spreads {
		slices.Reverse(amounts)
	}
	for _, free := range amounts {
		ordered = append(ordered, byFree[free]...)
	}
	return ordered
}

// mayBePreferred tells whether a node could beat the bar on anything that outweighs packing.
func (r *ranking) mayBePreferred(n *node) bool {
	if !r.hasBar {
		return true
	}
	bar := r.best[r.limit-1]
	cost := &r.view.cells[bar].Cost
	if r.need.preferred == nil && slices.Max(cost[:costReprieve]) == 0 {
		return false
	}
	hope := r.need.preference(n.api)
	if own, other := r.inv.hardwareOf(n), r.inv.hardwareOf(r.inv.slots[bar]); own.rdma == other.rdma && own.hasGPUs() == other.hasGPUs() {
		hope[costMisfit] = cost[costMisfit]
	}
	return slices.Compare(hope[:costReprieve], cost[:costReprieve]) < 0
}
