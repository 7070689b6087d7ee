package spread

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

const (
	// TargetAnnotation is "policy/target" on a pod that was pinned as it was created.
	TargetAnnotation = v1alpha1.GroupName + "/spread-target"
	// WarningAnnotation keeps the overriders' warnings, which a controller that creates the pod would not show.
	WarningAnnotation = v1alpha1.GroupName + "/spread-warning"
	// BookingAnnotation ties a pod to the target's reservation for it, which was made before the pod had a UID.
	BookingAnnotation = v1alpha1.GroupName + "/spread-booking"
)

// maxPinTerms bounds a pin, which can double with every target that it has to exclude.
// What it then leaves out, the scheduler still enforces.
const maxPinTerms = 32

// maxUnionTerms bounds the terms that ListUnionTerms may leave a pod with.
const maxUnionTerms = 128

// ApplyOverriders returns a copy of pod with a target's overriders applied. Override explains template.
func (p *Policy) ApplyOverriders(pod *v1.Pod, t *Target, template *v1.PodSpec) (*v1.Pod, error) {
	overridden, warnings, err := Override(pod, t.Overriders, template)
	if err != nil {
		return nil, err
	}
	if len(warnings) > 0 {
		metav1.SetMetaDataAnnotation(&overridden.ObjectMeta, WarningAnnotation, strings.Join(warnings, "; "))
	}
	return overridden, p.checkStillSelected(pod, overridden)
}

// Pin restricts pod to the named target, by required node affinity.
func (p *Policy) Pin(pod *v1.Pod, target string) {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, TargetAnnotation, p.Name+"/"+target)
	RequireNodes(pod, p.pinOf(p.findTarget(target)))
}

// findTarget returns nil if the policy has no such target. Under a topologyKey, any label value is one.
func (p *Policy) findTarget(name string) *Target {
	if key := string(p.Spec.TopologyKey); key != "" {
		requirement := metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{name}}
		return &Target{Name: name, requirements: []metav1.LabelSelectorRequirement{requirement}}
	}
	if i := slices.IndexFunc(p.Targets, func(t *Target) bool { return t.Name == name }); i >= 0 {
		return p.Targets[i]
	}
	return nil
}

// GetPinnedTarget returns the target of a pod that has passed admission.
//
// Under overriders the webhook fails closed and removes a copied annotation, so a pin outlasts an edit of its
// target's selector: the pod has that target's overriders, and suits no other.
func (p *Policy) GetPinnedTarget(pod *v1.Pod) (name string, isPinned bool) {
	t := p.findAnnotatedTarget(pod)
	if t == nil {
		return "", false
	}
	return t.Name, p.HasCurrentPin(pod) || len(getRequiredTerms(pod)) > 0 && p.Overrides()
}

func (p *Policy) findAnnotatedTarget(pod *v1.Pod) *Target {
	if policy, name, isPinned := PinOf(pod); isPinned && policy == p.Name {
		return p.findTarget(name)
	}
	return nil
}

// HasCurrentPin tells whether each term of the pod's required node affinity includes the selector of the target
// that TargetAnnotation names. It is false for an annotation that was copied to a template.
func (p *Policy) HasCurrentPin(pod *v1.Pod) bool {
	t := p.findAnnotatedTarget(pod)
	if t == nil || len(t.requirements) > 0 {
		return t != nil && isRestrictedTo(pod, t)
	}
	// Any affinity includes an empty selector, so only the whole pin is evidence.
	return slices.ContainsFunc(p.pinOf(t), func(term v1.NodeSelectorTerm) bool {
		pin := &Target{requirements: getRequirements(term)}
		return slices.ContainsFunc(getRequiredTerms(pod), func(own v1.NodeSelectorTerm) bool {
			return pin.isImpliedBy(getRequirements(own))
		})
	})
}

// GetPinnedOverriders returns the overriders of the target that pod is pinned to, or nil.
func (p *Policy) GetPinnedOverriders(pod *v1.Pod) *v1alpha1.Overriders {
	if name, isPinned := p.GetPinnedTarget(pod); isPinned {
		return p.findTarget(name).Overriders
	}
	return nil
}

func getRequirements(term v1.NodeSelectorTerm) []metav1.LabelSelectorRequirement {
	requirements := make([]metav1.LabelSelectorRequirement, len(term.MatchExpressions))
	for i, e := range term.MatchExpressions {
		requirements[i] = metav1.LabelSelectorRequirement{
			Key: e.Key, Operator: metav1.LabelSelectorOperator(e.Operator), Values: e.Values,
		}
	}
	return requirements
}

// isRestrictedTo tells whether each term of the pod's required node affinity includes the selector of some target.
func isRestrictedTo(pod *v1.Pod, targets ...*Target) bool {
	terms := getRequiredTerms(pod)
	return len(terms) > 0 && !slices.ContainsFunc(terms, func(term v1.NodeSelectorTerm) bool {
		requirements := getRequirements(term)
		return !slices.ContainsFunc(targets, func(t *Target) bool { return t.isImpliedBy(requirements) })
	})
}

func getRequiredTerms(pod *v1.Pod) []v1.NodeSelectorTerm {
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		return ptr.Deref(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, v1.NodeSelector{}).NodeSelectorTerms
	}
	return nil
}

// ListUnionTerms returns the node affinity that restricts pod to the nodes of any target.
// It returns none if the pod is so restricted already, or if that would exclude no node.
func (p *Policy) ListUnionTerms(pod *v1.Pod) (terms []v1.NodeSelectorTerm) {
	targets := p.Targets
	if key := string(p.Spec.TopologyKey); key != "" && key != v1.LabelHostname {
		requirement := metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpExists}
		targets = []*Target{{requirements: []metav1.LabelSelectorRequirement{requirement}}}
	}
	if slices.ContainsFunc(targets, func(t *Target) bool { return len(t.requirements) == 0 }) ||
		isRestrictedTo(pod, targets...) || len(targets)*len(getRequiredTerms(pod)) > maxUnionTerms {
		return nil
	}
	for _, t := range targets {
		terms = append(terms, t.getTerm())
	}
	return terms
}

func (t *Target) getTerm() (term v1.NodeSelectorTerm) {
	for _, r := range t.requirements {
		term.MatchExpressions = append(term.MatchExpressions,
			v1.NodeSelectorRequirement{Key: r.Key, Operator: v1.NodeSelectorOperator(r.Operator), Values: r.Values})
	}
	return term
}

// Contradicts tells whether the pod's node selector or required node affinity rejects every value that the target
// allows for some label. It needs no node, so it also judges a target that has none.
func (t *Target) Contradicts(pod *v1.Pod) bool {
	terms := getRequiredTerms(pod)
	for _, r := range t.requirements {
		isAccepted := func(value string) bool {
			selected, isSelected := pod.Spec.NodeSelector[r.Key]
			return (!isSelected || selected == value) && (len(terms) == 0 ||
				slices.ContainsFunc(terms, func(term v1.NodeSelectorTerm) bool { return acceptsLabel(term, r.Key, value) }))
		}
		if r.Operator == metav1.LabelSelectorOpIn && !slices.ContainsFunc(r.Values, isAccepted) {
			return true
		}
	}
	return false
}

func acceptsLabel(term v1.NodeSelectorTerm, key, value string) bool {
	return !slices.ContainsFunc(term.MatchExpressions, func(e v1.NodeSelectorRequirement) bool {
		isListed := slices.Contains(e.Values, value)
		return e.Key == key && (e.Operator == v1.NodeSelectorOpIn && !isListed ||
			e.Operator == v1.NodeSelectorOpNotIn && isListed || e.Operator == v1.NodeSelectorOpDoesNotExist)
	})
}

func (p *Policy) checkStillSelected(pod, tailored *v1.Pod) error {
	for _, requirement := range requirementsOf(p.Spec.Selector) {
		before, had := pod.Labels[requirement.Key]
		if after, has := tailored.Labels[requirement.Key]; before != after || had != has {
			return fmt.Errorf("its overriders change label %s, which the policy's selector uses", requirement.Key)
		}
	}
	return nil
}

// PinOf reads TargetAnnotation. Policy.GetPinnedTarget also verifies it.
func PinOf(pod *v1.Pod) (policy, target string, pinned bool) {
	return strings.Cut(pod.Annotations[TargetAnnotation], "/")
}

// pinOf matches the target's nodes, less those that a target with precedence claims.
func (p *Policy) pinOf(t *Target) []v1.NodeSelectorTerm {
	pin := []v1.NodeSelectorTerm{t.getTerm()}
	for _, rival := range p.byPrecedence[:max(slices.Index(p.byPrecedence, t), 0)] {
		var outside []v1.NodeSelectorTerm
		for _, r := range rival.requirements {
			outside = append(outside, termOf(r.Key, opposites[r.Operator], r.Values))
		}
		if len(outside) > 0 && len(pin)*len(outside) <= maxPinTerms && !t.disjoint(rival) {
			pin = both(pin, outside)
		}
	}
	if len(pin[0].MatchExpressions) == 0 {
		// An empty selector matches every node, but an empty term none.
		return []v1.NodeSelectorTerm{termOf(v1.LabelHostname, v1.NodeSelectorOpExists, nil)}
	}
	return pin
}

var opposites = map[metav1.LabelSelectorOperator]v1.NodeSelectorOperator{
	metav1.LabelSelectorOpIn:           v1.NodeSelectorOpNotIn,
	metav1.LabelSelectorOpNotIn:        v1.NodeSelectorOpIn,
	metav1.LabelSelectorOpExists:       v1.NodeSelectorOpDoesNotExist,
	metav1.LabelSelectorOpDoesNotExist: v1.NodeSelectorOpExists,
}

// disjoint recognises the usual case: two targets that want different values of one label.
func (t *Target) disjoint(other *Target) bool {
	for _, a := range t.requirements {
		for _, b := range other.requirements {
			if a.Key == b.Key && a.Operator == metav1.LabelSelectorOpIn && b.Operator == a.Operator &&
				!slices.ContainsFunc(a.Values, func(value string) bool { return slices.Contains(b.Values, value) }) {
				return true
			}
		}
	}
	return false
}

func termOf(key string, operator v1.NodeSelectorOperator, values []string) v1.NodeSelectorTerm {
	return v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}}}
}

// both matches the nodes that match a and b. Terms are alternatives, so each pair of them gives one.
func both(a, b []v1.NodeSelectorTerm) []v1.NodeSelectorTerm {
	var terms []v1.NodeSelectorTerm
	for _, x := range a {
		for _, y := range b {
			terms = append(terms, v1.NodeSelectorTerm{
				MatchExpressions: slices.Concat(x.MatchExpressions, y.MatchExpressions),
				MatchFields:      slices.Concat(x.MatchFields, y.MatchFields),
			})
		}
	}
	return terms
}

// RequireNodes restricts the required node affinity of pod to the nodes that match one of terms.
func RequireNodes(pod *v1.Pod, terms []v1.NodeSelectorTerm) {
	if pod.Spec.Affinity == nil {
		pod.Spec.Affinity = &v1.Affinity{}
	}
	if pod.Spec.Affinity.NodeAffinity == nil {
		pod.Spec.Affinity.NodeAffinity = &v1.NodeAffinity{}
	}
	affinity := pod.Spec.Affinity.NodeAffinity
	if own := affinity.RequiredDuringSchedulingIgnoredDuringExecution; own != nil {
		// An empty term matches no node, and must not come to match those of the pin.
		isEmpty := func(term v1.NodeSelectorTerm) bool { return len(term.MatchExpressions)+len(term.MatchFields) == 0 }
		if terms = both(slices.DeleteFunc(slices.Clone(own.NodeSelectorTerms), isEmpty), terms); len(terms) == 0 {
			return
		}
	}
	affinity.RequiredDuringSchedulingIgnoredDuringExecution = &v1.NodeSelector{NodeSelectorTerms: terms}
}
