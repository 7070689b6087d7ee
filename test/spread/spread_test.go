package spread

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

func TestSpreadPolicy(t *testing.T) {
	t.Parallel()
	w := world.New(t)
	scheduler := w.Schedule()
	w.Leads(scheduler)
	// The running scheduler must notice the CRDs.
	crds, err := filepath.Glob("../../manifests/crds/*.yaml")
	w.Must(err)
	w.Must(w.ApplyFiles(t.Context(), crds...))
	t.Run("without the webhook", func(t *testing.T) { withoutWebhook(t, w) })

	restart := newScene(t, w, "restart", 8, 8, 8)
	restart.policy(static)
	restart.deploy(5)
	restart.expect(2, 2, 1, 0)
	w.Must(scheduler.Kill())
	restart.scale(12)
	scheduler = w.Schedule(w.WithWebhooks())
	w.Leads(scheduler)
	restart.expect(6, 4, 2, 0)
	restart.summary("a 6/6, b 4/4, c 2/2")
	for _, state := range []string{"wanted", "placed"} {
		if got := w.Metric(scheduler, "gpusched_spread_replicas", "policy", "restart", "target", "b", "state", state); got != 4 {
			t.Errorf("the metric has %v replicas %s on b, want 4", got, state)
		}
	}

	cases := map[string]func(*testing.T, *world.World){
		"static weights":     func(t *testing.T, w *world.World) { lifecycle(newScene(t, w, "static", 36, 24, 12), static) },
		"available replicas": func(t *testing.T, w *world.World) { lifecycle(newScene(t, w, "dynamic", 36, 24, 12), dynamic) },
		"aggregated":         aggregated,
		"per node":           perNode,
		"new weights":        newWeights,
		"StatefulSet":        statefulSet,
		"Job":                job,
		"other filters":      otherFilters,
		"preemption":         preemption,
		"gang":               gang,
		"gang and a change":  gangAfterChangeOfPolicy,
		"outside controller": outsideController,
		"waiting":            waiting,
		"conditions":         conditions,
		"validation":         validation,
		"overriders":         overriders,
		"admission":          admission,
	}
	maps.Copy(cases, lifecycleCases)
	maps.Copy(cases, admissionCases)
	maps.Copy(cases, autoscalerCases)
	cases["pending reason"] = func(t *testing.T, w *world.World) { testPendingReason(t, w, scheduler) }
	t.Run("with the webhook", func(t *testing.T) {
		for name, run := range cases {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				run(t, w)
			})
		}
	})
	w.AuditHoldings()
}

func lifecycle(s *scene, spec string) {
	s.policy(spec)
	s.deploy(36)
	running, _ := s.expect(18, 12, 6, 0)
	s.Delete(running[0].Name, running[1].Name, running[2].Name)
	s.expect(18, 12, 6, 0)
	s.rollOut("deployments")
	s.expect(18, 12, 6, 0)
	s.scale(12)
	s.expect(6, 4, 2, 0)
}

func nodesOf(pods []v1.Pod) sets.Set[string] {
	nodes := sets.New[string]()
	for _, pod := range pods {
		nodes.Insert(pod.Spec.NodeName)
	}
	return nodes
}

func aggregated(t *testing.T, w *world.World) {
	s := newScene(t, w, "aggregated", 3, 4, 5)
	s.policy(byLabel + "\n  division: Aggregated")
	s.deploy(7)
	s.expect(0, 2, 5, 0)
	s.scale(4)
	s.expect(0, 0, 4, 0)
}

// The cluster's other nodes are targets too, but none that the pods could ever use.
func perNode(t *testing.T, w *world.World) {
	s := newScene(t, w, "per-node", 32)
	s.policy("\n  topologyKey: kubernetes.io/hostname" + strict)
	s.deploy(4, func(pod *v1.Pod) { pod.Spec.NodeSelector = map[string]string{s.name: "a"} })
	if running, _ := s.expect(4, 0, 0, 0); len(nodesOf(running)) != 4 {
		t.Errorf("the pods are on %v, want one on each node", nodesOf(running))
	}
}

func newWeights(t *testing.T, w *world.World) {
	s := newScene(t, w, "weights", 16, 16, 16)
	s.policy(static)
	s.deploy(12)
	before, _ := s.expect(6, 4, 2, 0)
	if len(nodesOf(before)) != 3 {
		t.Errorf("the pods are on %v, want them packed on one node of each target", nodesOf(before))
	}
	s.policy(byLabel)
	s.summary("a 6/4, b 4/4, c 2/4")
	s.Eventually(func() error {
		cost := func(pod v1.Pod) int {
			value, err := strconv.Atoi(pod.Annotations[v1.PodDeletionCost])
			s.Must(err)
			return value
		}
		var order string
		for _, pod := range slices.SortedFunc(slices.Values(s.Pods("app="+s.name)), func(a, b v1.Pod) int { return cost(b) - cost(a) }) {
			order += poolOf(pod)
		}
		if strings.Count(order[:6], "a") != 2 || strings.Count(order[:6], "b") != 2 {
			return fmt.Errorf("from the dearest, the pods are in pools %s", order)
		}
		return nil
	})
	s.scale(6)
	s.expect(2, 2, 2, 0)
}

// No target has room to spare, so each replacement must return to where its number was.
func statefulSet(t *testing.T, w *world.World) {
	s := newScene(t, w, "stateful", 3, 2, 1)
	s.policy(static + strict)
	s.Create(&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: s.name}, Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(6)), PodManagementPolicy: appsv1.ParallelPodManagement, Selector: s.selector(), Template: s.template(),
	}})
	s.expect(3, 2, 1, 0)
	s.rollOut("statefulsets")
	s.expect(3, 2, 1, 0)
	s.patch("statefulsets", `{"spec": {"replicas": 3}}`)
	s.expect(1, 1, 1, 0)
}

func job(t *testing.T, w *world.World) {
	s := newScene(t, w, "job", 8, 8, 8)
	s.policy(static)
	template := s.template(func(pod *v1.Pod) { pod.Spec.RestartPolicy = v1.RestartPolicyNever })
	s.Create(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: s.name}, Spec: batchv1.JobSpec{Parallelism: new(int32(6)), Completions: new(int32(7)), Template: template}})
	running, _ := s.expect(3, 2, 1, 0)
	done := running[slices.IndexFunc(running, func(pod v1.Pod) bool { return poolOf(pod) == "c" })]
	done.Status.Phase, done.ResourceVersion = v1.PodSucceeded, ""
	_, err := s.Client.CoreV1().Pods(world.Namespace).UpdateStatus(t.Context(), &done, metav1.UpdateOptions{})
	s.Must(err)
	s.Eventually(func() error {
		if pods := s.Pods("app=" + s.name); len(pods) != 7 || slices.ContainsFunc(pods, func(pod v1.Pod) bool { return pod.Spec.NodeName == "" }) {
			return fmt.Errorf("of %d pods, the seventh is not bound", len(pods))
		}
		return nil
	})
	s.Delete(done.Name)
	s.expect(3, 2, 1, 0)
}

// Host ports are unknown to the inventory, so it offers nodes that then refuse the pod.
// The pods' own preference for c must not outvote the policy either.
func otherFilters(t *testing.T, w *world.World) {
	s := newScene(t, w, "filters", 48, 8, 24)
	s.policy(strings.Replace(static, "weight: 3", "weight: 100", 1))
	s.deploy(8, func(pod *v1.Pod) {
		pod.Spec.Containers[0].Ports = []v1.ContainerPort{{ContainerPort: 8000, HostPort: 8000}}
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{
			Weight: 100, Preference: v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: s.name, Operator: v1.NodeSelectorOpIn, Values: []string{"c"}}}},
		}}}}
	})
	s.expect(6, 1, 1, 0)
}

func waiting(t *testing.T, w *world.World) {
	s := newScene(t, w, "waiting", 1, 8, 8)
	s.policy(static + strict)
	for i := range 9 {
		s.Create(s.pod(fmt.Sprint("-", i)))
	}
	running, refused := s.expect(1, 1, 1, 6)
	s.Pending(refused[0].Name, "SpreadPolicy waiting waits for target a")
	s.summary("a 1/4, b 1/3, c 1/2")

	// Room for two more in a passes the turn through b and back.
	s.addNode("a", 2, func(name string) fleet.Machine { return fleet.H100(name, 2) })
	s.expect(3, 2, 1, 3)
	s.Delete(running[slices.IndexFunc(running, func(pod v1.Pod) bool { return poolOf(pod) == "a" })].Name)
	s.expect(3, 2, 1, 2)
	s.policy(static)
	s.expect(3, 3, 2, 0)
}

func conditions(t *testing.T, w *world.World) {
	s := newScene(t, w, "conditions", 0, 8, 8)
	s.policy(static)
	s.Must(s.applyPolicy("later", byLabel+"\n  division: Aggregated"))
	s.condition("later", v1alpha1.ConditionReady, "InEffect")
	s.deploy(3)
	s.expect(0, 2, 1, 0)
	s.condition(s.name, v1alpha1.ConditionEmptyTarget, "NoNodes")
	s.condition(s.name, v1alpha1.ConditionConflict, "Prevails")
	s.condition("later", v1alpha1.ConditionConflict, "Yields")
	s.addNode("a", 8, func(name string) fleet.Machine { return fleet.H100(name, 8) })
	s.condition(s.name, v1alpha1.ConditionEmptyTarget, "AllHaveNodes")
	s.summary("a 0/1, b 2/1, c 1/1")
}

func validation(t *testing.T, w *world.World) {
	s := newScene(t, w, "validation")
	target := func(fields string) string { return "\n  targets: [{name: a, nodeSelector: {}, " + fields + "}]" }
	image := func(fields string) string { return target("overriders: {imageOverrider: [{" + fields + "}]}") }
	for spec, field := range map[string]string{
		"":                             "spec.targets",
		static + byLabel:               "spec.targets",
		"\n  targets: []":              "spec.targets",
		target("weight: -1"):           "spec.targets[0].weight",
		target("weight: 0"):            "weight above 0",
		byLabel + " spaced":            "spec.topologyKey",
		byLabel + "\n  division: Even": "spec.division",
		static + "\n  dynamicWeight: AvailableReplicas":                                           "spec.dynamicWeight",
		strings.Replace(static, "name: b", "name: a", 1):                                          "duplicate",
		"\n  targets: [{name: a, nodeSelector: {matchExpressions: [{key: pool, operator: In}]}}]": "matchExpressions[0].values",
		image("component: Repository, operator: remove"):                                          "imageOverrider[0].operator",
		image("component: Tag, operator: remove, predicate: {path: /spec/schedulerName}"):         "predicate.path",
		image("component: Tag, operator: remove, predicate: {}"):                                  "exactly one of path and containerName",
		image("component: Tag, operator: replace"):                                                "imageOverrider[0].value",
		image("component: Tag, operator: replace, value: -rocm"):                                  "imageOverrider[0].value",
		image("component: Tag, operator: add, value: 'sha256:ab'"):                                "imageOverrider[0].value",
		target("overriders: {argsOverrider: [{containerName: main, operator: replace}]}"):         "argsOverrider[0].operator",
		target("overriders: {labelsOverrider: [{operator: add, value: {app: other}}]}"):           "labelsOverrider may not",
		target("overriders: {plaintext: [{operator: add, path: /spec/nodeName, value: node}]}"):   "plaintext[0].path",
		target("overriders: {plaintext: [{operator: remove, path: /metadata/ownerReferences}]}"):  "plaintext[0].path",
	} {
		if err := s.applyPolicy(s.name, spec); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("%s\ngave %v, want an error about %s", spec, err, field)
		}
	}
	s.policy(target("overriders: {plaintext: [{operator: add, path: /spec/hostname}]}"))
	s.condition(s.name, v1alpha1.ConditionReady, "Invalid")
	if _, err := s.Client.CoreV1().Pods(world.Namespace).Create(t.Context(), s.pod(""), metav1.CreateOptions{}); err == nil || !strings.Contains(err.Error(), "plaintext[0].value") {
		t.Errorf("creating a pod under an invalid policy gave %v", err)
	}
}
