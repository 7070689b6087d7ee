package gang

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

// controllerState is what a gang needs to know of the Job, ReplicaSet or StatefulSet of a member.
type controllerState struct {
	uid types.UID
	// createdAt is zero if the controller is gone.
	createdAt time.Time
	// desiredPods is how many pods it keeps running.
	desiredPods int
	// succeededPods includes those that have been garbage-collected.
	succeededPods int
}

// controllerCache reads each controller once during one task.
type controllerCache struct {
	client kubernetes.Interface
	states map[types.UID]*controllerState
}

// get returns nil for a pod without a controller of a known kind.
func (c *controllerCache) get(ctx context.Context, pod *v1.Pod) (*controllerState, error) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return nil, nil
	}
	if state, found := c.states[owner.UID]; found {
		return state, nil
	}
	object, state, err := c.read(ctx, pod.Namespace, owner)
	switch {
	case apierrors.IsNotFound(err):
		state = &controllerState{uid: owner.UID}
	case err != nil:
		return nil, fmt.Errorf("read %s %s: %w", owner.Kind, owner.Name, err)
	case state == nil:
	case object.GetUID() != owner.UID || object.GetDeletionTimestamp() != nil:
		state = &controllerState{uid: owner.UID}
	default:
		state.uid, state.createdAt = owner.UID, object.GetCreationTimestamp().Time
	}
	if c.states == nil {
		c.states = map[types.UID]*controllerState{}
	}
	c.states[owner.UID] = state
	return state, nil
}

func (c *controllerCache) read(
	ctx context.Context, namespace string, owner *metav1.OwnerReference,
) (metav1.Object, *controllerState, error) {
	switch schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind) {
	case batchv1.SchemeGroupVersion.WithKind("Job"):
		job, err := c.client.BatchV1().Jobs(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil {
			return nil, nil, err
		}
		return job, &controllerState{desiredPods: countDesiredPods(job), succeededPods: countSucceededPods(job)}, nil
	case appsv1.SchemeGroupVersion.WithKind("ReplicaSet"):
		set, err := c.client.AppsV1().ReplicaSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil {
			return nil, nil, err
		}
		return set, &controllerState{desiredPods: int(ptr.Deref(set.Spec.Replicas, 1))}, nil
	case appsv1.SchemeGroupVersion.WithKind("StatefulSet"):
		set, err := c.client.AppsV1().StatefulSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil {
			return nil, nil, err
		}
		return set, &controllerState{desiredPods: int(ptr.Deref(set.Spec.Replicas, 1))}, nil
	}
	return nil, nil, nil
}

func countSucceededPods(job *batchv1.Job) int {
	count := int(job.Status.Succeeded)
	if uncounted := job.Status.UncountedTerminatedPods; uncounted != nil {
		count += len(uncounted.Succeeded)
	}
	return count
}

// jobEndConditions are the conditions after which a Job creates no pod.
var jobEndConditions = []batchv1.JobConditionType{
	batchv1.JobComplete, batchv1.JobFailed, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet,
}

func countDesiredPods(job *batchv1.Job) int {
	hasEnded := slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == v1.ConditionTrue && slices.Contains(jobEndConditions, c.Type)
	})
	parallelism, succeeded := int(ptr.Deref(job.Spec.Parallelism, 1)), countSucceededPods(job)
	switch {
	case hasEnded || ptr.Deref(job.Spec.Suspend, false) || job.Spec.Completions == nil && succeeded > 0:
		return 0
	case job.Spec.Completions == nil:
		return parallelism
	}
	return min(parallelism, int(*job.Spec.Completions)-succeeded)
}

func controllerOf(pod *v1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.UID
	}
	return ""
}
