package allocator

import (
	"cmp"
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Limits on the unallocated claims of one pod, in total. The API limits each claim, but not their number.
const (
	// maxRequests counts each entry of firstAvailable as a request.
	maxRequests             = 256
	maxConstraints          = 256
	maxConstraintAttributes = 16
	maxDistinctSelectors    = 256
	maxSelectorBytes        = 64 << 10
	// maxCapacityRequests applies to each request. No device has more capacities.
	maxCapacityRequests = resourceapi.ResourceSliceMaxAttributesAndCapacitiesPerDevice
	// maxCapacityNameBytes is the longest name that a device's capacity can have.
	maxCapacityNameBytes = resourceapi.DeviceMaxDomainLength + 1 + resourceapi.DeviceMaxIDLength
)

// claimTotals adds up what the limits apply to.
type claimTotals struct {
	requests, constraints, selectors, selectorBytes int
}

// checkLimits rejects claims that exceed a limit. It runs before anything hashes, copies or compiles them.
func checkLimits(claims []*resourceapi.ResourceClaim) error {
	var totals claimTotals
	for _, claim := range claims {
		totals.constraints += len(claim.Spec.Devices.Constraints)
		for _, request := range claim.Spec.Devices.Requests {
			if err := totals.addRequest(request); err != nil {
				return fmt.Errorf("claim %s: request %s: %w", claim.Name, request.Name, err)
			}
		}
	}
	switch {
	case totals.requests > maxRequests:
		return newLimitError(totals.requests, "requests", maxRequests)
	case totals.constraints > maxConstraints:
		return newLimitError(totals.constraints, "constraints", maxConstraints)
	case totals.selectorBytes > maxSelectorBytes:
		return newLimitError(totals.selectorBytes, "bytes of selectors", maxSelectorBytes)
	}
	// The totals are upper bounds on the distinct counts, so an ordinary pod builds no set.
	if totals.selectors > maxDistinctSelectors || totals.constraints > maxConstraintAttributes {
		return checkDistinctCounts(claims)
	}
	return nil
}

func newLimitError(count int, unit string, limit int) error {
	return fmt.Errorf("the pod's claims have %d %s, which exceeds the limit of %d", count, unit, limit)
}

func (t *claimTotals) addRequest(request resourceapi.DeviceRequest) error {
	if exact := request.Exactly; exact != nil {
		return t.addAlternative(exact.Selectors, exact.DerivedAttributes, exact.Capacity)
	}
	for i := range request.FirstAvailable {
		sub := &request.FirstAvailable[i]
		if err := t.addAlternative(sub.Selectors, sub.DerivedAttributes, sub.Capacity); err != nil {
			return err
		}
	}
	return nil
}

func (t *claimTotals) addAlternative(
	selectors []resourceapi.DeviceSelector, derived []resourceapi.DeviceDerivedAttribute,
	capacity *resourceapi.CapacityRequirements,
) error {
	t.requests++
	t.selectors += len(selectors) + len(derived)
	for _, attribute := range derived {
		t.selectorBytes += len(attribute.Expression)
	}
	for _, selector := range selectors {
		if selector.CEL != nil {
			t.selectorBytes += len(selector.CEL.Expression)
		}
	}
	if capacity == nil {
		return nil
	}
	if count := len(capacity.Requests); count > maxCapacityRequests {
		return fmt.Errorf("has %d capacity requests, which exceeds the limit of %d", count, maxCapacityRequests)
	}
	for name, amount := range capacity.Requests {
		if len(name) > maxCapacityNameBytes {
			return fmt.Errorf("has a capacity name of %d bytes, which exceeds the limit of %d", len(name), maxCapacityNameBytes)
		}
		if IsQuantityTooLarge(amount) {
			return fmt.Errorf("asks for an amount of %s that no device can have: the limit is %g", name, MaxQuantity)
		}
	}
	return nil
}

func checkDistinctCounts(claims []*resourceapi.ResourceClaim) error {
	expressions, attributes := sets.New[string](), sets.New[resourceapi.FullyQualifiedName]()
	for _, claim := range claims {
		for _, constraint := range claim.Spec.Devices.Constraints {
			if name := cmp.Or(constraint.MatchAttribute, constraint.DistinctAttribute); name != nil {
				attributes.Insert(*name)
			}
		}
		for _, request := range claim.Spec.Devices.Requests {
			for _, a := range alternativesOf(request) {
				insertExpressions(expressions, a.Selectors)
				for _, derived := range a.DerivedAttributes {
					expressions.Insert(derived.Expression)
				}
			}
		}
	}
	if len(expressions) > maxDistinctSelectors {
		return newLimitError(len(expressions), "distinct selectors", maxDistinctSelectors)
	}
	if len(attributes) > maxConstraintAttributes {
		return newLimitError(len(attributes), "distinct attributes in constraints", maxConstraintAttributes)
	}
	return nil
}

func insertExpressions(expressions sets.Set[string], selectors []resourceapi.DeviceSelector) {
	for _, selector := range selectors {
		if selector.CEL != nil {
			expressions.Insert(selector.CEL.Expression)
		}
	}
}
