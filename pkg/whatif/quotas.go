package whatif

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/admission/plugin/resourcequota"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/apiserver/pkg/quota/v1/generic"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/dynamic-resource-allocation/deviceclass/extendedresourcecache"
	"k8s.io/klog/v2"
	evaluators "k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
	"k8s.io/utils/clock"

	"gpusched.io/gpusched/pkg/snapshot"
)

// quotas charges new pods and claims to the ResourceQuotas of their namespaces, with upstream's evaluators.
type quotas struct {
	saved       *snapshot.Snapshot
	byNamespace map[string][]v1.ResourceQuota
	evaluators  map[reflect.Type]quotav1.Evaluator
}

// newQuotas leaves the pods that pass isNew out of the usage.
func newQuotas(saved *snapshot.Snapshot, isNew func(*v1.Pod) bool) (*quotas, error) {
	q := &quotas{saved: saved, byNamespace: map[string][]v1.ResourceQuota{}}
	all := snapshot.All[*v1.ResourceQuota](saved)
	if len(all) == 0 {
		return q, nil
	}
	existing := map[string]cache.Indexer{
		"pods":                   newIndexer(slices.DeleteFunc(snapshot.All[*v1.Pod](saved), isNew)),
		"resourceclaims":         newIndexer(snapshot.All[*resourceapi.ResourceClaim](saved)),
		"persistentvolumeclaims": newIndexer(slices.DeleteFunc(snapshot.All[*v1.PersistentVolumeClaim](saved), isNewVolumeClaim)),
	}
	getLister := func(resource schema.GroupVersionResource) (cache.GenericLister, error) {
		return cache.NewGenericLister(existing[resource.Resource], resource.GroupResource()), nil
	}
	classes := extendedresourcecache.NewExtendedResourceCache(klog.Background())
	for _, class := range snapshot.All[*resourceapi.DeviceClass](saved) {
		classes.OnAdd(class, true)
	}
	q.evaluators = map[reflect.Type]quotav1.Evaluator{
		reflect.TypeFor[*v1.Pod]():                   evaluators.NewPodEvaluator(getLister, clock.RealClock{}),
		reflect.TypeFor[*v1.PersistentVolumeClaim](): evaluators.NewPersistentVolumeClaimEvaluator(getLister),
		reflect.TypeFor[*resourceapi.ResourceClaim](): evaluators.NewResourceClaimEvaluator(getLister, classes, corelisters.NewPodLister(existing["pods"]),
			func(string, types.UID) ([]*resourceapi.ResourceClaim, error) { return nil, nil }),
	}
	registry := generic.NewRegistry(slices.Collect(maps.Values(q.evaluators)))
	for _, quota := range all {
		used, err := quotav1.CalculateUsage(quota.Namespace, quota.Spec.Scopes, quota.Spec.Hard, registry, quota.Spec.ScopeSelector)
		if err != nil {
			return nil, fmt.Errorf("ResourceQuota %s: %w", quota.Name, err)
		}
		// The status also counts what a snapshot omits. A manifest has none, and an edited limit has no entry in it.
		maps.Copy(used, quota.Status.Used)
		quota = new(*quota)
		quota.Status = v1.ResourceQuotaStatus{Hard: quota.Spec.Hard, Used: used}
		q.byNamespace[quota.Namespace] = append(q.byNamespace[quota.Namespace], *quota)
	}
	return q, nil
}

func newIndexer[T snapshot.Object](objects []T) cache.Indexer {
	indexer := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	for _, object := range objects {
		_ = indexer.Add(object) // Only an object without metadata fails.
	}
	return indexer
}

// charge takes a pod, a ResourceClaim or a PersistentVolumeClaim. It charges nothing if it fails.
func (q *quotas) charge(object snapshot.Object) error {
	applicable := q.byNamespace[object.GetNamespace()]
	if len(applicable) == 0 {
		return nil
	}
	evaluator := q.evaluators[reflect.TypeOf(object)]
	attributes := newCreateAttributes(object, object.GetNamespace(), object.GetName(), evaluator.GroupResource().WithVersion("v1"))
	charged, err := resourcequota.CheckRequest(applicable, attributes, evaluator, nil)
	if err != nil {
		return err
	}
	q.byNamespace[object.GetNamespace()] = charged
	if pod, isPod := object.(*v1.Pod); isPod && len(pod.Spec.ResourceClaims) == 0 {
		q.noteDeviceLimits(applicable)
	}
	return nil
}

// refund reverts the charge for an object that is deleted.
func (q *quotas) refund(object snapshot.Object) {
	applicable, evaluator := q.byNamespace[object.GetNamespace()], q.evaluators[reflect.TypeOf(object)]
	for i := range applicable {
		// The evaluators fail only for an object of another type.
		if matches, _ := evaluator.Matches(&applicable[i], object); matches {
			usage, _ := evaluator.Usage(object)
			used := applicable[i].Status.Used
			applicable[i].Status.Used = quotav1.SubtractWithNonNegativeResult(used, quotav1.Mask(usage, quotav1.ResourceNames(used)))
		}
	}
}

// noteDeviceLimits is for a pod whose extended resources may become a claim only once it is scheduled.
func (q *quotas) noteDeviceLimits(applicable []v1.ResourceQuota) {
	for _, quota := range applicable {
		for name := range quota.Spec.Hard {
			if strings.HasSuffix(string(name), v1.ResourceClaimsPerClass) {
				q.saved.Note("the limit of ResourceQuota %s on %s is not applied to extended resources", quota.Name, name)
			}
		}
	}
}
