package allocator

import "math"

// Budget limits work, in steps of some ten nanoseconds. Counting steps rather
// than time keeps answers reproducible.
type Budget struct {
	// Total is what is left for all questions that share this budget.
	Total int
	// PerSearch caps one search, so that one hard node cannot use up Total.
	PerSearch int
	// IsBackground exempts the work from throttling. The caller must limit its rate.
	IsBackground bool

	// missCount counts the pools that were neither in the cache nor affordable.
	missCount int
}

// maxMisses ends the cache lookups of a spent budget. They cost no steps, but add up over a large fleet.
const maxMisses = 64

// IsExhausted tells whether every further question with this budget is undecided, even if its answer is cached.
func (b *Budget) IsExhausted() bool { return b.missCount >= maxMisses }

// A Budget bounds one pod's work, but not that of many pods in a row. So a catalog can also throttle:
// a shape then spends its own credit first, and after that the steps that all shapes share.
const (
	// creditPerLookup is added to a shape's credit by each call of Catalog.Shape. It suffices for an ordinary pod.
	creditPerLookup = 1 << 17
	// maxCredit lets the members of a gang pool their credit.
	maxCredit = 1 << 24
)

// SetSharedSteps enables throttling, and sets the steps that shapes may use in total beyond their own credit.
func (c *Catalog) SetSharedSteps(steps int) {
	c.isThrottling, c.sharedSteps = true, steps
}

// TakeDeferred tells whether work for the shape is left for the background, and clears that state.
// That is any work that was throttled or could not start, but not a search that used its full Budget.PerSearch.
func (s *Shape) TakeDeferred() bool {
	isDeferred := s.isDeferred
	s.isDeferred = false
	return isDeferred
}

// getThrottleLimit returns the steps that throttling allows.
func (s *Shape) getThrottleLimit(budget *Budget) int {
	if budget.IsBackground || !s.catalog.isThrottling {
		return math.MaxInt
	}
	return s.credit + max(s.catalog.sharedSteps, 0)
}

// getAvailableSteps returns the steps that both the budget and throttling allow.
func (s *Shape) getAvailableSteps(budget *Budget) int {
	return min(budget.Total, s.getThrottleLimit(budget))
}

// trySpend charges an operation that cannot be interrupted, and tells whether it may run.
// It may overdraw the budget, so that every budget makes progress.
func (s *Shape) trySpend(budget *Budget, steps int) bool {
	if budget.Total <= 0 || steps > s.getThrottleLimit(budget) {
		s.markDeferred(budget)
		return false
	}
	s.spend(budget, steps)
	return true
}

func (s *Shape) markDeferred(budget *Budget) {
	s.isDeferred = s.isDeferred || !budget.IsBackground
}

func (s *Shape) spend(budget *Budget, steps int) {
	budget.Total -= steps
	if !budget.IsBackground {
		own := min(steps, s.credit)
		s.credit -= own
		s.catalog.sharedSteps -= steps - own
	}
}

// getSearchWeight returns the budget steps per solver step. A solver step scans the shape's requests or constraints.
func (s *Shape) getSearchWeight() int { return 1 + (len(s.alternatives)+len(s.constraints))/32 }

// getSearchSteps returns the solver steps that one search may use, and whether throttling has lowered that number.
func (s *Shape) getSearchSteps(budget *Budget) (steps int, isThrottled bool) {
	weight := s.getSearchWeight()
	steps = min(budget.PerSearch, s.getAvailableSteps(budget)/weight)
	return steps, steps < min(budget.PerSearch, budget.Total/weight)
}
