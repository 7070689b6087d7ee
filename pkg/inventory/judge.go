package inventory

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/allocator"
)

// Fit is the inventory's judgement of one node for one pod.
//
// Only Devices and PinnedElsewhere are binding. The rest foresees what other plugins will say, to rank nodes.
type Fit struct {
	// Devices covers claims, the GPUs and RDMA slots of device plugins, and the type of GPU.
	Devices allocator.Verdict
	// PinnedElsewhere says that one of the pod's claims is allocated out of the node's reach.
	PinnedElsewhere bool
	// Eligible covers taints, cordons and required node affinity.
	Eligible bool
	// HasRoom covers CPU, memory, storage, pod slots and device plugins.
	HasRoom bool
	Cost    Cost
}

// Usable tells whether nothing that the inventory knows of keeps the pod off the node.
func (f Fit) Usable() bool { return f.Devices == allocator.Fits && f.Eligible && f.HasRoom }

// Fit judges one node.
func (inv *Inventory) Fit(need *Need, nodeName string) Fit {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	n := inv.nodes[nodeName]
	if n == nil {
		return Fit{}
	}
	return inv.fitIn(inv.viewOf(need), need, n.slot).Fit
}

func (inv *Inventory) judge(need *Need, n room) Fit {
	if n.node == nil || n.api == nil {
		return Fit{}
	}
	fit := Fit{Eligible: need.eligible(n.api), HasRoom: n.roomFor(need) > 0, PinnedElsewhere: need.pinnedAwayFrom(n.api)}
	shape := inv.planFor(need, n.node).shape
	if fit.PinnedElsewhere || n.isKnownToLack(shape) {
		return fit
	}
	// The class comes first, since finding it can end the life of an outline.
	hasGPUs := inv.hardwareOf(n.node).hasGPUs()
	if hasGPUs {
		inv.classOf(n.node)
	}
	o := inv.consider(need, n, &need.budget)
	if fit.Devices = o.verdict(); fit.Devices == allocator.Fits {
		var s *standing
		if hasGPUs {
			s = inv.standingOf(n)
		}
		fit.Cost = inv.cost(need, n, s, &o)
	} else if fit.Devices == allocator.DoesNotFit && o.veto.rule == noVeto && len(need.types) == 0 {
		n.noteLack(shape)
	} else if fit.Devices == allocator.Undecided && !need.budget.IsBackground && shape.TakeDeferred() {
		inv.waiting.recordDeferred(need)
	}
	return fit
}

// maxLacks bounds the refusals that one node remembers.
const maxLacks = 64

// isKnownToLack spares the allocator most questions about a busy fleet. Claims that did not fit cannot fit until the node gains something.
func (n room) isKnownToLack(shape *allocator.Shape) bool {
	return slices.Contains(n.lacks, shape) && n.hasOwnSite()
}

func (n room) noteLack(shape *allocator.Shape) {
	if len(n.lacks) < maxLacks && n.hasOwnSite() {
		n.lacks = append(n.lacks, shape)
	}
}

func (n room) hasOwnSite() bool {
	return slices.EqualFunc(n.site, n.links, func(a allocator.Link, b link) bool { return a.Usage == b.pool.usage })
}

func (need *Need) pinnedAwayFrom(api *v1.Node) bool {
	for _, pin := range need.pins {
		if matches, _ := pin.Match(api); !matches {
			return true
		}
	}
	return need.skipsNodeOperations && !allocator.CanSkipNodeOperations(api)
}

var cordon = v1.Taint{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule}

func (need *Need) eligible(api *v1.Node) bool {
	if api.Spec.Unschedulable && !need.tolerates(&cordon) {
		return false
	}
	for i, taint := range api.Spec.Taints {
		if taint.Effect != v1.TaintEffectPreferNoSchedule && !need.tolerates(&api.Spec.Taints[i]) {
			return false
		}
	}
	return need.matchesNode(api)
}

// matchesNode checks the node selector and the required node affinity. api may be nil.
func (need *Need) matchesNode(api *v1.Node) bool {
	if api == nil {
		return false
	}
	matches, _ := need.required.Match(api) // Terms that do not parse match nothing.
	return matches
}

func (need *Need) tolerates(taint *v1.Taint) bool {
	return corehelpers.TolerationsTolerateTaint(klog.Background(), need.Pod.Spec.Tolerations, taint, true)
}
