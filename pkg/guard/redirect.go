package guard

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/claims"
)

const (
	// redirectInterval lets the other scheduler record its failure, which clears nominatedNodeName.
	// kube-scheduler retries after 1 s at the earliest.
	redirectInterval     = 250 * time.Millisecond
	redirectTimeout      = 2 * time.Second
	maxParallelRedirects = 256
)

// startRedirect sets the nominatedNodeName of a rejected pod to another node, which kube-scheduler then evaluates first.
// It cannot see this scheduler's nominations and reservations, so it would otherwise choose rejectedNode again.
// A pod that is skipped gets another chance at its next rejection.
func (c *Controller) startRedirect(namespace, name string, uid types.UID, rejectedNode string) {
	c.redirects.TryGo(func() error {
		err := wait.PollUntilContextTimeout(c.lifetime, redirectInterval, redirectTimeout, false,
			func(ctx context.Context) (bool, error) { return c.tryRedirect(ctx, namespace, name, uid, rejectedNode) })
		if err != nil && !wait.Interrupted(err) && !apierrors.IsNotFound(err) {
			klog.FromContext(c.lifetime).Error(err, "Could not nominate another node", "pod", klog.KRef(namespace, name))
		}
		return nil
	})
}

func (c *Controller) tryRedirect(
	ctx context.Context, namespace, name string, uid types.UID, rejectedNode string,
) (isDone bool, err error) {
	pod, err := c.Pods.Pods(namespace).Get(name)
	if err != nil || pod.UID != uid || pod.Spec.NodeName != "" || slices.Contains(c.SchedulerNames, pod.Spec.SchedulerName) {
		return true, err
	} else if pod.Status.NominatedNodeName != "" {
		return false, nil
	}
	c.redirectLookup.Lock()
	nodes := c.Fleet.ListAlternativeNodes(pod, rejectedNode)
	c.redirectLookup.Unlock()
	if len(nodes) == 0 {
		return true, nil
	}
	// A random choice separates the pods that were rejected together,
	// and in time satisfies the filters that the inventory does not evaluate.
	status := map[string]any{"nominatedNodeName": nodes[rand.IntN(len(nodes))]}
	_, err = claims.PodPatch{ResourceVersion: pod.ResourceVersion, Status: status}.Apply(ctx, c.Client, pod)
	if apierrors.IsConflict(err) {
		return false, nil
	}
	return true, err
}
