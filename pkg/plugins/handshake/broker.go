package handshake

import (
	"context"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/apis/podscheduling"
	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory/live"
	"gpusched.io/gpusched/pkg/served"
)

const sweepInterval = time.Minute

// Broker follows the handshakes of one cluster. All profiles of a scheduler share one.
type Broker struct {
	// Sources must have synced before the first pod is scheduled.
	Sources []cache.InformerSynced

	fleet   *live.Fleet
	pods    corelisters.PodLister
	adapter adapter
	offers  offers
	board   *board
}

// Watch picks the API that the server has. The caller starts the factory's informers.
func Watch(ctx context.Context, fleet *live.Fleet, factory informers.SharedInformerFactory) (_ *Broker, err error) {
	b := &Broker{fleet: fleet, pods: factory.Core().V1().Pods().Lister(), board: newBoard()}
	resource := podscheduling.Resource
	if fleet.HasClaims {
		b.adapter, err = watchCurrent(fleet, factory, b.board)
	} else {
		var version string
		if b.adapter, version, b.Sources, err = watchClassic(ctx, fleet, factory, b.board); version != "" {
			resource = classicResource(version, resource.Resource)
		}
	}
	if err != nil {
		return nil, err
	}
	b.offers = offers{resource: resource, api: fleet.API.Dynamic.Resource(resource)}
	b.Sources = append(b.Sources, served.WatchIfAllowed(ctx, fleet.API, b.board.setOffer, b.board.removeOffer, b.board.setDenial, resource))
	_, err = factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(old, pod any) { b.podUpdated(old.(*v1.Pod), pod.(*v1.Pod)) },
		DeleteFunc: served.Handler(nil, b.board.podLeft).OnDelete,
	})
	return b, err
}

func (b *Broker) podUpdated(old, pod *v1.Pod) {
	switch {
	case len(old.Spec.ResourceClaims) == 0 || old.Spec.NodeName != "":
	case old.UID != pod.UID || pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil:
		b.board.podLeft(old)
	case !b.fleet.HasClaims && !equality.Semantic.DeepEqual(old.Status.ResourceClaimStatuses, pod.Status.ResourceClaimStatuses):
		b.board.podChanged(keyOf(pod))
	}
}

// Waiting returns the pods that have been told to wait for a controller. None of them is in the inventory's waiting room.
func (b *Broker) Waiting() sets.Set[types.UID] {
	waiting := sets.New[types.UID]()
	b.board.locked(func() {
		for _, t := range b.board.talks {
			if t.told {
				waiting.Insert(t.pod.UID)
			}
		}
	})
	return waiting
}

// standing is where a pod's handshake stands at one moment.
type standing struct {
	claims, pending claimList
	// offer is the pod's context, or nil. An earlier pod of the same name may have left a stray one instead.
	offer, stray *podscheduling.PodSchedulingContext
	newestOffer  string
	// refused maps nodes to a driver that has refused them.
	refused map[string]string
	// silent says that one of the pending claims' drivers has stopped answering.
	silent bool
	// denial is set while contexts cannot be listed, so that no answer would be seen.
	denial error
	// ended says that the pod is bound or gone.
	ended   bool
	history history
}

// look registers for changes before it reads, so that none can fall in between. The error says what keeps the pod off every node.
func (b *Broker) look(t *talk, pod *v1.Pod) (s standing, err error) {
	resolved, err := b.adapter.resolve(pod)
	if err == nil {
		b.board.follow(t, claims.Keys(resolved))
		s.claims, err = b.adapter.read(resolved)
	}
	s.pending = s.claims.pending()
	b.board.locked(func() {
		t.claims, s.denial = s.claims, b.board.denial
		s.offer, s.newestOffer, s.history, s.ended = b.board.offers[keyOf(pod)], b.board.newestOffer, t.history, t.ended
		s.silent = slices.ContainsFunc(s.pending, func(c claim) bool { return b.board.silent.Has(c.driver) })
	})
	if s.offer != nil && !metav1.IsControlledBy(s.offer, pod) {
		s.offer, s.stray = nil, s.offer
	}
	if s.refused = s.pending.refusals(s.offer); len(s.pending) > 0 {
		maps.Copy(s.refused, s.history.refused)
	}
	return s, err
}

func (s *standing) selectedNode() string {
	if s.offer == nil {
		return ""
	}
	return s.offer.Spec.SelectedNode
}

func (s *standing) offered(node string) bool {
	return s.offer != nil && slices.Contains(s.offer.Spec.PotentialNodes, node)
}

func (b *Broker) wakeAfter(pod *v1.Pod, delay time.Duration) {
	key := keyOf(pod)
	time.AfterFunc(delay, func() { b.board.podChanged(key) })
}

// Sweep deletes the contexts that a crash or a failed write has left on bound pods, until the context ends. Run it only as the leader.
func (b *Broker) Sweep(ctx context.Context) { wait.UntilWithContext(ctx, b.sweep, sweepInterval) }

func (b *Broker) sweep(ctx context.Context) {
	talking, contexts := b.board.tidy()
	for _, pod := range talking {
		// Its talk may have begun just after the event that should have ended it.
		if latest, err := b.pods.Pods(pod.Namespace).Get(pod.Name); err != nil || latest.UID != pod.UID || latest.Spec.NodeName != "" {
			b.board.podLeft(pod)
		}
	}
	for _, offer := range contexts {
		// The garbage collector sees to those of deleted pods.
		pod, err := b.pods.Pods(offer.Namespace).Get(offer.Name)
		if err != nil || pod.Spec.NodeName == "" || offer.Labels[managedByLabel] != claims.FieldManager {
			continue
		}
		if err := b.offers.remove(ctx, offer); err != nil {
			klog.FromContext(ctx).Error(err, "Will try again", "pod", klog.KObj(pod))
		}
	}
}
