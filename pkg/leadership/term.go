// Package leadership tracks the one term in which a replica holds the leader election Lease.
package leadership

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// readTimeout bounds one read of the Lease, for which other verifications may be waiting.
const readTimeout = 5 * time.Second

// ErrNotLeader means that this replica's term has not begun, has ended, or may have expired.
var ErrNotLeader = errors.New("this replica is not the leader")

// Config describes the Lease of a Term.
type Config struct {
	// Leases reads the Lease named LeaseName.
	Leases    coordinationclient.LeaseInterface
	LeaseName string
	// Identity is this process's holderIdentity.
	Identity string
	// RenewDeadline is how long after the start of a successful renewal CheckDeadline passes.
	RenewDeadline time.Duration
	// OnLost is called once, when a read shows that the Lease was deleted or has had another holder.
	OnLost func(cause error)
}

// Term is a process's only period of leadership: once it has ended, the process cannot acquire the Lease again.
// A nil Term stands for disabled leader election, and passes every check.
type Term struct {
	config Config
	// reading admits one read of the Lease at a time, so that concurrent verifications share the next one.
	reading *semaphore.Weighted

	mutex sync.Mutex
	// transitions is the Lease's leaseTransitions during this term.
	transitions int
	// renewedAt is when the last successful write of the Lease began. It is zero before the term.
	renewedAt time.Time
	// verifiedAt is when the last request began whose response showed this term.
	verifiedAt time.Time
	// endErr is set once the term has ended.
	endErr error
}

// NewTerm returns a term that begins when the lock from WrapLock is first acquired.
func NewTerm(config Config) *Term {
	return &Term{config: config, reading: semaphore.NewWeighted(1)}
}

// Identity returns this process's holderIdentity, which is empty without leader election.
func (t *Term) Identity() string {
	if t == nil {
		return ""
	}
	return t.config.Identity
}

// Verify returns nil only if the Lease was in this term at some instant after the call began.
// Every resourceVersion that the caller read before the call therefore predates the next leader.
func (t *Term) Verify(ctx context.Context) error { return t.VerifySince(ctx, time.Now()) }

// VerifySince is Verify for resourceVersions that were read before readAt. It sends no request if a later one has
// shown the term. The monotonic clock only orders events in this process, so a pause cannot make it pass wrongly.
func (t *Term) VerifySince(ctx context.Context, readAt time.Time) error {
	if t == nil {
		return nil
	}
	if verified, err := t.isVerifiedSince(readAt); verified || err != nil {
		return err
	}
	if err := t.reading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.reading.Release(1)
	if verified, err := t.isVerifiedSince(readAt); verified || err != nil {
		return err
	}
	return t.readLease(ctx)
}

func (t *Term) isVerifiedSince(readAt time.Time) (bool, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.renewedAt.IsZero() {
		return false, fmt.Errorf("%w: it has not acquired Lease %s", ErrNotLeader, t.config.LeaseName)
	}
	return t.verifiedAt.After(readAt), t.endErr
}

// readLease sends a GET without a resourceVersion, which the API server answers with a linearizable read of etcd.
func (t *Term) readLease(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	start := time.Now()
	record := &resourcelock.LeaderElectionRecord{}
	lease, err := t.config.Leases.Get(ctx, t.config.LeaseName, metav1.GetOptions{})
	if err == nil {
		record = resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
	} else if !apierrors.IsNotFound(err) {
		return fmt.Errorf("read Lease %s: %w", t.config.LeaseName, err)
	}
	return t.observeRecord(record, start)
}

// observeRecord processes the result of a read that began at start. A deleted Lease has an empty record.
func (t *Term) observeRecord(record *resourcelock.LeaderElectionRecord, start time.Time) error {
	t.mutex.Lock()
	lost := false
	switch {
	case t.renewedAt.IsZero() || t.endErr != nil:
	case record.HolderIdentity != t.config.Identity || record.LeaderTransitions != t.transitions:
		lost = true
		t.endErr = fmt.Errorf("%w: Lease %s has holderIdentity %q and leaseTransitions %d",
			ErrNotLeader, t.config.LeaseName, record.HolderIdentity, record.LeaderTransitions)
	case start.After(t.verifiedAt):
		t.verifiedAt = start
	}
	err := t.endErr
	t.mutex.Unlock()
	if lost {
		t.config.OnLost(err)
	}
	return err
}

// CheckDeadline fails once the term has ended, and while the last renewal is older than RenewDeadline.
// It passes before the term. It sends no request, so it is only defence in depth: the caller may be paused after it.
func (t *Term) CheckDeadline() error {
	if t == nil {
		return nil
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if age := time.Since(t.renewedAt); t.endErr == nil && !t.renewedAt.IsZero() && age > t.config.RenewDeadline {
		return fmt.Errorf("%w: it last renewed Lease %s %s ago, and renewDeadline is %s",
			ErrNotLeader, t.config.LeaseName, age.Round(time.Millisecond), t.config.RenewDeadline)
	}
	return t.endErr
}
