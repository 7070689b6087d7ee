package packing

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestRemainders(t *testing.T) {
	for name, c := range map[string]struct {
		pods map[int]float64
		want map[int]float64
	}{
		"nothing goes with a large share": {map[int]float64{800: 10}, map[int]float64{200: 0, 799: 0, 800: Whole}},
		"small shares ride for free":      {map[int]float64{800: 10, 150: 3}, map[int]float64{200: 0, 850: Whole}},
		"small shares need their own":     {map[int]float64{800: 3, 200: 50}, map[int]float64{199: 0, 200: 200, 500: 400, 800: 800}},
		"a third is left over":            {map[int]float64{300: 9}, map[int]float64{350: Whole / 3.0, 900: Whole}},
	} {
		table := priceRemainders(c.pods)
		for free, want := range c.want {
			if math.Abs(table[free]-want) > 1e-6 {
				t.Errorf("%s: %d free is worth %v, want %v", name, free, table[free], want)
			}
		}
	}
}

// By duality, the shares' prices add up to the fewest GPUs that could hold them. So they lie between two simple bounds.
func TestPricesBoundTheNumberOfGPUs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		pods := map[int]float64{}
		for range 1 + random.IntN(12) {
			pods[1+random.IntN(Whole-1)] = 1 + 100*random.Float64()
		}
		table := priceRemainders(pods)
		var priced, volume, apart float64
		for size, count := range pods {
			priced, volume, apart = priced+count*table[size], volume+count*float64(size), apart+count*Whole/float64(Whole/size)
		}
		if priced < volume-1e-3 || priced > apart+1e-3 {
			t.Fatalf("%v is priced at %v, want from %v to %v", pods, priced, volume, apart)
		}
	}
}
