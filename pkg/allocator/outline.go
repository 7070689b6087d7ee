package allocator

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
)

// Pick is a device that an answer uses, or could have used.
type Pick struct {
	// Link indexes the site, and Device the link's pool.
	Link, Device int
	// Fraction is how much of the device it takes.
	Fraction float32

	alternative int32
}

// Outline is an answer with its devices, for a caller that weighs them. It is valid until the catalog's next question.
type Outline struct {
	*Answer
	question Question
	site     Site
}

// Outline is Fit for a caller that may want to know the devices.
func (s *Shape) Outline(site Site, budget *Budget) Outline {
	q, ready := s.question(site, budget)
	if !ready {
		return Outline{Answer: outOfBudget}
	}
	return Outline{s.answer(q, budget), q, site}
}

// Picks appends the devices that the answer takes from others.
func (o Outline) Picks(picks []Pick) []Pick {
	for _, g := range o.grants {
		if !o.question.problem.options[g.alternative].admin {
			picks = append(picks, o.pick(g))
		}
	}
	return picks
}

// Rivals appends the devices that could serve the request of a pick right now, itself included. It leaves constraints aside.
func (o Outline) Rivals(rivals []Pick, of Pick) []Pick {
	p := o.question.problem
	option := &p.options[of.alternative]
	waits := o.site[of.Link].Usage.Pool.devices[of.Device].waits
	for _, i := range option.candidates {
		slot := &p.slots[i]
		usage := o.question.parts[slot.part].Usage
		available := usage.Open(int(slot.index)) && (waits || !slot.waits)
		for c := range slot.capacities {
			available = available && usage.free[slot.firstCapacity+c] >= option.shares[i][c]
		}
		if available {
			rivals = append(rivals, o.pick(grant{of.alternative, slot.part, slot.index}))
		}
	}
	return rivals
}

func (o Outline) pick(g grant) Pick {
	part := &o.question.parts[g.part]
	pool := part.Usage.Pool
	link := slices.IndexFunc(o.site, func(l Link) bool { return l.Usage == part.Usage })
	pick := Pick{Link: link, Device: int(g.device), Fraction: 1, alternative: g.alternative}
	if d := &pool.devices[g.device]; d.shareable {
		pick.Fraction = pool.fractionOf(d, part.match.screenings[g.alternative].shares[g.device])
	}
	return pick
}

// fractionOf is the most that a share takes of any one of a device's capacities.
func (p *Pool) fractionOf(d *device, share []int64) (fraction float32) {
	for c := range d.capacities {
		fraction = max(fraction, float32(share[c])/float32(max(p.meters[d.firstCapacity+c].supply, 1)))
	}
	return fraction
}

// GetMinimumCapacityUse returns how much of a capacity the answer takes in whole devices,
// for the requests that name only a minimum of some capacity.
func (o Outline) GetMinimumCapacityUse(name resourceapi.QualifiedName) (total int64) {
	for _, g := range o.grants {
		pool := o.question.parts[g.part].Usage.Pool
		if o.question.problem.shape.alternatives[g.alternative].Capacity != nil && !pool.devices[g.device].shareable {
			total += pool.Capacity(int(g.device), name)
		}
	}
	return total
}
