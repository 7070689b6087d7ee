package inventory

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/internal/fleet"
)

var onePluginGPU = fleet.WithResource(fleet.NVIDIAResource, 1)

func newPluginInventory(t *testing.T, nodeNames ...string) *Inventory {
	t.Helper()
	inv := New()
	for _, name := range nodeNames {
		inv.SetNode(fleet.DevicePlugin(name, fleet.NVIDIAResource, 1, nil).Node)
	}
	return inv
}

func attemptPod(t *testing.T, inv *Inventory, pod *v1.Pod) *Need {
	t.Helper()
	need, err := inv.Attempt(pod)
	if err != nil {
		t.Fatal(err)
	}
	return need
}

func TestAdmittedBinding(t *testing.T) {
	theirs, bound := fleet.Pod("theirs", onePluginGPU), fleet.Pod("theirs", onePluginGPU, fleet.OnNode("a"))
	expire := func(inv *Inventory, now time.Time) {
		for _, pod := range inv.ListExpiredBindings(now) {
			inv.DeleteExpiredBinding(pod.UID, now)
		}
	}
	afterWindow := time.Now().Add(time.Hour)
	for name, c := range map[string]struct {
		change func(*Inventory)
		isFree bool
	}{
		"is in flight":             {func(inv *Inventory) { expire(inv, time.Now()) }, false},
		"expires":                  {func(inv *Inventory) { expire(inv, afterWindow) }, true},
		"commits":                  {func(inv *Inventory) { inv.SetPod(bound); expire(inv, afterWindow) }, false},
		"outlasts an unbound copy": {func(inv *Inventory) { inv.SetPod(theirs) }, false},
		"ends with its pod":        {func(inv *Inventory) { inv.RemovePod(theirs); expire(inv, afterWindow) }, true},
		"moves to another node":    {func(inv *Inventory) { _ = inv.AdmitBinding(theirs, "b", false) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			inv := newPluginInventory(t, "a", "b")
			// Admission can run more than once for one write.
			for range 2 {
				if err := inv.AdmitBinding(theirs, "a", false); err != nil {
					t.Fatal(err)
				}
			}
			c.change(inv)
			if got := inv.Fit(attemptPod(t, inv, fleet.Pod("ours", onePluginGPU)), "a").Usable(); got != c.isFree {
				t.Errorf("our pod fits: %t, want %t", got, c.isFree)
			}
			if err := inv.AdmitBinding(fleet.Pod("third", onePluginGPU), "a", true); (err == nil) != c.isFree {
				t.Errorf("another Binding gave %v, want it admitted: %t", err, c.isFree)
			}
		})
	}
}

func TestBindingAgainstReservation(t *testing.T) {
	inv := newPluginInventory(t, "a", "b")
	reservation, err := inv.Reserve(attemptPod(t, inv, fleet.Pod("ours", onePluginGPU)), "a")
	if err != nil || inv.ConfirmPluginGPUs(reservation) != nil {
		t.Fatalf("the reservation failed: %v", err)
	}
	theirs := fleet.Pod("theirs", onePluginGPU)
	if inv.AdmitBinding(theirs, "a", false) == nil {
		t.Error("a Binding took the reserved GPU")
	}
	if got := inv.ListAlternativeNodes(theirs, "a"); !slices.Equal(got, []string{"b"}) {
		t.Errorf("got alternative nodes %v, want b", got)
	}
	inv.SetPod(fleet.Pod("unchecked", onePluginGPU, fleet.OnNode("a")))
	if inv.ConfirmPluginGPUs(reservation) == nil {
		t.Error("the reservation was confirmed although an unchecked Binding has its GPU")
	}
	inv.Unreserve(reservation)
	if got := inv.ListAlternativeNodes(theirs, "a"); got != nil {
		t.Errorf("got alternative nodes %v for a conflict that the other scheduler can see", got)
	}
}

// An attempt opens the pod's nomination to that pod, and to no other scheduler.
func TestNominationIsGuardedDuringItsPodsAttempt(t *testing.T) {
	a := newAPIServer(t, fleet.H100("node", 1), fleet.DevicePlugin("plugin", "amd.com/gpu", 1, nil))
	a.ask("theirs", fleet.GPUs(1))
	oneAMDGPU := fleet.WithResource("amd.com/gpu", 1)
	for _, c := range []struct {
		node  string
		pod   *v1.Pod
		admit func() error
	}{
		{"node", a.ask("ours", fleet.GPUs(1)), a.admitTheirs},
		{"plugin", fleet.Pod("ours-plugin", oneAMDGPU), func() error {
			return a.live.AdmitBinding(fleet.Pod("theirs-plugin", oneAMDGPU), "plugin", false)
		}},
	} {
		a.live.Earmark("ours", a.live.Overlay(AsIs).Choose(attemptPod(t, a.live, c.pod), c.node, nil))
		need := attemptPod(t, a.live, c.pod)
		if c.admit() == nil {
			t.Errorf("another scheduler took the nominated GPU of %s", c.node)
		}
		if _, err := a.live.Reserve(need, c.node); err != nil {
			t.Errorf("the nominated pod cannot use %s: %v", c.node, err)
		}
	}
}

func TestGuardScope(t *testing.T) {
	a := newAPIServer(t, fleet.H100("node", 2))
	expectScope := func(inv *Inventory, hasPluginGPUs bool, drivers ...string) {
		t.Helper()
		if got := inv.GetGuardScope(); got.HasPluginGPUs != hasPluginGPUs || !slices.Equal(got.Drivers, drivers) {
			t.Errorf("got %+v, want drivers %v and HasPluginGPUs %t", got, drivers, hasPluginGPUs)
		}
	}
	extended := fleet.Pod("extended", onePluginGPU)
	attemptPod(t, a.live, extended)
	expectScope(a.live, false)
	withClaim := a.ask("ours", fleet.GPUs(1))
	a.commit(a.reserve(withClaim))
	expectScope(a.live, false, fleet.NVIDIADriver)
	a.setNode(fleet.DevicePlugin("plugin", fleet.NVIDIAResource, 1, nil).Node)
	attemptPod(t, a.live, extended)
	expectScope(a.live, true, fleet.NVIDIADriver)

	restarted, pods := a.rebuild(), []*v1.Pod{extended, withClaim}
	restarted.RestoreGuardScope(pods, []string{"another-scheduler"})
	expectScope(restarted, false)
	restarted.RestoreGuardScope(pods, []string{fleet.SchedulerName})
	expectScope(restarted, true, fleet.NVIDIADriver)
}

func TestBlockingNominationIsFoundAmongMany(t *testing.T) {
	inv := New()
	names := make([]string, 20*maxEarmarkChecks)
	for i := range names {
		names[i] = fmt.Sprint("node-", i)
		inv.SetNode(fleet.DevicePlugin(names[i], fleet.NVIDIAResource, 1, nil).Node)
		inv.Earmark(names[i], inv.Overlay(AsIs).Choose(attemptPod(t, inv, fleet.Pod(names[i], onePluginGPU)), names[i], nil))
	}
	for _, name := range names[:3] {
		pod := fleet.Pod("pending", onePluginGPU)
		pod.Spec.NodeSelector = map[string]string{v1.LabelHostname: name}
		if got := inv.KeptFor(attemptPod(t, inv, pod)); got != name {
			t.Errorf("got owner %q, want %q", got, name)
		}
	}
}
