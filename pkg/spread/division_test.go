package spread

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

func weighing(weights ...int64) []Share {
	shares := make([]Share, len(weights))
	for i, weight := range weights {
		shares[i] = Share{Weight: weight, Tie: uint64(i)}
	}
	return shares
}

func held(shares []Share) []int64 {
	counts := make([]int64, len(shares))
	for i, share := range shares {
		counts[i] = share.Held
	}
	return counts
}

func TestGrow(t *testing.T) {
	for _, c := range []struct {
		division      Division
		weights, want []int64
		replicas      int64
	}{
		{Webster, []int64{3, 2, 1}, []int64{18, 12, 6}, 36},
		{Webster, []int64{2, 1}, []int64{1, 1}, 2},
		{Webster, []int64{170, 110, 60}, []int64{2, 2, 1}, 5},
		{Webster, []int64{170, 110, 60}, []int64{3, 2, 1}, 6},
		{Webster, []int64{0, 1}, []int64{0, 4}, 4},
		{Webster, []int64{0, 0}, []int64{0, 0}, 4},
		{Aggregated, []int64{6, 8, 10}, []int64{0, 0, 9}, 9},
		{Aggregated, []int64{6, 8, 10}, []int64{0, 2, 10}, 12},
		{Aggregated, []int64{1, 2}, []int64{1, 4}, 5},
	} {
		if got := held(c.division.Grow(weighing(c.weights...), c.replicas)); !slices.Equal(got, c.want) {
			t.Errorf("division %d of %d by %v is %v, want %v", c.division, c.replicas, c.weights, got, c.want)
		}
	}
}

// One pod at a time must agree with the division of each total, so no share shrinks as the total grows.
func TestTurnsAgreeWithTotalsAndRanks(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		division, weights, total := Division(seed%2), make([]int64, 1+random.IntN(6)), int64(0)
		for i := range weights {
			weights[i] = random.Int64N(13)
			total += weights[i]
		}
		shares := weighing(weights...)
		var seats []Seat
		for size := int64(1); size <= total; size++ {
			// Weights are capacities here. Webster must keep within them unaided.
			next := division.Next(shares, func(i int) bool { return division == Webster || shares[i].Held < weights[i] })
			seats = append(seats, Seat{next, int(shares[next].Held)})
			if shares[next].Held++; shares[next].Held > weights[next] {
				t.Fatalf("seed %d: %v exceeds the room %v", seed, held(shares), weights)
			}
			if want := held(division.Grow(weighing(weights...), size)); !slices.Equal(held(shares), want) {
				t.Fatalf("seed %d: turns give %v, but the total gives %v", seed, held(shares), want)
			}
		}
		for i, seat := range seats {
			if rank := division.Rank(shares, seat); int(rank) != i+1 || i > 0 && division.CompareSeats(shares, seats[i-1], seat) >= 0 {
				t.Fatalf("seed %d: with weights %v, replica %d has rank %d or is out of order", seed, weights, i+1, rank)
			}
		}
	}
}

func TestRemaindersEvenOutOverWorkloads(t *testing.T) {
	policy, totals := Compile(&v1alpha1.SpreadPolicy{}), make([]int64, 3)
	for i := range 300 {
		shares := weighing(1, 1, 1)
		for target := range shares {
			shares[target].Tie = policy.Tie(Workload{"Deployment", fmt.Sprint("app-", i)}, fmt.Sprint("zone-", target))
		}
		for target, count := range held(Webster.Grow(shares, 1)) {
			totals[target] += count
		}
	}
	if slices.Min(totals) < 80 {
		t.Errorf("300 workloads of one replica went %v, want about 100 each", totals)
	}
}
