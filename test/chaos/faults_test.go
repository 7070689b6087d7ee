package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
)

// The faults of one table run one at a time, and the tables run concurrently.
var (
	controlPlaneFaults = []action{
		{"kill the leader", (*environment).killLeader},
		{"stop the leader", (*environment).stopLeader},
		{"block the webhooks", (*environment).blockWebhooks},
		{"pause the leader", (*environment).pauseLeader},
		{"restart the API server", (*environment).restartAPIServer},
	}
	nodeFaults = []action{
		{"drain a node", (*environment).drainNode},
		{"delete a node", (*environment).deleteNode},
	}
	workloadFaults = []action{
		{"delete a pod", (*environment).deleteRandomPod},
		{"delete a pod during its scheduling", (*environment).deleteSchedulingPod},
		{"finish a pod", (*environment).finishPod},
		{"delay a pod's termination", (*environment).delayTermination},
		{"scale a Deployment", (*environment).scaleDeployment},
	}
)

// nodeFaultDuration is the longest that a node is cordoned or absent.
const nodeFaultDuration = 3 * scheduleTimeoutSeconds * time.Second

// injectDuringBurst frees GPUs, submits pods for them, and calls inject while the leader writes their
// allocations and Bindings.
func (e *environment) injectDuringBurst(ctx context.Context, random *rand.Rand, inject func() error) error {
	if err := e.deleteExcessWorkloads(ctx, random, maxWorkloadCount/2); err != nil {
		return err
	}
	burst := e.newWorkload("burst", pickOne(random, priorityClasses...))
	const gangSize = 4
	burst.addPods(gangSize, burst.addPodGroup(gangSize, ""), pickGPURequest(random))
	burst.addPods(4, fleet.WithTemplate("one-gpu"))
	burst.addPods(4, fleet.WithResource(fleet.NVIDIAResource, 1))
	burst.addPods(4, fleet.WithTemplate("one-gpu"), withStockScheduler)
	created := make(chan error)
	go func() { created <- e.createWorkload(ctx, burst) }()

	writeCount := 1 + random.IntN(10)
	waitCtx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	err := e.recorder.WaitForChange(waitCtx, func(change audit.Change) bool {
		if isSchedulingWrite(change) {
			writeCount--
		}
		return writeCount == 0
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = nil
	}
	endOutage := e.outages.begin(time.Now())
	defer endOutage()
	injectErr := inject()
	return cmp.Or(errors.Join(err, <-created, e.waitForScheduling(ctx)), injectErr)
}

// waitForScheduling waits until a new pod is bound, which shows that the leader's pod cache is current.
// After an outage, informers back off for up to a minute.
func (e *environment) waitForScheduling(ctx context.Context) error {
	probe := fleet.Pod(e.newWorkload("probe", "").name)
	if err := retryUntilSuccess(ctx, func() error { return e.Apply(ctx, probe) }); err != nil {
		return err
	}
	err := retryUntilSuccess(ctx, func() error {
		pod, err := e.Client.CoreV1().Pods(probe.Namespace).Get(ctx, probe.Name, metav1.GetOptions{})
		if err == nil && pod.Spec.NodeName == "" {
			return fmt.Errorf("pod %s, which requests no GPU, is pending", probe.Name)
		}
		return ignoreError(err, apierrors.IsNotFound)
	})
	e.logAction("the leader schedules pods")
	return errors.Join(err, e.deletePod(ctx, probe, 0))
}

// isSchedulingWrite matches a Binding, and a write that leaves a claim allocated.
func isSchedulingWrite(change audit.Change) bool {
	switch o := change.Object.(type) {
	case *v1.Pod:
		return o.Spec.NodeName != "" && o.Status.Phase == v1.PodPending
	case *resourceapi.ResourceClaim:
		return o.Status.Allocation != nil
	}
	return false
}

func (e *environment) killLeader(ctx context.Context, random *rand.Rand) error {
	return e.endLeader(ctx, random, "SIGKILL", (*sandbox.Process).Kill)
}

func (e *environment) stopLeader(ctx context.Context, random *rand.Rand) error {
	return e.endLeader(ctx, random, "SIGTERM", (*sandbox.Process).Stop)
}

func (e *environment) endLeader(
	ctx context.Context, random *rand.Rand, signalName string, end func(*sandbox.Process) error,
) error {
	leader, err := e.waitForLeader(ctx, nil)
	if err != nil {
		return err
	}
	return e.injectDuringBurst(ctx, random, func() error {
		e.logAction("%s %s", signalName, leader.name)
		leader.isKilled.Store(true)
		if err := end(leader.Process); err != nil {
			return err
		}
		_, err := e.waitForLeader(ctx, leader)
		return err
	})
}

// blockWebhooks keeps the API server from the webhooks until the leader has removed the guard.
func (e *environment) blockWebhooks(ctx context.Context, random *rand.Rand) error {
	if _, err := e.waitForLeader(ctx, nil); err != nil {
		return err
	}
	setBlocked := func(isBlocked bool) error {
		e.logAction("set the webhooks blocked: %t", isBlocked)
		err := retryUntilSuccess(ctx, func() error { return e.SetWebhooksBlocked(isBlocked) })
		return errors.Join(err, retryUntilSuccess(ctx, func() error {
			api := e.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
			configuration, err := api.Get(ctx, sandbox.InstallName, metav1.GetOptions{})
			// The probe's entry stays.
			if err == nil && (len(configuration.Webhooks) <= 1) != isBlocked {
				return fmt.Errorf("%d webhooks are registered", len(configuration.Webhooks))
			}
			return err
		}))
	}
	return e.injectDuringBurst(ctx, random, func() error {
		err := setBlocked(true)
		sleepUpTo(ctx, random, 3*time.Second)
		return errors.Join(err, setBlocked(false))
	})
}

// pauseLeader resumes the leader once the standby has scheduled pods, so that it acts on stale caches.
func (e *environment) pauseLeader(ctx context.Context, random *rand.Rand) error {
	leader, err := e.waitForLeader(ctx, nil)
	if err != nil {
		return err
	}
	return e.injectDuringBurst(ctx, random, func() error {
		e.logAction("SIGSTOP %s", leader.name)
		leader.wasPaused.Store(true)
		if err := leader.Pause(); errors.Is(err, os.ErrProcessDone) {
			return errNoTarget
		} else if err != nil {
			return err
		}
		_, err := e.waitForLeader(ctx, leader)
		sleepUpTo(ctx, random, 2*time.Second)
		e.logAction("SIGCONT %s", leader.name)
		return errors.Join(err, leader.Resume())
	})
}

func (e *environment) restartAPIServer(ctx context.Context, random *rand.Rand) error {
	if _, err := e.waitForLeader(ctx, nil); err != nil {
		return err
	}
	return e.injectDuringBurst(ctx, random, func() error {
		e.logAction("SIGKILL the API server")
		endOutage := e.apiServerOutages.begin(time.Now())
		defer endOutage()
		if err := e.StopAPIServer(); err != nil {
			return err
		}
		// The leader usually keeps its lease through the shorter outage, and loses it in the longer one.
		sleepFor(ctx, pickOne(random, 0, 0, renewDeadline))
		if err := e.startAPIServerWithRetries(ctx); err != nil {
			return err
		}
		e.logAction("the API server is ready")
		if _, err := e.waitForLeader(ctx, nil); err != nil {
			return err
		}
		return e.restartStockScheduler()
	})
}

// restartStockScheduler ends the backoff of its watches. It would otherwise allocate from a cache that is up to a
// minute old, which only a guard can stop, and the next fault may remove the guard.
func (e *environment) restartStockScheduler() (err error) {
	if err = e.stock.Kill(); err == nil {
		e.stock, err = e.StartStockScheduler(fleet.AlphaGates)
	}
	return err
}

// startAPIServerWithRetries restarts an API server that exits during its start, as a kubelet would. On an
// overloaded machine, its post-start hooks time out.
func (e *environment) startAPIServerWithRetries(ctx context.Context) (err error) {
	const maxAttemptCount = 3
	for range maxAttemptCount {
		if err = e.StartAPIServer(ctx); err == nil || e.APIServer().IsRunning() {
			break
		}
		// Wait keeps Cluster.Stop from reporting the exit.
		e.logAction("the API server exited during its start: %v", e.APIServer().Wait(ctx))
	}
	return err
}

func (e *environment) drainNode(ctx context.Context, random *rand.Rand) error {
	name := pickOne(random, machines...).Node.Name
	setUnschedulable := func(unschedulable bool) error {
		e.logAction("set spec.unschedulable of node %s to %t", name, unschedulable)
		patch := fmt.Appendf(nil, `{"spec": {"unschedulable": %t}}`, unschedulable)
		return retryUntilSuccess(ctx, func() error {
			_, err := e.Client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
	}
	if err := setUnschedulable(true); err != nil {
		return err
	}
	for _, pod := range e.listPodsOnNode(name) {
		e.logAction("evict pod %s", pod.Name)
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
		err := retryWhileExists(ctx, func() error { return e.Client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, eviction) })
		if err != nil {
			return err
		}
	}
	sleepUpTo(ctx, random, nodeFaultDuration)
	return setUnschedulable(false)
}

// deleteNode removes a node and its slices, force-deletes its pods as the pod garbage collector would,
// and registers it again.
func (e *environment) deleteNode(ctx context.Context, random *rand.Rand) error {
	machine := pickOne(random, machines...)
	e.logAction("delete node %s", machine.Node.Name)
	err := retryWhileExists(ctx, func() error { return e.Remove(ctx, machine.Node) })
	for _, slice := range machine.Slices {
		err = errors.Join(err, retryWhileExists(ctx, func() error { return e.Remove(ctx, slice) }))
	}
	sleepUpTo(ctx, random, time.Second)
	for _, pod := range e.listPodsOnNode(machine.Node.Name) {
		err = errors.Join(err, e.deletePod(ctx, pod, 0))
	}
	sleepUpTo(ctx, random, nodeFaultDuration)
	e.logAction("create node %s", machine.Node.Name)
	// Server-side apply would drop the node's status.
	err = errors.Join(err, retryUntilSuccess(ctx, func() error {
		_, err := e.Client.CoreV1().Nodes().Create(ctx, machine.Node, metav1.CreateOptions{})
		return ignoreError(err, apierrors.IsAlreadyExists)
	}))
	for _, slice := range machine.Slices {
		err = errors.Join(err, retryUntilSuccess(ctx, func() error { return e.Apply(ctx, slice) }))
	}
	return err
}

func (e *environment) listPodsOnNode(name string) []*v1.Pod {
	pods := slices.Clone(e.recorder.State().Pods)
	return slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return pod.Spec.NodeName != name })
}

func (e *environment) deletePod(ctx context.Context, pod *v1.Pod, gracePeriodSeconds int64) error {
	e.logAction("delete pod %s with a grace period of %d s", pod.Name, gracePeriodSeconds)
	return retryWhileExists(ctx, func() error {
		return e.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(gracePeriodSeconds))
	})
}

func (e *environment) deleteRandomPod(ctx context.Context, random *rand.Rand) error {
	pod, err := pickMatching(random, e.recorder.State().Pods, func(pod *v1.Pod) bool {
		return pod.DeletionTimestamp == nil && pod.Labels[workloadLabel] != ""
	})
	if err != nil {
		return err
	}
	return e.deletePod(ctx, pod, pickOne[int64](random, 0, 30))
}

// deleteSchedulingPod deletes a pod within milliseconds of a write to it or to one of its workload's objects.
func (e *environment) deleteSchedulingPod(ctx context.Context, random *rand.Rand) error {
	waitCtx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var workloadID string
	changeCount := 1 + random.IntN(12)
	err := e.recorder.WaitForChange(waitCtx, func(change audit.Change) bool {
		if pod, isPod := change.Object.(*v1.Pod); isPod && isPending(pod) || isSchedulingWrite(change) {
			workloadID = getWorkloadID(change.Object.GetName())
			changeCount--
		}
		return changeCount == 0
	})
	if err != nil {
		return errNoTarget
	}
	pod, err := pickMatching(random, e.recorder.State().Pods, func(pod *v1.Pod) bool {
		return getWorkloadID(pod.Name) == workloadID && pod.Status.Phase == v1.PodPending &&
			pod.Labels[workloadLabel] != ""
	})
	if err != nil {
		return err
	}
	sleepUpTo(ctx, random, 10*time.Millisecond)
	return e.deletePod(ctx, pod, 0)
}

func (e *environment) finishPod(ctx context.Context, random *rand.Rand) error {
	pod, err := pickMatching(random, e.recorder.State().Pods, func(pod *v1.Pod) bool {
		owner := metav1.GetControllerOfNoCopy(pod)
		return isRunning(pod) && (owner == nil || owner.Kind == "Job")
	})
	if err != nil {
		return err
	}
	phase := pickOne(random, v1.PodSucceeded, v1.PodFailed)
	e.logAction("set the phase of pod %s to %s", pod.Name, phase)
	patch := fmt.Appendf(nil, `{"status": {"phase": %q}}`, phase)
	return retryWhileExists(ctx, func() error {
		_, err := e.Client.CoreV1().Pods(pod.Namespace).
			Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	})
}

// delayTermination makes the pods of one node slow to terminate for a few seconds.
func (e *environment) delayTermination(_ context.Context, random *rand.Rand) error {
	pod, err := pickMatching(random, e.recorder.State().Pods, isRunning)
	if err != nil {
		return err
	}
	duration := time.Duration(1+random.IntN(5)) * time.Second
	e.logAction("delay terminations on node %s for %s", pod.Spec.NodeName, duration)
	for _, pod := range e.listPodsOnNode(pod.Spec.NodeName) {
		time.AfterFunc(duration, e.Kubelet.HoldTermination(pod.Namespace, pod.Name))
	}
	return nil
}

// scaleDeployment also takes a gang below its minMember, and back above it.
func (e *environment) scaleDeployment(ctx context.Context, random *rand.Rand) error {
	e.mutex.Lock()
	w, err := pickMatching(random, e.workloads, func(w *workload) bool { return w.replicaCount > 0 })
	e.mutex.Unlock()
	if err != nil {
		return err
	}
	for _, replicaCount := range []int{1 + random.IntN(w.replicaCount), w.replicaCount + random.IntN(3)} {
		sleepUpTo(ctx, random, time.Second)
		e.logAction("scale %s to %d", w.name, replicaCount)
		patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicaCount)
		err = errors.Join(err, retryWhileExists(ctx, func() error {
			_, err := e.Client.AppsV1().Deployments(w.namespace).
				Patch(ctx, w.name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		}))
	}
	return err
}

func isPending(pod *v1.Pod) bool { return pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil }

func isRunning(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodRunning && pod.DeletionTimestamp == nil
}
