package disruption

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"gpusched.io/gpusched/pkg/claims"
)

// messageSeparator follows the scheduler name in the message of a DisruptionTarget condition.
const messageSeparator = ": "

// GetEvictingScheduler returns the name of the scheduler that has set the pod's DisruptionTarget condition, if any has.
func GetEvictingScheduler(pod *v1.Pod) (name string, found bool) {
	_, condition := podutil.GetPodCondition(&pod.Status, v1.DisruptionTarget)
	if condition == nil || condition.Status != v1.ConditionTrue ||
		!slices.ContainsFunc(reasons, func(r Reason) bool { return r.conditionReason() == condition.Reason }) {
		return "", false
	}
	name, _, _ = strings.Cut(condition.Message, messageSeparator)
	return name, true
}

// FenceEvictions cancels the evictions that an earlier leader of the named schedulers began and did not finish.
// pods must be at least as recent as this replica's acquisition of the lease.
func FenceEvictions(ctx context.Context, client kubernetes.Interface, pods []*v1.Pod, schedulerNames []string) error {
	var marked []*v1.Pod
	for _, pod := range pods {
		if name, found := GetEvictingScheduler(pod); found && pod.DeletionTimestamp == nil && slices.Contains(schedulerNames, name) {
			marked = append(marked, pod)
		}
	}
	return clearConditions(ctx, client, marked)
}

// clearConditions resets the DisruptionTarget condition of the pods, except of those that are terminating by now.
func clearConditions(ctx context.Context, client kubernetes.Interface, marked []*v1.Pod) error {
	return forEachIndex(len(marked), func(i int) error {
		pod, err := client.CoreV1().Pods(marked[i].Namespace).Get(ctx, marked[i].Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && (pod.UID != marked[i].UID || pod.DeletionTimestamp != nil) {
			return nil
		} else if err != nil {
			return err
		}
		if _, isMarked := GetEvictingScheduler(pod); !isMarked {
			return nil
		}
		// With the resourceVersion as a precondition, a pod that is deleted meanwhile keeps its reason.
		condition := v1.PodCondition{Status: v1.ConditionFalse, Reason: "EvictionCancelled", Message: "The pod was not evicted"}
		_, err = patchCondition(ctx, client, pod, pod.ResourceVersion, condition)
		return err
	})
}

// patchCondition writes a DisruptionTarget condition, to the given resourceVersion unless that is empty.
// It returns nil and no error if the pod is gone.
func patchCondition(
	ctx context.Context, client kubernetes.Interface, pod *v1.Pod, resourceVersion string, condition v1.PodCondition,
) (*v1.Pod, error) {
	condition.Type, condition.LastTransitionTime, condition.ObservedGeneration = v1.DisruptionTarget, metav1.Now(), pod.Generation
	status := map[string]any{"conditions": []v1.PodCondition{condition}}
	patched, err := claims.PodPatch{ResourceVersion: resourceVersion, Status: status}.Apply(ctx, client, pod)
	if apierrors.IsNotFound(err) || hasDifferentUID(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("set condition %s of pod %s: %w", v1.DisruptionTarget, klog.KObj(pod), err)
	}
	return patched, nil
}

// hasDifferentUID tells whether a patch failed because another pod has the name now.
func hasDifferentUID(err error) bool {
	cause, found := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid)
	return found && cause.Field == "metadata.uid"
}
