package inventory_test

import (
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/inventory"
)

// crowdedNode is one node, with a pod on each of its GPUs.
type crowdedNode struct {
	*inventory.Inventory
	t      *testing.T
	pods   []*v1.Pod
	claims []*resourceapi.ResourceClaim
}

func newCrowdedNode(t *testing.T, gpus int) *crowdedNode {
	n, machine := &crowdedNode{Inventory: inventory.New(), t: t}, fleet.H100("node", gpus)
	for _, class := range fleet.Classes() {
		n.SetClass(class)
	}
	n.SetNode(machine.Node)
	n.SetSlice(machine.Slices[0])
	for i := range gpus {
		need := n.attempt(fmt.Sprint("resident-", i), 1, 0)
		r, err := n.Reserve(need, "node")
		if err != nil {
			t.Fatal(err)
		}
		claim, pod := r.Grants[0].Claim.DeepCopy(), need.Pod.DeepCopy()
		claim.Finalizers, claim.Status.Allocation, pod.Spec.NodeName = []string{resourceapi.Finalizer}, r.Grants[0].Allocation, "node"
		claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}}
		n.SetClaim(claim)
		n.SetPod(pod)
		n.Unreserve(r)
		n.pods, n.claims = append(n.pods, pod), append(n.claims, claim)
	}
	return n
}

func (n *crowdedNode) attempt(name string, gpus int, priority int32) *inventory.Need {
	n.SetClaim(fleet.Claim(name, fleet.GPUs(gpus)))
	need, err := n.Attempt(fleet.Pod(name, fleet.WithClaim(name), func(pod *v1.Pod) { pod.Spec.Priority = &priority }))
	if err != nil {
		n.t.Fatal(err)
	}
	return need
}

func (n *crowdedNode) expectOutlook(need *inventory.Need, want inventory.Outlook) {
	n.t.Helper()
	if got := n.Outlook(need.Pod.UID); got != want {
		n.t.Fatalf("the outlook is %d, want %d", got, want)
	}
}

func TestOverlayLeavesTheInventoryAlone(t *testing.T) {
	n := newCrowdedNode(t, 2)
	first, second := n.attempt("first", 2, 1), n.attempt("second", 1, 1)
	overlay := n.Overlay(inventory.AsIs)
	overlay.Evict(n.pods[0].UID)
	if overlay.Fit(first, "node", nil).Usable() || !overlay.Fit(second, "node", nil).Usable() {
		t.Error("one eviction should free exactly one GPU")
	}
	overlay.Evict(n.pods[1].UID)
	overlay.Add(overlay.Choose(first, "node", nil))
	if overlay.Fit(second, "node", nil).Usable() {
		t.Error("the GPUs of a placed pod are still free")
	}
	if n.Fit(second, "node").Usable() || !n.Overlay(inventory.Clearance{Pods: 1}).Fit(first, "node", nil).Usable() {
		t.Error("the inventory has changed")
	}
}

func TestEarmarkOutlastsTheReleaseOfClaims(t *testing.T) {
	n := newCrowdedNode(t, 2)
	urgent, small := n.attempt("urgent", 2, 1), n.attempt("small", 1, 0)
	n.Earmark("urgent", n.Overlay(inventory.Clearance{Pods: 1}).Choose(urgent, "node", nil))
	n.expectOutlook(urgent, inventory.Blocked)

	for _, pod := range n.pods {
		n.RemovePod(pod)
		n.NoteDeparture(pod)
	}
	n.RemoveClaim(n.claims[0])
	n.expectOutlook(urgent, inventory.Draining)
	if woken := n.Wakeups(); len(woken) > 0 || n.Fit(small, "node").Usable() {
		t.Errorf("a kept GPU looks free; %d pods were woken", len(woken))
	}

	other := inventory.Write{Key: types.NamespacedName{Namespace: "default", Name: "small"}, Allocation: n.claims[0].Status.Allocation, DryRun: true}
	if n.Admit(other) == nil {
		t.Error("another scheduler may allocate a kept GPU")
	}

	n.RemoveClaim(n.claims[1])
	n.expectOutlook(urgent, inventory.Ripe)
	if woken := n.Wakeups(); !slices.Equal(woken, []*v1.Pod{urgent.Pod}) || n.Fit(urgent, "node").Usable() {
		t.Errorf("%d pods were woken, want only the owner, to whom the GPUs open in its attempt", len(woken))
	}
	if again := n.attempt("urgent", 2, 1); !n.Fit(again, "node").Usable() {
		t.Error("the owner cannot have what is kept for it")
	}
	if n.Refused(urgent.Pod, "node", false); n.Fit(small, "node").Usable() {
		t.Error("a failed attempt has lost the earmark")
	}

	n.RemovePod(urgent.Pod)
	if woken := n.Wakeups(); !slices.Equal(woken, []*v1.Pod{small.Pod}) || !n.Fit(small, "node").Usable() {
		t.Errorf("the earmark has outlasted its owner; %d pods were woken", len(woken))
	}
}
