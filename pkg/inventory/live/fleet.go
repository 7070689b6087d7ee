// Package live keeps an inventory in step with an API server.
package live

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	resourcelisters "k8s.io/client-go/listers/resource/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/served"
)

// TaintRuleVersions lists where DeviceTaintRules may be served, newest first.
var TaintRuleVersions = []schema.GroupVersionResource{
	{Group: resourceapi.GroupName, Version: "v1", Resource: "devicetaintrules"},
	{Group: resourceapi.GroupName, Version: "v1beta2", Resource: "devicetaintrules"},
	{Group: resourceapi.GroupName, Version: "v1alpha3", Resource: "devicetaintrules"},
}

// Fleet is the inventory of one cluster, with the means to change that cluster. All profiles of a scheduler share one.
type Fleet struct {
	*inventory.Inventory
	Writer *claims.Writer
	API    *served.API
	// HasClaims is false on a cluster without resource.k8s.io/v1.
	HasClaims bool

	podObservers []PodObserver
	// guard is nil without webhooks.
	guard Guard

	client   kubernetes.Interface
	metadata metadata.Interface
	pods     corelisters.PodLister
	nodes    corelisters.NodeLister
	// claims is nil unless HasClaims is set.
	claims  resourcelisters.ResourceClaimLister
	sources []cache.InformerSynced
	// schedulerNames selects the pods that TakeOver fences. It is empty without leader election.
	schedulerNames []string
	// synced is closed when the inventory has what its informers listed, and leading when it may be acted on.
	synced, leading chan struct{}
	takeOver, wake  sync.Once
	// lifetime outlasts the scheduling cycle that happens to start the takeover.
	lifetime context.Context
}

// Watch feeds a new inventory from the factory's informers, which the caller starts.
func Watch(ctx context.Context, config *rest.Config, client kubernetes.Interface, factory informers.SharedInformerFactory) (*Fleet, error) {
	api, apiErr := served.New(config)
	metadataClient, metadataErr := metadata.NewForConfig(config)
	if err := errors.Join(apiErr, metadataErr); err != nil {
		return nil, err
	}
	f, err := newFleet(ctx, api, client, factory)
	if err != nil {
		return nil, err
	}
	f.metadata = metadataClient
	go func() {
		if AwaitSync(ctx, f.sources...) == nil {
			close(f.synced)
		}
	}()
	return f, nil
}

// Replayed is Watch for informers that the caller feeds by hand. The fleet leads from the start,
// and never counts as synced, so that nothing runs in the background and no pod waits for an event.
func Replayed(ctx context.Context, api *served.API, client kubernetes.Interface, factory informers.SharedInformerFactory) (*Fleet, error) {
	f, err := newFleet(ctx, api, client, factory)
	if err == nil {
		f.takeOver.Do(func() { close(f.leading) })
	}
	return f, err
}

func newFleet(ctx context.Context, api *served.API, client kubernetes.Interface, factory informers.SharedInformerFactory) (*Fleet, error) {
	inv := inventory.New()
	f := &Fleet{
		Inventory: inv, API: api, Writer: claims.NewWriter(client, inv), HasClaims: utilfeature.DefaultFeatureGate.Enabled(features.DynamicResourceAllocation),
		client: client, synced: make(chan struct{}), leading: make(chan struct{}), lifetime: ctx,
		pods: factory.Core().V1().Pods().Lister(), nodes: factory.Core().V1().Nodes().Lister(),
	}
	err := errors.Join(
		f.follow(factory.Core().V1().Nodes().Informer(), served.Handler(inv.SetNode, inv.RemoveNode)),
		f.follow(factory.Core().V1().Pods().Informer(), served.Handler(f.setPod, f.removePod)))
	if err == nil && f.HasClaims {
		dra := factory.Resource().V1()
		f.claims = dra.ResourceClaims().Lister()
		f.sources = append(f.sources, served.Watch(ctx, f.API, inv.SetTaintRule, inv.RemoveTaintRule, TaintRuleVersions...))
		ledger, indexErr := newOrderedLedger(inv, dra.ResourceClaims().Informer())
		f.Writer = claims.NewWriter(client, ledger)
		err = errors.Join(indexErr,
			f.follow(dra.DeviceClasses().Informer(), served.Handler(inv.SetClass, inv.RemoveClass)),
			f.follow(dra.ResourceSlices().Informer(), served.Handler(inv.SetSlice, inv.RemoveSlice)),
			f.follow(dra.ResourceClaims().Informer(), served.Handler(inv.SetClaim, inv.RemoveClaim)))
	}
	return f, err
}

func (f *Fleet) follow(informer cache.SharedIndexInformer, handler cache.ResourceEventHandler) error {
	registration, err := informer.AddEventHandler(handler)
	if err == nil {
		f.sources = append(f.sources, registration.HasSynced)
	}
	return err
}

// AwaitSync is cache.WaitForCacheSync without its delay of up to a tenth of a second.
func AwaitSync(ctx context.Context, sources ...cache.InformerSynced) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(sources, func(synced cache.InformerSynced) bool { return !synced() }), nil
	})
}

// Synced tells whether the inventory has seen what existed at the start.
func (f *Fleet) Synced() bool { return isClosed(f.synced) }

// Leading tells whether TakeOver has finished.
func (f *Fleet) Leading() bool { return isClosed(f.leading) }

func isClosed(signal chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// WakeThrough sends the waiting pods that a change could help back to the
// scheduling queue. Only the first call counts, since profiles share one queue.
func (f *Fleet) WakeThrough(activate func(klog.Logger, map[string]*v1.Pod)) {
	f.wake.Do(func() { go f.runWakeups(f.lifetime, activate) })
}

func (f *Fleet) runWakeups(ctx context.Context, activate func(klog.Logger, map[string]*v1.Pod)) {
	select {
	case <-f.synced:
	case <-ctx.Done():
		return
	}
	go wait.UntilWithContext(ctx, f.deepen, 100*time.Millisecond)
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			f.Tick(now)
		case <-f.Changes():
			pods := map[string]*v1.Pod{}
			for _, pod := range f.Wakeups() {
				pods[string(pod.UID)] = pod
			}
			if len(pods) > 0 {
				activate(klog.FromContext(ctx), pods)
			}
		}
	}
}

// deepen rests as long as it works, so that hard claims take half a core at most.
func (f *Fleet) deepen(ctx context.Context) {
	for start := time.Now(); ctx.Err() == nil && f.Deepen(); start = time.Now() {
		time.Sleep(time.Since(start))
	}
}
