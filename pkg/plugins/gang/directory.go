package gang

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/utils/lru"

	"gpusched.io/gpusched/pkg/inventory/live"
	"gpusched.io/gpusched/pkg/placement"
	"gpusched.io/gpusched/pkg/served"
)

// Directory follows the gangs of a cluster. All profiles of a scheduler share one.
type Directory struct {
	fleet  *live.Fleet
	client kubernetes.Interface
	// native says that the scheduler runs upstream's cycle for native PodGroups.
	native bool
	// installed says that the PodGroup CRD is known to exist. Until then, absentAt is when it last did not.
	installed atomic.Bool
	absentAt  time.Time
	sources   []cache.InformerSynced
	// foresee tells what outside controllers have said about a pod.
	foresee func(*v1.Pod) (placement.Objection, error)
	// due has a token when some gang has members to wake.
	due chan struct{}

	// mutex covers every gang. The queue calls PreEnqueue under its own lock, so nothing is activated under this one.
	mutex   sync.Mutex
	gangs   map[key]*gang
	byPod   map[types.UID]*gang
	plugins map[string]*Plugin
	// denial is set while PodGroups cannot be listed.
	denial error
	// neverBound has the UIDs of the latest pods that left their gangs without having been bound.
	neverBound *lru.Cache
}

func newDirectory(fleet *live.Fleet, client kubernetes.Interface) *Directory {
	return &Directory{
		fleet: fleet, client: client, native: utilfeature.DefaultFeatureGate.Enabled(features.GenericWorkload),
		due: make(chan struct{}, 1), neverBound: lru.New(maxNeverBound),
		gangs: map[key]*gang{}, byPod: map[types.UID]*gang{}, plugins: map[string]*Plugin{},
	}
}

// Watch feeds a new directory from the factory's informers, which the caller starts.
func Watch(ctx context.Context, fleet *live.Fleet, client kubernetes.Interface, factory informers.SharedInformerFactory) (*Directory, error) {
	d := newDirectory(fleet, client)
	fleet.AddPodObserver(d)
	d.sources = append(d.sources, fleet.Synced, served.WatchIfAllowed(ctx, fleet.API, d.setGroup, d.removeGroup, d.setDenial, PodGroups))
	if !d.native {
		return d, nil
	}
	remove := func(group *schedulingv1beta1.PodGroup) { d.setSpec(keyOf(group, true), nil) }
	registration, err := factory.Scheduling().V1beta1().PodGroups().Informer().AddEventHandler(served.Handler(d.setNativeGroup, remove))
	if err != nil {
		return nil, err
	}
	d.sources = append(d.sources, registration.HasSynced)
	return d, nil
}

// Consult has plans follow the word of outside controllers. It must be called before the first pod is scheduled.
func (d *Directory) Consult(foresee func(*v1.Pod) (placement.Objection, error)) { d.foresee = foresee }

// Sources must have synced before the first pod is scheduled.
func (d *Directory) Sources() []cache.InformerSynced { return d.sources }

// discoverCRD asks the server whether the PodGroup CRD exists, since the watch takes some seconds to notice a new one.
// It is for the scheduling goroutine.
func (d *Directory) discoverCRD(ctx context.Context) error {
	if d.installed.Load() || time.Since(d.absentAt) < 100*time.Millisecond {
		return nil
	}
	found, err := d.fleet.API.First(ctx, PodGroups)
	if d.absentAt = time.Now(); found != nil {
		d.installed.Store(true)
	}
	return err
}

// GetGang implements placement.GangLookup.
func (d *Directory) GetGang(pod *v1.Pod) placement.Gang {
	if _, named := d.gangOf(pod); !named {
		return placement.Gang{}
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	g := d.byPod[pod.UID]
	if g == nil || g.spec == nil && d.denialOf(g) == nil {
		return placement.Gang{}
	}
	var result placement.Gang
	isSuperseded := g.isSuperseded(g.members[pod.UID])
	for uid, m := range g.members {
		if g.isSuperseded(m) == isSuperseded {
			result.Members = append(result.Members, uid)
		}
	}
	switch {
	case g.spec == nil || g.spec.disruptionMode == disruptAll:
	case g.spec.disruptionMode == disruptSingle:
		result.Surplus = len(result.Members)
	default:
		// The inventory leaves out the members whose eviction has been decided.
		result.Surplus = max(len(d.fleet.Residents(result.Members))-g.spec.minimum, 0)
	}
	return result
}

// Waiting returns the members of the gangs that are refused, or whose victims have yet to leave.
func (d *Directory) Waiting() sets.Set[types.UID] {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	waiting := sets.New[types.UID]()
	for _, g := range d.gangs {
		if g.refusal != nil || g.round != nil && g.round.draining {
			for _, m := range d.unbound(g) {
				waiting.Insert(m.pod.UID)
			}
		}
	}
	return waiting
}

func (d *Directory) gangNamed(k key) *gang {
	if d.gangs[k] == nil {
		d.gangs[k] = &gang{
			key: k, members: map[types.UID]*member{}, limits: map[string]int{},
			workloads: map[string]*workload{}, lostMembers: map[types.UID]*lostMember{},
		}
	}
	return d.gangs[k]
}

func (d *Directory) setSpec(k key, s *spec) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	g := d.gangNamed(k)
	if s == nil || g.spec == nil || *s != *g.spec {
		g.spec = s
		d.fail(g, "its PodGroup changed")
		d.changed(g)
	}
}

// Reconsider has the waiting gangs of a namespace, or of all, planned again. It is for a change that no count of room would show.
func (d *Directory) Reconsider(namespace string) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for _, g := range d.gangs {
		if g.round == nil && g.tally[pending] > 0 && (namespace == v1.NamespaceAll || namespace == g.key.Namespace) {
			d.changed(g)
		}
	}
}

// changed makes the last refusal void.
func (d *Directory) changed(g *gang) {
	g.version++
	g.grownAt, g.refusal, g.asleep, g.isSucceededCurrent = time.Now(), nil, true, false
	d.updateStarted(g)
	d.updateLostMembers(g)
	if g.tally[pending] == 0 {
		g.refusedSince, g.evictions = time.Time{}, nil
	}
	if g.spec == nil && len(g.members) == 0 && g.round == nil && d.gangs[g.key] == g {
		delete(d.gangs, g.key)
	} else if g.round == nil && g.isComplete() {
		d.signal()
	}
}

func (d *Directory) signal() {
	select {
	case d.due <- struct{}{}:
	default:
	}
}

// GetMinMember returns the minMember of the PodGroup that pod names, or 0. The pod need not exist.
func (d *Directory) GetMinMember(pod *v1.Pod) int {
	key, _ := d.gangOf(pod)
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if g := d.gangs[key]; g != nil && g.spec != nil {
		return g.spec.minimum
	}
	return 0
}
