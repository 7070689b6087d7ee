// Package gang is the scheduler plugin that starts the pods of a PodGroup all together or not at all.
package gang

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/gangscheduling"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"gpusched.io/gpusched/pkg/disruption"
	"gpusched.io/gpusched/pkg/placement"
	"gpusched.io/gpusched/pkg/plugins/gpu"
	"gpusched.io/gpusched/pkg/plugins/handshake"
	"gpusched.io/gpusched/pkg/plugins/internal/kit"
	"gpusched.io/gpusched/pkg/plugins/preemption"
	"gpusched.io/gpusched/pkg/plugins/spread"
	"gpusched.io/gpusched/pkg/plugins/starvation"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "Gang"

const seatKey fwk.StateKey = Name

var (
	_ fwk.PreEnqueuePlugin         = &Plugin{}
	_ fwk.EnqueueExtensions        = &Plugin{}
	_ fwk.PreFilterPlugin          = &Plugin{}
	_ fwk.FilterPlugin             = &Plugin{}
	_ fwk.PostFilterPlugin         = &Plugin{}
	_ fwk.PodGroupPostFilterPlugin = &Plugin{}
	_ fwk.ReservePlugin            = &Plugin{}
	_ fwk.PreBindPlugin            = &Plugin{}
	_ fwk.PostBindPlugin           = &Plugin{}
)

// Plugin must come before the GPU plugin in PreFilter, PostFilter and Reserve, and last in PreBind.
type Plugin struct {
	*Directory
	handle   fwk.Handle
	planner  *placement.Planner
	executor *disruption.Executor
	// nativeQuorum is upstream's plugin that enforces minCount, or nil without native PodGroups.
	nativeQuorum *gangscheduling.GangScheduling
	// preempts and starvation look up the profile's other plugins, once it is built. The latter may return nil.
	preempts   func() bool
	starvation func() *starvation.Plugin
	// lifetime outlasts the cycle that happens to start an eviction.
	lifetime context.Context
}

// Factory returns the plugin's factory. It takes no arguments. holdsIn finds a profile's Starvation plugin.
func (d *Directory) Factory(holdsIn func(profile string) *starvation.Plugin) frameworkruntime.PluginFactory {
	return func(ctx context.Context, _ runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
		p := &Plugin{
			Directory: d, handle: handle, planner: placement.NewPlanner(d.fleet.Inventory, handle, d.GetGang), lifetime: ctx,
			executor:   disruption.NewExecutor(d.fleet, handle),
			preempts:   sync.OnceValue(func() bool { return preemption.EnabledIn(handle) }),
			starvation: func() *starvation.Plugin { return holdsIn(handle.ProfileName()) },
		}
		if d.native {
			var err error
			if p.nativeQuorum, err = newNativeQuorum(ctx, handle); err != nil {
				return nil, err
			}
		}
		d.mutex.Lock()
		defer d.mutex.Unlock()
		d.plugins[handle.ProfileName()] = p
		return p, nil
	}
}

// Name implements fwk.Plugin.
func (p *Plugin) Name() string { return Name }

// EventsToRegister covers a pod that leaves its gang, and what upstream needs for native PodGroups.
// The directory wakes a gang when all of it may fit.
func (p *Plugin) EventsToRegister(ctx context.Context) (events []fwk.ClusterEventWithHint, err error) {
	if p.nativeQuorum != nil {
		events, err = p.nativeQuorum.EventsToRegister(ctx)
	}
	return append(events, fwk.ClusterEventWithHint{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.UpdatePodLabel}}), err
}

// PreEnqueue keeps a member out of the queue while it is parked, while its gang is being created, or while a round that it is not in is starting.
func (p *Plugin) PreEnqueue(ctx context.Context, pod *v1.Pod) *fwk.Status {
	if k, named := p.gangOf(pod); !named || k.native && p.isQuorumWaived(k) {
		return nil
	} else if k.native {
		return p.nativeQuorum.PreEnqueue(ctx, pod)
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	g := p.byPod[pod.UID]
	if g != nil && !g.members[pod.UID].parked {
		if !g.keepsOut(pod) {
			return nil
		}
		g.asleep = g.asleep || g.round == nil
	}
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "waiting for the rest of the gang")
}

// PreFilter plans for the whole gang when its first member comes, and offers each member its planned node.
func (p *Plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	k, named := p.gangOf(pod)
	if !named || gpu.Rehearsing(state) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	if applies, err := p.applies(ctx, k); err != nil {
		return nil, fwk.AsStatus(err)
	} else if !applies {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	if g, r := p.undecided(pod); g != nil {
		if err := p.decide(ctx, g, r); err != nil {
			return nil, fwk.AsStatus(err)
		}
	}
	s, reason := p.admit(pod, k)
	if s == nil {
		if !k.native && p.park(pod, reason) {
			// This takes the pod through PreEnqueue. The queue offers every event to every refused pod, but not to gated ones.
			kit.Activate(ctx, p.handle, pod)
		}
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reason)
	}
	spread.Planned(state)
	if handshake.Surveying(state) {
		// Should this round fail, the next can use what the controllers say about other nodes.
		return nil, fwk.NewStatus(fwk.Skip)
	}
	state.Write(seatKey, s)
	s.round.plan.WriteState(state)
	gpu.Offer(state, s.Node)
	return nil, nil
}

func (p *Plugin) applies(ctx context.Context, k key) (bool, error) {
	if !k.native {
		return true, p.discoverCRD(ctx)
	}
	group, err := p.handle.SnapshotSharedLister().PodGroups().Get(k.Namespace, k.Name)
	return err == nil && group.Spec.SchedulingPolicy.Gang != nil, err
}

// undecided returns the pod's gang if it has neither a round nor a refusal that still holds.
func (d *Directory) undecided(pod *v1.Pod) (*gang, *roster) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if g := d.byPod[pod.UID]; g != nil && g.round == nil && !g.isRepairing() && (g.refusal == nil || g.refusal.stale) {
		return g, d.rosterOf(g)
	}
	return nil, nil
}

// admit returns the pod's seat, or else why it must wait. Whatever ends that wait wakes the pod.
func (d *Directory) admit(pod *v1.Pod, k key) (*seat, string) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	g := d.byPod[pod.UID]
	switch {
	case g == nil || g.round == nil && g.refusal == nil:
		return nil, k.String() + " has just changed"
	case g.members[pod.UID].standing == obsolete:
		return nil, k.String() + " has members of a newer revision of the pod's workload"
	case g.round == nil:
		return nil, g.refusal.message
	}
	switch s := g.round.seatOf(pod); {
	case g.round.failure != "":
		return nil, g.round.failure
	case g.round.draining:
		return nil, k.String() + " is waiting for pods to leave the nodes that are kept for it"
	case s == nil || s.reserved:
		return nil, k.String() + " is starting other members first"
	default:
		return s, ""
	}
}

// park is false unless the member has been told a refusal that still holds.
func (d *Directory) park(pod *v1.Pod, told string) bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	g := d.byPod[pod.UID]
	if g == nil || g.refusal == nil || g.refusal.stale || g.refusal.message != told {
		return false
	}
	g.members[pod.UID].parked = true
	return true
}

func seatIn(state fwk.CycleState) *seat {
	data, _ := state.Read(seatKey) // Most pods have none.
	s, _ := data.(*seat)
	return s
}

// PreFilterExtensions implements fwk.PreFilterPlugin.
func (p *Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter holds a member to the plan, which a nominated node would bypass.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, _ *v1.Pod, node fwk.NodeInfo) *fwk.Status {
	if s := seatIn(state); s != nil && s.Node != node.Node().Name {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "node(s) are not in the gang's plan")
	}
	return nil
}

// PostFilter calls the round off, and keeps the member from preempting on its own.
func (p *Plugin) PostFilter(_ context.Context, state fwk.CycleState, _ *v1.Pod, refusals fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	s := seatIn(state)
	if s == nil {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	p.fleet.Withdraw(s.Need.Pod.UID)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.blame(s, "no longer fits node "+s.Node+": "+refusals.Get(s.Node).Message())
	return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, s.round.failure)
}

// PodGroupPostFilter is PostFilter for a native PodGroup. Upstream tries only one member of a refused group, so the reason goes on the PodGroup too.
func (p *Plugin) PodGroupPostFilter(_ context.Context, _ fwk.PodGroupCycleState, group fwk.PodGroupInfo, _ fwk.PodGroupSchedulingFunc) (*fwk.PodGroupPostFilterResult, *fwk.Status) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	status := fwk.NewStatus(fwk.Unschedulable)
	for _, pod := range group.GetUnscheduledPods() {
		g := p.byPod[pod.UID]
		if g == nil || g.spec == nil {
			continue
		}
		p.fleet.Withdraw(pod.UID)
		if g.round != nil && !g.round.draining && g.round.seatOf(pod) != nil {
			p.fail(g, "its plan no longer fits")
		}
		if g.refusal != nil && len(status.Reasons()) == 0 {
			status.AppendReason(g.refusal.message)
		}
	}
	return nil, status
}
