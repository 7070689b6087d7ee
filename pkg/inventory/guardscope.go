package inventory

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
)

// GuardScope is the kinds of device for which this scheduler competes with others. It only grows.
type GuardScope struct {
	// Generation increases with each change.
	Generation int
	// Drivers is sorted, and has each driver with a device that was reserved or nominated for one of our pods.
	Drivers []string
	// HasPluginGPUs says that one of our pods has requested a GPU resource that a device plugin offers.
	HasPluginGPUs bool
}

// GetGuardScope does not take the inventory's lock.
func (inv *Inventory) GetGuardScope() GuardScope {
	if scope := inv.guardScope.Load(); scope != nil {
		return *scope
	}
	return GuardScope{}
}

// GuardScopeChanges delivers a token when the scope has grown.
func (inv *Inventory) GuardScopeChanges() <-chan struct{} { return inv.guardScopeChanges }

// RestoreGuardScope extends the scope to the existing pods of schedulerNames.
func (inv *Inventory) RestoreGuardScope(pods []*v1.Pod, schedulerNames []string) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	for _, pod := range pods {
		if !slices.Contains(schedulerNames, pod.Spec.SchedulerName) {
			continue
		}
		inv.guardResources(inv.requests.Of(pod, func() Resources { return Requests(pod) }))
		for _, key := range claimsUsedBy(pod) {
			inv.guardDrivers(inv.claims[key].allocation())
		}
	}
}

func (inv *Inventory) guardResources(requests Resources) {
	scope := inv.GetGuardScope()
	for name := range requests.Extended {
		if !scope.HasPluginGPUs && inv.pluginResources.Has(name) && inv.settings.GPUTypes.IsResource(name) {
			scope.HasPluginGPUs = true
			inv.setGuardScope(scope)
		}
	}
}

// guardDrivers accepts a nil allocation.
func (inv *Inventory) guardDrivers(allocation *resourceapi.AllocationResult) {
	if allocation == nil {
		return
	}
	for i := range allocation.Devices.Results {
		scope, driver := inv.GetGuardScope(), allocation.Devices.Results[i].Driver
		if index, found := slices.BinarySearch(scope.Drivers, driver); !found {
			scope.Drivers = slices.Insert(slices.Clone(scope.Drivers), index, driver)
			inv.setGuardScope(scope)
		}
	}
}

func (inv *Inventory) setGuardScope(scope GuardScope) {
	scope.Generation++
	inv.guardScope.Store(&scope)
	select {
	case inv.guardScopeChanges <- struct{}{}:
	default:
	}
}

// SetAllocationSuspended sets whether every node is infeasible on which a pod would need a claim allocated.
func (inv *Inventory) SetAllocationSuspended(isSuspended bool) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	if inv.isAllocationSuspended == isSuspended {
		return
	}
	inv.isAllocationSuspended = isSuspended
	for _, n := range inv.nodes {
		n.forgetHardware()
		inv.gained(n)
	}
}
