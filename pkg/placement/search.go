package placement

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"gpusched.io/gpusched/pkg/inventory"
)

// domainSearch tries the members in several orders within one domain.
type domainSearch struct {
	*attempt
	domain *domain
	// best is nil until a trial has placed Least members. It was made from bestOrder.
	best      *trial
	bestOrder memberOrder
}

// batch is members of one kind that are placed consecutively.
type batch struct {
	kind    *kind
	members []*inventory.Need
}

// memberOrder is the input of one trial.
type memberOrder struct {
	// first are placed with backtracking over pod affinity, and rest afterwards, as far as they fit.
	first, rest []batch
}

func (s *domainSearch) run(ctx context.Context) error {
	isEvicting, isElastic := s.clearance != inventory.AsIs, s.Least < len(s.members)
	if !isEvicting || !isElastic {
		if err := s.tryOrders(ctx, s.members, nil); err != nil {
			return err
		}
	}
	// Within one kind, every trial takes the members in order of precedence.
	isUniform := len(s.kinds) == 1 && len(s.kinds[0].terms.GetRequiredAffinityTerms()) == 0
	if isElastic && (isEvicting || !isUniform && (s.best == nil || len(s.best.placements) < len(s.members))) {
		if err := s.trySubsets(ctx); err != nil {
			return err
		}
	}
	return s.reprieveVictims(ctx)
}

// trySubsets looks for the earliest members that fit together, if not all do.
func (s *domainSearch) trySubsets(ctx context.Context) error {
	first := s.firstMembers()
	err := s.tryOrders(ctx, first, s.members[len(first):])
	if err != nil || len(s.kinds) == 1 || s.best != nil && s.isFinal(s.best) {
		return err
	}
	if _, err := s.tryOrder(ctx, memberOrder{rest: s.splitIntoRuns(s.members)}); err != nil {
		return err
	}
	// A large early member can take the capacity of several that are needed to reach Least.
	smallestFirst := s.groupIntoBatches(s.members[1:])
	slices.Reverse(smallestFirst)
	if _, err := s.tryOrder(ctx, memberOrder{s.splitIntoRuns(s.members[:1]), smallestFirst}); err != nil {
		return err
	}
	if s.best == nil && s.clearance != inventory.AsIs {
		return s.tryOrders(ctx, s.members, nil)
	}
	return nil
}

// groupIntoBatches returns one batch for each kind, in ascending order of the pods that the domain could take.
func (s *domainSearch) groupIntoBatches(members []*inventory.Need) (batches []batch) {
	indexes := map[*kind]int{}
	for _, member := range members {
		k := s.kindByMember[member.Pod.UID]
		if _, found := indexes[k]; !found {
			indexes[k], batches = len(batches), append(batches, batch{kind: k})
		}
		batches[indexes[k]].members = append(batches[indexes[k]].members, member)
	}
	copies := s.domain.copies
	slices.SortStableFunc(batches, func(a, b batch) int {
		return cmp.Compare(copies[a.kind.shape], copies[b.kind.shape])
	})
	return batches
}

// splitIntoRuns keeps the order of members.
func (s *domainSearch) splitIntoRuns(members []*inventory.Need) (batches []batch) {
	for _, member := range members {
		if k := s.kindByMember[member.Pod.UID]; len(batches) == 0 || batches[len(batches)-1].kind != k {
			batches = append(batches, batch{kind: k})
		}
		last := &batches[len(batches)-1]
		last.members = append(last.members, member)
	}
	return batches
}

// tryOrders tries to place all of first. After a failure, the batch that ran out of nodes moves to the front.
func (s *domainSearch) tryOrders(ctx context.Context, first, rest []*inventory.Need) error {
	order := memberOrder{s.groupIntoBatches(first), s.splitIntoRuns(rest)}
	for range maxOrders {
		t, err := s.tryOrder(ctx, order)
		if err != nil {
			return err
		}
		index := slices.IndexFunc(order.first, func(b batch) bool { return !t.hasPlacedAll(b.members) })
		if index < 0 || s.best != nil && s.timer.isHalfExpired() {
			break
		}
		failed := order.first[index]
		if slices.ContainsFunc(failed.members, s.hasOwnConstraints) {
			unplaced := slices.DeleteFunc(slices.Clone(failed.members), t.isPlaced)
			placed := slices.DeleteFunc(slices.Clone(failed.members), func(m *inventory.Need) bool {
				return !t.isPlaced(m)
			})
			failed.members = slices.Concat(unplaced, placed)
		}
		if index == 0 && slices.Equal(failed.members, order.first[0].members) {
			break
		}
		order.first = slices.Concat([]batch{failed}, order.first[:index], order.first[index+1:])
	}
	return nil
}

// tryOrder runs a trial with the units in evicted gone from the start, and keeps it if it is the best so far.
func (s *domainSearch) tryOrder(ctx context.Context, order memberOrder, evicted ...*unit) (*trial, error) {
	t, isValid, err := s.runTrial(ctx, order, evicted, nil)
	if err == nil && !isValid {
		t, isValid, err = s.runTrial(ctx, order, evicted, s.isDependency)
	}
	switch {
	case err != nil:
		return nil, err
	case !isValid:
		s.shortfall.Objection = t.objection
	case len(t.placements) < s.Least:
		s.shortfall.Places = max(s.shortfall.Places, len(t.placements))
		s.shortfall.Objection = cmp.Or(t.objection, s.shortfall.Objection)
	case t.isBetterThan(s.best, s.members):
		s.best, s.bestOrder = t, order
	}
	return t, nil
}

// runTrial sets isValid to false if a member would be rejected once all the trial's victims are gone.
func (s *domainSearch) runTrial(
	ctx context.Context, order memberOrder, evicted []*unit, isProtected func(*unit) bool,
) (t *trial, isValid bool, err error) {
	t = s.newTrial(s.Request)
	t.isProtected = isProtected
	if err = s.removeTerminatingPods(ctx, t); err == nil {
		err = t.evict(ctx, "", evicted)
	}
	for _, resident := range residentsOf(evicted) {
		t.draining.Insert(resident.Node)
	}
	if err == nil {
		err = s.resumePlacements(ctx, t)
	}
	if err == nil {
		err = s.fill(ctx, t, order)
	}
	if isTimeout(err) {
		s.saveProgress(t)
	}
	if err = errors.Join(t.stage.close(ctx), err); err != nil {
		return nil, false, err
	}
	if len(t.placements) < s.Least || s.clearance == Draining || !slices.ContainsFunc(t.victims, s.isDependency) {
		return t, true, nil
	}
	isValid, err = s.verifyAfterEvictions(ctx, t)
	return t, isValid, err
}

// removeTerminatingPods keeps inter-pod terms from demanding new victims because of pods that are leaving other nodes.
func (s *domainSearch) removeTerminatingPods(ctx context.Context, t *trial) error {
	hasTerms := slices.ContainsFunc(s.kinds, func(k *kind) bool {
		return hasPodAntiAffinity(k.pod) || k.terms.isOrderDependent()
	})
	for node := range t.draining {
		_, gone := t.overlay.Residents(node)
		gone = slices.DeleteFunc(gone, func(r inventory.Resident) bool {
			return !hasTerms && !hasPodAntiAffinity(r.Pod)
		})
		if err := t.stage.remove(ctx, gone); err != nil {
			return err
		}
	}
	return nil
}

// isDependency tells whether the eviction of u could make a filter reject a member.
func (s *domainSearch) isDependency(u *unit) bool {
	return slices.ContainsFunc(s.kinds, func(k *kind) bool {
		return k.terms.isOrderDependent() &&
			slices.ContainsFunc(u.residents, func(r inventory.Resident) bool { return k.terms.dependsOn(r.Pod) })
	})
}

// verifyAfterEvictions filters the members again with all victims gone. Each was placed before the victims
// of later members were chosen, and those can be its affinity target or lower the minimum of its spread constraint.
func (s *domainSearch) verifyAfterEvictions(ctx context.Context, t *trial) (bool, error) {
	verified := newStage(s.profile, t.stage.members)
	var removals, arrivals []move
	for _, m := range t.stage.moves {
		if m.arrives {
			arrivals = append(arrivals, m)
		} else {
			removals = append(removals, m)
		}
	}
	if err := verified.record(ctx, removals...); err != nil {
		return false, err
	}
	for _, m := range arrivals {
		pod := m.pod.GetPod()
		if status := verified.filter(ctx, s.kindByMember[pod.UID], pod.Spec.NodeName, nil); status.IsRejected() {
			t.objection = status.Message()
			return false, nil
		} else if err := cmp.Or(status.AsError(), verified.record(ctx, m)); err != nil {
			return false, err
		}
	}
	return true, nil
}

// reprieveVictims tries again with each evicted gang gone from the start. Its capacity may spare earlier victims.
func (s *domainSearch) reprieveVictims(ctx context.Context) error {
	if s.best == nil {
		return nil
	}
	gangs := slices.DeleteFunc(slices.Clone(s.best.victims), func(u *unit) bool { return !u.isGang() })
	for _, u := range gangs[:min(len(gangs), maxOrders)] {
		if len(s.best.victims) == 1 {
			break
		}
		if _, err := s.tryOrder(ctx, s.bestOrder, u); err != nil {
			return err
		}
	}
	return nil
}
