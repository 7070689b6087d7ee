package fleet

import (
	"fmt"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
)

type nicModel struct {
	vendor, product string
	rdma            bool
}

var (
	efa      = nicModel{"Amazon.com, Inc.", "Elastic Fabric Adapter (EFA)", true}
	ena      = nicModel{"Amazon.com, Inc.", "Elastic Network Adapter (ENA)", false}
	connectX = nicModel{"Mellanox Technologies", "MT2910 Family [ConnectX-7]", true}
)

// A100WithNICs is AWS's shape: four PCIe roots, each with two GPUs and one RDMA NIC, and three
// NICs without RDMA. It holds at most four aligned GPU-NIC pairs.
func A100WithNICs(name string) Machine {
	const roots = 4
	return A100(name, 8).withDevices(NICDriver, roots+3, func(index int) resourceapi.Device {
		if index < roots {
			return efa.nic(index, pciSlot{root: index, position: nicPosition})
		}
		return ena.nic(index, pciSlot{root: index - roots + 1, position: nicPosition + 1})
	})
}

// H100WithNICs has four PCIe roots, each with two GPUs and two RDMA NICs: eight aligned pairs.
func H100WithNICs(name string) Machine {
	return H100(name, 8).withConnectX(0)
}

// GB200 has four GPUs and eight RDMA NICs, and no PCIe root with both.
func GB200(name string) Machine {
	const gpus = 4
	return gb200.machine(name, gpus).withConnectX(gpus)
}

// withConnectX adds eight NICs, two on each root from firstRoot on.
func (m Machine) withConnectX(firstRoot int) Machine {
	return m.withDevices(NICDriver, 8, func(index int) resourceapi.Device {
		return connectX.nic(index, pciSlot{root: firstRoot + index/2, position: nicPosition + index%2})
	})
}

var punctuationToDashes = strings.NewReplacer(":", "-", ".", "-")

func (model nicModel) nic(index int, slot pciSlot) resourceapi.Device {
	device := resourceapi.Device{
		Name: "pci-" + punctuationToDashes.Replace(slot.address()),
		Attributes: attributes{
			"dra.net/rdma":       boolean(model.rdma),
			"dra.net/pciAddress": text(slot.address()),
			"dra.net/pciVendor":  text(model.vendor),
			"dra.net/pciDevice":  text(model.product),
			"dra.net/numaNode":   integer(slot.numaNode()),
			PCIeRoot:             text(slot.rootName()),
			NUMANode:             integer(slot.numaNode()),
		},
	}
	if model.rdma {
		device.Attributes["dra.net/rdmaDevice"] = text(fmt.Sprintf("rdma%d", index))
	}
	return device
}
