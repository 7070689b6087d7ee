package placement

import (
	"cmp"
	"slices"

	"gpusched.io/gpusched/pkg/inventory"
)

func sortByPrecedence(members []*inventory.Need) []*inventory.Need {
	return slices.SortedFunc(slices.Values(members), func(a, b *inventory.Need) int {
		return inventory.ComparePrecedence(a.Pod, b.Pod)
	})
}

// comparePlacedMembers is negative if only a, and positive if only b, places the first member in which they differ.
func comparePlacedMembers(a, b *trial, members []*inventory.Need) int {
	for _, member := range members {
		if inA := a.isPlaced(member); inA != b.isPlaced(member) {
			if inA {
				return -1
			}
			return 1
		}
	}
	return 0
}

// isBetterThan compares by which of members are placed, and then by price. other may be nil.
func (t *trial) isBetterThan(other *trial, members []*inventory.Need) bool {
	return other == nil || cmp.Or(comparePlacedMembers(t, other, members), t.bill.price.compare(other.bill.price)) < 0
}
