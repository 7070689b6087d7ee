package kubelet

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

// TestStandInAgrees binds the same pods by hand under both kubelets. The node has 192 cores and 2 device-plugin GPUs.
func TestStandInAgrees(t *testing.T) {
	t.Parallel()
	machine := fleet.DevicePlugin("node", fleet.NVIDIAResource, 2, nil)
	t.Run("real", func(t *testing.T) {
		t.Parallel()
		tc := newTestCase(t, world.NewWith(t, sandbox.Options{}), machine)
		tc.node.StartDevicePlugin(2)
		testAdmissionAndPhases(tc)
	})
	t.Run("stand-in", func(t *testing.T) {
		t.Parallel()
		testAdmissionAndPhases(&testCase{World: world.NewWith(t, sandbox.Options{Kubelet: true}, machine), name: "node"})
	})
}

func testAdmissionAndPhases(tc *testCase) {
	withHostPort := func(pod *v1.Pod) {
		pod.Spec.Containers[0].Ports = []v1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	}
	runsOnce := func(pod *v1.Pod) { pod.Spec.RestartPolicy = v1.RestartPolicyNever }
	type options = []fleet.PodOption
	tc.Create(fleet.Claim("unallocated", fleet.GPUs(1)))
	steps := []struct {
		name    string
		options options
		// phase and reason are expected before the pod's deletion, and finalPhase after it.
		phase      v1.PodPhase
		reason     string
		finalPhase v1.PodPhase
	}{
		{"no-claim", options{fleet.WithClaim("unallocated")}, v1.PodPending, "", v1.PodFailed},
		{"job", options{withGPUs(2), runsOnce, withCommand(sandbox.CommandExit)}, v1.PodSucceeded, "", v1.PodSucceeded},
		{"after-job", options{withGPUs(2), withHostPort}, v1.PodRunning, "", v1.PodFailed},
		{"no-gpu", options{withGPUs(1)}, v1.PodFailed, "UnexpectedAdmissionError", v1.PodFailed},
		{"no-cpu", options{fleet.WithResource(v1.ResourceCPU, 191)}, v1.PodFailed, "OutOfcpu", v1.PodFailed},
		{"no-port", options{withHostPort}, v1.PodFailed, "NodePorts", v1.PodFailed},
		{"other-node", options{world.Selecting("other")}, v1.PodFailed, "NodeAffinity", v1.PodFailed},
		{"unlisted", options{fleet.WithResource("example.com/absent", 1), runsOnce}, v1.PodRunning, "", v1.PodFailed},
		{"server", options{withCommand(sandbox.CommandServe)}, v1.PodRunning, "", v1.PodSucceeded},
	}
	for _, step := range steps {
		// The finalizer keeps the pod's last status.
		pod := fleet.Pod(step.name, append(step.options, fleet.OnNode(tc.name))...)
		pod.Finalizers = []string{"example.com/keep"}
		tc.Create(pod)
		tc.waitForPhase(step.name, step.phase)
	}
	for _, step := range steps {
		status := tc.Pod(step.name).Status
		expectEqual(tc.T, "pod "+step.name, string(step.phase)+step.reason, string(status.Phase)+status.Reason)
		tc.Must(tc.Client.CoreV1().Pods(world.Namespace).Delete(tc.T.Context(), step.name, metav1.DeleteOptions{}))
	}
	for _, step := range steps {
		tc.Eventually(func() error {
			if pod := tc.Pod(step.name); *pod.DeletionGracePeriodSeconds != 0 || pod.Status.Phase != step.finalPhase {
				return fmt.Errorf("pod %s is %s with a grace period of %d s, expected %s with none",
					step.name, pod.Status.Phase, *pod.DeletionGracePeriodSeconds, step.finalPhase)
			}
			return nil
		})
	}
}
