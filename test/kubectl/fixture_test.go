// Package kubectl tests the plugin's binary, on saved objects and against a real control plane.
package kubectl

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/kubectl"
)

func pool(name string, m fleet.Machine) fleet.Machine {
	return m.WithLabels(map[string]string{"pool": name})
}

func hardware(machines ...fleet.Machine) []runtime.Object {
	var objects []runtime.Object
	for _, class := range fleet.Classes() {
		objects = append(objects, class)
	}
	for _, m := range machines {
		objects = append(objects, m.Node)
		for _, slice := range m.Slices {
			objects = append(objects, slice)
		}
	}
	return objects
}

// running is a bound pod with a claim that holds the node's first GPUs.
func running(name, node string, gpus int, options ...fleet.PodOption) []runtime.Object {
	var devices []string
	for i := range gpus {
		devices = append(devices, fmt.Sprintf("gpu-%d", i))
	}
	return holding(name, node, fleet.GPUs(gpus), devices, options...)
}

func holding(name, node string, request fleet.Request, devices []string, options ...fleet.PodOption) []runtime.Object {
	claim, pod := fleet.Claim(name, request), fleet.Pod(name, append(options, fleet.WithClaim(name), fleet.OnNode(node))...)
	exactly := claim.Spec.Devices.Requests[0]
	claim.Finalizers, claim.Status.Allocation = []string{resourceapi.Finalizer}, &resourceapi.AllocationResult{}
	claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: name}}
	for _, device := range devices {
		result := resourceapi.DeviceRequestAllocationResult{Request: exactly.Name, Driver: fleet.NVIDIADriver, Pool: node, Device: device}
		if capacity := exactly.Exactly.Capacity; capacity != nil {
			result.ShareID, result.ConsumedCapacity = &pod.UID, capacity.Requests
		}
		claim.Status.Allocation.Devices.Results = append(claim.Status.Allocation.Devices.Results, result)
	}
	return []runtime.Object{claim, pod}
}

func ownedBy(kind, name string) fleet.PodOption {
	return func(pod *v1.Pod) {
		pod.Labels = map[string]string{"app": name}
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: name, Controller: new(true)}}
	}
}

func deployment(name string, replicas int32, options ...fleet.PodOption) *appsv1.Deployment {
	app := map[string]string{"app": name}
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: app},
		Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: app}, Spec: fleet.Pod(name, options...).Spec},
	}}
}

func save(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// busyCluster has every way of offering a GPU, and a pod that is pending for each kind of reason.
func busyCluster(t *testing.T) string {
	t.Helper()
	cordoned, mig := pool("a100", fleet.A100("a100-1", 2)), pool("mig", fleet.MIGH100("mig-0", 1))
	cordoned.Node.Spec.Unschedulable = true
	objects := hardware(pool("h100", fleet.H100("h100-0", 8)), pool("h100", fleet.H100("h100-1", 8)), pool("a100", fleet.A100("a100-0", 2)), cordoned,
		mig, pool("shared", fleet.SharedH100("shared-0", 2)), fleet.CPUOnly("cpu-0"),
		pool("t4", fleet.DevicePlugin("t4-0", fleet.NVIDIAResource, 4, map[string]string{"nvidia.com/gpu.product": "Tesla-T4"})))
	var partition string
	for _, slice := range mig.Slices {
		for _, device := range slice.Spec.Devices {
			if profile := device.Attributes["profile"].StringValue; partition == "" && profile != nil && *profile == "3g.40gb" {
				partition = device.Name
			}
		}
	}
	selecting := func(value string) fleet.PodOption {
		return func(pod *v1.Pod) { pod.Spec.NodeSelector = map[string]string{"pool": value} }
	}
	misspelt := fleet.Template("misspelt", fleet.GPUs(1))
	misspelt.Spec.Spec.Devices.Requests[0].Exactly.Selectors = []resourceapi.DeviceSelector{
		{CEL: &resourceapi.CELDeviceSelector{Expression: fleet.AttributeIs(fleet.NVIDIADriver, "architecture", "Hoper")}},
	}
	objects = append(objects,
		&resourceapi.DeviceTaintRule{ObjectMeta: metav1.ObjectMeta{Name: "faulty"}, Spec: resourceapi.DeviceTaintRuleSpec{
			DeviceSelector: &resourceapi.DeviceTaintSelector{Pool: new("a100-0"), Device: new("gpu-1")},
			Taint:          resourceapi.DeviceTaint{Key: "example.com/ecc", Effect: resourceapi.DeviceTaintEffectNoSchedule},
		}},
		fleet.Template("one", fleet.GPUs(1)), fleet.Template("four", fleet.GPUs(4)), fleet.Template("twelve", fleet.GPUs(12)), misspelt,
		fleet.Pod("legacy", fleet.WithResource(fleet.NVIDIAResource, 3), fleet.OnNode("t4-0"), ownedBy("DaemonSet", "legacy")),
		fleet.Pod("fragmented", fleet.WithTemplate("four")), fleet.Pod("large", fleet.WithTemplate("twelve")), fleet.Pod("typo", fleet.WithTemplate("misspelt")),
		fleet.Pod("wrong-pool", fleet.WithTemplate("one"), selecting("h10")), fleet.Pod("unclaimed", fleet.WithTemplate("absent")),
		fleet.Pod("plugin-busy", fleet.WithResource(fleet.NVIDIAResource, 2), selecting("t4")), deployment("idle", 0, fleet.WithTemplate("four")))
	for _, more := range [][]runtime.Object{
		running("train-0", "h100-0", 6, ownedBy("StatefulSet", "train")), running("train-1", "h100-1", 5, ownedBy("StatefulSet", "train")),
		running("eval", "a100-0", 1, ownedBy("Job", "eval")), holding("slice", "mig-0", fleet.MIG("3g.40gb", 1), []string{partition}),
		holding("notebook", "shared-0", fleet.MemoryShare("20Gi"), []string{"gpu-0"}),
	} {
		objects = append(objects, more...)
	}
	return save(t, "cluster.json", kubectl.Encode(t, objects...))
}
