// Package spread is the arithmetic of a SpreadPolicy: how replicas are divided
// among targets, and how a pod is changed for one. It keeps no state and does no I/O.
package spread

import (
	"cmp"
	"container/heap"
	"math"
	"slices"
)

// NoTarget stands where the index of a target would, if there is none.
const NoTarget = -1

// Share is one target's standing for one workload.
type Share struct {
	Weight int64
	// Held is how many replicas the target has.
	Held int64
	// Tie orders shares that are otherwise equal, lowest first. No two are the same.
	Tie uint64
}

// Division decides whose turn it is.
type Division uint8

const (
	// Webster gives the next replica to the largest weight / (2 × held + 1), then to the one that holds fewer.
	// Raising the total never lowers a share.
	Webster Division = iota
	// Aggregated prefers the target that holds most, then the heaviest. Weights are capacities.
	Aggregated
)

// Compare is negative if a's turn comes before b's.
func (d Division) Compare(a, b Share) int {
	if d == Aggregated {
		return cmp.Or(cmp.Compare(b.Held, a.Held), cmp.Compare(b.Weight, a.Weight), cmp.Compare(a.Tie, b.Tie))
	}
	if left, right := a.Weight*(2*b.Held+1), b.Weight*(2*a.Held+1); left != right {
		return cmp.Compare(right, left)
	}
	if a.Held != b.Held {
		return cmp.Compare(a.Held, b.Held)
	}
	return cmp.Compare(a.Tie, b.Tie)
}

// Next returns the first in turn of the targets that are open, or NoTarget.
func (d Division) Next(shares []Share, open func(target int) bool) int {
	next := NoTarget
	for target, share := range shares {
		if (next == NoTarget || d.Compare(share, shares[next]) < 0) && open(target) {
			next = target
		}
	}
	return next
}

// Order returns the targets that are open, in turn.
func (d Division) Order(shares []Share, open func(target int) bool) []int {
	var order []int
	for target := range shares {
		if open(target) {
			order = append(order, target)
		}
	}
	slices.SortFunc(order, func(a, b int) int { return d.Compare(shares[a], shares[b]) })
	return order
}

// Grow returns the shares after more replicas have each taken their turn. A target with no weight gets none.
func (d Division) Grow(shares []Share, more int64) []Share {
	grown := slices.Clone(shares)
	line := &turns{shares: grown, order: d.Order(shares, func(target int) bool { return shares[target].Weight > 0 })}
	if len(line.order) == 0 {
		return grown
	}
	if d == Aggregated {
		for _, target := range line.order {
			taken := min(more, max(grown[target].Weight-grown[target].Held, 0))
			grown[target].Held += taken
			more -= taken
		}
		grown[line.order[0]].Held += more
		return grown
	}
	for range more {
		grown[line.order[0]].Held++
		heap.Fix(line, 0)
	}
	return grown
}

// turns is a heap of targets in Webster's order. A sorted list is one already.
type turns struct {
	// Only Fix is used, so Push and Pop are never called.
	heap.Interface
	shares []Share
	order  []int
}

func (t *turns) Len() int      { return len(t.order) }
func (t *turns) Swap(i, j int) { t.order[i], t.order[j] = t.order[j], t.order[i] }
func (t *turns) Less(i, j int) bool {
	return Webster.Compare(t.shares[t.order[i]], t.shares[t.order[j]]) < 0
}

// Seat is the place of one replica: a target's first replica has slot 0, its second slot 1.
type Seat struct{ Target, Slot int }

// CompareSeats is negative if a growing workload fills a before b, and so a shrinking one gives up b first.
func (d Division) CompareSeats(shares []Share, a, b Seat) int {
	if a.Target == b.Target {
		return cmp.Compare(a.Slot, b.Slot)
	}
	return d.Compare(d.before(shares, a), d.before(shares, b))
}

// before is the share that competes for a seat.
func (d Division) before(shares []Share, seat Seat) Share {
	share := shares[seat.Target]
	if d == Webster {
		share.Held = int64(seat.Slot)
	}
	return share
}

// LastRank is the rank of a replica that has no claim to a seat.
const LastRank = math.MaxInt32

// Rank is the size at which a growing workload fills a seat. The first has rank 1.
func (d Division) Rank(shares []Share, seat Seat) int32 {
	own := d.before(shares, seat)
	if own.Weight == 0 {
		return LastRank
	}
	rank := int64(seat.Slot) + 1
	for target, other := range shares {
		switch {
		case target == seat.Target || other.Weight == 0:
		case d == Webster:
			// This many slots have a larger quotient. The one after them may tie.
			other.Held = (other.Weight*(2*own.Held+1) + own.Weight - 1) / (2 * own.Weight)
			if rank += other.Held; d.Compare(other, own) < 0 {
				rank++
			}
		case d.Compare(other, own) < 0:
			rank += other.Held
		}
	}
	return int32(min(rank, LastRank))
}
