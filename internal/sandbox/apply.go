package sandbox

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"

	"gpusched.io/gpusched/internal/fleet"
)

// Apply creates or updates built-in or unstructured objects, in order, by server-side apply. It leaves
// its arguments unchanged. After a CustomResourceDefinition it waits until that kind is served.
func (c *Cluster) Apply(ctx context.Context, objects ...runtime.Object) error {
	return c.forEach("apply", objects, func(api dynamic.ResourceInterface, manifest *unstructured.Unstructured) error {
		_, err := api.Apply(ctx, manifest.GetName(), manifest, metav1.ApplyOptions{FieldManager: "sandbox", Force: true})
		if err != nil || manifest.GetKind() != "CustomResourceDefinition" {
			return err
		}
		return c.waitUntilServed(ctx, manifest)
	})
}

// Remove deletes objects in order. It does not wait for them to go.
func (c *Cluster) Remove(ctx context.Context, objects ...runtime.Object) error {
	return c.forEach("delete", objects, func(api dynamic.ResourceInterface, manifest *unstructured.Unstructured) error {
		return api.Delete(ctx, manifest.GetName(), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	})
}

// ApplyYAML applies every document of a YAML stream.
func (c *Cluster) ApplyYAML(ctx context.Context, stream []byte) error {
	objects, err := DecodeYAML(stream)
	if err != nil {
		return err
	}
	return c.Apply(ctx, objects...)
}

// ApplyFiles applies YAML files in order.
func (c *Cluster) ApplyFiles(ctx context.Context, paths ...string) error {
	for _, path := range paths {
		objects, err := ReadYAML(path)
		if err != nil {
			return err
		}
		if err := c.Apply(ctx, objects...); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

// AddClasses installs the vendors' DeviceClasses.
func (c *Cluster) AddClasses(ctx context.Context) error {
	for _, class := range fleet.Classes() {
		if err := c.Apply(ctx, class); err != nil {
			return err
		}
	}
	return nil
}

// AddMachines creates nodes and their slices. The nodes are schedulable at once.
func (c *Cluster) AddMachines(ctx context.Context, machines ...fleet.Machine) error {
	return InParallel(ctx, machines, func(ctx context.Context, machine fleet.Machine) error {
		if _, err := c.Client.CoreV1().Nodes().Create(ctx, machine.Node, metav1.CreateOptions{}); err != nil {
			return err
		}
		for _, slice := range machine.Slices {
			if _, err := c.Client.ResourceV1().ResourceSlices().Create(ctx, slice, metav1.CreateOptions{}); err != nil {
				return err
			}
		}
		return nil
	})
}

// InParallel calls write for each item, with enough in flight to keep an API server busy, and
// returns the first error.
func InParallel[T any](ctx context.Context, items []T, write func(context.Context, T) error) error {
	const inFlight = 32
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(inFlight)
	for _, item := range items {
		group.Go(func() error { return write(ctx, item) })
	}
	return group.Wait()
}

func toManifest(object runtime.Object) (*unstructured.Unstructured, error) {
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	if err != nil {
		return nil, err
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object.DeepCopyObject())
	if err != nil {
		return nil, err
	}
	manifest := &unstructured.Unstructured{Object: content}
	manifest.SetGroupVersionKind(kinds[0])
	// The server would take these for preconditions, or refuse them.
	manifest.SetUID("")
	manifest.SetResourceVersion("")
	manifest.SetManagedFields(nil)
	return manifest, nil
}

func (c *Cluster) forEach(verb string, objects []runtime.Object, write func(dynamic.ResourceInterface, *unstructured.Unstructured) error) error {
	for _, object := range objects {
		manifest, err := toManifest(object)
		if err != nil {
			return err
		}
		api, err := c.locate(manifest)
		if err == nil {
			err = write(api, manifest)
		}
		if err != nil {
			return fmt.Errorf("%s %s %s: %w", verb, manifest.GetKind(), manifest.GetName(), err)
		}
	}
	return nil
}

// locate settles the manifest's namespace, and returns the client for its kind there.
func (c *Cluster) locate(manifest *unstructured.Unstructured) (dynamic.ResourceInterface, error) {
	kind := manifest.GroupVersionKind()
	mapping, err := c.mapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return nil, err
	}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		manifest.SetNamespace("")
	} else if manifest.GetNamespace() == "" {
		manifest.SetNamespace(metav1.NamespaceDefault)
	}
	return c.Dynamic.Resource(mapping.Resource).Namespace(manifest.GetNamespace()), nil
}

// waitUntilServed relies on discovery listing a custom kind only once it is established.
func (c *Cluster) waitUntilServed(ctx context.Context, definition *unstructured.Unstructured) error {
	group, _, groupErr := unstructured.NestedString(definition.Object, "spec", "group")
	kind, _, kindErr := unstructured.NestedString(definition.Object, "spec", "names", "kind")
	if err := errors.Join(groupErr, kindErr); err != nil {
		return err
	}
	return c.apiServer.waitUntil(ctx, func(context.Context) error {
		c.mapper.Reset()
		_, err := c.mapper.RESTMapping(schema.GroupKind{Group: group, Kind: kind})
		return err
	})
}

func (c *Cluster) mapping(kind schema.GroupKind, version string) (*meta.RESTMapping, error) {
	mapping, err := c.mapper.RESTMapping(kind, version)
	if meta.IsNoMatchError(err) {
		c.mapper.Reset()
		return c.mapper.RESTMapping(kind, version)
	}
	return mapping, err
}
