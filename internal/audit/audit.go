// Package audit checks device allocations, evictions and pending pods from API objects alone. It is
// deliberately naive and shares no code with the scheduler that it checks.
//
// Every check returns nil or all of its findings, joined.
package audit

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

// State is a cluster's objects at one moment, with the API server's defaults applied.
type State struct {
	Nodes      []*v1.Node
	Pods       []*v1.Pod
	Classes    []*resourceapi.DeviceClass
	Slices     []*resourceapi.ResourceSlice
	TaintRules []*resourceapi.DeviceTaintRule
	Claims     []*resourceapi.ResourceClaim
	// List leaves PodGroups and SpreadPolicies empty. Apply fills them.
	PodGroups      []*PodGroup
	SpreadPolicies []*v1alpha1.SpreadPolicy
}

// Cluster lists a cluster and checks it. The lists are not atomic and controllers release claims a
// moment after their pods go, so the cluster must be at rest, or the caller must retry.
func Cluster(ctx context.Context, client kubernetes.Interface) error {
	state, err := List(ctx, client)
	if err != nil {
		return err
	}
	return state.Check()
}

// Check runs Overdraft, Allocations and Leaks.
func (s State) Check() error {
	return errors.Join(s.Overdraft(), s.Allocations(), s.Leaks())
}

// List reads a cluster's state.
func List(ctx context.Context, client kubernetes.Interface) (State, error) {
	var s State
	core, resources := client.CoreV1(), client.ResourceV1()
	// Servers before 1.37 have no taint rules in v1.
	if err := listInto(ctx, &s.TaintRules, resources.DeviceTaintRules().List); err != nil && !apierrors.IsNotFound(err) {
		return State{}, err
	}
	err := errors.Join(
		listInto(ctx, &s.Nodes, core.Nodes().List),
		listInto(ctx, &s.Pods, core.Pods(metav1.NamespaceAll).List),
		listInto(ctx, &s.Classes, resources.DeviceClasses().List),
		listInto(ctx, &s.Slices, resources.ResourceSlices().List),
		listInto(ctx, &s.Claims, resources.ResourceClaims(metav1.NamespaceAll).List),
	)
	return s, err
}

func listInto[Item, List runtime.Object](ctx context.Context, items *[]Item, list func(context.Context, metav1.ListOptions) (List, error)) error {
	all, err := list(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list %T: %w", all, err)
	}
	return meta.EachListItem(all, func(item runtime.Object) error {
		*items = append(*items, item.(Item))
		return nil
	})
}

type findings []error

func (f *findings) addf(format string, args ...any) { *f = append(*f, fmt.Errorf(format, args...)) }

// about records err, if there is one, under the name of what it concerns.
func (f *findings) about(subject string, err error) {
	if err != nil {
		f.addf("%s: %w", subject, err)
	}
}

func (f *findings) err() error { return errors.Join(*f...) }

func key(object metav1.Object) string { return keyOf(object.GetNamespace(), object.GetName()) }

func keyOf(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "/" + name
}

func byKey[T metav1.Object](objects []T) map[string]T {
	index := make(map[string]T, len(objects))
	for _, object := range objects {
		index[key(object)] = object
	}
	return index
}
