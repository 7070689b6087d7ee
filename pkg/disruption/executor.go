// Package disruption evicts bound pods. No other package of the scheduler deletes a pod.
package disruption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/inventory/live"
)

const (
	// evictionTimeout bounds the API calls for one set of victims.
	evictionTimeout = time.Minute
	// maxParallelCalls bounds the concurrent API calls for one set of victims.
	maxParallelCalls = 16
	// bindingPollInterval is how often a victim whose binding cycle cannot be cancelled is checked.
	bindingPollInterval = 5 * time.Millisecond
)

// deletionBackoff retries for about 13 s, because giving up can leave a gang partly evicted.
var deletionBackoff = wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Jitter: 0.1, Steps: 9}

// Beneficiary is the pod or gang on whose behalf pods are evicted.
type Beneficiary struct {
	// Name is "pod NAMESPACE/NAME" or "gang NAMESPACE/NAME".
	Name string
	// Pod is the pod, or one member of the gang. It is nil for reason GangIncomplete.
	Pod *v1.Pod
}

// Executor evicts pods for one scheduling profile.
type Executor struct {
	fleet  *live.Fleet
	handle fwk.Handle
	pods   corelisters.PodLister
}

// NewExecutor must be called before the informers start.
func NewExecutor(fleet *live.Fleet, handle fwk.Handle) *Executor {
	return &Executor{fleet: fleet, handle: handle, pods: handle.SharedInformerFactory().Core().V1().Pods().Lister()}
}

// eviction is the removal of one set of victims.
type eviction struct {
	*Executor
	reason      Reason
	beneficiary Beneficiary
	// isStillNeeded, unless nil, is checked once more before the first deletion.
	isStillNeeded func() bool
}

var errNoLongerNeeded = errors.New("the eviction is no longer needed")

// EvictPods deletes the victims.
func (e *Executor) EvictPods(
	ctx context.Context, reason Reason, beneficiary Beneficiary, victims []inventory.Resident,
) error {
	e.fleet.SetEvicting(true, victims...)
	return (&eviction{Executor: e, reason: reason, beneficiary: beneficiary}).run(ctx, victims)
}

// run sets the DisruptionTarget condition of every victim, verifies the leadership, and deletes each victim with the
// resourceVersion of that write as a precondition. A later leader changes every pod that has the condition (see
// FenceEvictions), so a deletion that a stale leader sends late fails.
func (e *eviction) run(ctx context.Context, victims []inventory.Resident) error {
	callCtx, cancel := context.WithTimeout(ctx, evictionTimeout)
	defer cancel()
	// marked has an entry for each victim that may have the condition and is not deleted yet.
	marked := make([]*v1.Pod, len(victims))
	var err error
	if e.beneficiary.Pod != nil {
		// Otherwise another scheduler could take what the first victim frees.
		err = e.fleet.WaitForGuard(callCtx, e.beneficiary.Pod, false)
	}
	if err == nil {
		err = forEachIndex(len(victims), func(i int) (err error) {
			if marked[i], err = e.markVictim(callCtx, victims[i]); err != nil {
				marked[i] = victims[i].Pod
			}
			return err
		})
	}
	if err == nil {
		err = e.fleet.Writer.VerifyLeadership(callCtx)
	}
	if err == nil && e.isStillNeeded != nil && !e.isStillNeeded() {
		err = errNoLongerNeeded
	}
	if err == nil {
		err = forEachIndex(len(victims), func(i int) error {
			if marked[i] == nil {
				return nil
			}
			err := e.deleteVictim(callCtx, marked[i])
			if err == nil {
				marked[i] = nil
			}
			return err
		})
	}
	if err != nil {
		e.fleet.SetEvicting(false, victims...)
		err = errors.Join(err, e.unmarkVictims(ctx, slices.DeleteFunc(marked, func(pod *v1.Pod) bool { return pod == nil })))
	}
	return err
}

// markVictim sets the condition, and returns the written pod. It returns nil if the victim needs no deletion.
func (e *eviction) markVictim(ctx context.Context, victim inventory.Resident) (*v1.Pod, error) {
	isBound, err := e.cancelOrWaitForBinding(ctx, victim)
	if !isBound {
		return nil, err
	}
	return e.setCondition(ctx, victim.Pod)
}

// cancelOrWaitForBinding returns true if the victim is bound. A victim that is only reserved is never deleted: it
// returns to the queue, unless its Binding is already under way.
func (e *eviction) cancelOrWaitForBinding(ctx context.Context, victim inventory.Resident) (isBound bool, err error) {
	uid, message := victim.Pod.UID, "preempted by "+e.beneficiary.Name
	err = wait.PollUntilContextCancel(ctx, bindingPollInterval, true, func(context.Context) (bool, error) {
		pod, getErr := e.pods.Pods(victim.Pod.Namespace).Get(victim.Pod.Name)
		if isGone := getErr != nil || pod.UID != uid; isGone || pod.Spec.NodeName != "" {
			isBound = !isGone && pod.Spec.NodeName == victim.Node
			return true, nil
		}
		if waiting := e.handle.GetWaitingPod(uid); waiting != nil && waiting.Preempt(string(e.reason), message) {
			return true, nil
		}
		if binding := e.handle.GetPodInPreBind(uid); binding != nil && binding.CancelPod(message) {
			return true, nil
		}
		return !e.fleet.IsEvicting(uid), nil
	})
	return isBound, err
}

// setCondition returns nil if the pod is gone or terminating.
func (e *eviction) setCondition(ctx context.Context, pod *v1.Pod) (*v1.Pod, error) {
	message := e.handle.ProfileName() + messageSeparator + e.reason.describe(e.beneficiary)
	marked, err := patchCondition(ctx, e.handle.ClientSet(), pod, "", v1.PodCondition{
		Status: v1.ConditionTrue, Reason: e.reason.conditionReason(), Message: message,
	})
	if marked == nil || marked.DeletionTimestamp != nil {
		return nil, err
	}
	return marked, nil
}

// deleteVictim deletes a pod that has the condition. Each retry repeats all three steps of run for this pod.
func (e *eviction) deleteVictim(ctx context.Context, marked *v1.Pod) error {
	pods, isRetry := e.handle.ClientSet().CoreV1().Pods(marked.Namespace), false
	// mayBeDeleted is true if a deletion was sent whose outcome is unknown.
	victim, mayBeDeleted := marked, false
	isRetriable := func(err error) bool { return ctx.Err() == nil && !apierrors.IsForbidden(err) }
	err := retry.OnError(deletionBackoff, isRetriable, func() (err error) {
		if isRetry {
			if marked, err = e.setCondition(ctx, victim); marked == nil {
				return err
			}
			if err := e.fleet.Writer.VerifyLeadership(ctx); err != nil {
				return err
			}
		}
		isRetry = true
		preconditions := &metav1.Preconditions{UID: &marked.UID, ResourceVersion: &marked.ResourceVersion}
		err = pods.Delete(ctx, marked.Name, metav1.DeleteOptions{Preconditions: preconditions})
		mayBeDeleted = mayBeDeleted || !apierrors.IsConflict(err) && !apierrors.IsNotFound(err)
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("delete pod %s: %w", klog.KObj(victim), err)
	}
	if mayBeDeleted {
		e.report(ctx, victim)
	}
	return nil
}

func (e *eviction) unmarkVictims(ctx context.Context, marked []*v1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, evictionTimeout)
	defer cancel()
	isRetriable := func(error) bool { return ctx.Err() == nil }
	return retry.OnError(deletionBackoff, isRetriable, func() error { return clearConditions(ctx, e.handle.ClientSet(), marked) })
}

// forEachIndex calls work for each index below count, in parallel, and returns the first error.
func forEachIndex(count int, work func(index int) error) error {
	var group errgroup.Group
	group.SetLimit(maxParallelCalls)
	for i := range count {
		group.Go(func() error { return work(i) })
	}
	return group.Wait()
}
