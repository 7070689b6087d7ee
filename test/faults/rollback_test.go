package faults

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

// waitForFailedAttempt returns once an attempt has failed with fragment in its message, and so has been rolled back.
func waitForFailedAttempt(w *world.World, pod, fragment string) {
	w.T.Helper()
	w.Eventually(func() error {
		if condition := world.Refusal(w.Pod(pod)); condition == nil || !strings.Contains(condition.Message, fragment) {
			return fmt.Errorf("pod %s has condition %v, want %q in it", pod, condition, fragment)
		}
		return nil
	})
}

func patchClaim(w *world.World, name, patch string) {
	w.T.Helper()
	_, err := w.Client.ResourceV1().ResourceClaims(world.Namespace).Patch(w.T.Context(), name,
		types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	w.Must(err)
}

// The claim is allocated by hand and has no consumer. Either its own write fails, or the write of the pod's next claim.
func TestRollbackKeepsAnotherWritersAllocation(t *testing.T) {
	t.Parallel()
	w := world.New(t)
	proxy, _ := scheduleThroughProxy(w)
	for _, hasFinalizer := range []bool{false, true} {
		for _, refused := range []string{"manual", "second"} {
			name := fmt.Sprintf("%s-%t", refused, hasFinalizer)
			manual, second := name+".manual", name+".second"
			w.Must(w.AddMachines(t.Context(), fleet.H100(name, 2)))
			w.Must(allocateByHand(w, manual, device(name, "gpu-0")))
			if !hasFinalizer {
				patchClaim(w, manual, `{"metadata":{"finalizers":null}}`)
			}
			divert(proxy, func(r *http.Request) bool {
				return concerning(statusWrite, name+"."+refused)(r) && !isDeallocation(r)
			}, 1<<30, forbidden)
			w.Create(fleet.Claim(second, fleet.GPUs(1)), fleet.Pod(name, world.Selecting(name), func(pod *v1.Pod) {
				pod.Spec.ResourceClaims = []v1.PodResourceClaim{
					{Name: "manual", ResourceClaimName: &manual}, {Name: "second", ResourceClaimName: &second},
				}
			}))
			waitForFailedAttempt(w, name, "allocate claim "+name+"."+refused)
			// The scheduler's own allocations have a timestamp.
			if got := w.Claim(manual).Status.Allocation; got == nil || got.AllocationTimestamp != nil {
				t.Errorf("claim %s has allocation %v, want the one written by hand", manual, got)
			}
			w.Delete(name)
		}
	}
}

// An unbound pod's claim for extended resources loses its owner, and is deleted.
func TestExtendedClaimLosesItsOwner(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 1))
	proxy, _ := scheduleThroughProxy(w)
	// A Binding that may have committed leaves the claim allocated.
	divert(proxy, isBinding, 1<<30, failure)
	w.Create(fleet.Pod("pod", fleet.WithResource(fleet.NVIDIAResource, 1)))
	waitForFailedAttempt(w, "pod", "injected")
	old := w.Claim(w.Pod("pod").Status.ExtendedResourceClaimStatus.ResourceClaimName)
	patchClaim(w, old.Name, `{"metadata":{"finalizers":null,"ownerReferences":null}}`)
	w.Must(w.Client.ResourceV1().ResourceClaims(world.Namespace).Delete(t.Context(), old.Name, metav1.DeleteOptions{}))
	w.Eventually(func() error {
		list, err := w.Client.ResourceV1().ResourceClaims(world.Namespace).List(t.Context(), metav1.ListOptions{})
		if err == nil && len(list.Items) == 0 {
			return fmt.Errorf("the pod has no new claim: %v", world.Refusal(w.Pod("pod")))
		}
		return err
	})
	proxy.Intercept(nil)
	w.Bound("pod")
	w.Audit()
}

// The pod is rolled back after its status.extendedResourceClaimStatus was written, which cannot be cleared.
func TestRetryAfterExtendedStatusWasWritten(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("first", 1))
	createGPUQuota(w, 1)
	proxy, _ := scheduleThroughProxy(w)
	arrived, proceed := make(chan struct{}), make(chan struct{})
	divert(proxy, isBinding, 1, func(rw http.ResponseWriter, r *http.Request, forward http.Handler) {
		close(arrived)
		<-proceed
		forbidden(rw, r, forward)
	})
	w.Create(fleet.Pod("pod", fleet.WithResource(fleet.NVIDIAResource, 1)))
	<-arrived
	name := w.Pod("pod").Status.ExtendedResourceClaimStatus.ResourceClaimName
	w.Cordon("first")
	w.Must(w.AddMachines(t.Context(), fleet.DevicePlugin("plugin", fleet.NVIDIAResource, 1, nil)))
	close(proceed)
	w.Pending("pod", "0/2 nodes")

	w.Must(w.AddMachines(t.Context(), fleet.H100("second", 1)))
	w.BoundTo("pod", "second")
	if got := w.Pod("pod").Status.ExtendedResourceClaimStatus.ResourceClaimName; got != name {
		t.Errorf("the pod's status names claim %s, want %s", got, name)
	}
	w.Audit()
}

// createGPUQuota also writes the status, since the sandbox runs no quota controller.
func createGPUQuota(w *world.World, count int64) {
	const name = "requests." + fleet.NVIDIAResource
	hard, used := v1.ResourceList{name: *resource.NewQuantity(count, resource.DecimalSI)}, v1.ResourceList{name: {}}
	api := w.Client.CoreV1().ResourceQuotas(world.Namespace)
	quota, err := api.Create(w.T.Context(), &v1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "gpus"}, Spec: v1.ResourceQuotaSpec{Hard: hard},
	}, metav1.CreateOptions{})
	w.Must(err)
	quota.Status = v1.ResourceQuotaStatus{Hard: hard, Used: used}
	_, err = api.UpdateStatus(w.T.Context(), quota, metav1.UpdateOptions{})
	w.Must(err)
}
