package ledger

import "gpusched.io/gpusched/pkg/spread"

// group is a replica of several pods, such as a LeaderWorkerSet's. It counts once on each target that has any of them.
type group struct {
	// memberCount counts the active members, and countByTarget those that have a target.
	memberCount   int
	countByTarget map[int]int
	// size is the number of pods that the group will have.
	size int
}

func (r *revision) countGroupMember(m *member, sign int) {
	g := r.groups[m.replica.Group]
	if g == nil {
		g = &group{countByTarget: map[int]int{}}
		r.groups[m.replica.Group] = g
		r.policy.groups.Insert(g)
		r.replicaCount++
	}
	g.size = max(g.size, m.replica.Size, m.groupSize)
	if target := m.seat.Target; target != spread.NoTarget {
		r.shares[target].Held -= int64(min(g.countByTarget[target], 1))
		add(g.countByTarget, target, sign)
		r.shares[target].Held += int64(min(g.countByTarget[target], 1))
	}
	if g.memberCount += sign; g.memberCount == 0 {
		delete(r.groups, m.replica.Group)
		r.policy.groups.Delete(g)
		r.replicaCount--
	}
}

// getTarget returns the target with most members, or spread.NoTarget. g may be nil.
func (g *group) getTarget() int {
	best := spread.NoTarget
	if g == nil {
		return best
	}
	for target, count := range g.countByTarget {
		if count > g.countByTarget[best] || count == g.countByTarget[best] && target < best {
			best = target
		}
	}
	return best
}

// countExpectedPods counts by target the pods that are on their way there, under any policy.
// That includes the members that groups have yet to create or place.
func (l *Ledger) countExpectedPods(p *policy) map[int]int {
	expected := map[int]int{}
	for _, policies := range l.policies {
		for _, other := range policies {
			for node, count := range other.likely {
				if other != p {
					expected[p.targets.GroupOf(node)] += count
				}
			}
		}
	}
	for target, count := range p.expected {
		expected[target] += count
	}
	for g := range p.groups {
		target := g.getTarget()
		expected[target] += max(g.size-g.countByTarget[target], 0)
	}
	return expected
}
