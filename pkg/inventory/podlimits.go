package inventory

import (
	"fmt"
	"iter"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/gputype"
)

// Limits on the parts of a pod that are parsed for each attempt, or scanned for each node. The API has none.
const (
	maxPodClaims       = 256
	maxContainers      = 256
	maxResourceEntries = 2048
	maxTolerations     = 256
	// The rest apply to the node selector, the affinities and the topology spread constraints in total.
	maxPlacementTerms        = 128
	maxPlacementRequirements = 256
	maxPlacementValues       = 2048
)

// CheckPodLimits returns an error that names the first limit that a pod exceeds, or nil.
func CheckPodLimits(pod *v1.Pod) error {
	resourceEntries := 0
	for list := range iterateResourceLists(pod) {
		resourceEntries += len(list)
		for name, quantity := range list {
			if allocator.IsQuantityTooLarge(quantity) {
				return fmt.Errorf("the pod's amount of %s exceeds the limit of %g", name, allocator.MaxQuantity)
			}
		}
	}
	placement := countPlacementRules(&pod.Spec)
	for _, check := range [...]struct {
		count, limit int
		unit         string
	}{
		{len(pod.Spec.ResourceClaims), maxPodClaims, "resourceClaims"},
		{len(pod.Spec.InitContainers) + len(pod.Spec.Containers), maxContainers, "containers"},
		{resourceEntries, maxResourceEntries, "resource requests and limits"},
		{len(pod.Spec.Tolerations), maxTolerations, "tolerations"},
		{placement.terms, maxPlacementTerms, "affinity terms and topology spread constraints"},
		{placement.requirements, maxPlacementRequirements, "node and label selector requirements"},
		{placement.values, maxPlacementValues, "node and label selector values"},
	} {
		if check.count > check.limit {
			return fmt.Errorf("the pod has %d %s, which exceeds the limit of %d", check.count, check.unit, check.limit)
		}
	}
	return gputype.CheckLimits(pod.Annotations[gputype.Annotation])
}

// ClampQuantities replaces each resource amount above allocator.MaxQuantity with one that is just above it.
// Adding or comparing the original expands its exponent to digits. The pod must not be shared yet.
func ClampQuantities(pod *v1.Pod) {
	for list := range iterateResourceLists(pod) {
		for name, quantity := range list {
			if allocator.IsQuantityTooLarge(quantity) {
				list[name] = *resource.NewScaledQuantity(int64(quantity.Sign()), 31)
			}
		}
	}
}

func iterateResourceLists(pod *v1.Pod) iter.Seq[v1.ResourceList] {
	return func(yield func(v1.ResourceList) bool) {
		for _, containers := range [...][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range containers {
				if resources := &containers[i].Resources; !yield(resources.Requests) || !yield(resources.Limits) {
					return
				}
			}
		}
		if resources := pod.Spec.Resources; resources != nil && (!yield(resources.Requests) || !yield(resources.Limits)) {
			return
		}
		yield(pod.Spec.Overhead)
	}
}

// placementCounts is the size of the rules by which a pod selects nodes and other pods.
type placementCounts struct{ terms, requirements, values int }

func countPlacementRules(spec *v1.PodSpec) placementCounts {
	counts := placementCounts{terms: len(spec.TopologySpreadConstraints), requirements: len(spec.NodeSelector)}
	for i := range spec.TopologySpreadConstraints {
		counts.addLabelSelector(spec.TopologySpreadConstraints[i].LabelSelector)
	}
	if spec.Affinity == nil {
		return counts
	}
	if a := spec.Affinity.NodeAffinity; a != nil {
		if required := a.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
			for _, term := range required.NodeSelectorTerms {
				counts.addNodeTerm(term)
			}
		}
		for _, preferred := range a.PreferredDuringSchedulingIgnoredDuringExecution {
			counts.addNodeTerm(preferred.Preference)
		}
	}
	if a := spec.Affinity.PodAffinity; a != nil {
		counts.addPodTerms(a.RequiredDuringSchedulingIgnoredDuringExecution,
			a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if a := spec.Affinity.PodAntiAffinity; a != nil {
		counts.addPodTerms(a.RequiredDuringSchedulingIgnoredDuringExecution,
			a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	return counts
}

func (c *placementCounts) addNodeTerm(term v1.NodeSelectorTerm) {
	c.terms++
	c.requirements += len(term.MatchExpressions) + len(term.MatchFields)
	for _, requirement := range term.MatchExpressions {
		c.values += len(requirement.Values)
	}
}

func (c *placementCounts) addPodTerms(required []v1.PodAffinityTerm, preferred []v1.WeightedPodAffinityTerm) {
	addTerm := func(term *v1.PodAffinityTerm) {
		c.terms++
		c.values += len(term.Namespaces)
		c.addLabelSelector(term.LabelSelector)
		c.addLabelSelector(term.NamespaceSelector)
	}
	for i := range required {
		addTerm(&required[i])
	}
	for i := range preferred {
		addTerm(&preferred[i].PodAffinityTerm)
	}
}

func (c *placementCounts) addLabelSelector(selector *metav1.LabelSelector) {
	if selector == nil {
		return
	}
	c.requirements += len(selector.MatchLabels) + len(selector.MatchExpressions)
	for _, requirement := range selector.MatchExpressions {
		c.values += len(requirement.Values)
	}
}

// RecordPodBeyondLimits makes Pending count a pod that CheckPodLimits has rejected, under the reason "limit".
func (inv *Inventory) RecordPodBeyondLimits(pod *v1.Pod) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.enter(pod, nil).reason = "limit"
}
