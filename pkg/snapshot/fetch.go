package snapshot

import (
	"context"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"gpusched.io/gpusched/pkg/spread"
)

// Fetch lists the kinds side by side, one request for each. A kind that is not served has no objects.
// With a namespace, it leaves out what is in the others.
func Fetch(ctx context.Context, config *rest.Config, namespace string, kinds ...*Kind) (*Snapshot, error) {
	config = rest.CopyConfig(config)
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.QPS = -1
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	lists, forbidden := make([][]Object, len(kinds)), make([]bool, len(kinds))
	group, groupCtx := errgroup.WithContext(ctx)
	for i, k := range kinds {
		group.Go(func() (err error) {
			var options metav1.ListOptions
			if k == Pods {
				options.FieldSelector = "status.phase!=Succeeded,status.phase!=Failed"
			}
			lists[i], err = k.list(groupCtx, client, namespace, options)
			if forbidden[i] = apierrors.IsForbidden(err) && k.is(optional); err != nil && !forbidden[i] {
				return fmt.Errorf("list %s: %w", k.resource, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	s := New()
	for i, k := range kinds {
		if s.objects[k.goType] = lists[i]; forbidden[i] {
			s.Note("you may not list %s, so the answer leaves them out", k.resource)
		} else {
			s.listed.Insert(k.goType)
		}
	}
	return s, s.fetchSucceededMembers(ctx, client, namespace)
}

// fetchSucceededMembers adds the pods that have succeeded and still count towards the minimum of a gang.
func (s *Snapshot) fetchSucceededMembers(ctx context.Context, client rest.Interface, namespace string) error {
	options := metav1.ListOptions{FieldSelector: "status.phase=Succeeded"}
	if len(s.objects[nativePodGroups.goType]) == 0 {
		if options.LabelSelector = spread.PodGroupLabel; len(s.objects[podGroups.goType]) == 0 {
			return nil
		}
	}
	succeeded, err := Pods.list(ctx, client, namespace, options)
	// A pod may have succeeded since the first list.
	s.Apply(slices.DeleteFunc(succeeded, func(pod Object) bool { return spread.GetPodGroupName(pod.(*v1.Pod)) == "" })...)
	return err
}

func (k *Kind) list(ctx context.Context, client rest.Interface, namespace string, options metav1.ListOptions) ([]Object, error) {
	for _, version := range k.versions() {
		prefix := path.Join("/apis", k.Group, version)
		if k.Group == "" {
			prefix = path.Join("/api", version)
		}
		request := client.Get().AbsPath(prefix).NamespaceIfScoped(namespace, k.is(namespaced)).Resource(k.resource)
		list, err := request.SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Do(ctx).Get()
		// Every API server has the core group, so its absence means that this is none.
		if apierrors.IsNotFound(err) && k.Group != "" {
			continue
		} else if err != nil {
			return nil, err
		}
		var objects []Object
		err = meta.EachListItem(list, func(item runtime.Object) error {
			object, err := k.current(item)
			objects = append(objects, object)
			return err
		})
		return objects, err
	}
	return nil, nil
}
