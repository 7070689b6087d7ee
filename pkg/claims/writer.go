package claims

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/keymutex"

	"gpusched.io/gpusched/pkg/leadership"
)

// FieldManager marks this scheduler's writes. The device guard exempts them by it.
const FieldManager = "gpu-scheduler"

// watchPatience is how long a write may take to come back through the claim watch.
const watchPatience = 30 * time.Second

// maxInFlight is how many pods are written at once. It keeps an API server busy, yet fits one HTTP/2 connection.
const maxInFlight = 32

var updateOptions = metav1.UpdateOptions{FieldManager: FieldManager}

// Ledger is the writer's view of the inventory.
type Ledger interface {
	// Holding returns the latest claim that the watch has delivered and, as of the
	// same instant, whether the allocation is reserved for it in memory.
	Holding(key Key, allocation *resourceapi.AllocationResult) (claim *resourceapi.ResourceClaim, reserved bool)
	// Await returns once the watch has reached a version, which may be empty, and done accepts the claim, which may be nil.
	Await(ctx context.Context, key Key, version string, done func(*resourceapi.ResourceClaim) bool) error
	// Doubt keeps the reservation, even without a pod, while a write against this version may still commit.
	Doubt(key Key, allocation *resourceapi.AllocationResult, version string)
}

// Writer makes the API writes that place a pod, and takes them back.
type Writer struct {
	client kubernetes.Interface
	ledger Ledger
	// term is nil without leader election.
	term *leadership.Term
	// turns keeps the pods that share a claim from conflicting with each other.
	turns    keymutex.KeyMutex
	inFlight *semaphore.Weighted
	// writing counts the pods that hold a place in flight.
	writing atomic.Int32
	// finishedAt is when a call of Throttled last returned, in Unix nanoseconds.
	finishedAt atomic.Int64
}

// NewWriter returns a writer that bases its writes on what the ledger has seen.
func NewWriter(client kubernetes.Interface, ledger Ledger) *Writer {
	return &Writer{client: client, ledger: ledger, turns: keymutex.NewHashed(4096), inFlight: semaphore.NewWeighted(maxInFlight)}
}

// SetTerm makes the writer verify term. Call it before the first write.
func (w *Writer) SetTerm(term *leadership.Term) { w.term = term }

// VerifyLeadership returns nil only if a linearizable read shows that the Lease is still in the term in which this
// replica took over. Every resourceVersion read before the call then predates the next leader, who can invalidate a
// write that has it as a precondition. Without SetTerm it always returns nil.
func (w *Writer) VerifyLeadership(ctx context.Context) error { return w.term.Verify(ctx) }

// Throttled runs a pod's writes when its turn comes.
func (w *Writer) Throttled(ctx context.Context, write func() error) error {
	if err := w.inFlight.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.inFlight.Release(1)
	w.writing.Add(1)
	defer w.writing.Add(-1)
	defer func() { w.finishedAt.Store(time.Now().UnixNano()) }()
	return write()
}

// WaitForTurn returns when a pod's writes could begin.
func (w *Writer) WaitForTurn(ctx context.Context) error { return w.waitForSlots(ctx, 1) }

// WaitUntilIdle waits until every call of Throttled that began before it has returned, and returns when the last did.
func (w *Writer) WaitUntilIdle(ctx context.Context) (lastWriteAt time.Time, err error) {
	if err := w.waitForSlots(ctx, maxInFlight); err != nil {
		return time.Now(), err
	}
	return time.Unix(0, w.finishedAt.Load()), nil
}

func (w *Writer) waitForSlots(ctx context.Context, count int64) error {
	err := w.inFlight.Acquire(ctx, count)
	if err == nil {
		w.inFlight.Release(count)
	}
	return err
}

// Busy tells whether a burst of pods is being written, so that less urgent writes had better wait.
func (w *Writer) Busy() bool { return w.writing.Load() > maxInFlight/4 }

// Commit allocates a claim if need be and reserves it for the pod. It returns
// when the watch has delivered the write, and with it every earlier allocation.
func (w *Writer) Commit(ctx context.Context, pod *v1.Pod, grant Grant) error {
	key := KeyOf(grant.Claim)
	w.turns.LockKey(key.String())
	defer func() { _ = w.turns.UnlockKey(key.String()) }() // A hashed mutex never returns an error.
	if grant.Claim.UID == "" {
		if err := w.create(ctx, grant.Claim); err != nil {
			return fmt.Errorf("create claim %s: %w", key.Name, err)
		}
	}
	err := persist(ctx, func() error {
		claim, reserved := w.ledger.Holding(key, grant.Allocation)
		switch {
		case claim == nil || claim.DeletionTimestamp != nil || grant.Claim.UID != "" && claim.UID != grant.Claim.UID:
			return final(errors.New("it was deleted"))
		case !reserved && !SameDevices(claim.Status.Allocation, grant.Allocation):
			return final(errors.New("another writer changed its allocation"))
		case ReservedFor(claim, pod):
			// The watch may be behind a rollback, or a release may be under way. A write settles both.
			written, err := w.bump(ctx, claim)
			return w.follow(ctx, claim, written, err)
		}
		return w.reserve(ctx, pod, claim.DeepCopy(), grant.Allocation)
	})
	if err != nil {
		return fmt.Errorf("allocate claim %s: %w", key.Name, err)
	}
	return nil
}

func (w *Writer) create(ctx context.Context, claim *resourceapi.ResourceClaim) error {
	err := persist(ctx, func() error {
		_, err := w.client.ResourceV1().ResourceClaims(claim.Namespace).Create(ctx, claim, metav1.CreateOptions{FieldManager: FieldManager})
		if apierrors.IsAlreadyExists(err) {
			return nil // The reply to an earlier try was lost.
		}
		return err
	})
	if err != nil {
		return err
	}
	return w.await(ctx, KeyOf(claim), "", func(seen *resourceapi.ResourceClaim) bool {
		return seen != nil && ExtendedOwner(seen) == ExtendedOwner(claim)
	})
}

func (w *Writer) reserve(ctx context.Context, pod *v1.Pod, claim *resourceapi.ResourceClaim, allocation *resourceapi.AllocationResult) error {
	api := w.client.ResourceV1().ResourceClaims(claim.Namespace)
	if claim.Status.Allocation == nil {
		// The claim controller frees only claims that carry its finalizer.
		if !hasFinalizer(claim) {
			claim.Finalizers = append(claim.Finalizers, resourceapi.Finalizer)
			updated, err := api.Update(ctx, claim, updateOptions)
			if err != nil {
				return w.catchUp(ctx, claim, err)
			}
			claim = updated
		}
		// The next leader finds this version, unallocated and with the finalizer, and fences it.
		if err := w.VerifyLeadership(ctx); err != nil {
			return err
		}
		stamped := *allocation
		stamped.AllocationTimestamp = new(metav1.Now())
		claim.Status.Allocation = &stamped
	}
	claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourceapi.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
	written, err := api.UpdateStatus(ctx, claim, updateOptions)
	if !refused(err) {
		w.ledger.Doubt(KeyOf(claim), allocation, claim.ResourceVersion)
	}
	return w.follow(ctx, claim, written, err)
}

// follow waits for the watch to deliver a write, or else the version that it lost to.
func (w *Writer) follow(ctx context.Context, tried, written *resourceapi.ResourceClaim, err error) error {
	if err != nil {
		return w.catchUp(ctx, tried, err)
	}
	return final(w.await(ctx, KeyOf(tried), written.ResourceVersion, anyClaim))
}

// catchUp waits, after a conflict, for the version that the next try needs.
func (w *Writer) catchUp(ctx context.Context, tried *resourceapi.ResourceClaim, err error) error {
	if !apierrors.IsConflict(err) {
		return err
	}
	live, getErr := w.client.ResourceV1().ResourceClaims(tried.Namespace).Get(ctx, tried.Name, metav1.GetOptions{})
	if getErr != nil {
		return getErr
	}
	if awaitErr := w.await(ctx, KeyOf(tried), live.ResourceVersion, anyClaim); awaitErr != nil {
		return final(awaitErr)
	}
	return err
}

func anyClaim(*resourceapi.ResourceClaim) bool { return true }

func (w *Writer) await(ctx context.Context, key Key, version string, done func(*resourceapi.ResourceClaim) bool) error {
	ctx, cancel := context.WithTimeout(ctx, watchPatience)
	defer cancel()
	if err := w.ledger.Await(ctx, key, version, done); err != nil {
		return fmt.Errorf("wait for the claim watch: %w", err)
	}
	return nil
}
