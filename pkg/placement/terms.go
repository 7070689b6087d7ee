package placement

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gpusched.io/gpusched/pkg/inventory"
)

// interPodTerms are the terms of a pod that select other pods.
type interPodTerms struct {
	*framework.PodInfo
	hardSpread, softSpread []spreadTerm
}

type spreadTerm struct {
	topologyKey string
	selector    labels.Selector
}

// parseInterPodTerms omits terms that do not parse. The PreFilter plugins reject a pod that has one.
func parseInterPodTerms(pod *v1.Pod) *interPodTerms {
	terms := &interPodTerms{}
	terms.PodInfo, _ = framework.NewPodInfo(pod)
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		selector, err := metav1.LabelSelectorAsSelector(constraint.LabelSelector)
		if err != nil {
			continue
		}
		if term := (spreadTerm{constraint.TopologyKey, selector}); constraint.WhenUnsatisfiable == v1.ScheduleAnyway {
			terms.softSpread = append(terms.softSpread, term)
		} else {
			terms.hardSpread = append(terms.hardSpread, term)
		}
	}
	return terms
}

// isOrderDependent tells whether the placement of another pod can make a node feasible.
func (t *interPodTerms) isOrderDependent() bool {
	return len(t.hardSpread)+len(t.GetRequiredAffinityTerms()) > 0
}

// dependsOn tells whether the removal of pod could make a required term unsatisfied.
func (t *interPodTerms) dependsOn(pod *v1.Pod) bool {
	podLabels := labels.Set(pod.Labels)
	return slices.ContainsFunc(t.hardSpread, func(term spreadTerm) bool { return term.selector.Matches(podLabels) }) ||
		slices.ContainsFunc(t.GetRequiredAffinityTerms(), func(term fwk.AffinityTerm) bool {
			return term.Selector.Matches(podLabels)
		})
}

func hasPodAntiAffinity(pod *v1.Pod) bool {
	return len(fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)) > 0
}

// HasSoftInterPodTerms tells whether a pod has preferences about other pods, by which the inventory cannot rank nodes.
func HasSoftInterPodTerms(pod *v1.Pod) bool {
	if a := pod.Spec.Affinity; a != nil &&
		(a.PodAffinity != nil && len(a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
			a.PodAntiAffinity != nil && len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0) {
		return true
	}
	return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c v1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == v1.ScheduleAnyway
	})
}

// labelSelectors are the selectors that can distinguish the members of a gang. Labels that no selector reads, such as
// a completion index, must not split a kind: each kind costs a run of the PreFilter plugins.
type labelSelectors []labels.Selector

// collectLabelSelectors takes the selectors of the members and of bound pods that read a label in which members differ.
func collectLabelSelectors(members []*inventory.Need, snapshot fwk.SharedLister) (labelSelectors, error) {
	c := selectorCollector{keys: findDifferingLabelKeys(members), byText: map[string]labels.Selector{}}
	if len(c.keys) == 0 {
		return nil, nil
	}
	parsed := sets.New[string]()
	for _, member := range members {
		if key := encodeConstraints(member.Pod); !parsed.Has(key) {
			parsed.Insert(key)
			terms := parseInterPodTerms(member.Pod)
			c.addAffinitySelectors(terms)
			for _, term := range slices.Concat(terms.hardSpread, terms.softSpread) {
				c.addSelector(term.selector)
			}
		}
	}
	nodes, err := snapshot.NodeInfos().HavePodsWithAffinityList()
	for _, node := range nodes {
		for _, pod := range node.GetPodsWithAffinity() {
			c.addAffinitySelectors(pod)
		}
	}
	return slices.Collect(maps.Values(c.byText)), err
}

func findDifferingLabelKeys(members []*inventory.Need) sets.Set[string] {
	keys, first := sets.New[string](), members[0].Pod.Labels
	addDifferences := func(a, b map[string]string) {
		for key, value := range a {
			if other, found := b[key]; !found || other != value {
				keys.Insert(key)
			}
		}
	}
	for _, member := range members[1:] {
		addDifferences(first, member.Pod.Labels)
		addDifferences(member.Pod.Labels, first)
	}
	return keys
}

type selectorCollector struct {
	keys   sets.Set[string]
	byText map[string]labels.Selector
}

func (c *selectorCollector) addAffinitySelectors(pod fwk.PodInfo) {
	for _, term := range slices.Concat(pod.GetRequiredAffinityTerms(), pod.GetRequiredAntiAffinityTerms()) {
		c.addSelector(term.Selector)
	}
	for _, term := range slices.Concat(pod.GetPreferredAffinityTerms(), pod.GetPreferredAntiAffinityTerms()) {
		c.addSelector(term.Selector)
	}
}

func (c *selectorCollector) addSelector(selector labels.Selector) {
	requirements, _ := selector.Requirements()
	if slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return c.keys.Has(r.Key()) }) {
		c.byText[selector.String()] = selector
	}
}

// encodeMatches returns one byte for each selector.
func (s labelSelectors) encodeMatches(pod *v1.Pod) string {
	matches := make([]byte, len(s))
	for i, selector := range s {
		if selector.Matches(labels.Set(pod.Labels)) {
			matches[i] = 1
		}
	}
	return string(matches)
}
