package fleet

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Attributes that constraints commonly name.
const (
	PCIeRoot   = "resource.kubernetes.io/pcieRoot"
	PCIBusID   = "resource.kubernetes.io/pciBusID"
	NUMANode   = "resource.kubernetes.io/numaNode"
	ParentUUID = NVIDIADriver + "/parentUUID"
)

type (
	attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute
	capacities = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity
)

func text(value string) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{StringValue: &value}
}

func version(value string) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{VersionValue: &value}
}

func integer(value int) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{IntValue: new(int64(value))}
}

func boolean(value bool) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{BoolValue: &value}
}

func whole(count int) resource.Quantity {
	return *resource.NewQuantity(int64(count), resource.DecimalSI)
}

// pciSlot is a device's place in a two-socket server, whose sockets own alternate pairs of roots.
type pciSlot struct{ root, position int }

// First positions of each kind of device under a root.
const (
	gpuPosition = 1
	nicPosition = 8
)

// gpuSlot puts consecutive GPUs under the same root, perRoot at a time.
func gpuSlot(index, perRoot int) pciSlot {
	return pciSlot{root: index / perRoot, position: gpuPosition + index%perRoot}
}

func (s pciSlot) rootBus() int     { return 0x10 * (s.root%15 + 1) }
func (s pciSlot) domain() int      { return s.root / 15 }
func (s pciSlot) rootName() string { return fmt.Sprintf("pci%04x:%02x", s.domain(), s.rootBus()) }
func (s pciSlot) numaNode() int    { return s.root / 2 % 2 }

func (s pciSlot) address() string {
	return fmt.Sprintf("%04x:%02x:00.0", s.domain(), s.rootBus()+s.position)
}
