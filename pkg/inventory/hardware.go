package inventory

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/gputype"
)

// maxScoredAttached is the most GPUs of a network-attached pool that count toward each node's worth. A larger
// pool hardly fragments, and would have every placement measured again on every node. It is packed by best fit.
const maxScoredAttached = 128

// hardware is what a node's labels, resources and slices say about its GPUs. It leaves out what is in use.
type hardware struct {
	// gpus are those that DRA drivers publish, and offers those of device plugins.
	gpus   []physicalGPU
	offers []offer
	// pluginGPUs are the physical GPUs behind the offers, apart from those in gpus.
	pluginGPUs []gputype.PluginGPUs
	// partitions marks, by link and device, the parts of GPUs. It has no entry for a link without any.
	partitions map[int][]bool
	// hasNodeResources says that a device has nodeAllocatableResources.
	hasNodeResources bool
	// scored is gpus, less those of large network-attached pools.
	scored []physicalGPU
	// types are sorted and distinct.
	types []string
	// rdma says that the node has a way onto an RDMA network. rdmaLinks are those with such NICs.
	rdma      bool
	rdmaLinks []int
}

// offer is a device plugin's resource that counts GPUs or parts of them.
type offer struct {
	resource v1.ResourceName
	gpuType  string
	// unit is the fraction of a GPU that one of the resource stands for.
	unit float64
	// capacity includes the units that the plugin reports as unhealthy.
	capacity int64
	// alsoDRA says that a driver publishes the same vendor's GPUs on this node.
	alsoDRA bool
	// isSuperseded says that the plugin has stopped, and that another resource offers its GPUs.
	isSuperseded bool
}

func (n *node) forgetHardware() { n.hardware, n.class, n.standing = nil, nil, nil }

func (h *hardware) hasGPUs() bool { return len(h.gpus)+len(h.offers) > 0 }

func (h *hardware) hasGPUsAt(link int) bool {
	return slices.ContainsFunc(h.gpus, func(gpu physicalGPU) bool { return gpu.link == link })
}

// hardwareOf needs a node that exists.
func (inv *Inventory) hardwareOf(n *node) *hardware {
	if n.hardware != nil {
		return n.hardware
	}
	h := &hardware{}
	for i, l := range n.links {
		h.hasNodeResources = h.hasNodeResources || l.pool.usage.Pool.HasNodeResources()
		if inv.settings.GPUTypes.IsDriver(l.pool.id.Driver) {
			h.addGPUs(l.pool, gpusAt(i, l, func(gpu gputype.Source) string { return inv.settings.GPUTypes.TypeOf(gpu, n.api.Labels) }))
		} else if hasRDMA(l) {
			h.rdma, h.rdmaLinks = true, append(h.rdmaLinks, i)
		}
	}
	inv.addOffers(h, n)
	slices.Sort(h.types)
	h.types = slices.Compact(h.types)
	// The slices of a stopped driver are deleted one by one.
	isPartial := slices.ContainsFunc(n.links, func(l link) bool { return l.pool.usage.Pool.Incomplete() })
	if n.hardware = h; h.hasGPUs() && !isPartial {
		n.lastGPUTypes = h.listOwnGPUTypes(n)
	}
	return h
}

func (h *hardware) addGPUs(p *pool, seen *poolGPUs) {
	h.gpus, h.types = joined(h.gpus, seen.gpus), append(h.types, seen.types...)
	if seen.partitions != nil {
		if h.partitions == nil {
			h.partitions = map[int][]bool{}
		}
		h.partitions[seen.link] = seen.partitions
	}
	if len(seen.gpus) <= maxScoredAttached || len(p.attachments.Landmarks) == 0 {
		h.scored = joined(h.scored, seen.gpus)
	}
}

// joined copies nothing for a node's only pool of GPUs.
func joined(gpus, more []physicalGPU) []physicalGPU {
	if len(gpus) == 0 {
		return more
	}
	return slices.Concat(gpus, more)
}

// listOwnGPUTypes has an entry for each GPU that no other node reaches.
func (h *hardware) listOwnGPUTypes(n *node) (types []string) {
	for _, gpu := range h.scored {
		if attachments := n.links[gpu.link].pool.attachments; len(attachments.Nodes) == 1 && len(attachments.Landmarks) == 0 {
			types = append(types, gpu.gpuType)
		}
	}
	for _, group := range h.pluginGPUs {
		types = append(types, slices.Repeat([]string{h.getOffer(group.Resources[0].Name).gpuType}, group.Count)...)
	}
	return types
}

// getOffer needs a resource that the node offers.
func (h *hardware) getOffer(name v1.ResourceName) offer {
	return h.offers[slices.IndexFunc(h.offers, func(o offer) bool { return o.resource == name })]
}

func (inv *Inventory) addOffers(h *hardware, n *node) {
	for name := range n.allocatable.Extended {
		h.rdma = h.rdma || gputype.IsRDMA(name)
	}
	for _, group := range inv.settings.GPUTypes.CountPluginGPUs(n.api) {
		isSameVendor := func(gpu physicalGPU) bool {
			return offer{resource: group.Resources[0].Name}.overlaps(n.links[gpu.link].pool.id.Driver)
		}
		published := slices.IndexFunc(h.gpus, isSameVendor)
		if published < 0 && group.Count > 0 {
			h.pluginGPUs = append(h.pluginGPUs, group)
		}
		for _, r := range group.Resources {
			o := offer{resource: r.Name, capacity: r.Capacity, unit: r.Unit, alsoDRA: published >= 0}
			// The kubelet sets a removed plugin's capacity to 0, while its pods still hold GPUs that a driver may publish.
			switch {
			case o.alsoDRA:
				o.gpuType = h.gpus[published].gpuType
			case r.Capacity > 0:
				o.gpuType, o.isSuperseded = inv.settings.GPUTypes.TypeOf(gputype.Source{Resource: r.Name}, n.api.Labels), group.Count == 0
			default:
				continue
			}
			h.offers, h.types = append(h.offers, o), append(h.types, o.gpuType)
		}
	}
}

func (o offer) overlaps(driver string) bool {
	return gputype.Vendor(driver) == gputype.Vendor(string(o.resource))
}

func hasRDMA(l link) bool {
	pool := l.pool.usage.Pool
	return slices.ContainsFunc(slices.Concat(pool.Chips()...), func(d allocator.Device) bool {
		return l.reach.Has(d.Index) && ptr.Deref(pool.Attribute(d.Index, "rdma").BoolValue, false)
	})
}
