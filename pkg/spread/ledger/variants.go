package ledger

import (
	"context"
	"fmt"
	"math"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/podcreation"
	"gpusched.io/gpusched/pkg/spread"
)

// Owner is what overriders need to know of a pod's controller. Either field may be nil.
type Owner struct {
	Template *v1.PodSpec
	Selector labels.Selector
}

// variants is a pod that does not exist yet, as it would be on each target of its policy.
type variants struct {
	policy   *spread.Policy
	original *v1.Pod
	// overridden is keyed by the targets that have overriders.
	overridden map[int]*v1.Pod
	// groupSize is the number of pods that must fit on the target.
	groupSize int
}

func (v *variants) getPod(target int) *v1.Pod {
	if pod := v.overridden[target]; pod != nil {
		return pod
	}
	return v.original
}

// buildVariants fails if the overriders of any target do, so that the outcome does not depend on whose turn it is.
func (l *Ledger) buildVariants(ctx context.Context, p *spread.Policy, pod *v1.Pod, owner Owner) (*variants, error) {
	if p.Err != nil {
		return nil, fmt.Errorf("SpreadPolicy %s is invalid: %w", p.Name, p.Err)
	}
	v := &variants{policy: p, original: pod, overridden: map[int]*v1.Pod{}, groupSize: p.GetReplica(pod).Size}
	for target, t := range p.Targets {
		if t.Overriders == nil {
			continue
		}
		var err error
		if v.overridden[target], err = l.buildVariant(ctx, p, t, pod, owner); err != nil {
			return nil, fmt.Errorf("SpreadPolicy %s: target %s: %w", p.Name, t.Name, err)
		}
	}
	return v, nil
}

func (l *Ledger) buildVariant(
	ctx context.Context, p *spread.Policy, t *spread.Target, pod *v1.Pod, owner Owner,
) (*v1.Pod, error) {
	overridden, err := p.ApplyOverriders(pod, t, owner.Template)
	if err != nil {
		return nil, err
	}
	// A controller disowns a pod whose labels stop matching, and creates another without end.
	if s := owner.Selector; s != nil && s.Matches(labels.Set(pod.Labels)) && !s.Matches(labels.Set(overridden.Labels)) {
		reference := metav1.GetControllerOfNoCopy(pod)
		return nil, fmt.Errorf("its overriders change a label in the selector of %s %s (%s)", reference.Kind, reference.Name, s)
	}
	if err := l.Classes.Rederive(pod, overridden, owner.Template); err != nil {
		return nil, err
	}
	return overridden, podcreation.ValidateChange(ctx, pod, overridden)
}

// offer is what a target has for its variant of a pod. need is nil if the pod's claims cannot be read.
type offer struct {
	need    *inventory.Need
	vacancy inventory.Vacancy
}

// listOffers has an entry for each target.
func (l *Ledger) listOffers(p *policy, v *variants) []offer {
	measure := func(pod *v1.Pod) (*inventory.Need, []inventory.Vacancy) {
		if need := l.buildNeed(pod); need != nil {
			return need, l.inventory.Vacancies(p.targets, need, math.MaxInt)
		}
		return nil, nil
	}
	offers := make([]offer, len(p.targets.Names))
	commonNeed, commonVacancies := measure(v.original)
	for target := range offers {
		need, vacancies := commonNeed, commonVacancies
		if pod := v.overridden[target]; pod != nil {
			need, vacancies = measure(pod)
		}
		// The pod's claim template may be created after it, and the target must keep its turn.
		offers[target] = offer{vacancy: inventory.Vacancy{Matching: 1}}
		if need != nil {
			offers[target] = offer{need, vacancies[target]}
		}
	}
	return offers
}

// buildNeed reads a pod whose claims are still templates. It returns nil for one that no node could take now.
func (l *Ledger) buildNeed(pod *v1.Pod) *inventory.Need {
	var podClaims []*resourceapi.ResourceClaim
	for _, entry := range pod.Spec.ResourceClaims {
		claim := l.claimOf(pod.Namespace, entry)
		if claim == nil {
			return nil
		}
		podClaims = append(podClaims, claim)
	}
	// Without a UID, the claims that an existing pod has for extended resources do not tie it to a node.
	pod = pod.DeepCopy()
	pod.UID, pod.Spec.NodeName, pod.Status = "", "", v1.PodStatus{}
	inventory.ClampQuantities(pod)
	need, err := l.inventory.NeedWith(pod, podClaims)
	if err != nil {
		return nil // The scheduler reports it on the pod.
	}
	return need
}

func (l *Ledger) claimOf(namespace string, entry v1.PodResourceClaim) *resourceapi.ResourceClaim {
	if entry.ResourceClaimName != nil {
		return l.inventory.Claim(claims.Key{Namespace: namespace, Name: *entry.ResourceClaimName})
	}
	if entry.ResourceClaimTemplateName == nil {
		return nil
	}
	template := l.templates[types.NamespacedName{Namespace: namespace, Name: *entry.ResourceClaimTemplateName}]
	if template == nil {
		return nil
	}
	return &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Annotations: template.Spec.Annotations}, Spec: template.Spec.Spec}
}
