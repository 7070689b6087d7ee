package allocator

import (
	"maps"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
)

// valueSet is an attribute as constraints see it: its sorted, distinct values. It is empty for a missing attribute.
// Devices match if they all have a value in common, and are distinct if no two have.
type valueSet []digest

func newValueSet(attribute resourceapi.DeviceAttribute) (values valueSet) {
	if single, isScalar := scalar(attribute); isScalar {
		return valueSet{attributeValue(single)}
	}
	for i := range attribute.IntValues {
		values = append(values, attributeValue(resourceapi.DeviceAttribute{IntValue: &attribute.IntValues[i]}))
	}
	for i := range attribute.BoolValues {
		values = append(values, attributeValue(resourceapi.DeviceAttribute{BoolValue: &attribute.BoolValues[i]}))
	}
	for i := range attribute.StringValues {
		values = append(values, attributeValue(resourceapi.DeviceAttribute{StringValue: &attribute.StringValues[i]}))
	}
	for i := range attribute.VersionValues {
		values = append(values, attributeValue(resourceapi.DeviceAttribute{VersionValue: &attribute.VersionValues[i]}))
	}
	slices.SortFunc(values, compareDigests)
	return slices.Compact(values)
}

func (values valueSet) digest() (sum digest) {
	for _, value := range values {
		sum = sum.then(value)
	}
	return sum
}

func (p *Pool) getValues(d *device, name resourceapi.QualifiedName) valueSet {
	if attribute, found := lookup(d.api.Attributes, p.ID.Driver, name); found {
		return newValueSet(attribute)
	}
	return nil
}

// getValues returns an attribute of a device as the alternative sees it: a derived one shadows the published one.
// result must be the alternative's screening of the pool.
func (a *alternative) getValues(pool *Pool, result *screening, device int, name resourceapi.QualifiedName) valueSet {
	for i, derived := range a.DerivedAttributes {
		if resourceapi.QualifiedName(derived.Name) == name {
			return result.derivedValues[device*len(a.DerivedAttributes)+i]
		}
	}
	return pool.getValues(&pool.devices[device], name)
}

// deleteUnusedDerivedAttributes keeps only those that one of constraints reads for this alternative.
func (a *alternative) deleteUnusedDerivedAttributes(constraints []resourceapi.DeviceConstraint) {
	a.DerivedAttributes = slices.DeleteFunc(a.DerivedAttributes, func(derived resourceapi.DeviceDerivedAttribute) bool {
		isName := func(name *resourceapi.FullyQualifiedName) bool { return name != nil && *name == derived.Name }
		return !slices.ContainsFunc(constraints, func(c resourceapi.DeviceConstraint) bool {
			return (isName(c.MatchAttribute) || isName(c.DistinctAttribute)) && a.isAmong(c.Requests)
		})
	})
}

// deviceVariant is a device with the attribute values that some alternatives see. Where alternatives derive different
// values of one attribute, the device has a slot for each variant, and the slots compete for it.
type deviceVariant struct {
	alternatives []int
	// values is keyed by the first constraint on each attribute.
	values map[int]valueSet
}

// listVariants returns the variants of a device, over the alternatives that it suits.
func (s *Shape) listVariants(part part, device int) (variants []*deviceVariant) {
	for index := range s.alternatives {
		a, result := &s.alternatives[index], &part.match.screenings[index]
		if result.devices[device].stage != suitable {
			continue
		}
		values := map[int]valueSet{}
		for _, c := range slices.Concat(a.matched, a.distinct) {
			values[s.constraints[c].first] = a.getValues(part.Usage.Pool, result, device, s.constraints[c].attribute)
		}
		if !slices.ContainsFunc(variants, func(v *deviceVariant) bool { return v.tryAdd(index, values) }) {
			variants = append(variants, &deviceVariant{[]int{index}, values})
		}
	}
	return variants
}

// tryAdd adds an alternative to the variant, unless they disagree on an attribute.
func (v *deviceVariant) tryAdd(alternative int, values map[int]valueSet) bool {
	for c, own := range values {
		if existing, found := v.values[c]; found && !slices.Equal(existing, own) {
			return false
		}
	}
	v.alternatives = append(v.alternatives, alternative)
	maps.Copy(v.values, values)
	return true
}

// Entries of problem.values that are not the number of a single value.
const (
	valueMissing = -1
	valueExempt  = -2
	// firstList - n stands for problem.lists[n].
	firstList = -3
)

// numberValues numbers the values of each constraint's attribute over the slots.
func (p *problem) numberValues() {
	p.values, p.valueCounts, p.lists = nil, nil, nil
	for c, constraint := range p.shape.constraints {
		if same := constraint.first; same < c {
			p.values, p.valueCounts = append(p.values, p.values[same]), append(p.valueCounts, p.valueCounts[same])
			continue
		}
		entries, numbers, listEntries := make([]int32, len(p.slots)), map[digest]int32{}, map[digest]int32{}
		for i, slot := range p.slots {
			switch values := slot.getValues(c, constraint.attribute); {
			case constraint.attribute == "" && slot.shareable:
				entries[i] = valueExempt
			case len(values) == 0:
				entries[i] = valueMissing
			case len(values) == 1:
				entries[i] = number(numbers, values[0])
			default:
				entries[i] = p.addList(values, numbers, listEntries)
			}
		}
		p.values, p.valueCounts = append(p.values, entries), append(p.valueCounts, len(numbers))
	}
}

// addList returns the same entry for equal lists.
func (p *problem) addList(values valueSet, numbers, listEntries map[digest]int32) int32 {
	entry, found := listEntries[values.digest()]
	if !found {
		list := make([]int32, len(values))
		for i, value := range values {
			list[i] = number(numbers, value)
		}
		entry = firstList - int32(len(p.lists))
		listEntries[values.digest()], p.lists = entry, append(p.lists, list)
	}
	return entry
}

// getValues takes a constraint that is the first on its attribute.
func (s *slot) getValues(constraint int, attribute resourceapi.QualifiedName) valueSet {
	switch {
	case attribute == "":
		return valueSet{{uint64(s.part), uint64(s.index)}}
	case s.variant != nil:
		return s.variant.values[constraint]
	}
	return s.pool.getValues(s.device, attribute)
}

// getValueNumbers returns the values of a slot under a constraint. The result must not be changed.
func (p *problem) getValueNumbers(constraint int, slot int32) []int32 {
	switch entry := p.values[constraint][slot]; {
	case entry >= 0:
		return p.values[constraint][slot : slot+1]
	case entry <= firstList:
		return p.lists[firstList-entry]
	}
	return nil
}
