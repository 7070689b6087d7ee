package guard

import (
	"context"
	"encoding/json"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/admission"
	"gpusched.io/gpusched/pkg/inventory"
)

const bindingTimeoutSeconds = 1

// newBindingWebhook rejects another scheduler's Binding if the node's device plugins have too few GPUs left.
// It always fails open: a Binding does not show the pod's requests, so no condition could exempt pods without GPUs.
func (c *Controller) newBindingWebhook() admission.Webhook {
	return admission.Webhook{
		Name: "binding-guard", Rule: admission.NewRule(registrationv1.Create, v1.GroupName, "pods/binding", "bindings"),
		Conditions: []registrationv1.MatchCondition{c.newOtherWriterCondition()},
		// A Binding that passed unchecked could commit after the takeover has listed the pods.
		AnswersDuringTakeover: true,
		ListEntries: func(entry admission.Entry) []admission.Entry {
			if !c.isEnabled || !c.scope.HasPluginGPUs {
				return nil
			}
			entry.TimeoutSeconds = new(int32(bindingTimeoutSeconds))
			return []admission.Entry{entry}
		},
		Review: newReview(c.checkBinding),
	}
}

// checkBinding admits a Binding that it cannot evaluate.
func (c *Controller) checkBinding(ctx context.Context, request *admissionv1.AdmissionRequest) error {
	pod, nodeName, err := c.resolveBinding(ctx, request)
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Admitting a Binding unchecked", "pod", klog.KRef(request.Namespace, request.Name),
			"err", err)
		return nil
	}
	if !c.Fleet.UsesPluginGPUs(pod, nodeName) {
		return nil
	}
	c.lastCheckAt.Store(new(time.Now()))
	isDryRun := ptr.Deref(request.DryRun, false)
	if err = c.Fleet.AdmitBinding(pod, nodeName, isDryRun); err != nil && !isDryRun {
		c.startRedirect(pod.Namespace, pod.Name, pod.UID, nodeName)
	}
	return err
}

func (c *Controller) resolveBinding(
	ctx context.Context, request *admissionv1.AdmissionRequest,
) (pod *v1.Pod, nodeName string, err error) {
	var binding v1.Binding
	if err := json.Unmarshal(request.Object.Raw, &binding); err != nil {
		return nil, "", err
	}
	pod, err = c.Pods.Pods(request.Namespace).Get(binding.Name)
	if err == nil && (binding.UID == "" || binding.UID == pod.UID) {
		return pod, binding.Target.Name, nil
	}
	// The other scheduler's watch is ahead of this one's.
	if pod, err = c.Client.CoreV1().Pods(request.Namespace).Get(ctx, binding.Name, metav1.GetOptions{}); err == nil {
		inventory.ClampQuantities(pod)
	}
	return pod, binding.Target.Name, err
}
