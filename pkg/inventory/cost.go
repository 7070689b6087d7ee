package inventory

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/packing"
)

// Cost ranks the nodes that a pod fits on. Lower is better, and an earlier entry outweighs all later ones.
type Cost [costEntries]float32

const (
	// The pod's own wishes come first.
	costDislikedTaints = iota
	costDoom
	costUnpreferred
	costTypeRank
	costFallbacks
	costWaits
	// costMisfit keeps a pod off nodes with hardware that it has no use for.
	costMisfit
	// costReprieve is for saving an empty node from Karpenter, which gives no notice before it removes one.
	costReprieve
	// costOversize is the memory of the whole GPUs that serve requests for a minimum of it.
	costOversize
	costLoss
	// The rest break ties.
	costMisalignment
	// costDivisible counts the GPUs that are taken whole, although they could serve partitions or shares.
	costDivisible
	costIdle
	// costNodeSize lets large nodes drain, since only they can take large pods.
	costNodeSize
	costGPULeft
	costHarm
	costDevicesLeft
	costIdleRDMA
	costPull
	costCPULeft
	costEntries
)

// Compare orders costs from best to worst.
func (c Cost) Compare(other Cost) int { return c.compare(&other) }

// compare spares a scan of the fleet the copies.
func (c *Cost) compare(other *Cost) int {
	for i := range c {
		if c[i] < other[i] {
			return -1
		} else if c[i] > other[i] {
			return 1
		}
	}
	return 0
}

// Preference returns the entries of c that express the pod's preferences among nodes and devices.
func (c Cost) Preference() Cost {
	clear(c[costWaits:])
	return c
}

// Spreads tells whether the pod's profile has the Spread strategy.
func (need *Need) Spreads() bool { return need.spreads }

// preference is the part of a cost that the Node alone decides.
func (need *Need) preference(api *v1.Node) Cost {
	cost := Cost{costDoom: doom(api)}
	for i, taint := range api.Spec.Taints {
		if taint.Effect == v1.TaintEffectPreferNoSchedule && !need.tolerates(&api.Spec.Taints[i]) {
			cost[costDislikedTaints]++
		}
	}
	if need.preferred != nil {
		cost[costUnpreferred] = -float32(need.preferred.Score(api))
	}
	return cost
}

// cost takes the node's standing, which is nil if it has no GPUs.
func (inv *Inventory) cost(need *Need, n room, s *standing, o *option) Cost {
	cost := need.preference(n.api)
	cost[costTypeRank], cost[costFallbacks], cost[costWaits] = float32(o.typeRank), float32(o.Fallbacks), float32(o.Waits)
	cost[costMisalignment], cost[costHarm], cost[costDevicesLeft] = o.Misalignment, o.Harm, o.Left
	cost[costPull], cost[costCPULeft] = -float32(bytesPresent(need.images, n.api)), float32(n.allocatable.MilliCPU-n.requested.MilliCPU)
	cost[costOversize] = float32(o.GetMinimumCapacityUse("memory") >> 30)
	takesGPU, takesRDMA := inv.takenBy(need, n, o, &cost)
	if inv.hardwareOf(n.node).rdma && !takesRDMA {
		cost[costIdleRDMA] = 1
	}
	switch {
	case takesGPU:
		cost[costMisfit] = cost[costIdleRDMA]
	case s != nil:
		cost[costMisfit] = 1
	}
	if need.spreads {
		cost.spread(n, s, takesGPU)
	} else if s != nil {
		cost[costLoss], cost[costGPULeft] = float32(inv.lossOf(need, n, s, o.Outline)), float32(s.free)
		for _, pick := range inv.scorer.picks {
			if seat := s.class.layout.seatOf(pick); seat != nil && seat.isDivisible && seat.size*pick.Fraction == 1 {
				cost[costDivisible]++
			}
		}
		if cost[costNodeSize] = float32(s.class.Idle.Free()); s.isIdle() {
			cost[costIdle] = 1
		}
		if n.api.Labels[karpenterPoolLabel] != "" {
			cost[costReprieve] = cost[costIdle]
		}
	}
	return cost
}

// takenBy tells what sorts of device the pod takes. It counts those of device plugins into the cost, as the allocator does its own.
func (inv *Inventory) takenBy(need *Need, n room, o *option, cost *Cost) (gpu, rdma bool) {
	h, w := inv.hardwareOf(n.node), &inv.scorer
	w.takes, w.picks = h.appendOffered(w.takes[:0], need.Resources.Extended, n.node), o.Picks(w.picks[:0])
	for _, take := range w.takes {
		cost[costHarm] += float32(take.Amount) / packing.Whole
	}
	gpu, rdma = len(w.takes) > 0, need.countsRDMA
	for _, pick := range w.picks {
		gpu, rdma = gpu || h.hasGPUsAt(pick.Link), rdma || slices.Contains(h.rdmaLinks, pick.Link)
	}
	return gpu, rdma
}

// spread replaces the entries that pack with the fraction of the node that is free.
func (c *Cost) spread(n room, s *standing, takesGPU bool) {
	c[costCPULeft] = -c[costCPULeft] / float32(max(n.allocatable.MilliCPU, 1))
	c[costHarm], c[costDevicesLeft] = 0, -c[costDevicesLeft]
	if c[costLoss] = c[costCPULeft]; takesGPU {
		c[costLoss] = -float32(s.free) / float32(max(s.class.Idle.Free(), 1))
	}
}

// Firm returns the part of a cost that still holds for a pod with devices that the inventory cannot see.
// Without the packing of CPU, which would send a whole burst of such pods to one node, what is left is
// the pod's wishes and the packing of any devices that the inventory does allocate for it.
func (c Cost) Firm(need *Need) Cost {
	if need.WantsDevices() {
		clear(c[costPull:])
	} else {
		clear(c[costReprieve:])
	}
	return c
}
