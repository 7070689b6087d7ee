package inventory

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/gputype"
)

// Holding is an amount of GPUs of one type. A share or a partition is a fraction of its GPU.
type Holding struct {
	Type string
	GPUs float64
}

// HeldBy lists what an allocation holds of each GPU that a node can reach. Admin access holds 0 of its GPUs.
func (inv *Inventory) HeldBy(allocation *resourceapi.AllocationResult, nodeName string) []Holding {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	n := inv.nodes[nodeName]
	if n == nil || n.api == nil {
		return nil
	}
	holdings := inv.listHoldings(allocation, n)
	accessed := &resourceapi.AllocationResult{}
	for _, result := range allocation.Devices.Results {
		if !allocator.Holds(&result) {
			result.AdminAccess = nil
			accessed.Devices.Results = append(accessed.Devices.Results, result)
		}
	}
	for _, holding := range inv.listHoldings(accessed, n) {
		holdings = append(holdings, Holding{Type: holding.Type})
	}
	return holdings
}

func (inv *Inventory) listHoldings(allocation *resourceapi.AllocationResult, n *node) []Holding {
	alone, pools := inv.siteOf(n), inv.poolsOf(allocation)
	for i, l := range n.links {
		if alone[i].Usage = nil; slices.Contains(pools, l.pool) {
			alone[i].Usage = l.pool.usage.Pool.Usage(allocation)
		}
	}
	var holdings []Holding
	for _, gpu := range inv.hardwareOf(n).gpus {
		if alone[gpu.link].Usage == nil {
			continue
		}
		if fraction, allocated := gpu.used(alone); allocated {
			holdings = append(holdings, Holding{gpu.gpuType, float64(fraction)})
		}
	}
	return holdings
}

// HeldThroughPlugins lists what a bound pod has from its node's device plugins.
func (inv *Inventory) HeldThroughPlugins(pod *v1.Pod) []Holding {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	t := inv.pods[pod.UID]
	if t == nil || t.node.api == nil || len(t.requests.Extended) == 0 {
		return nil
	}
	var holdings []Holding
	for _, o := range inv.hardwareOf(t.node).offers {
		if units := t.requests.Extended[o.resource]; units > 0 {
			holdings = append(holdings, Holding{o.gpuType, o.unit * float64(units)})
		}
	}
	return holdings
}

// CanUseTypes tells whether the pod could have a GPU of one of types, on an idle node that its node affinity allows.
func (inv *Inventory) CanUseTypes(need *Need, types gputype.Wanted) bool {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	tried := sets.New[fingerprint]()
	for _, n := range inv.nodes {
		isAccepted := func(gpuType string) bool { return types.Rank(gpuType) >= 0 && need.types.Rank(gpuType) >= 0 }
		if n.api == nil || !slices.ContainsFunc(inv.hardwareOf(n).types, isAccepted) || !need.matchesNode(n.api) {
			continue
		}
		if id := inv.layoutOf(n).id; !tried.Has(id) {
			tried.Insert(id)
			if inv.hasMatchingDevices(need, n) {
				return true
			}
		}
	}
	return false
}

// hasMatchingDevices is true even if the idle node has fewer devices than the pod requests.
func (inv *Inventory) hasMatchingDevices(need *Need, n *node) bool {
	o := inv.consider(need, n.idle(), &need.budget)
	if o.verdict() == allocator.Fits || o.veto.rule != noVeto {
		return o.verdict() == allocator.Fits
	}
	diagnosis := inv.planFor(need, n).shape.Diagnose()
	diagnosis.Add(o.site, &need.budget)
	return slices.ContainsFunc(diagnosis.Reasons(), func(r allocator.Reason) bool { return r.Cause == allocator.NodeTooSmall })
}
