package guard

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gpusched.io/gpusched/pkg/inventory"
)

// status is what this scheduler's writes wait for. With no field set, they are delayed.
type status struct {
	// isEffective says that other schedulers are checked, for scope.
	isEffective bool
	scope       inventory.GuardScope
	// unreachableErr is set once the webhooks have not been reached for failureTimeout.
	unreachableErr error
	isStopped      bool

	// replaced is closed when there is a newer status.
	replaced chan struct{}
}

func (s *status) isDecided() bool { return s.isEffective || s.unreachableErr != nil || s.isStopped }

// statusHolder is read without a lock, since every write of the scheduler reads it.
type statusHolder struct{ current atomic.Pointer[status] }

func (h *statusHolder) get() *status { return h.current.Load() }

func (h *statusHolder) set(next status) {
	next.replaced = make(chan struct{})
	if previous := h.current.Swap(&next); previous != nil {
		close(previous.replaced)
	}
}

var errStopping = errors.New("the scheduler is stopping")

// WaitUntilEffective implements live.Guard.
func (c *Controller) WaitUntilEffective(ctx context.Context, pod *v1.Pod, allocatesClaim bool) error {
	if c.Mode == Off {
		return nil
	}
	generation := c.Fleet.GetGuardScope().Generation
	for {
		s := c.status.get()
		switch {
		case s.isEffective && s.scope.Generation >= generation:
			return nil
		case s.isStopped:
			return errStopping
		case s.unreachableErr != nil && allocatesClaim && c.Mode == Enforce:
			return fmt.Errorf("the device guard is not in effect: %w", s.unreachableErr)
		case s.unreachableErr != nil:
			c.recordUnreachable(pod, s.unreachableErr)
			return nil
		}
		select {
		case <-s.replaced:
		case <-ctx.Done():
			return fmt.Errorf("wait for the device guard: %w", context.Cause(ctx))
		}
	}
}

// recordUnreachable cuts the cause, because the note of an event is limited to 1,024 bytes.
func (c *Controller) recordUnreachable(regarding runtime.Object, cause error) {
	c.Recorder.Eventf(regarding, nil, v1.EventTypeWarning, unreachableReason, "Probing",
		"The webhooks of gpu-scheduler are not in effect, so other schedulers are not checked: %.800s", cause.Error())
}

// CheckReachable returns an error once this replica, as the leader, has found its webhooks unreachable.
func (c *Controller) CheckReachable(context.Context) error {
	if err := c.status.get().unreachableErr; err != nil {
		return fmt.Errorf("the webhooks are not in effect: %w", err)
	}
	return nil
}
