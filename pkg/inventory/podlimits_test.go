package inventory

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
)

func TestPodLimits(t *testing.T) {
	withPodAffinity := func(pod *v1.Pod, selector metav1.LabelSelector) {
		pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{{LabelSelector: &selector}},
		}}
	}
	for unit, tc := range map[string]struct {
		limit int
		// resize gives the pod count of the unit.
		resize func(pod *v1.Pod, count int)
	}{
		"resourceClaims": {256, func(pod *v1.Pod, count int) {
			pod.Spec.ResourceClaims = make([]v1.PodResourceClaim, count)
		}},
		"containers":  {256, func(pod *v1.Pod, count int) { pod.Spec.InitContainers = make([]v1.Container, count-1) }},
		"tolerations": {256, func(pod *v1.Pod, count int) { pod.Spec.Tolerations = make([]v1.Toleration, count) }},
		"resource requests and limits": {2048, func(pod *v1.Pod, count int) {
			for requests := pod.Spec.Containers[0].Resources.Requests; len(requests) < count; {
				requests[v1.ResourceName(fmt.Sprint("example.com/", len(requests)))] = resource.Quantity{}
			}
		}},
		"affinity terms and topology spread constraints": {128, func(pod *v1.Pod, count int) {
			pod.Spec.TopologySpreadConstraints = make([]v1.TopologySpreadConstraint, count)
		}},
		"node and label selector requirements": {256, func(pod *v1.Pod, count int) {
			withPodAffinity(pod, metav1.LabelSelector{MatchExpressions: make([]metav1.LabelSelectorRequirement, count)})
		}},
		"node and label selector values": {2048, func(pod *v1.Pod, count int) {
			preferring("key", "value")(pod)
			terms := pod.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
			terms[0].Preference.MatchExpressions[0].Values = make([]string, count)
		}},
		"bytes":   {1024, func(pod *v1.Pod, count int) { ofType(strings.Repeat("a", count))(pod) }},
		"entries": {32, func(pod *v1.Pod, count int) { ofType(strings.Repeat("a,", count-1) + "a")(pod) }},
	} {
		atLimit, beyondLimit := fleet.Pod("at-limit"), fleet.Pod("beyond-limit")
		tc.resize(atLimit, tc.limit)
		tc.resize(beyondLimit, tc.limit+1)
		if err := CheckPodLimits(atLimit); err != nil {
			t.Errorf("%d %s: got error %v", tc.limit, unit, err)
		}
		want := fmt.Sprintf("has %d %s, which exceeds the limit of %d", tc.limit+1, unit, tc.limit)
		if _, err := New().Attempt(beyondLimit); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

func TestClampedQuantitiesAreCheapAndStillRejected(t *testing.T) {
	pod := fleet.Pod("huge")
	pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{Resources: v1.ResourceRequirements{
		Requests: v1.ResourceList{
			v1.ResourceMemory: resource.MustParse("1e999999999"), v1.ResourceCPU: resource.MustParse("2"),
		},
	}})
	ClampQuantities(pod)
	// Without the clamp, the sum over the two containers has a billion digits.
	if got := Requests(pod).MilliCPU; got != 3000 {
		t.Errorf("got %d millicores, want 3000", got)
	}
	const want = "amount of memory exceeds the limit of 1e+30"
	if err := CheckPodLimits(pod); !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got error %v, want %q", err, want)
	}
}
