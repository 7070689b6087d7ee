package gang

import (
	"cmp"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/placement"
)

// bindingStage orders the Bindings of a start. A stage opens when every member of the earlier ones is bound.
type bindingStage int

const (
	// noStage is open while some members have yet to write their claims.
	noStage bindingStage = iota - 1
	// earlyStage has all required members but one.
	earlyStage
	// startingStage has the member whose Binding starts the gang. See StartAnnotation.
	startingStage
	// laterStage has the members beyond the minimum.
	laterStage
	stageCount
)

// round carries out one plan. Every member has an earmark, and turns it into a reservation in its own cycle.
// In a start, it then writes its claims and waits for its stage. Otherwise it leaves the round, and is bound by itself.
type round struct {
	plan  *placement.Plan
	seats map[types.UID]*seat
	// isStart is false for the later members of a started gang.
	isStart bool
	// draining is true while the earmarks are not ripe, and evicting while the victims are being deleted.
	draining, evicting bool
	// hopeful is the time of the last progress.
	hopeful time.Time
	// unreserved, unprepared and unfinished count the seats that have yet to reach each step.
	unreserved, unprepared, unfinished int

	// starter is the UID of the member in startingStage.
	starter types.UID
	// openStage is the last stage whose members may bind. stageOpened has the channels that announce it.
	openStage    bindingStage
	stageOpened  [stageCount]chan struct{}
	unboundCount [stageCount]int

	// failed is closed when no further stage will open, which failure then explains.
	failed  chan struct{}
	failure string
}

// seat is one member's part in a round.
type seat struct {
	*inventory.Placement
	gang                         *gang
	round                        *round
	stage                        bindingStage
	reserved, prepared, finished bool
	// faulty says that the member failed by itself, and not because the round had.
	faulty bool
}

// Clone implements fwk.StateData.
func (s *seat) Clone() fwk.StateData { return s }

// getStartsWith returns the value of StartAnnotation for the seat's Binding.
func (s *seat) getStartsWith() types.UID {
	if s.stage == earlyStage {
		return s.round.starter
	}
	return s.Need.Pod.UID
}

// newRound takes a plan with at least g.missing() placements.
func newRound(g *gang, plan *placement.Plan) *round {
	size := len(plan.Placements)
	r := &round{
		plan: plan, seats: map[types.UID]*seat{}, isStart: !g.isStarted, hopeful: time.Now(),
		unreserved: size, unprepared: size, unfinished: size, openStage: noStage, failed: make(chan struct{}),
	}
	for stage := range stageCount {
		r.stageOpened[stage] = make(chan struct{})
	}
	ordered := slices.SortedFunc(slices.Values(plan.Placements), func(a, b *inventory.Placement) int {
		return inventory.ComparePrecedence(a.Need.Pod, b.Need.Pod)
	})
	starterIndex := max(g.missing(), 1) - 1
	r.starter = ordered[starterIndex].Need.Pod.UID
	for i, placed := range ordered {
		s := &seat{Placement: placed, gang: g, round: r, stage: startingStage + bindingStage(cmp.Compare(i, starterIndex))}
		r.seats[placed.Need.Pod.UID] = s
		r.unboundCount[s.stage]++
	}
	return r
}

// seatOf may be called on nil.
func (r *round) seatOf(pod *v1.Pod) *seat {
	if r == nil {
		return nil
	}
	return r.seats[pod.UID]
}

// isPlacing tells whether the round still holds capacity for a pod. It may be called on nil.
func (r *round) isPlacing(pod *v1.Pod) bool {
	s := r.seatOf(pod)
	return s != nil && !s.finished
}

func (r *round) uids() []types.UID { return slices.Collect(maps.Keys(r.seats)) }

func (r *round) isDecided() bool { return r.failure != "" || r.openStage > noStage }

// openStages lets every stage bind whose predecessors are done.
func (r *round) openStages() {
	for r.failure == "" && r.unprepared == 0 && r.openStage < laterStage && (r.openStage == noStage || r.unboundCount[r.openStage] == 0) {
		r.openStage++
		close(r.stageOpened[r.openStage])
	}
}

// limits counts, on each node where a member failed, the others that could have been bound.
// Only a controller knows how many pods a node's devices serve, and this is how it shows.
func (r *round) limits() map[string]int {
	limits := map[string]int{}
	for _, s := range r.seats {
		if s.faulty {
			limits[s.Node] = 0
		}
	}
	for _, s := range r.seats {
		if _, failed := limits[s.Node]; failed && s.prepared && r.failure != "" {
			limits[s.Node]++
		}
	}
	return limits
}

// fail calls off the gang's round, unless there is none or its Bindings have begun.
func (d *Directory) fail(g *gang, why string) {
	if g.round != nil && !g.round.isDecided() {
		d.abort(g, why)
	}
}

// abort keeps the members of the gang's round from binding, except those whose stage is open.
func (d *Directory) abort(g *gang, why string) {
	r := g.round
	if r.failure != "" || r.openStage == laterStage {
		return
	}
	r.failure = g.describeFailure(r.isStart, why)
	close(r.failed)
	d.fleet.DeleteNominations(r.uids()...)
	for _, s := range r.seats {
		if !s.reserved {
			d.finish(s)
		}
	}
}

func (g *gang) describeFailure(isStart bool, why string) string {
	if isStart {
		return g.key.String() + " was not started: " + why
	}
	return g.key.String() + " could not add a member: " + why
}

// failSeat ends the round because a member cannot be bound, unless the others no longer depend on it.
func (d *Directory) failSeat(s *seat, why string) {
	r := s.round
	switch {
	case s.gang.round != r || s.finished && !r.isStart:
	case s.stage == laterStage:
		d.fail(s.gang, why)
	default:
		d.abort(s.gang, why)
	}
}

// blame fails the round because of one member. The next round does without it, and asks less of its node, if it can.
func (d *Directory) blame(s *seat, why string) {
	s.faulty = s.reserved && !s.prepared || s.round.failure == ""
	if s.gang.round != s.round || s.round.failure != "" {
		return
	}
	if m := s.gang.members[s.Need.Pod.UID]; m != nil {
		m.failed = true
	}
	d.failSeat(s, "member "+s.Need.Pod.Name+" "+why)
}

// failLaterMember is blame for a member that has left its round. It affects no other member's binding.
func (d *Directory) failLaterMember(s *seat, why string) {
	g := s.gang
	m := g.members[s.Need.Pod.UID]
	if m == nil || m.reservedNode == "" {
		return
	}
	m.reservedNode, m.failed, g.limits[s.Node] = "", true, 0
	g.evictions, m.evictions = cmp.Or(m.evictions, g.evictions), nil
	d.updateStanding(g, m)
	d.changed(g)
	if g.round == nil {
		g.refuse(&refusal{cause: roundFailed, message: g.describeFailure(false, "member "+m.pod.Name+" "+why), mayFit: true})
	}
}

// finish ends the round with its last seat.
func (d *Directory) finish(s *seat) {
	if s.finished {
		return
	}
	g, r := s.gang, s.round
	s.finished = true
	if r.unfinished--; r.unfinished > 0 {
		return
	}
	g.round = nil
	limits := r.limits()
	maps.Copy(g.limits, limits)
	d.changed(g)
	switch {
	case r.failure != "":
		g.refuse(&refusal{cause: roundFailed, message: r.failure, mayFit: true})
	case len(limits) > 0 && g.tally[pending] > 0:
		g.refuse(&refusal{cause: roundFailed, message: g.describeFailure(false, "its Binding failed"), mayFit: true})
	case r.isStart:
		g.evictions = nil
		g.resetRetries()
	default:
		// The members carry the evictions now, and the retries are reset when one is bound.
		g.evictions = nil
	}
}

func (g *gang) resetRetries() {
	g.delay, g.refusedSince = 0, time.Time{}
	clear(g.limits)
}
