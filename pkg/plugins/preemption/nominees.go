package preemption

import (
	"context"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/plugins/gpu"
	"gpusched.io/gpusched/pkg/plugins/internal/kit"
)

// WatchLag is how long an earmark may look useless before it is given up. The watches may not have shown the evictions yet.
const WatchLag = 5 * time.Second

// abandonAfter ends the earmark of a pod whose attempts no longer reach this plugin, as when its claim is deleted.
const abandonAfter = 6 * WatchLag

// nominee is a pod that has room earmarked.
type nominee struct {
	pod  *v1.Pod
	node string
	// hopeful is when there was last something to wait for.
	hopeful time.Time
}

func (p *Plugin) earmark(chosen *inventory.Placement) {
	pod := chosen.Need.Pod
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.fleet.Earmark(describePod(pod), chosen)
	p.nominees[pod.UID] = &nominee{pod: pod, node: chosen.Node, hopeful: time.Now()}
}

// awaitedNode returns the node that a refused pod should go on waiting for. If waiting has become useless, it gives up the earmark.
func (p *Plugin) awaitedNode(pod *v1.Pod) string {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	n := p.nominees[pod.UID]
	if n == nil {
		return ""
	}
	if p.review(n) != inventory.Unmarked && time.Since(n.hopeful) < WatchLag {
		return n.node
	}
	delete(p.nominees, pod.UID)
	p.fleet.DeleteNominations(pod.UID)
	return ""
}

func (p *Plugin) review(n *nominee) inventory.Outlook {
	outlook := p.fleet.Outlook(n.pod.UID)
	if outlook == inventory.Draining {
		n.hopeful = time.Now()
	}
	return outlook
}

// watchNominees retries the pods that have nothing left to wait for: the framework's cache
// was behind the inventory, an eviction failed, a victim is stuck, or the node has changed.
func (p *Plugin) watchNominees(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		p.mutex.Lock()
		all := slices.Collect(maps.Values(p.nominees))
		p.mutex.Unlock()
		for _, n := range all {
			if p.isDue(n) {
				kit.Activate(ctx, p.handle, n.pod)
			}
		}
		for _, pod := range p.reconcilePreemptors() {
			kit.Activate(ctx, p.handle, pod)
		}
	}, time.Second)
}

func (p *Plugin) isDue(n *nominee) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.nominees[n.pod.UID] != n {
		return false
	}
	outlook := p.review(n)
	if outlook == inventory.Unmarked || time.Since(n.hopeful) > abandonAfter {
		delete(p.nominees, n.pod.UID)
		p.fleet.DeleteNominations(n.pod.UID)
		return false
	}
	return outlook == inventory.Ripe || time.Since(n.hopeful) >= WatchLag
}

// ResumeNominations restores what an earlier leader kept for its preemptors. Call it before the first scheduling cycle.
// It loses nothing but the earmarks if it fails: each pod's next attempt finds its victims leaving.
func (p *Plugin) ResumeNominations(ctx context.Context) {
	p.fleet.NoteEarlierDepartures(func(namespace, name string, uid types.UID) bool {
		pod, err := p.pods.Pods(namespace).Get(name)
		return err == nil && pod.UID == uid
	})
	pods, err := p.pods.List(labels.Everything())
	if err != nil {
		klog.FromContext(ctx).Error(err, "Could not look for nominated pods")
	}
	for _, pod := range pods {
		if pod.Status.NominatedNodeName == "" || pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || pod.Spec.SchedulerName != p.handle.ProfileName() {
			continue
		}
		// A pod with a pinned claim was nominated on its way to being bound, and has its devices.
		if need, err := p.fleet.Need(gpu.WithServedClaims(p.fleet, pod)); err == nil && (len(need.Pinned) == 0 || len(need.Unallocated) > 0) {
			p.resumeNomination(need)
		}
	}
}

func (p *Plugin) resumeNomination(need *inventory.Need) {
	chosen := p.planner.Resume(need)
	switch {
	case chosen == nil:
	case len(p.getGang(need.Pod).Members) > 0:
		// The gang plugin replaces this nomination when it plans the gang again.
		p.fleet.Earmark(describePod(need.Pod), chosen)
	default:
		p.earmark(chosen)
	}
}
