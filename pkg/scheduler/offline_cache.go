package scheduler

import (
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	internalcache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gpusched.io/gpusched/pkg/inventory"
)

// directCache puts bound pods straight into the snapshot that the plugins read. A cache keeps
// events from disturbing a cycle, and offline none comes during one. Nodes cannot change after it is made.
type directCache struct {
	internalcache.Cache
	snapshot *internalcache.Snapshot
	requests inventory.RequestMemo[fwk.PodResource]
}

func newDirectCache(logger klog.Logger, withNodes internalcache.Cache, snapshot *internalcache.Snapshot) (*directCache, error) {
	if err := withNodes.UpdateSnapshot(logger, snapshot); err != nil {
		return nil, err
	}
	return &directCache{Cache: withNodes, snapshot: snapshot}, snapshot.StartMutations()
}

// costedPod is a PodInfo whose requests may have been added up for another pod.
type costedPod struct {
	*framework.PodInfo
	requests fwk.PodResource
}

func (p costedPod) CalculateResource() fwk.PodResource { return p.requests }

func (c *directCache) AddPod(_ klog.Logger, pod *v1.Pod) error {
	if !c.hasNodeOf(pod) {
		return nil
	}
	info, _ := framework.NewPodInfo(pod) // A running pod takes its room even if an affinity term does not parse.
	return c.snapshot.AddPod(costedPod{info, c.requests.Of(pod, info.CalculateResource)}, pod.Spec.NodeName)
}

func (c *directCache) RemovePod(logger klog.Logger, pod *v1.Pod) error {
	if !c.hasNodeOf(pod) {
		return nil
	}
	return c.snapshot.RemovePod(logger, pod, pod.Spec.NodeName)
}

func (c *directCache) UpdatePod(logger klog.Logger, old, pod *v1.Pod) error {
	return errors.Join(c.RemovePod(logger, old), c.AddPod(logger, pod))
}

func (c *directCache) hasNodeOf(pod *v1.Pod) bool {
	_, err := c.snapshot.Get(pod.Spec.NodeName)
	return err == nil
}
