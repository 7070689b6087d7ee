package placement

import (
	"maps"
	"slices"
)

// elasticGang is a gang with more bound members than its minimum. Each member is a unit, and so is the whole gang.
type elasticGang struct {
	// surplus is how many members one plan may evict singly.
	surplus int
	// whole is nil if some member cannot be evicted.
	whole *unit
}

// linkElasticGang takes the members' units in order of precedence, with nil for a member that cannot be evicted.
func linkElasticGang(singles []*unit, whole *unit, surplus int) {
	gang := &elasticGang{surplus: surplus, whole: whole}
	if whole != nil {
		whole.gang = gang
	}
	for i, u := range singles {
		if u == nil {
			continue
		}
		u.gang, u.price[priceSeniority] = gang, int64(len(singles)-1-i)
		if i == 0 {
			u.price[priceHeads] = 1
		}
	}
}

func (u *unit) isSingleMember() bool { return u.gang != nil && u != u.gang.whole }

// wholeGang returns nil unless u is a single member of a gang that can be evicted whole. u may be nil.
func (u *unit) wholeGang() *unit {
	if u == nil || !u.isSingleMember() {
		return nil
	}
	return u.gang.whole
}

// removeCoveredMembers returns units without the single members of gangs that it has whole.
func removeCoveredMembers(units []*unit) []*unit {
	return slices.DeleteFunc(slices.Clone(units), func(u *unit) bool {
		return u.wholeGang() != nil && slices.Contains(units, u.wholeGang())
	})
}

func (b *bill) getRemainingSurplus(gang *elasticGang) int {
	if evicted := b.singles[gang]; evicted != nil {
		return gang.surplus - len(evicted.residents)
	}
	return gang.surplus
}

// isOverdrawn tells whether units include all of gang, or more single members than its remaining surplus.
func (b *bill) isOverdrawn(gang *elasticGang, units []*unit) bool {
	remaining := b.getRemainingSurplus(gang)
	for _, u := range units {
		if u == gang.whole {
			return true
		} else if u.gang == gang {
			remaining--
		}
	}
	return remaining < 0
}

// exceedsSurplus tells whether units have a single member of a gang that has to be evicted whole.
func (b *bill) exceedsSurplus(units []*unit) bool {
	return slices.ContainsFunc(units, func(u *unit) bool { return u.isSingleMember() && b.isOverdrawn(u.gang, units) })
}

// resolveGangs replaces the single members of each overdrawn gang by the whole gang.
// isValid is false if such a gang cannot be evicted whole.
func (b *bill) resolveGangs(units []*unit) (resolved []*unit, isValid bool) {
	if !b.exceedsSurplus(units) {
		return units, true
	}
	for _, u := range units {
		if u.isSingleMember() && b.isOverdrawn(u.gang, units) {
			if u = u.gang.whole; u == nil {
				return nil, false
			}
		}
		if !slices.Contains(resolved, u) {
			resolved = append(resolved, u)
		}
	}
	return resolved, true
}

// subtractSingles returns the part of a whole gang's price that the bill does not have yet.
// It returns other units as they are.
func (b *bill) subtractSingles(u *unit) *unit {
	evicted := b.singles[u.gang]
	if evicted == nil || u.isSingleMember() {
		return u
	}
	rest := &unit{price: u.price, disrupts: maps.Clone(u.disrupts)}
	for entry := pricePods; entry < priceEntries; entry++ {
		rest.price[entry] -= evicted.price[entry]
	}
	for guard, pods := range evicted.disrupts {
		rest.disrupts[guard] -= pods
	}
	return rest
}
