package spread

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/spread"
)

const retagged = `
  targets:
  - {name: a, nodeSelector: {matchLabels: {$: a}}}
  - name: b
    weight: 2
    nodeSelector: {matchLabels: {$: b}}
    overriders:
      imageOverrider: [{component: Tag, operator: replace, value: rocm}]
      argsOverrider: [{containerName: main, operator: add, value: [--rocm]}]
      labelsOverrider: [{operator: add, value: {vendor: amd}}]`

func withoutWebhook(t *testing.T, w *world.World) {
	s := newScene(t, w, "unpinned", 1, 8)
	s.policy(retagged)
	s.condition(s.name, v1alpha1.ConditionReady, "NoWebhook")
	s.deploy(2)
	_, refused := s.expect(1, 0, 0, 1)
	s.Pending(refused[0].Name, "SpreadPolicy unpinned", "prefers b, which has overriders")
}

// Pool b has other GPUs, so its room shows only in the overridden pod.
func overriders(t *testing.T, w *world.World) {
	s := newScene(t, w, "vendors", 8)
	s.addNode("b", 0, func(name string) fleet.Machine { return fleet.MI300X(name, 6) })
	s.Create(fleet.Template("amd", fleet.AMDGPUs(1)))
	s.policy(retagged + "\n      plaintext: [{operator: replace, path: /spec/resourceClaims/0/resourceClaimTemplateName, value: amd}]")
	s.deploy(3)
	s.expect(1, 2, 0, 0)
	s.rollOut("deployments")
	s.expect(1, 2, 0, 0)
	s.scale(12)
	running, _ := s.expect(6, 6, 0, 0)
	for _, pod := range running {
		main, onAMD := pod.Spec.Containers[0], poolOf(pod) == "b"
		_, target, pinned := spread.PinOf(&pod)
		if !pinned || target != poolOf(pod) || strings.HasSuffix(main.Image, ":rocm") != onAMD ||
			slices.Equal(main.Args, []string{"--rocm"}) != onAMD || (pod.Labels["vendor"] == "amd") != onAMD {
			t.Errorf("pod on %s has image %s, args %v, labels %v and annotations %v", pod.Spec.NodeName, main.Image, main.Args, pod.Labels, pod.Annotations)
		}
	}
	s.scale(15)
	_, refused := s.expect(8, 6, 0, 1)
	s.Pending(refused[0].Name, "SpreadPolicy vendors pinned the pod to target b")
	s.scale(6)
	s.expect(2, 4, 0, 0)
}

func admission(t *testing.T, w *world.World) {
	s := newScene(t, w, "admission", 8, 8)
	s.policy(retagged)
	dryRun := func(pod *v1.Pod) (*v1.Pod, error) {
		pod.UID = ""
		return s.Client.CoreV1().Pods(world.Namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	}
	// A booking would pass the turn to a, and a second application would repeat the argument.
	for range 2 {
		pod, err := dryRun(s.pod(""))
		s.Must(err)
		pod, err = dryRun(pod)
		s.Must(err)
		if args := pod.Spec.Containers[0].Args; !slices.Equal(args, []string{"--rocm"}) {
			t.Errorf("after two dry runs the args are %v", args)
		}
	}
	foreign, err := dryRun(s.pod("", fleet.WithScheduler(v1.DefaultSchedulerName)))
	if s.Must(err); foreign.Spec.Affinity != nil {
		t.Error("another scheduler's pod was pinned")
	}

	withImage := func(name string) *v1.Pod {
		return s.pod("", func(pod *v1.Pod) { pod.Spec.Containers[0].Image = name + "@sha256:" + strings.Repeat("a", 64) })
	}
	loosened, err := dryRun(withImage("llm"))
	if s.Must(err); !strings.Contains(loosened.Annotations[spread.WarningAnnotation], "lost its digest") {
		t.Errorf("the digest was dropped with only the annotations %v", loosened.Annotations)
	}
	if _, err := dryRun(withImage("llm:v1")); err == nil || !strings.Contains(err.Error(), "SpreadPolicy admission: target b") {
		t.Errorf("an image with a tag and a digest gave %v", err)
	}

	template := s.template()
	template.Labels["vendor"] = "any"
	owner, err := s.Client.AppsV1().ReplicaSets(world.Namespace).Create(t.Context(), &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: s.name},
		Spec:       appsv1.ReplicaSetSpec{Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
	}, metav1.CreateOptions{})
	s.Must(err)
	owned := s.pod("")
	owned.Labels, owned.OwnerReferences = template.Labels, []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	if _, err := dryRun(owned); err == nil || !strings.Contains(err.Error(), "selector of ReplicaSet") {
		t.Errorf("overriding a label that the controller selects by gave %v", err)
	}
}
