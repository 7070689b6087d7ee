package scheduler

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/queuesort"
	"k8s.io/kubernetes/pkg/scheduler/metrics"

	"gpusched.io/gpusched/internal/fleet"
)

// The clock is simulated, and each cycle takes 10 ms.
func TestPodsOvertakeTheMembersOfALargeGang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const memberCount, otherCount = 200, 50
		sched, interruptPop := newSchedulerWithQueue(t)
		var members []string
		for i := range memberCount + otherCount {
			name := fmt.Sprint("other-", i-memberCount)
			if i < memberCount {
				name = fmt.Sprint("member-", i)
				members = append(members, name)
			}
			addPod(t, sched, fleet.Pod(name))
		}
		isMember := func(name string) bool { return strings.HasPrefix(name, "member") }
		isDeferrable := func(pod *v1.Pod) bool { return isMember(pod.Name) }
		(&interleaver{isDeferrable: isDeferrable, sliceStart: time.Now()}).install(sched, interruptPop)
		var order []string
		for range memberCount + otherCount {
			order = append(order, popPod(t, sched).Pod.Name)
			time.Sleep(10 * time.Millisecond)
		}
		// A slice has 21 cycles.
		for name, want := range map[string]int{"other-0": 21, "member-21": 42, "other-21": 63, "other-49": 112} {
			if got := slices.Index(order, name); got != want {
				t.Errorf("%s has cycle %d, want %d", name, got, want)
			}
		}
		got := slices.DeleteFunc(order, func(name string) bool { return !isMember(name) })
		if !slices.Equal(got, members) {
			t.Errorf("got members %v, want each once and in order", got)
		}
	})
}

// The clock is simulated. Each of 500 pods in namespace "costly" fails after attemptTime, and one more pod follows.
func TestPodsOvertakeANamespaceThatIsOverItsBudget(t *testing.T) {
	const costlyCount = 500
	for name, c := range map[string]struct {
		attemptTime time.Duration
		namespace   string
		priority    int32
		overtakes   bool
	}{
		"other namespace":   {attemptTime: 10 * time.Millisecond, namespace: "other", overtakes: true},
		"same namespace":    {attemptTime: 10 * time.Millisecond, namespace: "costly"},
		"lower priority":    {attemptTime: 10 * time.Millisecond, namespace: "other", priority: -1},
		"ordinary attempts": {attemptTime: freeAttemptTime, namespace: "other"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sched, interruptPop := newSchedulerWithQueue(t)
				for i := range costlyCount + 1 {
					pod := fleet.Pod(fmt.Sprint(i))
					if pod.Namespace = "costly"; i == costlyCount {
						pod.Namespace, pod.Spec.Priority = c.namespace, &c.priority
					}
					addPod(t, sched, pod)
				}
				sched.SchedulePod = func(
					context.Context, framework.Framework, fwk.CycleState, *framework.QueuedPodInfo,
				) (scheduler.ScheduleResult, error) {
					time.Sleep(c.attemptTime)
					return scheduler.ScheduleResult{}, scheduler.ErrNoNodesAvailable
				}
				useNamespaceBudgets(sched, interruptPop, func(*v1.Pod) bool { return false })
				start := time.Now()
				for cycle := range costlyCount + 1 {
					queued := popPod(t, sched)
					if queued.Pod.Name == fmt.Sprint(costlyCount) {
						if c.overtakes && time.Since(start) > 2*timeSlice || !c.overtakes && cycle != costlyCount {
							t.Errorf("the last pod has cycle %d, after %s", cycle, time.Since(start))
						}
					}
					_, _ = sched.SchedulePod(t.Context(), nil, nil, queued)
				}
			})
		})
	}
}

// Upstream's queue discards a pod that is popped between its requeueing and the end of its attempt.
func TestRequeuedPodIsNeverDiscarded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sched, interruptPop := newSchedulerWithQueue(t)
		for range 2 {
			(&interleaver{isDeferrable: func(*v1.Pod) bool { return true }}).install(sched, interruptPop)
		}
		pods, pod := sched.SchedulingQueue, fleet.Pod("deferred")
		pods.Add(t.Context(), pod)
		for cycle := range 2000 {
			queued := popPod(t, sched)
			time.Sleep(timeSlice / 2)
			pods.Activate(klog.Background(), map[string]*v1.Pod{pod.Name: pod})
			queued.UnschedulablePlugins = sets.New("plugin")
			if err := pods.AddUnschedulablePodIfNotPresent(klog.Background(), queued, 0); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			if pending, _ := pods.PendingPods(); !slices.Contains(pending, pod) {
				t.Fatalf("the pod left the queue between cycle %d and the next", cycle)
			}
		}
	})
}

func newSchedulerWithQueue(t *testing.T) (sched *scheduler.Scheduler, interruptPop func()) {
	metrics.Register()
	pods := queue.NewPriorityQueue((&queuesort.PrioritySort{}).Less, informers.NewSharedInformerFactory(nil, 0),
		queue.WithMetricsRecorder(metrics.NewMetricsAsyncRecorder(1, time.Minute, t.Context().Done())))
	sched = &scheduler.Scheduler{SchedulingQueue: pods, NextEntity: pods.Pop}
	// The recorder notices the end of the test only after its interval.
	t.Cleanup(func() { time.Sleep(time.Minute) })
	return sched, makePopInterruptible(t.Context(), sched)
}

// addPod advances the clock, because the queue orders pods of one priority by their time of arrival.
func addPod(t *testing.T, sched *scheduler.Scheduler, pod *v1.Pod) {
	sched.SchedulingQueue.Add(t.Context(), pod)
	time.Sleep(time.Microsecond)
}

func popPod(t *testing.T, sched *scheduler.Scheduler) *framework.QueuedPodInfo {
	t.Helper()
	for {
		entity, err := sched.NextEntity(klog.Background())
		if err != nil {
			t.Fatal(err)
		} else if entity != nil {
			return entity.(*framework.QueuedPodInfo)
		}
	}
}
