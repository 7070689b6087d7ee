// Package gang tests preemption, gangs and starvation holds against a real control plane.
package gang

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fabric"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/claims"
)

const (
	sceneLabel = "scene"
	groupLabel = "scheduling.x-k8s.io/pod-group"
)

// scene is one case, with nodes of its own in a shared cluster. Every name that it is given gets its prefix.
type scene struct {
	*world.World
	prefix string
}

type scenes map[string]func(*scene)

// TestOneCluster runs each group of cases under a scheduler of its own.
func TestOneCluster(t *testing.T) {
	const gates = "--feature-gates=GenericWorkload=true,DRAWorkloadResourceClaims=true,TopologyAwareWorkloadScheduling=true"
	w := world.NewWith(t, sandbox.Options{
		Controllers: true, Kubelet: true,
		APIServerFlags:         []string{gates, "--runtime-config=scheduling.k8s.io/v1beta1=true"},
		ControllerManagerFlags: []string{gates},
	})
	crds, err := filepath.Glob("../../manifests/crds/*.yaml")
	w.Must(err)
	w.Must(w.ApplyFiles(t.Context(), crds...))
	for name, value := range map[string]int32{"low": 10, "middle": 20, "high": 30} {
		w.Create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Value: value})
	}
	w.Create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "polite"}, Value: 30, PreemptionPolicy: new(v1.PreemptNever)})
	together := func(name string, cases scenes, flags ...string) {
		t.Run(name, func(t *testing.T) {
			own := &world.World{Cluster: w.Cluster, T: t}
			scheduler := own.Schedule(flags...)
			t.Cleanup(func() { w.Must(scheduler.Kill()) })
			own.Leads(scheduler)
			cases.play(t, w, true)
		})
	}
	together("preemption", preemptionScenes)
	together("gangs", gangScenes)
	together("planning", planningScenes)
	together("elastic", elasticScenes)
	together("native", nativeScenes)
	together("started", startedScenes)
	together("evictions", evictionScenes)
	together("starvation", starvationScenes, w.WithConfig(fmt.Sprintf(starvationConfig, "10m", 10)))
	t.Run("own-scheduler", func(t *testing.T) {
		for _, cases := range []scenes{ownSchedulerScenes, startedRestartScenes, evictionRestartScenes} {
			cases.play(t, w, false)
		}
	})
	w.Audit()
}

func (cases scenes) play(t *testing.T, w *world.World, parallel bool) {
	for name, play := range cases {
		t.Run(name, func(t *testing.T) {
			if parallel {
				t.Parallel()
			}
			s := &scene{World: &world.World{Cluster: w.Cluster, T: t}, prefix: name}
			// Deferred, so that the pods of a failed case do not affect later cases.
			defer func() {
				selector := metav1.ListOptions{LabelSelector: sceneLabel + "=" + name}
				s.Must(s.Client.CoreV1().Pods(world.Namespace).DeleteCollection(t.Context(), *metav1.NewDeleteOptions(0), selector))
			}()
			play(s)
		})
	}
}

func (s *scene) name(short string) string { return s.prefix + "-" + short }

// node adds a machine, with labels given as pairs.
func (s *scene) node(short string, build func(string, int) fleet.Machine, gpus int, labels ...string) string {
	all := map[string]string{sceneLabel: s.prefix}
	for pair := range slices.Chunk(labels, 2) {
		all[pair[0]] = pair[1]
	}
	s.Must(s.AddMachines(s.T.Context(), build(s.name(short), gpus).WithLabels(all)))
	return s.name(short)
}

// pod creates a pod that keeps to the scene's nodes. If part is not nil, it gets a claim of the same name.
func (s *scene) pod(short string, part fleet.Part, options ...fleet.PodOption) string {
	name := s.name(short)
	options = append([]fleet.PodOption{s.within}, options...)
	if part != nil {
		s.Create(fleet.Claim(name, part))
		options = append(options, fleet.WithClaim(name))
	}
	s.Create(fleet.Pod(name, options...))
	return name
}

func (s *scene) within(pod *v1.Pod) {
	pod.Labels, pod.Spec.NodeSelector = map[string]string{sceneLabel: s.prefix}, map[string]string{sceneLabel: s.prefix}
}

func (s *scene) pods(short string, count int, part fleet.Part, options ...fleet.PodOption) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = s.pod(fmt.Sprintf("%s-%d", short, i), part, options...)
	}
	return names
}

// running is pods, and waits until they are bound.
func (s *scene) running(short string, count int, part fleet.Part, options ...fleet.PodOption) []string {
	names := s.pods(short, count, part, options...)
	s.nodesOf(names)
	return names
}

// nodesOf waits until the pods are bound, and returns their nodes, sorted and each once.
func (s *scene) nodesOf(pods []string) []string {
	s.T.Helper()
	var nodes []string
	for _, pod := range pods {
		nodes = append(nodes, s.Bound(pod))
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

func (s *scene) allOn(pods []string, nodes ...string) {
	s.T.Helper()
	if got := s.nodesOf(pods); !slices.Equal(got, nodes) {
		s.T.Fatalf("pods %v are on %v, want %v", pods, got, nodes)
	}
}

// waiting waits until the pods are refused, and checks that their claims hold nothing.
func (s *scene) waiting(pods []string, fragments ...string) {
	s.T.Helper()
	for _, pod := range pods {
		s.Pending(pod, fragments...)
		s.Eventually(func() error {
			for _, claim := range claims.Keys(s.Pod(pod)) {
				if devices := s.Devices(claim.Name); len(devices) > 0 {
					return fmt.Errorf("pod %s is waiting, and holds %v", pod, devices)
				}
			}
			return nil
		})
	}
}

// oneSays waits for some pod's message to have all the fragments. Upstream tries only one member of a refused native PodGroup.
func (s *scene) oneSays(pods []string, fragments ...string) {
	s.T.Helper()
	s.Eventually(func() error {
		var messages []string
		for _, pod := range pods {
			if refusal := world.Refusal(s.Pod(pod)); refusal != nil {
				if !slices.ContainsFunc(fragments, func(f string) bool { return !strings.Contains(refusal.Message, f) }) {
					return nil
				}
				messages = append(messages, refusal.Message)
			}
		}
		return fmt.Errorf("pods %v say %q, want one with %q", pods, messages, fragments)
	})
}

// evicted returns those of the pods that are terminating or gone.
func (s *scene) evicted(pods ...string) []string {
	return slices.DeleteFunc(slices.Clone(pods), func(name string) bool {
		pod, err := s.Client.CoreV1().Pods(world.Namespace).Get(s.T.Context(), name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return false
		}
		s.Must(err)
		return pod.DeletionTimestamp == nil
	})
}

// loses waits until count of the pods are evicted, and fails at once if more are.
func (s *scene) loses(count int, pods ...string) (evicted []string) {
	s.T.Helper()
	s.Eventually(func() error {
		if evicted = s.evicted(pods...); len(evicted) > count {
			s.T.Fatalf("%v are evicted, want only %d of %v", evicted, count, pods)
		} else if len(evicted) < count {
			return fmt.Errorf("%v are evicted, want %d of %v", evicted, count, pods)
		}
		return nil
	})
	return evicted
}

// linger makes pods slow to terminate, and returns what lets each go.
func (s *scene) linger(pods ...string) map[string]func() {
	release := map[string]func(){}
	for _, pod := range pods {
		release[pod] = s.Kubelet.HoldTermination(world.Namespace, pod)
	}
	return release
}

// group creates a PodGroup, and returns the option that joins it. Extras are YAML entries for its annotations and its spec.
func (s *scene) group(short string, minMember int, extras ...string) fleet.PodOption {
	annotations := slices.DeleteFunc(slices.Clone(extras), func(entry string) bool { return !strings.HasPrefix(entry, "gpusched.io/") })
	spec := slices.DeleteFunc(slices.Clone(extras), func(entry string) bool { return slices.Contains(annotations, entry) })
	s.Must(s.ApplyYAML(s.T.Context(), fmt.Appendf(nil,
		"apiVersion: scheduling.x-k8s.io/v1alpha1\nkind: PodGroup\nmetadata: {namespace: default, name: %s, annotations: {%s}}\nspec: {minMember: %d, %s}",
		s.name(short), strings.Join(annotations, ", "), minMember, strings.Join(spec, ", "))))
	return labelled(groupLabel, s.name(short))
}

func (s *scene) driver() string { return s.prefix + ".example.com" }

// remoteClass creates a class for an outside controller, and returns a request for one device.
func (s *scene) remoteClass() fleet.Part {
	class := fleet.Class(s.driver(), "false")
	class.Annotations = map[string]string{claims.ControllerAnnotation: s.driver()}
	s.Create(class)
	return fleet.Devices("device", s.driver(), 1)
}

// fabric is remoteClass, and starts the controller with some devices in each rack.
func (s *scene) fabric(chassis map[string]int) fleet.Part {
	s.Must(fabric.Start(s.T.Context(), s.Config, s.driver(), chassis))
	return s.remoteClass()
}

func labelled(key, value string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Labels[key] = value }
}

func priority(class string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Spec.PriorityClassName = class }
}

func on(node string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Spec.NodeSelector[v1.LabelHostname] = node }
}

// apartFrom keeps a pod off the nodes of pods that have a label.
func apartFrom(key, value string) fleet.PodOption {
	return func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{{
			TopologyKey: v1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{key: value}},
		}}}}
	}
}

var low, middle, high = priority("low"), priority("middle"), priority("high")
