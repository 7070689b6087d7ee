package inventory

import (
	"fmt"
	"slices"
	"strings"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/gputype"
)

// vetoTallies gathers the nodes that are refused for the same reason.
type vetoTallies map[vetoKind]*vetoTally

type vetoKind struct {
	veto
	cause allocator.Cause
}

// vetoTally's amounts are of the veto's resource.
type vetoTally struct {
	nodes                   int
	free, mostFree, largest int64
}

func (tallies vetoTallies) add(v veto, n room, need *Need) {
	allocatable := n.allocatable.Extended[v.resource]
	kind := vetoKind{veto: v, cause: allocator.InUse}
	switch {
	case v.rule == wrongType, v.rule == pluginLacks && allocatable == 0:
		kind.cause = allocator.NoDevices
	case v.rule == exceedsNodeResources, v.rule == pluginLacks && allocatable < need.Resources.Extended[v.resource]:
		kind.cause = allocator.NodeTooSmall
	case v.rule == unplannable, v.rule == invalidNodeResources, v.rule == allocationSuspended:
		kind.cause = allocator.Unsupported
	case v.rule == asksBothWays:
		kind.cause = allocator.Combination
	case v.rule == beingRemoved:
		kind.cause = allocator.Taint
	}
	if tallies[kind] == nil {
		tallies[kind] = &vetoTally{}
	}
	t, free := tallies[kind], n.free(v.resource)
	t.nodes, t.free, t.mostFree, t.largest = t.nodes+1, t.free+free, max(t.mostFree, free), max(t.largest, allocatable)
}

func (tallies vetoTallies) reasons(need *Need) Explanation {
	var reasons Explanation
	for kind, t := range tallies {
		reasons = append(reasons, allocator.Reason{Cause: kind.cause, Nodes: t.nodes, Text: kind.describe(t, need)})
	}
	slices.SortFunc(reasons, func(a, b allocator.Reason) int { return strings.Compare(a.Text, b.Text) })
	return reasons
}

func (kind vetoKind) describe(t *vetoTally, need *Need) string {
	bothWays := fmt.Sprintf("the same GPUs are offered both by a DRA driver and as %s by a device plugin, and can be used only one way at a time; ", kind.resource)
	switch kind.rule {
	case unplannable, invalidNodeResources:
		return kind.problem
	case lacksNodeResources:
		return "too little CPU or memory is free for the pod together with the nodeAllocatableResources of its devices"
	case exceedsNodeResources:
		return "the pod together with the nodeAllocatableResources of its devices needs more CPU or memory than the node has"
	case wrongType:
		return fmt.Sprintf("needs a GPU of type %s (annotation %s)", need.types, gputype.Annotation)
	case pluginInUse:
		return bothWays + "the device plugin's pods are using them"
	case driverInUse:
		return bothWays + "claims are using them"
	case asksBothWays:
		return bothWays + "this pod asks for both"
	case allocationSuspended:
		return "no claim is allocated while the API server does not reach the device guard; " +
			"the event WebhooksUnreachable in namespace default gives the cause"
	case beingRemoved:
		return "the node with the devices is being removed"
	}
	needs := fmt.Sprintf("needs %d %s on one node; ", need.Resources.Extended[kind.resource], kind.resource)
	switch {
	case kind.cause == allocator.NoDevices:
		return needs + "the nodes have none"
	case kind.cause == allocator.NodeTooSmall:
		return needs + fmt.Sprintf("the largest has %d", t.largest)
	case t.free == 0:
		return needs + "none is free"
	case t.free == t.mostFree:
		return needs + fmt.Sprintf("only %d free", t.free)
	}
	return needs + fmt.Sprintf("%d are free, at most %d on a node", t.free, t.mostFree)
}

// absentTypes points out the pod's types that the whole fleet lacks, since they may be misspelt.
func (inv *Inventory) absentTypes(need *Need) string {
	if len(need.types) == 0 {
		return ""
	}
	return need.types.DescribeAbsent(inv.listGPUTypes())
}
