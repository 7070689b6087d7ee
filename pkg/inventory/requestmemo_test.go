package inventory

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gpusched.io/gpusched/internal/fleet"
)

func TestRequestMemoSharesOnlyEqualRequests(t *testing.T) {
	cores := func(count string) v1.ResourceList { return v1.ResourceList{v1.ResourceCPU: resource.MustParse(count)} }
	helper := v1.Container{Name: "helper", Resources: v1.ResourceRequirements{Requests: cores("2")}}
	sidecar := helper
	sidecar.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	shrunk := []v1.ContainerStatus{{Name: "main", AllocatedResources: cores("100m")}}
	variants := map[string]fleet.PodOption{
		"plain":     func(*v1.Pod) {},
		"larger":    func(p *v1.Pod) { p.Spec.Containers[0].Resources.Requests = cores("3") },
		"init":      func(p *v1.Pod) { p.Spec.InitContainers = []v1.Container{helper} },
		"sidecar":   func(p *v1.Pod) { p.Spec.InitContainers = []v1.Container{sidecar} },
		"overhead":  func(p *v1.Pod) { p.Spec.Overhead = cores("4") },
		"pod level": func(p *v1.Pod) { p.Spec.Resources = &v1.ResourceRequirements{Requests: cores("6")} },
		"shrinking": func(p *v1.Pod) {
			p.Status.ContainerStatuses = []v1.ContainerStatus{{Name: "main", Resources: &v1.ResourceRequirements{Requests: cores("7")}}}
		},
		"growing": func(p *v1.Pod) { p.Status.ContainerStatuses = shrunk },
		"cannot grow": func(p *v1.Pod) {
			p.Status.ContainerStatuses = shrunk
			p.Status.Conditions = []v1.PodCondition{{Type: v1.PodResizePending, Reason: v1.PodReasonInfeasible}}
		},
	}
	for first, before := range variants {
		for second, after := range variants {
			var memo RequestMemo[Resources]
			sums := 0
			for _, pod := range []*v1.Pod{fleet.Pod("a", before), fleet.Pod("b", after)} {
				if got := memo.Of(pod, func() Resources { sums++; return Requests(pod) }); !got.equal(Requests(pod)) {
					t.Errorf("%s after %s: got %+v, want %+v", second, first, got, Requests(pod))
				}
			}
			if first == second && asksPlainly(fleet.Pod("a", before)) && sums != 1 {
				t.Errorf("two %s pods were added up %d times", first, sums)
			}
		}
	}
}
