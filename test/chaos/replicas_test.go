package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/sandbox"
)

const (
	replicaCount = 2
	// The lease is short, but a leader built with -race on a loaded machine must still renew it.
	leaseDuration = 8 * time.Second
	renewDeadline = 7 * time.Second
	retryPeriod   = 500 * time.Millisecond

	takeoverLogMessage  = "Caught up with the cluster"
	leaseLossLogMessage = "Leaderelection lost"
)

// replica is one scheduler process.
type replica struct {
	*sandbox.Process
	name                string
	isKilled, wasPaused atomic.Bool
}

// startReplicas keeps replicaCount schedulers running until the test ends, as a kubelet would.
func (e *environment) startReplicas() {
	// A first build can take longer than the timeout of waitForLeader.
	_, err := sandbox.SchedulerBinary()
	e.Must(err)
	kubeconfig := e.SchedulerKubeconfig()
	e.AllowLoopbackEndpoint()
	var supervisors sync.WaitGroup
	e.T.Cleanup(supervisors.Wait)
	for range replicaCount {
		flags := []string{
			"--kubeconfig=" + kubeconfig, "--v=2", "--leader-elect",
			"--leader-elect-lease-duration=" + leaseDuration.String(),
			"--leader-elect-renew-deadline=" + renewDeadline.String(),
			"--leader-elect-retry-period=" + retryPeriod.String(),
		}
		flags = append(flags, e.NewServiceFlags()...)
		supervisors.Go(func() {
			for ctx := e.T.Context(); ctx.Err() == nil; sleepFor(ctx, retryPeriod) {
				if err := e.runReplica(ctx, flags); err != nil {
					e.recordFailure(err)
				}
			}
		})
	}
	_, err = e.waitForLeader(e.T.Context(), nil)
	e.Must(err)
}

// runReplica returns when the process exits or ctx ends. Cluster.Stop reports panics and data races.
func (e *environment) runReplica(ctx context.Context, flags []string) error {
	process, err := e.StartScheduler(flags...)
	if err != nil {
		return err
	}
	e.mutex.Lock()
	r := &replica{Process: process, name: fmt.Sprint("scheduler-", len(e.replicas))}
	e.replicas = append(e.replicas, r)
	e.mutex.Unlock()
	e.logAction("start %s", r.name)

	exitErr := r.Wait(ctx)
	if ctx.Err() != nil || r.isKilled.Load() {
		return nil
	}
	e.logAction("%s exited: %v", r.name, exitErr)
	if !r.wasPaused.Load() {
		// The remaining lease and the takeover are an outage.
		time.AfterFunc(2*leaseDuration, e.outages.begin(time.Now().Add(-renewDeadline)))
	}
	hadAPIServerOutage := e.apiServerOutages.hasOutageSince(time.Now().Add(-2 * renewDeadline))
	if strings.Contains(r.Log(), leaseLossLogMessage) && (r.wasPaused.Load() || hadAPIServerOutage) {
		return nil
	}
	return fmt.Errorf("invariant %q: %s: %s", "the scheduler never exits by itself", r.name, fmt.Sprint(exitErr))
}

// waitForLeader waits until a running replica other than excluded has taken over and has renewed the lease.
func (e *environment) waitForLeader(ctx context.Context, excluded *replica) (leader *replica, err error) {
	start := time.Now()
	err = retryUntilSuccess(ctx, func() error {
		lease, err := e.Client.CoordinationV1().Leases(sandbox.InstallNamespace).
			Get(ctx, sandbox.InstallName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if lease.Spec.RenewTime == nil || lease.Spec.RenewTime.Time.Before(start) {
			return fmt.Errorf("the lease was last renewed at %v", lease.Spec.RenewTime)
		}
		for _, r := range e.listReplicas() {
			if r != excluded && !r.wasPaused.Load() && r.IsRunning() && strings.Contains(r.Log(), takeoverLogMessage) {
				leader = r
				return nil
			}
		}
		return errors.New("no replica has taken over")
	})
	return leader, err
}

func (e *environment) listReplicas() []*replica {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return slices.Clone(e.replicas)
}
