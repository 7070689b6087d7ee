package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/fleet"
)

const (
	// convergenceTimeout is below the five minutes after which the queue retries a pod that nothing
	// activated, and above the informers' backoff plus the 34 s for which an unconfirmed write holds devices.
	convergenceTimeout = 150 * time.Second
	// idlePeriod is how long no pod may change for the cluster to count as being at rest.
	idlePeriod = time.Second
)

// invariants are checked on the recorded history. runReplica checks that no scheduler exits by itself.
var invariants = []struct {
	name string
	// isEventual means that the invariant need only hold once the cluster is at rest.
	isEventual bool
	check      func(audit.History) error
}{
	{"no device is allocated twice", false, atEveryRevision(audit.State.Overdraft)},
	{"no device-plugin GPU is allocated twice", false, checkGuardedBindings},
	{"every bound pod has its allocation", false, atEveryRevision(audit.State.CheckBoundPods)},
	{"every eviction has a documented, true reason", false, audit.History.CheckEvictions},
	{"every eviction has an event", true, audit.History.CheckEvictionEvents},
	{"no device is leaked", true, atLastRevision(audit.State.Leaks)},
	{"no claim is reserved for an unbound pod", true, atLastRevision(audit.State.Stranded)},
	{"every allocation satisfies its claim", true, atLastRevision(audit.State.Allocations)},
	{"no gang that never started is partly bound", true, audit.History.CheckPartialGangs},
	{"nothing that fits is pending", true, audit.History.CheckPendingPods},
}

func atEveryRevision(check func(audit.State) error) func(audit.History) error {
	return func(history audit.History) error { return history.CheckEveryRevision(check) }
}

// checkGuardedBindings omits the pods that kube-scheduler bound during an outage, when the guard admits every Binding.
func checkGuardedBindings(history audit.History) error {
	isUnguarded := map[types.UID]bool{}
	history.Changes = slices.DeleteFunc(slices.Clone(history.Changes), func(change audit.Change) bool {
		pod, isPod := change.Object.(*v1.Pod)
		if !isPod || pod.Spec.SchedulerName == history.SchedulerName {
			return false
		}
		if _, wasBound := isUnguarded[pod.UID]; !wasBound && pod.Spec.NodeName != "" {
			isUnguarded[pod.UID] = history.HasOutage(change.Time.Add(-time.Second), change.Time)
		}
		return isUnguarded[pod.UID]
	})
	return history.CheckEveryRevision(audit.State.CheckNodeResources)
}

func atLastRevision(check func(audit.State) error) func(audit.History) error {
	return func(history audit.History) error {
		var state audit.State
		for _, change := range history.Changes {
			state.Apply(change)
		}
		return check(state)
	}
}

func checkInvariants(history audit.History, isEventual bool) error {
	var errs []error
	for _, invariant := range invariants {
		if invariant.isEventual != isEventual {
			continue
		}
		if err := invariant.check(history); err != nil {
			errs = append(errs, fmt.Errorf("invariant %q: %w", invariant.name, err))
		}
	}
	return errors.Join(errs...)
}

// auditCluster checks the invariants after the last fault. If err is not nil, an action has failed and may have
// left its fault in effect, so the eventual invariants are not checked.
func (e *environment) auditCluster(err error) {
	if err == nil {
		err = e.waitForConvergence()
	}
	// A device that only the scheduler's memory holds, and a missed activation, show as a pending pod that fits.
	for _, step := range []func() error{e.fillCluster, e.deleteHalfOfWorkloads} {
		if err == nil {
			e.Must(step())
			err = e.waitForConvergence()
		}
	}
	history := e.getHistory()
	e.recordFailure(errors.Join(err, checkInvariants(history, false)))
	e.T.Logf("%d writes, %d workloads, %d scheduler processes, evictions by reason: %v",
		len(history.Changes), e.workloadCount, len(e.listReplicas()), history.CountEvictions())
	if e.joinFailures() != nil {
		e.T.Fail()
	}
}

// fillCluster submits more pods than there are GPUs. Nothing deletes them.
func (e *environment) fillCluster() error {
	w := e.newWorkload("fill", "")
	w.addPods(34, fleet.WithResource(fleet.NVIDIAResource, 1))
	w.persistentObjects, w.objects = w.objects, nil
	return e.createWorkload(e.T.Context(), w)
}

func (e *environment) deleteHalfOfWorkloads() error {
	return e.deleteExcessWorkloads(e.T.Context(), rand.New(rand.NewPCG(e.seed, 0)), maxWorkloadCount/2)
}

// waitForConvergence waits until the cluster is at rest and the eventual invariants hold.
func (e *environment) waitForConvergence() error {
	e.logAction("wait for convergence")
	deadline := time.Now().Add(convergenceTimeout)
	for {
		sleepFor(e.T.Context(), idlePeriod/2)
		history := e.getHistory()
		err := errors.Join(checkAtRest(history), checkInvariants(history, true))
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// checkAtRest returns an error if a pod is terminating, or changed within idlePeriod.
func checkAtRest(history audit.History) error {
	for _, change := range slices.Backward(history.Changes) {
		if time.Since(change.Time) > idlePeriod {
			break
		}
		if pod, isPod := change.Object.(*v1.Pod); isPod {
			return fmt.Errorf("the cluster is not at rest: pod %s changed at revision %d", pod.Name, change.Revision)
		}
	}
	return atLastRevision(func(state audit.State) error {
		for _, pod := range state.Pods {
			if pod.DeletionTimestamp != nil && pod.Status.Phase == v1.PodRunning {
				return fmt.Errorf("the cluster is not at rest: pod %s is terminating", pod.Name)
			}
		}
		return nil
	})(history)
}
