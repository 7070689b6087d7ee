// Package kubelet tests that the pods which the scheduler binds start on upstream's kubelet, with the right devices.
package kubelet

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/testnode"
	"gpusched.io/gpusched/internal/world"
)

// testCase is one node in a shared cluster. The names of its pods and claims begin with the node's.
type testCase struct {
	*world.World
	node *testnode.Node
	name string
}

type containerDevices = map[string][]string

func newTestCase(t *testing.T, shared *world.World, machine fleet.Machine, kubeletFlags ...string) *testCase {
	w := &world.World{Cluster: shared.Cluster, T: t}
	return &testCase{w, testnode.Start(w, machine, kubeletFlags...), machine.Node.Name}
}

// createPod returns the name of a new pod that can run only on the case's node.
func (tc *testCase) createPod(suffix string, options ...fleet.PodOption) string {
	tc.T.Helper()
	pod := fleet.Pod(tc.name+"-"+suffix, append(options, world.Selecting(tc.name))...)
	pod.Labels = map[string]string{"case": tc.name}
	tc.Create(pod)
	return pod.Name
}

// withNewTemplate gives a pod a claim of its own.
func (tc *testCase) withNewTemplate(suffix string, parts ...fleet.Part) fleet.PodOption {
	tc.Create(fleet.Template(tc.name+"-"+suffix, parts...))
	return fleet.WithTemplate(tc.name + "-" + suffix)
}

func withGPUs(count int) fleet.PodOption { return fleet.WithResource(fleet.NVIDIAResource, count) }

func withCommand(command string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Spec.Containers[0].Command = []string{command} }
}

func (tc *testCase) waitForPhase(name string, phase v1.PodPhase) (pod *v1.Pod) {
	tc.T.Helper()
	tc.Eventually(func() error {
		if pod = tc.Pod(name); pod.Status.Phase == phase {
			return nil
		}
		if pod.Status.Phase == v1.PodFailed {
			tc.T.Fatalf("pod %s failed: %s: %s", name, pod.Status.Reason, pod.Status.Message)
		}
		return fmt.Errorf("pod %s is %s, expected %s: %+v", name, pod.Status.Phase, phase, pod.Status)
	})
	return pod
}

// waitForDevices returns the devices of a pod's containers once it runs.
func (tc *testCase) waitForDevices(name string) containerDevices {
	tc.T.Helper()
	return tc.node.GetContainerDevices(tc.waitForPhase(name, v1.PodRunning).UID)
}

// expectAllocatedDevices checks that a pod's one container has count devices, which are those of its claims.
func (tc *testCase) expectAllocatedDevices(name string, count int) []string {
	tc.T.Helper()
	got := tc.waitForDevices(name)["main"]
	claims, err := tc.Client.ResourceV1().ResourceClaims(world.Namespace).List(tc.T.Context(), metav1.ListOptions{})
	tc.Must(err)
	var expected []string
	for _, claim := range claims.Items {
		for _, consumer := range claim.Status.ReservedFor {
			if consumer.Name == name {
				expected = append(expected, tc.Devices(claim.Name)...)
			}
		}
	}
	if slices.Sort(expected); len(got) != count || !slices.Equal(got, expected) {
		tc.T.Errorf("pod %s has devices %v; expected %d, and its claims have %v", name, got, count, expected)
	}
	return got
}

// deletePods deletes with a grace period, and waits until the kubelet has removed the pods.
func (tc *testCase) deletePods(names ...string) {
	tc.T.Helper()
	for _, name := range names {
		tc.Must(tc.Client.CoreV1().Pods(world.Namespace).Delete(tc.T.Context(), name, metav1.DeleteOptions{}))
	}
	tc.waitForRemoval(names...)
}

func (tc *testCase) waitForRemoval(names ...string) {
	tc.T.Helper()
	for _, name := range names {
		tc.Eventually(func() error {
			pod, err := tc.Client.CoreV1().Pods(world.Namespace).Get(tc.T.Context(), name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				return nil
			}
			return fmt.Errorf("pod %s still exists: %+v", name, pod.Status)
		})
	}
}

// deleteAllPods checks that no pod failed admission, and that no claim stays prepared.
func (tc *testCase) deleteAllPods() {
	tc.T.Helper()
	var names []string
	for _, pod := range tc.Pods("case=" + tc.name) {
		if names = append(names, pod.Name); pod.Status.Phase == v1.PodFailed {
			tc.T.Errorf("pod %s failed: %s: %s", pod.Name, pod.Status.Reason, pod.Status.Message)
		}
	}
	tc.deletePods(names...)
	if count := tc.node.CountPreparedClaims(); count != 0 {
		tc.T.Errorf("%d claims are still prepared", count)
	}
}

func expectEqual[T any](t testing.TB, description string, expected, got T) {
	t.Helper()
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("%s (-expected +got):\n%s", description, diff)
	}
}
