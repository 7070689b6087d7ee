package gang

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/plugins/preemption"
)

const tendInterval = 100 * time.Millisecond

// Run wakes and repairs gangs until the context ends. It is for the leader.
func (d *Directory) Run(ctx context.Context) {
	go wait.UntilWithContext(ctx, d.recountAll, tendInterval)
	ticker := time.NewTicker(tendInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-d.due:
		}
		if p, pods := d.tendAll(ctx); len(pods) > 0 {
			p.handle.Activate(klog.FromContext(ctx), pods)
		}
	}
}

// tendAll returns the pods to wake, and any plugin to do it with, since profiles share one queue.
func (d *Directory) tendAll(ctx context.Context) (p *Plugin, pods map[string]*v1.Pod) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	pods = map[string]*v1.Pod{}
	for _, g := range d.gangs {
		for _, m := range d.tend(ctx, g) {
			m.parked = false
			p, pods[string(m.pod.UID)] = d.plugins[m.pod.Spec.SchedulerName], m.pod
		}
	}
	return p, pods
}

// tend returns the members to wake.
func (d *Directory) tend(ctx context.Context, g *gang) []*member {
	if g.round != nil {
		d.tendRound(g, g.round)
	}
	d.updateLostMembers(g)
	d.startTasks(ctx, g)
	if g.isRepairing() || g.tally[pending]+g.tally[forming] == 0 {
		return nil
	}
	if g.asleep && (g.round != nil || !g.isGrowing()) {
		g.asleep = false
		return d.unbound(g)
	}
	// One member is enough to plan for all.
	if r := g.refusal; g.round == nil && r != nil && !r.stale && (r.mayFit && time.Now().After(r.retryAt) || d.isStarving(g)) {
		r.stale = true
		return d.unbound(g)[:1]
	}
	return nil
}

func (d *Directory) isStarving(g *gang) bool {
	// The PodGroup can go while its gang is being planned.
	if g.spec == nil || g.refusal.request == nil || g.refusedSince.IsZero() {
		return false
	}
	holds := d.plugins[g.refusal.request.Members[0].Pod.Spec.SchedulerName].starvation()
	return holds != nil && holds.IsDue(g.spec.uid, g.refusedSince)
}

func (d *Directory) tendRound(g *gang, r *round) {
	if r.isDecided() || r.evicting {
		return
	}
	if !r.draining {
		if r.unreserved > 0 && time.Since(r.hopeful) > max(g.spec.timeout, preemption.WatchLag) {
			d.fail(g, "some members did not come up for scheduling in time")
		}
		return
	}
	outlook := d.fleet.Outlook(r.uids()...)
	if outlook == inventory.Ripe && r.plan.HasBlockingVictims(d.fleet.Inventory) {
		outlook = inventory.Draining
	}
	switch outlook {
	case inventory.Ripe:
		r.draining, r.hopeful, g.asleep = false, time.Now(), true
	case inventory.Draining:
		r.hopeful = time.Now()
	case inventory.Blocked:
		if time.Since(r.hopeful) > preemption.WatchLag {
			d.fail(g, "the room kept for it is not coming free")
		}
	case inventory.Unmarked:
		d.fail(g, "a pod of higher priority took the room kept for it")
	}
}
