package audit

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
)

// countFittingPods binds each pod in turn to the first of nodes on which it fits, in a copy of s, and
// returns how many it bound.
func (s State) countFittingPods(pods []*v1.Pod, nodes []*v1.Node) (int, error) {
	fitCount := 0
	for _, pod := range pods {
		for _, node := range nodes {
			next, fits, err := s.simulateBinding(pod, node)
			if err != nil {
				return 0, fmt.Errorf("pod %s: %w", key(pod), err)
			}
			if fits {
				s, fitCount = next, fitCount+1
				break
			}
		}
	}
	return fitCount, nil
}

// simulateBinding returns s with pod bound to node, if it fits there. It evaluates cordons, taints, node
// affinity and resources, and allocates devices with Kubernetes' allocator.
func (s State) simulateBinding(pod *v1.Pod, node *v1.Node) (next State, fits bool, err error) {
	claims, err := s.listClaims(pod)
	if err != nil || !isNodeEligible(pod, node) {
		return s, false, err
	}
	extendedClaim, fits := s.fitResources(pod, node)
	if !fits {
		return s, false, nil
	}
	if extendedClaim != nil {
		claims = append(claims, extendedClaim)
	}
	var unallocated []*resourceapi.ResourceClaim
	for _, claim := range claims {
		if allocation := claim.Status.Allocation; allocation == nil {
			unallocated = append(unallocated, claim)
		} else if !selects(allocation.NodeSelector, node) {
			return s, false, nil
		}
	}
	allocations, err := s.allocateDevices(unallocated, node)
	if err != nil || len(allocations) < len(unallocated) {
		return s, false, err
	}
	for i, claim := range unallocated {
		allocated := *claim
		allocated.Status.Allocation = &allocations[i]
		s.Apply(Change{Object: &allocated})
	}
	bound := *pod
	bound.Spec.NodeName, bound.Status = node.Name, v1.PodStatus{}
	s.Apply(Change{Object: &bound})
	return s, true, nil
}

func (s State) listClaims(pod *v1.Pod) ([]*resourceapi.ResourceClaim, error) {
	names, err := listClaimNames(pod)
	if err != nil {
		return nil, err
	}
	claims := filter(s.Claims, func(claim *resourceapi.ResourceClaim) bool {
		return claim.Namespace == pod.Namespace && slices.Contains(names, claim.Name)
	})
	if len(claims) < sets.New(names...).Len() {
		return nil, fmt.Errorf("one of claims %v does not exist", names)
	}
	return claims, nil
}

func isNodeEligible(pod *v1.Pod, node *v1.Node) bool {
	matches, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	_, isTainted := corehelpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations,
		func(taint *v1.Taint) bool { return taint.Effect != v1.TaintEffectPreferNoSchedule }, false)
	return err == nil && matches && !isTainted && !node.Spec.Unschedulable
}

// fitResources checks the pod's requests against the node's allocatable resources. It returns a claim for
// the extended resources that a DeviceClass must supply there, or nil.
func (s State) fitResources(pod *v1.Pod, node *v1.Node) (extendedClaim *resourceapi.ResourceClaim, fits bool) {
	var requests []resourceapi.DeviceRequest
	total := sumRequests(append(s.listPodsOnNode(node.Name), pod))
	for name, requested := range sumRequests([]*v1.Pod{pod}) {
		allocatable := node.Status.Allocatable[name]
		classIndex := slices.IndexFunc(s.Classes, func(class *resourceapi.DeviceClass) bool {
			return ptr.Deref(class.Spec.ExtendedResourceName, "") == string(name)
		})
		if allocatable.IsZero() && classIndex >= 0 {
			requests = append(requests, resourceapi.DeviceRequest{
				Name: fmt.Sprint("request-", len(requests)),
				Exactly: &resourceapi.ExactDeviceRequest{
					DeviceClassName: s.Classes[classIndex].Name,
					AllocationMode:  resourceapi.DeviceAllocationModeExactCount,
					Count:           requested.Value(),
				},
			})
		} else if allocatable.Cmp(total[name]) < 0 {
			return nil, false
		}
	}
	if len(requests) == 0 {
		// The API server never clears extendedResourceClaimStatus, and the kubelet needs the claim that it names.
		return nil, pod.Status.ExtendedResourceClaimStatus == nil
	}
	extendedClaim = &resourceapi.ResourceClaim{}
	extendedClaim.Namespace, extendedClaim.Name = pod.Namespace, pod.Name+"-simulated"
	extendedClaim.Spec.Devices.Requests = requests
	return extendedClaim, true
}

// allocateDevices returns one allocation for each claim, or none if they do not fit together.
func (s State) allocateDevices(
	claims []*resourceapi.ResourceClaim, node *v1.Node,
) ([]resourceapi.AllocationResult, error) {
	if len(claims) == 0 {
		return nil, nil
	}
	allocated := structured.AllocatedState{
		AllocatedDevices:         sets.New[structured.DeviceID](),
		AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity:       structured.NewConsumedCapacityCollection(),
	}
	for id, held := range holdings(s.Claims) {
		if deviceID := structured.MakeDeviceID(id.driver, id.pool, id.device); held.whole {
			allocated.AllocatedDevices.Insert(deviceID)
		} else {
			allocated.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(deviceID, nil))
			allocated.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(deviceID, held.consumed))
		}
	}
	features := structured.Features{
		AdminAccess: true, ConsumableCapacity: true, DeviceTaints: true, PartitionableDevices: true, PrioritizedList: true,
		ListTypeAttributes: true, DerivedAttributes: true, CompatibilityGroups: true, OptionalNodeOperations: true,
	}
	ctx, classes := context.Background(), classLister(s.Classes)
	allocator, err := structured.NewAllocator(ctx, features, allocated, classes, s.Slices, compiledSelectors())
	if err != nil {
		return nil, err
	}
	return allocator.Allocate(ctx, node, claims)
}

type classLister []*resourceapi.DeviceClass

func (l classLister) List() ([]*resourceapi.DeviceClass, error) { return l, nil }

func (l classLister) Get(name string) (*resourceapi.DeviceClass, error) {
	if class := byKey(l)[name]; class != nil {
		return class, nil
	}
	return nil, fmt.Errorf("DeviceClass %s does not exist", name)
}
