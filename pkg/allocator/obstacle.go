package allocator

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
)

// Cause is the kind of rule that keeps claims off a node. A later cause is a nearer miss.
type Cause uint8

// The causes, in the order in which they are checked.
const (
	NoDevices Cause = iota
	NodeTooSmall
	Selector
	Capacity
	Unsupported
	Taint
	MissingAttribute
	InUse
	Counter
	Combination
	Constraint
	SearchUnfinished
)

var causeNames = [...]string{
	"no_devices", "node_too_small", "selector", "capacity", "unsupported", "taint",
	"missing_attribute", "in_use", "counter", "combination", "constraint", "undecided",
}

// String is fit for use as a metric label.
func (c Cause) String() string { return causeNames[c] }

// obstacle is why one request cannot be met on one node. Nodes with the same obstacle are reported together.
type obstacle struct {
	cause Cause
	// alternative is -1 if no single request is to blame.
	alternative int
	detail      string
}

// finding is an obstacle with the numbers of one node.
type finding struct {
	obstacle
	// remaining counts, for each pool of the site, the devices that got past the obstacle.
	remaining []int
	// example names a device or pool that shows the obstacle.
	example string
	// fitting is how many of the devices asked for fit together, if that is known.
	fitting int
}

// located is a device of a site.
type located struct {
	link, index int
}

// funnel follows the devices of a site through the checks of one alternative.
type funnel struct {
	shape   *Shape
	index   int
	site    Site
	matches []*match
	devices []located
	needed  int
}

func (f *funnel) alternative() *alternative { return &f.shape.alternatives[f.index] }
func (f *funnel) usage(d located) *Usage    { return f.site[d.link].Usage }
func (f *funnel) device(d located) *device  { return &f.usage(d).Pool.devices[d.index] }
func (f *funnel) screened(d located) screened {
	return f.matches[d.link].screenings[f.index].devices[d.index]
}

// keep drops the devices that fail a check. If too few are left, it returns the dropped one that came nearest.
func (f *funnel) keep(passes func(located) bool) (dropped located, tooFew bool) {
	nearest := -1
	f.devices = slices.DeleteFunc(f.devices, func(d located) bool {
		if passes(d) {
			return false
		}
		if selector := int(f.screened(d).selector); selector > nearest {
			dropped, nearest = d, selector
		}
		return true
	})
	return dropped, len(f.devices) < f.needed
}

func (f *funnel) finding(cause Cause, detail, example string) *finding {
	remaining := make([]int, len(f.site))
	for _, d := range f.devices {
		remaining[d.link]++
	}
	return &finding{obstacle: obstacle{cause, f.index, detail}, remaining: remaining, example: example}
}

// obstacleTo returns the first check that leaves an alternative too few devices, or nil.
func (s *Shape) obstacleTo(index int, site Site, matches []*match, budget *Budget) *finding {
	f := &funnel{shape: s, index: index, site: site, matches: matches, needed: int(max(s.alternatives[index].Count, 1))}
	var failure *located
	for l, link := range site {
		if f.alternative().wantsAll() && link.Usage.Pool.defect != "" {
			return f.finding(Unsupported, "a pool "+link.Usage.Pool.defect, link.Usage.Pool.ID.String())
		}
		for i := range link.Usage.Pool.devices {
			switch d := (located{l, i}); {
			case !link.Reach.Has(i):
			case f.screened(d).failed:
				failure = cmp.Or(failure, &d)
			case f.screened(d).stage > outsideClass:
				f.devices = append(f.devices, d)
			}
		}
	}
	selected := 0
	for _, d := range f.devices {
		if f.screened(d).stage > notSelected {
			selected++
		}
	}
	switch {
	case failure != nil && (selected < f.needed || f.alternative().wantsAll()):
		f.keep(func(d located) bool { return f.screened(d).stage > notSelected })
		return f.selectorFinding(*failure, budget)
	case len(f.devices) == 0:
		return f.finding(NoDevices, "", "")
	case len(f.devices) < f.needed:
		return f.finding(NodeTooSmall, "", "")
	}
	if found := f.unsuitable(budget); found != nil || f.alternative().admin {
		return found
	}
	return f.unavailable()
}

// unsuitable finds what would be in the way even on an idle node.
func (f *funnel) unsuitable(budget *Budget) *finding {
	a := f.alternative()
	past := func(s stage) func(located) bool { return func(d located) bool { return f.screened(d).stage > s } }
	if d, tooFew := f.keep(past(notSelected)); tooFew {
		return f.selectorFinding(d, budget)
	}
	if d, tooFew := f.keep(past(tooSmall)); tooFew {
		name := a.lackingCapacity(f.usage(d).Pool, f.device(d))
		asked, isAsked := a.asked(f.usage(d).Pool, name)
		if !isAsked {
			return f.finding(Capacity, "the default amount of "+string(name), "")
		}
		return f.finding(Capacity, fmt.Sprintf("%s of %s", asked.String(), name), "")
	}
	if a.wantsAll() {
		f.needed = len(f.devices)
	}
	if d, tooFew := f.keep(past(unsupported)); tooFew {
		pool := f.usage(d).Pool
		return f.finding(Unsupported, "a pool "+pool.defect, pool.ID.String())
	}
	if _, tooFew := f.keep(func(d located) bool { return f.site[d.link].Reach.supports(f.device(d)) }); tooFew {
		return f.finding(Unsupported, "devices have skipNodeOperations, and the kubelet does not declare "+nodeOperationsFeature, "")
	}
	if d, tooFew := f.keep(past(tainted)); tooFew {
		return f.finding(Taint, a.untolerated(f.device(d)).Key, "")
	}
	for _, c := range slices.Concat(a.matched, a.distinct) {
		name := f.shape.constraints[c].attribute
		hasValue := func(d located) bool {
			return name == "" || len(a.getValues(f.usage(d).Pool, &f.matches[d.link].screenings[f.index], d.index, name)) > 0
		}
		if _, tooFew := f.keep(hasValue); tooFew {
			return f.finding(MissingAttribute, string(name), "")
		}
	}
	return nil
}

func (f *funnel) selectorFinding(d located, budget *Budget) *finding {
	selector, pool := f.alternative().selectors[f.screened(d).selector], f.usage(d).Pool
	if !f.screened(d).failed {
		return f.finding(Selector, selector.describe(), "")
	}
	result, _ := f.shape.evaluate(selector, pool, d.index, budget)
	failure := cmp.Or(result.failure, "an error")
	detail := fmt.Sprintf("%s, which fails with %s", selector.describe(), failure)
	return f.finding(Selector, detail, pool.ID.String()+"/"+f.device(d).api.Name)
}

// unavailable finds what other claims have taken.
func (f *funnel) unavailable() *finding {
	if d, tooFew := f.keep(func(d located) bool { return f.usage(d).status(d.index) != closed }); tooFew {
		if u := f.usage(d); !u.holders[d.index].any() {
			return f.finding(Unsupported, "a claim holds a partition that its pool no longer lists, so the counters are unknown", u.Pool.ID.String())
		}
		return f.finding(InUse, "", "")
	}
	if d, tooFew := f.keep(func(d located) bool { return f.exhaustedCapacity(d) == "" }); tooFew {
		return f.finding(InUse, f.exhaustedCapacity(d), "")
	}
	if d, tooFew := f.keep(func(d located) bool { return f.exhaustedCounter(d) == "" }); tooFew {
		return f.finding(Counter, "other partitions have used counter "+f.exhaustedCounter(d), "")
	}
	if _, tooFew := f.keep(func(d located) bool { return f.usage(d).Open(d.index) }); tooFew {
		return f.finding(Counter, "incompatible devices of the same hardware are in use", "")
	}
	return nil
}

func (f *funnel) exhaustedCapacity(d located) string {
	u, device := f.usage(d), f.device(d)
	for c := range device.capacities {
		if at := device.firstCapacity + c; u.free[at] < f.matches[d.link].screenings[f.index].shares[d.index][c] {
			name := u.Pool.meters[at].name
			consumed, _ := f.alternative().consumes(u.Pool, device, resourceapi.QualifiedName(name))
			return fmt.Sprintf("%s of %s", consumed.String(), name)
		}
	}
	return ""
}

func (f *funnel) exhaustedCounter(d located) string {
	u := f.usage(d)
	for _, counter := range f.device(d).counters {
		if u.status(d.index) == idle && u.free[counter.meter] < counter.amount {
			return u.Pool.meters[counter.meter].name
		}
	}
	return ""
}

// quote puts a user's text on one short line.
func quote(text string) string {
	const limit = 120
	// The cut bounds the cost, which is paid for every node state in a diagnosis.
	runes := []rune(strings.Join(strings.Fields(text[:min(len(text), 8*limit)]), " "))
	if len(runes) > limit {
		runes = append(runes[:limit], '…')
	}
	return "`" + string(runes) + "`"
}
