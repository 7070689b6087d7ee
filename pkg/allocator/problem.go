package allocator

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// part is a pool that has a bearing on a question.
type part struct {
	Link
	match *match
}

// problem is a shape against a node's pools, leaving out what is held. Nodes
// with equal hardware share one, and it never changes.
type problem struct {
	shape *Shape
	// slots are the devices that some alternative can use. Slots that compete
	// for a counter or a distinct value form a group, and lie next to each other.
	slots  []slot
	groups int
	// options are the shape's alternatives, followed by one loose option per request.
	options []option
	// values numbers each constraint's attribute over the slots; valueCounts says how many there are.
	values      [][]int32
	valueCounts []int
	// lists has the value numbers of list attributes.
	lists [][]int32
	// kinds numbers the meters of all parts by name, so that like amounts can be added up.
	kinds      []int32
	kindCount  int
	placeCount int
}

type slot struct {
	*device
	pool *Pool
	// part and index locate the device in the pools of whichever node is asked about.
	part, index int32
	// deviceBase and meterBase are where the part begins in the solver's tables.
	deviceBase, meterBase int32
	group                 int32
	// twin is an earlier slot that competes in exactly the same way, or -1.
	twin int32
	// places numbers the slot's group at each level of the topology.
	places [len(levels)]int32
	// variant is set while a problem with derived attributes is built. isRepeated says that the device has other slots.
	variant    *deviceVariant
	isRepeated bool
}

// option is one way to meet a request. A loose option asks no more than any of
// the request's alternatives, and stands in for them until one is chosen.
type option struct {
	count      int
	admin      bool
	candidates []int32
	// shares holds what a share draws from each shareable slot.
	shares            [][]int64
	matched, distinct []int
	// kind is equal for options that can be merged if their candidates are equal too.
	kind digest
}

func newProblem(s *Shape, parts []part) *problem {
	p := &problem{shape: s}
	p.listSlots(parts)
	p.numberValues()
	p.groupSlots()
	p.numberValues()
	p.findTwins()
	p.numberKinds(parts)
	p.numberPlaces()
	for i := range s.alternatives {
		p.options = append(p.options, p.exactOption(i, parts))
	}
	for i := range p.slots {
		p.slots[i].variant = nil
	}
	for _, r := range s.requests {
		p.options = append(p.options, p.looseOption(p.options[r.first:r.end]))
	}
	return p
}

// estimateProblemSteps returns the cost of newProblem.
func (s *Shape) estimateProblemSteps(parts []part) int {
	const stepsPerSlot, stepsPerCandidate, stepsPerOption = 20, 4, 100
	devices := 0
	for _, part := range parts {
		devices += part.Usage.Pool.Len()
	}
	perDevice := stepsPerSlot*(1+len(s.constraints)) + stepsPerCandidate*len(s.alternatives)
	if s.hasDerivedAttributes {
		// Each alternative may have a slot of its own.
		perDevice *= len(s.alternatives)
	}
	return devices*perDevice + stepsPerOption*len(s.alternatives)
}

// estimateBytes includes the shape, which the problem may outlive.
func (p *problem) estimateBytes() int {
	const bytesPerSlot, bytesPerOption = 96, 128
	bytes := p.shape.bytes + len(p.slots)*(bytesPerSlot+4*min(len(p.values), maxConstraintAttributes)) + 4*len(p.kinds)
	for _, list := range p.lists {
		bytes += 24 + 4*len(list)
	}
	for i := range p.options {
		bytes += bytesPerOption + 4*cap(p.options[i].candidates) + 32*len(p.options[i].shares)
	}
	return bytes
}

func (p *problem) listSlots(parts []part) {
	var deviceBase, meterBase int32
	for n, part := range parts {
		pool := part.Usage.Pool
		for i := range pool.devices {
			usable := slices.ContainsFunc(part.match.screenings, func(s screening) bool { return s.devices[i].stage == suitable })
			if !usable || !part.Reach.Has(i) || !part.Reach.supports(&pool.devices[i]) {
				continue
			}
			s := slot{
				device: &pool.devices[i], pool: pool, part: int32(n), index: int32(i), deviceBase: deviceBase, meterBase: meterBase,
			}
			variants := []*deviceVariant{nil}
			if p.shape.hasDerivedAttributes {
				variants = p.shape.listVariants(part, i)
			}
			for _, variant := range variants {
				s.variant, s.isRepeated = variant, len(variants) > 1
				p.slots = append(p.slots, s)
			}
		}
		deviceBase += int32(len(pool.devices))
		meterBase += int32(len(pool.meters))
	}
}

// number gives keys consecutive numbers in the order of first appearance.
func number[K comparable](numbers map[K]int32, key K) int32 {
	n, found := numbers[key]
	if !found {
		n = int32(len(numbers))
		numbers[key] = n
	}
	return n
}

func (p *problem) groupSlots() {
	linked := newPartition(len(p.slots))
	chips := map[[2]int32]int32{}
	firstOfChip := slices.Repeat([]int32{-1}, len(p.slots))
	for i, slot := range p.slots {
		linked.joinFirst(&firstOfChip[number(chips, [2]int32{slot.part, slot.chip})], int32(i))
	}
	for c, constraint := range p.shape.constraints {
		if !constraint.distinct {
			continue
		}
		firstWithValue := slices.Repeat([]int32{-1}, p.valueCounts[c])
		for i := range int32(len(p.slots)) {
			for _, value := range p.getValueNumbers(c, i) {
				linked.joinFirst(&firstWithValue[value], i)
			}
		}
	}
	grouped := make([]slot, 0, len(p.slots))
	for _, members := range linked.groups() {
		for _, i := range members {
			p.slots[i].group = int32(p.groups)
			grouped = append(grouped, p.slots[i])
		}
		p.groups++
	}
	p.slots = grouped
}

func (p *problem) findTwins() {
	latest := map[digest]int{}
	for i := range p.slots {
		slot := &p.slots[i]
		slot.twin = -1
		if slot.shareable || slot.isRepeated {
			continue
		}
		sum := digestOf([2]int32{slot.group, slot.part}).and(slot.digestMemberships())
		for _, counter := range slot.counters {
			sum = sum.then(digestOf(counter))
		}
		for c, constraint := range p.shape.constraints {
			if constraint.distinct {
				sum = sum.then(digestOf(p.values[c][i]))
			}
		}
		slot.twin = int32(replace(latest, sum, i))
	}
}

func (p *problem) numberKinds(parts []part) {
	type kind struct {
		name    string
		scale   resource.Scale
		counter bool
	}
	kinds := map[kind]int32{}
	for _, part := range parts {
		pool := part.Usage.Pool
		for i, m := range pool.meters {
			p.kinds = append(p.kinds, number(kinds, kind{m.name, m.scale, i < pool.counters}))
		}
	}
	p.kindCount = len(kinds)
}

// impossible is the count of an option that can never be met.
const impossible = resourceapi.AllocationResultsMaxSize + 1

func (p *problem) exactOption(index int, parts []part) option {
	a := &p.shape.alternatives[index]
	o := option{count: int(min(a.Count, impossible)), admin: a.admin, matched: a.matched, distinct: a.distinct}
	if a.wantsAll() {
		o.count = countAll(index, parts)
	}
	constraints := slices.Concat(a.matched, a.distinct)
	for i, slot := range p.slots {
		screening := &parts[slot.part].match.screenings[index]
		lacksValue := func(c int) bool { return p.values[c][i] == valueMissing }
		if screening.devices[slot.index].stage != suitable || slices.ContainsFunc(constraints, lacksValue) ||
			slot.isRepeated && !slices.Contains(slot.variant.alternatives, index) {
			continue
		}
		o.candidates = append(o.candidates, int32(i))
		if slot.shareable {
			p.setShare(&o, int32(i), screening.shares[slot.index])
		}
	}
	o.kind = digestOf(o.count).then(digestOf(o.admin))
	if a.Capacity != nil {
		o.kind = o.kind.then(digestMessage(a.Capacity))
	}
	for _, c := range a.distinct {
		o.kind = o.kind.then(digestOf(c))
	}
	return o
}

func (p *problem) setShare(o *option, slot int32, draws []int64) {
	if o.shares == nil {
		o.shares = make([][]int64, len(p.slots))
	}
	o.shares[slot] = draws
}

// countAll turns allocationMode All into a count. If one of those devices is
// unusable, there are then too few candidates, which is the right answer.
func countAll(alternative int, parts []part) int {
	count := 0
	for _, part := range parts {
		if part.Usage.Pool.defect != "" {
			return impossible
		}
		for i, d := range part.match.screenings[alternative].devices {
			switch {
			case !part.Reach.Has(i):
			case d.failed:
				return impossible
			case d.stage > tooSmall:
				count++
			}
		}
	}
	if count == 0 {
		return impossible
	}
	return min(count, impossible)
}

func (p *problem) looseOption(alternatives []option) option {
	if len(alternatives) == 1 {
		return alternatives[0]
	}
	loose := option{count: impossible, matched: slices.Clone(alternatives[0].matched), distinct: slices.Clone(alternatives[0].distinct)}
	for _, o := range alternatives {
		loose.matched = slices.DeleteFunc(loose.matched, func(c int) bool { return !slices.Contains(o.matched, c) })
		loose.distinct = slices.DeleteFunc(loose.distinct, func(c int) bool { return !slices.Contains(o.distinct, c) })
		if o.count == impossible || len(o.candidates) < o.count {
			loose.kind = loose.kind.then(o.kind).then(digest{})
			continue
		}
		loose.kind = loose.kind.then(o.kind).then(digest{1})
		loose.count = min(loose.count, o.count)
		loose.candidates = append(loose.candidates, o.candidates...)
		for _, i := range o.candidates {
			if p.slots[i].shareable {
				p.lowerShare(&loose, i, o.shares[i])
			}
		}
	}
	for i, draws := range loose.shares {
		for _, amount := range draws {
			loose.kind = loose.kind.then(digestOf([2]int64{int64(i), amount}))
		}
	}
	slices.Sort(loose.candidates)
	loose.candidates = slices.Compact(loose.candidates)
	return loose
}

func (p *problem) lowerShare(loose *option, slot int32, draws []int64) {
	if loose.shares == nil || loose.shares[slot] == nil {
		p.setShare(loose, slot, slices.Clone(draws))
	}
	for i, amount := range draws {
		loose.shares[slot][i] = min(loose.shares[slot][i], amount)
	}
}
