package inventory

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/allocator"
)

// option is a node's answer to a pod's wish for devices, of either kind.
type option struct {
	// Outline has no answer if there is a veto.
	allocator.Outline
	veto veto
	// site is the part of the node that the answer is about, and typeRank how far down the pod's list of types that is.
	site     allocator.Site
	typeRank int
}

// veto is a reason to refuse a node that the allocator knows nothing of.
type veto struct {
	rule rule
	// resource is the device plugin's that the rule concerns.
	resource v1.ResourceName
	// problem is the text of the rules unplannable and invalidNodeResources.
	problem string
}

type rule uint8

const (
	noVeto rule = iota
	unplannable
	wrongType
	pluginLacks
	// Nobody can tell which GPUs a device plugin hands out. So a node that offers them by DRA too serves one way at a time.
	pluginInUse
	driverInUse
	asksBothWays
	beingRemoved
	allocationSuspended
	lacksNodeResources
	exceedsNodeResources
	invalidNodeResources
)

func vetoed(r rule, resource v1.ResourceName) option {
	return option{veto: veto{rule: r, resource: resource}}
}

func (o *option) verdict() allocator.Verdict {
	if o.veto.rule != noVeto {
		return allocator.DoesNotFit
	}
	return o.Verdict
}

// consider needs a node that exists. The outline is valid until the allocator's next question.
func (inv *Inventory) consider(need *Need, n room, budget *allocator.Budget) option {
	h, p := inv.hardwareOf(n.node), inv.planFor(need, n.node)
	ranks, offerRank := h.typeRanks(need, n.node)
	if len(ranks) == 0 || offerRank < 0 {
		return vetoed(wrongType, "")
	}
	for _, name := range need.counted {
		if n.pluginServes(need, name) && n.free(name) < need.Resources.Extended[name] {
			return vetoed(pluginLacks, name)
		}
	}
	if p.err != nil {
		return option{veto: veto{rule: unplannable, problem: p.err.Error()}}
	}
	var o option
	for _, rank := range ranks {
		site := h.narrow(n.site, need, rank, p.shape, budget)
		next := option{Outline: p.shape.Outline(site, budget), site: site, typeRank: max(rank, offerRank)}
		if next.Verdict != allocator.Fits {
			o = next
			continue
		}
		if v := h.vetoFor(need, n, next.Outline); v.rule != noVeto {
			return option{veto: v}
		}
		if h.hasNodeResources {
			if v := inv.checkFootprint(need, n, site, budget); v.rule != noVeto {
				return option{veto: v}
			}
		}
		if inv.isAllocationSuspended && len(p.claims) > 0 {
			return vetoed(allocationSuspended, "")
		}
		return next
	}
	return o
}

var anyType = []int{0}

// typeRanks lists the places in the pod's list of the node's types, best first. The
// other result is the worst place of what the pod takes from device plugins, or -1.
func (h *hardware) typeRanks(need *Need, n *node) (ranks []int, offerRank int) {
	if len(need.types) == 0 {
		return anyType, 0
	}
	for _, gpuType := range h.types {
		if rank := need.types.Rank(gpuType); rank >= 0 {
			ranks = append(ranks, rank)
		}
	}
	for _, o := range h.offers {
		isRequested := need.Resources.Extended[o.resource] > 0 && n.pluginServes(need, o.resource)
		if rank := need.types.Rank(o.gpuType); isRequested && offerRank >= 0 && (rank < 0 || rank > offerRank) {
			offerRank = rank
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks), offerRank
}

// narrow hides the GPUs of a mixed node whose types come later in the pod's list, or not at all.
// A type names a whole GPU, so it also hides partitions from the requests that match whole GPUs too.
func (h *hardware) narrow(
	site allocator.Site, need *Need, rank int, shape *allocator.Shape, budget *allocator.Budget,
) allocator.Site {
	if len(need.types) == 0 || len(h.types) == 1 && h.partitions == nil {
		return site
	}
	site = slices.Clone(site)
	for _, gpu := range h.gpus {
		if own := need.types.Rank(gpu.gpuType); own < 0 || own > rank {
			site[gpu.link] = site[gpu.link].Only(func(device int) bool { return !gpu.has(device) })
		}
	}
	for link, isPartition := range h.partitions {
		site[link] = shape.HideCoveredPartitions(site[link], isPartition, budget)
	}
	return site
}

func (gpu *physicalGPU) has(device int) bool {
	return slices.ContainsFunc(gpu.devices, func(d gpuDevice) bool { return d.index == device })
}

// vetoFor applies the rules that matter only on a node that has the devices.
func (h *hardware) vetoFor(need *Need, n room, outline allocator.Outline) veto {
	for _, o := range h.offers {
		if !o.alsoDRA {
			continue
		}
		byPlugin := need.Resources.Extended[o.resource] > 0 && n.pluginServes(need, o.resource)
		byDriver := slices.ContainsFunc(outline.Picks(nil), func(pick allocator.Pick) bool {
			return h.hasGPUsAt(pick.Link) && o.overlaps(n.site[pick.Link].Usage.Pool.ID.Driver)
		})
		switch {
		case byPlugin && byDriver:
			return veto{rule: asksBothWays, resource: o.resource}
		case byPlugin && h.driverInUse(n, o):
			return veto{rule: driverInUse, resource: o.resource}
		case byDriver && n.requested.Extended[o.resource] > 0:
			return veto{rule: pluginInUse, resource: o.resource}
		}
	}
	// A pod whose claim is allocated already may have no other node.
	if need.WantsDevices() && len(need.Pinned) == 0 && need.shunsRemoval(n.api) {
		return veto{rule: beingRemoved}
	}
	return veto{}
}

// pluginInUse tells whether a device plugin has handed out any of the GPUs that a driver publishes.
func (h *hardware) pluginInUse(n room, driver string) bool {
	return slices.ContainsFunc(h.offers, func(o offer) bool { return o.alsoDRA && n.requested.Extended[o.resource] > 0 && o.overlaps(driver) })
}

// driverInUse tells whether claims hold any of the GPUs that are behind an offer.
func (h *hardware) driverInUse(n room, o offer) bool {
	return o.alsoDRA && slices.ContainsFunc(h.gpus, func(gpu physicalGPU) bool {
		usage := n.site[gpu.link].Usage
		return usage.InUse() && o.overlaps(usage.Pool.ID.Driver)
	})
}
