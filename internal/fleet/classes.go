package fleet

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Drivers, their DeviceClasses, and the extended resource that GPUClass serves.
const (
	NVIDIADriver = "gpu.nvidia.com"
	AMDDriver    = "gpu.amd.com"
	NICDriver    = "dra.net"

	GPUClass = "gpu.nvidia.com"
	MIGClass = "mig.nvidia.com"
	AMDClass = "gpu.amd.com"
	NICClass = "dra.net"

	NVIDIAResource = "nvidia.com/gpu"
)

// Classes returns the DeviceClasses that the vendors install.
func Classes() []*resourceapi.DeviceClass {
	gpu := Class(GPUClass, fromDriver(NVIDIADriver)+" && "+AttributeIs(NVIDIADriver, "type", "gpu"))
	gpu.Spec.ExtendedResourceName = new(NVIDIAResource)
	return []*resourceapi.DeviceClass{
		gpu,
		Class(MIGClass, fromDriver(NVIDIADriver)+" && "+AttributeIs(NVIDIADriver, "type", "mig")),
		Class(AMDClass, fromDriver(AMDDriver)),
		Class(NICClass, fromDriver(NICDriver)),
	}
}

// Class selects the devices for which a CEL expression holds.
func Class(name, expression string) *resourceapi.DeviceClass {
	return &resourceapi.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("class-" + name)},
		Spec:       resourceapi.DeviceClassSpec{Selectors: []resourceapi.DeviceSelector{selector(expression)}},
	}
}

// AttributeIs is the CEL expression that compares an attribute with a string, integer or bool.
func AttributeIs[T string | int | bool](domain, name string, value T) string {
	return fmt.Sprintf("device.attributes[%q].%s == %#v", domain, name, value)
}

func fromDriver(driver string) string {
	return fmt.Sprintf("device.driver == %q", driver)
}

func selector(expression string) resourceapi.DeviceSelector {
	return resourceapi.DeviceSelector{CEL: &resourceapi.CELDeviceSelector{Expression: expression}}
}
