package scheduler

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/placement"
	"gpusched.io/gpusched/pkg/plugins/gpu"
	"gpusched.io/gpusched/pkg/plugins/spread"
)

// plenty is a number of usable nodes from which the framework soon finds enough by itself.
const plenty = 1024

type schedulePod = func(context.Context, framework.Framework, fwk.CycleState, *framework.QueuedPodInfo) (scheduler.ScheduleResult, error)

// useShortlist has the inventory rank the whole fleet, and the framework look at the best few nodes only.
func useShortlist(sched *scheduler.Scheduler, inv *inventory.Inventory) {
	upstream, spreaders := sched.SchedulePod, spreadPlugins(sched)
	sched.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, queued *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		c := &cycle{inventory: inv, upstream: upstream, profile: &resumable{Framework: profile}, state: state, queued: queued}
		c.route = spreaders[profile.ProfileName()].Steer(state, queued.Pod)
		c.run(ctx)
		return c.result, c.err
	}
}

// cycle is one pod's search for a node.
type cycle struct {
	inventory *inventory.Inventory
	upstream  schedulePod
	profile   *resumable
	state     fwk.CycleState
	queued    *framework.QueuedPodInfo
	route     *spread.Route

	// The rest describes the latest try.
	offered []string
	result  scheduler.ScheduleResult
	err     error
}

// run widens step by step: the pod's spread target or else the fleet, its later targets,
// and then all nodes. So a refusal, and the preemption after it, cover the whole fleet.
func (c *cycle) run(ctx context.Context) {
	if c.tryBest(ctx); c.refusedByFilters() {
		for range c.route.Onward {
			if len(c.bestPassing(ctx)) == 0 {
				continue
			}
			if c.tryBest(ctx); !c.refusedByFilters() {
				break
			}
		}
	}
	if c.refusal() != nil && (len(c.offered) > 0 || c.route.Confined()) {
		c.route.Widen()
		c.try(ctx, func(*inventory.Need) []string { return nil })
	}
	if refusal := c.refusal(); refusal != nil {
		preface(refusal, c.route.Refusal())
	}
}

// tryBest offers the best nodes, and then the best that pass every filter.
func (c *cycle) tryBest(ctx context.Context) {
	if placement.HasSoftInterPodTerms(c.queued.Pod) {
		c.try(ctx, c.everyUsable)
		return
	}
	c.try(ctx, func(need *inventory.Need) []string { return c.route.Best(c.inventory, need, placement.ShortlistSize) })
	if len(c.offered) < placement.ShortlistSize || !c.refusedByFilters() {
		return
	}
	passing := c.bestPassing(ctx)
	if len(passing) > 0 {
		c.profile.resumeWith(passing)
		c.try(ctx, func(*inventory.Need) []string { return passing })
	}
	// An extender has refused those, and may accept others in the same target.
	if len(passing) == placement.ShortlistSize && c.refusedByFilters() && c.route.Confined() {
		c.try(ctx, func(need *inventory.Need) []string { return c.route.Best(c.inventory, need, math.MaxInt) })
	}
}

// everyUsable does not narrow a fleet in which many nodes are usable. Naming them would cost more than it saves.
func (c *cycle) everyUsable(need *inventory.Need) []string {
	if usable := c.route.Best(c.inventory, need, plenty); len(usable) < plenty {
		return usable
	}
	return nil
}

func (c *cycle) try(ctx context.Context, narrower gpu.Narrower) {
	c.offered = c.profile.next
	gpu.Narrow(c.state, func(need *inventory.Need) []string {
		c.route.Begin(need)
		c.offered = narrower(need)
		return c.offered
	})
	c.result, c.err = c.upstream(ctx, c.profile, c.state, c.queued)
}

func (c *cycle) refusal() *framework.FitError {
	refusal, _ := errors.AsType[*framework.FitError](c.err)
	return refusal
}

// refusedByFilters tells whether other nodes might do better.
func (c *cycle) refusedByFilters() bool {
	refusal := c.refusal()
	return refusal != nil && refusal.Diagnosis.PreFilterMsg == ""
}

// bestPassing walks down the ranking with the filters, whose state the failed try has prepared.
func (c *cycle) bestPassing(ctx context.Context) []string {
	var passing []string
	for _, name := range c.route.Best(c.inventory, gpu.NeedOf(c.state), math.MaxInt) {
		node, err := c.profile.SnapshotSharedLister().NodeInfos().Get(name)
		if err != nil || !c.profile.RunFilterPluginsWithNominatedPods(ctx, c.state, c.queued.Pod, node).IsSuccess() {
			continue
		}
		if passing = append(passing, name); len(passing) == placement.ShortlistSize {
			break
		}
	}
	return passing
}

// preface puts a sentence before a refusal's reasons. A plugin's own would show only if no earlier plugin had refused.
func preface(refusal *framework.FitError, sentence string) {
	if sentence != "" {
		reasons := strings.TrimPrefix(refusal.Error(), fmt.Sprintf(framework.NoNodeAvailableMsg+":", refusal.NumAllNodes))
		refusal.Diagnosis.PreFilterMsg = sentence + ":" + strings.TrimSuffix(reasons, ".")
	}
}
