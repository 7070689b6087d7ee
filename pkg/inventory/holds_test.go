package inventory

import (
	"testing"
	"time"

	resourceapi "k8s.io/api/resource/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/claims"
)

var theOnlyGPU = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{Results: []resourceapi.DeviceRequestAllocationResult{
	{Request: "gpu", Driver: fleet.NVIDIADriver, Pool: "node", Device: "gpu-0"},
}}}

func (a *apiServer) admitTheirs() error {
	claim := a.claims["theirs"]
	return a.live.Admit(Write{Key: claims.KeyOf(claim), UID: claim.UID, Against: claim.ResourceVersion, Allocation: theOnlyGPU.DeepCopy()})
}

func (a *apiServer) expectFree(want bool) {
	a.t.Helper()
	r := a.reserve(a.ask("probe", fleet.GPUs(1)))
	if r != nil {
		a.live.Unreserve(r)
	}
	if got := r != nil; got != want {
		a.t.Fatalf("the GPU is free: %v, want %v", got, want)
	}
}

func TestAdmittedWrite(t *testing.T) {
	afterWindow := time.Now().Add(2 * CommitWindow)
	for name, c := range map[string]struct {
		then func(*apiServer, *resourceapi.ResourceClaim)
		free bool
	}{
		"is held while under way": {func(*apiServer, *resourceapi.ResourceClaim) {}, false},
		"commits":                 {func(a *apiServer, c *resourceapi.ResourceClaim) { a.live.SetClaim(a.write(c, theOnlyGPU)) }, false},
		"commits and is undone": {func(a *apiServer, c *resourceapi.ResourceClaim) {
			a.live.SetClaim(a.write(c, theOnlyGPU))
			a.live.SetClaim(a.write(c, nil))
		}, true},
		"loses to another write":      {func(a *apiServer, c *resourceapi.ResourceClaim) { a.live.SetClaim(a.write(c, nil)) }, true},
		"outlasts a repeated version": {func(a *apiServer, c *resourceapi.ResourceClaim) { a.live.SetClaim(c) }, false},
		"ends with its claim":         {func(a *apiServer, c *resourceapi.ResourceClaim) { a.live.RemoveClaim(c) }, true},
		"does not lapse early":        {func(a *apiServer, c *resourceapi.ResourceClaim) { a.live.Lapse(claims.KeyOf(c), time.Now(), c) }, false},
		"lapses": {func(a *apiServer, c *resourceapi.ResourceClaim) {
			for _, key := range a.live.Overdue(afterWindow) {
				a.live.Lapse(key, afterWindow, c)
			}
		}, true},
		"does not lapse behind a stalled watch": {func(a *apiServer, c *resourceapi.ResourceClaim) {
			a.live.Lapse(claims.KeyOf(c), afterWindow, a.write(c, theOnlyGPU))
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAPIServer(t, fleet.H100("node", 1))
			a.ask("theirs", fleet.GPUs(1))
			// Admission can run more than once for one write.
			for range 2 {
				if err := a.admitTheirs(); err != nil {
					t.Fatal(err)
				}
			}
			c.then(a, a.claims["theirs"])
			a.expectFree(c.free)
		})
	}
}

func TestReservationKeepsOtherWritersOut(t *testing.T) {
	a := newAPIServer(t, fleet.H100("node", 1))
	r := a.reserve(a.ask("ours", fleet.GPUs(1)))
	a.ask("theirs", fleet.GPUs(1))
	if a.admitTheirs() == nil {
		t.Error("a reserved device was admitted")
	}
	a.live.Unreserve(r)
	if err := a.admitTheirs(); err != nil {
		t.Error(err)
	}
}

func TestWriteInDoubtOutlivesItsPod(t *testing.T) {
	a := newAPIServer(t, fleet.H100("node", 1))
	pod := a.ask("ours", fleet.GPUs(1))
	r := a.reserve(pod)
	grant := r.Grants[0]
	a.live.Doubt(claims.KeyOf(grant.Claim), grant.Allocation, grant.Claim.ResourceVersion)
	a.live.Unreserve(r)
	a.expectFree(false)

	retry := a.reserve(pod)
	if retry == nil || retry.Grants[0].Allocation != grant.Allocation {
		t.Fatal("the pod's next attempt did not take up its own write")
	}
	a.live.Unreserve(retry)
	a.live.SetClaim(a.write(grant.Claim, nil))
	a.expectFree(true)
}

func TestPodsShareAReservation(t *testing.T) {
	a := newAPIServer(t, fleet.H100("node", 1))
	first := a.reserve(a.ask("shared", fleet.GPUs(1)))
	second := a.reserve(fleet.Pod("second", fleet.WithClaim("shared")))
	if second == nil {
		t.Fatal("the second user of a claim was refused while its allocation was in flight")
	}
	a.live.Unreserve(first)
	a.expectFree(false)
	a.live.Unreserve(second)
	a.expectFree(true)
}

func TestNothingIsAdmittedBesideAHolderInAHalfPublishedPool(t *testing.T) {
	machine := fleet.MIGH100("node", 1)
	a := newAPIServer(t, machine)
	a.reserve(a.ask("ours", fleet.MIG("1g.10gb", 1)))
	devices := machine.Slices[1].DeepCopy()
	devices.Spec.Pool.Generation++
	a.setSlice(devices)
	a.ask("theirs", fleet.GPUs(1))
	if a.admitTheirs() == nil {
		t.Error("a whole GPU was admitted beside one of its partitions")
	}
}
