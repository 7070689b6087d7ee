package inventory

import (
	"cmp"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/gputype"
)

// physicalGPU is all the devices that stand for one GPU or a part of it.
type physicalGPU struct {
	// link indexes the node's links, and so its site.
	link    int
	gpuType string
	devices []gpuDevice
}

type gpuDevice struct {
	index int
	// size is a fraction of the physical GPU.
	size      float32
	shareable bool
}

// poolGPUs is a pool's GPUs as one node sees them. Nodes that see the same share one.
type poolGPUs struct {
	link int
	gpus []physicalGPU
	// sources are the distinct things that the GPUs say of themselves, and types what the node's labels make of each.
	sources []gputype.Source
	types   []string
	// partitions marks the devices that are a part of a GPU. It is nil if there are none.
	partitions []bool
}

// gpusAt reads a pool once for all the nodes that reach all of it.
func gpusAt(at int, l link, typeOf func(gputype.Source) string) *poolGPUs {
	isShared := l.reach.IsWhole() && len(l.pool.nodes) > 1
	if last := l.pool.lastGPUs; isShared && last != nil && last.link == at &&
		slices.EqualFunc(last.sources, last.types, func(source gputype.Source, gpuType string) bool { return typeOf(source) == gpuType }) {
		return last
	}
	seen := readGPUs(at, l, typeOf)
	if isShared {
		l.pool.lastGPUs = seen
	}
	return seen
}

func readGPUs(at int, l link, typeOf func(gputype.Source) string) *poolGPUs {
	pool, seen := l.pool.usage.Pool, &poolGPUs{link: at}
	for _, devices := range groupByGPU(pool, l.reach) {
		source := gputype.Source{Driver: pool.ID.Driver, Product: stringOf(pool.Attribute(devices[0].Index, "productName", "model"))}
		gpu := physicalGPU{link: at, devices: make([]gpuDevice, len(devices))}
		for i, d := range devices {
			gpu.devices[i] = gpuDevice{d.Index, d.Size, d.Shareable}
			if d.Size < 1 {
				if seen.partitions == nil {
					seen.partitions = make([]bool, pool.Len())
				}
				seen.partitions[d.Index] = true
			}
			if d.Size == 1 && source.Memory == 0 {
				source.Memory = pool.Capacity(d.Index, "memory")
			}
		}
		if !slices.Contains(seen.sources, source) {
			seen.sources, seen.types = append(seen.sources, source), append(seen.types, typeOf(source))
		}
		gpu.gpuType = seen.types[slices.Index(seen.sources, source)]
		seen.gpus = append(seen.gpus, gpu)
	}
	return seen
}

// groupByGPU joins what shares no counters and yet is one GPU: fixed partitions.
func groupByGPU(pool *allocator.Pool, reach allocator.Reach) [][]allocator.Device {
	const busID = "resource.kubernetes.io/pciBusID"
	kind := func(chip []allocator.Device) string { return stringOf(pool.Attribute(chip[0].Index, "type")) }
	var groups [][]allocator.Device
	byIdentity, partitioned := map[string]int{}, map[int]bool{}
	for _, chip := range pool.Chips() {
		if chip = slices.DeleteFunc(chip, func(d allocator.Device) bool { return d.Withdrawn || !reach.Has(d.Index) }); len(chip) == 0 {
			continue
		}
		identity := stringOf(pool.Attribute(chip[0].Index, "parentUUID", "parentPciAddr"))
		isFixedPartition := len(chip[0].ConsumesCounters) == 0 && (identity != "" || kind(chip) == "amdgpu-partition")
		if isFixedPartition {
			identity = cmp.Or(identity, stringOf(pool.Attribute(chip[0].Index, "uuid", busID)))
		}
		at, found := byIdentity[identity]
		if !found || identity == "" {
			at, groups = len(groups), append(groups, nil)
		}
		byIdentity[identity], partitioned[at] = at, partitioned[at] || isFixedPartition
		groups[at] = append(groups[at], chip...)
	}
	for at, devices := range groups {
		if partitioned[at] {
			sizeByMemory(pool, devices)
		}
	}
	return groups
}

func sizeByMemory(pool *allocator.Pool, partitions []allocator.Device) {
	var total float32
	for i, d := range partitions {
		if !pool.IsPassthrough(d.Index) {
			partitions[i].Size = float32(max(pool.Capacity(d.Index, "memory"), 1))
			total += partitions[i].Size
		}
	}
	for i, d := range partitions {
		if !pool.IsPassthrough(d.Index) {
			partitions[i].Size /= total
		}
	}
}

func stringOf(attribute resourceapi.DeviceAttribute) string {
	return ptr.Deref(attribute.StringValue, "")
}

// used is the fraction of the GPU that allocations hold. Shares without an amount hold it, but none of it.
func (gpu *physicalGPU) used(site allocator.Site) (fraction float32, allocated bool) {
	for _, d := range gpu.devices {
		held, isAllocated := site[gpu.link].Usage.Held(d.index)
		fraction, allocated = fraction+held*d.size, allocated || isAllocated
	}
	return min(fraction, 1), allocated
}
