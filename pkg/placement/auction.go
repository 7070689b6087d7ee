package placement

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/inventory"
)

// auction gives one kind of pod the cheapest node, again and again.
type auction struct {
	*trial
	kind    *kind
	permits func(node string) bool
	// unquoted are the nodes still to be priced, most promising first.
	unquoted []string
	quotes   []*quote
	// skew defers the nodes on which the current member would exceed a spread constraint.
	skew skewState
	// reopened are nodes that have been quoted out of turn, and are skipped in unquoted.
	reopened sets.Set[string]
	// hasRejections says that a quote was dropped because of a filter.
	hasRejections bool
	// accepted is the last member's quote, until the next member reopens its nodes.
	accepted *quote
}

func (t *trial) newAuction(k *kind, prospects []inventory.Prospect, permits func(node string) bool) *auction {
	a := &auction{trial: t, kind: k, reopened: sets.New[string]()}
	holds := t.inventory.HoldsAgainst(k.pod)
	a.permits = func(node string) bool { return permits(node) && holds.On(node) == nil }
	// Prospects are too large to sort.
	order := make([]*inventory.Prospect, len(prospects))
	for i := range prospects {
		order[i] = &prospects[i]
	}
	slices.SortStableFunc(order, func(a, b *inventory.Prospect) int {
		if t.clearance == Draining || a.Lowest == b.Lowest {
			return cmp.Compare(a.Cleared, b.Cleared)
		}
		return cmp.Compare(a.Lowest, b.Lowest)
	})
	// A draining node goes first if waiting is enough. Otherwise it keeps its rank, or comes last if it has none.
	free, unranked := sets.New[string](), t.draining.Clone()
	for node := range t.draining {
		if len(free) < fewestQuotes && t.overlay.Fit(k.members[0], node, nil).Usable() {
			free.Insert(node)
			unranked.Delete(node)
		}
	}
	a.unquoted = append(make([]string, 0, len(t.draining)+len(order)), sets.List(free)...)
	for _, p := range order {
		if unranked.Delete(p.Node.Name); !free.Has(p.Node.Name) {
			a.unquoted = append(a.unquoted, p.Node.Name)
		}
	}
	a.unquoted = append(a.unquoted, sets.List(unranked)...)
	return a
}

// next takes the cheapest settled quote off the list, or returns nil if there is none.
func (a *auction) next(ctx context.Context, need *inventory.Need) (*quote, error) {
	for {
		if err := a.gather(need); err != nil {
			return nil, err
		}
		at := a.cheapest()
		if at < 0 && a.skew == nil {
			return nil, nil
		} else if at < 0 {
			// Evicting the pods that a spread constraint counts can make a deferred node feasible.
			a.skew = nil
			continue
		}
		q := a.quotes[at]
		if q.settled {
			a.quotes = slices.Delete(a.quotes, at, at+1)
			return q, nil
		}
		settled, err := a.settle(ctx, a.kind, need, q.node)
		if err != nil {
			return nil, err
		}
		if a.quotes[at] = settled; settled == nil {
			a.quotes, a.hasRejections = slices.Delete(a.quotes, at, at+1), true
		}
	}
}

// placeMember accepts the cheapest quote for member. It is false if there is none.
func (a *auction) placeMember(ctx context.Context, member *inventory.Need) (bool, error) {
	if a.accepted != nil {
		if err := a.reopen(a.accepted, member); err != nil {
			return false, err
		}
		a.accepted = nil
	}
	a.skew = a.stage.getSkewState(ctx, a.kind)
	for {
		q, err := a.next(ctx, member)
		if q == nil {
			return false, err
		}
		if placed, err := a.accept(ctx, a.kind, member, q); placed || err != nil {
			a.accepted = q
			return placed, err
		}
	}
}

func (a *auction) isEligible(nodeName string) bool {
	if a.skew == nil {
		return true
	}
	node := a.stage.node(nodeName)
	return node == nil || !a.skew.exceedsMaxSkew(node.Node())
}

// cheapest returns the index of the cheapest eligible quote, or -1.
func (a *auction) cheapest() int {
	index, lowest := -1, price{}
	for i, q := range a.quotes {
		if p := a.bill.with(q.victims); (index < 0 || p.compare(lowest) < 0) && a.isEligible(q.node) {
			index, lowest = i, p
		}
	}
	return index
}

// gather goes on past the usual number of quotes for as long as every one breaks a budget or evicts a gang.
func (a *auction) gather(need *inventory.Need) error {
	quoteCount, hasCleanQuote := 0, false
	countQuote := func(q *quote) {
		quoteCount++
		hasCleanQuote = hasCleanQuote || a.bill.with(q.victims)[priceViolations] == a.bill.price[priceViolations] &&
			!slices.ContainsFunc(q.victims, (*unit).isGang) && !a.bill.exceedsSurplus(q.victims)
	}
	for _, q := range a.quotes {
		if a.isEligible(q.node) {
			countQuote(q)
		}
	}
	if a.skew != nil && hasCleanQuote && quoteCount >= fewestQuotes/2 {
		// Finding one more eligible node can mean skipping most of the fleet, so quotes are added in bulk.
		return nil
	}
	visited, deferredCount := 0, 0
	for ; visited < len(a.unquoted) && (quoteCount < fewestQuotes || !hasCleanQuote); visited++ {
		node := a.unquoted[visited]
		if a.reopened.Has(node) {
			continue
		}
		if !a.isEligible(node) {
			a.unquoted[deferredCount] = node
			deferredCount++
		} else if q, err := a.list(need, node); err != nil {
			return err
		} else if q != nil {
			countQuote(q)
		}
	}
	a.unquoted = slices.Delete(a.unquoted, deferredCount, visited)
	return nil
}

// list adds a node's quote, if the pod can have the node.
func (a *auction) list(need *inventory.Need, node string) (q *quote, err error) {
	if !a.permits(node) {
		return nil, nil
	}
	if q, err = a.quote(need, node, quoteTries); q != nil {
		a.quotes = append(a.quotes, q)
	}
	return q, err
}

// reopen prices again the nodes that an accepted quote has changed. A gang's eviction changes several.
func (a *auction) reopen(accepted *quote, need *inventory.Need) error {
	changed := sets.New(accepted.node)
	for _, resident := range residentsOf(accepted.victims) {
		changed.Insert(resident.Node)
	}
	a.quotes = slices.DeleteFunc(a.quotes, func(q *quote) bool { q.settled = false; return changed.Has(q.node) })
	for _, node := range sets.List(changed) {
		a.reopened.Insert(node)
		if _, err := a.list(need, node); err != nil {
			return err
		}
	}
	return nil
}
