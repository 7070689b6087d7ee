package scheduler

import (
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// quietQueue keeps events about bound pods from the pods that only the inventory can wake.
// Upstream weighs each such event against every waiting pod, which for thousands takes milliseconds.
type quietQueue struct {
	queue.SchedulingQueue

	// mutex is never held while calling the queue, which calls back under its own lock.
	mutex sync.Mutex
	// deaf holds the waiting pods that the GPU plugin alone refused.
	deaf sets.Set[types.UID]
}

func useQuietQueue(sched *scheduler.Scheduler) {
	q, next := &quietQueue{SchedulingQueue: sched.SchedulingQueue, deaf: sets.New[types.UID]()}, sched.NextEntity
	sched.SchedulingQueue = q
	sched.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		entity, err := next(logger)
		if queued, isPod := entity.(*framework.QueuedPodInfo); isPod && queued.Pod != nil {
			q.setDeaf(queued.Pod, false)
		}
		return entity, err
	}
}

func (q *quietQueue) setDeaf(pod *v1.Pod, deaf bool) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if deaf {
		q.deaf.Insert(pod.UID)
	} else {
		q.deaf.Delete(pod.UID)
	}
}

func (q *quietQueue) listens(pod *v1.Pod) bool {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	return !q.deaf.Has(pod.UID)
}

func (q *quietQueue) AddUnschedulablePodIfNotPresent(logger klog.Logger, refused *framework.QueuedPodInfo, cycle int64) error {
	if refused.UnschedulablePlugins == nil {
		// A FitError may name no plugin, and the queue inserts into this set when PreEnqueue rejects the pod.
		refused.UnschedulablePlugins = sets.New[string]()
	}
	refusers := refused.UnschedulablePlugins
	// Upstream's gang plugin gates a group's members until other pods appear.
	q.setDeaf(refused.Pod, len(refusers) == 1 && refusers.Has(gpu.Name) && len(refused.PendingPlugins) == 0 && refused.Pod.Spec.SchedulingGroup == nil)
	return q.SchedulingQueue.AddUnschedulablePodIfNotPresent(logger, refused, cycle)
}

func (q *quietQueue) Delete(logger klog.Logger, pod *v1.Pod) {
	q.SchedulingQueue.Delete(logger, pod)
	q.setDeaf(pod, false)
}

func (q *quietQueue) MoveAllToActiveOrBackoffQueue(logger klog.Logger, event fwk.ClusterEvent, before, after any, concerns queue.PreEnqueueCheck) {
	if event.Resource == fwk.AssignedPod && concerns == nil {
		concerns = q.listens
	}
	q.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, event, before, after, concerns)
}
