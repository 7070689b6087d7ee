package snapshot

import (
	"reflect"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	appsdefaults "k8s.io/kubernetes/pkg/apis/apps/v1"
	batchdefaults "k8s.io/kubernetes/pkg/apis/batch/v1"
	coredefaults "k8s.io/kubernetes/pkg/apis/core/v1"
	resourceinstall "k8s.io/kubernetes/pkg/apis/resource/install"
	storagedefaults "k8s.io/kubernetes/pkg/apis/storage/v1"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

// scheme has the API server's defaults, and the conversions between versions of the DRA types.
var scheme = func() *runtime.Scheme {
	s := runtime.NewScheme()
	resourceinstall.Install(s)
	builder := runtime.NewSchemeBuilder(coredefaults.AddToScheme, appsdefaults.AddToScheme, batchdefaults.AddToScheme,
		storagedefaults.AddToScheme, nodev1.AddToScheme, schedulingv1.AddToScheme, schedulingv1beta1.AddToScheme,
		v1alpha1.AddToScheme, addPodGroups)
	utilruntime.Must(builder.AddToScheme(s))
	return s
}()

// Kind is a kind of object that a snapshot can hold.
type Kind struct {
	schema.GroupVersionKind
	goType   reflect.Type
	resource string
	traits   trait
	// older versions are converted, newest first.
	older []string
}

type trait uint8

const (
	namespaced trait = 1 << iota
	// optional kinds refine an answer, so a user who may not list them still gets one.
	optional
)

func kind[T Object](version schema.GroupVersion, resource string, traits trait, older ...string) *Kind {
	goType := reflect.TypeFor[T]()
	return &Kind{GroupVersionKind: version.WithKind(goType.Elem().Name()), goType: goType, resource: resource, traits: traits, older: older}
}

func (k *Kind) is(t trait) bool { return k.traits&t != 0 }

var (
	// Namespaces is enough to complete their names.
	Namespaces = kind[*v1.Namespace](v1.SchemeGroupVersion, "namespaces", optional)
	// Pods is likewise.
	Pods = kind[*v1.Pod](v1.SchemeGroupVersion, "pods", namespaced)

	// Hardware tells which GPUs there are.
	Hardware = []*Kind{
		kind[*v1.Node](v1.SchemeGroupVersion, "nodes", 0),
		kind[*resourceapi.DeviceClass](resourceapi.SchemeGroupVersion, "deviceclasses", 0, "v1beta2", "v1beta1"),
		kind[*resourceapi.ResourceSlice](resourceapi.SchemeGroupVersion, "resourceslices", 0, "v1beta2", "v1beta1"),
		kind[*resourceapi.DeviceTaintRule](resourceapi.SchemeGroupVersion, "devicetaintrules", optional, "v1beta2", "v1alpha3"),
	}
	// Usage adds who holds them.
	Usage = append(slices.Clip(Hardware),
		kind[*resourceapi.ResourceClaim](resourceapi.SchemeGroupVersion, "resourceclaims", namespaced, "v1beta2", "v1beta1"), Pods)

	templates   = kind[*resourceapi.ResourceClaimTemplate](resourceapi.SchemeGroupVersion, "resourceclaimtemplates", namespaced|optional, "v1beta2", "v1beta1")
	controllers = []*Kind{
		kind[*appsv1.Deployment](appsv1.SchemeGroupVersion, "deployments", namespaced|optional),
		kind[*appsv1.StatefulSet](appsv1.SchemeGroupVersion, "statefulsets", namespaced|optional),
		kind[*appsv1.DaemonSet](appsv1.SchemeGroupVersion, "daemonsets", namespaced|optional),
		kind[*appsv1.ReplicaSet](appsv1.SchemeGroupVersion, "replicasets", namespaced|optional),
		kind[*batchv1.CronJob](batchv1.SchemeGroupVersion, "cronjobs", namespaced|optional),
		kind[*batchv1.Job](batchv1.SchemeGroupVersion, "jobs", namespaced|optional),
	}
	// Workloads adds to Usage the objects that make pods and claims.
	Workloads = slices.Concat(Usage, []*Kind{templates}, controllers)

	podGroups       = kind[*PodGroup](podGroupVersion, "podgroups", namespaced|optional)
	nativePodGroups = kind[*schedulingv1beta1.PodGroup](schedulingv1beta1.SchemeGroupVersion, "podgroups", namespaced|optional)

	// Scheduling adds to Usage all else that decides where a pod goes.
	Scheduling = append(slices.Clip(Usage), templates, Namespaces,
		kind[*v1alpha1.SpreadPolicy](v1alpha1.GroupVersion, "spreadpolicies", namespaced|optional),
		podGroups, nativePodGroups,
		kind[*v1.LimitRange](v1.SchemeGroupVersion, "limitranges", namespaced|optional),
		kind[*v1.ResourceQuota](v1.SchemeGroupVersion, "resourcequotas", namespaced|optional),
		kind[*schedulingv1.PriorityClass](schedulingv1.SchemeGroupVersion, "priorityclasses", optional),
		kind[*nodev1.RuntimeClass](nodev1.SchemeGroupVersion, "runtimeclasses", optional),
		kind[*v1.PersistentVolume](v1.SchemeGroupVersion, "persistentvolumes", optional),
		kind[*v1.PersistentVolumeClaim](v1.SchemeGroupVersion, "persistentvolumeclaims", namespaced|optional),
		kind[*storagev1.StorageClass](storagev1.SchemeGroupVersion, "storageclasses", optional),
		kind[*storagev1.CSINode](storagev1.SchemeGroupVersion, "csinodes", optional),
		kind[*storagev1.CSIDriver](storagev1.SchemeGroupVersion, "csidrivers", optional),
		kind[*storagev1.CSIStorageCapacity](storagev1.SchemeGroupVersion, "csistoragecapacities", namespaced|optional),
	)

	allKinds = slices.Concat(Scheduling, controllers)
)

// kindNamed returns nil for a kind that has no bearing on GPUs. It ignores case, so that a slip is not taken for another kind.
func kindNamed(name schema.GroupKind) *Kind {
	for _, k := range allKinds {
		if k.Group == name.Group && strings.EqualFold(k.Kind, name.Kind) {
			return k
		}
	}
	return nil
}

func (k *Kind) versions() []string { return append([]string{k.Version}, k.older...) }

// current converts an object from any of the kind's versions.
func (k *Kind) current(object runtime.Object) (Object, error) {
	if reflect.TypeOf(object) != k.goType {
		internal, err := scheme.ConvertToVersion(object, runtime.InternalGroupVersioner)
		if err != nil {
			return nil, err
		}
		if object, err = scheme.ConvertToVersion(internal, k.GroupVersion()); err != nil {
			return nil, err
		}
	}
	object.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
	return object.(Object), nil
}
