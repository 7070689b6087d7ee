package spread

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/spread"
	"gpusched.io/gpusched/pkg/spread/ledger"
)

const routeKey fwk.StateKey = Name

// Route is one pod's way through its targets, within a scheduling cycle. It starts at the first
// that has room. A nil Route, like that of a pod under no policy, leads everywhere.
type Route struct {
	ledger *ledger.Ledger
	pod    types.UID
	begun  bool
	turn   *ledger.Turn
	// target is the only one that Filter admits. With spread.NoTarget, it admits all that are permitted.
	target int
}

// Steer is for a caller that runs the cycle several times, and moves the route on in between. The plugin may be nil.
func (p *Plugin) Steer(state fwk.CycleState, pod *v1.Pod) *Route {
	if p == nil {
		return nil
	}
	route := &Route{ledger: p.ledger, pod: pod.UID}
	state.Write(routeKey, route)
	return route
}

func routeOf(state fwk.CycleState, pod *v1.Pod) *Route {
	if data, err := state.Read(routeKey); err == nil && data.(*Route).pod == pod.UID {
		return data.(*Route)
	}
	return nil
}

// Clone shares the route, so that a dry run on a copy of the state sees the same target.
func (r *Route) Clone() fwk.StateData { return r }

// Begin decides the pod's turn. Only the first call counts.
func (r *Route) Begin(need *inventory.Need) {
	if r == nil || r.begun {
		return
	}
	r.begun = true
	if r.turn = r.ledger.Turn(need); r.turn != nil {
		r.target = r.turn.First
	}
}

func (r *Route) governed() bool { return r != nil && r.turn != nil }

func (r *Route) admits(node string) bool {
	if !r.governed() {
		return true
	}
	target := r.turn.Targets.GroupOf(node)
	return r.turn.Permits(target) && (r.target == spread.NoTarget || r.target == target)
}

// Best is Inventory.Best within the current target. Under a policy but at no target, it returns nothing.
func (r *Route) Best(inv *inventory.Inventory, need *inventory.Need, limit int) []string {
	switch {
	case !r.governed():
		return inv.Best(need, limit)
	case r.target == spread.NoTarget:
		return nil
	}
	return inv.BestIn(r.turn.Targets, r.target, need, limit)
}

// Confined tells whether the route is at one target.
func (r *Route) Confined() bool { return r.governed() && r.target != spread.NoTarget }

// Onward moves the route to each later target that has room, in turn.
func (r *Route) Onward(yield func() bool) {
	if !r.Confined() {
		return
	}
	for _, r.target = range r.ledger.Alternatives(r.turn) {
		if !yield() {
			return
		}
	}
}

// Widen admits every target that the policy permits, so that a refusal, and preemption after it, cover them all.
func (r *Route) Widen() {
	if r.governed() {
		r.target = spread.NoTarget
	}
}

// Refusal names the policy and the target of a pod that found no node. It is empty for a pod under no policy.
func (r *Route) Refusal() string {
	if !r.governed() {
		return ""
	}
	return r.turn.Refusal()
}
