package whatif

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/gputype"
	"gpusched.io/gpusched/pkg/podcreation"
	"gpusched.io/gpusched/pkg/snapshot"
	"gpusched.io/gpusched/pkg/spread"
)

// isCurrent tells whether an existing pod was made from model, as far as the pod can tell after admission.
func (r *replicator) isCurrent(c snapshot.Controller, model, pod *v1.Pod) bool {
	if slices.ContainsFunc(pod.Spec.ResourceClaims, func(entry v1.PodResourceClaim) bool {
		return r.replacedTemplates.Has(types.NamespacedName{Namespace: pod.Namespace, Name: ptr.Deref(entry.ResourceClaimTemplateName, "")})
	}) {
		return false
	}
	policyName, targetName, isPinned := spread.PinOf(pod)
	if _, isRevertible := pod.Annotations[spread.RevertAnnotation]; isRevertible {
		reverted, err := spread.Revert(pod)
		return err == nil && r.isDerived(model, reverted, c.Kind != "DaemonSet")
	}
	// A snapshot omits that annotation.
	if policy := r.policies[types.NamespacedName{Namespace: pod.Namespace, Name: policyName}]; isPinned && policy != nil {
		i := slices.IndexFunc(policy.Spec.Targets, func(target v1alpha1.Target) bool { return target.Name == targetName })
		if i >= 0 && policy.Spec.Targets[i].Overriders != nil {
			overridden, _, err := spread.Override(model, policy.Spec.Targets[i].Overriders, &c.Template.Spec)
			if err != nil {
				return false
			}
			podcreation.ClearDerivedContainerFields(&model.Spec, &overridden.Spec, &c.Template.Spec)
			model = overridden
		}
	}
	return r.isDerived(model, pod, !isPinned && c.Kind != "DaemonSet")
}

// isDerived allows for what admission adds to modelPod. Pins and DaemonSets rewrite the node affinity.
func (r *replicator) isDerived(modelPod, pod *v1.Pod, hasOwnNodeAffinity bool) bool {
	model, actual, isDerived := &modelPod.Spec, &pod.Spec, equality.Semantic.DeepDerivative
	for _, expected := range slices.Concat(model.InitContainers, model.Containers) {
		container := podcreation.FindContainer(actual, expected.Name)
		if container == nil || expected.Image != container.Image || !isDerived(expected.Resources, container.Resources) {
			return false
		}
		// A snapshot omits these.
		if snapshot.IsListed[*v1.Pod](r.saved) && (!containsAll(container.Args, expected.Args) || !containsAll(container.Command, expected.Command) ||
			!containsAll(container.Env, expected.Env)) {
			return false
		}
	}
	if modelPod.Annotations[gputype.Annotation] != pod.Annotations[gputype.Annotation] || !hasSameTolerations(model, actual) {
		return false
	}
	affinity := ptr.Deref(model.Affinity, v1.Affinity{})
	if !hasOwnNodeAffinity {
		affinity.NodeAffinity = nil
	}
	return equality.Semantic.DeepEqual(model.ResourceClaims, actual.ResourceClaims) && isDerived(model.Resources, actual.Resources) &&
		isDerived(model.NodeSelector, actual.NodeSelector) && isDerived(affinity, ptr.Deref(actual.Affinity, v1.Affinity{})) &&
		isDerived(model.TopologySpreadConstraints, actual.TopologySpreadConstraints)
}

// hasSameTolerations ignores the tolerations that Kubernetes or a RuntimeClass may have added.
func hasSameTolerations(model, actual *v1.PodSpec) bool {
	own := slices.DeleteFunc(slices.Clone(actual.Tolerations), func(t v1.Toleration) bool {
		return strings.HasPrefix(t.Key, "node.kubernetes.io/") || model.RuntimeClassName != nil
	})
	return containsAll(actual.Tolerations, model.Tolerations) &&
		containsAll(slices.Concat(model.Tolerations, podcreation.ListMissingResourceTolerations(model)), own)
}

func containsAll[T any](list, elements []T) bool {
	return !slices.ContainsFunc(elements, func(element T) bool {
		return !slices.ContainsFunc(list, func(other T) bool { return equality.Semantic.DeepEqual(element, other) })
	})
}
