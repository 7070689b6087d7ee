package placement

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/inventory"
)

// labelRequirement selects the nodes whose label key has one of values.
type labelRequirement struct {
	key    string
	values []string
}

// listLabelRequirements returns requirements that every node that matches selector meets. selector may be nil.
func listLabelRequirements(selector *v1.NodeSelector) (requirements []labelRequirement) {
	if selector == nil || len(selector.NodeSelectorTerms) != 1 {
		return nil
	}
	for _, expression := range selector.NodeSelectorTerms[0].MatchExpressions {
		if expression.Operator == v1.NodeSelectorOpIn {
			requirements = append(requirements, labelRequirement{expression.Key, expression.Values})
		}
	}
	return requirements
}

func listPodLabelRequirements(pod *v1.Pod) []labelRequirement {
	requirements := listLabelRequirements(getRequiredNodeAffinity(pod))
	for _, key := range slices.Sorted(maps.Keys(pod.Spec.NodeSelector)) {
		requirements = append(requirements, labelRequirement{key, []string{pod.Spec.NodeSelector[key]}})
	}
	return requirements
}

func getRequiredNodeAffinity(pod *v1.Pod) *v1.NodeSelector {
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		return affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// prospectIndex finds the prospects of one shape in one domain by label.
// A member that is tied to a few nodes, by a local volume for example, then costs no scan of the fleet.
type prospectIndex struct {
	// byLabel is keyed by label key, then by value.
	byLabel    map[string]map[string][]inventory.Prospect
	subdomains map[string]*domain
}

// restrict returns the part of d that meets the narrowest of requirements, with prospects for one shape only.
// Equal arguments give the same domain.
func (d *domain) restrict(shapeIndex int, requirements []labelRequirement) *domain {
	narrowest, lowestCount := -1, len(d.prospects[shapeIndex])
	for i, requirement := range requirements {
		count, byValue := 0, d.groupProspects(shapeIndex, requirement.key)
		for _, value := range requirement.values {
			count += len(byValue[value])
		}
		if count < lowestCount {
			narrowest, lowestCount = i, count
		}
	}
	if narrowest < 0 {
		return d
	}
	requirement, subdomains := requirements[narrowest], d.indexes[shapeIndex].subdomains
	key := fmt.Sprintf("%q", requirement)
	if subdomains[key] == nil {
		subdomain := &domain{
			parent: d, isRanked: map[int]bool{}, prospects: make([][]inventory.Prospect, len(d.prospects)),
		}
		for _, value := range slices.Compact(slices.Sorted(slices.Values(requirement.values))) {
			prospects := d.groupProspects(shapeIndex, requirement.key)[value]
			subdomain.prospects[shapeIndex] = append(subdomain.prospects[shapeIndex], prospects...)
		}
		subdomains[key] = subdomain
	}
	return subdomains[key]
}

func (d *domain) groupProspects(shapeIndex int, key string) map[string][]inventory.Prospect {
	if d.indexes == nil {
		d.indexes = map[int]prospectIndex{}
	}
	index, found := d.indexes[shapeIndex]
	if !found {
		index = prospectIndex{map[string]map[string][]inventory.Prospect{}, map[string]*domain{}}
		d.indexes[shapeIndex] = index
	}
	if index.byLabel[key] == nil {
		byValue := map[string][]inventory.Prospect{}
		for _, prospect := range d.prospects[shapeIndex] {
			if value, hasLabel := prospect.Node.Labels[key]; hasLabel {
				byValue[value] = append(byValue[value], prospect)
			}
		}
		index.byLabel[key] = byValue
	}
	return index.byLabel[key]
}
