// Package claims reads a pod's ResourceClaims, and writes and rolls back their allocations.
package claims

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"
)

// ControllerAnnotation on a DeviceClass names the outside controller that allocates its claims.
const ControllerAnnotation = "gpusched.io/controller"

// Key names a claim.
type Key = types.NamespacedName

// KeyOf returns the name of a claim.
func KeyOf(claim *resourceapi.ResourceClaim) Key {
	return Key{Namespace: claim.Namespace, Name: claim.Name}
}

// Grant is one claim of a pod, with the devices that it has or is about to get.
type Grant struct {
	// Claim has no UID if it is still to be created.
	Claim      *resourceapi.ResourceClaim
	Allocation *resourceapi.AllocationResult
}

// Keys names the claims of a pod, as far as their names are known.
func Keys(pod *v1.Pod) []Key {
	var keys []Key
	for name := range resourceclaim.PodClaims(pod) {
		keys = append(keys, Key{Namespace: pod.Namespace, Name: name})
	}
	return keys
}

// Of returns the claims in a pod's spec, each once. The error says which one the pod cannot use yet.
func Of(pod *v1.Pod, find func(Key) *resourceapi.ResourceClaim) ([]*resourceapi.ResourceClaim, error) {
	var found []*resourceapi.ResourceClaim
	for i := range pod.Spec.ResourceClaims {
		entry := &pod.Spec.ResourceClaims[i]
		name, generated, err := resourceclaim.Name(pod, entry)
		switch {
		case err != nil && entry.ResourceClaimTemplateName != nil:
			return nil, fmt.Errorf("waiting for a claim to be created from ResourceClaimTemplate %s", *entry.ResourceClaimTemplateName)
		case err != nil:
			return nil, err
		case name == nil:
			continue
		}
		claim := find(Key{Namespace: pod.Namespace, Name: *name})
		switch {
		case claim == nil:
			return nil, fmt.Errorf("claim %s does not exist", *name)
		case claim.DeletionTimestamp != nil:
			return nil, fmt.Errorf("claim %s is being deleted", *name)
		case generated && resourceclaim.IsForPod(pod, claim, true) != nil:
			return nil, fmt.Errorf("claim %s was generated for another pod", *name)
		case ReservedFor(claim, pod):
		case len(claim.Status.ReservedFor) >= resourceapi.ResourceClaimReservedForMaxSize:
			return nil, fmt.Errorf("claim %s already has the %d users that it can have", *name, len(claim.Status.ReservedFor))
		}
		if !slices.Contains(found, claim) {
			found = append(found, claim)
		}
	}
	return found, nil
}

// Controller names the outside controller that allocates a claim, or is empty if the scheduler does.
func Controller(claim *resourceapi.ResourceClaim, classes func(name string) *resourceapi.DeviceClass) string {
	for _, request := range claim.Spec.Devices.Requests {
		if request.Exactly == nil {
			continue
		}
		if class := classes(request.Exactly.DeviceClassName); class != nil && class.Annotations[ControllerAnnotation] != "" {
			return class.Annotations[ControllerAnnotation]
		}
	}
	return ""
}

// ReservedFor tells whether a pod may use a claim, itself or through its PodGroup.
func ReservedFor(claim *resourceapi.ResourceClaim, pod *v1.Pod) bool {
	return resourceclaim.IsReservedForPod(pod, claim, true)
}

// HasConsumer tells whether status.reservedFor lists the pod itself.
func HasConsumer(claim *resourceapi.ResourceClaim, pod *v1.Pod) bool {
	return resourceclaim.IsReservedForPod(pod, claim, false)
}

// IsIdle tells whether a claim is allocated and has no consumer.
func IsIdle(claim *resourceapi.ResourceClaim) bool {
	return claim.Status.Allocation != nil && len(claim.Status.ReservedFor) == 0
}

func hasFinalizer(claim *resourceapi.ResourceClaim) bool {
	return slices.Contains(claim.Finalizers, resourceapi.Finalizer)
}

// UsedByOthers tells whether a claim is reserved for anything but this pod.
func UsedByOthers(claim *resourceapi.ResourceClaim, pod *v1.Pod) bool {
	return slices.ContainsFunc(claim.Status.ReservedFor, func(r resourceapi.ResourceClaimConsumerReference) bool { return r.UID != pod.UID })
}

// SameDevices tells whether two allocations hold the same things, for the same nodes. Either may be nil.
func SameDevices(a, b *resourceapi.AllocationResult) bool {
	if a == nil || b == nil {
		return a == b
	}
	return slices.EqualFunc(a.Devices.Results, b.Devices.Results, func(x, y resourceapi.DeviceRequestAllocationResult) bool {
		return x.Device == y.Device && x.Pool == y.Pool && x.Driver == y.Driver && x.Request == y.Request && ptr.Equal(x.ShareID, y.ShareID)
	}) && (a == b || equality.Semantic.DeepEqual(a.NodeSelector, b.NodeSelector))
}

// Newer compares the resource versions of two claims. The empty version is older than all others.
func Newer(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	if err != nil {
		return version != "" && version != than
	}
	return order > 0
}
