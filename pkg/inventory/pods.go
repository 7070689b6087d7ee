package inventory

import (
	v1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
)

// tenant is a pod that is bound to a node, or reserved on it.
type tenant struct {
	pod      *v1.Pod
	node     *node
	requests Resources
	bound    bool
	// isEvicting is true from the decision to evict the pod.
	isEvicting bool
}

// SetPod adds or updates a pod. Only bound pods that have not finished take anything.
func (inv *Inventory) SetPod(pod *v1.Pod) {
	if pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
		inv.RemovePod(pod)
		return
	}
	if pod.Spec.NodeName == "" {
		return
	}
	requests := inv.requests.Of(pod, func() Resources { return Requests(pod) })
	mayUseDevices := len(pod.Spec.ResourceClaims)+len(requests.Extended) > 0
	requests = requests.withoutClaimed(pod.Status.ExtendedResourceClaimStatus)
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	if len(pod.Status.NodeAllocatableResourceClaimStatuses) > 0 {
		// The driver's slices may be absent.
		inv.enableDeviceNodeResources()
	}
	inv.waiting.leave(pod.UID)
	t := inv.pods[pod.UID]
	_, wasAdmitted := inv.admittedBindings[pod.UID]
	delete(inv.admittedBindings, pod.UID)
	isNew := t == nil || wasAdmitted
	if t != nil && t.node.name == pod.Spec.NodeName && t.requests.equal(requests) {
		t.pod, t.bound = pod, true
	} else {
		t = &tenant{pod: pod, requests: requests, bound: true}
		inv.moveIn(t, pod.Spec.NodeName)
	}
	if isNew && mayUseDevices && !inv.history.seen.Contains(pod.UID) {
		inv.history.unread.Insert(t)
	}
}

// RemovePod forgets a pod. Its devices stay held until its claims say otherwise.
func (inv *Inventory) RemovePod(pod *v1.Pod) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.waiting.leave(pod.UID)
	if pod.Spec.NodeName == "" {
		inv.waiting.deleted.Add(pod.UID, struct{}{})
	}
	inv.moveOut(inv.pods[pod.UID])
}

func (inv *Inventory) moveIn(t *tenant, nodeName string) {
	inv.moveOut(inv.pods[t.pod.UID])
	t.node = inv.nodeNamed(nodeName)
	inv.pods[t.pod.UID] = t
	inv.priorities[corehelpers.PodPriority(t.pod)]++
	t.node.tenants.Insert(t)
	t.node.requested.add(t.requests, 1)
	inv.changed(t.node)
}

func (inv *Inventory) moveOut(t *tenant) {
	if t == nil {
		return
	}
	delete(inv.pods, t.pod.UID)
	delete(inv.admittedBindings, t.pod.UID)
	priority := corehelpers.PodPriority(t.pod)
	if inv.priorities[priority]--; inv.priorities[priority] == 0 {
		delete(inv.priorities, priority)
	}
	t.node.tenants.Delete(t)
	inv.history.unread.Delete(t)
	t.node.requested.add(t.requests, -1)
	inv.gained(t.node)
	inv.dropIfUnused(t.node)
}
