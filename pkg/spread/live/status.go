package live

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/spread/ledger"
)

const (
	maxSummarised = 5
	// maxMessageLength keeps a quoted error well within the limit of a condition's message.
	maxMessageLength = 2048
)

func (c *Controller) publishStatus(ctx context.Context) {
	for _, report := range c.Ledger.Reports() {
		policy := *report.Object
		if policy.Status = statusOf(report, c.Admitter != nil); equality.Semantic.DeepEqual(policy.Status, report.Object.Status) {
			continue
		}
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&policy)
		if err == nil {
			_, err = c.API.Dynamic.Resource(v1alpha1.SpreadPolicies).Namespace(policy.Namespace).
				UpdateStatus(ctx, &unstructured.Unstructured{Object: content}, metav1.UpdateOptions{FieldManager: claims.FieldManager})
		}
		if unlessOutdated(err) != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not write the status; will try again", "spreadPolicy", klog.KObj(&policy))
		}
	}
}

func statusOf(report ledger.Report, hasWebhook bool) v1alpha1.SpreadPolicyStatus {
	status := v1alpha1.SpreadPolicyStatus{
		ObservedGeneration: report.Object.Generation, Targets: listed(report), Conditions: slices.Clone(report.Object.Status.Conditions),
	}
	var parts []string
	for _, t := range status.Targets[:min(len(status.Targets), maxSummarised)] {
		parts = append(parts, fmt.Sprintf("%s %d/%d", t.Name, t.Placed, t.Wanted))
	}
	if more := report.TargetCount - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("%d more", more))
	}
	status.Summary = strings.Join(parts, ", ")
	for _, condition := range []metav1.Condition{ready(report, hasWebhook), getBalanced(report), emptyTarget(report), conflict(report)} {
		condition.ObservedGeneration = status.ObservedGeneration
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	return status
}

func listed(report ledger.Report) []v1alpha1.TargetStatus {
	if len(report.Policy.Targets) > 0 {
		return report.Targets
	}
	byName := func(a, b v1alpha1.TargetStatus) int { return cmp.Compare(a.Name, b.Name) }
	if len(report.Targets) <= ledger.MaxListedTargets {
		return slices.SortedFunc(slices.Values(report.Targets), byName)
	}
	gap := func(t v1alpha1.TargetStatus) int32 { return max(t.Wanted-t.Placed, t.Placed-t.Wanted) }
	return slices.SortedFunc(slices.Values(report.Targets), func(a, b v1alpha1.TargetStatus) int {
		if order := cmp.Or(cmp.Compare(gap(b), gap(a)), cmp.Compare(b.Placed, a.Placed)); order != 0 {
			return order
		}
		return byName(a, b)
	})[:ledger.MaxListedTargets]
}

func ready(report ledger.Report, hasWebhook bool) metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse}
	switch {
	case report.Policy.Err != nil:
		c.Reason, c.Message = "Invalid", report.Policy.Err.Error()
	case report.Policy.Overrides() && !hasWebhook:
		c.Reason, c.Message = "NoWebhook", "The scheduler runs without webhooks, so targets with overriders are not used."
	default:
		c.Status, c.Reason = metav1.ConditionTrue, "InEffect"
	}
	return c
}

func getBalanced(report ledger.Report) metav1.Condition {
	if d := report.Drift; d.Reason != "" {
		message := fmt.Sprintf("%.*s", maxMessageLength, d.Message)
		return metav1.Condition{Type: v1alpha1.ConditionBalanced, Status: metav1.ConditionFalse, Reason: d.Reason, Message: message}
	}
	return metav1.Condition{Type: v1alpha1.ConditionBalanced, Status: metav1.ConditionTrue, Reason: "AtRatio"}
}

func emptyTarget(report ledger.Report) metav1.Condition {
	var empty []string
	for _, t := range report.Targets {
		if t.Nodes == 0 {
			empty = append(empty, t.Name)
		}
	}
	c := metav1.Condition{Type: v1alpha1.ConditionEmptyTarget, Status: metav1.ConditionTrue, Reason: "NoNodes"}
	switch {
	case len(report.Targets) == 0:
		c.Message = fmt.Sprintf("No node has label %s.", report.Policy.Spec.TopologyKey)
	case len(empty) > 0:
		c.Message = fmt.Sprintf("No node belongs to %s. Such a target counts as full.", strings.Join(empty, ", "))
	case len(report.CordonedTargets) > 0:
		c.Reason = "NoSchedulableNodes"
		c.Message = fmt.Sprintf("Every node of %s is cordoned or not ready.", strings.Join(report.CordonedTargets, ", "))
	default:
		c.Status, c.Reason = metav1.ConditionFalse, "AllHaveNodes"
	}
	return c
}

func conflict(report ledger.Report) metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.ConditionConflict, Status: metav1.ConditionTrue}
	switch {
	case len(report.YieldsTo) > 0:
		c.Reason, c.Message = "Yields", fmt.Sprintf("Some of the selected pods follow %s, which came first.", strings.Join(report.YieldsTo, ", "))
	case len(report.Beats) > 0:
		c.Reason, c.Message = "Prevails", fmt.Sprintf("Some pods are also selected by %s. They follow this policy, which came first.", strings.Join(report.Beats, ", "))
	default:
		c.Status, c.Reason = metav1.ConditionFalse, "NoOverlap"
	}
	return c
}
