package claims

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"gpusched.io/gpusched/internal/fleet"
)

func withFinalizer(claim *resourceapi.ResourceClaim) *resourceapi.ResourceClaim {
	claim.Finalizers = []string{resourceapi.Finalizer}
	return claim
}

func withOtherDevice(claim *resourceapi.ResourceClaim) *resourceapi.ResourceClaim {
	claim.Status.Allocation.Devices.Results[0].Device = "gpu-1"
	return claim
}

func withOtherUID(claim *resourceapi.ResourceClaim) *resourceapi.ResourceClaim {
	claim.UID = "other"
	return claim
}

func withExtendedOwner(claim *resourceapi.ResourceClaim, pod *v1.Pod) *resourceapi.ResourceClaim {
	extended := NewExtended(pod, claim.Name, nil).Claim
	claim.Annotations, claim.OwnerReferences = extended.Annotations, extended.OwnerReferences
	return withFinalizer(claim)
}

func TestReleaseAndRollback(t *testing.T) {
	pod, peer := fleet.Pod("pod"), fleet.Pod("peer")
	unallocated := fleet.Claim("claim", fleet.GPUs(1))
	release := func(w *Writer, seen *resourceapi.ResourceClaim) error {
		return w.Release(t.Context(), pod, []*resourceapi.ResourceClaim{seen})
	}
	rollback := func(keepAllocation bool) func(*Writer, *resourceapi.ResourceClaim) error {
		return func(w *Writer, seen *resourceapi.ResourceClaim) error {
			return w.Rollback(t.Context(), pod, Grant{seen, allocated().Status.Allocation}, keepAllocation)
		}
	}
	const unchanged, consumerRemoved, deallocated, deleted = "unchanged", "consumer removed", "deallocated", "deleted"
	for name, c := range map[string]struct {
		undo       func(*Writer, *resourceapi.ResourceClaim) error
		seen, live *resourceapi.ResourceClaim
		want       string
	}{
		"rollback of own write": {
			rollback(false), unallocated, withFinalizer(allocated(pod)), deallocated,
		},
		"rollback of a shared claim": {
			rollback(false), unallocated, withFinalizer(allocated(pod, peer)), consumerRemoved,
		},
		"rollback, same devices for peer": {
			rollback(false), unallocated, withFinalizer(allocated(peer)), unchanged,
		},
		"rollback, same devices, idle": {
			rollback(false), unallocated, withFinalizer(allocated()), unchanged,
		},
		"rollback, other devices": {
			rollback(false), unallocated, withOtherDevice(withFinalizer(allocated(pod))), unchanged,
		},
		"rollback, recreated claim": {
			rollback(false), unallocated, withOtherUID(withFinalizer(allocated(pod))), unchanged,
		},
		"rollback, idle, no finalizer": {
			rollback(false), allocated(), allocated(), unchanged,
		},
		"rollback, no finalizer": {
			rollback(false), allocated(), allocated(pod), consumerRemoved,
		},
		"rollback, unusable allocation": {
			rollback(false), withFinalizer(allocated()), withFinalizer(allocated()), deallocated,
		},
		"rollback keeps an allocation": {
			rollback(true), withFinalizer(allocated()), withFinalizer(allocated(pod)), consumerRemoved,
		},
		"rollback of an extended claim": {
			rollback(false), unallocated, withExtendedOwner(allocated(pod), pod), deleted,
		},
		"rollback, shared extended claim": {
			rollback(false), unallocated, withExtendedOwner(allocated(pod, peer), pod), consumerRemoved,
		},
		"release of an idle claim": {
			release, allocated(), allocated(), deallocated,
		},
		"release, no longer idle": {
			release, allocated(), allocated(peer), unchanged,
		},
		"release, became idle": {
			release, allocated(pod), allocated(), unchanged,
		},
		"release of a reserved claim": {
			release, allocated(pod), withFinalizer(allocated(pod)), deallocated,
		},
	} {
		for _, node := range []string{"", "node"} {
			client := fake.NewClientset(c.live.DeepCopy(), fleet.Pod("pod", fleet.OnNode(node)))
			err := c.undo(NewWriter(client, nil), c.seen)
			after, getErr := client.ResourceV1().ResourceClaims(pod.Namespace).Get(t.Context(), "claim", metav1.GetOptions{})
			got, want := unchanged, c.want
			switch {
			case apierrors.IsNotFound(getErr):
				got = deleted
			case after.Status.Allocation == nil:
				got = deallocated
			case len(after.Status.ReservedFor) < len(c.live.Status.ReservedFor):
				got = consumerRemoved
			}
			if node != "" {
				want = unchanged
			}
			if got != want || (err != nil) != (want != c.want) {
				t.Errorf("%s, spec.nodeName %q: got %s and error %v, want %s", name, node, got, err, want)
			}
		}
	}
}
