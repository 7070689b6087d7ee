package allocator

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"

	"gpusched.io/gpusched/pkg/allocator/internal/boundedcel"
)

// selector is one of a shape's expressions. It holds no program: only the catalog's cache does, which bounds them.
type selector struct {
	expression string
	kind       boundedcel.Kind
	id         digest
	// fields is valid once isCompiled is set.
	fields     []reading
	isCompiled bool
	// err says why the selector can never be used.
	err error
	// The latest interrupted compilation and evaluation required at least these steps. A lower limit is not tried.
	minCompileSteps, minEvaluationSteps int
}

// compiledSelector is the result of a compilation. It has either a program or an error.
type compiledSelector struct {
	program *boundedcel.Program
	fields  []reading
	err     error
}

type evaluation struct {
	// matches is true for a derived attribute that has been computed, as values.
	matches bool
	values  valueSet
	// failure is the quoted error, if there was one.
	failure string
}

// addSelector returns the shape's selector for an expression, without compiling it.
func (s *Shape) addSelector(expression string, kind boundedcel.Kind) *selector {
	id := digestOf(expression).and(digest{uint64(kind)})
	if index := slices.IndexFunc(s.selectors, func(other *selector) bool { return other.id == id }); index >= 0 {
		return s.selectors[index]
	}
	s.selectors = append(s.selectors, &selector{expression: expression, kind: kind, id: id})
	return s.selectors[len(s.selectors)-1]
}

func (s *selector) describe() string {
	if s.kind == boundedcel.DerivedAttribute {
		return "derived attribute " + quote(s.expression)
	}
	return "selector " + quote(s.expression)
}

// compileSelector returns nil if the counter's limit interrupts it.
func compileSelector(expression string, kind boundedcel.Kind, counter *boundedcel.Counter) *compiledSelector {
	program, tree, err := boundedcel.Compile(expression, kind, counter)
	switch {
	case errors.Is(err, boundedcel.ErrInterrupted):
		return nil
	case err != nil:
		// The message of a syntax error repeats the expression for every problem.
		return &compiledSelector{err: fmt.Errorf("%.500s", err.Error())}
	}
	return &compiledSelector{program: program, fields: fieldsRead(tree)}
}

// storeCompiled caches a compilation, and copies its fields and its error to the selector.
func (c *Catalog) storeCompiled(s *selector, compiled *compiledSelector) {
	const baseBytes, bytesPerSourceByte = 8 << 10, 128
	c.programs.add(s.id, compiled, baseBytes+bytesPerSourceByte*len(s.expression), defaultLifetime)
	s.setCompiled(compiled)
}

func (s *selector) setCompiled(compiled *compiledSelector) {
	s.fields, s.err, s.isCompiled, s.minCompileSteps = compiled.fields, compiled.err, true, 0
}

// loadProgram returns the selector's program. It is nil if the selector has an error, or the budget is too small.
func (s *Shape) loadProgram(sel *selector, budget *Budget) *boundedcel.Program {
	if compiled, found := s.catalog.programs.get(sel.id); found {
		sel.setCompiled(compiled)
		return compiled.program
	}
	if available := s.getAvailableSteps(budget); available > sel.minCompileSteps {
		counter := boundedcel.Counter{Limit: available}
		compiled := compileSelector(sel.expression, sel.kind, &counter)
		if s.spend(budget, counter.Used); compiled != nil {
			s.catalog.storeCompiled(sel, compiled)
			return compiled.program
		}
		sel.minCompileSteps = counter.Required
	}
	s.markDeferred(budget)
	return nil
}

// compileSelectors compiles what the budget allows, and tells whether all selectors are usable.
func (s *Shape) compileSelectors(budget *Budget) bool {
	if s.hasFields {
		return true
	}
	for _, sel := range s.selectors {
		if sel.err != nil {
			return false
		}
		if !sel.isCompiled && s.loadProgram(sel, budget) == nil {
			s.blockedAt = blockedSelector{selector: sel}
			return false
		}
	}
	s.collectFields()
	return true
}

// HasFailed tells whether a selector has proved unusable. Catalog.Shape then returns the error.
func (s *Shape) HasFailed() bool {
	return slices.ContainsFunc(s.selectors, func(sel *selector) bool { return sel.err != nil })
}

// getSelectorError returns the error of the first unusable selector, or nil. The claims must have this shape.
func (s *Shape) getSelectorError(claims []*resourceapi.ResourceClaim) error {
	if !s.HasFailed() {
		return nil
	}
	for i := range s.alternatives {
		a := &s.alternatives[i]
		for _, sel := range a.selectors {
			if sel.err != nil {
				claim := claims[s.requests[a.request].claim]
				return fmt.Errorf("claim %s: request %s: %s: %w", claim.Name, a.ref, sel.describe(), sel.err)
			}
		}
	}
	return nil
}

// getEvaluationKey is equal for the devices that the selector cannot tell apart.
func (s *selector) getEvaluationKey(pool *Pool, device int) digest {
	key := s.id.then(digestOf(pool.ID.Driver))
	if pool.devices[device].shareable {
		key = key.then(digest{1})
	}
	for _, f := range s.fields {
		key = key.then(f.valueOf(pool, device))
	}
	return key
}

// evaluate runs a selector once for each distinct value of the fields that it reads.
// It is false if that is needed and the budget is too small, or if the selector is unusable.
func (s *Shape) evaluate(sel *selector, pool *Pool, device int, budget *Budget) (evaluation, bool) {
	c, key := s.catalog, sel.getEvaluationKey(pool, device)
	if known, found := c.evaluations.get(key); found {
		return known, true
	}
	if sel.err != nil {
		return evaluation{}, false
	}
	if s.getAvailableSteps(budget) > sel.minEvaluationSteps {
		if program := s.loadProgram(sel, budget); program != nil {
			clear(c.input.Attributes)
			clear(c.input.Capacity)
			counter := boundedcel.Counter{Limit: s.getAvailableSteps(budget)}
			result, err := runProgram(program, sel.kind, sel.buildInput(pool, device, c.input), &counter)
			s.spend(budget, counter.Used)
			if result, isDecided := c.storeEvaluation(sel, key, result, err, defaultLifetime); isDecided {
				return result, true
			}
			sel.minEvaluationSteps = counter.Required
		}
	}
	s.markDeferred(budget)
	s.blockedAt = blockedSelector{sel, pool, device}
	return evaluation{}, false
}

// maxDerivedValues limits a derived list to the values that a device may publish.
const maxDerivedValues = resourceapi.ResourceSliceMaxAttributeValuesPerDevice

func runProgram(
	program *boundedcel.Program, kind boundedcel.Kind, input cel.Device, counter *boundedcel.Counter,
) (evaluation, error) {
	if kind == boundedcel.Selector {
		matches, err := program.Evaluate(input, counter)
		return evaluation{matches: matches}, err
	}
	attribute, err := program.Derive(input, counter)
	if err != nil {
		return evaluation{}, err
	}
	values := newValueSet(*attribute)
	if len(values) > maxDerivedValues {
		return evaluation{}, fmt.Errorf("has %d values, which exceeds the limit of %d", len(values), maxDerivedValues)
	}
	return evaluation{matches: true, values: values}, nil
}

// storeEvaluation caches the results of runProgram, and is false if they do not decide the device.
// A selector that exceeds the step limit fails as a whole, or it would reach that limit again on every device.
func (c *Catalog) storeEvaluation(s *selector, key digest, result evaluation, err error, lifetime int) (evaluation, bool) {
	switch {
	case errors.Is(err, boundedcel.ErrStepLimit):
		c.storeCompiled(s, &compiledSelector{fields: s.fields, err: err})
		return result, false
	case errors.Is(err, boundedcel.ErrInterrupted):
		return result, false
	case err != nil:
		result.failure = quote(err.Error())
	}
	c.evaluations.add(key, result, len(result.failure)+bytesPerValue*cap(result.values), lifetime)
	return result, true
}

func newInput() cel.Device {
	return cel.Device{
		Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{},
		Capacity:   map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{},
	}
}

// buildInput fills the empty maps of input with the fields that the selector reads.
// Converting fields is most of the cost of an evaluation.
func (s *selector) buildInput(pool *Pool, device int, input cel.Device) cel.Device {
	api, driver := pool.devices[device].api, pool.ID.Driver
	input.Driver, input.AllowMultipleAllocations = driver, api.AllowMultipleAllocations
	for _, f := range s.fields {
		if f.field == everyField {
			input.Attributes, input.Capacity = api.Attributes, api.Capacity
			break
		} else if capacity, found := lookup(api.Capacity, driver, f.name); found && f.capacity {
			input.Capacity[f.name] = capacity
		} else if attribute, found := lookup(api.Attributes, driver, f.name); found && !f.capacity {
			input.Attributes[f.name] = attribute
		}
	}
	return input
}

// collectFields lists all that the shape's selectors and capacity requests read.
func (s *Shape) collectFields() {
	var fields []reading
	for _, sel := range s.selectors {
		fields = append(fields, sel.fields...)
	}
	for i := range s.alternatives {
		if capacity := s.alternatives[i].Capacity; capacity != nil {
			for name := range capacity.Requests {
				fields = append(fields, reading{field: field{name: name, capacity: true}})
			}
		}
	}
	// Maps are walked in any order, and a shape that is compiled again must find its old matches.
	slices.SortStableFunc(fields, func(a, b reading) int { return strings.Compare(string(a.name), string(b.name)) })
	s.fields, s.hasFields = limitReadings(fields), true
}
