package placement

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/inventory"
)

// maxAffinityDomains bounds the topology values in which one affinity group is tried.
const maxAffinityDomains = 32

// affinityGroup is batches that required pod affinity connects, or one batch without such a connection.
type affinityGroup struct {
	batches []batch
	// topologyKeys are those of the connecting terms.
	topologyKeys sets.Set[string]
}

// groupByAffinity keeps the order of batches, except that a group takes the index of its first batch.
func groupByAffinity(batches []batch, timer *planningTimer) ([]*affinityGroup, error) {
	// groupIndexes has, for each batch, the lowest index of a batch that is connected to it.
	groupIndexes, keys := make([]int, len(batches)), make([][]string, len(batches))
	for i := range batches {
		groupIndexes[i] = i
	}
	for i, b := range batches {
		for _, term := range b.kind.terms.GetRequiredAffinityTerms() {
			if err := timer.checkTimeout(1); err != nil {
				return nil, err
			}
			for j, target := range batches {
				if term.Selector.Matches(labels.Set(target.kind.pod.Labels)) {
					keys[i] = append(keys[i], term.TopologyKey)
					mergeGroups(groupIndexes, groupIndexes[i], groupIndexes[j])
				}
			}
		}
	}
	groups := make([]*affinityGroup, len(batches))
	for i, index := range groupIndexes {
		if groups[index] == nil {
			groups[index] = &affinityGroup{topologyKeys: sets.New[string]()}
		}
		groups[index].batches = append(groups[index].batches, batches[i])
		groups[index].topologyKeys.Insert(keys[i]...)
	}
	return slices.DeleteFunc(groups, func(g *affinityGroup) bool { return g == nil }), nil
}

func mergeGroups(groupIndexes []int, a, b int) {
	if a == b {
		return
	}
	for i, index := range groupIndexes {
		if index == max(a, b) {
			groupIndexes[i] = min(a, b)
		}
	}
}

// placeAffinityGroup backtracks over the topology value of the group's first member, which confines all the others.
// If no value takes the whole group, it places as many members as the best node's value does.
func (s *domainSearch) placeAffinityGroup(ctx context.Context, t *trial, group *affinityGroup) error {
	start := t.newCheckpoint()
	tryDomain := func(d *domain) (isComplete bool, err error) {
		if err = t.restore(ctx, start); err == nil {
			err = s.placeBatches(ctx, t, d, group.batches)
		}
		isIncomplete := func(b batch) bool { return !t.hasPlacedAll(b.members) }
		return s.hasEnoughPlacements(t) || !slices.ContainsFunc(group.batches, isIncomplete), err
	}
	if isComplete, err := tryDomain(s.domain); isComplete || err != nil || len(group.topologyKeys) == 0 {
		return err
	}
	if err := t.restore(ctx, start); err != nil {
		return err
	}
	for _, d := range s.listAffinityDomains(t, group) {
		if isComplete, err := tryDomain(d); isComplete || err != nil {
			return err
		}
	}
	_, err := tryDomain(s.domain)
	return err
}

// listAffinityDomains returns the parts of s.domain, by the group's topology keys, that counting does not rule out.
func (s *domainSearch) listAffinityDomains(t *trial, group *affinityGroup) []*domain {
	// The group's own shapes are renumbered, so that the cost does not depend on the other shapes of the gang.
	var shapeIndexes []int
	var shapes []*shape
	var surveys [][]inventory.Prospect
	memberCount := 0
	for _, b := range group.batches {
		index := slices.Index(shapeIndexes, b.kind.shape)
		if index < 0 {
			index, shapeIndexes = len(shapes), append(shapeIndexes, b.kind.shape)
			shapes, surveys = append(shapes, &shape{}), append(surveys, s.domain.prospects[b.kind.shape])
		}
		shapes[index].members = append(shapes[index].members, b.members...)
		memberCount += len(b.members)
	}
	var l level
	copy(l[:], sets.List(group.topologyKeys))
	used := sets.New[labelValues]()
	for _, placement := range t.placements {
		value, _ := l.of(t.stage.node(placement.Node).Node())
		used.Insert(value)
	}
	domains := slices.DeleteFunc(domainsOf(l, nil, shapes, surveys), func(d *domain) bool {
		return d.places < memberCount
	})
	// The counts do not include the trial's own placements.
	countUses := func(d *domain) int {
		if used.Has(d.value) {
			return 1
		}
		return 0
	}
	slices.SortFunc(domains, func(a, b *domain) int {
		return cmp.Or(cmp.Compare(countUses(a), countUses(b)), compareDomains(a, b))
	})
	// Shapes are counted separately, so the tightest domains may all be too small. The largest are tried too.
	if half := maxAffinityDomains / 2; len(domains) > maxAffinityDomains {
		slices.SortStableFunc(domains[half:], func(a, b *domain) int {
			return cmp.Or(cmp.Compare(countUses(a), countUses(b)), cmp.Compare(b.spare, a.spare))
		})
		domains = domains[:maxAffinityDomains]
	}
	for _, d := range domains {
		prospects := make([][]inventory.Prospect, len(s.shapes))
		for i, shapeIndex := range shapeIndexes {
			prospects[shapeIndex] = d.prospects[i]
		}
		d.parent, d.prospects, d.copies = s.domain, prospects, nil
	}
	return domains
}
