// Package kit has the dealings with the scheduler framework that several plugins share.
package kit

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"sigs.k8s.io/yaml"
)

// DecodeArgs overwrites the defaults in args with a plugin's configuration. Unlike upstream's DecodeInto, it refuses a misspelt field.
func DecodeArgs(config runtime.Object, args any) error {
	if raw, given := config.(*runtime.Unknown); given {
		return yaml.UnmarshalStrict(raw.Raw, args)
	}
	return nil
}

// Activate sends a pod back to the queue.
func Activate(ctx context.Context, queue fwk.PodActivator, pod *v1.Pod) {
	queue.Activate(klog.FromContext(ctx), map[string]*v1.Pod{string(pod.UID): pod})
}

// Reject ends a binding cycle with the pod unschedulable, to be retried after its backoff.
// The framework logs and counts any plainer status from PreBind as the scheduler's own failure.
func Reject(pod *v1.Pod, reason string) *fwk.Status {
	return fwk.NewStatus(fwk.Unschedulable).WithError(&framework.FitError{
		Pod: pod, NumAllNodes: 1, Diagnosis: framework.Diagnosis{PreFilterMsg: reason, NodeToStatus: framework.NewDefaultNodeToStatus()},
	})
}
