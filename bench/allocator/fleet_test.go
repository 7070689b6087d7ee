package allocator

import (
	"flag"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/allocator"
)

// nodesAsked is the least number of nodes with room that kube-scheduler looks for.
var nodesAsked = flag.Int("nodes-asked", 100, "how many nodes BenchmarkFleet asks about for each pod, at most")

// fleetCase is a fleet of copies of one machine, and the claims of its pods.
type fleetCase struct {
	workload
	// rack is how many nodes reach the machine's pools over the network, or zero if each has its own.
	rack int
	// vary gives each pod claims that nobody has seen, if it is set.
	vary func(serial int) []*resourceapi.ResourceClaim
}

func fleetCases() []fleetCase {
	var unlike []fleet.Part
	for i := range resourceapi.DeviceRequestsMaxSize {
		unlike = append(unlike, fleet.GPUs(1).Named(fmt.Sprint("gpu-", i)).Where(fmt.Sprintf(`device.attributes["gpu.nvidia.com"].productName != "%d"`, i)))
	}
	selecting := func(format string) func(int) []*resourceapi.ResourceClaim {
		return func(serial int) []*resourceapi.ResourceClaim {
			return claim(fleet.GPUs(1).Where(fmt.Sprintf(`device.attributes["gpu.nvidia.com"].`+format, serial)))
		}
	}
	var cases []fleetCase
	for _, w := range halfFull() {
		cases = append(cases, fleetCase{workload: w})
	}
	whole := cases[0].workload
	return append(cases,
		fleetCase{workload: workload{name: "limits", machine: fleet.H100("node", resourceapi.ResourceSliceMaxDevices), claims: claim(unlike...), held: 2}},
		fleetCase{workload: whole.named("new-selector"), vary: selecting(`productName != "%d"`)},
		fleetCase{workload: whole.named("new-uuid-pattern"), vary: selecting(`uuid.endsWith("x%d") == false`)},
		fleetCase{workload: workload{name: "network", machine: fleet.H100("node", 64), claims: whole.claims, held: 32}, rack: 10},
	)
}

func (w workload) named(name string) workload {
	w.name = name
	return w
}

// BenchmarkFleet does for each pod what kube-scheduler does: it makes an allocator of the whole fleet, and asks it about some nodes.
func BenchmarkFleet(b *testing.B) {
	serial := 0
	for _, c := range fleetCases() {
		for _, size := range []int{10, 1000, 10000} {
			b.Run(fmt.Sprintf("%s/%d", c.name, size), func(b *testing.B) {
				nodes, slices, held := c.build(b, size)
				pods := func(newAllocator front) func(*testing.B) {
					return func(b *testing.B) {
						b.ReportAllocs()
						for claims, next := c.claims, 0; b.Loop(); {
							if serial++; c.vary != nil {
								claims = c.vary(serial)
							}
							opened := newAllocator.open(b, slices, held)
							for range min(*nodesAsked, size) {
								mustAllocate(b, opened, nodes[next%size], claims)
								next++
							}
						}
					}
				}
				b.Run("upstream", pods(structured.NewAllocator))
				b.Run("front", pods(allocator.NewAllocator))
			})
		}
	}
}

// build lets all copies of the machine share their devices, unless uuids matter. Ten thousand nodes would otherwise take gigabytes.
func (c fleetCase) build(b *testing.B, size int) (nodes []*v1.Node, slices []*resourceapi.ResourceSlice, held structured.AllocatedState) {
	_, ofMachine := occupy(b, c.machine, c.claims, c.held)
	held = structured.AllocatedState{AllocatedDevices: sets.New[structured.DeviceID](), AggregatedCapacity: structured.NewConsumedCapacityCollection()}
	var pool string
	for i := range size {
		name, machine := fmt.Sprint("node-", i), c.machine
		ownsPool := i%max(c.rack, 1) == 0
		if ownsPool {
			pool = name
		}
		nodes = append(nodes, fleet.CPUOnly(name).WithLabels(map[string]string{"rack": pool}).Node)
		if !ownsPool {
			continue
		}
		if c.vary != nil {
			machine = fleet.H100(name, 8)
		}
		for _, slice := range machine.Slices {
			slices = append(slices, c.publish(*slice, pool))
		}
		for id := range ofMachine.AllocatedDevices {
			held.AllocatedDevices.Insert(structured.MakeDeviceID(id.Driver.String(), pool, id.Device.String()))
		}
		for id, consumed := range ofMachine.AggregatedCapacity {
			held.AggregatedCapacity[structured.MakeDeviceID(id.Driver.String(), pool, id.Device.String())] = consumed
		}
	}
	return nodes, slices, held
}

func (c fleetCase) publish(slice resourceapi.ResourceSlice, pool string) *resourceapi.ResourceSlice {
	slice.Name, slice.Spec.Pool.Name, slice.Spec.NodeName = pool+"-"+slice.Name, pool, &pool
	if c.rack > 0 {
		slice.Spec.NodeName, slice.Spec.NodeSelector = nil, &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
			MatchExpressions: []v1.NodeSelectorRequirement{{Key: "rack", Operator: v1.NodeSelectorOpIn, Values: []string{pool}}},
		}}}
	}
	return &slice
}
