package scheduler

import (
	"context"
	"math"
	"slices"
	"sort"
	"time"

	v1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

const (
	// timeSlice is how long the deferrable pods, and then the pods behind them, have the scheduling loop in turn.
	timeSlice = 200 * time.Millisecond
	// emptyQueueTimeout is the wait for a pod after which the queue counts as empty.
	emptyQueueTimeout = 2 * time.Millisecond
)

type nextEntityFunc = func(klog.Logger) (framework.QueuedEntityInfo, error)

// interleaver lets other pods overtake a sequence of pods whose cycles can add up to seconds.
type interleaver struct {
	// pop returns a nil entity after a call of interruptPop.
	pop          nextEntityFunc
	interruptPop func()
	isDeferrable func(*v1.Pod) bool
	// keepsPriorityOrder lets no pod overtake one of higher priority.
	// It is not needed if the deferrable pods have nominations.
	keepsPriorityOrder bool

	// deferred have left the queue and await their cycle. They are sorted by descending priority.
	deferred []*framework.QueuedPodInfo
	// sliceStart is when the current time slice began. isYielding says that it belongs to the other pods.
	sliceStart time.Time
	isYielding bool
}

// install wraps sched.NextEntity. interruptPop is the result of makePopInterruptible.
func (g *interleaver) install(sched *scheduler.Scheduler, interruptPop func()) {
	g.pop, g.interruptPop, sched.NextEntity = sched.NextEntity, interruptPop, g.nextEntity
}

func (g *interleaver) nextEntity(logger klog.Logger) (framework.QueuedEntityInfo, error) {
	if len(g.deferred) > 0 && g.isSliceOver() {
		g.startSlice(!g.isYielding)
	}
	for len(g.deferred) == 0 || g.isYielding {
		entity, err := g.popEntity(logger)
		if entity == nil && err == nil && len(g.deferred) > 0 {
			g.startSlice(false)
			break
		}
		queued, isPod := entity.(*framework.QueuedPodInfo)
		mustYield := isPod && queued != nil && queued.Pod != nil && g.mustYield(queued.Pod)
		if len(g.deferred) == 0 && (!mustYield || g.isSliceOver()) {
			// The cycle of another pod may make pods deferrable, and then counts towards their slice.
			g.startSlice(mustYield)
		}
		if !mustYield || !g.isYielding {
			return entity, err
		}
		g.deferred = slices.Insert(g.deferred, g.findInsertionIndex(queued.Pod), queued)
	}
	next := g.deferred[0]
	g.deferred[0], g.deferred = nil, g.deferred[1:]
	return next, nil
}

func (g *interleaver) mustYield(pod *v1.Pod) bool {
	return g.isDeferrable(pod) || g.keepsPriorityOrder && len(g.deferred) > 0 &&
		corehelpers.PodPriority(pod) < corehelpers.PodPriority(g.deferred[0].Pod)
}

func (g *interleaver) findInsertionIndex(pod *v1.Pod) int {
	return sort.Search(len(g.deferred), func(i int) bool {
		return corehelpers.PodPriority(g.deferred[i].Pod) < corehelpers.PodPriority(pod)
	})
}

func (g *interleaver) isSliceOver() bool { return time.Since(g.sliceStart) > timeSlice }

func (g *interleaver) startSlice(isYielding bool) {
	g.sliceStart, g.isYielding = time.Now(), isYielding
}

// popEntity blocks on an empty queue only if no pod is deferred.
func (g *interleaver) popEntity(logger klog.Logger) (framework.QueuedEntityInfo, error) {
	if len(g.deferred) > 0 {
		defer time.AfterFunc(emptyQueueTimeout, g.interruptPop).Stop()
	}
	return g.pop(logger)
}

// makePopInterruptible returns a function that makes a blocked or later call of sched.NextEntity return a nil entity.
// It must precede other wrappers of NextEntity.
//
// Upstream's queue has no non-blocking Pop, so the function enqueues a sentinel pod. Calling Pop from another
// goroutine is unsafe: the queue discards a requeued pod that is popped before its attempt has ended.
func makePopInterruptible(ctx context.Context, sched *scheduler.Scheduler) (interruptPop func()) {
	pods, next := sched.SchedulingQueue, sched.NextEntity
	// Without a namespace, the sentinel's key differs from that of every real pod.
	sentinel := &v1.Pod{Name: "sentinel", UID: "sentinel", Spec: v1.PodSpec{Priority: new(int32(math.MinInt32))}}
	for name := range sched.Profiles {
		// The queue logs an error for a pod of no profile.
		sentinel.Spec.SchedulerName = name
	}
	sched.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		entity, err := next(logger)
		if queued, isPod := entity.(*framework.QueuedPodInfo); isPod && queued != nil && queued.Pod == sentinel {
			pods.Done(sentinel.UID)
			return nil, nil
		}
		return entity, err
	}
	return func() { pods.Add(ctx, sentinel) }
}
