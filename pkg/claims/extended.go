package claims

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/utils/ptr"
)

// Mapping says that a DeviceClass serves an extended resource such as nvidia.com/gpu.
type Mapping struct {
	Resource v1.ResourceName
	Class    string
}

// Extended is the claim that the scheduler creates for a pod's extended resources.
type Extended struct {
	Claim *resourceapi.ResourceClaim
	// Status tells the kubelet which container gets which request.
	Status *v1.PodExtendedResourceClaimStatus
}

// ExtendedOwner returns the pod for whose extended resources a claim was created, or nothing.
func ExtendedOwner(claim *resourceapi.ResourceClaim) types.UID {
	if owner := metav1.GetControllerOfNoCopy(claim); owner != nil && claim.Annotations[resourceapi.ExtendedResourceClaimAnnotation] == "true" {
		return owner.UID
	}
	return ""
}

// NewExtended builds the claim for the given resources of a pod. An empty name is
// generated here, so that creating the claim can be retried without making two.
func NewExtended(pod *v1.Pod, name string, mappings []Mapping) *Extended {
	if name == "" {
		name = names.SimpleNameGenerator.GenerateName(pod.Name + "-extended-resources-")
	}
	e := &Extended{
		Claim: &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: name,
			Annotations:     map[string]string{resourceapi.ExtendedResourceClaimAnnotation: "true"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)}},
			Finalizers:      []string{resourceapi.Finalizer},
		}},
		Status: &v1.PodExtendedResourceClaimStatus{ResourceClaimName: name},
	}
	for _, mapping := range mappings {
		e.addResource(pod, mapping)
	}
	return e
}

// addResource gives each long-running container its own request. An init container
// borrows the requests of containers that start after it, and adds what it still lacks.
func (e *Extended) addResource(pod *v1.Pod, mapping Mapping) {
	var lendable []resourceapi.DeviceRequest
	// Last to first, so that everything lendable starts later.
	for i, container := range slices.Backward(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)) {
		asked := container.Resources.Requests[mapping.Resource]
		missing := asked.Value()
		use := func(request resourceapi.DeviceRequest) {
			missing -= request.Exactly.Count
			e.Status.RequestMappings = append(e.Status.RequestMappings, v1.ContainerExtendedResourceRequest{
				ContainerName: container.Name, ResourceName: string(mapping.Resource), RequestName: request.Name,
			})
		}
		if i < len(pod.Spec.InitContainers) && ptr.Deref(container.RestartPolicy, "") != v1.ContainerRestartPolicyAlways {
			for _, request := range lendable {
				if missing > 0 {
					use(request)
				}
			}
		}
		if missing > 0 {
			lendable = append(lendable, e.addRequest(i, mapping.Class, missing))
			use(lendable[len(lendable)-1])
		}
	}
}

func (e *Extended) addRequest(container int, class string, count int64) resourceapi.DeviceRequest {
	requests := &e.Claim.Spec.Devices.Requests
	request := resourceapi.DeviceRequest{
		Name:    fmt.Sprintf("container-%d-request-%d", container, len(*requests)),
		Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: class, AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: count},
	}
	*requests = append(*requests, request)
	return request
}
