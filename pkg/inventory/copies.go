package inventory

import "gpusched.io/gpusched/pkg/allocator"

// copies counts the pods with this need that the node could take, up to limit.
func (inv *Inventory) copies(need *Need, n room, limit int) int {
	if o := inv.consider(need, n, &need.budget); o.verdict() != allocator.Fits {
		return 0
	}
	return copyCounts{}.count(inv, need, n, limit, &need.budget)
}

// copyCounts remembers, for one pass over the fleet, how many pods of one kind a node would take.
type copyCounts map[equalNodes]int

// equalNodes share an answer of the allocator, and have as much of everything else.
type equalNodes struct {
	answer *allocator.Answer
	limit  int
}

// count needs a node that has the devices for one pod.
func (known copyCounts) count(inv *Inventory, need *Need, n room, limit int, budget *allocator.Budget) int {
	if limit = min(limit, n.roomFor(need)); limit <= 1 {
		return limit
	}
	shape := inv.planFor(need, n.node).shape
	site := inv.hardwareOf(n.node).narrow(n.site, need, len(need.types), shape, budget)
	if inv.hardwareOf(n.node).hasNodeResources {
		withDevices, _ := inv.withFootprint(need, n.node, site, budget) // An invalid footprint has ruled the node out.
		limit = max(min(limit, n.roomFor(withDevices)), 1)
	}
	key := equalNodes{shape.Fit(site, budget), limit}
	if known[key] == 0 {
		known[key] = max(shape.Copies(site, limit, budget), 1)
	}
	return known[key]
}
