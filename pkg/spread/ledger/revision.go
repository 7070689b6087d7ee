package ledger

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/spread"
)

// maxUnseenOrdinals bounds the work for a StatefulSet whose numbers start very high.
const maxUnseenOrdinals = 10_000

// revision has the counts of one version of a workload.
type revision struct {
	policy   *policy
	workload *workload
	members  sets.Set[*member]
	// bookings has the bookings that still count.
	bookings sets.Set[*member]
	groups   map[string]*group
	// replicaCount counts the active replicas, with or without a target.
	replicaCount int
	// shares have the weights of the latest turn. Before the first, weighed is false.
	shares  []spread.Share
	weighed bool
	// isFull says, by target, that the latest measurement found no room.
	isFull []bool
	// measuredAt is the time of the latest measurement outside a pod's turn.
	measuredAt   time.Time
	hasShortfall bool
	// taken marks the slots in use, by target.
	taken map[int][]bool
	// unplaced counts by target the pods that have a seat but no node. blocked counts those not expected to fit.
	unplaced, blocked map[int]int
	costs             costState
}

// countPod is for an active member that is a replica by itself.
func (r *revision) countPod(m *member, sign int) {
	r.replicaCount += sign
	target := m.seat.Target
	if target == spread.NoTarget {
		return
	}
	r.shares[target].Held += int64(sign)
	r.taken[target][m.seat.Slot] = sign > 0
	if m.node() == "" {
		add(r.unplaced, target, sign)
		if !m.isExpectedToFit && m.favoured == "" && len(m.pod.Spec.SchedulingGates) == 0 {
			add(r.blocked, target, sign)
		}
	}
}

// weigh sets a target's weight from what it has to offer pod.
func (r *revision) weigh(target int, vacancy inventory.Vacancy, pod *v1.Pod) {
	var weight int64
	switch p := r.policy; {
	case p.IsDrained(target):
	case p.WeighsRoom():
		weight = int64(vacancy.Copies) + int64(r.workload.present[target])
	case len(p.Targets) == 0:
		// Nobody named this target, so it counts only if the pod could ever run there.
		weight = int64(min(vacancy.Suitable, 1))
	case vacancy.Matching > 0 || p.targets.Size(target) == 0 && !p.Targets[target].Contradicts(pod):
		// A target that the pod's own node selector or affinity excludes has no turn.
		weight = p.Targets[target].Weight
	}
	if weight != r.shares[target].Weight {
		r.shares[target].Weight, r.policy.reported, r.costs.changed = weight, false, true
	}
	r.weighed, r.isFull[target] = true, vacancy.Copies == 0
}

// standing returns the shares. Room is measured only in a pod's turn; until then, the division is taken as it stands.
func (r *revision) standing() []spread.Share {
	if r.weighed || !r.policy.WeighsRoom() {
		return r.shares
	}
	shares := slices.Clone(r.shares)
	for target := range shares {
		if !r.policy.IsDrained(target) {
			shares[target].Weight = shares[target].Held
		}
	}
	if !slices.ContainsFunc(shares, func(share spread.Share) bool { return share.Weight > 0 }) {
		return r.shares
	}
	return shares
}

// sharesFor returns the shares that decide a pod's turn. A StatefulSet shrinks from its
// highest number, so its pod sees only the lower ones, and assumes those that are yet to come.
func (r *revision) sharesFor(ordinal int64) []spread.Share {
	if ordinal < 0 || r.policy.Division() != spread.Webster {
		return r.shares
	}
	shares, unseen, seenGroups := slices.Clone(r.shares), ordinal, sets.New[string]()
	for m := range r.members {
		if !m.active() || m.seat.Target == spread.NoTarget || seenGroups.Has(m.replica.Group) {
			continue
		}
		if m.replica.Group != "" {
			seenGroups.Insert(m.replica.Group)
		}
		if m.replica.Ordinal < ordinal {
			unseen--
		} else {
			shares[m.seat.Target].Held--
		}
	}
	if unseen <= 0 || unseen > maxUnseenOrdinals {
		return shares
	}
	return spread.Webster.Grow(shares, unseen)
}

// isInRollout tells whether another revision of the workload has pods, terminating ones included.
func (r *revision) isInRollout() bool {
	for _, other := range r.workload.revisions {
		if other != r && len(other.members) > 0 {
			return true
		}
	}
	return false
}

// getHeadroom returns, by target, the revision's share of replicaCount minus what it has there.
func (r *revision) getHeadroom(replicaCount int) []int64 {
	if r.policy.Division() != spread.Webster {
		return nil
	}
	empty, headroom := slices.Clone(r.shares), make([]int64, len(r.shares))
	for target := range empty {
		empty[target].Held = 0
	}
	for target, share := range spread.Webster.Grow(empty, int64(min(replicaCount, maxWorkloadSize))) {
		headroom[target] = share.Held - r.shares[target].Held
	}
	return headroom
}

// getWorkloadShares returns the revision's weights with the replicas of every revision.
func (r *revision) getWorkloadShares() []spread.Share {
	shares := slices.Clone(r.shares)
	for _, other := range r.workload.revisions {
		for target := range shares {
			if other != r {
				shares[target].Held += other.shares[target].Held
			}
		}
	}
	return shares
}

// findBlockingTarget keeps the ratio among the placed pods under DoNotSchedule. It returns the target that cannot
// place a replica which precedes the next one of pinnedTarget, or spread.NoTarget.
// Under overriders the ratio holds among the pins alone.
func (r *revision) findBlockingTarget(pinnedTarget int) int {
	blocking, first := spread.NoTarget, r.shares[pinnedTarget]
	if p := r.policy; !p.Strict() || p.Overrides() || p.WeighsRoom() || first.Weight == 0 || r.isInRollout() {
		return blocking
	}
	first.Held -= int64(r.unplaced[pinnedTarget])
	for target, count := range r.blocked {
		share := r.shares[target]
		if share.Held -= int64(count); target != pinnedTarget && spread.Webster.Compare(share, first) < 0 {
			blocking, first = target, share
		}
	}
	return blocking
}
