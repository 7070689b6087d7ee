package audit

import (
	"context"
	"errors"
	"fmt"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// checkConstraint treats every attribute as a set of values. To match, devices need one value in
// common; to be distinct, no two may share any.
func checkConstraint(
	constraint resourceapi.DeviceConstraint, grants []grant, derivedByRequest map[string][]resourceapi.DeviceDerivedAttribute,
) error {
	name := constraint.MatchAttribute
	if name == nil {
		name = constraint.DistinctAttribute
	}
	if name == nil {
		return errors.New("a constraint is of an unknown kind")
	}
	devices, devicesWith := 0, map[string]int{}
	for _, g := range grants {
		if !covers(constraint.Requests, g.result.Request) {
			continue
		}
		attribute, err := GetAttribute(g.device.slice.Driver, g.device.Device, derivedByRequest[g.result.Request], *name)
		if err != nil {
			return fmt.Errorf("derived attribute %s of device %s: %w", *name, g.device.id(), err)
		}
		if len(ListValues(attribute)) == 0 {
			return fmt.Errorf("device %s lacks the constrained attribute %s", g.device.id(), *name)
		}
		devices++
		for value := range ListValues(attribute) {
			devicesWith[value]++
		}
	}
	commonest := 0
	for _, count := range devicesWith {
		commonest = max(commonest, count)
	}
	switch {
	case constraint.MatchAttribute != nil && commonest < devices:
		return fmt.Errorf("devices do not match in %s: %v", *name, devicesWith)
	case constraint.DistinctAttribute != nil && commonest > 1:
		return fmt.Errorf("devices are not distinct in %s: %v", *name, devicesWith)
	}
	return nil
}

// GetAttribute returns a device's attribute for a request with the given derived attributes, or the zero value.
// It also finds a name of the driver's own domain that was published without the domain.
func GetAttribute(
	driver string, d *resourceapi.Device, derived []resourceapi.DeviceDerivedAttribute, name resourceapi.FullyQualifiedName,
) (resourceapi.DeviceAttribute, error) {
	for _, definition := range derived {
		if definition.Name != name {
			continue
		}
		program := compiledSelectors().GetOrCompileDerivedAttribute(definition.Expression)
		if program.Error != nil {
			return resourceapi.DeviceAttribute{}, program.Error
		}
		attribute, _, err := program.EvaluateDerivedAttribute(context.Background(), newCELInput(driver, d))
		return ptr.Deref(attribute, resourceapi.DeviceAttribute{}), err
	}
	if attribute, exists := d.Attributes[resourceapi.QualifiedName(name)]; exists {
		return attribute, nil
	}
	return d.Attributes[resourceapi.QualifiedName(strings.TrimPrefix(string(name), driver+"/"))], nil
}

// ListValues returns each value of an attribute, with its type.
func ListValues(a resourceapi.DeviceAttribute) sets.Set[string] {
	all := sets.New[string]()
	insertTyped(all, "int", a.IntValue, a.IntValues)
	insertTyped(all, "bool", a.BoolValue, a.BoolValues)
	insertTyped(all, "string", a.StringValue, a.StringValues)
	insertTyped(all, "version", a.VersionValue, a.VersionValues)
	return all
}

func insertTyped[T any](all sets.Set[string], kind string, single *T, list []T) {
	if single != nil {
		list = []T{*single}
	}
	for _, value := range list {
		all.Insert(fmt.Sprintf("%s(%v)", kind, value))
	}
}
