package handshake

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/inventory/live"
	"gpusched.io/gpusched/pkg/served"
)

// classic adapts the claim API of Kubernetes 1.30 and 1.31.
type classic struct {
	fleet *live.Fleet
	pods  corelisters.PodLister
	// api is nil if the server has neither version.
	api     dynamic.NamespaceableResourceInterface
	claims  mirror[classicClaim]
	classes mirror[classicClass]
	// pods130 is nil on 1.31.
	pods130 cache.Store
}

// mirror holds the objects of one kind by name.
type mirror[T any] struct{ objects sync.Map }

func (m *mirror[T]) get(key types.NamespacedName) *T {
	object, _ := m.objects.Load(key)
	found, _ := object.(*T)
	return found
}

// fill keeps a mirror up to date, and reports each change once the mirror shows it.
func fill[T any, P interface {
	*T
	metav1.Object
}](ctx context.Context, api *served.API, m *mirror[T], resource schema.GroupVersionResource, changed func(types.NamespacedName)) cache.InformerSynced {
	return served.Watch(ctx, api, func(object *T) {
		m.objects.Store(keyOf(P(object)), object)
		changed(keyOf(P(object)))
	}, func(object *T) {
		m.objects.Delete(keyOf(P(object)))
		changed(keyOf(P(object)))
	}, resource)
}

// watchClassic returns the version that the server has, which is empty if it has neither.
func watchClassic(ctx context.Context, fleet *live.Fleet, factory informers.SharedInformerFactory, b *board) (*classic, string, []cache.InformerSynced, error) {
	a := &classic{fleet: fleet, pods: factory.Core().V1().Pods().Lister()}
	classes, err := fleet.API.First(ctx, classicResource(version131, "deviceclasses"), classicResource(version130, "resourceclasses"))
	if classes == nil {
		return a, "", nil, err
	}
	claimResource := classicResource(classes.Version, "resourceclaims")
	a.api = fleet.API.Dynamic.Resource(claimResource)
	sources := []cache.InformerSynced{
		fill(ctx, fleet.API, &a.claims, claimResource, b.claimChanged),
		fill(ctx, fleet.API, &a.classes, *classes, func(types.NamespacedName) { b.wakeAll() }),
	}
	if classes.Version == version130 {
		synced, err := a.watchPods130(ctx, b)
		return a, classes.Version, append(sources, synced), err
	}
	return a, classes.Version, sources, nil
}

// watchPods130 reads unbound pods a second time, untyped.
func (a *classic) watchPods130(ctx context.Context, b *board) (cache.InformerSynced, error) {
	informer := dynamicinformer.NewFilteredDynamicInformer(a.fleet.API.Dynamic, v1.SchemeGroupVersion.WithResource("pods"), metav1.NamespaceAll, 0, nil,
		func(options *metav1.ListOptions) { options.FieldSelector = "spec.nodeName=" }).Informer()
	a.pods130 = informer.GetStore()
	// A pod's references never change, so only its first version is news.
	changed := func(pod any) { b.podChanged(keyOf(pod.(metav1.Object))) }
	replaced := func(old, pod any) {
		if old.(metav1.Object).GetUID() != pod.(metav1.Object).GetUID() {
			changed(pod)
		}
	}
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: changed, UpdateFunc: replaced}); err != nil {
		return nil, err
	}
	go informer.RunWithContext(ctx)
	return informer.HasSynced, nil
}

func classicResource(version, resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: resourceapi.GroupName, Version: version, Resource: resource}
}

// concerns covers every claim, since the GPU plugin cannot read these.
func (a *classic) concerns(pod *v1.Pod) bool { return len(pod.Spec.ResourceClaims) > 0 }

func (a *classic) resolve(pod *v1.Pod) (*v1.Pod, error) {
	resolved := *pod
	// Without today's API, the queue does not count a generated claim as a reason to try again.
	if latest, err := a.pods.Pods(pod.Namespace).Get(pod.Name); err == nil && latest.UID == pod.UID {
		resolved.Status.ResourceClaimStatuses = latest.Status.ResourceClaimStatuses
	}
	if a.pods130 == nil {
		return &resolved, nil
	}
	untyped, found, err := a.pods130.Get(pod)
	if err != nil || !found || untyped.(metav1.Object).GetUID() != pod.UID {
		return nil, absentError{errors.Join(errors.New("waiting for the pod's references to its claims"), err)}
	}
	var old pod130
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(untyped.(runtime.Unstructured).UnstructuredContent(), &old); err != nil {
		return nil, err
	}
	resolved.Spec.ResourceClaims = nil
	for _, entry := range old.Spec.ResourceClaims {
		entry.Source.Name = entry.Name
		resolved.Spec.ResourceClaims = append(resolved.Spec.ResourceClaims, entry.Source)
	}
	return &resolved, nil
}

func (a *classic) read(pod *v1.Pod) (claimList, error) {
	if a.api == nil {
		return nil, errors.New("the pod has claims, but dynamic resource allocation is turned off")
	}
	originals, converted := map[string]*classicClaim{}, map[string]*resourceapi.ResourceClaim{}
	for _, key := range claims.Keys(pod) {
		if original := a.claims.get(key); original != nil {
			originals[key.Name], converted[key.Name] = original, original.asCurrent()
		}
	}
	objects, err := claims.Of(pod, func(key claims.Key) *resourceapi.ResourceClaim { return converted[key.Name] })
	if err != nil {
		return nil, absentError{err}
	}
	var list claimList
	for _, object := range objects {
		c := newClaim(pod, object, "")
		if err := a.describe(&c, originals[object.Name], pod); err != nil {
			return nil, fmt.Errorf("claim %s %w", object.Name, err)
		}
		list = append(list, c)
	}
	return list, nil
}

// describe completes a claim from its classes. The error is a predicate that says why the pod cannot use it now.
func (a *classic) describe(c *claim, original *classicClaim, pod *v1.Pod) error {
	c.driver = original.Spec.Controller
	pending := c.Status.Allocation == nil
	for _, name := range original.classNames() {
		class := a.classes.get(types.NamespacedName{Name: name})
		if class == nil && pending {
			return fmt.Errorf("needs class %s, which does not exist", name)
		}
		if class != nil && !class.StructuredParameters {
			c.driver = cmp.Or(c.driver, class.DriverName)
			c.suitable = append(c.suitable, class.SuitableNodes, class.Spec.SuitableNodes)
		}
	}
	c.fixed = c.driver == "" || original.immediate()
	users := len(c.Status.ReservedFor)
	switch {
	case original.Status.DeallocationRequested:
		return fmt.Errorf("is waiting for driver %s to deallocate it", c.driver)
	case pending && c.driver == "":
		return errors.New("uses structured parameters, which this scheduler allocates only on Kubernetes 1.34 or later")
	case pending && original.immediate():
		return fmt.Errorf("is waiting for driver %s to allocate it, as its mode is Immediate", c.driver)
	case claims.ReservedFor(c.ResourceClaim, pod):
		return nil
	case users > 0 && original.exclusive():
		return errors.New("is in use and cannot be shared")
	case users >= maxClassicUsers:
		return fmt.Errorf("already has the %d users that it can have", users)
	}
	return nil
}

// reserve adds the pod to the consumers of each claim.
func (a *classic) reserve(ctx context.Context, r *inventory.Reservation, list claimList) error {
	for _, c := range list {
		var written classicClaim
		err := a.fleet.Writer.Throttled(ctx, func() error {
			reply, err := a.addConsumer(ctx, r.Pod, c)
			if err != nil {
				return err
			}
			return runtime.DefaultUnstructuredConverter.FromUnstructured(reply.Object, &written)
		})
		if err != nil {
			return fmt.Errorf("reserve claim %s: %w", c.Name, err)
		}
		if !equality.Semantic.DeepEqual(written.asCurrent().Status.Allocation, c.Status.Allocation) {
			return fmt.Errorf("claim %s was reallocated in the meantime", c.Name)
		}
	}
	return nil
}

// addConsumer merges pod into status.reservedFor, which the API server refuses if the claim can take no new consumer.
// It always changes the claim's resourceVersion, so that a release which has read the claim already conflicts.
func (a *classic) addConsumer(ctx context.Context, pod *v1.Pod, c claim) (*unstructured.Unstructured, error) {
	merge := func(metadata fields) (*unstructured.Unstructured, error) {
		consumers := []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}}
		return patch(ctx, a.api, keyOf(c), types.StrategicMergePatchType,
			fields{"metadata": metadata, "status": fields{"reservedFor": consumers}}, "status")
	}
	if !claims.HasConsumer(c.ResourceClaim, pod) {
		if reply, err := merge(fields{"uid": c.UID, "resourceVersion": c.ResourceVersion}); !apierrors.IsConflict(err) {
			return reply, err
		}
	}
	// The merge may be a no-op. Neither write has a resourceVersion, so pods that share the claim do not conflict.
	annotations := fields{claims.FenceAnnotation: c.ResourceVersion + "-" + rand.Text()}
	fenced, err := patch(ctx, a.api, keyOf(c), types.MergePatchType,
		fields{"metadata": fields{"uid": c.UID, "annotations": annotations}})
	if err != nil {
		return nil, err
	}
	var current classicClaim
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(fenced.Object, &current)
	if err != nil || claims.HasConsumer(current.asCurrent(), pod) {
		return fenced, err
	}
	return merge(fields{"uid": c.UID})
}

func (a *classic) release(ctx context.Context, pod *v1.Pod, list claimList) error {
	if err := a.fleet.Writer.PrepareRelease(ctx, pod); err != nil {
		return err
	}
	for _, c := range list {
		others := slices.DeleteFunc(slices.Clone(c.Status.ReservedFor), func(r resourceapi.ResourceClaimConsumerReference) bool { return r.UID == pod.UID })
		_, err := patch(ctx, a.api, keyOf(c), types.MergePatchType, fields{
			"metadata": fields{"resourceVersion": c.ResourceVersion},
			"status":   fields{"reservedFor": others, "deallocationRequested": len(others) == 0 && !c.fixed},
		}, "status")
		if err := ignoreStale(err); err != nil {
			return fmt.Errorf("release claim %s: %w", c.Name, err)
		}
	}
	return nil
}
