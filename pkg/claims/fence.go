package claims

import (
	"context"
	"encoding/json"
	"fmt"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// To fence an object is to give it a new resourceVersion, so that every write with an earlier one as its precondition
// fails. Both annotations hold the resourceVersion that the fence replaced, so setting one is never a no-op.
const (
	// FenceAnnotation is set on claims and pods only to fence them.
	FenceAnnotation = "gpusched.io/fenced-version"
	// ReleaseAnnotation fences a pod, and also ends every attempt that read the pod before. See PodWriter.
	ReleaseAnnotation = "gpusched.io/released-version"
)

// PrepareRelease must succeed after a claim is read and before the write, conditional on that read, that takes pod
// out of it or deallocates it. It proves that pod is unbound, and makes every Binding fail whose attempt has read pod
// already. A later attempt writes the claim before its Binding, so either that write or the caller's conflicts.
func (w *Writer) PrepareRelease(ctx context.Context, pod *v1.Pod) error {
	err := persist(ctx, func() error {
		live, err := w.client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if err := w.VerifyLeadership(ctx); err != nil {
			return err
		}
		switch {
		case apierrors.IsNotFound(err) || err == nil && live.UID != pod.UID:
			return nil
		case err != nil:
			return err
		case live.Spec.NodeName != "":
			return final(fmt.Errorf("it is bound to node %s", live.Spec.NodeName))
		}
		err = w.annotateVersion(ctx, live, ReleaseAnnotation)
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	if err != nil {
		return final(fmt.Errorf("keep the claims of pod %s: %w", pod.Name, err))
	}
	return nil
}

// FencePod fences pod if it still has pod.ResourceVersion. It returns false if the pod was changed or deleted before.
func (w *Writer) FencePod(ctx context.Context, pod *v1.Pod) (written bool, err error) {
	err = w.annotateVersion(ctx, pod, FenceAnnotation)
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return false, fmt.Errorf("fence pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return err == nil, nil
}

// FenceClaim makes sure that no write against claim.ResourceVersion commits
// after it returns, and waits until the ledger has a later version.
func (w *Writer) FenceClaim(ctx context.Context, claim *resourceapi.ResourceClaim) error {
	_, err := w.bump(ctx, claim)
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return fmt.Errorf("fence claim %s: %w", KeyOf(claim), err)
	}
	return w.await(ctx, KeyOf(claim), "", func(seen *resourceapi.ResourceClaim) bool {
		return seen == nil || Newer(seen.ResourceVersion, claim.ResourceVersion)
	})
}

// bump gives a claim a new version, if it still has the given one.
func (w *Writer) bump(ctx context.Context, claim *resourceapi.ResourceClaim) (*resourceapi.ResourceClaim, error) {
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {
		ResourceVersion: claim.ResourceVersion, Annotations: map[string]string{FenceAnnotation: claim.ResourceVersion},
	}})
	if err != nil {
		return nil, err
	}
	return w.client.ResourceV1().ResourceClaims(claim.Namespace).Patch(ctx, claim.Name, types.MergePatchType, patch,
		metav1.PatchOptions{FieldManager: FieldManager})
}

// annotateVersion sets the annotation key to pod.ResourceVersion, if the pod still has that version.
func (w *Writer) annotateVersion(ctx context.Context, pod *v1.Pod, key string) error {
	patch := PodPatch{ResourceVersion: pod.ResourceVersion, Annotations: map[string]string{key: pod.ResourceVersion}}
	_, err := patch.Apply(ctx, w.client, pod)
	return err
}
