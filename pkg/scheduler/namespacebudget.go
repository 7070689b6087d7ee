package scheduler

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/lru"
)

const (
	// freeAttemptTime is the part of each failed attempt that is not counted. It covers an ordinary pod.
	freeAttemptTime = time.Millisecond
	// namespaceBudget is the time that a namespace's failed attempts may take, in a burst and per second.
	namespaceBudget = 100 * time.Millisecond
	maxBudgetCount  = 1024
)

// namespaceBudgets tracks the time that each namespace's failed attempts take from the scheduling loop.
type namespaceBudgets struct {
	// limiters maps a namespace to a *rate.Limiter whose tokens are microseconds.
	limiters *lru.Cache
}

func newNamespaceBudgets() namespaceBudgets { return namespaceBudgets{lru.New(maxBudgetCount)} }

// useNamespaceBudgets lets other pods overtake those of a namespace that is over its budget.
// The limits on one attempt cannot bound the delay behind any number of them.
func useNamespaceBudgets(sched *scheduler.Scheduler, interruptPop func(), isPlanned func(*v1.Pod) bool) {
	budgets, next := newNamespaceBudgets(), sched.SchedulePod
	sched.SchedulePod = func(
		ctx context.Context, profile framework.Framework, state fwk.CycleState, queued *framework.QueuedPodInfo,
	) (scheduler.ScheduleResult, error) {
		start := time.Now()
		result, err := next(ctx, profile, state, queued)
		if err != nil {
			budgets.recordFailedAttempt(queued.Pod.Namespace, time.Since(start))
		}
		return result, err
	}
	isDeferrable := func(pod *v1.Pod) bool { return budgets.isExceeded(pod.Namespace) && !isPlanned(pod) }
	(&interleaver{isDeferrable: isDeferrable, keepsPriorityOrder: true}).install(sched, interruptPop)
}

func (b namespaceBudgets) recordFailedAttempt(namespace string, duration time.Duration) {
	if duration <= freeAttemptTime {
		return
	}
	burst := int(namespaceBudget.Microseconds())
	value, found := b.limiters.Get(namespace)
	if !found {
		value = rate.NewLimiter(rate.Limit(burst), burst)
		b.limiters.Add(namespace, value)
	}
	// The deficit is capped, so the budget is positive again within two seconds of the last attempt.
	if limiter := value.(*rate.Limiter); limiter.Tokens() > -float64(burst) {
		limiter.ReserveN(time.Now(), min(int((duration-freeAttemptTime).Microseconds()), burst))
	}
}

func (b namespaceBudgets) isExceeded(namespace string) bool {
	value, found := b.limiters.Get(namespace)
	return found && value.(*rate.Limiter).Tokens() < 0
}
