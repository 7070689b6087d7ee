package placement

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/inventory"
)

// domain is the nodes that agree in some labels, as far as they could take a member.
type domain struct {
	level level
	value labelValues
	// parent, unless nil, is the domain of which this one is a part.
	parent *domain
	// prospects and copies are indexed like the shapes.
	prospects [][]inventory.Prospect
	copies    []int
	// isRanked says, for each shape, that ranked has sorted its prospects.
	isRanked map[int]bool
	// indexes are built by restrict, for each shape.
	indexes map[int]prospectIndex
	// preference sums the members' preference costs on the best nodes.
	preference inventory.Cost
	// places is an upper bound on the members that fit. Spare is what would be left for more of the same.
	places, spare int
	// cleared and lowest sum up the prospects'.
	cleared int
	lowest  inventory.Ceiling
}

// level is the labels that define domains. Empty ones do not count.
type level [2]string

type labelValues [2]string

// levels are in the order in which to try them.
func (r *Request) levels() []level {
	if r.Preferred == "" {
		return []level{{r.Required}}
	}
	return []level{{r.Required, r.Preferred}, {r.Required}}
}

// of is false for a node that lacks one of the labels.
func (l level) of(node *v1.Node) (values labelValues, labelled bool) {
	for i, label := range l {
		if label == "" {
			continue
		}
		if values[i], labelled = node.Labels[label]; !labelled {
			return values, false
		}
	}
	return values, true
}

// gathers tells whether all the nodes exist and are in one domain.
func (l level) gathers(value labelValues, nodes ...*v1.Node) bool {
	return !slices.ContainsFunc(nodes, func(node *v1.Node) bool {
		if node == nil {
			return true
		}
		own, labelled := l.of(node)
		return !labelled || own != value
	})
}

// contains tells whether a node, which need not be a prospect, is in the domain.
func (d *domain) contains(inv *inventory.Inventory, nodeName string) bool {
	return d == nil || (d.level == level{} || d.level.gathers(d.value, inv.Node(nodeName))) &&
		d.parent.contains(inv, nodeName)
}

// domainsOf returns the domains that have every placed member.
func domainsOf(l level, beside []*v1.Node, shapes []*shape, surveys [][]inventory.Prospect) []*domain {
	byValue := map[labelValues]*domain{}
	var domains []*domain
	for s, prospects := range surveys {
		for _, prospect := range prospects {
			value, labelled := l.of(prospect.Node)
			if !labelled {
				continue
			}
			d := byValue[value]
			if d == nil {
				d = &domain{
					level: l, value: value, lowest: prospect.Lowest, isRanked: map[int]bool{},
					prospects: make([][]inventory.Prospect, len(shapes)), copies: make([]int, len(shapes)),
				}
				byValue[value], domains = d, append(domains, d)
			}
			d.prospects[s], d.copies[s] = append(d.prospects[s], prospect), d.copies[s]+prospect.Copies
			d.cleared, d.lowest = d.cleared+prospect.Cleared, min(d.lowest, prospect.Lowest)
		}
	}
	domains = slices.DeleteFunc(domains, func(d *domain) bool { return !l.gathers(d.value, beside...) })
	for _, d := range domains {
		d.count(shapes)
	}
	return domains
}

// compareDomains puts most places first, then the members' node preferences, and then the tightest.
func compareDomains(a, b *domain) int {
	return cmp.Or(cmp.Compare(b.places, a.places), a.preference.Compare(b.preference),
		cmp.Compare(a.lowest, b.lowest), cmp.Compare(a.cleared, b.cleared),
		cmp.Compare(a.spare, b.spare), slices.Compare(a.value[:], b.value[:]))
}

// count takes the spare room of the scarcest shape. A launcher that wants no GPU fits everywhere, and says nothing.
func (d *domain) count(shapes []*shape) {
	for i, s := range shapes {
		d.places += min(d.copies[i], len(s.members))
		if spare := d.copies[i] - len(s.members); i == 0 || spare < d.spare {
			d.spare = spare
		}
	}
}

// sumPreferences sets d.preference as if each shape had the domain's best nodes to itself.
func (d *domain) sumPreferences(shapes []*shape) {
	for i, s := range shapes {
		copies := map[inventory.Cost]int{}
		for j := range d.prospects[i] {
			copies[d.prospects[i][j].Cost.Preference()] += d.prospects[i][j].Copies
		}
		remaining := len(s.members)
		for _, cost := range slices.SortedFunc(maps.Keys(copies), inventory.Cost.Compare) {
			count := min(remaining, copies[cost])
			for entry := range cost {
				d.preference[entry] += cost[entry] * float32(count)
			}
			remaining -= count
		}
	}
}

// ranked returns a shape's nodes in the order in which to fill them. Where a preferred
// label cannot be met, its largest domains come first, so that the members span few.
func (d *domain) ranked(index int, s *shape, preferred string) []inventory.Prospect {
	prospects := d.prospects[index]
	if d.isRanked[index] {
		return prospects
	}
	room := map[string]int{}
	if preferred != "" {
		for _, p := range prospects {
			room[p.Node.Labels[preferred]] += p.Copies
		}
		delete(room, "")
	}
	slices.SortStableFunc(prospects, func(a, b inventory.Prospect) int {
		order := 0
		if preferred != "" {
			valueA, valueB := a.Node.Labels[preferred], b.Node.Labels[preferred]
			order = cmp.Or(cmp.Compare(room[valueB], room[valueA]), cmp.Compare(valueA, valueB))
		}
		if len(s.shared) > 0 {
			// The first member takes the others with it.
			order = cmp.Or(order, cmp.Compare(min(b.Copies, len(s.members)), min(a.Copies, len(s.members))))
		}
		return cmp.Or(order, a.Cost.Compare(b.Cost))
	})
	d.isRanked[index] = true
	return prospects
}
