package audit

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

const (
	spreadTargetAnnotation = "gpusched.io/spread-target"
	// LeaderWorkerSetPrefix begins the labels of a LeaderWorkerSet's pods.
	LeaderWorkerSetPrefix = "leaderworkerset.sigs.k8s.io/"
)

func (s State) findSpreadPolicy(pod *v1.Pod) *v1alpha1.SpreadPolicy {
	for _, policy := range s.SpreadPolicies {
		if policy.Namespace == pod.Namespace && matchesSelector(policy.Spec.Selector, pod.Labels) {
			return policy
		}
	}
	return nil
}

// predictReplacement returns pod itself, unless it is pinned to a target that its policy no longer has. Then it
// returns the pod that should replace it. The controller's template must have no affinity.
func (s State) predictReplacement(pod *v1.Pod) *v1.Pod {
	policy, pin := s.findSpreadPolicy(pod), pod.Annotations[spreadTargetAnnotation]
	isPinnedTo := func(target v1alpha1.Target) bool { return pin == policy.Name+"/"+target.Name }
	if policy == nil || pin == "" || policy.Spec.TopologyKey != "" || slices.ContainsFunc(policy.Spec.Targets, isPinnedTo) {
		return pod
	}
	replacement := pod.DeepCopy()
	replacement.Spec.Affinity = nil
	return replacement
}

// listGroupTargets returns the targets on which the pod's LeaderWorkerSet group has a member.
func (s State) listGroupTargets(pod *v1.Pod, targets []v1alpha1.Target) []v1alpha1.Target {
	const groupLabel = LeaderWorkerSetPrefix + "group-key"
	nodes, group := byKey(s.Nodes), pod.Labels[groupLabel]
	return filter(targets, func(target v1alpha1.Target) bool {
		return group != "" && slices.ContainsFunc(s.Pods, func(member *v1.Pod) bool {
			node := nodes[member.Spec.NodeName]
			return member.Labels[groupLabel] == group && isActive(member) &&
				node != nil && matchesSelector(target.NodeSelector, node.Labels)
		})
	})
}

// listSpreadAlternatives returns the subset of nodes that the pod's SpreadPolicy permits. If the next
// target depends on the scheduler's tie-break, it returns one subset for each tied target.
// Policies must not overlap, and neither must their targets.
func (s State) listSpreadAlternatives(pod *v1.Pod, nodes []*v1.Node) ([][]*v1.Node, error) {
	policy := s.findSpreadPolicy(pod)
	if policy == nil {
		return [][]*v1.Node{nodes}, nil
	}
	spec := policy.Spec
	spec.Targets = filter(spec.Targets, func(target v1alpha1.Target) bool { return ptr.Deref(target.Weight, 1) > 0 })
	// A pinned pod's node affinity selects its target, and it has that target's overriders.
	isPinned := pod.Annotations[spreadTargetAnnotation] != ""
	selectNodes := func(targets ...v1alpha1.Target) []*v1.Node {
		return filter(nodes, func(node *v1.Node) bool {
			_, hasTopologyKey := node.Labels[string(spec.TopologyKey)]
			return hasTopologyKey || slices.ContainsFunc(targets, func(target v1alpha1.Target) bool {
				return (isPinned || target.Overriders == nil) && matchesSelector(target.NodeSelector, node.Labels)
			})
		})
	}
	if targets := s.listGroupTargets(pod, spec.Targets); len(targets) > 0 {
		return [][]*v1.Node{selectNodes(targets...)}, nil
	}
	hasOverriders := slices.ContainsFunc(spec.Targets, func(t v1alpha1.Target) bool { return t.Overriders != nil })
	if spec.WhenUnsatisfiable != v1alpha1.DoNotSchedule || spec.Division == v1alpha1.Aggregated || isPinned && hasOverriders {
		return [][]*v1.Node{selectNodes(spec.Targets...)}, nil
	}
	if spec.TopologyKey != "" || spec.DynamicWeight != "" || pod.Labels[PodGroupLabel] != "" {
		return nil, fmt.Errorf("SpreadPolicy %s: DoNotSchedule is audited only for static targets and no gang", key(policy))
	}
	var alternatives [][]*v1.Node
	for _, target := range s.listNextTargets(pod, spec) {
		alternatives = append(alternatives, selectNodes(target))
	}
	return alternatives, nil
}

// listNextTargets returns the targets with the largest weight / (2 × replicas + 1), and of those the ones
// with the fewest replicas of the pod's controller.
func (s State) listNextTargets(pod *v1.Pod, spec v1alpha1.SpreadPolicySpec) []v1alpha1.Target {
	nodes, replicaCounts := byKey(s.Nodes), map[string]int32{}
	for _, replica := range s.Pods {
		node := nodes[replica.Spec.NodeName]
		if node == nil || !isActive(replica) || replica.Namespace != pod.Namespace ||
			getControllerUID(replica) != getControllerUID(pod) || !matchesSelector(spec.Selector, replica.Labels) {
			continue
		}
		for _, target := range spec.Targets {
			if matchesSelector(target.NodeSelector, node.Labels) {
				replicaCounts[target.Name]++
			}
		}
	}
	compare := func(a, b v1alpha1.Target) int {
		aCount, bCount := replicaCounts[a.Name], replicaCounts[b.Name]
		aWeight, bWeight := ptr.Deref(a.Weight, 1), ptr.Deref(b.Weight, 1)
		return cmp.Or(cmp.Compare(bWeight*(2*aCount+1), aWeight*(2*bCount+1)), cmp.Compare(aCount, bCount))
	}
	first := slices.MinFunc(spec.Targets, compare)
	return filter(spec.Targets, func(target v1alpha1.Target) bool { return compare(target, first) == 0 })
}

func getControllerUID(pod *v1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.UID
	}
	return ""
}

func matchesSelector(selector v1alpha1.Selector, labels map[string]string) bool {
	for name, expected := range selector.MatchLabels {
		if value, exists := labels[name]; !exists || value != string(expected) {
			return false
		}
	}
	return !slices.ContainsFunc(selector.MatchExpressions, func(requirement v1alpha1.Requirement) bool {
		value, exists := labels[string(requirement.Key)]
		isListed := slices.Contains(requirement.Values, v1alpha1.LabelValue(value))
		matches := exists && (len(requirement.Values) == 0 || isListed)
		isNegated := requirement.Operator == metav1.LabelSelectorOpNotIn ||
			requirement.Operator == metav1.LabelSelectorOpDoesNotExist
		return matches == isNegated
	})
}
