package fleet

import (
	"crypto/sha256"
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// nvidiaModel is a product and how many of it share a PCIe root in its usual server.
type nvidiaModel struct {
	product, architecture, computeCapability, memory string
	perRoot                                          int
}

var (
	a100  = nvidiaModel{"NVIDIA A100-SXM4-40GB", "Ampere", "8.0.0", "40Gi", 2}
	h100  = nvidiaModel{"NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", "80Gi", 2}
	gb200 = nvidiaModel{"NVIDIA GB200", "Blackwell", "10.0.0", "189471Mi", 1}
)

// H100 is a node of whole 80Gi GPUs named gpu-0 onwards, two on each PCIe root.
func H100(name string, gpus int) Machine { return h100.machine(name, gpus) }

// A100 is a node of whole 40Gi GPUs named gpu-0 onwards, two on each PCIe root.
func A100(name string, gpus int) Machine { return a100.machine(name, gpus) }

// SharedH100 is an H100 node whose GPUs are shared by memory, in steps of 1Mi. A request that
// names no amount takes all of a GPU.
func SharedH100(name string, gpus int) Machine {
	return gpuServer(name).withDevices(NVIDIADriver, gpus, func(index int) resourceapi.Device {
		gpu := h100.gpu(name, index)
		all, step := resource.MustParse(h100.memory), resource.MustParse("1Mi")
		gpu.AllowMultipleAllocations = new(true)
		gpu.Capacity["memory"] = resourceapi.DeviceCapacity{Value: all, RequestPolicy: &resourceapi.CapacityRequestPolicy{
			Default:    new(all),
			ValidRange: &resourceapi.CapacityRequestPolicyRange{Min: new(step), Max: new(all), Step: new(step)},
		}}
		return gpu
	})
}

func (model nvidiaModel) machine(name string, gpus int) Machine {
	return gpuServer(name).withDevices(NVIDIADriver, gpus, func(index int) resourceapi.Device {
		return model.gpu(name, index)
	})
}

func (model nvidiaModel) gpu(node string, index int) resourceapi.Device {
	slot := gpuSlot(index, model.perRoot)
	id := sha256.Sum256(fmt.Appendf(nil, "%s/%d", node, index))
	return resourceapi.Device{
		Name: fmt.Sprintf("gpu-%d", index),
		Attributes: attributes{
			"type":                  text("gpu"),
			"uuid":                  text(fmt.Sprintf("GPU-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:16])),
			"productName":           text(model.product),
			"brand":                 text("Nvidia"),
			"architecture":          text(model.architecture),
			"cudaComputeCapability": version(model.computeCapability),
			"driverVersion":         version("580.126.20"),
			"cudaDriverVersion":     version("13.0.0"),
			"addressingMode":        text("HMM"),
			PCIBusID:                text(slot.address()),
			PCIeRoot:                text(slot.rootName()),
			NUMANode:                integer(slot.numaNode()),
		},
		Capacity: capacities{"memory": {Value: resource.MustParse(model.memory)}},
	}
}
