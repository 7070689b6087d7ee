package packing

import (
	"cmp"
	"maps"
	"slices"
)

const (
	// maxShareSizes and maxPivots bound the time that one table takes, to some milliseconds.
	maxShareSizes = 32
	maxPivots     = 4 * maxShareSizes
	tolerance     = 1e-9
	// maxPricedTables bounds that time for a fleet with GPUs of many sizes.
	maxPricedTables = 16
)

// remainders holds the worth of a shared GPU for each amount that it can have free.
type remainders [Whole + 1]float64

// priceRemainders takes the number of pods for each size of share. It solves the
// linear relaxation of packing them onto the fewest GPUs, by Gilmore and Gomory's
// column generation. The dual values say how much of a GPU each size really costs:
// a share of 0.8 costs a whole one if few are small enough to go with it. A
// remainder is worth the dearest set of shares that it can hold.
func priceRemainders(pods map[int]float64) *remainders {
	sizes := commonest(pods)
	plan := newBasis(sizes, pods)
	table := &remainders{}
	for range maxPivots {
		pattern := table.fill(sizes, plan.duals())
		if table[Whole] <= 1+tolerance {
			break
		}
		plan.enter(pattern)
	}
	return table.scaled()
}

// remaindersAtFaceValue takes a share to cost just its size.
func remaindersAtFaceValue(pods map[int]float64) *remainders {
	sizes, table := commonest(pods), &remainders{}
	values := make([]float64, len(sizes))
	for i, size := range sizes {
		values[i] = float64(size) / Whole
	}
	table.fill(sizes, values)
	return table.scaled()
}

func commonest(pods map[int]float64) []int {
	sizes := slices.SortedFunc(maps.Keys(pods), func(a, b int) int { return cmp.Or(cmp.Compare(pods[b], pods[a]), cmp.Compare(a, b)) })
	return sizes[:min(len(sizes), maxShareSizes)]
}

// scaled turns fractions of a GPU into amounts.
func (r *remainders) scaled() *remainders {
	for free := range r {
		r[free] = Whole * min(r[free], 1)
	}
	r[Whole] = Whole
	return r
}

// fill solves the knapsack problem for every amount, and returns how many shares of each size are the best for a whole GPU.
func (r *remainders) fill(sizes []int, values []float64) (pattern []float64) {
	var last [Whole + 1]int
	clear(r[:])
	for i, size := range sizes {
		for free := size; free <= Whole; free++ {
			if with := r[free-size] + values[i]; with > r[free]+tolerance {
				r[free], last[free] = with, i
			}
		}
	}
	pattern = make([]float64, len(sizes))
	for free := Whole; r[free] > 0; free -= sizes[last[free]] {
		pattern[last[free]]++
	}
	return pattern
}

// basis is the state of the revised simplex method. Each row is one way to fill a GPU.
type basis struct {
	inverse [][]float64
	// gpus is how many GPUs are filled in each way.
	gpus []float64
}

// newBasis gives each size its own GPUs.
func newBasis(sizes []int, pods map[int]float64) basis {
	b := basis{inverse: make([][]float64, len(sizes)), gpus: make([]float64, len(sizes))}
	for i, size := range sizes {
		b.inverse[i] = make([]float64, len(sizes))
		b.inverse[i][i] = 1 / float64(Whole/size)
		b.gpus[i] = pods[size] * b.inverse[i][i]
	}
	return b
}

func (b basis) duals() []float64 {
	duals := make([]float64, len(b.gpus))
	for _, row := range b.inverse {
		addScaled(duals, row, 1)
	}
	return duals
}

// enter brings in a pattern in place of the row that runs out first. There is one, since the pattern is worth more than a GPU.
func (b basis) enter(pattern []float64) {
	rates, leaving := make([]float64, len(b.gpus)), -1
	for i, row := range b.inverse {
		for j, count := range pattern {
			rates[i] += row[j] * count
		}
		if rates[i] > tolerance && (leaving < 0 || b.gpus[i]/rates[i] < b.gpus[leaving]/rates[leaving]) {
			leaving = i
		}
	}
	pivot, gpus := slices.Clone(b.inverse[leaving]), b.gpus[leaving]
	for i, rate := range rates {
		factor := -rate / rates[leaving]
		if i == leaving {
			factor += 1 / rate
		}
		addScaled(b.inverse[i], pivot, factor)
		b.gpus[i] += factor * gpus
	}
}

func addScaled(sum, row []float64, factor float64) {
	for i, value := range row {
		sum[i] += factor * value
	}
}
