package allocator

import (
	"math"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
)

// stage is how far a device gets through the checks of one alternative. Later is nearer to being usable.
type stage uint8

const (
	outsideClass stage = iota
	notSelected
	tooSmall
	// From here on, a device is one of those that allocationMode All means.
	unsupported
	tainted
	suitable
)

// match is a shape held against a pool. Pools that agree on layout and on the fields read share one.
type match struct {
	id digest
	// outcome leaves out the values read, so that nodes share a search even if a selector reads a uuid.
	outcome digest
	// screenings has one entry per alternative.
	screenings []screening
	// matters is false if the pool has no bearing on the answer.
	matters bool
	// isComplete is false while screenings are missing.
	isComplete bool
	// bytes is the approximate size of the screenings.
	bytes int
}

type screening struct {
	devices []screened
	// shares holds, for each shareable device, what one share draws from each of its capacities.
	shares [][]int64
	// derivedValues has a row for each device, with the alternative's derived attributes.
	derivedValues []valueSet
}

type screened struct {
	stage stage
	// selector is the one that ruled the device out, and failed says that it did so by an error.
	selector uint8
	failed   bool
}

// match is nil if the budget ran out. The evaluations and screenings made so far are kept for the next try.
func (s *Shape) match(pool *Pool, budget *Budget) *match {
	if budget.IsExhausted() {
		return nil
	}
	if pool.lastMatch != nil && pool.lastShapeID == s.id {
		return pool.lastMatch
	}
	m := s.loadMatch(pool, budget)
	if m == nil {
		budget.missCount++
		return nil
	}
	pool.lastMatch, pool.lastShapeID = m, s.id
	return m
}

func (s *Shape) loadMatch(pool *Pool, budget *Budget) *match {
	if !s.compileSelectors(budget) {
		return nil
	}
	id := s.id.then(pool.layout)
	for _, f := range s.fields {
		id = id.then(f.sumOf(pool))
	}
	m, found := s.catalog.matches.get(id)
	if found && m.isComplete {
		return m
	}
	if s.getAvailableSteps(budget) <= 0 {
		s.markDeferred(budget)
		return nil
	}
	if !found {
		m = &match{id: id}
	}
	if m.isComplete = s.screenAlternatives(m, pool, budget); m.isComplete {
		m.outcome = s.id.then(pool.layout).then(m.digestStages())
	}
	if m.isComplete || len(m.screenings) > 0 {
		s.catalog.matches.add(id, m, m.bytes, defaultLifetime)
	}
	if !m.isComplete {
		return nil
	}
	return m
}

// screenAlternatives appends the screenings that m lacks. It is false if the budget ran out.
func (s *Shape) screenAlternatives(m *match, pool *Pool, budget *Budget) bool {
	for i := len(m.screenings); i < len(s.alternatives); i++ {
		a := &s.alternatives[i]
		if a.firstEqual < i {
			m.screenings, m.bytes = append(m.screenings, m.screenings[a.firstEqual]), m.bytes+bytesPerScreening
			continue
		}
		var result screening
		if !s.screen(a, pool, &result, budget) {
			return false
		}
		m.screenings, m.bytes = append(m.screenings, result), m.bytes+result.estimateBytes()
		m.matters = m.matters || a.wantsAll() && pool.defect != "" ||
			slices.ContainsFunc(result.devices, func(d screened) bool {
				return d.stage == suitable || a.wantsAll() && (d.stage > tooSmall || d.failed)
			})
	}
	return true
}

const bytesPerScreening, bytesPerValue = 72, 16

func (s *screening) estimateBytes() int {
	bytes := bytesPerScreening + 3*len(s.devices)
	for _, draws := range s.shares {
		bytes += 24 + 8*len(draws)
	}
	for _, values := range s.derivedValues {
		bytes += 24 + bytesPerValue*len(values)
	}
	return bytes
}

// Step costs of screening one device, apart from the evaluations.
const (
	stepsPerSelectorLookup = 8
	stepsPerFieldLookup    = 4
	stepsPerCapacity       = 40
)

func (a *alternative) estimateScreeningSteps(pool *Pool) int {
	perDevice, perCapacity := 1, stepsPerCapacity
	for _, sel := range a.selectors {
		perDevice += stepsPerSelectorLookup + stepsPerFieldLookup*max(len(sel.fields)-1, 0)
	}
	if a.Capacity != nil {
		perDevice += stepsPerSelectorLookup * len(a.Capacity.Requests)
		perCapacity += stepsPerFieldLookup * len(a.Capacity.Requests)
	}
	return perDevice*len(pool.devices) + perCapacity*(len(pool.meters)-pool.counters)
}

func (m *match) digestStages() digest {
	var stages []byte
	var derived digest
	for _, screening := range m.screenings {
		for _, values := range screening.derivedValues {
			derived = derived.then(values.digest())
		}
		for _, d := range screening.devices {
			if stages = append(stages, byte(d.stage)); d.failed {
				stages = append(stages, math.MaxUint8)
			}
		}
	}
	return digestBytes(stages).and(derived)
}

func (s *Shape) screen(a *alternative, pool *Pool, into *screening, budget *Budget) bool {
	if !s.trySpend(budget, a.estimateScreeningSteps(pool)) {
		return false
	}
	derivedCount := len(a.DerivedAttributes)
	into.devices, into.derivedValues = make([]screened, len(pool.devices)), make([]valueSet, derivedCount*len(pool.devices))
	for i := range pool.devices {
		d := &pool.devices[i]
		if d.withdrawn {
			continue
		}
		result, decided := s.screenDevice(a, pool, i, into.derivedValues[i*derivedCount:][:derivedCount], budget)
		if !decided {
			return false
		}
		into.devices[i] = result
		if result.stage == suitable && d.shareable {
			if into.shares == nil {
				into.shares = make([][]int64, len(pool.devices))
			}
			into.shares[i] = a.shareDraws(pool, d)
		}
	}
	return true
}

// screenDevice fills derivedValues if the device is selected and large enough. It is false if the budget ran out.
func (s *Shape) screenDevice(a *alternative, pool *Pool, device int, derivedValues []valueSet, budget *Budget) (screened, bool) {
	firstDerived := len(a.selectors) - len(derivedValues)
	getRuledOut := func(selector int, result evaluation) screened {
		ruledOut := screened{stage: notSelected, selector: uint8(selector), failed: result.failure != ""}
		if selector < len(a.class.Spec.Selectors) {
			ruledOut.stage = outsideClass
		}
		return ruledOut
	}
	for i, selector := range a.selectors[:firstDerived] {
		if result, decided := s.evaluate(selector, pool, device, budget); !result.matches {
			return getRuledOut(i, result), decided
		}
	}
	stage := a.check(pool, &pool.devices[device])
	for i := 0; i < len(derivedValues) && stage != tooSmall; i++ {
		result, decided := s.evaluate(a.selectors[firstDerived+i], pool, device, budget)
		if !result.matches {
			return getRuledOut(firstDerived+i, result), decided
		}
		derivedValues[i] = result.values
	}
	return screened{stage: stage}, true
}

func (a *alternative) check(pool *Pool, d *device) stage {
	switch {
	case a.lackingCapacity(pool, d) != "":
		return tooSmall
	case pool.defect != "":
		return unsupported
	case a.untolerated(d) != nil:
		return tainted
	}
	return suitable
}

func (a *alternative) untolerated(d *device) *resourceapi.DeviceTaint {
	for i, taint := range d.api.Taints {
		if blocks(taint) && !tolerated(taint, a.Tolerations) {
			return &d.api.Taints[i]
		}
	}
	return nil
}

func tolerated(taint resourceapi.DeviceTaint, tolerations []resourceapi.DeviceToleration) bool {
	return slices.ContainsFunc(tolerations, func(t resourceapi.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) })
}

// blocks is false for effects that are unknown here, as the API asks.
func blocks(taint resourceapi.DeviceTaint) bool {
	return taint.Effect == resourceapi.DeviceTaintEffectNoSchedule || taint.Effect == resourceapi.DeviceTaintEffectNoExecute
}
