package main

import (
	"context"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"gpusched.io/gpusched/internal/fleet"
)

// waiter is an unbound pod and its unallocated claim, as the API server holds them.
type waiter struct {
	pod   *v1.Pod
	claim *resourceapi.ResourceClaim
}

// enqueue creates a pod and, unless need is nil, its claim under the same name. The option may be nil too.
func enqueue(ctx context.Context, client kubernetes.Interface, name string, need fleet.Part, option fleet.PodOption) (w waiter, err error) {
	pod := fleet.Pod(name)
	if option != nil {
		option(pod)
	}
	if need != nil {
		fleet.WithClaim(name)(pod)
		if w.claim, err = client.ResourceV1().ResourceClaims(pod.Namespace).Create(ctx, fleet.Claim(name, need), metav1.CreateOptions{}); err != nil {
			return w, err
		}
	}
	w.pod, err = client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
	return w, err
}

// occupy gives a machine's first GPUs to one bound pod.
func occupy(ctx context.Context, client kubernetes.Interface, machine fleet.Machine, gpus int) error {
	if gpus == 0 {
		return nil
	}
	w, err := enqueue(ctx, client, "resident-"+machine.Node.Name, fleet.GPUs(gpus), nil)
	if err != nil {
		return err
	}
	return w.bind(ctx, client, placement{machine.Node.Name, allocationOf(w.claim, machine, 0, gpus)})
}

// allocationOf gives a claim's only request the machine's GPUs from first up to end.
func allocationOf(claim *resourceapi.ResourceClaim, machine fleet.Machine, first, end int) *resourceapi.AllocationResult {
	slice := machine.Slices[0].Spec
	allocation := &resourceapi.AllocationResult{NodeSelector: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
		MatchFields: []v1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{machine.Node.Name}}},
	}}}}
	for _, device := range slice.Devices[first:end] {
		allocation.Devices.Results = append(allocation.Devices.Results, resourceapi.DeviceRequestAllocationResult{
			Request: claim.Spec.Devices.Requests[0].Name, Driver: slice.Driver, Pool: slice.Pool.Name, Device: device.Name,
		})
	}
	return allocation
}

// placement is a scheduler's decision about one pod.
type placement struct {
	node       string
	allocation *resourceapi.AllocationResult
}

// bind makes the three writes that no scheduler can avoid.
func (w waiter) bind(ctx context.Context, client kubernetes.Interface, to placement) error {
	claims := client.ResourceV1().ResourceClaims(w.claim.Namespace)
	w.claim.Finalizers = []string{resourceapi.Finalizer}
	claim, err := claims.Update(ctx, w.claim, metav1.UpdateOptions{})
	if err != nil {
		return err
	}
	claim.Status.Allocation = to.allocation
	claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: w.pod.Name, UID: w.pod.UID}}
	if _, err := claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{}); err != nil {
		return err
	}
	return client.CoreV1().Pods(w.pod.Namespace).Bind(ctx, &v1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: w.pod.Name, UID: w.pod.UID},
		Target:     v1.ObjectReference{Kind: "Node", Name: to.node},
	}, metav1.CreateOptions{})
}

// finish ends a pod, and frees its claim as the claim controller would.
func finish(ctx context.Context, client kubernetes.Interface, name string) error {
	if err := client.CoreV1().Pods(metav1.NamespaceDefault).Delete(ctx, name, *metav1.NewDeleteOptions(0)); err != nil {
		return err
	}
	return release(ctx, client, name)
}

func release(ctx context.Context, client kubernetes.Interface, claim string) error {
	patch := []byte(`{"status":{"allocation":null,"reservedFor":null}}`)
	_, err := client.ResourceV1().ResourceClaims(metav1.NamespaceDefault).Patch(ctx, claim, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}
