package e2e

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

func labelled(app string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Labels = map[string]string{"app": app} }
}

func nodesOf(w *world.World, app string) sets.Set[string] {
	nodes := sets.New[string]()
	for _, pod := range w.Pods("app=" + app) {
		nodes.Insert(pod.Spec.NodeName)
	}
	return nodes
}

func perNode(app string) v1.PodAffinityTerm {
	return v1.PodAffinityTerm{TopologyKey: v1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}
}

// The fleet is several times the shortlist, and the nodes that pack best are the wrong ones.
func TestShortlistHidesNoNode(t *testing.T) {
	t.Parallel()
	const nodes = 12
	machines := fleet.Many("node", nodes, func(name string) fleet.Machine { return fleet.H100(name, 8) })
	last := machines[nodes-1].Node.Name
	w := world.New(t, machines...)
	w.Schedule()

	w.AskMany("first", 1, oneGPU, labelled("first"))
	w.Settled(1)
	w.AskMany("picky", 1, oneGPU, func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{
			Weight: 1, Preference: v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{last}}}},
		}}}}
	})
	w.BoundTo("picky-0", last)

	w.AskMany("apart", nodes+1, oneGPU, labelled("apart"), func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{perNode("apart")}}}
	})
	w.Settled(2 + nodes)

	w.AskMany("shy", nodes, oneGPU, labelled("shy"), func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.WeightedPodAffinityTerm{{Weight: 1, PodAffinityTerm: perNode("shy")}}}}
	})
	w.AskMany("even", nodes, oneGPU, labelled("even"), func(pod *v1.Pod) {
		pod.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: v1.LabelHostname, WhenUnsatisfiable: v1.ScheduleAnyway, LabelSelector: perNode("even").LabelSelector,
		}}
	})
	w.Settled(2 + 3*nodes)
	for _, app := range []string{"shy", "even"} {
		if got := nodesOf(w, app); len(got) != nodes {
			t.Errorf("the %s pods are on %v, want one on each node", app, sets.List(got))
		}
	}
	w.Audit()
}

func TestCPUPreemption(t *testing.T) {
	t.Parallel()
	machine := fleet.H100("node", 1)
	w := world.New(t, machine)
	w.Schedule()
	allCores := fleet.WithResource(v1.ResourceCPU, int(machine.Node.Status.Allocatable.Cpu().Value()))
	w.Create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "high"}, Value: 10}, fleet.Pod("low", allCores))
	w.Bound("low")
	w.AskMany("high", 1, oneGPU, func(pod *v1.Pod) { pod.Spec.PriorityClassName = "high" })
	w.Bound("high-0")
	w.Audit()
}

func TestConfigChangesOnlyWhatItNames(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("a", 2), fleet.H100("b", 2))
	w.Schedule("--leader-elect", w.WithConfig("podMaxBackoffSeconds: 5"))
	w.AskMany("pod", 2, oneGPU, labelled("pod"))
	w.Settled(2)
	if got := nodesOf(w, "pod"); len(got) != 1 {
		t.Errorf("the pods are on %v, want them packed", sets.List(got))
	}
	leases, err := w.Client.CoordinationV1().Leases(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=gpu-scheduler"})
	w.Must(err)
	if len(leases.Items) != 1 {
		t.Error("there is no lease named gpu-scheduler")
	}
}

func TestProfilesShareOneInventory(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 8))
	w.AskMany("a", 8, oneGPU, fleet.WithScheduler("a"))
	w.AskMany("b", 8, oneGPU, fleet.WithScheduler("b"))
	w.Schedule(w.WithConfig("profiles: [{schedulerName: a}, {schedulerName: b}]"))
	w.Settled(8)
	w.Audit()
}

func TestPluginInAnotherBuild(t *testing.T) {
	t.Parallel()
	binary, err := sandbox.BuildKubernetes("./test/e2e/foreign")
	w := world.New(t, fleet.H100("a", 2), fleet.H100("b", 2), fleet.CPUOnly("cpu"))
	w.Must(err)
	_, err = w.StartSchedulerCommand([]string{binary}, w.WithConfig(`
clientConnection: {kubeconfig: `+w.Kubeconfig+`}
profiles:
- schedulerName: gpu-scheduler
  plugins:
    multiPoint: {enabled: [{name: GPU}], disabled: [{name: DynamicResources}]}
    postFilter: {enabled: [{name: GPU}]}
    bind: {enabled: [{name: GPU}]}`))
	w.Must(err)
	names := w.AskMany("pod", 5, oneGPU)
	w.Settled(4)
	w.Delete(names[slices.IndexFunc(names, func(name string) bool { return w.Pod(name).Spec.NodeName != "" })])
	w.Settled(4)
	w.Audit()
}
