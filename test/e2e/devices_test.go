package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

func editStatus(w *world.World, claim string, edit func(*resourceapi.ResourceClaimStatus)) {
	w.Must(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		latest := w.Claim(claim)
		edit(&latest.Status)
		_, err := w.Client.ResourceV1().ResourceClaims(world.Namespace).UpdateStatus(w.T.Context(), latest, metav1.UpdateOptions{})
		return err
	}))
}

func TestDeviceTaints(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 2))
	rule := &resourceapi.DeviceTaintRule{ObjectMeta: metav1.ObjectMeta{Name: "broken"}, Spec: resourceapi.DeviceTaintRuleSpec{
		DeviceSelector: &resourceapi.DeviceTaintSelector{Pool: new("node")},
		Taint:          resourceapi.DeviceTaint{Key: "example.com/broken", Effect: resourceapi.DeviceTaintEffectNoExecute},
	}}
	w.Create(rule)
	w.Schedule()
	w.Ask("plain", fleet.GPUs(1))
	w.Pending("plain", "taint example.com/broken")
	w.Ask("tolerant", fleet.GPUs(1).Tolerating("example.com/broken"))
	w.Bound("tolerant")
	w.Audit()
	w.Must(w.Client.ResourceV1().DeviceTaintRules().Delete(t.Context(), rule.Name, metav1.DeleteOptions{}))
	w.Bound("plain")
}

func TestNoPodJoinsAClaimUnderEviction(t *testing.T) {
	t.Parallel()
	machine := fleet.H100("node", 1)
	w := world.New(t, machine)
	w.Schedule()
	w.Ask("first", fleet.GPUs(1))
	w.Bound("first")
	// A user that is never evicted keeps the claim allocated.
	editStatus(w, "first", func(status *resourceapi.ResourceClaimStatus) {
		status.ReservedFor = append(status.ReservedFor, resourceapi.ResourceClaimConsumerReference{APIGroup: "example.com", Resource: "users", Name: "user", UID: "user"})
	})
	slice := machine.Slices[0]
	slice.Spec.Devices[0].Taints = []resourceapi.DeviceTaint{{Key: "example.com/broken", Effect: resourceapi.DeviceTaintEffectNoExecute}}
	w.Create(slice)
	// This refusal shows that the scheduler has seen the taint.
	w.Ask("other", fleet.GPUs(1))
	w.Pending("other", "taint example.com/broken")
	w.Create(fleet.Pod("second", fleet.WithClaim("first")))
	awaitRefusal(w, "second", "which would evict the pod")
	slice.Spec.Devices[0].Taints = nil
	w.Create(slice)
	w.Bound("second")
}

// awaitRefusal also accepts an attempt that ended in an error.
func awaitRefusal(w *world.World, pod, cause string) {
	w.Eventually(func() error {
		if refusal := world.Refusal(w.Pod(pod)); refusal == nil || !strings.Contains(refusal.Message, cause) {
			return fmt.Errorf("pod %s has condition %v, want %q", pod, refusal, cause)
		}
		return nil
	})
}

func TestAdminAccess(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 2))
	w.Create(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: world.Namespace, Labels: map[string]string{resourceapi.DRAAdminNamespaceLabelKey: "true"}}})
	w.Schedule()
	w.Ask("before", fleet.GPUs(1))
	w.Bound("before")
	w.Ask("monitor", fleet.GPUs(1).All().Admin())
	w.Bound("monitor")
	w.Ask("after", fleet.GPUs(1))
	w.Bound("after")
	if got := w.Devices("monitor"); len(got) != 2 {
		t.Errorf("the monitor sees %v, want both GPUs", got)
	}
	w.Audit()
}

func TestNetworkAttachedPool(t *testing.T) {
	t.Parallel()
	rack := map[string]string{"rack": "1"}
	w := world.New(t, fleet.CPUOnly("elsewhere"), fleet.CPUOnly("a").WithLabels(rack), fleet.CPUOnly("b").WithLabels(rack))
	slice := fleet.H100("fabric", 2).Slices[0]
	slice.Spec.NodeName, slice.Spec.NodeSelector = nil, &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
		MatchExpressions: []v1.NodeSelectorRequirement{{Key: "rack", Operator: v1.NodeSelectorOpIn, Values: []string{"1"}}},
	}}}
	w.Create(slice)
	w.Schedule()
	askOn(w, "a", "on-a", fleet.GPUs(1))
	w.Bound("on-a")
	w.Ask("both", fleet.GPUs(2))
	w.Pending("both", "1 is free")
	askOn(w, "elsewhere", "outside", fleet.GPUs(1))
	w.Pending("outside")
	w.EditNode("elsewhere", func(node *v1.Node) { node.Labels["rack"] = "1" })
	w.Bound("outside")
	w.Audit()
}

func TestRepublishedPartitions(t *testing.T) {
	t.Parallel()
	machine := fleet.MIGH100("node", 1)
	w := world.New(t, machine)
	w.Schedule()
	w.Ask("large", fleet.MIG("4g.40gb", 1))
	w.Bound("large")
	for _, slice := range machine.Slices {
		slice.Spec.Pool.Generation++
		slice.Spec.Devices = slices.DeleteFunc(slice.Spec.Devices, func(d resourceapi.Device) bool { return d.Name == w.Devices("large")[0] })
		w.Create(slice)
	}
	w.Ask("overlapping", fleet.MIG("3g.40gb", 2))
	w.Pending("overlapping", "counter")
	w.Ask("beside", fleet.MIG("3g.40gb", 1))
	w.Bound("beside")
}

func TestBindingConditions(t *testing.T) {
	t.Parallel()
	w := world.New(t)
	for _, name := range []string{"ready", "failed", "silent"} {
		machine := fleet.H100(name, 1)
		device := &machine.Slices[0].Spec.Devices[0]
		device.BindingConditions, device.BindingFailureConditions = []string{"Attached"}, []string{"Failed"}
		w.Must(w.AddMachines(t.Context(), machine))
	}
	report := func(name, condition string) {
		w.Eventually(func() error {
			if pod := w.Pod(name); pod.Status.NominatedNodeName != name {
				return fmt.Errorf("pod %s does not wait for its node: %+v", name, pod.Status)
			}
			return nil
		})
		if node := w.Pod(name).Spec.NodeName; node != "" {
			t.Fatalf("pod %s was bound before its device was ready", name)
		}
		editStatus(w, name, func(status *resourceapi.ResourceClaimStatus) {
			status.Devices = []resourceapi.AllocatedDeviceStatus{{Driver: fleet.NVIDIADriver, Pool: name, Device: "gpu-0", Conditions: []metav1.Condition{
				{Type: condition, Status: metav1.ConditionTrue, Reason: "Test", Message: "from the driver", LastTransitionTime: metav1.Now()},
			}}}
		})
	}
	failsWith := func(name, cause string) {
		awaitRefusal(w, name, cause)
		w.Delete(name)
	}
	patient := w.Schedule()
	askOn(w, "ready", "ready", fleet.GPUs(1))
	askOn(w, "failed", "failed", fleet.GPUs(1))
	report("ready", "Attached")
	w.Bound("ready")
	report("failed", "Failed")
	failsWith("failed", "reports Failed: from the driver")
	w.Must(patient.Stop())

	w.Schedule(w.WithConfig("profiles: [{pluginConfig: [{name: GPU, args: {bindingTimeout: 1s}}]}]"))
	askOn(w, "silent", "silent", fleet.GPUs(1))
	failsWith("silent", "binding condition Attached of device gpu.nvidia.com/silent/gpu-0 was not met within 1s")
	w.Audit()
}

func TestClaimPinnedToUnusableNode(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("first", 1))
	w.Schedule()
	w.Ask("model", fleet.GPUs(1))
	w.Bound("model")
	allocation := w.Claim("model").Status.Allocation
	w.Delete("model")
	w.Audit()

	pinned := fleet.Claim("pinned", fleet.GPUs(1))
	pinned.Finalizers = []string{resourceapi.Finalizer}
	w.Create(pinned)
	editStatus(w, "pinned", func(status *resourceapi.ResourceClaimStatus) { status.Allocation = allocation })
	w.Must(w.AddMachines(t.Context(), fleet.H100("second", 1)))
	w.Create(fleet.Pod("pod", fleet.WithClaim("pinned"), world.Selecting("second")))
	w.BoundTo("pod", "second")
	w.Audit()
}
