package scheduler

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler"
	internalcache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gpusched.io/gpusched/pkg/plugins/gpu"
	"gpusched.io/gpusched/pkg/plugins/spread"
	"gpusched.io/gpusched/pkg/spread/ledger"
)

// cycleWaitTimeout bounds the wait for a long cycle, such as a large gang's.
const cycleWaitTimeout = 2 * time.Second

// newNodeFilter asks the profiles' filters about pods that do not exist. No scheduling cycle may run meanwhile.
// Devices and nominations are left to the caller, which takes its candidate nodes from the inventory.
func newNodeFilter(ctx context.Context, sched *scheduler.Scheduler) ledger.NodeFilter {
	return func(pod *v1.Pod) func(string) bool {
		profile, state := sched.Profiles[pod.Spec.SchedulerName], framework.NewCycleState()
		if profile == nil {
			return func(string) bool { return false }
		}
		gpu.Rehearse(state)
		spread.Bypass(state)
		permitted, status, _ := profile.RunPreFilterPlugins(ctx, state, pod)
		return func(name string) bool {
			node, err := profile.SnapshotSharedLister().NodeInfos().Get(name)
			return err == nil && status.IsSuccess() && (permitted.AllNodes() || permitted.NodeNames.Has(name)) &&
				profile.RunFilterPlugins(ctx, state, pod, node).IsSuccess()
		}
	}
}

// shareFilters lets other goroutines run the filters between two scheduling cycles, on the scheduler's own snapshot.
// It must be the last wrapper of NextEntity.
func shareFilters(sched *scheduler.Scheduler) func(context.Context, func(ledger.NodeFilter)) {
	cycleLock, isInCycle, next := semaphore.NewWeighted(1), false, sched.NextEntity
	sched.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		if isInCycle {
			cycleLock.Release(1)
		}
		entity, err := next(logger)
		isInCycle = cycleLock.Acquire(context.Background(), 1) == nil
		return entity, err
	}
	var snapshot *internalcache.Snapshot
	for _, profile := range sched.Profiles {
		// The profiles share one.
		snapshot = profile.SnapshotSharedLister().(*internalcache.Snapshot)
	}
	return func(ctx context.Context, use func(ledger.NodeFilter)) {
		timeout := cycleWaitTimeout
		if deadline, hasDeadline := ctx.Deadline(); hasDeadline {
			// A webhook must still answer in time, or the pod may be created without its overriders.
			timeout = min(timeout, time.Until(deadline)/2)
		}
		bounded, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if cycleLock.Acquire(bounded, 1) == nil {
			defer cycleLock.Release(1)
			if sched.Cache.UpdateSnapshot(klog.FromContext(ctx), snapshot) == nil {
				use(newNodeFilter(ctx, sched))
				return
			}
		}
		use(nil)
	}
}
