package ledger

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/spread"
)

// costMarkAnnotation repeats the deletion cost that the scheduler gave a pod. A cost that differs is the user's.
const costMarkAnnotation = v1alpha1.GroupName + "/spread-cost"

// maxPostponements keeps a workload that is never quiet from never being repaired.
const maxPostponements = 10

// costState paces the repairs of a revision. A burst of changes is better repaired once.
type costState struct {
	ignored bool
	// changed is since the last call of Repairs, and due since the costs were last found right.
	changed, due bool
	postponed    int
}

func (s *costState) ripe() bool {
	changed := s.changed
	s.changed, s.due = false, s.due || changed
	if changed && s.postponed < maxPostponements {
		s.postponed++
		return false
	}
	s.postponed = 0
	return s.due && !s.ignored
}

func costAnnotations(cost int32) map[string]string {
	text := strconv.Itoa(int(cost))
	return map[string]string{v1.PodDeletionCost: text, costMarkAnnotation: text}
}

func hasOwnCost(pod *v1.Pod) bool {
	cost, set := pod.Annotations[v1.PodDeletionCost]
	return set && cost != pod.Annotations[costMarkAnnotation]
}

// cost is what a ReplicaSet goes by, or soon will. It deletes a pod with no node before any other.
func (m *member) cost() int32 {
	if m.node() == "" {
		return math.MinInt32
	}
	if m.pod.Spec.NodeName == "" && !hasOwnCost(m.pod) {
		return m.reservedCost
	}
	cost, _ := strconv.ParseInt(m.pod.Annotations[v1.PodDeletionCost], 10, 32) // The API server admits only numbers.
	return int32(cost)
}

// costOf falls with the seat's rank, since the cheapest pod is deleted first.
func (r *revision) costOf(shares []spread.Share, seat spread.Seat) int32 {
	if seat.Target == spread.NoTarget {
		return -spread.LastRank
	}
	return -r.policy.Division().Rank(shares, seat)
}

// Repair is a pod whose deletion cost no longer matches its rank.
type Repair struct {
	Pod         *v1.Pod
	Annotations map[string]string
}

// Repairs returns the changes after which every smaller size of each workload has the right
// division again. Call it about once a second: it repeats itself until SetPod shows them made.
func (l *Ledger) Repairs() []Repair {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	var repairs []Repair
	for _, policies := range l.policies {
		for _, p := range policies {
			for r := range p.revisions() {
				if p.Err == nil && r.costs.ripe() {
					found := r.repairs()
					repairs, r.costs.due = append(repairs, found...), len(found) > 0
				}
			}
		}
	}
	return repairs
}

func (r *revision) repairs() []Repair {
	byTarget, shares := r.closeGaps(), r.standing()
	if r.costsAreInOrder(shares, byTarget) {
		return nil
	}
	var repairs []Repair
	for _, members := range byTarget {
		repairs = append(repairs, r.reprice(shares, slices.DeleteFunc(members, func(m *member) bool { return !m.repairable() }))...)
	}
	return repairs
}

// reprice deals out the seats of one target's pods. A pod that has the cost of one of them keeps it, so filling a gap takes one write.
func (r *revision) reprice(shares []spread.Share, members []*member) []Repair {
	seats := map[int32][]spread.Seat{}
	for _, m := range members {
		cost := r.costOf(shares, m.seat)
		seats[cost] = append(seats[cost], m.seat)
	}
	var wrong []*member
	for _, m := range members {
		if matching := seats[m.cost()]; len(matching) > 0 {
			m.seat, seats[m.cost()] = matching[0], matching[1:]
		} else {
			wrong = append(wrong, m)
		}
	}
	var repairs []Repair
	for _, cost := range slices.Backward(slices.Sorted(maps.Keys(seats))) {
		for _, seat := range seats[cost] {
			m := wrong[len(repairs)]
			m.seat, repairs = seat, append(repairs, Repair{m.pod, costAnnotations(cost)})
		}
	}
	return repairs
}

func (m *member) repairable() bool { return m.pod.Spec.NodeName != "" && !hasOwnCost(m.pod) }

// closeGaps numbers each target's pods afresh, from the dearest.
func (r *revision) closeGaps() map[int][]*member {
	byTarget := map[int][]*member{}
	for m := range r.members {
		if m.active() && (m.seat.Target != spread.NoTarget || m.node() != "") {
			byTarget[m.seat.Target] = append(byTarget[m.seat.Target], m)
		}
	}
	clear(r.taken)
	for target, members := range byTarget {
		slices.SortFunc(members, func(a, b *member) int {
			return cmp.Or(cmp.Compare(b.cost(), a.cost()), cmp.Compare(a.seat.Slot, b.seat.Slot))
		})
		for slot, m := range members {
			m.seat.Slot = slot
		}
		r.taken[target] = slices.Repeat([]bool{true}, len(members))
	}
	return byTarget
}

// costsAreInOrder ignores their values, which shift with every change of weight even where the order does not.
func (r *revision) costsAreInOrder(shares []spread.Share, byTarget map[int][]*member) bool {
	var seated []*member
	for target, members := range byTarget {
		hasNoRank := target == spread.NoTarget || shares[target].Weight == 0
		for _, m := range members {
			switch {
			case !m.repairable():
			case m.cost() == 0 || hasNoRank != (m.cost() == -spread.LastRank):
				return false
			case !hasNoRank:
				seated = append(seated, m)
			}
		}
	}
	slices.SortFunc(seated, func(a, b *member) int { return r.policy.Division().CompareSeats(shares, a.seat, b.seat) })
	for i := 1; i < len(seated); i++ {
		if seated[i].cost() >= seated[i-1].cost() {
			return false
		}
	}
	return true
}
