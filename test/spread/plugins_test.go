package spread

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fabric"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/claims"
)

// Target b is empty, but the pod must make room in a, whose turn it is.
func preemption(t *testing.T, w *world.World) {
	s := newScene(t, w, "preemption", 1, 1, 1)
	s.policy(static + strict)
	s.Create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: s.name}, Value: 100})
	s.Create(fleet.Pod("victim", world.Selecting("a-preemption-1"), fleet.WithResource(v1.ResourceCPU, 192)))
	s.Bound("victim")
	s.Create(s.pod("", func(pod *v1.Pod) { pod.Spec.PriorityClassName = s.name }))
	s.expect(1, 0, 0, 0)
}

// The controller has one device for target c, whose second pod must then spill.
func outsideController(t *testing.T, w *world.World) {
	const driver = "fabric.example.com"
	s := newScene(t, w, "handshake")
	for _, pool := range []string{"a", "b", "c"} {
		s.addNode(pool, 0, func(name string) fleet.Machine {
			return fleet.CPUOnly(name).WithLabels(map[string]string{fabric.RackLabel: pool})
		})
	}
	s.Must(fabric.Start(t.Context(), s.Config, driver, map[string]int{"a": 12, "b": 12, "c": 1}))
	class := fleet.Class(driver, "false")
	class.Annotations = map[string]string{claims.ControllerAnnotation: driver}
	s.Must(s.Client.ResourceV1().ResourceClaimTemplates(world.Namespace).Delete(t.Context(), s.name, metav1.DeleteOptions{}))
	s.Create(class, fleet.Template(s.name, fleet.Devices("device", driver, 1)))
	s.policy(static)
	s.deploy(6)
	s.expect(3, 2, 1, 0)
	s.scale(11)
	s.expect(6, 4, 1, 0)
}

// Left to itself, the planner would put all six on one node.
func gang(t *testing.T, w *world.World) {
	s := newScene(t, w, "gang", 8, 8, 8)
	s.policy(static + strict)
	s.gang("first", 6)
	s.expect(3, 2, 1, 0)
}

func gangAfterChangeOfPolicy(t *testing.T, w *world.World) {
	s := newScene(t, w, "regang", 1, 4, 7)
	s.policy(static + strict)
	s.gang("edited", 4)
	s.Pending("regang-edited-0", "ruled out by the SpreadPolicy")
	s.policy("\n  targets: [{name: b, nodeSelector: {matchLabels: {$: b}}}]")
	s.expect(0, 4, 0, 0)

	s.gang("deleted", 8)
	s.Pending("regang-deleted-0", "ruled out by the SpreadPolicy")
	s.Must(s.Dynamic.Resource(v1alpha1.SpreadPolicies).Namespace(world.Namespace).Delete(t.Context(), s.name, metav1.DeleteOptions{}))
	s.expect(1, 4, 7, 0)
}

// gang creates a PodGroup and all its members.
func (s *scene) gang(name string, size int) {
	group := s.name + "-" + name
	s.Must(s.ApplyYAML(s.T.Context(), fmt.Appendf(nil, "apiVersion: scheduling.x-k8s.io/v1alpha1\nkind: PodGroup\nmetadata: {name: %s}\nspec: {minMember: %d}", group, size)))
	for i := range size {
		pod := s.pod(fmt.Sprintf("-%s-%d", name, i), func(pod *v1.Pod) {
			pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{
				NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{{Key: s.name, Operator: v1.NodeSelectorOpExists}}}},
			}}}
		})
		pod.Labels["scheduling.x-k8s.io/pod-group"] = group
		s.Create(pod)
	}
}
