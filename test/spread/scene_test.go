// Package spread tests SpreadPolicy with the scheduler binary and the real workload controllers.
package spread

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

// In a policy's spec, $ stands for the scene's name.
const (
	static = `
  targets:
  - {name: a, weight: 3, nodeSelector: {matchLabels: {$: a}}}
  - {name: b, weight: 2, nodeSelector: {matchLabels: {$: b}}}
  - {name: c, weight: 1, nodeSelector: {matchLabels: {$: c}}}`
	byLabel = "\n  topologyKey: $"
	dynamic = byLabel + "\n  dynamicWeight: AvailableReplicas"
	strict  = "\n  whenUnsatisfiable: DoNotSchedule"
)

// scene is one workload with nodes of its own, in a shared cluster. Its name is that of the
// workload, its policy and its claim template, and the label that sorts its nodes into pools.
type scene struct {
	*world.World
	name string
}

// newScene has pools a, b, c and so on, each with the given number of GPUs, on nodes of up to eight.
func newScene(t *testing.T, shared *world.World, name string, gpus ...int) *scene {
	s := &scene{&world.World{Cluster: shared.Cluster, T: t}, name}
	for i, left := range gpus {
		for ; left > 0; left -= 8 {
			s.addNode(string(rune('a'+i)), left, func(name string) fleet.Machine { return fleet.H100(name, min(left, 8)) })
		}
	}
	s.Create(fleet.Template(name, fleet.GPUs(1)))
	return s
}

func (s *scene) addNode(pool string, number int, build func(name string) fleet.Machine) {
	s.Must(s.AddMachines(s.T.Context(), build(fmt.Sprintf("%s-%s-%d", pool, s.name, number)).WithLabels(map[string]string{s.name: pool})))
}

func poolOf(pod v1.Pod) string { return pod.Spec.NodeName[:1] }

func (s *scene) applyPolicy(name, spec string) error {
	return s.ApplyYAML(s.T.Context(), s.formatPolicy(name, spec))
}

func (s *scene) formatPolicy(name, spec string) []byte {
	return []byte(strings.ReplaceAll(`
apiVersion: gpusched.io/v1alpha1
kind: SpreadPolicy
metadata: {name: `+name+`}
spec:
  selector: {matchLabels: {app: $}}`+spec, "$", s.name))
}

// policy returns once the scheduler acts on the spec.
func (s *scene) policy(spec string) {
	s.T.Helper()
	s.Must(s.applyPolicy(s.name, spec))
	s.status(s.name, "the latest generation", func(p *v1alpha1.SpreadPolicy) bool { return p.Status.ObservedGeneration == p.Generation })
}

func (s *scene) status(name, want string, reached func(*v1alpha1.SpreadPolicy) bool) {
	s.T.Helper()
	s.Eventually(func() error {
		object, err := s.Dynamic.Resource(v1alpha1.SpreadPolicies).Namespace(world.Namespace).Get(s.T.Context(), name, metav1.GetOptions{})
		s.Must(err)
		var policy v1alpha1.SpreadPolicy
		s.Must(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &policy))
		if !reached(&policy) {
			return fmt.Errorf("policy %s has status %+v, want %s", name, policy.Status, want)
		}
		return nil
	})
}

func (s *scene) summary(want string) {
	s.T.Helper()
	s.status(s.name, want, func(p *v1alpha1.SpreadPolicy) bool { return p.Status.Summary == want })
}

func (s *scene) condition(policy, kind, reason string) {
	s.T.Helper()
	s.status(policy, kind+" with reason "+reason, func(p *v1alpha1.SpreadPolicy) bool {
		c := meta.FindStatusCondition(p.Status.Conditions, kind)
		return c != nil && c.Reason == reason
	})
}

// pod is named after the scene, and falls under its policy.
func (s *scene) pod(suffix string, options ...fleet.PodOption) *v1.Pod {
	pod := fleet.Pod(s.name+suffix, append(options, fleet.WithTemplate(s.name))...)
	pod.Labels = s.selector().MatchLabels
	return pod
}

func (s *scene) selector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": s.name}}
}

func (s *scene) template(options ...fleet.PodOption) v1.PodTemplateSpec {
	pod := s.pod("", options...)
	return v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec}
}

func (s *scene) deploy(replicas int32, options ...fleet.PodOption) {
	s.T.Helper()
	s.Create(&appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: s.name},
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: s.selector(), Template: s.template(options...)},
	})
}

func (s *scene) patch(resource, patch string) {
	s.T.Helper()
	_, err := s.Dynamic.Resource(appsv1.SchemeGroupVersion.WithResource(resource)).Namespace(world.Namespace).
		Patch(s.T.Context(), s.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	s.Must(err)
}

func (s *scene) scale(replicas int) {
	s.patch("deployments", fmt.Sprintf(`{"spec": {"replicas": %d}}`, replicas))
}

// rollOut returns when only new pods are left.
func (s *scene) rollOut(resource string) {
	s.T.Helper()
	s.patch(resource, `{"spec": {"template": {"metadata": {"labels": {"version": "new"}}}}}`)
	s.Eventually(func() error {
		if old := s.Pods("version!=new,app=" + s.name); len(old) > 0 {
			return fmt.Errorf("%d old pods are left", len(old))
		}
		return nil
	})
}

// expect waits until so many pods run and the given number are refused, and returns the former and the latter.
// The split is checked once: it must be right without any later correction.
func (s *scene) expect(a, b, c, refused int) (running, waiting []v1.Pod) {
	s.T.Helper()
	s.Eventually(func() error {
		pods := s.Pods("app=" + s.name)
		running = slices.DeleteFunc(slices.Clone(pods), func(pod v1.Pod) bool { return pod.Status.Phase != v1.PodRunning || pod.DeletionTimestamp != nil })
		waiting = slices.DeleteFunc(slices.Clone(pods), func(pod v1.Pod) bool { return world.Refusal(&pod) == nil })
		if len(running) != a+b+c || len(waiting) != refused || len(pods) != a+b+c+refused {
			return fmt.Errorf("of %d pods, %d run and %d are refused; want %d and %d", len(pods), len(running), len(waiting), a+b+c, refused)
		}
		return nil
	})
	got := map[string]int{}
	for _, pod := range running {
		got[poolOf(pod)]++
	}
	if got["a"] != a || got["b"] != b || got["c"] != c {
		s.T.Fatalf("the split is %v, want %d/%d/%d", got, a, b, c)
	}
	return running, waiting
}
