package placement

import (
	"cmp"
	"slices"
)

// victimSearch looks for the cheapest units on one node whose eviction lets a pod fit.
// It assumes that evicting more never hurts.
type victimSearch struct {
	units []*unit
	bill  *bill
	// fits reads the units' evicted flags.
	fits func() bool
	// tries is how many more calls of fits may go into improving on the first answer.
	tries int

	best      []*unit
	bestPrice price
}

// run is false if even evicting everyone is not enough. Otherwise no victim in the answer can be spared.
func (s *victimSearch) run() bool {
	defer s.markAll(false)
	if s.bestPrice = s.bill.price; s.fits() {
		return true
	}
	if s.markAll(true); len(s.units) == 0 || !s.fits() {
		return false
	}
	slices.SortFunc(s.units, s.keepFirst)
	s.best = s.spare(s.units)
	s.bestPrice = s.bill.with(s.best)
	if s.bill.exceedsSurplus(s.best) {
		s.reprieveMembersFirst()
	}
	s.lookElsewhere()
	s.markAll(true)
	s.branch(s.units, nil)
	resolved, isValid := s.bill.resolveGangs(s.best)
	if isValid && !slices.Equal(resolved, s.best) {
		// The eviction of a whole gang can make other victims unnecessary.
		s.markAll(false)
		s.best = s.spare(resolved)
	}
	return isValid
}

// reprieveMembersFirst offers the answer with the fewest single gang members.
// The cheapest pods may be too many of one gang.
func (s *victimSearch) reprieveMembersFirst() {
	var members, others []*unit
	for _, u := range s.units {
		if u.gang != nil {
			members = append(members, u)
		} else {
			others = append(others, u)
		}
	}
	s.markAll(true)
	s.offer(s.spare(append(members, others...)))
	if s.bestPrice == invalidPrice {
		// Any valid answer improves on this one, and without one the node is lost to the pod.
		s.tries = max(s.tries, settleTries)
	}
}

// keepFirst puts small pods before large ones of the same priority, since a large one frees as much as several.
func (s *victimSearch) keepFirst(a, b *unit) int {
	priceA, priceB := s.bill.with([]*unit{a}), s.bill.with([]*unit{b})
	return cmp.Or(
		cmp.Compare(priceB[priceViolations], priceA[priceViolations]),
		slices.Compare(b.price[:priceDevices], a.price[:priceDevices]),
		cmp.Compare(a.price[priceDevices], b.price[priceDevices]),
		cmp.Compare(b.price[priceSeniority], a.price[priceSeniority]),
		a.started.Compare(b.started),
		cmp.Compare(a.residents[0].Pod.Name, b.residents[0].Pod.Name),
	)
}

func (s *victimSearch) markAll(evicted bool) { mark(s.units, evicted) }

func mark(units []*unit, evicted bool) {
	for _, u := range units {
		u.evicted = evicted
	}
}

// spare brings back, in order, every evicted unit that the pod can do without, and returns the others.
func (s *victimSearch) spare(order []*unit) []*unit {
	if mark(order, false); s.fits() {
		return nil
	}
	if mark(order, true); len(order) == 1 {
		return slices.Clone(order)
	}
	half := len(order) / 2
	return append(s.spare(order[:half]), s.spare(order[half:])...)
}

// lookElsewhere protects the victims of each answer in turn. That visits
// every GPU of a partitioned node, which branching would take too long to do.
func (s *victimSearch) lookElsewhere() {
	var protected []*unit
	for last := s.best; s.tries > 0; s.tries -= 2 * len(last) {
		protected = append(protected, last...)
		rest := slices.DeleteFunc(slices.Clone(s.units), func(u *unit) bool { return slices.Contains(protected, u) })
		mark(protected, false)
		if mark(rest, true); len(rest) == 0 || !s.fits() {
			return
		}
		if last = s.spare(rest); len(last) == 0 {
			return
		}
		s.offer(last)
	}
}

func (s *victimSearch) offer(victims []*unit) {
	if p := s.bill.with(victims); p.compare(s.bestPrice) < 0 {
		s.best, s.bestPrice = slices.Clone(victims), p
	}
}

// branch tries every choice for the undecided units, which are all marked evicted, that could beat the best.
func (s *victimSearch) branch(undecided, victims []*unit) {
	if s.bill.with(victims).compare(s.bestPrice) >= 0 {
		return
	}
	if len(undecided) == 0 {
		s.offer(victims)
		return
	}
	if s.tries--; s.tries < 0 {
		return
	}
	u := undecided[0]
	if u.evicted = false; s.fits() {
		s.branch(undecided[1:], victims)
	}
	u.evicted = true
	s.branch(undecided[1:], append(victims, u))
}
