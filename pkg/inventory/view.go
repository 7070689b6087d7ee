package inventory

import "gpusched.io/gpusched/pkg/allocator"

// maxViews bounds the kinds of pod for which a judgement of every node is remembered.
const maxViews = 128

// view remembers how each node was judged for one kind of pod. Placing a pod
// changes one node, so the next pod of its kind costs one judgement and a scan.
type view struct {
	cells []cell
	// explanation was worked out when the clock was at explainedAt, and the nodes added up to explained.
	explanation Explanation
	explainedAt uint64
	explained   headcount
}

type cell struct {
	version uint64
	Fit
}

func (inv *Inventory) viewOf(need *Need) *view {
	v, found := inv.views.Get(need.key)
	if !found {
		v = &view{}
		if inv.views.Len() == maxViews {
			// When every pod is of a new kind, fresh cells would be most of the garbage.
			_, oldest, _ := inv.views.RemoveOldest()
			v.cells = oldest.cells[:0]
		}
		inv.views.Add(need.key, v)
	}
	if missing := len(inv.slots) - len(v.cells); missing > 0 {
		v.cells = append(v.cells, make([]cell, missing)...)
	}
	return v
}

func (inv *Inventory) isJudged(v *view, slot int) bool {
	c := &v.cells[slot]
	return c.version == inv.versions[slot] && c.Devices != allocator.Undecided
}

func (inv *Inventory) fitIn(v *view, need *Need, slot int) *cell {
	// An exhausted budget would leave an undecided cell as it is.
	if !inv.isJudged(v, slot) && (v.cells[slot].version != inv.versions[slot] || !need.budget.IsExhausted()) {
		v.cells[slot] = cell{inv.versions[slot], inv.judge(need, inv.roomOf(inv.slots[slot]))}
	}
	return &v.cells[slot]
}

// DevicesFitSomewhere tells whether any node has the devices, whatever else may keep the pod off it.
func (inv *Inventory) DevicesFitSomewhere(need *Need) bool {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	v := inv.viewOf(need)
	for slot := range inv.slots {
		if inv.fitIn(v, need, slot).Devices == allocator.Fits {
			return true
		}
	}
	return false
}
