// Package fleet builds nodes, ResourceSlices, DeviceClasses, claims and pods shaped like those of
// real GPU clusters, for tests, benchmarks and the demo.
//
// Objects carry the API server's defaults and a UID made from their name, so they also serve
// without a server. Builders panic on a malformed quantity, since their arguments are literals.
package fleet

import (
	"fmt"
	"maps"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Machine is a node and the slices that its drivers publish.
type Machine struct {
	Node   *v1.Node
	Slices []*resourceapi.ResourceSlice
}

// CPUOnly is a node without accelerators.
func CPUOnly(name string) Machine {
	return newMachine(name, "32", "128Gi")
}

// DevicePlugin is a node whose accelerators are only a count in its allocatable resources.
func DevicePlugin(name string, resourceName v1.ResourceName, count int, labels map[string]string) Machine {
	m := gpuServer(name).WithLabels(labels)
	m.Node.Status.Capacity[resourceName] = whole(count)
	m.Node.Status.Allocatable[resourceName] = whole(count)
	return m
}

// Many builds count machines named prefix-0000, prefix-0001 and so on.
func Many(prefix string, count int, build func(name string) Machine) []Machine {
	machines := make([]Machine, count)
	for i := range machines {
		machines[i] = build(fmt.Sprintf("%s-%04d", prefix, i))
	}
	return machines
}

// WithLabels returns the machine with more labels on a copy of its node.
func (m Machine) WithLabels(labels map[string]string) Machine {
	m.Node = m.Node.DeepCopy()
	maps.Copy(m.Node.Labels, labels)
	return m
}

func gpuServer(name string) Machine {
	return newMachine(name, "192", "2000Gi")
}

func newMachine(name, cpu, memory string) Machine {
	resources := v1.ResourceList{
		v1.ResourceCPU:              resource.MustParse(cpu),
		v1.ResourceMemory:           resource.MustParse(memory),
		v1.ResourceEphemeralStorage: resource.MustParse("1800Gi"),
		v1.ResourcePods:             whole(110),
	}
	return Machine{Node: &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:   name,
			UID:    types.UID("node-" + name),
			Labels: map[string]string{v1.LabelHostname: name, v1.LabelOSStable: "linux"},
		},
		Status: v1.NodeStatus{
			Capacity:    resources,
			Allocatable: resources.DeepCopy(),
			Conditions:  []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue, Reason: "KubeletReady"}},
		},
	}}
}

// withPool publishes one complete node-local pool, named after the node, with a slice per spec.
func (m Machine) withPool(driver string, specs ...resourceapi.ResourceSliceSpec) Machine {
	node := m.Node.Name
	for i, spec := range specs {
		spec.Driver = driver
		spec.NodeName = new(node)
		spec.Pool = resourceapi.ResourcePool{Name: node, Generation: 1, ResourceSliceCount: int64(len(specs))}
		name := fmt.Sprintf("%s-%s-%d", node, driver, i)
		m.Slices = append(m.Slices, &resourceapi.ResourceSlice{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("slice-" + name)},
			Spec:       spec,
		})
	}
	return m
}

// withDevices publishes a pool of one slice.
func (m Machine) withDevices(driver string, count int, device func(index int) resourceapi.Device) Machine {
	devices := make([]resourceapi.Device, count)
	for i := range devices {
		devices[i] = device(i)
	}
	return m.withPool(driver, resourceapi.ResourceSliceSpec{Devices: devices})
}
