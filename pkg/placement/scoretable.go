package placement

import (
	"iter"
	"math"

	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

// scoreTable is the result of one run of the score plugins.
//
// InterPodAffinity and PodTopologySpread scan the fleet in PreScore, which a large gang cannot repeat for each member.
// Their raw scores are sums over matching pods, so the table adds each placed member to them and normalizes again.
type scoreTable struct {
	nodes []*rankedNode
	// fixedScores is the weighted sum of the plugins that are not in plugins. All slices are indexed like nodes.
	fixedScores []float64
	plugins     []*trackedPlugin
	// totals is scratch space.
	totals []float64
}

type trackedPlugin struct {
	weight float64
	// rawScores has NaN for a node that the plugin ignores.
	rawScores []float64
	terms     []trackedTerm
	// normalize maps a raw score to the range from 0 to 1.
	normalize func(score, lowest, highest float64) float64
}

// trackedTerm is a term by which a member selects the other members of its kind.
type trackedTerm struct {
	// domains numbers the nodes' values of the topology key, with noDomain for a node that has none.
	domains []int
	// increment is added to the raw scores in a domain for each member that is placed in it.
	increment float64
}

func newScoreTable(nodes []*rankedNode, scores []fwk.NodePluginScores) *scoreTable {
	table := &scoreTable{nodes: nodes, fixedScores: make([]float64, len(nodes)), totals: make([]float64, len(nodes))}
	for i := range scores {
		table.fixedScores[i] = float64(scores[i].TotalScore)
	}
	return table
}

// trackTerms prepares for recordPlacement.
func (t *scoreTable) trackTerms(k *kind, scores []fwk.NodePluginScores, weights map[string]int64) {
	podLabels := labels.Set(k.pod.Labels)
	affinity := t.trackPlugin(names.InterPodAffinity, scores, weights)
	affinity.normalize = func(score, lowest, highest float64) float64 {
		return (score - lowest) / max(highest-lowest, 1)
	}
	addAffinityTerms := func(terms []fwk.WeightedAffinityTerm, sign float64) {
		for _, term := range terms {
			if term.Selector.Matches(podLabels) {
				// The term counts once for the placed member and once for the next.
				domains, _ := t.numberDomains(term.TopologyKey)
				affinity.terms = append(affinity.terms, trackedTerm{domains, 2 * sign * float64(term.Weight)})
			}
		}
	}
	addAffinityTerms(k.terms.GetPreferredAffinityTerms(), 1)
	addAffinityTerms(k.terms.GetPreferredAntiAffinityTerms(), -1)

	spread := t.trackPlugin(names.PodTopologySpread, scores, weights)
	spread.normalize = func(score, lowest, highest float64) float64 { return 1 - (score-lowest)/max(highest, 1) }
	for _, term := range k.terms.softSpread {
		domains, domainCount := t.numberDomains(term.topologyKey)
		for i, domain := range domains {
			if domain == noDomain {
				spread.rawScores[i] = math.NaN()
			}
		}
		if term.selector.Matches(podLabels) {
			spread.terms = append(spread.terms, trackedTerm{domains, math.Log(float64(domainCount + 2))})
		}
	}
}

// trackPlugin moves the score of one plugin out of t.fixedScores.
func (t *scoreTable) trackPlugin(name string, scores []fwk.NodePluginScores, weights map[string]int64) *trackedPlugin {
	getScore := func(pluginScores []fwk.PluginScore) float64 {
		for _, s := range pluginScores {
			if s.Name == name {
				return float64(s.Score)
			}
		}
		return 0
	}
	plugin := &trackedPlugin{weight: float64(weights[name] * fwk.MaxScore), rawScores: make([]float64, len(scores))}
	for i := range scores {
		plugin.rawScores[i] = getScore(scores[i].RawScores)
		t.fixedScores[i] -= getScore(scores[i].Scores)
	}
	t.plugins = append(t.plugins, plugin)
	return plugin
}

func (t *scoreTable) numberDomains(topologyKey string) (domains []int, domainCount int) {
	numbers := map[string]int{}
	domains = make([]int, len(t.nodes))
	for i, n := range t.nodes {
		value, hasLabel := n.node.Labels[topologyKey]
		if !hasLabel {
			domains[i] = noDomain
			continue
		}
		if _, found := numbers[value]; !found {
			numbers[value] = len(numbers)
		}
		domains[i] = numbers[value]
	}
	return domains, len(numbers)
}

// recordPlacement updates the raw scores for a member on t.nodes[index].
func (t *scoreTable) recordPlacement(index int) {
	for _, plugin := range t.plugins {
		for _, term := range plugin.terms {
			for i, domain := range term.domains {
				if domain == term.domains[index] && domain != noDomain {
					plugin.rawScores[i] += term.increment
				}
			}
		}
	}
}

// iterateBestFirst yields the indexes of the candidates by descending total score, and among equals by rank.
func (t *scoreTable) iterateBestFirst(isCandidate func(*rankedNode) bool) iter.Seq[int] {
	return func(yield func(int) bool) {
		t.computeTotals(isCandidate)
		for {
			best := 0
			for i, total := range t.totals {
				if total > t.totals[best] {
					best = i
				}
			}
			if t.totals[best] < 0 || !yield(best) {
				return
			}
			t.totals[best] = -1
		}
	}
}

// computeTotals sets t.totals, with -1 for a node that is no candidate.
func (t *scoreTable) computeTotals(isCandidate func(*rankedNode) bool) {
	for i, n := range t.nodes {
		if t.totals[i] = -1; isCandidate(n) {
			t.totals[i] = t.fixedScores[i]
		}
	}
	for _, plugin := range t.plugins {
		lowest, highest := plugin.findRange(t.totals)
		for i, score := range plugin.rawScores {
			if t.totals[i] >= 0 && !math.IsNaN(score) {
				t.totals[i] += plugin.weight * plugin.normalize(score, lowest, highest)
			}
		}
	}
}

// findRange returns the extremes of the raw scores of the nodes whose total is not negative.
func (p *trackedPlugin) findRange(totals []float64) (lowest, highest float64) {
	lowest, highest = math.Inf(1), math.Inf(-1)
	for i, score := range p.rawScores {
		// Comparisons with NaN are false.
		if totals[i] >= 0 && score < lowest {
			lowest = score
		}
		if totals[i] >= 0 && score > highest {
			highest = score
		}
	}
	return lowest, highest
}
