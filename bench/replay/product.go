package main

import (
	"fmt"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/inventory"
)

// gpusched gives the scheduler's own inventory the objects that a cluster would, and takes its first choice.
func gpusched(t trace) policy {
	inv := inventory.New()
	for _, class := range fleet.Classes() {
		inv.SetClass(class)
	}
	for i, m := range t.machines {
		objects := m.objects(fmt.Sprint("node-", i))
		inv.SetNode(objects.Node)
		inv.SetSlice(objects.Slices[0])
	}
	made := 0
	return func(j job) (func(), error) {
		made++
		pod, claim := j.objects(fmt.Sprint("pod-", made))
		if j.gpus > 0 {
			inv.SetClaim(claim)
		}
		need, err := inv.Need(pod)
		if err != nil {
			return nil, err
		}
		best := inv.Best(need, 1)
		if len(best) == 0 {
			inv.RemoveClaim(claim)
			return nil, nil
		}
		reservation, err := inv.Reserve(need, best[0])
		if err != nil {
			return nil, err
		}
		return func() {
			inv.Unreserve(reservation)
			inv.RemoveClaim(claim)
		}, inv.Confirm(reservation)
	}
}

// objects gives each GPU a mebibyte of memory for each thousandth.
func (m machine) objects(name string) fleet.Machine {
	objects := fleet.SharedH100(name, m.gpus)
	objects.Node.Status.Allocatable = hostResources(m.milliCPU, m.memoryMiB)
	objects.Node.Status.Allocatable[v1.ResourcePods] = objects.Node.Status.Capacity[v1.ResourcePods]
	for _, device := range objects.Slices[0].Spec.Devices {
		device.Attributes["productName"] = resourceapi.DeviceAttribute{StringValue: &m.model}
		device.Capacity["memory"] = resourceapi.DeviceCapacity{Value: mebibytes(wholeGPU)}
		// The trace says nothing of topology.
		delete(device.Attributes, fleet.PCIeRoot)
		delete(device.Attributes, fleet.NUMANode)
	}
	return objects
}

func (j job) objects(name string) (*v1.Pod, *resourceapi.ResourceClaim) {
	pod := fleet.Pod(name)
	pod.Spec.Containers[0].Resources.Requests = hostResources(j.milliCPU, j.memoryMiB)
	if j.gpus > 0 {
		fleet.WithClaim(name)(pod)
	}
	request := fleet.GPUs(j.gpus).Consuming("memory", strconv.Itoa(j.milliGPU)+"Mi")
	if j.models != "" {
		request = request.Where(fmt.Sprintf(`device.attributes[%q].productName in ["%s"]`, fleet.NVIDIADriver, strings.ReplaceAll(j.models, "|", `", "`)))
	}
	return pod, fleet.Claim(name, request)
}

func hostResources(milliCPU, memoryMiB int) v1.ResourceList {
	return v1.ResourceList{v1.ResourceCPU: *resource.NewMilliQuantity(int64(milliCPU), resource.DecimalSI), v1.ResourceMemory: mebibytes(memoryMiB)}
}

func mebibytes(count int) resource.Quantity {
	return *resource.NewQuantity(int64(count)<<20, resource.BinarySI)
}
