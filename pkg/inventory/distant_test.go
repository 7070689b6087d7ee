package inventory

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
)

func TestEarmarkFollowsAVictimOnAnotherNode(t *testing.T) {
	inv, slice := New(), fleet.H100("chassis", 1).Slices[0]
	slice.Spec.NodeName, slice.Spec.AllNodes = nil, new(true)
	inv.SetSlice(slice)
	inv.SetClass(fleet.Class(slice.Spec.Driver, "true"))
	inv.SetNode(fleet.CPUOnly("far").Node)
	inv.SetNode(fleet.CPUOnly("near").Node)
	ask := func(name string, priority int32) (*Need, *resourceapi.ResourceClaim) {
		pod, claim := fleet.Pod(name, fleet.WithClaim(name)), fleet.Claim(name, fleet.GPUs(1))
		pod.UID, pod.Spec.Priority, claim.Finalizers = types.UID(name), &priority, []string{resourceapi.Finalizer}
		inv.SetClaim(claim)
		need, err := inv.Need(pod)
		if err != nil {
			t.Fatal(err)
		}
		return need, claim.DeepCopy()
	}
	holder, claim := ask("victim", 0)
	victim := holder.Pod.DeepCopy()
	victim.Spec.NodeName = "far"
	claim.Status.Allocation = inv.Overlay(AsIs).Choose(holder, "far", nil).grants[0].Allocation
	claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: victim.Name, UID: victim.UID}}
	inv.SetClaim(claim)
	inv.SetPod(victim)

	urgent, _ := ask("urgent", 1)
	chosen := inv.Overlay(AsIs).Afar(Clearance{Pods: 1}).Choose(urgent, "near", func(uid types.UID) bool { return uid == victim.UID })
	if chosen == nil {
		t.Fatal("the pod does not fit without the victim")
	}
	inv.Earmark("urgent", chosen)
	terminating := victim.DeepCopy()
	terminating.DeletionTimestamp, terminating.Status.Phase = new(metav1.Now()), v1.PodRunning
	for _, step := range []struct {
		name string
		do   func()
		want Outlook
	}{
		{"running", func() {}, Blocked},
		{"terminating", func() { inv.SetPod(terminating); inv.NoteDeparture(terminating) }, Draining},
		{"gone", func() { inv.RemovePod(terminating) }, Draining},
		{"released", func() { inv.RemoveClaim(claim) }, Ripe},
	} {
		step.do()
		if got := inv.Outlook(urgent.Pod.UID); got != step.want {
			t.Errorf("with the victim %s, the outlook is %d, want %d", step.name, got, step.want)
		}
	}
}
