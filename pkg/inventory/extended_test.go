package inventory

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/claims"
)

// newPodWithExtendedStatus returns an unbound pod whose status names the returned claim.
func newPodWithExtendedStatus() (*v1.Pod, *resourceapi.ResourceClaim) {
	pod := fleet.Pod("pod", fleet.WithResource(fleet.NVIDIAResource, 1))
	extended := claims.NewExtended(pod, "", []claims.Mapping{{Resource: fleet.NVIDIAResource, Class: fleet.GPUClass}})
	pod.Status.ExtendedResourceClaimStatus = extended.Status
	extended.Claim.UID, extended.Claim.ResourceVersion = "claim", "1"
	return pod, extended.Claim
}

func TestExtendedClaimThatLostItsOwner(t *testing.T) {
	for name, c := range map[string]struct{ isUpdated, isDeleted bool }{
		"updated":                      {isUpdated: true},
		"updated and deleted":          {isUpdated: true, isDeleted: true},
		"deleted by the update itself": {isDeleted: true},
	} {
		t.Run(name, func(t *testing.T) {
			inv := newAPIServer(t, fleet.H100("node", 1)).live
			pod, claim := newPodWithExtendedStatus()
			inv.SetClaim(claim)
			orphan := claim.DeepCopy()
			orphan.OwnerReferences, orphan.ResourceVersion = nil, "2"
			if c.isUpdated {
				inv.SetClaim(orphan)
			}
			if c.isDeleted {
				inv.RemoveClaim(orphan)
			}
			need, err := inv.Need(pod)
			if err != nil || len(need.Abandoned) > 0 {
				t.Fatalf("got error %v and requirements %+v, want no abandoned claim", err, need)
			}
			reservation, err := inv.Reserve(need, "node")
			if err != nil {
				t.Fatal(err)
			}
			if got := reservation.Extended.ResourceClaimName; (got == claim.Name) != c.isDeleted {
				t.Errorf("the new claim is named %s, want %s only if that was deleted", got, claim.Name)
			}
		})
	}
}

func TestExtendedStatusRequiresClaim(t *testing.T) {
	inv := newAPIServer(t, fleet.DevicePlugin("plugin", fleet.NVIDIAResource, 1, nil)).live
	withStatus, _ := newPodWithExtendedStatus()
	withoutStatus := fleet.Pod("other", fleet.WithResource(fleet.NVIDIAResource, 1))
	for _, pod := range []*v1.Pod{withoutStatus, withStatus} {
		need, err := inv.Need(pod)
		if err != nil {
			t.Fatal(err)
		}
		if got, want := inv.Fit(need, "plugin").Usable(), pod == withoutStatus; got != want {
			t.Errorf("pod %s fits the device plugin's node: %t, want %t", pod.Name, got, want)
		}
	}
	inv.RemoveClass(fleet.Classes()[0])
	if _, err := inv.Need(withStatus); err == nil || !strings.Contains(err.Error(), "no DeviceClass serves") {
		t.Errorf("without the class, got error %v, want the missing DeviceClass named", err)
	}
}
