package scheduler

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/util"
)

const (
	refusalsInFlight = 16
	// podBytesPerSlot makes the write to a large pod take several slots. The API server's cost grows with the
	// pod's size, and Bindings must not queue behind it.
	podBytesPerSlot = 4 << 10
	// maxQueuedRefusals lets attempts go on while the API server is slow to patch, as it is for very large pods.
	maxQueuedRefusals = 4096
)

// refusalWriter writes the status of refused pods in the background. Upstream
// writes it between two attempts, so that every refusal holds up the whole queue.
type refusalWriter struct {
	// APICacher is nil: handling a failure takes only PatchPodStatus.
	fwk.APICacher
	// lifetime outlasts the attempt.
	lifetime context.Context
	client   kubernetes.Interface
	writes   errgroup.Group
	// Writes that change a nomination have slots of their own, so that they never wait behind mere messages.
	messageSlots, nominationSlots *semaphore.Weighted
	// underWay maps a pod's name to its *statusWrite.
	underWay sync.Map
}

// statusWrite is a write that is queued or in flight.
type statusWrite struct {
	// skip drops the write if it is still queued and changes no nomination.
	skip context.CancelFunc
	// ended is closed when the write has ended or was dropped.
	ended chan struct{}
}

func newRefusalWriter(ctx context.Context, client kubernetes.Interface) *refusalWriter {
	w := &refusalWriter{lifetime: ctx, client: client}
	w.messageSlots, w.nominationSlots = semaphore.NewWeighted(refusalsInFlight), semaphore.NewWeighted(refusalsInFlight)
	w.writes.SetLimit(maxQueuedRefusals)
	return w
}

type profileWithWriter struct {
	framework.Framework
	writer *refusalWriter
}

func (p profileWithWriter) APICacher() fwk.APICacher { return p.writer }

func writeRefusalsInBackground(ctx context.Context, sched *scheduler.Scheduler, client kubernetes.Interface) {
	w := newRefusalWriter(ctx, client)
	schedule, fail := sched.SchedulePod, sched.FailureHandler
	sched.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, queued *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		// Otherwise an old refusal could land on a pod that is bound.
		w.await(queued.Pod)
		return schedule(ctx, profile, state, queued)
	}
	sched.FailureHandler = func(ctx context.Context, profile framework.Framework, queued *framework.QueuedPodInfo, status *fwk.Status, nominating *fwk.NominatingInfo, start time.Time) {
		fail(ctx, profileWithWriter{profile, w}, queued, status, nominating, start)
	}
}

// await ends the pod's earlier write. A queued message is dropped, since the next attempt replaces it.
func (w *refusalWriter) await(pod *v1.Pod) {
	if value, found := w.underWay.Load(cache.MetaObjectToName(pod)); found {
		write := value.(*statusWrite)
		write.skip()
		<-write.ended
	}
}

// PatchPodStatus blocks only while too many writes are queued. Its caller does not use the results.
func (w *refusalWriter) PatchPodStatus(pod *v1.Pod, conditions []*v1.PodCondition, nominating *fwk.NominatingInfo) (<-chan error, error) {
	name, before, after := cache.MetaObjectToName(pod), pod.Status.DeepCopy(), pod.Status.DeepCopy()
	for _, condition := range conditions {
		condition.Message = truncateMessage(condition.Message)
		podutil.UpdatePodCondition(after, condition)
	}
	if nominating.Mode() == fwk.ModeOverride {
		after.NominatedNodeName = nominating.NominatedNodeName
	}
	queued, skip := context.WithCancel(w.lifetime)
	write, slots := &statusWrite{skip: skip, ended: make(chan struct{})}, w.messageSlots
	if after.NominatedNodeName != before.NominatedNodeName {
		queued, slots = w.lifetime, w.nominationSlots
	}
	slotCount := int64(min(1+pod.Size()/podBytesPerSlot, refusalsInFlight))
	w.await(pod)
	w.underWay.Store(name, write)
	w.writes.Go(func() error {
		if slots.Acquire(queued, slotCount) == nil {
			if err := util.PatchPodStatus(w.lifetime, w.client, name.Name, name.Namespace, before, after); err != nil {
				klog.FromContext(w.lifetime).Error(err, "Could not record why the pod is pending", "pod", name)
			}
			slots.Release(slotCount)
		}
		skip()
		w.underWay.CompareAndDelete(name, write)
		close(write.ended)
		return nil
	})
	return nil, nil
}
