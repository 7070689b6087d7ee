package gpu

import (
	"sync/atomic"

	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
)

const (
	attemptKey   fwk.StateKey = Name
	narrowerKey  fwk.StateKey = Name + "/narrower"
	rehearsalKey fwk.StateKey = Name + "/rehearsal"
	offerKey     fwk.StateKey = Name + "/offer"
)

// attempt is one pod's way through a scheduling cycle.
type attempt struct {
	// need is nil if PreFilter could not read it.
	need *inventory.Need
	// explained says that PreFilter has already told why no node has the devices.
	explained bool
	// explainLater is set if PreFilter has left the details until preemption has failed.
	explainLater func() string
	// earmarks says that room is being kept for some pod.
	earmarks bool
	// lacked and pinned say that Filter refused a node for want of devices, or because a claim is allocated elsewhere.
	lacked, pinned atomic.Bool

	scores map[string]int64

	reservation *inventory.Reservation
	progress    progress
	// podWriter is set together with reservation.
	podWriter *claims.PodWriter
}

// progress is how far an attempt has got in the API.
type progress uint8

const (
	nothingWritten progress = iota
	claimsWritten
	// maybeBound means that the reply to a Binding was lost.
	maybeBound
)

// Clone shares the attempt: nothing in it depends on the pods that preemption adds or removes.
func (a *attempt) Clone() fwk.StateData { return a }

func attemptOf(state fwk.CycleState) *attempt {
	if data, err := state.Read(attemptKey); err == nil {
		return data.(*attempt)
	}
	return &attempt{}
}

// NeedOf returns what the pod of a cycle asks of a node, or nil if this plugin's PreFilter has not accepted it.
func NeedOf(state fwk.CycleState) *inventory.Need { return attemptOf(state).need }

// OwedExplanation says why nodes lack the pod's devices, if PreFilter counted on preemption and did not.
func OwedExplanation(state fwk.CycleState) string {
	if explain := attemptOf(state).explainLater; explain != nil {
		return "devices: " + explain()
	}
	return ""
}

// ReservationOf returns what this plugin has reserved in a cycle, or nil.
func ReservationOf(state fwk.CycleState) *inventory.Reservation { return attemptOf(state).reservation }

type rehearsal struct{}

func (r rehearsal) Clone() fwk.StateData { return r }

// Rehearse marks a state that serves only to ask the other filters about a placement which an overlay has judged.
func Rehearse(state fwk.CycleState) { state.Write(rehearsalKey, rehearsal{}) }

// Rehearsing tells a plugin that the pod is not being scheduled, so nothing may be recorded or written for it.
func Rehearsing(state fwk.CycleState) bool {
	_, err := state.Read(rehearsalKey)
	return err == nil
}

// Narrower picks the nodes that the framework should look at. If it picks none, all are offered.
type Narrower func(*inventory.Need) []string

// Clone implements fwk.StateData.
func (n Narrower) Clone() fwk.StateData { return n }

// Narrow has PreFilter offer only some nodes. The caller must try again with nil before it lets the pod fail.
func Narrow(state fwk.CycleState, narrower Narrower) { state.Write(narrowerKey, narrower) }

// Offer is for a plugin that has chosen the pod's nodes before this one's PreFilter runs. It overrides Narrow.
func Offer(state fwk.CycleState, nodes ...string) {
	state.Write(offerKey, Narrower(func(*inventory.Need) []string { return nodes }))
}

func shortlist(state fwk.CycleState, need *inventory.Need) []string {
	if data, err := state.Read(offerKey); err == nil {
		return data.(Narrower)(need)
	}
	if data, err := state.Read(narrowerKey); err == nil && data.(Narrower) != nil {
		return data.(Narrower)(need)
	}
	return nil
}
