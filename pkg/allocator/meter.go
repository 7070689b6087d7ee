package allocator

import (
	"math"

	"k8s.io/apimachinery/pkg/api/resource"
)

// maxSupply leaves an int64 room for two thousand full draws on one meter.
const maxSupply = 1 << 52

// meter is something that allocations use up: a shared counter, or one capacity
// of a shareable device. Amounts are integers at the meter's own scale.
type meter struct {
	name   string
	total  resource.Quantity
	scale  resource.Scale
	supply int64
	// unit is the amount of one, or zero if the scale is too coarse for that.
	unit int64
}

// draw is an amount taken from one of a pool's meters.
type draw struct {
	meter  int32
	amount int64
}

// MaxQuantity keeps arithmetic quick: the API accepts exponents in the billions.
const MaxQuantity = 1e30

var largestQuantity = *resource.NewScaledQuantity(1, 30)

// IsQuantityTooLarge tells whether the magnitude of a quantity exceeds MaxQuantity, or its exponent is out of range.
func IsQuantityTooLarge(quantity resource.Quantity) bool {
	size := math.Abs(quantity.AsApproximateFloat64())
	return size > MaxQuantity || math.IsNaN(size)
}

// bounded is an amount that a driver offers, between zero and largestQuantity.
func bounded(offered resource.Quantity) resource.Quantity {
	switch {
	case offered.Sign() <= 0:
		return resource.Quantity{}
	case IsQuantityTooLarge(offered):
		return largestQuantity
	}
	return offered
}

// clampQuantity replaces a quantity that is too large with one of the same sign that exceeds every bounded amount.
func clampQuantity(quantity resource.Quantity) resource.Quantity {
	switch {
	case quantity.IsZero():
		return resource.Quantity{Format: quantity.Format}
	case IsQuantityTooLarge(quantity):
		return *resource.NewScaledQuantity(int64(quantity.Sign()), 31)
	}
	return quantity
}

func newMeter(name string, total resource.Quantity) meter {
	total = bounded(total)
	m := meter{name: name, total: total, scale: resource.Nano, unit: 1e9}
	for units := total.AsApproximateFloat64() * 1e9; units > maxSupply; units /= 1000 {
		m.scale, m.unit = m.scale+3, m.unit/1000
	}
	m.supply = total.ScaledValue(m.scale)
	if total.Cmp(*resource.NewScaledQuantity(m.supply, m.scale)) < 0 {
		m.supply--
	}
	return m
}

// amount converts to the meter's scale, rounding so that it is never overdrawn.
func (m *meter) amount(quantity resource.Quantity) int64 {
	if quantity.Sign() <= 0 {
		return 0
	}
	// Nearly all amounts are whole, and integers are far quicker than quantities.
	if whole, isWhole := quantity.AsInt64(); isWhole && m.unit > 0 && whole <= m.supply/m.unit {
		return whole * m.unit
	}
	if IsQuantityTooLarge(quantity) || quantity.Cmp(m.total) > 0 {
		return m.supply + 1
	}
	return min(quantity.ScaledValue(m.scale), m.supply)
}
