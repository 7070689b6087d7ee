package live

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
)

const podPollInterval = 20 * time.Millisecond

// fenceBindings makes an earlier leader's Bindings of pods with device-plugin resources fail, and waits until the
// inventory has those that committed. For a device plugin's GPU the Binding is the only write, so no claim shows that
// one is under way. It fails only when ctx ends.
func (f *Fleet) fenceBindings(ctx context.Context) error {
	return fenceAll(ctx, "catch up with the pods", f.listBindablePods, f.fencePod)
}

// listBindablePods waits for the pod watch, and returns this scheduler's unbound pods that request a resource
// which some node's device plugin offers.
func (f *Fleet) listBindablePods(ctx context.Context) ([]*v1.Pod, error) {
	if len(f.schedulerNames) == 0 && (f.guard == nil || !f.GetGuardScope().HasPluginGPUs) {
		return nil, nil
	}
	pods, err := f.waitForPodWatch(ctx)
	if err != nil {
		return nil, err
	}
	offered, err := f.listAllocatableResources()
	return slices.DeleteFunc(pods, func(pod *v1.Pod) bool {
		return pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil ||
			!slices.Contains(f.schedulerNames, pod.Spec.SchedulerName) || len(pod.Spec.SchedulingGates) > 0 ||
			!offered.HasAny(slices.Collect(maps.Keys(inventory.Requests(pod).Extended))...)
	}), err
}

// waitForPodWatch waits for the pod watch to reach a list of all schedulers' unfinished pods, and returns them.
func (f *Fleet) waitForPodWatch(ctx context.Context) ([]*v1.Pod, error) {
	selector := fields.AndSelectors(
		fields.OneTermNotEqualSelector("status.phase", string(v1.PodSucceeded)),
		fields.OneTermNotEqualSelector("status.phase", string(v1.PodFailed)))
	api := f.metadata.Resource(v1.SchemeGroupVersion.WithResource("pods"))
	list, err := api.List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return nil, err
	}
	var pods []*v1.Pod
	for i := range list.Items {
		listed := &list.Items[i]
		pod, err := f.waitForPod(ctx, listed, func(version string) bool { return !claims.Newer(listed.ResourceVersion, version) })
		if err != nil {
			return nil, err
		} else if pod != nil {
			pods = append(pods, pod)
		}
	}
	return pods, nil
}

// listAllocatableResources includes the resources of which a node has none, since its device plugin may be restarting.
func (f *Fleet) listAllocatableResources() (sets.Set[v1.ResourceName], error) {
	nodes, err := f.nodes.List(labels.Everything())
	names := sets.New[v1.ResourceName]()
	for _, node := range nodes {
		for name := range node.Status.Allocatable {
			names.Insert(name)
		}
	}
	return names, err
}

// fencePod returns once no Binding with pod.ResourceVersion can commit, and the inventory has the one that did, if any.
func (f *Fleet) fencePod(ctx context.Context, pod *v1.Pod) error {
	isNewer := func(version string) bool { return claims.Newer(version, pod.ResourceVersion) }
	if cached := f.getCachedPod(pod); cached != nil && !isNewer(cached.ResourceVersion) {
		if written, err := f.Writer.FencePod(ctx, pod); written || err != nil {
			return err
		}
	}
	_, err := f.waitForPod(ctx, pod, isNewer)
	return err
}

// waitForPod returns the informer's copy of a pod once acceptVersion accepts its resourceVersion and,
// if it is bound, the inventory has it too. It returns nil for a pod that was deleted or has finished.
func (f *Fleet) waitForPod(ctx context.Context, pod metav1.Object, acceptVersion func(string) bool) (*v1.Pod, error) {
	var cached *v1.Pod
	isDelivered := func(ctx context.Context) (bool, error) {
		if cached = f.getCachedPod(pod); cached != nil {
			return acceptVersion(cached.ResourceVersion) && (cached.Spec.NodeName == "" || f.IsBound(cached.UID)), nil
		}
		// Only the API server can tell a deleted pod from one that the watch has yet to deliver.
		live, err := f.client.CoreV1().Pods(pod.GetNamespace()).Get(ctx, pod.GetName(), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return true, nil
		}
		return err == nil && (live.UID != pod.GetUID() || podutil.IsPodTerminal(live)), err
	}
	if err := wait.PollUntilContextTimeout(ctx, podPollInterval, catchUpTimeout, true, isDelivered); err != nil {
		// Not wrapped: fenceAll would take a status error for a refused fence.
		return nil, fmt.Errorf("wait for the watch to reach pod %s/%s: %s", pod.GetNamespace(), pod.GetName(), err.Error())
	}
	return cached, nil
}

// getCachedPod returns nil unless the informer has a pod with the same name and UID.
func (f *Fleet) getCachedPod(pod metav1.Object) *v1.Pod {
	cached, err := f.pods.Pods(pod.GetNamespace()).Get(pod.GetName())
	if err != nil || cached.UID != pod.GetUID() {
		return nil
	}
	return cached
}
