package fleet

import resourceapi "k8s.io/api/resource/v1"

// AlphaGates is the flag with which Kubernetes 1.37 accepts the fields that this file uses.
const AlphaGates = "--feature-gates=DRAListTypeAttributes=true,DRADerivedAttributes=true,DRADeviceCompatibilityGroups=true," +
	"DRAOptionalNodeOperations=true"

// FabricsAttribute is the list attribute of H100WithFabrics.
const FabricsAttribute resourceapi.FullyQualifiedName = "example.com/fabrics"

// H100WithFabrics is a node whose GPUs form a ring. Each is in the fabric of its own index, and in the next.
func H100WithFabrics(name string, gpus int) Machine {
	m := H100(name, gpus)
	for index := range gpus {
		m.Slices[0].Spec.Devices[index].Attributes[resourceapi.QualifiedName(FabricsAttribute)] = resourceapi.DeviceAttribute{
			IntValues: []int64{int64(index), int64((index + 1) % gpus)},
		}
	}
	return m
}

// UniformMIGH100 is MIGH100 with compatibility groups that allow one profile at a time on each GPU.
func UniformMIGH100(name string, gpus int) Machine {
	m := MIGH100(name, gpus)
	for _, slice := range m.Slices {
		for _, device := range slice.Spec.Devices {
			if profile := device.Attributes["profile"].StringValue; profile != nil {
				device.ConsumesCounters[0].CompatibilityGroups = []string{withoutPunctuation.Replace(*profile)}
			}
		}
	}
	return m
}

// WithoutNodeOperations makes the kubelet skip the driver for all of a machine's devices.
func (m Machine) WithoutNodeOperations() Machine {
	m.Node.Status.DeclaredFeatures = []string{"DRAOptionalNodeOperations"}
	for _, slice := range m.Slices {
		slice.Spec.SkipNodeOperations = []resourceapi.SkipNodeOperation{resourceapi.SkipNodeOperationAll}
	}
	return m
}

// GPUsOnOneFabric asks for GPUs that have a fabric in common.
func GPUsOnOneFabric(count int) Part { return combine(GPUs(count), Match(FabricsAttribute)) }

// GPUsOnOneDerivedRoot asks for GPUs with the same PCIe root, which it reads through a derived attribute.
func GPUsOnOneDerivedRoot(count int) Part {
	const derived = "example.com/root"
	return combine(GPUs(count).Deriving(derived, `device.attributes["resource.kubernetes.io"].pcieRoot.lowerAscii()`), Match(derived))
}
