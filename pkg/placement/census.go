package placement

import (
	"fmt"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/inventory"
)

// Census counts the room in the fleet once for each shape of pod, however many requests it is asked about.
// So it misses the room that is freed after its first question. The zero value is ready for use.
type Census struct {
	counts map[countKey]*count
	// atlases are by required label.
	atlases map[string]*atlas
}

// atlas numbers the domains of one level as it meets them. Reading a node's labels costs more than all the rest of a count.
type atlas struct {
	level   level
	values  []labelValues
	byValue map[labelValues]int
	byNode  map[*v1.Node]int
}

const noDomain = -1

func (a *atlas) domainOf(node *v1.Node) int {
	number, known := a.byNode[node]
	if known {
		return number
	}
	if value, labelled := a.level.of(node); !labelled {
		number = noDomain
	} else if number, known = a.byValue[value]; !known {
		number = len(a.values)
		a.values, a.byValue[value] = append(a.values, value), number
	}
	a.byNode[node] = number
	return number
}

type countKey struct {
	shapeKey
	inventory.Inquiry
	required string
	// holds identifies the node holds against the pods.
	holds string
}

// count is how many pods of one shape fit.
type count struct {
	// byDomain is indexed like the atlas, as far as that went at the time.
	byDomain []int
	most     int
}

func (n *count) in(domain int) int {
	if domain < len(n.byDomain) {
		return n.byDomain[domain]
	}
	return 0
}

// MayFit is false if counting shows that the planner would find no plan.
func (c *Census) MayFit(p *Planner, request *Request, clearance inventory.Clearance) (may bool, err error) {
	if request.hasTimedOut {
		// Counting could take as long as planning did.
		return true, nil
	}
	for members := request.Members; members != nil && err == nil; members, err = p.concede(members) {
		shapes, err := p.groupByShape(members)
		if err != nil {
			return false, err
		}
		counts := make([]*count, len(shapes))
		for i, s := range shapes {
			if counts[i], err = c.count(p, s, request.inquiry(clearance), request.Required); err != nil {
				return false, err
			}
		}
		if request.fitsOneDomain(c.atlas(request.Required), shapes, counts) {
			return true, nil
		}
	}
	return false, err
}

func (c *Census) atlas(required string) *atlas {
	if c.atlases == nil {
		c.atlases = map[string]*atlas{}
	}
	if c.atlases[required] == nil {
		c.atlases[required] = &atlas{level: level{required}, byValue: map[labelValues]int{}, byNode: map[*v1.Node]int{}}
	}
	return c.atlases[required]
}

func (c *Census) count(p *Planner, s *shape, inquiry inventory.Inquiry, required string) (*count, error) {
	key := countKey{s.key, inquiry, required, fmt.Sprint(p.inventory.HoldsAgainst(s.need.Pod))}
	if known := c.counts[key]; known != nil {
		return known, nil
	}
	prospects, err := p.survey(s, inquiry)
	if err != nil {
		return nil, err
	}
	a, n := c.atlas(required), &count{}
	for i := range prospects {
		domain := a.domainOf(prospects[i].Node)
		if domain == noDomain {
			continue
		}
		n.byDomain = append(n.byDomain, make([]int, len(a.values)-len(n.byDomain))...)
		n.byDomain[domain] += prospects[i].Copies
		n.most = max(n.most, n.byDomain[domain])
	}
	if c.counts == nil {
		c.counts = map[countKey]*count{}
	}
	c.counts[key] = n
	return n, nil
}

func (r *Request) fitsOneDomain(a *atlas, shapes []*shape, counts []*count) bool {
	fits := func(copies func(*count) int) bool {
		places := 0
		for i, s := range shapes {
			places += min(copies(counts[i]), len(s.members))
		}
		return places >= r.Least
	}
	if !fits(func(n *count) int { return n.most }) {
		return false
	}
	for domain, value := range a.values {
		if fits(func(n *count) int { return n.in(domain) }) && a.level.gathers(value, r.Beside...) {
			return true
		}
	}
	return false
}
