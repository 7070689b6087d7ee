package live

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/served"
)

// Guard checks other schedulers' writes.
type Guard interface {
	// WaitUntilEffective returns when a write on behalf of pod may be sent: the guard covers the inventory's
	// GuardScope, or the write may proceed without it. An allocation must be sent within Writer.Throttled.
	WaitUntilEffective(ctx context.Context, pod *v1.Pod, allocatesClaim bool) error
}

// SetGuard must be called before the first scheduling cycle.
func (f *Fleet) SetGuard(guard Guard) { f.guard = guard }

// WaitForGuard is Guard.WaitUntilEffective. It returns nil at once if there is no guard.
func (f *Fleet) WaitForGuard(ctx context.Context, pod *v1.Pod, allocatesClaim bool) error {
	if f.guard == nil {
		return nil
	}
	return f.guard.WaitUntilEffective(ctx, pod, allocatesClaim)
}

// CatchUp returns once the inventory has the writes that were admitted unchecked before the guard's scope grew from
// previous to current, and no such allocation can still commit. It fails only when ctx ends.
func (f *Fleet) CatchUp(ctx context.Context, previous, current inventory.GuardScope) error {
	if len(current.Drivers) > len(previous.Drivers) {
		if err := f.FenceClaims(ctx); err != nil {
			return err
		}
	}
	if current.HasPluginGPUs == previous.HasPluginGPUs {
		return nil
	}
	return served.Insist(ctx, "catch up with the pods", func(ctx context.Context) error {
		_, err := f.waitForPodWatch(ctx)
		return err
	})
}

// deleteExpiredBindings frees what was held for other schedulers' Bindings that never committed.
func (f *Fleet) deleteExpiredBindings(ctx context.Context) {
	now := time.Now()
	for _, pod := range f.ListExpiredBindings(now) {
		live, err := f.client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			klog.FromContext(ctx).Error(err, "Keeping GPUs held until the pod can be read", "pod", klog.KObj(pod))
		} else if err != nil || live.UID != pod.UID || live.Spec.NodeName == "" || podutil.IsPodTerminal(live) {
			f.DeleteExpiredBinding(pod.UID, now)
		}
	}
}
