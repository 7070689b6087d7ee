package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/spread"
	"gpusched.io/gpusched/pkg/spread/ledger"
)

// otherPodsTimeoutSeconds bounds the delay for other schedulers' pods while this scheduler is down.
const otherPodsTimeoutSeconds = 2

// Overriders gives a new pod under a SpreadPolicy its target, that target's overriders, and node affinity.
//
// It fails closed in the namespaces that have a policy with overriders, since a pod cannot be overridden later.
// Elsewhere it fails open, but is still called: a policy and its pods often arrive together.
func Overriders(admitter *ledger.Admitter, schedulers []string) Webhook {
	namesUs := "object.spec.?schedulerName.orValue('') in " + FormatCELList(schedulers)
	return Webhook{
		Name: "overriders", Mutating: true, Rule: NewRule(registrationv1.Create, v1.GroupName, "pods"),
		Conditions: []registrationv1.MatchCondition{{Name: "our-scheduler", Expression: namesUs}},
		ListEntries: func(open Entry) []Entry {
			return listOverriderEntries(open, admitter.OverridingNamespaces(), namesUs)
		},
		Review: func(ctx context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
			return reviewPod(ctx, admitter, request)
		},
	}
}

func listOverriderEntries(open Entry, namespaces []string, namesUs string) []Entry {
	open.ReinvocationPolicy = new(registrationv1.IfNeededReinvocationPolicy)
	if len(namespaces) == 0 {
		return []Entry{open}
	}
	newSelector := func(operator metav1.LabelSelectorOperator) *metav1.LabelSelector {
		requirement := metav1.LabelSelectorRequirement{Key: v1.LabelMetadataName, Operator: operator, Values: namespaces}
		return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{requirement}}
	}
	required, late := NewRequiredEntry(open), open
	open.NamespaceSelector = newSelector(metav1.LabelSelectorOpNotIn)
	required.NamespaceSelector = newSelector(metav1.LabelSelectorOpIn)
	// A later webhook may set schedulerName, and the API server calls again only a webhook that it has called before.
	late.Name, late.NamespaceSelector = "late-"+late.Name, required.NamespaceSelector
	late.TimeoutSeconds = new(int32(otherPodsTimeoutSeconds))
	late.MatchConditions = []registrationv1.MatchCondition{{Name: "not-pinned", Expression: fmt.Sprintf(
		"!(%s && object.metadata.?annotations[%q].hasValue())", namesUs, spread.TargetAnnotation)}}
	return []Entry{open, required, late}
}

func reviewPod(
	ctx context.Context, admitter *ledger.Admitter, request *admissionv1.AdmissionRequest,
) *admissionv1.AdmissionResponse {
	pod := &v1.Pod{}
	if err := json.Unmarshal(request.Object.Raw, pod); err != nil {
		return Deny(fmt.Errorf("read the pod: %w", err))
	}
	pod.Namespace, pod.ManagedFields = request.Namespace, nil
	isDryRun := ptr.Deref(request.DryRun, false)
	if !isDryRun {
		admitter.WaitForEarlierCreations(ctx, pod)
	}
	admitted, err := admitter.Admit(ctx, pod, isDryRun)
	if err != nil {
		return Deny(err)
	}
	response := Allow()
	if admitted == pod {
		return response
	}
	if response.Patch, err = patchBetween(*pod, *admitted); err != nil {
		return Deny(err)
	}
	response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	if warning := admitted.Annotations[spread.WarningAnnotation]; warning != "" {
		response.Warnings = []string{warning}
	}
	return response
}

// patchBetween compares two decoded pods, so that fields which this build does not know are left alone.
func patchBetween(pod, admitted v1.Pod) ([]byte, error) {
	spread.ClearEqualFields(&pod.Spec, &admitted.Spec)
	before, beforeErr := json.Marshal(&pod)
	after, afterErr := json.Marshal(&admitted)
	operations, err := jsonpatch.CreatePatch(before, after)
	if err := errors.Join(beforeErr, afterErr, err); err != nil {
		return nil, err
	}
	return json.Marshal(operations)
}
