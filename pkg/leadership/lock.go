package leadership

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// termLock reports the elector's requests to a Term, and refuses its writes once the term has ended.
// client-go's elector would otherwise keep leading for renewDeadline after it has seen another holder,
// and could then acquire the Lease again, or release the other holder's.
type termLock struct {
	resourcelock.Interface
	term *Term
}

// WrapLock returns the lock that the leader elector must use.
func (t *Term) WrapLock(lock resourcelock.Interface) resourcelock.Interface { return termLock{lock, t} }

// Get implements resourcelock.Interface.
func (l termLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	start := time.Now()
	record, raw, err := l.Interface.Get(ctx)
	switch {
	case err == nil:
		err = l.term.observeRecord(record, start)
	case apierrors.IsNotFound(err):
		if endErr := l.term.observeRecord(&resourcelock.LeaderElectionRecord{}, start); endErr != nil {
			err = endErr
		}
	}
	return record, raw, err
}

// Create implements resourcelock.Interface.
func (l termLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.term.writeRecord(record, func() error { return l.Interface.Create(ctx, record) })
}

// Update implements resourcelock.Interface.
func (l termLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.term.writeRecord(record, func() error { return l.Interface.Update(ctx, record) })
}

// writeRecord acquires, renews or releases the Lease. A release ends the term before it is sent.
func (t *Term) writeRecord(record resourcelock.LeaderElectionRecord, write func() error) error {
	releases := record.HolderIdentity != t.config.Identity
	t.mutex.Lock()
	err := t.endErr
	if err == nil && releases {
		t.endErr = fmt.Errorf("%w: it has released Lease %s", ErrNotLeader, t.config.LeaseName)
	}
	t.mutex.Unlock()
	if err != nil {
		return err
	}
	start := time.Now()
	if err := write(); err != nil || releases {
		return err
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.transitions, t.renewedAt = record.LeaderTransitions, start
	return nil
}
