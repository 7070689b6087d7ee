package claims

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

// PodWriter makes one scheduling attempt's writes to an unbound pod. It is not safe for concurrent use.
//
// Every write has as its precondition a resourceVersion that was read within this replica's term. After a conflict,
// the write is repeated only if no release of the pod's claims has begun since the attempt read the pod.
type PodWriter struct {
	writer *Writer
	// pod is the latest version that the attempt has read or written, and readAt is a time after that.
	pod    *v1.Pod
	readAt time.Time
}

// NewPodWriter returns the PodWriter for an attempt. Call it before the attempt writes any of the pod's claims.
func (w *Writer) NewPodWriter(pod *v1.Pod) *PodWriter {
	return &PodWriter{writer: w, pod: pod, readAt: time.Now()}
}

// Bind binds the pod to node, and copies annotations to it. If it fails and inDoubt
// is set, the pod may be running all the same, and must keep its devices.
func (p *PodWriter) Bind(ctx context.Context, node string, annotations map[string]string) (inDoubt bool, err error) {
	send := func() error {
		pod := p.pod
		err := p.writer.client.CoreV1().Pods(pod.Namespace).Bind(ctx, &v1.Binding{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
				Annotations: annotations,
			},
			Target: v1.ObjectReference{Kind: "Node", Name: node},
		}, metav1.CreateOptions{FieldManager: FieldManager})
		// The API server reports any storage error on a Binding as a conflict, even a timeout.
		inDoubt = inDoubt || !refused(err) || apierrors.IsConflict(err)
		return err
	}
	err = p.write(ctx, send, func(live *v1.Pod) bool { return live.Spec.NodeName == node })
	return inDoubt, err
}

// SetExtendedStatus tells the kubelet which claim serves the pod's extended resources, unless the pod has that status.
// The API server lets a client replace status.extendedResourceClaimStatus, but never clear it.
func (p *PodWriter) SetExtendedStatus(ctx context.Context, status *v1.PodExtendedResourceClaimStatus) error {
	hasStatus := func(pod *v1.Pod) bool {
		return equality.Semantic.DeepEqual(pod.Status.ExtendedResourceClaimStatus, status)
	}
	if hasStatus(p.pod) {
		return nil
	}
	return p.patchStatus(ctx, map[string]any{"extendedResourceClaimStatus": status}, hasStatus)
}

// SetNodeResourceStatuses records what the pod's devices take of its node, in place of an earlier attempt's record.
func (p *PodWriter) SetNodeResourceStatuses(ctx context.Context, statuses []v1.NodeAllocatableResourceClaimStatus) error {
	hasStatuses := func(pod *v1.Pod) bool {
		return equality.Semantic.DeepEqual(pod.Status.NodeAllocatableResourceClaimStatuses, statuses)
	}
	if hasStatuses(p.pod) {
		return nil
	}
	list := []any{map[string]string{"$patch": "replace"}}
	for _, status := range statuses {
		list = append(list, status)
	}
	return p.patchStatus(ctx, map[string]any{"nodeAllocatableResourceClaimStatuses": list}, hasStatuses)
}

// Nominate tells autoscalers to which node the pod will be bound after a wait.
func (p *PodWriter) Nominate(ctx context.Context, node string) error {
	return p.patchStatus(ctx, map[string]any{"nominatedNodeName": node}, nil)
}

// ReportWait gives the pod the reason why it waits on node. The nomination keeps autoscalers from adding a node for it.
func (p *PodWriter) ReportWait(ctx context.Context, node, reason string) error {
	return p.patchStatus(ctx, map[string]any{"nominatedNodeName": node, "conditions": []v1.PodCondition{{
		Type: v1.PodScheduled, Status: v1.ConditionFalse, Reason: v1.PodReasonUnschedulable,
		LastTransitionTime: metav1.Now(), Message: reason,
	}}}, nil)
}

func (p *PodWriter) patchStatus(ctx context.Context, status map[string]any, isApplied func(*v1.Pod) bool) error {
	return p.write(ctx, func() error {
		updated, err := PodPatch{ResourceVersion: p.pod.ResourceVersion, Status: status}.Apply(ctx, p.writer.client, p.pod)
		if err == nil {
			p.pod, p.readAt = updated, time.Now()
		}
		return err
	}, isApplied)
}

// write retries send, which must have p.pod's resourceVersion as its precondition.
// isApplied, which may be nil, recognizes a pod to which an earlier try was applied although its reply was lost.
func (p *PodWriter) write(ctx context.Context, send func() error, isApplied func(*v1.Pod) bool) error {
	return persist(ctx, func() error {
		if err := p.writer.term.VerifySince(ctx, p.readAt); err != nil {
			return err
		}
		conflict := send()
		if !apierrors.IsConflict(conflict) {
			return conflict
		}
		live, err := p.writer.client.CoreV1().Pods(p.pod.Namespace).Get(ctx, p.pod.Name, metav1.GetOptions{})
		switch {
		case err != nil:
			return err
		case live.UID != p.pod.UID:
			return final(conflict)
		case live.Spec.NodeName == "" && live.Annotations[ReleaseAnnotation] != p.pod.Annotations[ReleaseAnnotation]:
			return final(errors.New("a release of the pod's claims began during this attempt"))
		case isApplied != nil && isApplied(live):
			conflict = nil
		case live.Spec.NodeName != "" || live.DeletionTimestamp != nil:
			return final(conflict)
		case !equality.Semantic.DeepEqual(
			live.Status.ExtendedResourceClaimStatus, p.pod.Status.ExtendedResourceClaimStatus):
			return final(errors.New("the pod's status.extendedResourceClaimStatus changed during this attempt"))
		}
		p.pod, p.readAt = live, time.Now()
		return conflict
	})
}

// PodPatch is a change to a pod through pods/status, which also accepts annotations.
type PodPatch struct {
	// ResourceVersion, unless empty, is a precondition.
	ResourceVersion string
	Annotations     map[string]string
	Status          map[string]any
}

// Apply sends the patch, with pod.UID as a precondition, and returns the written pod.
func (p PodPatch) Apply(ctx context.Context, client kubernetes.Interface, pod *v1.Pod) (*v1.Pod, error) {
	patch, err := json.Marshal(struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   map[string]any    `json:"status,omitempty"`
	}{metav1.ObjectMeta{UID: pod.UID, ResourceVersion: p.ResourceVersion, Annotations: p.Annotations}, p.Status})
	if err != nil {
		return nil, err
	}
	return client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch,
		metav1.PatchOptions{FieldManager: FieldManager}, "status")
}
