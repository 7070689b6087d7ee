package main

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
)

const (
	namespace    = metav1.NamespaceDefault
	batchLabel   = "batch"
	urgentClass  = "urgent"
	nodesPerRack = 4
	// A resident takes half of its node's GPUs and cores.
	residentGPUs, residentCores = 4, 96
)

func (b *bench) populate(ctx context.Context) error {
	if err := b.AddClasses(ctx); err != nil {
		return err
	}
	if err := b.ApplyFiles(ctx, "manifests/crds/podgroups.yaml"); err != nil {
		return err
	}
	if err := b.Apply(ctx, &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: urgentClass}, Value: 1000}); err != nil {
		return err
	}
	return times(ctx, b.nodes, func(ctx context.Context, i int) error {
		machine := fleet.H100(fmt.Sprintf("node-%04d", i), 8).WithLabels(map[string]string{"rack": fmt.Sprint(i / nodesPerRack)})
		if err := b.AddMachines(ctx, machine); err != nil {
			return err
		}
		return b.addResident(ctx, machine)
	})
}

func (b *bench) addResident(ctx context.Context, machine fleet.Machine) error {
	node, slice := machine.Node.Name, machine.Slices[0].Spec
	name := "resident-" + node
	pod, err := b.Client.CoreV1().Pods(namespace).Create(ctx, fleet.Pod(name, fleet.WithClaim(name), fleet.OnNode(node), fleet.WithResource(v1.ResourceCPU, residentCores)), metav1.CreateOptions{})
	if err != nil {
		return err
	}
	claims, claim := b.Client.ResourceV1().ResourceClaims(namespace), fleet.Claim(name, fleet.GPUs(residentGPUs))
	claim.Finalizers = []string{resourceapi.Finalizer}
	if claim, err = claims.Create(ctx, claim, metav1.CreateOptions{}); err != nil {
		return err
	}
	claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: name, UID: pod.UID}}
	claim.Status.Allocation = &resourceapi.AllocationResult{}
	for _, device := range slice.Devices[:residentGPUs] {
		result := resourceapi.DeviceRequestAllocationResult{Request: claim.Spec.Devices.Requests[0].Name, Driver: slice.Driver, Pool: slice.Pool.Name, Device: device.Name}
		claim.Status.Allocation.Devices.Results = append(claim.Status.Allocation.Devices.Results, result)
	}
	_, err = claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	return err
}

func times(ctx context.Context, count int, do func(context.Context, int) error) error {
	indexes := make([]int, count)
	for i := range indexes {
		indexes[i] = i
	}
	return sandbox.InParallel(ctx, indexes, do)
}

// batch is pods that are alike. Each has a claim of its own name, unless it wants no GPUs.
type batch struct {
	name       string
	size, gpus int
	// gang names the pods' PodGroup, or is empty.
	gang    string
	options []fleet.PodOption
}

func (w batch) podName(i int) string { return fmt.Sprintf("%s-%s%04d", w.name, w.gang, i) }

func (b *bench) addClaims(ctx context.Context, w batch) error {
	return times(ctx, w.size*min(w.gpus, 1), func(ctx context.Context, i int) error {
		_, err := b.Client.ResourceV1().ResourceClaims(namespace).Create(ctx, fleet.Claim(w.podName(i), fleet.GPUs(w.gpus)), metav1.CreateOptions{})
		return err
	})
}

func (b *bench) addPod(ctx context.Context, w batch, i int) error {
	pod := fleet.Pod(w.podName(i), w.options...)
	if pod.Labels = map[string]string{batchLabel: w.name}; w.gang != "" {
		pod.Labels["scheduling.x-k8s.io/pod-group"] = w.gang
	}
	if w.gpus > 0 {
		fleet.WithClaim(pod.Name)(pod)
	}
	_, err := b.Client.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{})
	return err
}

func (b *bench) add(ctx context.Context, w batch) error {
	if err := b.addClaims(ctx, w); err != nil {
		return err
	}
	return times(ctx, w.size, func(ctx context.Context, i int) error { return b.addPod(ctx, w, i) })
}

func (b *bench) addGang(ctx context.Context, w batch, annotations string) error {
	const podGroup = "apiVersion: scheduling.x-k8s.io/v1alpha1\nkind: PodGroup\nmetadata: {namespace: %s, name: %s, annotations: {%s}}\nspec: {minMember: %d}"
	if err := b.ApplyYAML(ctx, fmt.Appendf(nil, podGroup, namespace, w.gang, annotations, w.size)); err != nil {
		return err
	}
	return b.add(ctx, w)
}
