package inventory

import (
	"cmp"

	v1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
)

// CompareQueueOrder orders pods by descending priority, then by age. A pod that is not created yet sorts last.
func CompareQueueOrder(a, b *v1.Pod) int {
	// The zero time is negative, and converts to a value above every real one.
	getCreationTime := func(pod *v1.Pod) uint64 { return uint64(pod.CreationTimestamp.Unix()) }
	return cmp.Or(
		cmp.Compare(corehelpers.PodPriority(b), corehelpers.PodPriority(a)),
		cmp.Compare(getCreationTime(a), getCreationTime(b)),
	)
}

// ComparePrecedence is CompareQueueOrder with ties broken by name. An earlier pod is placed first and evicted last.
func ComparePrecedence(a, b *v1.Pod) int {
	return cmp.Or(CompareQueueOrder(a, b), cmp.Compare(a.Name, b.Name))
}
