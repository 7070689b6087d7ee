// Package guard keeps other schedulers from taking the devices that this one holds,
// and keeps a failure of this scheduler from stopping them.
package guard

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/admission"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/inventory/live"
	"gpusched.io/gpusched/pkg/served"
)

const (
	syncInterval = time.Second
	syncTimeout  = 15 * time.Second
	// failureTimeout is how long a leader may be unable to answer before the guard is removed.
	failureTimeout = 10 * time.Second
	// catchUpTimeout exceeds inventory.CommitWindow, for which a fence that the API server refuses is retried.
	catchUpTimeout = time.Minute
	// reportInterval is how often the event and the log line about unreachable webhooks are repeated.
	reportInterval = time.Minute

	unreachableReason = "WebhooksUnreachable"
)

var errTakeoverStalled = errors.New("the leader has not caught up with the cluster; see its log")

// Config is what a Controller needs.
type Config struct {
	Mode     Mode
	Server   *admission.Server
	Fleet    *live.Fleet
	Client   kubernetes.Interface
	Pods     corelisters.PodLister
	Recorder events.EventRecorder
	// Username and SchedulerNames identify this scheduler's writes and pods.
	Username       string
	SchedulerNames []string
}

// Controller keeps the server's webhooks registered, and the guard's among them only while they are answered.
type Controller struct {
	Config
	// lifetime ends when Stop is called.
	lifetime context.Context
	cancel   context.CancelFunc
	// lastCheckAt is when another scheduler last tried to take a device.
	lastCheckAt atomic.Pointer[time.Time]
	// redirectLookup admits one search for nodes at a time, so that checks never queue behind many of them.
	redirectLookup sync.Mutex
	redirects      errgroup.Group
	status         statusHolder

	// mutex serializes the changes of the registration, and guards the remaining fields.
	mutex sync.Mutex
	// isStarted says that this replica leads. catchUpDeadline is when its takeover counts as stalled.
	isStarted       bool
	catchUpDeadline time.Time
	// isEnabled says that the guard's webhooks are part of the registration, for scope.
	isEnabled bool
	scope     inventory.GuardScope
	// failingSince is zero while the webhooks are reached.
	failingSince, reportedAt time.Time
}

// NewController adds the guard's webhooks to config.Server.
func NewController(ctx context.Context, config Config) *Controller {
	c := &Controller{Config: config}
	c.lifetime, c.cancel = context.WithCancel(ctx)
	c.redirects.SetLimit(maxParallelRedirects)
	c.status.set(status{})
	if c.Mode != Off {
		c.Server.Add(c.newBindingWebhook())
		if c.Fleet.HasClaims {
			c.Server.Add(c.newClaimWebhook())
		}
	}
	return c
}

// Start must be called once this replica leads, and before Fleet.TakeOver.
// It returns when sources have synced, and the guard is in effect or known to be unreachable.
func (c *Controller) Start(sources []cache.InformerSynced) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	ctx := c.lifetime
	c.isStarted = true
	if err := c.waitForSources(ctx, sources); err != nil {
		return err
	}
	c.catchUpDeadline = time.Now().Add(catchUpTimeout)
	if err := c.Server.Listen(context.WithoutCancel(ctx)); err != nil {
		return errors.Join(err, c.Server.RemoveValidatingWebhooks(ctx))
	}
	pods, err := c.Pods.List(labels.Everything())
	if err != nil {
		return err
	}
	c.Fleet.RestoreGuardScope(pods, c.SchedulerNames)
	// After a crash the guard stays in place, since the earlier leader's writes may still commit.
	err = served.Insist(ctx, "read the webhook configuration", func(ctx context.Context) (err error) {
		if c.isEnabled, err = c.Server.HasValidatingWebhooks(ctx); admission.IsTransient(err) {
			return err
		}
		return nil
	})
	for err == nil {
		// Fleet.TakeOver catches up.
		if c.reconcile(ctx, false); c.status.get().isDecided() {
			go c.run(ctx)
			break
		}
		err = c.waitForChange(ctx)
	}
	return err
}

// waitForSources removes a crashed leader's guard if this one is not able to answer within failureTimeout.
func (c *Controller) waitForSources(ctx context.Context, sources []cache.InformerSynced) error {
	bounded, cancel := context.WithTimeout(ctx, failureTimeout)
	defer cancel()
	if live.AwaitSync(bounded, sources...) != nil && ctx.Err() == nil {
		if err := c.Server.RemoveValidatingWebhooks(ctx); err != nil {
			klog.FromContext(ctx).Error(err, "Could not remove an earlier leader's device guard")
		}
	}
	return live.AwaitSync(ctx, sources...)
}

func (c *Controller) run(ctx context.Context) {
	for c.waitForChange(ctx) == nil {
		c.mutex.Lock()
		c.reconcile(ctx, true)
		c.mutex.Unlock()
	}
}

func (c *Controller) waitForChange(ctx context.Context) error {
	select {
	case <-ctx.Done():
	case <-c.Fleet.GuardScopeChanges():
	case <-time.After(syncInterval):
	}
	return ctx.Err()
}

// reconcile enables the guard once a probe has arrived. It lets writes proceed once the guard is in effect for them,
// and no write that was admitted unchecked can still commit.
func (c *Controller) reconcile(ctx context.Context, mustCatchUp bool) {
	c.scope = c.Fleet.GetGuardScope()
	err := c.syncServer(ctx, syncTimeout)
	if err == nil && !c.Server.IsReady() && time.Now().After(c.catchUpDeadline) {
		err = errTakeoverStalled
	}
	if err == nil && !c.isEnabled {
		c.isEnabled = true
		err = c.syncServer(ctx, syncTimeout)
	}
	if err != nil {
		if ctx.Err() == nil {
			c.handleFailure(ctx, err)
		}
		return
	}
	c.failingSince, c.reportedAt = time.Time{}, time.Time{}
	previous := c.status.get()
	if previous.isEffective && previous.scope.Generation == c.scope.Generation {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	if mustCatchUp && c.Mode != Off && c.Fleet.CatchUp(ctx, previous.scope, c.scope) != nil {
		return
	}
	c.status.set(status{isEffective: true, scope: c.scope})
	if previous.unreachableErr != nil {
		klog.FromContext(ctx).Info("The API server reaches the webhooks again")
		c.Fleet.SetAllocationSuspended(false)
	}
}

func (c *Controller) syncServer(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return c.Server.Sync(ctx)
}

// handleFailure delays this scheduler's writes at once, and removes the guard after failureTimeout.
func (c *Controller) handleFailure(ctx context.Context, err error) {
	logger := klog.FromContext(ctx)
	if admission.IsTransient(err) && !errors.Is(err, errTakeoverStalled) {
		logger.Error(err, "Will try again", "to", "register the webhooks")
		return
	}
	if c.failingSince.IsZero() {
		logger.Info("The webhooks are not in effect; delaying allocations", "err", err)
		c.failingSince = time.Now()
		c.status.set(status{unreachableErr: c.status.get().unreachableErr})
	}
	if time.Since(c.failingSince) < failureTimeout {
		return
	}
	c.Fleet.SetAllocationSuspended(c.Mode == Enforce)
	c.status.set(status{unreachableErr: err})
	if time.Since(c.reportedAt) > reportInterval {
		c.reportedAt = time.Now()
		logger.Error(err, "The API server does not reach the webhooks; other schedulers are not checked")
		configuration := &registrationv1.ValidatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: admission.ConfigurationName},
		}
		c.recordUnreachable(configuration, err)
	}
	if c.isEnabled {
		c.waitForEarlierDecisions(ctx)
		c.fenceAllocations(ctx)
		if err := c.Server.RemoveValidatingWebhooks(ctx); err != nil && !apierrors.IsNotFound(err) {
			logger.Error(err, "Will try again", "to", "remove the device guard")
			return
		}
		c.isEnabled = false
	}
}
