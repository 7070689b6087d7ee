package ledger

import (
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	// desiredReplicasAnnotation gives a ReplicaSet the size of its Deployment.
	desiredReplicasAnnotation = "deployment.kubernetes.io/desired-replicas"
	// maxWorkloadSize bounds the work for a size that no cluster could reach.
	maxWorkloadSize = 150_000
)

// controller is what the ledger knows of a ReplicaSet or StatefulSet.
type controller struct {
	// replicaCount is how many pods the controller keeps. During a rollout, workloadSize can be larger.
	replicaCount, workloadSize int
	// creationFailure is the controller's own report of a rejected pod, or empty.
	creationFailure string
}

// SetReplicaSet adds or updates a ReplicaSet.
func (l *Ledger) SetReplicaSet(set *appsv1.ReplicaSet) {
	c := controller{replicaCount: int(ptr.Deref(set.Spec.Replicas, 1))}
	desiredCount, _ := strconv.Atoi(set.Annotations[desiredReplicasAnnotation]) // Only a Deployment sets it.
	if c.workloadSize = desiredCount; desiredCount <= 0 {
		c.workloadSize = c.replicaCount
	}
	for _, condition := range set.Status.Conditions {
		if condition.Type == appsv1.ReplicaSetReplicaFailure && condition.Reason == "FailedCreate" {
			c.creationFailure = condition.Message
		}
	}
	l.setController(set, c)
}

// SetStatefulSet adds or updates a StatefulSet.
func (l *Ledger) SetStatefulSet(set *appsv1.StatefulSet) {
	count := int(ptr.Deref(set.Spec.Replicas, 1))
	l.setController(set, controller{replicaCount: count, workloadSize: count})
}

func (l *Ledger) setController(object metav1.Object, c controller) {
	if object.GetDeletionTimestamp() != nil {
		c.replicaCount = 0
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.controllers[object.GetUID()] = c
}

// RemoveController forgets a ReplicaSet or StatefulSet.
func (l *Ledger) RemoveController(object metav1.Object) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	delete(l.controllers, object.GetUID())
}

func getControllerUID(pod *v1.Pod) types.UID {
	return ptr.Deref(metav1.GetControllerOfNoCopy(pod), metav1.OwnerReference{}).UID
}

// getWorkloadSize falls back on the replicas of all revisions, which include a rollout's surge.
func (l *Ledger) getWorkloadSize(r *revision, pod *v1.Pod) (size int) {
	if c, isKnown := l.controllers[getControllerUID(pod)]; isKnown {
		return c.workloadSize
	}
	for _, other := range r.workload.revisions {
		size += other.replicaCount
	}
	return size
}
