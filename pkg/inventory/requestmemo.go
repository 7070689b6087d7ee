package inventory

import (
	"maps"
	"slices"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
)

// RequestMemo remembers what the latest pod's requests add up to. Adding them up is most of the work
// of loading a pod, and a list has replicas next to each other. It is safe for concurrent use.
type RequestMemo[T any] struct {
	latest atomic.Pointer[podSum[T]]
}

type podSum[T any] struct {
	pod *v1.Pod
	sum T
}

// Of calls addUp unless the pod asks for the same as the one before. The result must not be changed.
func (m *RequestMemo[T]) Of(pod *v1.Pod, addUp func() T) T {
	latest := m.latest.Load()
	if latest == nil || !sameRequests(latest.pod, pod) {
		latest = &podSum[T]{pod, addUp()}
		m.latest.Store(latest)
	}
	return latest.sum
}

// sameRequests is true only if two pods take the same from their nodes. It gives up on the rare ways of asking.
func sameRequests(a, b *v1.Pod) bool {
	sameContainer := func(a, b v1.Container) bool {
		return a.Name == b.Name && ptr.Equal(a.RestartPolicy, b.RestartPolicy) && sameAmounts(a.Resources.Requests, b.Resources.Requests)
	}
	sameStatus := func(a, b v1.ContainerStatus) bool {
		return a.Name == b.Name && sameAmounts(a.AllocatedResources, b.AllocatedResources) && sameAmounts(requestsIn(a.Resources), requestsIn(b.Resources))
	}
	return asksPlainly(a) && asksPlainly(b) && sameAmounts(a.Spec.Overhead, b.Spec.Overhead) &&
		slices.EqualFunc(a.Spec.Containers, b.Spec.Containers, sameContainer) &&
		slices.EqualFunc(a.Spec.InitContainers, b.Spec.InitContainers, sameContainer) &&
		slices.EqualFunc(a.Status.ContainerStatuses, b.Status.ContainerStatuses, sameStatus) &&
		slices.EqualFunc(a.Status.InitContainerStatuses, b.Status.InitContainerStatuses, sameStatus) &&
		sameAmounts(a.Status.AllocatedResources, b.Status.AllocatedResources) && sameAmounts(requestsIn(a.Status.Resources), requestsIn(b.Status.Resources))
}

func asksPlainly(pod *v1.Pod) bool {
	return pod.Spec.Resources == nil && len(pod.Status.NodeAllocatableResourceClaimStatuses) == 0 &&
		!slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodResizePending })
}

func requestsIn(resources *v1.ResourceRequirements) v1.ResourceList {
	return ptr.Deref(resources, v1.ResourceRequirements{}).Requests
}

// sameAmounts tells an empty list from an absent one, since in a status only the latter falls back on the spec.
func sameAmounts(a, b v1.ResourceList) bool {
	return (a == nil) == (b == nil) && maps.EqualFunc(a, b, resource.Quantity.Equal)
}
