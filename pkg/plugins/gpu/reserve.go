package gpu

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/metrics"
	"gpusched.io/gpusched/pkg/plugins/internal/kit"
)

// rollbackPatience bounds a rollback. What it leaves is dealt with in the pod's next attempt, or by the claim controller.
const rollbackPatience = 30 * time.Second

// Reserve chooses the devices and holds them. It writes nothing, so that it can serve as a dry run.
func (p *Plugin) Reserve(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	defer metrics.ObserveSince(metrics.ReserveSeconds, time.Now())
	a := attemptOf(state)
	a.podWriter = p.fleet.Writer.NewPodWriter(pod)
	var err error
	if a.reservation, err = p.fleet.Reserve(a.need, nodeName); err == nil {
		err = p.checkExtendedResources(a, nodeName)
	}
	if err != nil {
		p.retrySoon(ctx, pod)
		return fwk.NewStatus(fwk.Unschedulable, err.Error())
	}
	return nil
}

// checkExtendedResources covers the moment in which NodeResourcesFit has heard of a
// class, and so leaves its resource to this plugin, but the inventory has not.
func (p *Plugin) checkExtendedResources(a *attempt, nodeName string) error {
	if len(a.need.Resources.Extended) == 0 || p.handle.SharedDRAManager() == nil {
		return nil
	}
	node, err := p.handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
	if err != nil {
		return err
	}
	for name := range a.need.Resources.Extended {
		granted := func(m v1.ContainerExtendedResourceRequest) bool { return m.ResourceName == string(name) }
		if node.GetAllocatable().GetScalarResources()[name] == 0 && p.handle.SharedDRAManager().DeviceClassResolver().GetDeviceClass(name) != nil &&
			(a.reservation.Extended == nil || !slices.ContainsFunc(a.reservation.Extended.RequestMappings, granted)) {
			return fmt.Errorf("what serves %s on node %s has just changed", name, nodeName)
		}
	}
	return nil
}

// retrySoon has the queue take the pod back after its backoff, without waiting for an event.
func (p *Plugin) retrySoon(ctx context.Context, pod *v1.Pod) {
	kit.Activate(ctx, p.handle, pod)
}

// Unreserve takes back what the attempt wrote, unless the pod may be running. Then
// the claims stay allocated, and lead the pod's next attempt to the same node.
func (p *Plugin) Unreserve(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ string) {
	a := attemptOf(state)
	if a.reservation == nil {
		return
	}
	if a.progress == claimsWritten {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackPatience)
		defer cancel()
		for _, grant := range a.reservation.Grants {
			if err := p.fleet.Writer.Rollback(ctx, pod, grant, p.keepsAllocation(a, grant)); err != nil {
				klog.FromContext(ctx).Error(err, "Could not roll back; the pod's next attempt will", "pod", klog.KObj(pod))
			}
		}
	}
	p.fleet.Unreserve(a.reservation)
	a.reservation = nil
}

// keepsAllocation is true for a claim that was idle before the attempt began, so that a rollback must leave it
// allocated. The exception is an allocation that would make every later attempt fail too.
func (p *Plugin) keepsAllocation(a *attempt, grant claims.Grant) bool {
	wasIdle := slices.ContainsFunc(a.need.Pinned, func(pinned claims.Grant) bool {
		return pinned.Claim.UID == grant.Claim.UID && claims.IsIdle(pinned.Claim)
	})
	single := &inventory.Reservation{Pod: a.reservation.Pod, Node: a.reservation.Node, Grants: []claims.Grant{grant}}
	return wasIdle && !grant.Waits() && p.fleet.Confirm(single) == nil
}
