package inventory

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"gpusched.io/gpusched/pkg/allocator"
)

// SetTaintRule adds or updates a DeviceTaintRule.
func (inv *Inventory) SetTaintRule(rule *resourceapi.DeviceTaintRule) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	old := inv.taintRules[rule.Name]
	if old == nil || !equality.Semantic.DeepEqual(old.Spec, rule.Spec) {
		inv.taintRules[rule.Name] = rule
		inv.markRuleStale(old)
		inv.markRuleStale(rule)
	}
}

// RemoveTaintRule forgets a DeviceTaintRule.
func (inv *Inventory) RemoveTaintRule(rule *resourceapi.DeviceTaintRule) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.markRuleStale(inv.taintRules[rule.Name])
	delete(inv.taintRules, rule.Name)
}

func (inv *Inventory) markRuleStale(rule *resourceapi.DeviceTaintRule) {
	for id, p := range inv.pools {
		if rule != nil && selectsPool(rule, id) {
			inv.markStale(p)
		}
	}
}

// selectsPool is false for a rule without a selector, and true for an empty one.
func selectsPool(rule *resourceapi.DeviceTaintRule, id allocator.PoolID) bool {
	selector := rule.Spec.DeviceSelector
	return selector != nil && admits(selector.Driver, id.Driver) && admits(selector.Pool, id.Name)
}

func admits(wanted *string, name string) bool { return wanted == nil || *wanted == name }

// withRuleTaints returns the slice, or a shallow copy whose devices carry the rules' taints too.
func (inv *Inventory) withRuleTaints(slice *resourceapi.ResourceSlice) *resourceapi.ResourceSlice {
	var names []string
	for name, rule := range inv.taintRules {
		if selectsPool(rule, allocator.PoolOf(slice)) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return slice
	}
	slices.Sort(names)
	tainted := *slice
	tainted.Spec.Devices = slices.Clone(slice.Spec.Devices)
	for _, name := range names {
		rule := inv.taintRules[name].Spec
		for i := range tainted.Spec.Devices {
			if device := &tainted.Spec.Devices[i]; admits(rule.DeviceSelector.Device, device.Name) {
				device.Taints = append(slices.Clip(device.Taints), rule.Taint)
			}
		}
	}
	return &tainted
}
