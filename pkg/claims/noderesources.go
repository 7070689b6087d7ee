package claims

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"gopkg.in/inf.v0"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"
)

// NodeResources is what one device takes of its node's allocatable resources, such as CPU and memory.
type NodeResources = map[v1.ResourceName]resourceapi.NodeAllocatableResource

// NodeResourceLookup returns the NodeResources of an allocated device, or nil.
type NodeResourceLookup func(*resourceapi.DeviceRequestAllocationResult) NodeResources

// BuildNodeResourceStatuses returns the pod's status.nodeAllocatableResourceClaimStatuses under grants.
// It fails if the API server or the pod's own pod-level resources rule them out.
func BuildNodeResourceStatuses(
	pod *v1.Pod, grants []Grant, lookUp NodeResourceLookup,
) (statuses []v1.NodeAllocatableResourceClaimStatus, err error) {
	for _, grant := range grants {
		status := buildNodeResourceStatus(grant, lookUp)
		if len(status.Mapping)+len(status.Overhead) == 0 {
			continue
		}
		if ExtendedOwner(grant.Claim) != "" {
			return nil, errors.New("devices with nodeAllocatableResources need a claim, since the API server " +
				"does not record them for an extended resource")
		}
		status.Containers = listContainersUsing(pod, grant.Claim.Name)
		statuses = append(statuses, status)
	}
	slices.SortFunc(statuses, func(a, b v1.NodeAllocatableResourceClaimStatus) int {
		return strings.Compare(a.ResourceClaimName, b.ResourceClaimName)
	})
	return statuses, checkPodLevelResources(pod, statuses)
}

func buildNodeResourceStatus(grant Grant, lookUp NodeResourceLookup) v1.NodeAllocatableResourceClaimStatus {
	mapped, overheads := map[v1.ResourceName]*resource.Quantity{}, map[v1.ResourceName]v1.NodeAllocatableOverheadResources{}
	for i := range grant.Allocation.Devices.Results {
		result := &grant.Allocation.Devices.Results[i]
		for name, used := range lookUp(result) {
			if amount := getMappedAmount(used.Mapping, result); amount != nil {
				mapped[name] = addQuantities(mapped[name], amount)
			}
			if o := used.Overhead; o != nil && (o.PerPod != nil || o.PerContainer != nil) {
				overheads[name] = v1.NodeAllocatableOverheadResources{
					Name: name, PerPod: addQuantities(overheads[name].PerPod, o.PerPod),
					PerContainer: addQuantities(overheads[name].PerContainer, o.PerContainer),
				}
			}
		}
	}
	status := v1.NodeAllocatableResourceClaimStatus{ResourceClaimName: grant.Claim.Name}
	for _, name := range slices.Sorted(maps.Keys(mapped)) {
		status.Mapping = append(status.Mapping, v1.NodeAllocatableMappedResources{Name: name, Quantity: mapped[name]})
	}
	for _, name := range slices.Sorted(maps.Keys(overheads)) {
		status.Overhead = append(status.Overhead, overheads[name])
	}
	return status
}

func getMappedAmount(
	mapping *resourceapi.NodeAllocatableMapping, result *resourceapi.DeviceRequestAllocationResult,
) *resource.Quantity {
	if mapping == nil {
		return nil
	}
	if mapping.CapacityKey == nil {
		return mapping.DeviceMultiplier
	}
	consumed, isConsumed := result.ConsumedCapacity[*mapping.CapacityKey]
	if !isConsumed {
		return nil
	}
	multiplier := ptr.Deref(mapping.CapacityMultiplier, *resource.NewQuantity(1, resource.DecimalSI))
	return resource.NewDecimalQuantity(*new(inf.Dec).Mul(consumed.AsDec(), multiplier.AsDec()), consumed.Format)
}

// addQuantities takes nil for no amount, and changes neither argument.
func addQuantities(a, b *resource.Quantity) *resource.Quantity {
	if b == nil {
		return a
	}
	sum := b.DeepCopy()
	if a != nil {
		sum.Add(*a)
	}
	return &sum
}

func listContainersUsing(pod *v1.Pod, claimName string) (names []string) {
	refersToClaim := func(used v1.ResourceClaim) bool {
		return slices.ContainsFunc(pod.Spec.ResourceClaims, func(entry v1.PodResourceClaim) bool {
			name, _, err := resourceclaim.Name(pod, &entry)
			return entry.Name == used.Name && err == nil && ptr.Deref(name, "") == claimName
		})
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if slices.ContainsFunc(container.Resources.Claims, refersToClaim) {
			names = append(names, container.Name)
		}
	}
	return names
}

// checkPodLevelResources requires spec.resources to cover the containers together with their devices.
func checkPodLevelResources(pod *v1.Pod, statuses []v1.NodeAllocatableResourceClaimStatus) error {
	if pod.Spec.Resources == nil || len(statuses) == 0 {
		return nil
	}
	pod = new(*pod)
	pod.Status.NodeAllocatableResourceClaimStatuses = statuses
	options := resourcehelper.PodResourcesOptions{UseDRANodeAllocatableResourceClaimStatus: true}
	requests := resourcehelper.AggregateContainerRequests(pod, options)
	limits := resourcehelper.AggregateContainerLimits(pod, options)
	// Containers can overcommit the pod's limit of all but huge pages, so only the largest counts.
	maps.DeleteFunc(limits, func(name v1.ResourceName, _ resource.Quantity) bool {
		return !strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix)
	})
	for _, container := range pod.Spec.Containers {
		ofDevices := resourcehelper.GetContainerDRAAllocations(pod, container.Name)
		for name, limit := range container.Resources.Limits {
			if total := addQuantities(&limit, new(ofDevices[name])); total.Cmp(limits[name]) > 0 {
				limits[name] = *total
			}
		}
	}
	for _, field := range []struct {
		name          string
		given, needed v1.ResourceList
	}{{"requests", pod.Spec.Resources.Requests, requests}, {"limits", pod.Spec.Resources.Limits, limits}} {
		for _, name := range slices.Sorted(maps.Keys(field.given)) {
			if needed := field.needed[name]; needed.Cmp(field.given[name]) > 0 {
				return fmt.Errorf("spec.resources.%s needs %s %s for the containers and their devices", field.name, &needed, name)
			}
		}
	}
	return nil
}
