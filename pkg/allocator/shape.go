package allocator

import (
	"errors"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/allocator/internal/boundedcel"
)

// Shape is what a set of claims asks for. Claims that differ only in name and configuration share one.
type Shape struct {
	catalog      *Catalog
	id           digest
	claims       int
	requests     []request
	alternatives []alternative
	constraints  []constraint
	crowded      []crowdedClaim
	// selectors lists each expression once.
	selectors []*selector
	// fields are all that selectors and capacity requests read. They are valid once hasFields is set.
	fields    []reading
	hasFields bool
	// hasDerivedAttributes says that some alternative has any.
	hasDerivedAttributes bool
	// bytes is the approximate size of the shape.
	bytes int

	// credit and isDeferred are the state of throttling.
	credit     int
	isDeferred bool
	blockedAt  blockedSelector
}

type request struct {
	claim int
	// The request's alternatives are those from first up to end, best first.
	first, end int
	// twin is the nearest earlier request that it can trade places with, or -1.
	twin int
}

// alternative is an exact request, or one entry of firstAvailable.
type alternative struct {
	resourceapi.DeviceSubRequest
	request int
	// ref is the name by which results and constraints refer to it.
	ref   string
	admin bool
	class *resourceapi.DeviceClass
	// selectors are the class's, then the request's own, then the expressions of its derived attributes.
	selectors []*selector
	// matched and distinct index the constraints that apply.
	matched, distinct []int
	// asks is equal for alternatives that want the same devices, constraints aside.
	asks digest
	// firstEqual is the index of the earliest alternative with the same asks, which may be this one.
	firstEqual int
}

type constraint struct {
	// attribute is empty for the rule that one claim lists a device once, admin access or not.
	attribute resourceapi.QualifiedName
	distinct  bool
	// first is the earliest constraint on the same attribute, which may be this one.
	first int
	// twin is the nearest earlier constraint whose requests can trade places with this one's, or -1.
	twin int
}

// ClassLookup finds a DeviceClass by name, or returns nil.
type ClassLookup func(name string) *resourceapi.DeviceClass

// lookupBudget is for the compilations in Catalog.Shape. What it does not cover is compiled by later questions.
const lookupBudget = 1 << 22

// Shape compiles claims that are to be allocated together. The error names the claim that no node could ever serve,
// or the limit that the claims exceed. An error in a costly selector may be returned only by a later call.
func (c *Catalog) Shape(claims []*resourceapi.ResourceClaim, classes ClassLookup) (*Shape, error) {
	if err := checkLimits(claims); err != nil {
		return nil, err
	}
	id := digestClaims(claims, classes)
	s, found := c.shapes.get(id)
	if !found {
		// The shape copies what it keeps, since it outlives the caller's objects.
		s = &Shape{catalog: c, id: id, claims: len(claims)}
		for i, claim := range claims {
			if err := s.addClaim(i, copyDeviceClaim(claim.Spec.Devices), classes); err != nil {
				return nil, fmt.Errorf("claim %s: %w", claim.Name, err)
			}
		}
		s.findTwins()
		c.generation++
		c.shapes.add(id, s, s.bytes, defaultLifetime)
	}
	s.credit, s.isDeferred = min(s.credit+creditPerLookup, maxCredit), false
	s.compileSelectors(&Budget{Total: lookupBudget})
	if err := s.getSelectorError(claims); err != nil {
		return nil, err
	}
	return s, nil
}

// copyDeviceClaim copies all but the config entries, which can be large and which a shape does not keep.
func copyDeviceClaim(spec resourceapi.DeviceClaim) *resourceapi.DeviceClaim {
	config := spec.Config
	spec.Config = nil
	copied := spec.DeepCopy()
	copied.Config = config
	return copied
}

func digestClaims(claims []*resourceapi.ResourceClaim, classes ClassLookup) digest {
	var sum digest
	for _, claim := range claims {
		spec := claim.Spec.Devices
		named := classesOf(&spec, classes)
		for _, class := range named {
			sum = sum.then(digestOf(class.Name)).then(digestMessage(&class.Spec))
		}
		if mayOverflow(&spec, named) {
			spec.Config = copyConfigRequests(spec.Config)
		} else {
			spec.Config = nil
		}
		sum = sum.then(digestMessage(&spec))
	}
	return sum
}

// classesOf lists once each class that a claim names and that exists.
func classesOf(spec *resourceapi.DeviceClaim, classes ClassLookup) (named []*resourceapi.DeviceClass) {
	add := func(name string) {
		if slices.ContainsFunc(named, func(class *resourceapi.DeviceClass) bool { return class.Name == name }) {
			return
		}
		if class := classes(name); class != nil {
			named = append(named, class)
		}
	}
	for _, r := range spec.Requests {
		if r.Exactly != nil {
			add(r.Exactly.DeviceClassName)
		}
		for _, sub := range r.FirstAvailable {
			add(sub.DeviceClassName)
		}
	}
	return named
}

func (s *Shape) addClaim(claim int, spec *resourceapi.DeviceClaim, classes ClassLookup) error {
	first, least := len(s.alternatives), int64(0)
	for _, api := range spec.Requests {
		r := request{claim: claim, first: len(s.alternatives), twin: -1}
		alternatives := alternativesOf(api)
		if len(alternatives) == 0 {
			return fmt.Errorf("request %s is of a kind that is not supported", api.Name)
		}
		fewest := int64(resourceapi.AllocationResultsMaxSize + 1)
		for _, a := range alternatives {
			a.request = len(s.requests)
			a.deleteUnusedDerivedAttributes(spec.Constraints)
			if err := s.addAlternative(a, classes); err != nil {
				return fmt.Errorf("request %s: %w", a.ref, err)
			}
			fewest = min(fewest, max(a.Count, 1))
		}
		r.end, least = len(s.alternatives), least+fewest
		s.requests = append(s.requests, r)
	}
	if least > resourceapi.AllocationResultsMaxSize {
		return fmt.Errorf("asks for more than the %d devices that one claim can hold", resourceapi.AllocationResultsMaxSize)
	}
	if mayOverflow(spec, classesOf(spec, classes)) {
		if err := s.limitConfig(crowdedClaim{claim, copyConfigRequests(spec.Config)}); err != nil {
			return err
		}
	}
	return s.addConstraints(spec.Constraints, s.alternatives[first:])
}

func alternativesOf(api resourceapi.DeviceRequest) []alternative {
	if e := api.Exactly; e != nil {
		return []alternative{{ref: api.Name, admin: ptr.Deref(e.AdminAccess, false), DeviceSubRequest: resourceapi.DeviceSubRequest{
			DeviceClassName: e.DeviceClassName, Selectors: e.Selectors, AllocationMode: e.AllocationMode, Count: e.Count,
			Tolerations: e.Tolerations, Capacity: e.Capacity, DerivedAttributes: e.DerivedAttributes,
		}}}
	}
	alternatives := make([]alternative, len(api.FirstAvailable))
	for i, sub := range api.FirstAvailable {
		alternatives[i] = alternative{ref: api.Name + "/" + sub.Name, DeviceSubRequest: sub}
		alternatives[i].Name = ""
	}
	return alternatives
}

func (a *alternative) wantsAll() bool { return a.AllocationMode == resourceapi.DeviceAllocationModeAll }

func (s *Shape) addAlternative(a alternative, classes ClassLookup) error {
	a.class = s.copyClass(a.DeviceClassName, classes)
	switch {
	case !a.wantsAll() && a.AllocationMode != resourceapi.DeviceAllocationModeExactCount:
		return fmt.Errorf("allocationMode %q is not supported", a.AllocationMode)
	case !a.wantsAll() && a.Count < 1:
		return fmt.Errorf("count is %d, and must be at least 1", a.Count)
	case a.class == nil:
		return fmt.Errorf("device class %s does not exist", a.DeviceClassName)
	}
	for _, api := range slices.Concat(a.class.Spec.Selectors, a.Selectors) {
		if api.CEL == nil {
			return errors.New("a selector of an unknown kind is not supported")
		}
		a.selectors = append(a.selectors, s.addSelector(api.CEL.Expression, boundedcel.Selector))
	}
	for _, derived := range a.DerivedAttributes {
		a.selectors, s.hasDerivedAttributes = append(a.selectors, s.addSelector(derived.Expression, boundedcel.DerivedAttribute)), true
	}
	a.asks = digestMessage(&a.DeviceSubRequest).then(digestOf(a.admin))
	s.alternatives = append(s.alternatives, a)
	s.alternatives[len(s.alternatives)-1].firstEqual = s.findAlternative(a.asks)
	s.bytes += bytesPerAlternative + bytesPerEncodedByte*a.Size()
	return nil
}

func (s *Shape) findAlternative(asks digest) int {
	index := 0
	for s.alternatives[index].asks != asks {
		index++
	}
	return index
}

// These estimate the memory of a shape.
const (
	bytesPerAlternative = 512
	bytesPerEncodedByte = 4
)

// copyClass returns the shape's copy of a class, or nil if the class does not exist.
func (s *Shape) copyClass(name string, classes ClassLookup) *resourceapi.DeviceClass {
	for i := range s.alternatives {
		if s.alternatives[i].DeviceClassName == name {
			return s.alternatives[i].class
		}
	}
	class := classes(name)
	if class == nil {
		return nil
	}
	s.bytes += class.Spec.Size()
	return &resourceapi.DeviceClass{Spec: *class.Spec.DeepCopy()}
}

func (s *Shape) addConstraints(constraints []resourceapi.DeviceConstraint, alternatives []alternative) error {
	for _, api := range constraints {
		switch {
		case api.MatchAttribute != nil:
			s.addConstraint(constraint{attribute: resourceapi.QualifiedName(*api.MatchAttribute)}, api.Requests, alternatives)
		case api.DistinctAttribute != nil:
			s.addConstraint(constraint{attribute: resourceapi.QualifiedName(*api.DistinctAttribute), distinct: true}, api.Requests, alternatives)
		default:
			return errors.New("a constraint of an unknown kind is not supported")
		}
	}
	if len(alternatives) > 1 && slices.ContainsFunc(alternatives, func(a alternative) bool { return a.admin }) {
		s.addConstraint(constraint{distinct: true}, nil, alternatives)
	}
	return nil
}

func (s *Shape) addConstraint(c constraint, refs []string, alternatives []alternative) {
	c.twin = -1
	for i := range alternatives {
		a := &alternatives[i]
		switch {
		case !a.isAmong(refs):
		case c.distinct:
			a.distinct = append(a.distinct, len(s.constraints))
		default:
			a.matched = append(a.matched, len(s.constraints))
		}
	}
	s.constraints = append(s.constraints, c)
	s.constraints[len(s.constraints)-1].first = slices.IndexFunc(s.constraints, func(other constraint) bool { return other.attribute == c.attribute })
}
