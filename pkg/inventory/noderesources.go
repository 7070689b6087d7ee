package inventory

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/claims"
)

// footprint is what a pod takes from one node's allocatable resources, given its devices there.
type footprint struct {
	Resources
	// statuses has the part that its devices take, through their nodeAllocatableResources.
	statuses []v1.NodeAllocatableResourceClaimStatus
}

// HasDeviceNodeResources tells whether any device has had nodeAllocatableResources. Only the inventory counts those.
func (inv *Inventory) HasDeviceNodeResources() bool { return inv.hasDeviceNodeResources.Load() }

func (inv *Inventory) enableDeviceNodeResources() {
	if !inv.hasDeviceNodeResources.Swap(true) {
		// The keys of needs change.
		inv.classesChanged()
	}
}

func (inv *Inventory) lookUpNodeResources(result *resourceapi.DeviceRequestAllocationResult) claims.NodeResources {
	if p := inv.pools[allocator.PoolID{Driver: result.Driver, Name: result.Pool}]; p != nil {
		return p.usage.Pool.GetNodeResources(result.Device)
	}
	return nil
}

// computeFootprint takes an allocation for each claim of the plan.
func (inv *Inventory) computeFootprint(
	need *Need, n *node, p *plan, allocations []*resourceapi.AllocationResult,
) (f footprint, err error) {
	f.Resources = need.Resources
	if inv.hardwareOf(n).hasNodeResources {
		grants := append(slices.Clip(need.Pinned), p.listGrants(allocations)...)
		if f.statuses, err = claims.BuildNodeResourceStatuses(need.Pod, grants, inv.lookUpNodeResources); err != nil {
			return f, err
		}
	}
	if len(f.statuses) > 0 {
		bound := new(*need.Pod)
		bound.Spec.NodeName, bound.Status.NodeAllocatableResourceClaimStatuses = n.name, f.statuses
		f.Resources = Requests(bound)
		maps.DeleteFunc(f.Extended, func(name v1.ResourceName, _ int64) bool {
			return inv.ignores(bound.Spec.SchedulerName, name)
		})
	}
	f.Resources = f.withoutClaimed(p.getExtendedStatus(need))
	return f, nil
}

// withFootprint returns need with the resources that it takes on a node, given the devices that the allocator chooses.
func (inv *Inventory) withFootprint(need *Need, n *node, site allocator.Site, budget *allocator.Budget) (*Need, error) {
	p := inv.planFor(need, n)
	allocations, _ := p.shape.Allocate(site, n.name, p.claims, budget)
	f, err := inv.computeFootprint(need, n, p, allocations)
	if err != nil || len(f.statuses) == 0 {
		return need, err
	}
	withDevices := *need
	withDevices.Resources = f.Resources
	return &withDevices, nil
}

// checkFootprint rejects a node on which the devices that the allocator chose leave too few resources for the pod.
func (inv *Inventory) checkFootprint(need *Need, n room, site allocator.Site, budget *allocator.Budget) veto {
	switch withDevices, err := inv.withFootprint(need, n.node, site, budget); {
	case err != nil:
		return veto{rule: invalidNodeResources, problem: err.Error()}
	case withDevices == need || n.roomFor(withDevices) > 0:
		return veto{}
	case n.idle().roomFor(withDevices) == 0:
		return veto{rule: exceedsNodeResources}
	}
	return veto{rule: lacksNodeResources}
}

// findMappedClaim returns a claim of need that passes isUsed and whose devices are the node's own CPU or memory, or nil.
// Such a claim cannot be shared.
func (inv *Inventory) findMappedClaim(need *Need, isUsed func(*resourceapi.ResourceClaim) bool) *resourceapi.ResourceClaim {
	if !inv.HasDeviceNodeResources() {
		return nil
	}
	isMapped := func(result resourceapi.DeviceRequestAllocationResult) bool {
		for _, used := range inv.lookUpNodeResources(&result) {
			if used.Mapping != nil {
				return true
			}
		}
		return false
	}
	for _, grant := range need.Pinned {
		if slices.ContainsFunc(grant.Allocation.Devices.Results, isMapped) && isUsed(grant.Claim) {
			return grant.Claim
		}
	}
	return nil
}

func (need *Need) isSharedWith(other *v1.Pod, claim *resourceapi.ResourceClaim) bool {
	return other.UID != need.Pod.UID && slices.Contains(claimsUsedBy(other), claims.KeyOf(claim))
}

// checkMappedClaims also counts the pods that are reserved, which a claim does not list yet.
func (inv *Inventory) checkMappedClaims(need *Need) error {
	claim := inv.findMappedClaim(need, func(claim *resourceapi.ResourceClaim) bool {
		for _, t := range inv.pods {
			if need.isSharedWith(t.pod, claim) {
				return true
			}
		}
		return claims.UsedByOthers(claim, need.Pod)
	})
	if claim != nil {
		return fmt.Errorf("claim %s is in use, and cannot be shared: its devices map to node resources", claim.Name)
	}
	return nil
}

// sharesMappedClaim is checkMappedClaims for the pods that were placed in the overlay.
func (o *Overlay) sharesMappedClaim(need *Need) bool {
	return o.inv.findMappedClaim(need, func(claim *resourceapi.ResourceClaim) bool {
		for _, placements := range o.placed {
			if slices.ContainsFunc(placements, func(p *Placement) bool { return need.isSharedWith(p.Need.Pod, claim) }) {
				return true
			}
		}
		return false
	}) != nil
}

// describeClaimUse covers what a footprint depends on, apart from Need.describe.
func (need *Need) describeClaimUse() string {
	text := fmt.Append(nil, need.Pod.Spec.Resources)
	for _, container := range slices.Concat(need.Pod.Spec.InitContainers, need.Pod.Spec.Containers) {
		text = fmt.Append(text, &container.Resources)
	}
	for _, entry := range need.Pod.Spec.ResourceClaims {
		text = fmt.Appendln(text, entry.Name)
	}
	for _, grant := range need.Pinned {
		text = fmt.Append(text, &grant.Allocation.Devices)
	}
	return string(text)
}
