package scheduler

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	configv1 "k8s.io/kube-scheduler/config/v1"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	kubefeatures "k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	internalcache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/inventory/live"
	"gpusched.io/gpusched/pkg/plugins/gang"
	"gpusched.io/gpusched/pkg/plugins/gpu"
	"gpusched.io/gpusched/pkg/plugins/spread"
	"gpusched.io/gpusched/pkg/podcreation"
	"gpusched.io/gpusched/pkg/served"
	"gpusched.io/gpusched/pkg/spread/ledger"
)

// Offline is the scheduler, with its real profiles and plugins, over saved objects instead of an API server.
// It evicts no pod and calls no extender. It is not safe for concurrent use.
type Offline struct {
	Inventory *inventory.Inventory
	Classes   podcreation.Classes

	sched        *scheduler.Scheduler
	firstProfile string
	events       replay
	spreaders    map[string]*spread.Plugin
	gangs        *gang.Directory
	// admitter is nil if no profile has SpreadPolicy.
	admitter *ledger.Admitter
}

// SetOfflineGates sets the feature gates of a process that has no cluster. NewOffline calls it too.
var SetOfflineGates = sync.OnceValue(func() error {
	return utilfeature.DefaultMutableFeatureGate.SetFromMap(map[string]bool{
		string(kubefeatures.OpportunisticBatching): false, string(kubefeatures.DRADeviceTaintRules): false,
		// The validation of a selector reads this one.
		string(kubefeatures.DRAListTypeAttributes): true,
	})
})

// NewOffline takes the path of a KubeSchedulerConfiguration, or none. The scheduler can be used until the context ends.
func NewOffline(ctx context.Context, configPath string, objects []runtime.Object) (*Offline, error) {
	completed, err := offlineConfig(configPath)
	if err != nil {
		return nil, err
	}
	o := &Offline{events: replay{}, firstProfile: completed.Profiles[0].SchedulerName}
	a, err := o.assemble(ctx, completed, objects)
	if err != nil {
		return nil, err
	}
	claimEvents := o.events[reflect.TypeFor[*resourceapi.ResourceClaim]()]
	ours := len(claimEvents.handlers)
	if a.recorders, err = a.recordEvents(ctx); err != nil {
		return nil, err
	}
	if o.sched, err = a.build(ctx); err != nil {
		return nil, err
	}
	// Upstream's first act is to start a cache of claims. Only DynamicResources reads it, and it refuses claims without a version.
	claimEvents.handlers = slices.Delete(claimEvents.handlers, ours, ours+1)
	o.Inventory, o.spreaders, o.gangs = a.fleet.Inventory, spreadPlugins(o.sched), a.gangs
	useShortlist(o.sched, o.Inventory)
	o.Classes, _ = podcreation.NewClasses(a.config.InformerFactory)
	if o.admitter = a.admitter; o.admitter != nil {
		o.admitter.WithFilter = func(ctx context.Context, use func(ledger.NodeFilter)) { use(newNodeFilter(ctx, o.sched)) }
	}
	return o, o.load(ctx, objects)
}

// load takes the pods and the devices side by side, as each is about half of the work.
func (o *Offline) load(ctx context.Context, objects []runtime.Object) (err error) {
	var pods, claims, others []runtime.Object
	for _, object := range objects {
		switch object.(type) {
		case *v1.Pod:
			pods = append(pods, object)
		case *resourceapi.ResourceClaim:
			claims = append(claims, object)
		default:
			others = append(others, object)
		}
	}
	if err := o.events.load(others); err != nil {
		return err
	}
	shared := o.sched.Profiles[o.firstProfile].SnapshotSharedLister().(*internalcache.Snapshot)
	if o.sched.Cache, err = newDirectCache(klog.FromContext(ctx), o.sched.Cache, shared); err != nil {
		return err
	}
	var halves errgroup.Group
	halves.Go(func() error { return o.events.load(pods) })
	halves.Go(func() error {
		err := o.events.load(claims)
		// The inventory reads a node's devices when it is first asked about them.
		o.Inventory.Census()
		return err
	})
	return halves.Wait()
}

func offlineConfig(path string) (*config.KubeSchedulerConfiguration, error) {
	given, err := readConfig(path)
	if err = errors.Join(err, SetOfflineGates()); err != nil {
		return nil, err
	}
	if len(given.Extenders) > 0 {
		return nil, fmt.Errorf("%s has extenders, which a simulation cannot call; use a copy without them", path)
	}
	if len(given.Profiles) == 0 {
		given.Profiles = make([]configv1.KubeSchedulerProfile, 1)
	}
	for i := range given.Profiles {
		setDefault(&given.Profiles[i].Plugins, &configv1.Plugins{})
		disable(&given.Profiles[i].Plugins.MultiPoint, names.DefaultPreemption)
	}
	// A shortlist is too short to share out, and the order of results should not depend on timing.
	given.Parallelism = new(int32(1))
	completed, err := Complete(given)
	if err != nil {
		return nil, err
	}
	for _, profile := range completed.Profiles {
		breakTiesByName(profile.Plugins)
	}
	return completed, nil
}

func (o *Offline) assemble(ctx context.Context, completed *config.KubeSchedulerConfiguration, objects []runtime.Object) (*assembly, error) {
	nowhere := &rest.Config{Host: "http://offline.invalid", Transport: noServer{}, QPS: -1}
	client, clientErr := kubernetes.NewForConfig(nowhere)
	api, apiErr := served.New(nowhere)
	if err := errors.Join(clientErr, apiErr); err != nil {
		return nil, err
	}
	api.Replay(objects)
	factory := informers.NewSharedInformerFactory(client, 0)
	o.events.install(factory, &v1.Pod{}, &resourceapi.ResourceClaim{})
	o.events.install(factory, objects...)
	fleet, err := live.Replayed(ctx, api, client, factory)
	if err != nil {
		return nil, err
	}
	c := &appconfig.Config{ComponentConfig: *completed, Client: client, KubeConfig: nowhere, InformerFactory: factory}
	a := &assembly{
		options: &Options{Options: &options.Options{}}, config: new(c.Complete()), fleet: fleet,
		registry: frameworkruntime.Registry{gpu.Name: gpu.FactoryFor(fleet), nameOrderPlugin: newNameOrder},
	}
	for _, f := range features {
		if err := f.install(ctx, a); err != nil {
			return nil, err
		}
	}
	return a, nil
}

// Set adds or updates a pod or a claim, as a watch would.
func (o *Offline) Set(object runtime.Object) error { return o.events.set(object) }

// ListGangMembers returns nothing for a pod without a gang.
func (o *Offline) ListGangMembers(pod *v1.Pod) []types.UID { return o.gangs.GetGang(pod).Members }

// CountSucceededMembers tells the gangs of their members that have succeeded. Call it after the others have been Set.
func (o *Offline) CountSucceededMembers(pods []*v1.Pod) { o.gangs.SetSucceededPods(pods) }

// IsGangShortOfRoom tells whether the last plan for the pod's gang failed because too few members fit.
func (o *Offline) IsGangShortOfRoom(pod *v1.Pod) bool { return o.gangs.IsShortOfRoom(pod) }

// ReplanGangs discards the rejections of all gangs, as their retry timers do in a running scheduler.
func (o *Offline) ReplanGangs() { o.gangs.Reconsider(v1.NamespaceAll) }

// ProfileFor names the profile that stands in for a scheduler: its own, or else the first.
func (o *Offline) ProfileFor(schedulerName string) string {
	if o.sched.Profiles[schedulerName] != nil {
		return schedulerName
	}
	return o.firstProfile
}

func (o *Offline) profileOf(pod *v1.Pod) framework.Framework {
	return o.sched.Profiles[o.ProfileFor(pod.Spec.SchedulerName)]
}

// Admit does the webhook's work on a pod that is about to be created by owner.
func (o *Offline) Admit(ctx context.Context, pod *v1.Pod, owner ledger.Owner) (*v1.Pod, error) {
	if o.admitter == nil {
		return pod, nil
	}
	o.admitter.GetOwner = func(context.Context, *v1.Pod) (ledger.Owner, error) { return owner, nil }
	return o.admitter.Admit(ctx, pod, false)
}

// TargetOf names a pod's SpreadPolicy and the target that a node is in, as policy/target. It is empty under no policy.
func (o *Offline) TargetOf(pod *v1.Pod, nodeName string) string {
	if o.admitter == nil {
		return ""
	}
	policy, node := o.admitter.PolicyOf(pod), o.Inventory.Node(nodeName)
	if policy == nil || node == nil {
		return ""
	}
	target, _ := policy.TargetOf(node)
	return policy.Name + "/" + target
}
