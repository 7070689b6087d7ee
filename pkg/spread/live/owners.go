package live

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/spread"
	"gpusched.io/gpusched/pkg/spread/ledger"
)

const maxOwners = 1024

// ownerResources are the built-in controllers, which have spec.selector and spec.template.
var ownerResources = map[schema.GroupVersionKind]string{
	appsv1.SchemeGroupVersion.WithKind("ReplicaSet"):        "replicasets",
	appsv1.SchemeGroupVersion.WithKind("StatefulSet"):       "statefulsets",
	appsv1.SchemeGroupVersion.WithKind("DaemonSet"):         "daemonsets",
	batchv1.SchemeGroupVersion.WithKind("Job"):              "jobs",
	v1.SchemeGroupVersion.WithKind("ReplicationController"): "replicationcontrollers",
}

// Owners reads the selector and the template of a pod's controller, once for each revision.
type Owners struct {
	client dynamic.Interface
	// byRevision maps a spread.Revision to a ledger.Owner.
	byRevision *lru.Cache
}

// NewOwners returns an empty cache.
func NewOwners(client dynamic.Interface) *Owners {
	return &Owners{client: client, byRevision: lru.New(maxOwners)}
}

// Get returns the zero value unless the pod has a built-in controller that exists.
func (o *Owners) Get(ctx context.Context, pod *v1.Pod) (ledger.Owner, error) {
	reference := ptr.Deref(metav1.GetControllerOfNoCopy(pod), metav1.OwnerReference{})
	kind := schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind)
	resource, isKnown := ownerResources[kind]
	if !isKnown {
		return ledger.Owner{}, nil
	}
	_, revision := spread.WorkloadOf(pod)
	if owner, found := o.byRevision.Get(revision); found {
		return owner.(ledger.Owner), nil
	}
	api := o.client.Resource(kind.GroupVersion().WithResource(resource)).Namespace(pod.Namespace)
	object, err := api.Get(ctx, reference.Name, metav1.GetOptions{})
	// The reference is the client's claim, so another object of that name must not fill this entry.
	if apierrors.IsNotFound(err) || err == nil && object.GetUID() != reference.UID {
		return ledger.Owner{}, nil
	}
	var owner ledger.Owner
	if err == nil {
		owner, err = decodeOwner(object)
	}
	if err != nil {
		return owner, fmt.Errorf("read %s %s: %w", reference.Kind, reference.Name, err)
	}
	o.byRevision.Add(revision, owner)
	return owner, nil
}

func decodeOwner(controller *unstructured.Unstructured) (owner ledger.Owner, err error) {
	fields, _, err := unstructured.NestedMap(controller.Object, "spec", "template", "spec")
	if err != nil {
		return owner, err
	}
	owner.Template = &v1.PodSpec{}
	owner.Selector, err = selectorIn(controller)
	return owner, errors.Join(err, runtime.DefaultUnstructuredConverter.FromUnstructured(fields, owner.Template))
}

func selectorIn(controller *unstructured.Unstructured) (labels.Selector, error) {
	fields, _, err := unstructured.NestedMap(controller.Object, "spec", "selector")
	if err != nil {
		return nil, err
	}
	if controller.GetKind() == "ReplicationController" {
		fields = map[string]any{"matchLabels": fields}
	}
	var selector metav1.LabelSelector
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &selector); err != nil {
		return nil, err
	}
	return metav1.LabelSelectorAsSelector(&selector)
}
