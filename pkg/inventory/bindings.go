package inventory

import (
	"fmt"
	"math"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/claims"
)

// UsesPluginGPUs tells whether a device plugin of the node would serve one of the pod's GPU requests.
func (inv *Inventory) UsesPluginGPUs(pod *v1.Pod, nodeName string) bool {
	requests := inv.requests.Of(pod, func() Resources { return Requests(pod) })
	if len(requests.Extended) == 0 {
		return false
	}
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	n := inv.nodes[nodeName]
	return n != nil && len(inv.listPluginGPUResources(n, requests)) > 0
}

// AdmitBinding checks another scheduler's Binding against the device-plugin GPUs of the bound pods, the reservations,
// and the nominations of the same or a higher priority. It holds the pod's resources until the Binding has committed
// or no longer can.
func (inv *Inventory) AdmitBinding(pod *v1.Pod, nodeName string, isDryRun bool) error {
	if pod.Spec.NodeName != "" {
		return nil
	}
	requests := inv.requests.Of(pod, func() Resources { return Requests(pod) })
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	n := inv.nodes[nodeName]
	_, wasAdmitted := inv.admittedBindings[pod.UID]
	if n == nil || inv.pods[pod.UID] != nil && !wasAdmitted || inv.waiting.deleted.Contains(pod.UID) {
		return nil
	}
	inv.dischargeEnded()
	names := inv.listPluginGPUResources(n, requests)
	for _, name := range names {
		free, err := n.checkPluginResource(pod.UID, name, requests.Extended[name])
		if err != nil {
			return err
		}
		for e := range inv.waiting.earmarksOn[n] {
			if e.Need.Pod.UID == pod.UID || Below(pod).Covers(e.Need.Pod) {
				continue
			}
			if free -= e.requests.Extended[name]; free < requests.Extended[name] {
				return fmt.Errorf("the free %s of node %s are kept for another pod of gpu-scheduler", name, nodeName)
			}
		}
	}
	if len(names) > 0 && !isDryRun {
		inv.moveIn(&tenant{pod: pod, requests: requests}, nodeName)
		inv.admittedBindings[pod.UID] = time.Now().Add(CommitWindow)
	}
	return nil
}

// ConfirmPluginGPUs checks that no Binding has taken a reservation's device-plugin GPUs.
// One can while the guard is not in effect.
func (inv *Inventory) ConfirmPluginGPUs(r *Reservation) error {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	t := inv.pods[r.Pod.UID]
	if t == nil || t.bound {
		return nil
	}
	for _, name := range inv.listPluginGPUResources(t.node, t.requests) {
		if _, err := t.node.checkPluginResource(r.Pod.UID, name, t.requests.Extended[name]); err != nil {
			return err
		}
	}
	return nil
}

// listPluginGPUResources returns the requested GPU resources that the node's device plugins serve.
func (inv *Inventory) listPluginGPUResources(n *node, requests Resources) (names []v1.ResourceName) {
	for name := range requests.Extended {
		if n.allocatable.Extended[name] > 0 && inv.settings.GPUTypes.IsResource(name) {
			names = append(names, name)
		}
	}
	return names
}

// checkPluginResource returns the amount that the pods other than uid leave free, and fails if it is below requested.
func (n *node) checkPluginResource(uid types.UID, name v1.ResourceName, requested int64) (free int64, err error) {
	free = n.allocatable.Extended[name]
	for t := range n.tenants {
		if t.pod.UID != uid {
			free -= t.requests.Extended[name]
		}
	}
	if free < requested {
		err = fmt.Errorf("the pod requests %d %s, and node %s has %d that no other pod holds",
			requested, name, n.name, max(free, 0))
	}
	return free, err
}

// ListExpiredBindings returns the pods whose admitted Binding the watch has not delivered, and can no longer commit.
func (inv *Inventory) ListExpiredBindings(now time.Time) (pods []*v1.Pod) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	for uid, deadline := range inv.admittedBindings {
		if now.After(deadline) {
			pods = append(pods, inv.pods[uid].pod)
		}
	}
	return pods
}

// DeleteExpiredBinding frees what is held for a Binding that had expired at now.
// A later read must have shown that the pod holds nothing, since the watch may be stalled.
func (inv *Inventory) DeleteExpiredBinding(uid types.UID, now time.Time) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	if deadline, found := inv.admittedBindings[uid]; found && now.After(deadline) {
		inv.moveOut(inv.pods[uid])
	}
}

// ListAlternativeNodes returns the nodes on which another scheduler's pod fits without meeting a nomination.
// It returns none if that scheduler can see for itself what holds the devices of rejectedNode.
func (inv *Inventory) ListAlternativeNodes(pod *v1.Pod, rejectedNode string) []string {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	if n := inv.nodes[rejectedNode]; n == nil || !inv.hasUnboundUsage(n) && !inv.hasPassthroughGPUs(n) || CheckPodLimits(pod) != nil {
		return nil
	}
	podClaims, err := claims.Of(pod, inv.claim)
	if err != nil {
		return nil
	}
	need, err := inv.needWith(pod, podClaims)
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(inv.best(need, inv.everySlot, math.MaxInt), func(name string) bool {
		// The other scheduler chooses a claim's devices itself, and may choose the nominated ones.
		return name == rejectedNode || len(need.Unallocated) > 0 && len(inv.waiting.earmarksOn[inv.nodes[name]]) > 0
	})
}

func (inv *Inventory) hasUnboundUsage(n *node) bool {
	for t := range n.tenants {
		if !t.bound {
			return true
		}
	}
	return len(inv.waiting.earmarksOn[n]) > 0
}

// hasPassthroughGPUs matters because kube-scheduler takes a GPU and its VFIO form for independent devices.
func (inv *Inventory) hasPassthroughGPUs(n *node) bool {
	return n.api != nil && slices.ContainsFunc(inv.hardwareOf(n).gpus, func(gpu physicalGPU) bool {
		return slices.ContainsFunc(gpu.devices, func(d gpuDevice) bool { return n.links[gpu.link].pool.usage.Pool.IsPassthrough(d.index) })
	})
}
