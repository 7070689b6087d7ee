package inventory

import (
	"gpusched.io/gpusched/pkg/allocator"
)

// tallyBudget is generous, because only the first count for a kind of pod looks at every node.
var tallyBudget = allocator.Budget{Total: 4 * attemptBudget.Total, PerSearch: attemptBudget.PerSearch}

// Vacancy is what a group of nodes has to offer one kind of pod.
type Vacancy struct {
	// Copies is how many more such pods fit.
	Copies int32
	// Suitable counts the nodes that would take one if they were empty.
	Suitable int32
	// Matching counts the nodes that match the pod's node selector and required node affinity.
	Matching int32
}

// tally keeps each node's part of the sums, so that a change to a node costs one recount.
type tally struct {
	// versions and nodes are indexed by slot.
	versions []uint64
	nodes    []Vacancy
	groups   []Vacancy
}

type tallyKey struct {
	need    needKey
	perNode int
}

// Vacancies counts by group, and at most perNode copies on a node. The result
// is valid until the next call with this partition, and must not be changed.
func (inv *Inventory) Vacancies(p *Partition, need *Need, perNode int) []Vacancy {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	t := p.tallyOf(tallyKey{need.key, perNode})
	// Counting must not use up the budget of the pod's attempt.
	c := counter{inv: inv, need: new(*need), view: inv.viewOf(need), perNode: perNode, copies: copyCounts{}}
	c.need.budget = tallyBudget
	for slot, version := range inv.versions[:len(t.versions)] {
		if t.versions[slot] == version {
			continue
		}
		t.versions[slot] = version
		group := p.members[slot].group
		if group == NoGroup {
			continue
		}
		vacancy, final := c.count(slot)
		if vacancy.Matching = vacancy.Suitable; vacancy.Suitable == 0 && need.matchesNode(inv.apiAt(slot)) {
			vacancy.Matching = 1
		}
		t.groups[group].Matching += vacancy.Matching - t.nodes[slot].Matching
		t.groups[group].Copies += vacancy.Copies - t.nodes[slot].Copies
		t.groups[group].Suitable += vacancy.Suitable - t.nodes[slot].Suitable
		if t.nodes[slot] = vacancy; !final {
			t.versions[slot] = 0
		}
	}
	return t.groups
}

func (p *Partition) tallyOf(key tallyKey) *tally {
	if p.tallies[key] == nil {
		if len(p.tallies) == maxViews {
			clear(p.tallies)
		}
		slots := len(p.members)
		p.tallies[key] = &tally{versions: make([]uint64, slots), nodes: make([]Vacancy, slots), groups: make([]Vacancy, len(p.Names))}
	}
	return p.tallies[key]
}

// counter is one pass over the nodes that have changed.
type counter struct {
	inv     *Inventory
	need    *Need
	view    *view
	perNode int
	copies  copyCounts
}

// count gives a lower bound, which is not final, if the budget runs out.
func (c *counter) count(slot int) (_ Vacancy, final bool) {
	fit := c.inv.fitIn(c.view, c.need, slot).Fit
	switch n := c.inv.slots[slot]; {
	case !fit.Eligible:
		return Vacancy{}, true
	case fit.Devices == allocator.Undecided:
		return Vacancy{Suitable: 1}, false
	case fit.Usable():
		return Vacancy{Copies: int32(c.copies.count(c.inv, c.need, c.inv.roomOf(n), c.perNode, &c.need.budget)), Suitable: 1}, c.need.budget.Total > 0
	case c.inv.copies(c.need, n.idle(), 1) > 0:
		return Vacancy{Suitable: 1}, true
	}
	return Vacancy{}, c.need.budget.Total > 0
}
