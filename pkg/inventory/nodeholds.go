package inventory

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// NodeHold lets nodes drain for pods that have waited too long. It ends at
// Until, or when one of the pods is placed or deleted. It must not be changed.
type NodeHold struct {
	// Owner names the pod or gang.
	Owner string
	Pods  sets.Set[types.UID]
	Nodes sets.Set[string]
	// Priority and Created are the owner's. The hold stops pods that are ahead of it in neither.
	Priority Ceiling
	Created  time.Time
	Until    time.Time
}

// NodeHolds is a few holds.
type NodeHolds []*NodeHold

// On returns the hold on a node, or nil.
func (holds NodeHolds) On(nodeName string) *NodeHold {
	for _, h := range holds {
		if h.Nodes.Has(nodeName) {
			return h
		}
	}
	return nil
}

// HoldNodes starts a hold.
func (inv *Inventory) HoldNodes(h *NodeHold) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	if !slices.ContainsFunc(h.Pods.UnsortedList(), inv.waiting.deleted.Contains) {
		inv.waiting.holds = append(inv.waiting.holds, h)
	}
}

// NodeHolds returns the holds in force.
func (inv *Inventory) NodeHolds() NodeHolds {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	return slices.Clone(inv.waiting.holds)
}

// HoldsAgainst returns the holds that keep a pod off their nodes.
func (inv *Inventory) HoldsAgainst(pod *v1.Pod) NodeHolds {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	return inv.waiting.holdsAgainst(pod)
}

// HoldExemption lets pods ignore the holds that cover one of the nodes.
type HoldExemption struct {
	Pods  sets.Set[types.UID]
	Nodes []string
}

// SetHoldExemption replaces the exemption. It is for a gang that plans the replacements of the members that it has
// lost on those nodes: keeping them off would stop a running job.
func (inv *Inventory) SetHoldExemption(exemption HoldExemption) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.waiting.holdExemption = exemption
}

// holdsAgainst lets a pod have its earmark, since others may have been evicted for it.
func (room *waitingRoom) holdsAgainst(pod *v1.Pod) (against NodeHolds) {
	for _, h := range room.holds {
		e, exemption := room.earmarks[pod.UID], room.holdExemption
		isExempt := h.Pods.Has(pod.UID) || e != nil && h.Nodes.Has(e.Node) ||
			exemption.Pods.Has(pod.UID) && h.Nodes.HasAny(exemption.Nodes...)
		if !isExempt && Below(pod) <= h.Priority && !pod.CreationTimestamp.Time.Before(h.Created) {
			against = append(against, h)
		}
	}
	return against
}

func (room *waitingRoom) endHolds(ended func(*NodeHold) bool) {
	room.holds = slices.DeleteFunc(room.holds, func(h *NodeHold) bool {
		if !ended(h) {
			return false
		}
		room.reopened = append(room.reopened, h.Nodes.UnsortedList()...)
		room.signal()
		return true
	})
}

func (inv *Inventory) announceReopened() {
	for _, name := range inv.waiting.reopened {
		if n := inv.nodes[name]; n != nil {
			inv.gained(n)
		}
	}
	inv.waiting.reopened = nil
}

// Overlooked returns, most deserving first, the first waiter of each kind that has been refused since
// before a time. It leaves out pods that already have room kept for them, and kinds that have nodes held.
func (inv *Inventory) Overlooked(before time.Time) []*v1.Pod {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	room := &inv.waiting
	var first []*waiter
	for _, q := range room.queues {
		at := slices.IndexFunc(q.waiters, func(w *waiter) bool {
			return w.reason != "" && w.since.Before(before) && room.earmarks[w.pod.UID] == nil
		})
		if at >= 0 && !slices.ContainsFunc(room.holds, func(h *NodeHold) bool { return h.Pods.Has(q.waiters[at].pod.UID) }) {
			first = append(first, q.waiters[at])
		}
	}
	slices.SortFunc(first, compareWaiters)
	pods := make([]*v1.Pod, len(first))
	for i, w := range first {
		pods[i] = w.pod
	}
	return pods
}
