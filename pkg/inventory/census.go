package inventory

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/gputype"
)

// censusBatchSize is the number of nodes that Census reads each time it holds the lock.
const censusBatchSize = 32

// NodeCensus is a node and its GPUs, of which it may have none.
type NodeCensus struct {
	Node *v1.Node
	// NodePool is empty if no label names one.
	NodePool string
	GPUs     []GPU
}

// IsReady is true for a node without conditions too, as in a file that was written by hand.
func (c NodeCensus) IsReady() bool {
	return !slices.ContainsFunc(c.Node.Status.Conditions, func(condition v1.NodeCondition) bool {
		return condition.Type == v1.NodeReady && condition.Status != v1.ConditionTrue
	})
}

// Health says how much of a GPU can take new pods, from most to least.
type Health uint8

const (
	// Healthy means that nothing reports a fault.
	Healthy Health = iota
	// PartlyTainted means that some of the GPU's devices have a taint that keeps claims away, and others have none.
	PartlyTainted
	// Unhealthy means that all have such a taint, or that the driver or device plugin reports a fault or is gone.
	Unhealthy
)

// GPU is one physical GPU, however it is divided or offered.
type GPU struct {
	// Type is normalised, such as h100.
	Type string
	// Used is the fraction that is allocated or reserved. Device plugins do not tell
	// which GPU a pod has, so their pods are counted onto one GPU after another.
	Used   float64
	Health Health
	// Pool and Devices are empty unless a DRA driver publishes the GPU.
	Pool    allocator.PoolID
	Devices []string
	// Resources are those under which a device plugin offers it.
	Resources []v1.ResourceName
}

// sharedGPU identifies a GPU that several nodes can reach.
type sharedGPU struct {
	pool   *pool
	device string
}

// Census lists every node, by name. A GPU that several nodes can reach is listed under the first.
// It releases the lock between batches of nodes, so that a large fleet does not delay scheduling.
func (inv *Inventory) Census() []NodeCensus {
	inv.mutex.Lock()
	nodes := slices.Clone(inv.slots)
	inv.mutex.Unlock()
	nodes = slices.DeleteFunc(nodes, func(n *node) bool { return n == nil })
	slices.SortFunc(nodes, func(a, b *node) int { return strings.Compare(a.name, b.name) })
	census, listed := make([]NodeCensus, 0, len(nodes)), sets.New[sharedGPU]()
	for batch := range slices.Chunk(nodes, censusBatchSize) {
		inv.lockSettled()
		for _, n := range batch {
			if n.api != nil {
				census = append(census, NodeCensus{Node: n.api, NodePool: inv.getNodePool(n.api), GPUs: inv.listGPUs(n, listed)})
			}
		}
		inv.mutex.Unlock()
	}
	return census
}

func (inv *Inventory) listGPUs(n *node, listed sets.Set[sharedGPU]) []GPU {
	h, site := inv.hardwareOf(n), inv.siteOf(n)
	if !h.hasGPUs() {
		return inv.listMissingGPUs(n)
	}
	gpus := make([]GPU, 0, len(h.gpus))
	for _, gpu := range h.gpus {
		if p := n.links[gpu.link].pool; len(p.nodes) > 1 {
			id := sharedGPU{p, p.usage.Pool.Name(gpu.devices[0].index)}
			if listed.Has(id) {
				continue
			}
			listed.Insert(id)
		}
		gpus = append(gpus, gpu.report(site))
	}
	for _, group := range h.pluginGPUs {
		gpus = h.appendPluginGPUs(gpus, group)
	}
	for _, o := range h.offers {
		o.addUsage(gpus, o.unit*float64(n.requested.Extended[o.resource]))
	}
	return gpus
}

// listMissingGPUs is for a node that offers none. When a driver is gone, the kubelet deletes its slices.
func (inv *Inventory) listMissingGPUs(n *node) (gpus []GPU) {
	types := n.lastGPUTypes
	if count, source := gputype.CountLabeledGPUs(n.api); len(types) == 0 && count > 0 {
		types = slices.Repeat([]string{inv.settings.GPUTypes.TypeOf(source, n.api.Labels)}, count)
	}
	for _, gpuType := range types {
		gpus = append(gpus, GPU{Type: gpuType, Health: Unhealthy})
	}
	return gpus
}

func (gpu *physicalGPU) report(site allocator.Site) GPU {
	pool := site[gpu.link].Usage.Pool
	used, _ := gpu.used(site)
	report := GPU{Type: gpu.gpuType, Used: float64(used), Pool: pool.ID, Devices: make([]string, len(gpu.devices))}
	taintedCount := 0
	for i, d := range gpu.devices {
		if report.Devices[i] = pool.Name(d.index); pool.Blocked(d.index) {
			taintedCount, report.Health = taintedCount+1, PartlyTainted
		}
	}
	health := pool.Attribute(gpu.devices[0].index, "health", "healthy")
	if taintedCount == len(gpu.devices) || stringOf(health) == "Unhealthy" || !ptr.Deref(health.BoolValue, true) {
		report.Health = Unhealthy
	}
	return report
}

// appendPluginGPUs appends idle GPUs, the unhealthy ones last.
func (h *hardware) appendPluginGPUs(gpus []GPU, group gputype.PluginGPUs) []GPU {
	const rounding = 1e-6
	var names []v1.ResourceName
	var unhealthy float64
	for _, r := range group.Resources {
		names, unhealthy = append(names, r.Name), unhealthy+r.Unit*float64(r.Capacity-r.Allocatable)
	}
	for i := range group.Count {
		gpu := GPU{Type: h.getOffer(names[0]).gpuType, Resources: slices.Clip(names)}
		if float64(group.Count-i-1) < unhealthy-rounding {
			gpu.Health = Unhealthy
		}
		gpus = append(gpus, gpu)
	}
	return gpus
}

// addUsage counts what pods hold of the offer onto its GPUs. If it has none of its own, those are the vendor's others.
func (o offer) addUsage(gpus []GPU, used float64) {
	for i := range gpus {
		gpu := &gpus[i]
		isOwn := slices.Contains(gpu.Resources, o.resource)
		isSameHardware := o.alsoDRA && o.overlaps(gpu.Pool.Driver) ||
			o.isSuperseded && len(gpu.Resources) > 0 && o.overlaps(string(gpu.Resources[0]))
		if !isOwn && !isSameHardware {
			continue
		}
		if o.alsoDRA && o.capacity > 0 {
			gpu.Resources = append(gpu.Resources, o.resource)
		}
		share := min(used, 1-gpu.Used)
		gpu.Used, used = gpu.Used+share, used-share
	}
}

// ListGPUTypes returns the types of the fleet's GPUs, sorted.
func (inv *Inventory) ListGPUTypes() []string {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	return inv.listGPUTypes()
}

func (inv *Inventory) listGPUTypes() []string {
	types := sets.New[string]()
	for _, n := range inv.nodes {
		if n.api != nil {
			types.Insert(inv.hardwareOf(n).types...)
		}
	}
	return sets.List(types)
}
