package spread

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/spread/ledger"
)

const (
	rehearsalKey fwk.StateKey = Name + "/rehearsal"
	plannedKey   fwk.StateKey = Name + "/planned"
	bypassKey    fwk.StateKey = Name + "/bypass"
)

type marker struct{}

func (m marker) Clone() fwk.StateData { return m }

// Bypass skips this plugin. It is for the ledger's own questions to the other filters.
func Bypass(state fwk.CycleState) { state.Write(bypassKey, marker{}) }

// Planned is for an earlier PreFilter that takes the pod's node from a rehearsed plan, which has seen to the turns.
func Planned(state fwk.CycleState) { state.Write(plannedKey, marker{}) }

func isPlanned(state fwk.CycleState) bool {
	_, err := state.Read(plannedKey)
	return err == nil
}

// rehearsal is the state of a planner that asks the filters about pods which are not being scheduled yet.
type rehearsal struct{ *ledger.Rehearsal }

// Clone has nothing to copy, since AddPod writes a new value.
func (r rehearsal) Clone() fwk.StateData { return r }

func rehearsalOf(state fwk.CycleState) *ledger.Rehearsal {
	if data, err := state.Read(rehearsalKey); err == nil {
		return data.(rehearsal).Rehearsal
	}
	return nil
}

func (p *Plugin) rehearse(state fwk.CycleState, pod *v1.Pod) *fwk.Status {
	if _, err := state.Read(bypassKey); err == nil {
		return fwk.NewStatus(fwk.Skip)
	}
	r, err := p.ledger.Rehearse(pod)
	if err != nil {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, err.Error())
	} else if r == nil {
		return fwk.NewStatus(fwk.Skip)
	}
	state.Write(rehearsalKey, rehearsal{r})
	return nil
}

// PreFilterExtensions implements fwk.PreFilterPlugin.
func (p *Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return p }

// AddPod passes the turn on within a plan.
func (p *Plugin) AddPod(_ context.Context, state fwk.CycleState, _ *v1.Pod, added fwk.PodInfo, node fwk.NodeInfo) *fwk.Status {
	// A pod with no node is only nominated, and holds no seat.
	if r, pod := rehearsalOf(state), added.GetPod(); r != nil && pod.Spec.NodeName != "" {
		state.Write(rehearsalKey, rehearsal{r.With(pod, node.Node().Name)})
	}
	return nil
}

// RemovePod does nothing: whose turn it is must not depend on the choice of victims.
func (p *Plugin) RemovePod(context.Context, fwk.CycleState, *v1.Pod, fwk.PodInfo, fwk.NodeInfo) *fwk.Status {
	return nil
}
