package gang

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/disruption"
)

// growthGrace is how long the members of an incomplete gang wait quietly for the next one. Reporting each at once would cost it two writes.
const growthGrace = 3 * time.Second

// gang exists as long as it has a PodGroup, a member or a round.
type gang struct {
	key key
	// spec is nil while there is no PodGroup.
	spec    *spec
	members map[types.UID]*member
	// tally counts the members by standing.
	tally [standings]int
	// succeeded counts members that have finished well, which the scheduler's watch leaves out.
	succeeded int
	// isSucceededCurrent says that succeeded was counted after the last change.
	isSucceededCurrent bool
	// isStarted says that minMember members were bound together, and that some member is still bound.
	isStarted bool
	// hasReachedMinimum says that this process has seen that happen.
	hasReachedMinimum bool
	// areAnnotationsCurrent says that the start annotations of the bound members were checked after the last change.
	areAnnotationsCurrent bool
	// workloads tracks the revisions of the members, by workload.
	workloads map[string]*workload
	// lostMembers has, by UID, the members whose capacity is kept for their replacements.
	lostMembers map[types.UID]*lostMember
	// version grows with every change to the above, and grownAt is the time of the last.
	version uint64
	grownAt time.Time

	round   *round
	refusal *refusal
	// refusedSince is the time of the first refusal since the gang last started.
	refusedSince time.Time
	// delay is the wait before the next plan, if the last failed although the numbers added up.
	delay time.Duration
	// limits has, for the nodes on which rounds have failed since the gang last started, how many members each did take.
	limits map[string]int
	// evictions is the last round of evictions for the pending members, or nil.
	evictions *disruption.Round
	// incompleteSince is when a start of the gang was left incomplete.
	incompleteSince time.Time
	// runningTasks says which background tasks are under way.
	runningTasks [taskKindCount]bool
	// asleep says that some member is waiting to be sent to the queue.
	asleep bool
}

type member struct {
	pod *v1.Pod
	// node is set from the moment of binding, which the watch shows later.
	node string
	// startsWith is the value of StartAnnotation on a bound member.
	startsWith types.UID
	// revision is the member's workload and its revision, as of when the pod was last seen.
	revision revision
	// reservedNode is set for a later member of a started gang, from its reservation to its binding.
	reservedNode string
	// evictions is the round of evictions that made room for it while it has a reservedNode, or nil.
	evictions *disruption.Round
	// standing is what the member counts as in its gang's tally.
	standing standing
	// failed says that the last round failed because of this member.
	failed bool
	// parked members have heard their gang's refusal, and are kept out of the queue until they are woken.
	parked bool
}

// standing is how far a member has got.
type standing uint8

const (
	// idle members are gated, or belong to another scheduler.
	idle standing = iota
	// forming members are waiting for their claims to be generated.
	forming
	pending
	// binding members are later members of a started gang that are reserved.
	binding
	bound
	// obsolete members are being evicted by a scheduler, or belong to a superseded revision.
	obsolete
	standings
)

// missing is how many more members must be bound together. It is zero for a started gang.
func (g *gang) missing() int {
	if g.isStarted {
		return 0
	}
	return g.spec.minimum - g.tally[bound] - g.succeeded
}

func (g *gang) isComplete() bool { return g.spec != nil && g.tally[pending] >= max(g.missing(), 1) }

func (g *gang) keepsOut(pod *v1.Pod) bool {
	if g.round != nil {
		return g.round.seatOf(pod) == nil && !g.round.draining
	}
	return g.isGrowing()
}

func (g *gang) isGrowing() bool { return !g.isComplete() && time.Since(g.grownAt) < growthGrace }

func (g *gang) clearFailedMembers() {
	for _, m := range g.members {
		m.failed = false
	}
}
