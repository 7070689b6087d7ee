// Package spread is the scheduler plugin that holds pods to their SpreadPolicy.
package spread

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/plugins/gpu"
	"gpusched.io/gpusched/pkg/spread/ledger"
)

// Name is the plugin's name in a KubeSchedulerConfiguration. It must come after the GPU plugin.
const Name = "SpreadPolicy"

// pendingReason is a value of the reason label of gpusched_pending_pods.
const pendingReason = "spread"

var (
	_ fwk.EnqueueExtensions = &Plugin{}
	_ fwk.PreFilterPlugin   = &Plugin{}
	_ fwk.FilterPlugin      = &Plugin{}
	_ fwk.PostFilterPlugin  = &Plugin{}
	_ fwk.ReservePlugin     = &Plugin{}
)

// Plugin filters rather than scores, so that no other plugin can outvote the ratio.
type Plugin struct {
	ledger    *ledger.Ledger
	inventory *inventory.Inventory
}

// New returns a plugin that several profiles may share.
func New(l *ledger.Ledger, inv *inventory.Inventory) *Plugin {
	return &Plugin{ledger: l, inventory: inv}
}

// Name implements fwk.Plugin.
func (p *Plugin) Name() string { return Name }

// EventsToRegister leaves policies, nodes and other pods to the ledger and the inventory, which wake pods themselves.
func (p *Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.UpdatePodLabel}}}, nil
}

// PreFilter decides the pod's turn, unless this cycle has already.
func (p *Plugin) PreFilter(_ context.Context, state fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	// The GPU plugin reads a need in every real cycle that gets this far.
	need := gpu.NeedOf(state)
	if need == nil {
		return nil, p.rehearse(state, pod)
	}
	route := routeOf(state, pod)
	if route == nil {
		route = p.Steer(state, pod)
	}
	if route.Begin(need); route.governed() && isPlanned(state) {
		route.turn = route.turn.Planned()
		route.Widen()
	}
	if route.turn == nil {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return nil, nil
}

// negotiates tells whether an outside controller has a claim to allocate. The claims of an older API are hidden from the inventory.
func negotiates(pod *v1.Pod, need *inventory.Need) bool {
	return len(need.Delegated) > 0 || len(need.Pod.Spec.ResourceClaims) < len(pod.Spec.ResourceClaims)
}

// Filter refuses the nodes outside the target. A list from PreFilter would not do: a nominated node bypasses it.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo) *fwk.Status {
	name := node.Node().Name
	if r := rehearsalOf(state); r != nil && !r.Admits(name) || !routeOf(state, pod).admits(name) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "node(s) are ruled out by the SpreadPolicy")
	}
	return nil
}

// PostFilter replaces the pending reason where the policy, and not a lack of devices in the fleet, keeps the pod waiting.
func (p *Plugin) PostFilter(
	_ context.Context, state fwk.CycleState, pod *v1.Pod, _ fwk.NodeToStatusReader,
) (*fwk.PostFilterResult, *fwk.Status) {
	if route := routeOf(state, pod); route.governed() {
		isElsewhere := func(node string) bool { return !route.admits(node) }
		if route.turn.IsRestricted() || slices.ContainsFunc(p.inventory.Best(gpu.NeedOf(state), 1), isElsewhere) {
			p.inventory.Refused(pod, pendingReason, false)
		}
	}
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

// Reserve takes the pod's seat, and has its deletion cost sent along with the Binding.
func (p *Plugin) Reserve(_ context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	if routeOf(state, pod).governed() {
		if annotations := p.ledger.Reserve(pod, nodeName); annotations != nil {
			gpu.AnnotateOnBind(state, annotations)
		}
	}
	return nil
}

// Unreserve frees the seat, unless the pod's claims are leading it to this node. An outside
// controller takes several attempts, and meanwhile every other pod would be sent to the same target.
func (p *Plugin) Unreserve(_ context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) {
	if !routeOf(state, pod).governed() {
		return
	}
	if need := gpu.NeedOf(state); len(need.Pinned) == 0 && !negotiates(pod, need) {
		nodeName = ""
	}
	p.ledger.Unreserve(pod, nodeName)
}
