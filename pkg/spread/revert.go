package spread

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

// RevertAnnotation has the strategic merge patch that undoes the webhook's changes to a pod.
// Unlike a copy of the original, it keeps what other webhooks changed later.
const RevertAnnotation = v1alpha1.GroupName + "/spread-revert"

// RecordRevert sets RevertAnnotation on changed. It sets none if a changed list has an element without its merge key,
// which no strategic merge patch can express. Such a pod is valid, but cannot be reverted.
func RecordRevert(original, changed *v1.Pod) {
	before, after := getMutableFields(original), getMutableFields(changed)
	// Unchanged fields cost most of the time, and may have such an element, like an image pull secret with no name.
	ClearEqualFields(&before.Spec, &after.Spec)
	beforeJSON, beforeErr := json.Marshal(before)
	afterJSON, afterErr := json.Marshal(after)
	patch, err := strategicpatch.CreateTwoWayMergePatch(afterJSON, beforeJSON, &v1.Pod{})
	if errors.Join(beforeErr, afterErr, err) == nil {
		metav1.SetMetaDataAnnotation(&changed.ObjectMeta, RevertAnnotation, string(patch))
	}
}

// ClearEqualFields leaves in two specs only the top-level fields that differ, which is all that a patch needs.
func ClearEqualFields(before, after *v1.PodSpec) {
	beforeValue, afterValue := reflect.ValueOf(before).Elem(), reflect.ValueOf(after).Elem()
	for i := range beforeValue.NumField() {
		if reflect.DeepEqual(beforeValue.Field(i).Interface(), afterValue.Field(i).Interface()) {
			beforeValue.Field(i).SetZero()
			afterValue.Field(i).SetZero()
		}
	}
}

// mutableFields has the JSON of a pod, except that it keeps empty maps.
type mutableFields struct {
	Metadata struct {
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec v1.PodSpec `json:"spec"`
}

// getMutableFields fills in the maps and the node affinity, so that a patch never removes one as a whole.
func getMutableFields(pod *v1.Pod) *mutableFields {
	fields := &mutableFields{Spec: pod.Spec}
	fields.Metadata.Labels, fields.Metadata.Annotations = labels.Merge(pod.Labels, nil), labels.Merge(pod.Annotations, nil)
	affinity := ptr.Deref(pod.Spec.Affinity, v1.Affinity{})
	affinity.NodeAffinity = cmp.Or(affinity.NodeAffinity, &v1.NodeAffinity{})
	fields.Spec.Affinity = &affinity
	return fields
}

// Revert returns a copy of pod without the webhook's changes.
func Revert(pod *v1.Pod) (*v1.Pod, error) {
	document, err := json.Marshal(getMutableFields(pod))
	if patch, found := pod.Annotations[RevertAnnotation]; found && err == nil {
		document, err = strategicpatch.StrategicMergePatch(document, []byte(patch), &v1.Pod{})
	}
	var patched mutableFields
	if err == nil {
		err = json.Unmarshal(document, &patched)
	}
	if err != nil {
		return nil, fmt.Errorf("apply annotation %s: %w", RevertAnnotation, err)
	}
	reverted := &v1.Pod{TypeMeta: pod.TypeMeta, ObjectMeta: pod.ObjectMeta, Spec: patched.Spec}
	reverted.Labels, reverted.Annotations = patched.Metadata.Labels, patched.Metadata.Annotations
	if affinity := reverted.Spec.Affinity; affinity != nil {
		if equality.Semantic.DeepEqual(affinity.NodeAffinity, &v1.NodeAffinity{}) {
			affinity.NodeAffinity = nil
		}
		if *affinity == (v1.Affinity{}) {
			reverted.Spec.Affinity = nil
		}
	}
	return WithoutAnnotations(reverted), nil
}

// RevertReinvoked is Revert for a pod that other webhooks have changed since this one returned it as pinned.
// It also keeps the node requirements that they added, which a patch would drop since the terms are an atomic list.
func RevertReinvoked(pod, pinned *v1.Pod) (*v1.Pod, error) {
	reverted, err := Revert(pod)
	if err != nil {
		return nil, err
	}
	var addedTerms []v1.NodeSelectorTerm
	for _, term := range getRequiredTerms(pod.DeepCopy()) {
		term.MatchExpressions = slices.DeleteFunc(term.MatchExpressions, func(r v1.NodeSelectorRequirement) bool {
			return hasRequirement(pinned, r) && !hasRequirement(reverted, r)
		})
		if len(term.MatchExpressions)+len(term.MatchFields) > 0 {
			addedTerms = append(addedTerms, term)
		}
	}
	if len(addedTerms) > 0 && !equality.Semantic.DeepEqual(getRequiredTerms(pod), getRequiredTerms(pinned)) {
		RequireNodes(reverted, addedTerms)
	}
	return reverted, nil
}

func hasRequirement(pod *v1.Pod, requirement v1.NodeSelectorRequirement) bool {
	isEqual := func(r v1.NodeSelectorRequirement) bool { return equality.Semantic.DeepEqual(r, requirement) }
	return slices.ContainsFunc(getRequiredTerms(pod), func(term v1.NodeSelectorTerm) bool {
		return slices.ContainsFunc(term.MatchExpressions, isEqual)
	})
}

// WithoutAnnotations returns a shallow copy of pod without the annotations that the webhook sets.
func WithoutAnnotations(pod *v1.Pod) *v1.Pod {
	pod = new(*pod)
	pod.Annotations = maps.Clone(pod.Annotations)
	for _, key := range []string{TargetAnnotation, WarningAnnotation, RevertAnnotation, BookingAnnotation} {
		delete(pod.Annotations, key)
	}
	return pod
}
