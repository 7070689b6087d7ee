package whatif

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	apiadmission "k8s.io/apiserver/pkg/admission"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/apis/core"
	coreconversion "k8s.io/kubernetes/pkg/apis/core/v1"
	podregistry "k8s.io/kubernetes/pkg/registry/core/pod"
	"k8s.io/kubernetes/plugin/pkg/admission/defaulttolerationseconds"
	"k8s.io/kubernetes/plugin/pkg/admission/limitranger"
	podsecurity "k8s.io/pod-security-admission/api"
	securitypolicy "k8s.io/pod-security-admission/policy"

	"gpusched.io/gpusched/pkg/podcreation"
	"gpusched.io/gpusched/pkg/snapshot"
)

// admission runs the API server's built-in admission plugins and its validation on new pods.
type admission struct {
	saved       *snapshot.Snapshot
	namespaces  map[types.NamespacedName]*v1.Namespace
	limitRanges map[string][]*v1.LimitRange
	quotas      *quotas
	tolerations *defaulttolerationseconds.Plugin
	security    securitypolicy.Evaluator
	// resourceTaints has, by key, the node taints that the ExtendedResourceToleration plugin may make a pod tolerate.
	// It is empty if a stored pod shows that the plugin is disabled.
	resourceTaints map[string]v1.Taint
	// mutated and stored memoize the two stages, since replicas are equal but for their names.
	mutated, stored map[string]admissionResult
}

type admissionResult struct {
	spec v1.PodSpec
	err  error
}

// newAdmission leaves the pods that pass isNew out of the usage of quotas.
func newAdmission(saved *snapshot.Snapshot, isNew func(*v1.Pod) bool) (*admission, error) {
	a := &admission{
		saved: saved, namespaces: snapshot.ByName[*v1.Namespace](saved), limitRanges: map[string][]*v1.LimitRange{},
		tolerations: defaulttolerationseconds.NewDefaultTolerationSeconds(), resourceTaints: listResourceTaints(saved),
		mutated: map[string]admissionResult{}, stored: map[string]admissionResult{},
	}
	a.tolerations.InspectFeatureGates(nil)
	for _, limitRange := range snapshot.All[*v1.LimitRange](saved) {
		a.limitRanges[limitRange.Namespace] = append(a.limitRanges[limitRange.Namespace], limitRange)
	}
	var quotaErr, securityErr error
	a.quotas, quotaErr = newQuotas(saved, isNew)
	a.security, securityErr = securitypolicy.NewEvaluator(securitypolicy.DefaultChecks(), nil)
	return a, errors.Join(quotaErr, securityErr)
}

func listResourceTaints(saved *snapshot.Snapshot) map[string]v1.Taint {
	taints := map[string]v1.Taint{}
	for _, node := range snapshot.All[*v1.Node](saved) {
		for _, taint := range node.Spec.Taints {
			if taint.Effect == v1.TaintEffectNoSchedule {
				taints[taint.Key] = taint
			}
		}
	}
	if len(taints) > 0 && slices.ContainsFunc(snapshot.All[*v1.Pod](saved), func(pod *v1.Pod) bool {
		return snapshot.IsStored(pod) && len(podcreation.ListMissingResourceTolerations(&pod.Spec)) > 0
	}) {
		return nil
	}
	return taints
}

// memoize returns a copy of pod with the spec that change gives it. change may modify its argument.
func memoize(results map[string]admissionResult, pod *v1.Pod, change func(*v1.Pod) (*v1.Pod, error)) (*v1.Pod, error) {
	key, _ := (&v1.Pod{ // Generated encoders cannot fail.
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec,
	}).Marshal()
	result, found := results[string(key)]
	if !found {
		var changed *v1.Pod
		if changed, result.err = change(pod.DeepCopy()); result.err == nil {
			result.spec = changed.Spec
		}
		// Pods that are all different would only fill the memory.
		const maxResultCount = 4096
		if len(results) == maxResultCount {
			clear(results)
		}
		results[string(key)] = result
	}
	pod = new(*pod)
	pod.Spec = result.spec
	return pod, result.err
}

// withInternalPod converts pod to the type that upstream's plugins take, and back.
func withInternalPod(pod *v1.Pod, change func(*core.Pod) error) (*v1.Pod, error) {
	internal, changed := &core.Pod{}, &v1.Pod{}
	if err := coreconversion.Convert_v1_Pod_To_core_Pod(pod, internal, nil); err != nil {
		return nil, err
	}
	if err := change(internal); err != nil {
		return nil, err
	}
	return changed, coreconversion.Convert_core_Pod_To_v1_Pod(internal, changed, nil)
}

func newCreateAttributes(object runtime.Object, namespace, name string, resource schema.GroupVersionResource) apiadmission.Attributes {
	return apiadmission.NewAttributesRecord(object, nil, schema.GroupVersionKind{}, namespace, name, resource, "", apiadmission.Create, nil, false, nil)
}

// mutate runs the plugins that precede the webhooks.
func (a *admission) mutate(ctx context.Context, pod *v1.Pod, classes podcreation.Classes) (*v1.Pod, error) {
	return memoize(a.mutated, pod, func(pod *v1.Pod) (*v1.Pod, error) {
		snapshot.Default(pod)
		if err := a.applyClasses(pod, classes); err != nil {
			return nil, err
		}
		pod, err := withInternalPod(pod, func(internal *core.Pod) (err error) {
			for _, limitRange := range a.limitRanges[pod.Namespace] {
				err = errors.Join(err, limitranger.PodMutateLimitFunc(limitRange, internal))
			}
			attributes := newCreateAttributes(internal, pod.Namespace, pod.Name, v1.SchemeGroupVersion.WithResource("pods"))
			return errors.Join(err, a.tolerations.Admit(ctx, attributes, nil))
		})
		if err == nil {
			a.addResourceTolerations(pod)
		}
		return pod, err
	})
}

// applyClasses takes a class that may only be missing from the files as one without effect.
func (a *admission) applyClasses(pod *v1.Pod, classes podcreation.Classes) error {
	given := pod.Spec.Priority
	switch err := classes.SetPriority(pod); {
	case !snapshot.IsListed[*schedulingv1.PriorityClass](a.saved) && given != nil:
		pod.Spec.Priority = given
	case err != nil && snapshot.IsListed[*schedulingv1.PriorityClass](a.saved):
		return err
	case err != nil:
		a.saved.Note("%v, so its pods have priority 0", err)
	case given != nil && *given != *pod.Spec.Priority:
		return fmt.Errorf("spec.priority is %d, and its PriorityClass gives %d", *given, *pod.Spec.Priority)
	}
	err := classes.AddRuntimeClass(pod)
	if errors.Is(err, podcreation.ErrNotFound) && !snapshot.IsListed[*nodev1.RuntimeClass](a.saved) {
		a.saved.Note("%v, so it adds no overhead and rules out no node", err)
		return nil
	}
	return err
}

// addResourceTolerations adds only the tolerations that make a difference, since each is an assumption.
func (a *admission) addResourceTolerations(pod *v1.Pod) {
	for _, toleration := range podcreation.ListMissingResourceTolerations(&pod.Spec) {
		if taint, found := a.resourceTaints[toleration.Key]; found && !corehelpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, &taint, true) {
			a.saved.Note("assuming that the ExtendedResourceToleration admission plugin adds a toleration of taint %s", taint.Key)
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, toleration)
		}
	}
}

// store runs what follows the webhooks, and charges the pod to its quotas. The error is an *invalidError for an invalid pod.
func (a *admission) store(ctx context.Context, pod *v1.Pod) (*v1.Pod, error) {
	results := a.stored
	if len(content.IsDNS1123Subdomain(pod.Name)) > 0 {
		results = map[string]admissionResult{}
	}
	pod, err := memoize(results, pod, func(pod *v1.Pod) (*v1.Pod, error) {
		pod, err := withInternalPod(pod, func(internal *core.Pod) (err error) {
			// Files often lack the UIDs of owners, and may have been saved during a deletion.
			internal.ObjectMeta = metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, Labels: pod.Labels, Annotations: pod.Annotations}
			podregistry.Strategy.PrepareForCreate(ctx, internal)
			if fields := podregistry.Strategy.Validate(ctx, internal); len(fields) > 0 {
				return &invalidError{fields}
			}
			for _, limitRange := range a.limitRanges[pod.Namespace] {
				if limitErr := limitranger.PodValidateLimitFunc(limitRange, internal); limitErr != nil {
					err = errors.Join(err, fmt.Errorf("LimitRange %s: %w", limitRange.Name, limitErr))
				}
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		a.noteAssumptions(pod)
		return pod, a.checkSecurity(pod)
	})
	if err != nil {
		return nil, err
	}
	return pod, a.quotas.charge(pod)
}

func (a *admission) checkSecurity(pod *v1.Pod) error {
	namespace := a.namespaces[types.NamespacedName{Name: pod.Namespace}]
	if namespace == nil {
		return nil
	}
	privileged := podsecurity.LevelVersion{Level: podsecurity.LevelPrivileged, Version: podsecurity.LatestVersion()}
	// The policy for an invalid label is the strictest, as in the API server.
	policy, _ := podsecurity.PolicyToEvaluate(namespace.Labels, podsecurity.Policy{Enforce: privileged, Audit: privileged, Warn: privileged})
	if result := securitypolicy.AggregateCheckResults(a.security.EvaluatePod(policy.Enforce, &pod.ObjectMeta, &pod.Spec)); !result.Allowed {
		return fmt.Errorf("namespace %s enforces Pod Security level %s, which forbids: %s", pod.Namespace, policy.Enforce.Level, result.ForbiddenReason())
	}
	return nil
}

// noteAssumptions names the objects without which the API server would reject the pod.
func (a *admission) noteAssumptions(pod *v1.Pod) {
	if a.namespaces[types.NamespacedName{Name: pod.Namespace}] == nil && snapshot.IsListed[*v1.Namespace](a.saved) {
		a.saved.Note("namespace %s does not exist; assuming that it is created first", pod.Namespace)
	}
	account := snapshot.SkippedObject{Kind: "ServiceAccount", Name: pod.Spec.ServiceAccountName}
	if !sets.New("", "default").Has(account.Name) && !slices.Contains(a.saved.Skipped, account) {
		a.saved.Note("assuming that ServiceAccount %s exists", account.Name)
	}
}

// getCause returns the text of an admission error without the name of the object.
func getCause(err error) string {
	if _, cause, found := strings.Cut(err.Error(), " is forbidden: "); found && apierrors.IsForbidden(err) {
		return cause
	}
	return err.Error()
}
