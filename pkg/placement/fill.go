package placement

import (
	"context"
	"slices"

	"gpusched.io/gpusched/pkg/inventory"
)

// maxMemberFailures bounds the members of one batch that may find no node because of constraints of their own.
const maxMemberFailures = 8

// fill places the members of order in t, as far as they fit.
func (s *domainSearch) fill(ctx context.Context, t *trial, order memberOrder) error {
	groups, err := groupByAffinity(order.first, &s.timer)
	if err != nil {
		return err
	}
	for _, group := range groups {
		if err := s.placeAffinityGroup(ctx, t, group); err != nil {
			return err
		}
	}
	return s.placeBatches(ctx, t, s.domain, slices.Concat(order.first, order.rest))
}

// placeBatches repeats while it makes progress, since a member can satisfy the affinity or spread
// constraint of another.
func (a *attempt) placeBatches(ctx context.Context, t *trial, d *domain, batches []batch) error {
	for {
		placementCount := len(t.placements)
		for _, b := range batches {
			if err := a.placeBatch(ctx, t, d, b); err != nil {
				return err
			}
		}
		batches = slices.DeleteFunc(slices.Clone(batches), func(b batch) bool {
			return !b.kind.terms.isOrderDependent()
		})
		if len(t.placements) == placementCount {
			return nil
		}
	}
}

func (a *attempt) placeBatch(ctx context.Context, t *trial, d *domain, b batch) error {
	key := kindInDomain{b.kind, d}
	if count, found := t.exhaustedAt[key]; found && (count == len(t.placements) || !b.kind.terms.isOrderDependent()) {
		return nil
	}
	placer, failureCount := a.newMemberPlacer(t, b.kind), 0
	for _, member := range b.members {
		if t.isPlaced(member) || a.hasEnoughPlacements(t) {
			continue
		}
		if placed, err := placer.placeMember(ctx, a.restrictToMember(t, d, member), member); err != nil {
			return err
		} else if placed {
			continue
		}
		if failureCount++; failureCount == maxMemberFailures || !a.hasOwnConstraints(member) {
			t.exhaustedAt[key] = len(t.placements)
			break
		}
	}
	return nil
}

// hasEnoughPlacements keeps a plan from evicting for more than Least members.
func (a *attempt) hasEnoughPlacements(t *trial) bool {
	return a.clearance != inventory.AsIs && len(t.placements) >= a.Least
}

// hasOwnConstraints tells whether member can be rejected on a node that takes another member of its kind.
func (a *attempt) hasOwnConstraints(member *inventory.Need) bool {
	return hasFilteredVolumes(member.Pod) || a.Objections[member.Pod.UID] != nil
}

// restrictToMember narrows d by what the survey of member's shape does not cover.
func (a *attempt) restrictToMember(t *trial, d *domain, member *inventory.Need) *domain {
	shapeIndex, requirements := a.kindByMember[member.Pod.UID].shape, t.stage.listVolumeLabelRequirements(member.Pod)
	if member.Kind() != a.shapes[shapeIndex].need.Kind() {
		requirements = append(requirements, listPodLabelRequirements(member.Pod)...)
	}
	restricted := d.restrict(shapeIndex, requirements)
	if restricted != d && len(restricted.prospects[shapeIndex]) == 0 {
		t.objection = "no node with room matches the node selector or volumes of member " + member.Pod.Name
	}
	return restricted
}

// memberPlacer adds consecutive members of one kind to a trial.
type memberPlacer struct {
	attempt  *attempt
	trial    *trial
	kind     *kind
	auctions map[*domain]*auction
}

func (a *attempt) newMemberPlacer(t *trial, k *kind) *memberPlacer {
	return &memberPlacer{attempt: a, trial: t, kind: k, auctions: map[*domain]*auction{}}
}

// placeMember chooses a node in d by rank and score, or by the price of its victims if the clearance allows any.
// It is false if no node takes member.
func (p *memberPlacer) placeMember(ctx context.Context, d *domain, member *inventory.Need) (bool, error) {
	t := p.trial
	if t.clearance == inventory.AsIs {
		key := kindInDomain{p.kind, d}
		if t.rankings[key] == nil {
			t.rankings[key] = p.attempt.newNodeRanking(t, p.kind, d)
		}
		return t.rankings[key].placeMember(ctx, member)
	}
	if previous := p.auctions[d]; previous != nil {
		hadRejections := previous.hasRejections
		if placed, err := previous.placeMember(ctx, member); placed || err != nil || !hadRejections {
			return placed, err
		}
		// A node that was rejected for an earlier member may take this one.
	}
	p.auctions[d] = t.newAuction(p.kind, d.prospects[p.kind.shape], func(node string) bool {
		return d.contains(t.inventory, node)
	})
	return p.auctions[d].placeMember(ctx, member)
}
