package sandbox

import (
	"context"
	"slices"
	"sync"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// Commands that decide how a container ends, for Kubelet and for the real kubelet's test node alike.
// A container with any other command runs until SIGTERM kills it.
const (
	// CommandExit exits at once with status 0.
	CommandExit = "true"
	// CommandServe exits with status 0 on SIGTERM.
	CommandServe = "serve"
)

const (
	nodeNameIndex = "spec.nodeName"
	// maxRetryDelay bounds how long a pod waits for the next check of its claims.
	maxRetryDelay = time.Second
)

// GetExitCode returns the status with which a container that has command ends.
func GetExitCode(command []string) int32 {
	if slices.Contains(command, CommandExit) || slices.Contains(command, CommandServe) {
		return 0
	}
	return 128 + int32(syscall.SIGTERM)
}

// Kubelet stands in for the kubelets of all nodes, and runs no containers. It admits a bound pod or fails it, waits
// for its claims, and makes it Running and Ready. A terminating pod finishes, and is removed.
type Kubelet struct {
	client  kubernetes.Interface
	indexer cache.Indexer
	queue   workqueue.TypedRateLimitingInterface[cache.ObjectName]
	held    sync.Map // of cache.ObjectName

	admissionMutex sync.Mutex
	admitted       sets.Set[types.UID]

	cancel  context.CancelFunc
	running sync.WaitGroup
}

func startKubelet(client kubernetes.Interface) (*Kubelet, error) {
	indexers := cache.Indexers{nodeNameIndex: func(pod any) ([]string, error) {
		return []string{pod.(*v1.Pod).Spec.NodeName}, nil
	}}
	informer := coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, 0, indexers,
		func(options *metav1.ListOptions) { options.FieldSelector = "spec.nodeName!=" })
	rateLimiter := workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](time.Millisecond, maxRetryDelay)
	k := &Kubelet{
		client: client, indexer: informer.GetIndexer(), queue: workqueue.NewTypedRateLimitingQueue(rateLimiter),
		admitted: sets.New[types.UID](),
	}
	enqueue := func(pod any) { k.queue.Add(cache.MetaObjectToName(pod.(*v1.Pod))) }
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    enqueue,
		UpdateFunc: func(_, pod any) { enqueue(pod) },
		DeleteFunc: func(object any) {
			if pod, isPod := object.(*v1.Pod); isPod {
				k.admissionMutex.Lock()
				defer k.admissionMutex.Unlock()
				k.admitted.Delete(pod.UID)
			}
		},
	})
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(context.Background())
	k.cancel = cancel
	// Not waited for: an informer that is backing off from a stopped API server is slow to notice.
	go informer.RunWithContext(ctx)
	const workers = 8
	for range workers {
		k.running.Go(func() { k.work(ctx) })
	}
	return k, nil
}

// HoldTermination keeps a pod running after its deletion, as a slow shutdown would, until release is
// called. The pod need not exist yet.
func (k *Kubelet) HoldTermination(namespace, name string) (release func()) {
	pod := cache.NewObjectName(namespace, name)
	k.held.Store(pod, true)
	return func() {
		k.held.Delete(pod)
		k.queue.Add(pod)
	}
}

func (k *Kubelet) stop() {
	k.cancel()
	k.queue.ShutDown()
	k.running.Wait()
}

func (k *Kubelet) work(ctx context.Context) {
	for {
		name, shutDown := k.queue.Get()
		if shutDown {
			return
		}
		if err := k.advance(ctx, name); err != nil && !apierrors.IsNotFound(err) {
			k.queue.AddRateLimited(name)
		} else {
			k.queue.Forget(name)
		}
		k.queue.Done(name)
	}
}

// advance takes a pod one step through its life. The write's own event brings the next step.
func (k *Kubelet) advance(ctx context.Context, name cache.ObjectName) error {
	pod, err := corelisters.NewPodLister(k.indexer).Pods(name.Namespace).Get(name.Name)
	if err != nil {
		return err
	}
	_, held := k.held.Load(name)
	terminating := pod.DeletionTimestamp != nil
	exitsAtOnce := pod.Spec.RestartPolicy != v1.RestartPolicyAlways &&
		!slices.ContainsFunc(pod.Spec.Containers, func(c v1.Container) bool { return !slices.Contains(c.Command, CommandExit) })
	switch {
	case !terminating && pod.Status.Phase == v1.PodPending:
		return k.startPod(ctx, pod)
	case !isFinished(pod) && (exitsAtOnce || terminating && !held):
		return k.setPhase(ctx, pod, getFinalPhase(pod), v1.ConditionFalse)
	case !terminating || held:
		return nil
	default:
		return k.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64(0)),
			Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
		})
	}
}

func isFinished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

func getFinalPhase(pod *v1.Pod) v1.PodPhase {
	isKilled := func(c v1.Container) bool { return GetExitCode(c.Command) != 0 }
	if pod.Status.Phase == v1.PodPending || slices.ContainsFunc(pod.Spec.Containers, isKilled) {
		return v1.PodFailed
	}
	return v1.PodSucceeded
}

func (k *Kubelet) startPod(ctx context.Context, pod *v1.Pod) error {
	reason, err := k.admitPod(ctx, pod)
	if err != nil {
		return err
	}
	if reason != "" {
		pod = pod.DeepCopy()
		pod.Status.Reason = reason
		return k.setPhase(ctx, pod, v1.PodFailed, v1.ConditionFalse)
	}
	if err := k.checkClaims(ctx, pod); err != nil {
		return err
	}
	return k.setPhase(ctx, pod, v1.PodRunning, v1.ConditionTrue)
}

func (k *Kubelet) setPhase(ctx context.Context, pod *v1.Pod, phase v1.PodPhase, ready v1.ConditionStatus) error {
	pod = pod.DeepCopy()
	now := metav1.Now()
	pod.Status.Phase = phase
	if pod.Status.StartTime == nil {
		pod.Status.StartTime = &now
	}
	for _, kind := range []v1.PodConditionType{v1.ContainersReady, v1.PodReady} {
		pod.Status.Conditions = slices.DeleteFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == kind })
		pod.Status.Conditions = append(pod.Status.Conditions, v1.PodCondition{Type: kind, Status: ready, LastTransitionTime: now})
	}
	_, err := k.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}
