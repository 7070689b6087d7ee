package allocator

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Diagnosis gathers why a shape does not fit on a set of nodes.
type Diagnosis struct {
	shape   *Shape
	known   map[digest][]*finding
	tallies map[obstacle]*tally
}

type tally struct {
	nodes, most int
	example     string
	// remaining is kept by pool, so that a pool that many nodes reach counts once.
	remaining map[*Pool]int
}

// Reason is one obstacle, with the number of nodes on which it is the first.
type Reason struct {
	Cause Cause
	Nodes int
	Text  string
}

// Diagnose starts an empty diagnosis.
func (s *Shape) Diagnose() *Diagnosis {
	return &Diagnosis{shape: s, known: map[digest][]*finding{}, tallies: map[obstacle]*tally{}}
}

// Add examines a node on which the shape does not fit.
func (d *Diagnosis) Add(site Site, budget *Budget) {
	for _, found := range d.examine(site, budget) {
		t := d.tallies[found.obstacle]
		if t == nil {
			t = &tally{example: found.example, remaining: map[*Pool]int{}}
			d.tallies[found.obstacle] = t
		}
		onNode := found.fitting
		for link, remaining := range found.remaining {
			if pool := site[link].Usage.Pool; remaining > 0 {
				t.remaining[pool] = max(t.remaining[pool], remaining)
				onNode += remaining
			}
		}
		t.nodes, t.most = t.nodes+1, max(t.most, onNode)
	}
}

var unfinished = []*finding{{obstacle: obstacle{cause: SearchUnfinished, alternative: -1}}}

func (d *Diagnosis) examine(site Site, budget *Budget) []*finding {
	q, ready := d.shape.question(site, budget)
	if !ready || d.shape.answer(q, budget).Verdict == Undecided {
		return unfinished
	}
	id, matches := q.id, make([]*match, len(site))
	for i, link := range site {
		if matches[i] = d.shape.match(link.Usage.Pool, budget); matches[i] == nil {
			return unfinished
		}
		id = id.then(matches[i].id.and(link.Reach.sum))
	}
	if d.known[id] == nil {
		d.known[id] = d.findObstacles(q, site, matches, budget)
	}
	return d.known[id]
}

// maxUnchargedAlternatives is the size of shape up to which every node state is diagnosed, whatever the budget.
const maxUnchargedAlternatives = 16

// tryChargeDiagnosis tells whether the budget allows finding the obstacles on a site.
func (s *Shape) tryChargeDiagnosis(site Site, budget *Budget) bool {
	const stepsPerDevice = 30
	if len(s.alternatives) <= maxUnchargedAlternatives {
		return true
	}
	steps := 0
	for _, link := range site {
		steps += stepsPerDevice * link.Usage.Pool.Len() * len(s.alternatives)
	}
	if steps > s.getAvailableSteps(budget) {
		return false
	}
	s.spend(budget, steps)
	return true
}

func (d *Diagnosis) findObstacles(q Question, site Site, matches []*match, budget *Budget) []*finding {
	if !d.shape.tryChargeDiagnosis(site, budget) {
		return []*finding{{obstacle: obstacle{cause: Combination, alternative: -1}}}
	}
	for _, request := range d.shape.requests {
		var findings []*finding
		for i := request.first; i < request.end; i++ {
			if found := d.shape.obstacleTo(i, site, matches, budget); found != nil {
				findings = append(findings, found)
			}
		}
		if len(findings) == request.end-request.first {
			return findings
		}
	}
	found, free := &finding{obstacle: obstacle{cause: Combination, alternative: -1}}, q.problem.unconstrained()
	if rules := d.shape.describeConstraints(); rules != "" && d.shape.tryRelaxed(free, q, budget) != DoesNotFit {
		found.cause, found.detail = Constraint, rules
		return []*finding{found}
	}
	if slices.ContainsFunc(free.slots, func(s slot) bool { return len(s.counters) > 0 }) {
		found.detail = ", as partitions draw on the same counters"
	}
	if slices.ContainsFunc(free.slots, func(s slot) bool { return len(s.memberships) > 0 }) {
		found.detail += ", within their compatibility groups"
	}
	if len(d.shape.crowded) > 0 {
		found.detail += fmt.Sprintf(", within the %d config entries that an allocation can hold", maxConfig)
	}
	found.fitting = d.shape.mostThatFit(free, q, budget)
	return []*finding{found}
}

func (s *Shape) describeConstraints() string {
	var rules []string
	for _, c := range s.constraints {
		if c.attribute != "" && c.distinct {
			rules = append(rules, "distinctAttribute "+string(c.attribute))
		} else if c.attribute != "" {
			rules = append(rules, "matchAttribute "+string(c.attribute))
		}
	}
	slices.Sort(rules)
	return strings.Join(slices.Compact(rules), " and ")
}

// Reasons lists the obstacles, nearest miss first.
func (d *Diagnosis) Reasons() []Reason {
	obstacles := slices.SortedFunc(maps.Keys(d.tallies), func(a, b obstacle) int {
		return cmp.Or(cmp.Compare(b.cause, a.cause), cmp.Compare(a.alternative, b.alternative),
			cmp.Compare(d.tallies[b].nodes, d.tallies[a].nodes), strings.Compare(a.detail, b.detail))
	})
	reasons := make([]Reason, len(obstacles))
	for i, o := range obstacles {
		t := d.tallies[o]
		reasons[i] = Reason{Cause: o.cause, Nodes: t.nodes, Text: d.describe(o, t)}
		if t.example != "" {
			reasons[i].Text += " (" + t.example + ")"
		}
	}
	return reasons
}

func (d *Diagnosis) describe(o obstacle, t *tally) string {
	switch o.cause {
	case SearchUnfinished:
		return "the search for devices has not finished, and will be tried again"
	case Constraint:
		return fmt.Sprintf("needs %s; enough are free, but no set of them meets %s", d.shape.describeRequests(), o.detail)
	case Combination:
		return fmt.Sprintf("needs %s; %s at once%s", d.shape.describeRequests(), d.shape.describeFitting(t.most), o.detail)
	}
	a := &d.shape.alternatives[o.alternative]
	return fmt.Sprintf("%sneeds %s on one node; %s", d.shape.label(a), a.describe(), t.describe(o))
}

func (s *Shape) describeFitting(most int) string {
	switch {
	case most == 0:
		return "they do not all fit"
	case slices.ContainsFunc(s.alternatives, func(a alternative) bool { return a.asks != s.alternatives[0].asks }):
		return byNumber(most, "only the first fits", fmt.Sprintf("only the first %d fit", most))
	}
	return fmt.Sprintf("at most %d %s", most, byNumber(most, "fits", "fit"))
}

func (t *tally) describe(o obstacle) string {
	switch o.cause {
	case NoDevices:
		return byNumber(t.nodes, "the node has none", "the nodes have none")
	case NodeTooSmall:
		return fmt.Sprintf("%s %d", byNumber(t.nodes, "the node has", "the largest has"), t.most)
	case Selector:
		return t.count("matches", "match", o.detail)
	case Capacity:
		return t.count("can", "can", "provide "+o.detail)
	case Taint:
		return t.count("is", "are", "without the untolerated taint "+o.detail)
	case MissingAttribute:
		return t.count("has", "have", "the constrained attribute "+o.detail)
	case InUse:
		if o.detail != "" {
			return t.count("has", "have", o.detail+" left")
		}
		return t.count("is", "are", "free")
	case Counter:
		return t.count("is", "are", "free") + ", as " + o.detail
	}
	return o.detail
}

// count says how many devices got past an obstacle.
func (t *tally) count(singular, plural, predicate string) string {
	total := 0
	for _, remaining := range t.remaining {
		total += remaining
	}
	switch total {
	case 0:
		return fmt.Sprintf("none %s %s", singular, predicate)
	case t.most:
		return fmt.Sprintf("only %d %s %s", total, byNumber(total, singular, plural), predicate)
	}
	return fmt.Sprintf("%d %s %s, at most %d on a node", total, plural, predicate, t.most)
}

func byNumber(number int, singular, plural string) string {
	if number == 1 {
		return singular
	}
	return plural
}

// label names the request, unless there is only one.
func (s *Shape) label(a *alternative) string {
	if len(s.alternatives) == 1 {
		return ""
	}
	return "request " + a.ref + " "
}

func (a *alternative) describe() string {
	if a.wantsAll() {
		return "all " + a.DeviceClassName
	}
	return fmt.Sprintf("%d %s", a.Count, a.DeviceClassName)
}

// describeRequests adds up the first choices by class.
func (s *Shape) describeRequests() string {
	var totals []alternative
	for _, request := range s.requests {
		a := s.alternatives[request.first]
		same := slices.IndexFunc(totals, func(b alternative) bool {
			return b.DeviceClassName == a.DeviceClassName && b.AllocationMode == a.AllocationMode
		})
		if same < 0 {
			totals = append(totals, a)
		} else {
			totals[same].Count += a.Count
		}
	}
	texts := make([]string, len(totals))
	for i := range totals {
		texts[i] = totals[i].describe()
	}
	return strings.Join(texts, " and ") + " on one node"
}
