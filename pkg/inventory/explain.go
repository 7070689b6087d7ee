package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gpusched.io/gpusched/pkg/allocator"
)

// Explanation says why nodes lack the devices for a pod, nearest miss first.
type Explanation []allocator.Reason

// nodesPerDrift lets an explanation lag by one change for this many nodes. In a
// large, busy fleet, every refusal would otherwise examine every node again.
const nodesPerDrift = 100

// headcount counts the nodes of a view.
type headcount struct {
	eligible int
	verdicts [allocator.Fits + 1]int
}

// Explain examines the nodes that the pod may run on, or every node if there is none.
func (inv *Inventory) Explain(need *Need) Explanation {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	v, now := inv.viewOf(need), headcount{}
	for slot := range inv.slots {
		c := inv.fitIn(v, need, slot)
		if c.Eligible && !c.PinnedElsewhere {
			now.eligible++
		}
		now.verdicts[c.Devices]++
	}
	hasDrifted := inv.clock-v.explainedAt > uint64(len(inv.slots)/nodesPerDrift)
	if hasDrifted || now != v.explained || now.verdicts[allocator.Undecided] > 0 || v.explanation.Undecided() {
		v.explanation, v.explainedAt, v.explained = inv.explain(v, need, now.eligible > 0), inv.clock, now
	}
	return v.explanation
}

func (inv *Inventory) explain(v *view, need *Need, anyEligible bool) Explanation {
	e := inv.newExaminer(need)
	for slot, n := range inv.slots {
		if c := &v.cells[slot]; n != nil && n.api != nil && c.Devices != allocator.Fits && !c.PinnedElsewhere && (c.Eligible || !anyEligible) {
			e.examine(n)
		}
	}
	reasons := e.reasons()
	slices.SortStableFunc(reasons, func(a, b allocator.Reason) int {
		return cmp.Or(cmp.Compare(b.Cause, a.Cause), cmp.Compare(b.Nodes, a.Nodes))
	})
	if absent := inv.absentTypes(need); absent != "" && len(reasons) > 0 {
		reasons[0].Text += "; " + absent
	}
	return reasons
}

// Obstacle says why one node lacks the devices for a pod.
func (inv *Inventory) Obstacle(need *Need, nodeName string) allocator.Reason {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	e := inv.newExaminer(need)
	e.examine(inv.nodes[nodeName])
	return e.reasons()[0]
}

// examiner gathers why nodes lack the devices for one pod.
type examiner struct {
	inv       *Inventory
	need      *Need
	budget    allocator.Budget
	vetoes    vetoTallies
	diagnoses map[*plan]*allocator.Diagnosis
}

func (inv *Inventory) newExaminer(need *Need) *examiner {
	// Undecided nodes may have used up the attempt's budget, and must not hide the others' reasons.
	budget := allocator.Budget{Total: attemptBudget.Total / 2, PerSearch: attemptBudget.PerSearch}
	return &examiner{inv, need, budget, vetoTallies{}, map[*plan]*allocator.Diagnosis{}}
}

func (e *examiner) examine(n *node) {
	room, p := e.inv.roomOf(n), e.inv.planFor(e.need, n)
	o := e.inv.consider(e.need, room, &e.budget)
	if o.veto.rule != noVeto {
		e.vetoes.add(o.veto, room, e.need)
		return
	}
	if e.diagnoses[p] == nil {
		e.diagnoses[p] = p.shape.Diagnose()
	}
	e.diagnoses[p].Add(o.site, &e.budget)
}

func (e *examiner) reasons() Explanation {
	reasons := e.vetoes.reasons(e.need)
	for _, diagnosis := range e.diagnoses {
		reasons = append(reasons, diagnosis.Reasons()...)
	}
	return reasons
}

// Undecided tells whether the search ran out of budget on some node.
func (e Explanation) Undecided() bool {
	return len(e) > 0 && e[0].Cause == allocator.SearchUnfinished
}

// String gives the nearest misses. Nodes with no such devices at all are mentioned only if there is nothing else to say.
func (e Explanation) String() string {
	const most = 3
	shown := e
	if cut := slices.IndexFunc(e, func(r allocator.Reason) bool { return r.Cause == allocator.NoDevices }); cut > 0 {
		shown = e[:cut]
	}
	if len(shown) == 1 {
		return shown[0].Text
	}
	var texts []string
	for _, reason := range shown[:min(most, len(shown))] {
		texts = append(texts, fmt.Sprintf("%d node(s): %s", reason.Nodes, reason.Text))
	}
	if len(shown) > most {
		texts = append(texts, fmt.Sprintf("%d more reason(s)", len(shown)-most))
	}
	return strings.Join(texts, ". ")
}
