package claims

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// releaseRequest says what may be undone in one claim.
type releaseRequest struct {
	// Grant is the claim as the caller read it, and the only allocation that may be changed.
	Grant
	// keepAllocation leaves the claim allocated even if the pod was its last consumer.
	keepAllocation bool
	// freeIdle deallocates the claim if it has no consumer at all.
	freeIdle bool
}

// Release takes an unbound pod out of claims that an earlier attempt left, and deallocates those that have no other
// consumer. It also deallocates the claims that are idle both in seen and now. It skips a claim that was reallocated.
func (w *Writer) Release(ctx context.Context, pod *v1.Pod, seen []*resourceapi.ResourceClaim) error {
	var failures []error
	for _, claim := range seen {
		request := releaseRequest{Grant: Grant{claim, claim.Status.Allocation}, freeIdle: IsIdle(claim)}
		failures = append(failures, w.release(ctx, pod, request))
	}
	return errors.Join(failures...)
}

// Rollback undoes Commit for an unbound pod. With keepAllocation it only takes the pod out of the claim.
// It never deallocates a claim that lacks the finalizer, or that has another allocation than grant.Allocation.
func (w *Writer) Rollback(ctx context.Context, pod *v1.Pod, grant Grant, keepAllocation bool) error {
	return w.release(ctx, pod, newRollbackRequest(grant, keepAllocation))
}

func newRollbackRequest(grant Grant, keepAllocation bool) releaseRequest {
	// Commit writes an allocation together with its consumer, so a claim that became idle has another writer's.
	freeIdle := !keepAllocation && IsIdle(grant.Claim) && hasFinalizer(grant.Claim)
	return releaseRequest{Grant: grant, keepAllocation: keepAllocation, freeIdle: freeIdle}
}

func (w *Writer) release(ctx context.Context, pod *v1.Pod, request releaseRequest) error {
	api := w.client.ResourceV1().ResourceClaims(request.Claim.Namespace)
	err := persist(ctx, func() error {
		claim, err := api.Get(ctx, request.Claim.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		status, deletes := request.planWrites(claim, pod)
		if status == nil && !deletes {
			return nil
		}
		if err := w.PrepareRelease(ctx, pod); err != nil {
			return err
		}
		if status != nil {
			claim.Status = *status
			if claim, err = api.UpdateStatus(ctx, claim, updateOptions); err != nil || !deletes {
				return err
			}
		}
		return w.deleteClaim(ctx, claim)
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("release claim %s: %w", request.Claim.Name, err)
	}
	return nil
}

// planWrites returns the status to write to live, which is nil for no change, and whether live is then deleted.
func (r releaseRequest) planWrites(
	live *resourceapi.ResourceClaim, pod *v1.Pod,
) (_ *resourceapi.ResourceClaimStatus, deletes bool) {
	isExtended := ExtendedOwner(live) == pod.UID
	switch {
	case live.UID != r.Claim.UID && (r.Claim.UID != "" || !isExtended):
		return nil, false
	case live.Status.Allocation == nil:
		return nil, isExtended
	case !SameDevices(live.Status.Allocation, r.Allocation):
		return nil, false
	}
	isConsumer := HasConsumer(live, pod)
	// Without the finalizer the allocation is another writer's. The claim controller applies the same rule.
	isLastConsumer := isConsumer && !UsedByOthers(live, pod) && hasFinalizer(live) && !r.keepAllocation
	if isLastConsumer || r.freeIdle && IsIdle(live) || isExtended && !UsedByOthers(live, pod) {
		// One write clears both fields: the claim controller does not free an allocation that has no consumer.
		return &resourceapi.ResourceClaimStatus{}, isExtended
	}
	if !isConsumer {
		return nil, false
	}
	status := live.Status.DeepCopy()
	status.ReservedFor = slices.DeleteFunc(status.ReservedFor, func(c resourceapi.ResourceClaimConsumerReference) bool {
		return c.UID == pod.UID
	})
	return status, false
}

// deleteClaim deletes an unallocated claim, unless another writer changes it first.
func (w *Writer) deleteClaim(ctx context.Context, claim *resourceapi.ResourceClaim) (err error) {
	api := w.client.ResourceV1().ResourceClaims(claim.Namespace)
	if hasFinalizer(claim) {
		claim.Finalizers = slices.DeleteFunc(claim.Finalizers, func(f string) bool { return f == resourceapi.Finalizer })
		if claim, err = api.Update(ctx, claim, updateOptions); err != nil {
			return err
		}
	}
	return api.Delete(ctx, claim.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &claim.UID, ResourceVersion: &claim.ResourceVersion},
	})
}
