// Package handshake tests the PodSchedulingContext handshake against real control planes.
//
// The cases of one test share a cluster. Each has its own pool of nodes.
package handshake

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/apis/podscheduling"
)

// Under the default profile no wait times out, however slow the machine.
const profiles = `
profiles:
- schedulerName: gpu-scheduler
  pluginConfig: [{name: Handshake, args: {timeout: 10m}}]
- schedulerName: impatient
  pluginConfig: [{name: Handshake, args: {timeout: 2s}}]
`

var impatient = fleet.WithScheduler("impatient")

// scene is a world, with the resource under which it serves contexts.
type scene struct {
	*world.World
	contexts schema.GroupVersionResource
}

func (s scene) in(t *testing.T) scene {
	return scene{&world.World{Cluster: s.Cluster, T: t}, s.contexts}
}

func inPool(pool string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Spec.NodeSelector = map[string]string{"pool": pool} }
}

// wholeNode asks for so many cores of a fleet.CPUOnly node that a second such pod does not fit.
func wholeNode(pod *v1.Pod) {
	pod.Spec.Containers[0].Resources.Requests[v1.ResourceCPU] = resource.MustParse("20")
}

func preferring(node string) fleet.PodOption {
	return func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{
			Weight: 1, Preference: v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{node}}}},
		}}}}
	}
}

// node is named POOL-suffix. The labels are pairs of key and value.
func node(pool string, suffix any, labels ...string) fleet.Machine {
	all := map[string]string{"pool": pool}
	for pair := range slices.Chunk(labels, 2) {
		all[pair[0]] = pair[1]
	}
	return fleet.CPUOnly(fmt.Sprint(pool, "-", suffix)).WithLabels(all)
}

func (s scene) api(resource schema.GroupVersionResource) dynamic.ResourceInterface {
	return s.Dynamic.Resource(resource).Namespace(world.Namespace)
}

// offer waits for a pod's context to satisfy a condition, and returns it.
func (s scene) offer(pod string, ready func(podscheduling.Spec) bool) (offer *podscheduling.PodSchedulingContext) {
	s.T.Helper()
	s.Eventually(func() error {
		object, err := s.api(s.contexts).Get(s.T.Context(), pod, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("%w; the pod has %v", err, world.Refusal(s.Pod(pod)))
		}
		offer = &podscheduling.PodSchedulingContext{}
		s.Must(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, offer))
		if !ready(offer.Spec) || !metav1.IsControlledBy(offer, s.Pod(pod)) {
			return fmt.Errorf("the context of %s has %+v and owners %v", pod, offer.Spec, offer.OwnerReferences)
		}
		return nil
	})
	return offer
}

func selecting(node string) func(podscheduling.Spec) bool {
	return func(spec podscheduling.Spec) bool { return spec.SelectedNode == node }
}

func (s scene) noOffer(pod string) {
	s.T.Helper()
	s.Eventually(func() error {
		if offer, err := s.api(s.contexts).Get(s.T.Context(), pod, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("want no context for %s, got %v and error %w", pod, offer, err)
		}
		return nil
	})
}

const (
	spreadCRD   = "../../manifests/crds/gpusched.io_spreadpolicies.yaml"
	podGroupCRD = "../../manifests/crds/podgroups.yaml"
)

func inGang(name string) fleet.PodOption {
	return func(pod *v1.Pod) { metav1.SetMetaDataLabel(&pod.ObjectMeta, "scheduling.x-k8s.io/pod-group", name) }
}

func spreading(pod *v1.Pod) { pod.Labels = map[string]string{"app": "spread"} }

// checkSpread divides pods evenly between two pools, until the driver runs out after three devices in the second.
func (s scene) checkSpread(create func(name string, label fleet.PodOption)) {
	s.Must(s.ApplyYAML(s.T.Context(), []byte(`
apiVersion: gpusched.io/v1alpha1
kind: SpreadPolicy
metadata: {name: spread}
spec:
  selector: {matchLabels: {app: spread}}
  targets:
  - {name: a, weight: 1, nodeSelector: {matchLabels: {pool: spread-a}}}
  - {name: b, weight: 1, nodeSelector: {matchLabels: {pool: spread-b}}}
`)))
	s.Eventually(func() error {
		policy, err := s.api(podscheduling.Resource.GroupVersion().WithResource("spreadpolicies")).Get(s.T.Context(), "spread", metav1.GetOptions{})
		if err == nil && policy.Object["status"] == nil {
			return errors.New("the scheduler has not seen the policy")
		}
		return err
	})
	created, got := 0, map[string]int{}
	for _, want := range []map[string]int{{"spread-a-0": 2, "spread-b-0": 2}, {"spread-a-0": 7, "spread-b-0": 3}} {
		var names []string
		for ; created < want["spread-a-0"]+want["spread-b-0"]; created++ {
			names = append(names, fmt.Sprint("spread-", created))
			create(names[len(names)-1], spreading)
		}
		for _, name := range names {
			got[s.Bound(name)]++
		}
		if !maps.Equal(got, want) {
			s.T.Fatalf("got %v, want %v", got, want)
		}
	}
}
