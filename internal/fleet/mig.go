package fleet

import (
	"fmt"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// migProfile is one way to cut a GPU. A partition occupies size memory slices from one of starts.
type migProfile struct {
	name      string
	id        int
	starts    []int
	size      int
	memoryMiB int64
	// An H100 partition has as many JPEG engines as decoders, and no encoder.
	multiprocessors, copyEngines, decoders, ofaEngines int
}

var h100Profiles = []migProfile{
	{"1g.10gb", 19, []int{0, 1, 2, 3, 4, 5, 6}, 1, 9984, 16, 1, 1, 0},
	{"1g.10gb+me", 20, []int{0, 1, 2, 3, 4, 5, 6}, 1, 9984, 16, 1, 1, 1},
	{"1g.20gb", 15, []int{0, 2, 4, 6}, 2, 20096, 26, 1, 1, 0},
	{"2g.20gb", 14, []int{0, 2, 4}, 2, 20096, 32, 2, 2, 0},
	{"3g.40gb", 9, []int{0, 4}, 4, 40448, 60, 3, 3, 0},
	{"4g.40gb", 5, []int{0}, 4, 40448, 64, 4, 4, 0},
	{"7g.80gb", 0, []int{0}, 8, 81152, 132, 8, 7, 1},
}

// MIGH100 is a node whose GPUs are partitioned on demand. Each has a counter set and a slice of 26
// devices: the whole GPU, and every placement of every profile.
func MIGH100(name string, gpus int) Machine {
	var counterSets []resourceapi.CounterSet
	var deviceSlices []resourceapi.ResourceSliceSpec
	for index := range gpus {
		counterSet, devices := partitionable(h100.gpu(name, index))
		counterSets = append(counterSets, counterSet)
		deviceSlices = append(deviceSlices, resourceapi.ResourceSliceSpec{Devices: devices})
	}
	var counterSlices []resourceapi.ResourceSliceSpec
	for sets := range slices.Chunk(counterSets, resourceapi.ResourceSliceMaxCounterSets) {
		counterSlices = append(counterSlices, resourceapi.ResourceSliceSpec{SharedCounters: sets})
	}
	return gpuServer(name).withPool(NVIDIADriver, slices.Concat(counterSlices, deviceSlices)...)
}

func partitionable(gpu resourceapi.Device) (resourceapi.CounterSet, []resourceapi.Device) {
	largest := h100Profiles[len(h100Profiles)-1]
	counterSet := resourceapi.CounterSet{Name: gpu.Name + "-counter-set", Counters: largest.counters(0)}
	gpu.Capacity["memory"] = largest.capacity()["memory"]
	gpu.ConsumesCounters = []resourceapi.DeviceCounterConsumption{{CounterSet: counterSet.Name, Counters: largest.counters(0)}}

	devices := []resourceapi.Device{gpu}
	for _, profile := range h100Profiles {
		for _, start := range profile.starts {
			devices = append(devices, profile.partition(gpu, start))
		}
	}
	slices.SortFunc(devices, func(a, b resourceapi.Device) int { return strings.Compare(a.Name, b.Name) })
	return counterSet, devices
}

var withoutPunctuation = strings.NewReplacer(".", "", "+", "")

func (p migProfile) partition(gpu resourceapi.Device, start int) resourceapi.Device {
	device := *gpu.DeepCopy()
	device.Name = fmt.Sprintf("%s-mig-%s-%d-%d", gpu.Name, withoutPunctuation.Replace(p.name), p.id, start)
	device.Attributes["type"] = text("mig")
	device.Attributes["profile"] = text(p.name)
	device.Attributes["parentUUID"] = device.Attributes["uuid"]
	delete(device.Attributes, "uuid")
	device.Capacity = p.capacity()
	device.ConsumesCounters[0].Counters = p.counters(start)
	return device
}

func (p migProfile) capacity() capacities {
	return capacities{
		"memory":          {Value: *resource.NewQuantity(p.memoryMiB<<20, resource.BinarySI)},
		"multiprocessors": {Value: whole(p.multiprocessors)},
		"copyEngines":     {Value: whole(p.copyEngines)},
		"decoders":        {Value: whole(p.decoders)},
		"encoders":        {Value: whole(0)},
		"jpegEngines":     {Value: whole(p.decoders)},
		"ofaEngines":      {Value: whole(p.ofaEngines)},
	}
}

func (p migProfile) counters(start int) map[string]resourceapi.Counter {
	counters := map[string]resourceapi.Counter{}
	for name, capacity := range p.capacity() {
		// Counter names must be DNS labels.
		counters[strings.Replace(string(name), "Engines", "-engines", 1)] = resourceapi.Counter{Value: capacity.Value}
	}
	for slice := start; slice < start+p.size; slice++ {
		counters[fmt.Sprintf("memory-slice-%d", slice)] = resourceapi.Counter{Value: whole(1)}
	}
	return counters
}
