package guard

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/served"
)

// drainTimeout, fenceTimeout and the two for the removal add up to less than a pod's default grace period of 30 s.
const (
	drainTimeout = 20 * time.Second
	// writeTimeout bounds the wait for the writes that are queued or in flight.
	writeTimeout = 4 * time.Second
	// quietPeriod without a write shows that no other scheduler still has a decision to write
	// that predates this one's last. maxDecisionAge ends the wait for one that is never quiet.
	quietPeriod      = 2 * time.Second
	maxDecisionAge   = 15 * time.Second
	fenceTimeout     = 2 * time.Second
	finalSyncTimeout = 2 * time.Second
	removalTimeout   = 4 * time.Second
)

// IsStopping tells whether Stop was called. No further scheduling cycle may begin then.
func (c *Controller) IsStopping() bool { return c.lifetime.Err() != nil }

// Stop finishes a leader's writes, and then removes the guard, so that other schedulers need no leader.
// The replica must hold the Lease until Stop returns.
func (c *Controller) Stop(ctx context.Context) {
	c.cancel()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !c.isStarted {
		return
	}
	drainCtx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	if c.status.get().isEffective {
		c.waitUntilWriterIsIdle(drainCtx)
	}
	c.status.set(status{isStopped: true})
	c.waitForEarlierDecisions(drainCtx)
	c.fenceAllocations(ctx)
	if err := c.removeWebhooks(ctx); err != nil {
		klog.FromContext(ctx).Error(err, "Could not remove the device guard")
		return
	}
	klog.FromContext(ctx).Info("Removed the device guard; other schedulers are not checked until a replica leads")
}

func (c *Controller) removeWebhooks(ctx context.Context) error {
	isRemoved := false
	if c.isEnabled && c.failingSince.IsZero() {
		c.isEnabled = false
		// Sync returns when the API server has stopped calling the guard, so no request fails as the process exits.
		isRemoved = c.syncServer(ctx, finalSyncTimeout) == nil
	}
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	return served.Insist(ctx, "remove the webhooks", func(ctx context.Context) (err error) {
		if !isRemoved {
			err = c.Server.RemoveValidatingWebhooks(ctx)
		}
		if err = errors.Join(err, c.Server.RemoveURLWebhooks(ctx)); apierrors.IsNotFound(err) {
			// An uninstall has deleted the configuration.
			return nil
		}
		return err
	})
}

// waitForEarlierDecisions needs a status that keeps new allocations from starting.
// Another scheduler may have chosen a device before it saw this one's last write, and must still be rejected.
func (c *Controller) waitForEarlierDecisions(ctx context.Context) {
	writtenAt := c.waitUntilWriterIsIdle(ctx)
	isQuiet := func(context.Context) (bool, error) {
		checkedAt := c.lastCheckAt.Load()
		return c.Mode == Off || time.Since(writtenAt) > maxDecisionAge ||
			time.Since(writtenAt) > quietPeriod && (checkedAt == nil || time.Since(*checkedAt) > quietPeriod), nil
	}
	_ = wait.PollUntilContextCancel(ctx, quietPeriod/20, true, isQuiet) // It fails only when ctx ends.
}

func (c *Controller) waitUntilWriterIsIdle(ctx context.Context) (lastWriteAt time.Time) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	lastWriteAt, err := c.Fleet.Writer.WaitUntilIdle(ctx)
	if err != nil {
		klog.FromContext(ctx).Error(err, "Some writes have not finished", "timeout", writeTimeout)
	}
	return lastWriteAt
}

// fenceAllocations keeps an allocation without a clear reply, or an earlier leader's, from committing unguarded.
func (c *Controller) fenceAllocations(ctx context.Context) {
	if !c.isEnabled || c.Mode != Enforce {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, fenceTimeout)
	defer cancel()
	if err := c.Fleet.FenceClaims(ctx); err != nil {
		klog.FromContext(ctx).Error(err, "Could not fence the unallocated claims", "timeout", fenceTimeout)
	}
}
