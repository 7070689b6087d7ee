package handshake

import (
	"context"
	"encoding/json"
	"fmt"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"gpusched.io/gpusched/pkg/apis/podscheduling"
	"gpusched.io/gpusched/pkg/claims"
)

// managedByLabel tells this scheduler's contexts from those of kube-scheduler and the controller manager.
const managedByLabel = "app.kubernetes.io/managed-by"

// offers writes PodSchedulingContexts.
//
// An answer does not say which list of nodes it is about. So the list in a context
// never changes: other nodes are offered in a new context, which has no answers yet.
type offers struct {
	resource schema.GroupVersionResource
	api      dynamic.NamespaceableResourceInterface
}

// create returns the version of the new context, or nothing if one is in the way.
func (o offers) create(ctx context.Context, pod *v1.Pod, spec podscheduling.Spec) (version string, err error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&podscheduling.PodSchedulingContext{
		TypeMeta: metav1.TypeMeta{APIVersion: o.resource.GroupVersion().String(), Kind: "PodSchedulingContext"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, Labels: map[string]string{managedByLabel: claims.FieldManager},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)}},
		},
		Spec: spec,
	})
	if err != nil {
		return "", err
	}
	created, err := o.api.Namespace(pod.Namespace).Create(ctx, &unstructured.Unstructured{Object: content}, metav1.CreateOptions{FieldManager: claims.FieldManager})
	switch {
	case apierrors.IsAlreadyExists(err):
		return "", nil
	case apierrors.IsNotFound(err):
		return "", rejection(fmt.Sprintf("the pod's claims need %s, which is not installed", o.resource.GroupResource()))
	case err != nil:
		return "", fmt.Errorf("create the PodSchedulingContext: %w", err)
	}
	return created.GetResourceVersion(), nil
}

// selectNode withdraws the selection if the node is empty. It returns the new version, or nothing if the context is gone.
func (o offers) selectNode(ctx context.Context, pod *v1.Pod, node string) (version string, err error) {
	var value *string
	if node != "" {
		value = &node
	}
	written, err := patch(ctx, o.api, keyOf(pod), types.MergePatchType, fields{"spec": fields{"selectedNode": value}})
	if err == nil {
		return written.GetResourceVersion(), nil
	}
	if err := ignoreStale(err); err != nil {
		return "", fmt.Errorf("set the selected node: %w", err)
	}
	return "", nil
}

func (o offers) remove(ctx context.Context, offer *podscheduling.PodSchedulingContext) error {
	err := o.api.Namespace(offer.Namespace).Delete(ctx, offer.Name, *metav1.NewPreconditionDeleteOptions(string(offer.UID)))
	if err := ignoreStale(err); err != nil {
		return fmt.Errorf("delete the PodSchedulingContext: %w", err)
	}
	return nil
}

type fields = map[string]any

func patch(ctx context.Context, api dynamic.NamespaceableResourceInterface, key types.NamespacedName, kind types.PatchType, content fields, subresource ...string) (*unstructured.Unstructured, error) {
	body, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	return api.Namespace(key.Namespace).Patch(ctx, key.Name, kind, body, metav1.PatchOptions{FieldManager: claims.FieldManager}, subresource...)
}

// ignoreStale forgives a write against an object that has changed since. The watch delivers the change, which wakes the pod.
func ignoreStale(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

func keyOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}
