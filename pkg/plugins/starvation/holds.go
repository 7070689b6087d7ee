package starvation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/placement"
)

// turn is a pod's or gang's latest try for a hold.
type turn struct {
	// invited says that the pod was woken for the try, and has not come yet.
	invited bool
	next    time.Time
}

// invite wakes as many overlooked pods as there are holds to be had. A hold is planned in the pod's own cycle, where the filters can be asked.
func (p *Plugin) invite(ctx context.Context) {
	now := time.Now()
	vacancies, pods := p.args.MaxHolds-len(p.inventory.NodeHolds()), map[string]*v1.Pod{}
	overlooked := p.inventory.Overlooked(now.Add(-p.args.HoldAfter.Duration))
	p.mutex.Lock()
	waiting := sets.New[types.UID]()
	for _, pod := range overlooked {
		waiting.Insert(pod.UID)
	}
	maps.DeleteFunc(p.turns, func(uid types.UID, t turn) bool { return now.After(t.next) && !waiting.Has(uid) })
	// Pods that have had no try go first. Otherwise a few pods whose nodes never drain would take every hold in turn.
	slices.SortStableFunc(overlooked, func(a, b *v1.Pod) int { return p.turns[a.UID].next.Compare(p.turns[b.UID].next) })
	for _, pod := range overlooked {
		if now.After(p.turns[pod.UID].next) && len(pods) < vacancies && pod.Spec.SchedulerName == p.handle.ProfileName() {
			pods[string(pod.UID)] = pod
			p.turns[pod.UID] = turn{invited: true, next: now.Add(p.args.HoldAfter.Duration)}
		}
	}
	p.mutex.Unlock()
	if len(pods) > 0 {
		p.handle.Activate(klog.FromContext(ctx), pods)
	}
}

// IsDue tells whether a gang, known by its PodGroup's UID and refused since the given time, may try for a hold now.
func (p *Plugin) IsDue(uid types.UID, since time.Time) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	_, recent := p.turns[uid]
	return !recent && time.Since(since) >= p.args.HoldAfter.Duration && p.hasVacancy()
}

func (p *Plugin) hasVacancy() bool { return len(p.inventory.NodeHolds()) < p.args.MaxHolds }

func (p *Plugin) rest(uid types.UID, until time.Time) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.turns[uid] = turn{next: until}
}

// Hold holds the nodes that are closest to fitting a request. It holds none if the request
// would not fit even on empty nodes. It must be called in a scheduling cycle.
func (p *Plugin) Hold(ctx context.Context, uid types.UID, owner string, request *placement.Request) error {
	p.rest(uid, time.Now().Add(p.args.HoldAfter.Duration))
	plan, err := p.planner.Plan(ctx, request, placement.Draining)
	if _, hopeless := errors.AsType[*placement.ShortfallError](err); hopeless {
		return nil
	} else if err != nil {
		return err
	}
	h := &inventory.NodeHold{
		Owner: owner, Pods: sets.New[types.UID](), Nodes: sets.New[string](),
		Priority: placement.Preempting(request.Members...).Earmarks, Until: time.Now().Add(p.args.HoldFor.Duration),
	}
	for _, member := range request.Members {
		h.Pods.Insert(member.Pod.UID)
		if created := member.Pod.CreationTimestamp.Time; h.Created.IsZero() || created.Before(h.Created) {
			h.Created = created
		}
	}
	for _, chosen := range plan.Placements {
		h.Nodes.Insert(chosen.Node)
	}
	p.rest(uid, h.Until.Add(p.args.HoldFor.Duration))
	p.inventory.HoldNodes(h)
	klog.FromContext(ctx).Info("Holding nodes as they drain", "for", owner, "nodes", len(h.Nodes), "until", h.Until)
	return nil
}

// Progress says what is held for a pod, if anything.
func (p *Plugin) Progress(pod *v1.Pod) string {
	holds := p.inventory.NodeHolds()
	at := slices.IndexFunc(holds, func(h *inventory.NodeHold) bool { return h.Pods.Has(pod.UID) })
	if at < 0 {
		return ""
	}
	return fmt.Sprintf("holding %d node(s) as they drain, such as %s.", len(holds[at].Nodes), slices.Min(holds[at].Nodes.UnsortedList()))
}
