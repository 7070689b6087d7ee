package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"gopkg.in/inf.v0"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"
)

// checkGrant checks one device against the request that it was given to.
func (c catalogue) checkGrant(g grant, r request, class *resourceapi.DeviceClass, node *v1.Node) error {
	found := findings{
		same("admin access", ptr.Deref(g.result.AdminAccess, false), ptr.Deref(r.AdminAccess, false)),
		same("tolerations", g.result.Tolerations, r.Tolerations),
		same("binding conditions", g.result.BindingConditions, g.device.BindingConditions),
		same("binding failure conditions", g.result.BindingFailureConditions, g.device.BindingFailureConditions),
		same("skipped node operations", g.result.SkipNodeOperations, g.device.slice.SkipNodeOperations),
		checkShare(g, r),
	}
	if len(g.result.SkipNodeOperations) > 0 && !slices.Contains(node.Status.DeclaredFeatures, "DRAOptionalNodeOperations") {
		found.addf("skips node operations, which the node does not declare")
	}
	if !g.device.reach().includes(node) {
		found.addf("is not reachable from the node")
	}
	if selected, err := g.device.selectedBy(class, r); err != nil {
		found = append(found, err)
	} else if !selected {
		found.addf("does not match the selectors")
	}
	for _, taint := range g.device.taints(c.taintRules) {
		repels := taint.Effect == resourceapi.DeviceTaintEffectNoSchedule || taint.Effect == resourceapi.DeviceTaintEffectNoExecute
		tolerates := func(t resourceapi.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) }
		if repels && !slices.ContainsFunc(r.Tolerations, tolerates) {
			found.addf("taint %s is not tolerated", taint.Key)
		}
	}
	return found.err()
}

var compiledSelectors = sync.OnceValue(func() *cel.Cache {
	return cel.NewCache(1000, cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})
})

func newCELInput(driver string, d *resourceapi.Device) cel.Device {
	return cel.Device{
		Driver: driver, AllowMultipleAllocations: d.AllowMultipleAllocations, Attributes: d.Attributes, Capacity: d.Capacity,
	}
}

func (d device) selectedBy(class *resourceapi.DeviceClass, r request) (bool, error) {
	input := newCELInput(d.slice.Driver, d.Device)
	for _, selector := range slices.Concat(class.Spec.Selectors, r.Selectors) {
		if selector.CEL == nil {
			return false, errors.New("a selector is of an unknown kind")
		}
		program := compiledSelectors().GetOrCompile(selector.CEL.Expression)
		if program.Error != nil {
			return false, fmt.Errorf("selector %q: %w", selector.CEL.Expression, program.Error)
		}
		matches, _, err := program.DeviceMatches(context.Background(), input)
		if err != nil {
			return false, fmt.Errorf("selector %q: %w", selector.CEL.Expression, err)
		}
		if !matches {
			return false, nil
		}
	}
	return true, nil
}

type amounts = map[resourceapi.QualifiedName]resource.Quantity

func checkShare(g grant, r request) error {
	want, err := g.device.consumption(r)
	if err != nil {
		return err
	}
	if !g.device.shareable() {
		want = nil
	}
	return errors.Join(
		same("presence of a share ID", g.result.ShareID != nil, g.device.shareable()),
		same("consumed capacity", g.result.ConsumedCapacity, want),
	)
}

// consumption is what a request takes of each capacity, or why even the idle device would not do.
func (d device) consumption(r request) (amounts, error) {
	requested := ptr.Deref(r.Capacity, resourceapi.CapacityRequirements{}).Requests
	for name := range requested {
		if _, exists := d.Capacity[name]; !exists {
			return nil, fmt.Errorf("has no capacity %s", name)
		}
	}
	consumed := amounts{}
	for name, capacity := range d.Capacity {
		policy := ptr.Deref(capacity.RequestPolicy, resourceapi.CapacityRequestPolicy{})
		amount, allowed := ptr.Deref(policy.Default, capacity.Value), true
		if asked, named := requested[name]; named {
			amount, allowed = roundUp(asked, policy)
		}
		if !allowed || amount.Cmp(capacity.Value) > 0 {
			return nil, fmt.Errorf("capacity %s does not allow %s", name, &amount)
		}
		consumed[name] = amount
	}
	return consumed, nil
}

// roundUp finds the least amount that a policy allows and that is at least what was asked.
func roundUp(asked resource.Quantity, policy resourceapi.CapacityRequestPolicy) (amount resource.Quantity, allowed bool) {
	if len(policy.ValidValues) > 0 {
		for _, value := range policy.ValidValues {
			if value.Cmp(asked) >= 0 {
				return value, true
			}
		}
		return asked, false
	}
	valid := policy.ValidRange
	if valid == nil {
		return asked, true
	}
	least := ptr.Deref(valid.Min, resource.Quantity{})
	amount = asked
	if asked.Cmp(least) < 0 {
		amount = least
	} else if valid.Step != nil {
		step := decimal(*valid.Step)
		excess := new(inf.Dec).Sub(decimal(asked), decimal(least))
		steps := new(inf.Dec).QuoRound(excess, step, 0, inf.RoundCeil)
		amount = *resource.NewDecimalQuantity(*new(inf.Dec).Add(decimal(least), steps.Mul(steps, step)), asked.Format)
	}
	return amount, valid.Max == nil || amount.Cmp(*valid.Max) <= 0
}

// decimal takes a copy because AsDec changes its receiver.
func decimal(q resource.Quantity) *inf.Dec { return q.AsDec() }
