package spread

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

// Policy is a SpreadPolicy, ready to be asked. It never changes.
type Policy struct {
	*v1alpha1.SpreadPolicy
	// Err says what is wrong with the policy. The pods that such a policy selects must wait.
	Err error
	// Targets is empty under a topologyKey.
	Targets []*Target

	pods labels.Selector
	// byPrecedence has the targets in the order in which they claim a node.
	byPrecedence []*Target
}

// Target is a named target of a policy.
type Target struct {
	Name string
	// Weight is 0 for a target that is being drained.
	Weight int64
	// Overriders is nil if the target changes nothing.
	Overriders *v1alpha1.Overriders

	requirements []metav1.LabelSelectorRequirement
	nodes        labels.Selector
}

// Compile reads a policy, and checks what its CRD cannot.
func Compile(api *v1alpha1.SpreadPolicy) *Policy {
	p := &Policy{SpreadPolicy: api}
	var errs []error
	parse := func(field string, selector v1alpha1.Selector) labels.Selector {
		parsed, err := metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchExpressions: requirementsOf(selector)})
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", field, err))
			return labels.Nothing()
		}
		return parsed
	}
	p.pods = parse("spec.selector", api.Spec.Selector)
	if (len(api.Spec.Targets) == 0) == (api.Spec.TopologyKey == "") {
		errs = append(errs, errors.New("spec: set exactly one of targets and topologyKey"))
	}
	for i, given := range api.Spec.Targets {
		field := fmt.Sprintf("spec.targets[%d]", i)
		t := &Target{
			Name: given.Name, Weight: int64(ptr.Deref(given.Weight, 1)),
			requirements: requirementsOf(given.NodeSelector), nodes: parse(field+".nodeSelector", given.NodeSelector),
		}
		if given.Overriders != nil && !equality.Semantic.DeepEqual(given.Overriders, &v1alpha1.Overriders{}) {
			t.Overriders = given.Overriders
			errs = append(errs, p.checkOverriders(field+".overriders", t.Overriders))
		}
		p.Targets = append(p.Targets, t)
	}
	p.byPrecedence = slices.SortedStableFunc(slices.Values(p.Targets), func(a, b *Target) int {
		return cmp.Compare(p.getPrecedence(b), p.getPrecedence(a))
	})
	p.Err = errors.Join(errs...)
	return p
}

// getPrecedence keeps a drained target's nodes from passing to an overlapping target, which would fill them again.
// The exception is a drained target that encloses another, such as one with an empty selector.
func (p *Policy) getPrecedence(t *Target) int64 {
	isEnclosed := func(other *Target) bool { return other.Weight > 0 && t.isImpliedBy(other.requirements) }
	if t.Weight > 0 || slices.ContainsFunc(p.Targets, isEnclosed) {
		return t.Weight
	}
	return math.MaxInt64
}

// isImpliedBy tells whether each of the target's requirements follows from one of requirements.
func (t *Target) isImpliedBy(requirements []metav1.LabelSelectorRequirement) bool {
	return !slices.ContainsFunc(t.requirements, func(own metav1.LabelSelectorRequirement) bool {
		return !slices.ContainsFunc(requirements, func(r metav1.LabelSelectorRequirement) bool {
			subset, superset := r.Values, own.Values
			if r.Operator == metav1.LabelSelectorOpNotIn {
				subset, superset = superset, subset
			}
			return r.Key == own.Key && r.Operator == own.Operator &&
				!slices.ContainsFunc(subset, func(value string) bool { return !slices.Contains(superset, value) })
		})
	})
}

// IsDrained tells whether the target with that index has weight 0.
func (p *Policy) IsDrained(target int) bool {
	return target < len(p.Targets) && p.Targets[target].Weight == 0
}

// GetOverriders returns those of the target with that index, or nil.
func (p *Policy) GetOverriders(target int) *v1alpha1.Overriders {
	if target >= len(p.Targets) {
		return nil
	}
	return p.Targets[target].Overriders
}

// GetPartitionKey is equal for policies that give every node the same target, with the same index.
func (p *Policy) GetPartitionKey() string {
	key := []byte(p.Spec.TopologyKey)
	for _, t := range p.byPrecedence {
		key = fmt.Appendf(key, "\n%d %s %t %s", slices.Index(p.Targets, t), t.Name, t.nodes.Empty(), t.nodes)
	}
	return string(key)
}

func requirementsOf(selector v1alpha1.Selector) []metav1.LabelSelectorRequirement {
	var all []metav1.LabelSelectorRequirement
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		all = append(all, metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{string(selector.MatchLabels[key])}})
	}
	for _, given := range selector.MatchExpressions {
		r := metav1.LabelSelectorRequirement{Key: string(given.Key), Operator: given.Operator}
		for _, value := range given.Values {
			r.Values = append(r.Values, string(value))
		}
		all = append(all, r)
	}
	return all
}

// Selects tells whether a pod of the policy's namespace matches its selector.
func (p *Policy) Selects(pod *v1.Pod) bool { return p.pods.Matches(labels.Set(pod.Labels)) }

func (p *Policy) selectsBy(label string) bool {
	requirements, _ := p.pods.Requirements()
	return slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() == label })
}

// TargetOf names the target that a node belongs to.
func (p *Policy) TargetOf(node *v1.Node) (name string, found bool) {
	if key := p.Spec.TopologyKey; key != "" {
		name, found = node.Labels[string(key)]
		return name, found
	}
	for _, t := range p.byPrecedence {
		if t.nodes.Matches(labels.Set(node.Labels)) {
			return t.Name, true
		}
	}
	return "", false
}

// Division returns the policy's way to take turns.
func (p *Policy) Division() Division {
	if p.Spec.Division == v1alpha1.Aggregated {
		return Aggregated
	}
	return Webster
}

// WeighsRoom tells whether a target weighs as much as the replicas that it can hold.
func (p *Policy) WeighsRoom() bool { return p.Spec.DynamicWeight != "" || p.Division() == Aggregated }

// Strict tells whether a pod waits for a full target. Under Aggregated, being full is what passes the turn on.
func (p *Policy) Strict() bool {
	return p.Spec.WhenUnsatisfiable == v1alpha1.DoNotSchedule && p.Division() == Webster
}

// Overrides tells whether the policy's pods must get their target as they are created.
func (p *Policy) Overrides() bool {
	return slices.ContainsFunc(p.Targets, func(t *Target) bool { return t.Overriders != nil })
}

// Compare is negative if p wins a pod that both select: the older does, then the first by name.
func (p *Policy) Compare(other *Policy) int {
	return cmp.Or(p.CreationTimestamp.Compare(other.CreationTimestamp.Time), cmp.Compare(p.Name, other.Name))
}
