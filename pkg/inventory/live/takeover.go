package live

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/leadership"
	"gpusched.io/gpusched/pkg/served"
)

const (
	// catchUpTimeout ends the wait for a watch to reach a list. The list is then read again.
	catchUpTimeout = 5 * time.Second
	parallelFences = 16
)

// SetTerm makes the writer verify term, and makes TakeOver fence the pods of schedulerNames against an earlier
// leader's Bindings. Call it before TakeOver. A nil term, for disabled leader election, does neither.
func (f *Fleet) SetTerm(term *leadership.Term, schedulerNames []string) {
	if term != nil {
		f.Writer.SetTerm(term)
		f.schedulerNames = schedulerNames
	}
}

// TakeOver returns once the inventory may be acted on: it shows every allocation
// there is, and no write begun or admitted under an earlier leader can still commit.
// Call it only as the leader. It fails only when the context ends.
func (f *Fleet) TakeOver(ctx context.Context) error {
	f.takeOver.Do(func() { go f.lead(f.lifetime) })
	select {
	case <-f.leading:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (f *Fleet) lead(ctx context.Context) {
	if AwaitSync(ctx, f.Synced) != nil {
		return
	}
	if f.FenceClaims(ctx) != nil || f.fenceBindings(ctx) != nil {
		return
	}
	close(f.leading)
	if f.HasClaims {
		go f.requeueOrphanedClaims(ctx)
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		f.lapseHolds(ctx)
		f.deleteExpiredBindings(ctx)
	}, time.Second)
}

// FenceClaims returns once the inventory has every allocation, and none that was sent earlier can still commit.
// It fails only when ctx ends.
func (f *Fleet) FenceClaims(ctx context.Context) error {
	if !f.HasClaims {
		return nil
	}
	return fenceAll(ctx, "catch up with the claims", f.listUnallocatedClaims, f.Writer.FenceClaim)
}

// fenceAll calls list, and fence for each result, until all have been fenced. It fails only when ctx ends.
//
// An object whose fence the API server still refuses after inventory.CommitWindow is skipped, or one admission
// policy could stop all scheduling. Every write that the API server had received by the takeover has ended by then.
func fenceAll[T metav1.Object](
	ctx context.Context, action string, list func(context.Context) ([]T, error), fence func(context.Context, T) error,
) error {
	deadline := time.Now().Add(inventory.CommitWindow)
	var fencedUIDs sync.Map
	return served.Insist(ctx, action, func(ctx context.Context) error {
		skipsRefused := time.Now().After(deadline)
		objects, err := list(ctx)
		if err != nil {
			return err
		}
		var fences errgroup.Group
		fences.SetLimit(parallelFences)
		for _, object := range objects {
			if _, isFenced := fencedUIDs.Load(object.GetUID()); isFenced {
				continue
			}
			fences.Go(func() error {
				err := fence(ctx, object)
				if err == nil {
					fencedUIDs.Store(object.GetUID(), true)
				} else if skipsRefused && errors.As(err, new(*apierrors.StatusError)) {
					klog.FromContext(ctx).Error(err, "Skipping an object whose fence the API server refuses")
					return nil
				}
				return err
			})
		}
		return fences.Wait()
	})
}

// listUnallocatedClaims waits for the claim watch to reach a list, and returns the claims that an earlier write may
// yet allocate. Every writer adds the finalizer before it allocates, so a claim without one needs no attention.
func (f *Fleet) listUnallocatedClaims(ctx context.Context) ([]*resourceapi.ResourceClaim, error) {
	api := f.metadata.Resource(resourceapi.SchemeGroupVersion.WithResource("resourceclaims"))
	list, err := api.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	var unallocated []*resourceapi.ResourceClaim
	for _, listed := range list.Items {
		if !slices.Contains(listed.Finalizers, resourceapi.Finalizer) {
			continue
		}
		key := claims.Key{Namespace: listed.Namespace, Name: listed.Name}
		claim, err := f.awaitListed(ctx, key, listed.ResourceVersion)
		if err != nil {
			return nil, fmt.Errorf("wait for the watch to reach claim %s: %w", key, err)
		}
		if claim != nil && claim.Status.Allocation == nil {
			unallocated = append(unallocated, claim)
		}
	}
	return unallocated, nil
}

// awaitListed returns nil for a claim that has been deleted since. Only the API server can tell that from one that a relist has yet to deliver.
func (f *Fleet) awaitListed(ctx context.Context, key claims.Key, version string) (claim *resourceapi.ResourceClaim, err error) {
	if f.Claim(key) == nil {
		if _, err := f.client.ResourceV1().ResourceClaims(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return nil, nil
		}
	}
	err = f.Await(ctx, key, version, func(seen *resourceapi.ResourceClaim) bool {
		claim = seen
		return seen != nil
	})
	return claim, err
}

// lapseHolds frees what was held for writes that never committed.
func (f *Fleet) lapseHolds(ctx context.Context) {
	now := time.Now()
	for _, key := range f.Overdue(now) {
		claim, err := f.client.ResourceV1().ResourceClaims(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			f.Lapse(key, now, nil)
		case err != nil:
			klog.FromContext(ctx).Error(err, "Keeping devices held until the claim can be read", "claim", key)
		default:
			f.Lapse(key, now, claim)
		}
	}
}
