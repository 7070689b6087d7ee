package allocator

import (
	"gopkg.in/inf.v0"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// lackingCapacity names a capacity that the device could not provide even if it were idle.
func (a *alternative) lackingCapacity(pool *Pool, d *device) (lacking resourceapi.QualifiedName) {
	lack := func(name resourceapi.QualifiedName) {
		if lacking == "" || name < lacking {
			lacking = name
		}
	}
	if a.Capacity != nil {
		for name := range a.Capacity.Requests {
			if _, found := lookup(d.api.Capacity, pool.ID.Driver, name); !found {
				lack(name)
			}
		}
	}
	if a.Capacity != nil || d.shareable {
		for name := range d.api.Capacity {
			if _, fits := a.consumes(pool, d, name); !fits {
				lack(name)
			}
		}
	}
	return lacking
}

func (a *alternative) asked(pool *Pool, name resourceapi.QualifiedName) (resource.Quantity, bool) {
	if a.Capacity == nil {
		return resource.Quantity{}, false
	}
	// A request may name one capacity both with and without the driver's domain.
	var most resource.Quantity
	found := false
	for spelling, amount := range a.Capacity.Requests {
		if sameName(pool.ID.Driver, spelling, name) && (!found || amount.Cmp(most) > 0) {
			most, found = amount, true
		}
	}
	return most, found
}

func (a *alternative) consumes(pool *Pool, d *device, name resourceapi.QualifiedName) (resource.Quantity, bool) {
	asked, isAsked := a.asked(pool, name)
	return consumption(d.api.Capacity[name], asked, isAsked)
}

func (a *alternative) shareDraws(pool *Pool, d *device) []int64 {
	draws := make([]int64, d.capacities)
	for i := range draws {
		m := &pool.meters[int(d.firstCapacity)+i]
		consumed, _ := a.consumes(pool, d, resourceapi.QualifiedName(m.name))
		draws[i] = m.amount(consumed)
	}
	return draws
}

// consumption is how much of a capacity one share takes. It is false when the
// device's policy or size rules the request out.
func consumption(capacity resourceapi.DeviceCapacity, asked resource.Quantity, isAsked bool) (resource.Quantity, bool) {
	policy, size, amount, allowed := capacity.RequestPolicy, bounded(capacity.Value), asked, true
	switch {
	case !isAsked && policy != nil && policy.Default != nil:
		amount = clampQuantity(*policy.Default)
	case !isAsked:
		amount = size
	case policy == nil:
	case policy.ValidRange != nil:
		amount, allowed = roundIntoRange(asked, policy.ValidRange)
	case len(policy.ValidValues) > 0:
		amount, allowed = roundToValue(asked, policy.ValidValues)
	}
	return amount, allowed && amount.Sign() >= 0 && amount.Cmp(size) <= 0
}

func roundIntoRange(amount resource.Quantity, valid *resourceapi.CapacityRequestPolicyRange) (resource.Quantity, bool) {
	var floor resource.Quantity
	if valid.Min != nil {
		floor = clampQuantity(*valid.Min)
	}
	if amount.Cmp(floor) <= 0 {
		amount = floor
	} else if valid.Step != nil && valid.Step.Sign() > 0 {
		step := clampQuantity(*valid.Step)
		above := new(inf.Dec).Sub(amount.AsDec(), floor.AsDec())
		steps := new(inf.Dec).QuoRound(above, step.AsDec(), 0, inf.RoundCeil)
		amount = *resource.NewDecimalQuantity(*above.Add(floor.AsDec(), steps.Mul(steps, step.AsDec())), step.Format)
	}
	return amount, valid.Max == nil || amount.Cmp(clampQuantity(*valid.Max)) <= 0
}

func roundToValue(amount resource.Quantity, ascending []resource.Quantity) (resource.Quantity, bool) {
	for _, value := range ascending {
		if value = clampQuantity(value); amount.Cmp(value) <= 0 {
			return value, true
		}
	}
	return amount, false
}
