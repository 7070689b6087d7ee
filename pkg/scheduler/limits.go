package scheduler

import (
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// maxMessageBytes limits the message of a pod's condition. Reasons can repeat text from the pod, of any length.
const maxMessageBytes = 4096

// enforcePodLimits rejects a pod that exceeds a limit before any plugin reads it, upstream's included.
func enforcePodLimits(sched *scheduler.Scheduler, inv *inventory.Inventory) {
	next := sched.SchedulePod
	sched.SchedulePod = func(
		ctx context.Context, profile framework.Framework, state fwk.CycleState, queued *framework.QueuedPodInfo,
	) (scheduler.ScheduleResult, error) {
		err := inventory.CheckPodLimits(queued.Pod)
		if err == nil {
			return next(ctx, profile, state, queued)
		}
		inv.RecordPodBeyondLimits(queued.Pod)
		status := fwk.NewStatus(fwk.UnschedulableAndUnresolvable, err.Error()).WithPlugin(gpu.Name)
		nodes, err := profile.SnapshotSharedLister().NodeInfos().List()
		if err != nil {
			return scheduler.ScheduleResult{}, fmt.Errorf("listing the snapshot's nodes: %w", err)
		}
		return scheduler.ScheduleResult{}, &framework.FitError{
			Pod: queued.Pod, NumAllNodes: len(nodes),
			Diagnosis: framework.Diagnosis{
				NodeToStatus:         framework.NewNodeToStatus(nil, status),
				UnschedulablePlugins: sets.New(gpu.Name),
				PreFilterMsg:         status.Message(),
			},
		}
	}
}

// transformPod prepares a pod for the informer's store. It replaces upstream's transform, which drops managedFields.
func transformPod(object any) (any, error) {
	if pod, isPod := object.(*v1.Pod); isPod {
		pod.ManagedFields = nil
		inventory.ClampQuantities(pod)
	}
	return object, nil
}

// truncateMessage cuts a message to maxMessageBytes, at a character boundary.
func truncateMessage(message string) string {
	const suffix = " ..."
	if len(message) <= maxMessageBytes {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessageBytes-len(suffix)], "") + suffix
}
