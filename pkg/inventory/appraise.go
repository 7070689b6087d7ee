package inventory

import (
	"math"
	"slices"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/packing"
)

// Strategy is how the pods of one scheduler profile are laid out.
type Strategy string

const (
	// Pack wastes as little GPU as it can. It is the default.
	Pack Strategy = "Pack"
	// Spread prefers the emptiest node, and the emptiest GPU on it.
	Spread Strategy = "Spread"
)

// SetStrategy applies to the pods that name this scheduler.
func (inv *Inventory) SetStrategy(schedulerName string, strategy Strategy) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.strategies[schedulerName] = strategy
}

// trial is the loss from one way to take from a GPU in some state.
type trial struct {
	from   packing.GPU
	amount int
	closes uint64
	loss   float64
}

// lossOf is the worth that the best choice of devices takes from a node.
func (inv *Inventory) lossOf(need *Need, n room, s *standing, outline allocator.Outline) float64 {
	if s.need != need || s.answer != outline.Answer {
		s.need, s.answer = need, outline.Answer
		s.loss, _ = inv.appraise(need, n, s, outline)
	}
	return s.loss
}

// appraise returns the least loss. If the pod wants one device and the allocator's choice
// is not among the best, it returns those too. They are valid until the next call.
func (inv *Inventory) appraise(need *Need, n room, s *standing, outline allocator.Outline) (loss float64, better []allocator.Pick) {
	w, l := &inv.scorer, s.class.layout
	w.picks, w.takes = outline.Picks(w.picks[:0]), inv.hardwareOf(n.node).appendOffered(w.takes[:0], need.Resources.Extended, n.node)
	for _, pick := range w.picks {
		if seat := l.seatOf(pick); seat != nil {
			w.takes = append(w.takes, seat.take(pick))
		}
	}
	lossFrom := inv.lossFunction(need, s)
	loss = lossFrom(w.takes)
	if len(w.picks) != 1 || len(w.takes) != 1 || l.seatOf(w.picks[0]) == nil || l.uniform && w.takes[0].Amount == packing.Whole {
		return loss, nil
	}
	own := loss
	w.tried = append(w.tried[:0], trial{s.state.GPUs[w.takes[0].GPU], w.takes[0].Amount, w.takes[0].Closes, own})
	w.rivals = outline.Rivals(w.rivals[:0], w.picks[0])
	better = w.rivals[:0]
	for _, rival := range w.rivals {
		seat := l.seatOf(rival)
		if seat == nil || l.blocked[seat.gpu] {
			continue
		}
		w.takes[0] = seat.take(rival)
		t := trial{from: s.state.GPUs[seat.gpu], amount: w.takes[0].Amount, closes: w.takes[0].Closes}
		if same := slices.IndexFunc(w.tried, t.sameAs); same >= 0 && l.uniform {
			t = w.tried[same]
		} else {
			t.loss = lossFrom(w.takes)
			w.tried = append(w.tried, t)
		}
		if t.loss < loss {
			loss, better = t.loss, better[:0]
		}
		if t.loss == loss && loss < own {
			better = append(better, rival)
		}
	}
	return loss, better
}

func (t trial) sameAs(other trial) bool {
	return t.from == other.from && t.amount == other.amount && t.closes == other.closes
}

func (inv *Inventory) lossFunction(need *Need, s *standing) func([]packing.Take) float64 {
	if need.spreads {
		return func(takes []packing.Take) (loss float64) {
			for _, take := range takes {
				loss -= float64(s.state.GPUs[take.GPU].Free)
			}
			return loss
		}
	}
	c := s.class
	if c.appraiser == nil {
		c.appraiser = c.lesson.model.Appraiser(&c.Class)
	}
	before := c.appraiser.Worth(s.state)
	return func(takes []packing.Take) float64 {
		after := s.state.After(need.Resources.host(), takes, inv.scorer.entries)
		inv.scorer.entries = after.GPUs
		// Rounding lets equal choices tie, whatever the order in which their terms were added.
		return math.Round(before - c.appraiser.Worth(after))
	}
}

// steer narrows a site to the devices that the scorer prefers. The allocator then chooses among those.
func steer(site allocator.Site, best []allocator.Pick) allocator.Site {
	narrowed := make(allocator.Site, len(site))
	for i, l := range site {
		narrowed[i] = l.Only(func(device int) bool {
			return slices.ContainsFunc(best, func(pick allocator.Pick) bool { return pick.Link == i && pick.Device == device })
		})
	}
	return narrowed
}
