package fleet

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// MI300X is a node of whole AMD GPUs, each on its own PCIe root.
func MI300X(name string, gpus int) Machine {
	return gpuServer(name).withDevices(AMDDriver, gpus, func(index int) resourceapi.Device {
		slot := gpuSlot(index, 1)
		// The kernel numbers a card and a render node for each of a GPU's eight possible partitions.
		card, render := 1+8*index, 128+8*index
		return resourceapi.Device{
			Name: fmt.Sprintf("gpu-%d-%d", card, render),
			Attributes: attributes{
				"type":             text("amdgpu"),
				"productName":      text("AMD_Instinct_MI300X_OAM"),
				"deviceID":         text("0x74a1"),
				"driverVersion":    version("6.12.12"),
				"partitionProfile": text("spx_nps1"),
				"numaNode":         integer(slot.numaNode()),
				PCIBusID:           text(slot.address()),
				PCIeRoot:           text(slot.rootName()),
			},
			Capacity: capacities{
				"memory":       {Value: resource.MustParse("196592Mi")},
				"computeUnits": {Value: whole(304)},
				"simdUnits":    {Value: whole(1216)},
			},
		}
	})
}
