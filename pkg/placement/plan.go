package placement

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/inventory"
)

// Placing pods of several shapes is bin packing, so the search is bounded. Counting has ruled out most domains before.
const (
	maxDomains = 32
	// maxBids is how many domains are compared by the victims that they need.
	maxBids = 8
	// maxOrders bounds the orders in which the kinds are tried in one domain.
	maxOrders = 4
)

// ShortfallError says why a request cannot be met.
type ShortfallError struct {
	// Places is the most members that fitted together.
	Places int
	// Homeless is a member that fits on no node even alone, or nil.
	Homeless *inventory.Need
	// Objection is what a filter said against a node that had the room, if one did.
	Objection string
	// TimedOut says that the search ended at its time limit, which Objection names. A plan may exist.
	TimedOut bool
}

// Error implements error.
func (s *ShortfallError) Error() string { return fmt.Sprintf("there is room for %d", s.Places) }

// attempt is the search for one request, with its members' present wishes.
type attempt struct {
	*market
	*Request
	// members are in order of precedence.
	members []*inventory.Need
	shapes  []*shape
	// kinds and kindByMember are nil until counting has found a domain.
	kinds        []*kind
	kindByMember map[types.UID]*kind
	// hasScoredTerms is true if that holds for some kind.
	hasScoredTerms bool
	// surveys are indexed like the shapes.
	surveys   [][]inventory.Prospect
	shortfall *ShortfallError
}

// Plan finds places for a request, evicting what the clearance allows if it must. If there are none, the error is a *ShortfallError.
// It gives up the preferred label before it gives up the members' first choices of device,
// and both before it leaves out one of the first request.Least members.
func (p *Planner) Plan(ctx context.Context, request *Request, clearance inventory.Clearance) (*Plan, error) {
	m, shortfall := p.newMarket(clearance, request.Members[0].Pod), &ShortfallError{}
	best, err := m.findBestTrial(ctx, request, shortfall)
	request.planningTime, request.hasTimedOut = request.planningTime+m.timer.elapsed(), isTimeout(err)
	switch {
	case err != nil && !isTimeout(err):
		return nil, err
	case best != nil:
		plan := newPlan(best.placements, removeCoveredMembers(best.victims), best.bill.price)
		plan.order = best.stage.newPlanOrder()
		return plan, nil
	case err != nil:
		shortfall.TimedOut, shortfall.Homeless, shortfall.Objection = true, nil, err.Error()
	}
	return nil, shortfall
}

// findBestTrial returns nil if no trial places request.Least members. With a timeout, it also returns the best so far.
func (m *market) findBestTrial(
	ctx context.Context, request *Request, shortfall *ShortfallError,
) (best *trial, err error) {
	if request.hasTimedOut {
		return nil, errPlanningTimeout
	}
	for members, first := sortByPrecedence(request.Members), true; members != nil; first = false {
		a, err := m.newAttempt(ctx, request, members, shortfall)
		if err != nil {
			return best, err
		}
		if first {
			shortfall.Homeless = a.homeless()
		}
		for _, l := range request.levels() {
			t, err := a.planAt(ctx, l)
			if t != nil && (best == nil || comparePlacedMembers(t, best, a.firstMembers()) < 0) {
				best = t
			}
			if err != nil || best != nil && a.isFinal(best) {
				return best, err
			}
		}
		if members, err = m.concede(members); err != nil {
			return nil, err
		}
	}
	return best, nil
}

// firstMembers are those that a plan of the minimum size should place.
func (a *attempt) firstMembers() []*inventory.Need { return a.members[:min(a.Least, len(a.members))] }

// isFinal tells whether to stop looking for a trial that places earlier members than t does.
func (a *attempt) isFinal(t *trial) bool {
	return t.hasPlacedAll(a.firstMembers()) || a.timer.isHalfExpired()
}

func (m *market) newAttempt(
	ctx context.Context, request *Request, members []*inventory.Need, shortfall *ShortfallError,
) (*attempt, error) {
	shapes, err := m.groupByShape(members)
	if err != nil {
		return nil, err
	}
	inquiry := request.inquiry(m.clearance)
	a := &attempt{market: m, Request: request, members: members, shapes: shapes, shortfall: shortfall}
	for _, s := range shapes {
		prospects, err := m.survey(s, inquiry)
		if err != nil {
			return nil, err
		}
		m.favourRoomy(s, inquiry, prospects)
		// The first survey is not timed: it fills caches, as the first single pod of its shape would.
		m.timer.start(ctx, request.planningTime)
		// A survey can use up a whole search budget, and yet find no node.
		if err := m.timer.checkTimeout(max(len(prospects), minWorkCount/maxExactShapes)); err != nil {
			return nil, err
		}
		for i := range prospects {
			if limit, limited := request.Limits[prospects[i].Node.Name]; limited {
				prospects[i].Copies = min(prospects[i].Copies, limit)
			}
		}
		a.surveys = append(a.surveys, slices.DeleteFunc(prospects, func(p inventory.Prospect) bool { return p.Copies == 0 }))
	}
	return a, nil
}

// homeless returns a member that fits on no node, or nil.
func (a *attempt) homeless() *inventory.Need {
	for i, prospects := range a.surveys {
		if len(prospects) == 0 {
			return a.shapes[i].members[0]
		}
	}
	return nil
}

// domains returns those that counting does not rule out, best first.
func (a *attempt) domains(l level) []*domain {
	open := slices.DeleteFunc(domainsOf(l, a.Beside, a.shapes, a.surveys), func(d *domain) bool {
		if d.places < a.Least {
			a.shortfall.Places = max(a.shortfall.Places, d.places)
		}
		return d.places < a.Least
	})
	// As for a single pod, preferences do not affect the choice of victims.
	if len(open) > 1 && a.clearance == inventory.AsIs {
		for _, d := range open {
			d.sumPreferences(a.shapes)
		}
	}
	slices.SortFunc(open, compareDomains)
	return open
}

// planAt returns the best trial in the domains of l, or nil. With an error, it returns the best so far.
func (a *attempt) planAt(ctx context.Context, l level) (best *trial, err error) {
	domains, bids := a.domains(l), 0
	if len(domains) > 0 && a.kinds == nil {
		if err := a.groupByKind(); err != nil {
			return nil, err
		}
	}
	for _, d := range domains[:min(len(domains), maxDomains)] {
		search := domainSearch{attempt: a, domain: d}
		err := search.run(ctx)
		if t := search.best; t != nil {
			bids++
			if t.isBetterThan(best, a.firstMembers()) {
				best = t
			}
		}
		isDone := best != nil && (len(best.victims) == 0 && a.isFinal(best) || a.timer.isHalfExpired())
		if err != nil || isDone || bids == maxBids {
			return best, err
		}
	}
	return best, nil
}
