package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	policyv1 "k8s.io/api/policy/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/inventory"
)

// randomNode has pods on a few chips. The preemptor needs enough freed on any one chip.
type randomNode struct {
	units  []*unit
	chipOf map[*unit]int
	wanted int64
}

func newRandomNode(random *rand.Rand, pods, chips int) *randomNode {
	n := &randomNode{chipOf: map[*unit]int{}, wanted: 1 + random.Int64N(6)}
	guard := &budget{api: &policyv1.PodDisruptionBudget{Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: random.Int32N(2)}}}
	for i := range pods {
		rank := 1 + random.Int64N(3)
		u := n.add(i, random.IntN(chips), price{priceTopRank: rank, pricePods: 1, priceRankSum: rank, priceDevices: 1 + random.Int64N(4)})
		if random.IntN(3) == 0 {
			u.disrupts = map[*budget]int64{guard: 1}
		}
	}
	return n
}

func (n *randomNode) add(index, chip int, p price) *unit {
	u := &unit{residents: []inventory.Resident{{Pod: fleet.Pod(fmt.Sprint(index))}}, price: p}
	n.units, n.chipOf[u] = append(n.units, u), chip
	return u
}

func (n *randomNode) fits() bool {
	freed := map[int]int64{}
	for _, u := range n.units {
		if u.evicted {
			if freed[n.chipOf[u]] += u.price[priceDevices]; freed[n.chipOf[u]] >= n.wanted {
				return true
			}
		}
	}
	return false
}

func (n *randomNode) cheapestByBruteForce() (best price, found bool) {
	for subset := range 1 << len(n.units) {
		var victims []*unit
		for i, u := range n.units {
			if u.evicted = subset&(1<<i) != 0; u.evicted {
				victims = append(victims, u)
			}
		}
		if p := (&bill{}).with(victims); n.fits() && (!found || p.compare(best) < 0) {
			best, found = p, true
		}
	}
	mark(n.units, false)
	return best, found
}

func (n *randomNode) search() (victims []*unit, found bool) {
	s := victimSearch{units: slices.Clone(n.units), bill: &bill{}, fits: n.fits, tries: settleTries}
	found = s.run()
	return s.best, found
}

func TestVictimsAreTheCheapest(t *testing.T) {
	for seed := range uint64(500) {
		n := newRandomNode(rand.New(rand.NewPCG(seed, 0)), 8, 1+int(seed%3))
		want, possible := n.cheapestByBruteForce()
		victims, found := n.search()
		mark(victims, true)
		if got := (&bill{}).with(victims); found != possible || got != want || n.fits() != possible {
			t.Errorf("seed %d: found %t at price %v, want %t at %v", seed, found, got, possible, want)
		}
	}
}

func TestVictimsOnEveryChipAreConsidered(t *testing.T) {
	const chips, slicesPerChip = 8, 7
	for best := range chips {
		n := &randomNode{chipOf: map[*unit]int{}, wanted: slicesPerChip}
		for i := range chips * slicesPerChip {
			p := price{priceTopRank: 2, pricePods: 1, priceRankSum: 2, priceDevices: 1}
			// Only on the best chip is every pod of low priority.
			if i/slicesPerChip == best || i%slicesPerChip > 0 {
				p[priceTopRank], p[priceRankSum] = 1, 1
			}
			n.add(i, i/slicesPerChip, p)
		}
		victims, _ := n.search()
		if len(victims) != slicesPerChip || slices.ContainsFunc(victims, func(u *unit) bool { return n.chipOf[u] != best }) {
			t.Errorf("the %d victims are not the pods on chip %d", len(victims), best)
		}
	}
}
