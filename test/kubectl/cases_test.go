package kubectl

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/kubectl"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/plugins/starvation"
)

// expectOutput looks for each fragment in standard output and standard error. It ignores the width of columns.
func expectOutput(t *testing.T, result kubectl.Result, status int, fragments ...string) {
	t.Helper()
	text := strings.Join(strings.Fields(result.Out+result.Err), " ")
	if result.Status != status || slices.ContainsFunc(fragments, func(fragment string) bool { return !strings.Contains(text, fragment) }) {
		t.Errorf("got status %d and\n%s%s\nexpected %d and %q", result.Status, result.Out, result.Err, status, fragments)
	}
}

func TestSavedCases(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, command string
		status        int
		fragments     []string
	}{
		{"fit-gpu-taint", "fit", 0, []string{"1 of 1 replicas fit", "ExtendedResourceToleration"}},
		{"fit-new-volume-claim", "fit", 0, []string{"1 of 1 replicas fit"}},
		{"fit-pod-level-limits", "fit", 2, []string{"2 of 4 replicas fit"}},
		{"fit-invalid-gpu-request", "simulate", 1, []string{"Pod fraction", "spec.containers[0].resources.limits[nvidia.com/gpu]"}},
		{"simulate-appended-dumps", "simulate", 1, []string{`duplicate key "apiVersion"`, "---"}},
		{"extended-stopped-device-plugin", "fit", 0, []string{"4 of 4 replicas fit"}},
	} {
		path := "testdata/cases/" + c.name + ".yaml"
		args := []string{c.command, "-f", path}
		if c.command == "fit" {
			args = append(args, "--snapshot", path)
		}
		t.Run(c.name, func(t *testing.T) { expectOutput(t, kubectl.Run(t, "", args...), c.status, c.fragments...) })
	}
	saved := kubectl.Run(t, "", "snapshot", "--snapshot", "testdata/cases/snapshot-pod-resize.yaml")
	expectOutput(t, kubectl.Run(t, saved.Out, "simulate", "-f", "-"), 0, "Insufficient cpu")

	var listing struct{ Nodes []map[string]any }
	result := kubectl.Run(t, "", "nodes", "-o", "json", "--snapshot", "testdata/cases/count-mig-layouts.yaml")
	if err := json.Unmarshal([]byte(result.Out), &listing); err != nil || len(listing.Nodes) != 5 {
		t.Fatalf("%v: %+v", err, result)
	}
	for _, node := range listing.Nodes {
		expected := map[any]float64{"rtx-mixed": 3, "rtx-single": 4, "h100-single": 8, "h100-mixed": 8, "a30": 2}[node["name"]]
		if node["total"] != expected {
			t.Errorf("node %s has %v GPUs, expected %v", node["name"], node["total"], expected)
		}
	}
}

const (
	gpuPodSpec   = `{restartPolicy: Never, containers: [{name: main, image: work, resources: {limits: {nvidia.com/gpu: 8}}}]}`
	smallPod     = "{apiVersion: v1, kind: Pod, metadata: {name: small}, spec: {containers: [{name: main, image: work}]}}\n---\n"
	jobSpec      = `{suspend: true, parallelism: 4, template: {spec: ` + gpuPodSpec + `}}`
	suspendedJob = `{apiVersion: batch/v1, kind: Job, metadata: {name: train}, spec: ` + jobSpec + `}`
	cronJob      = `{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}, spec: {schedule: "@daily", jobTemplate: {spec: ` + jobSpec + `}}}`
)

func TestFitDoesNotSucceedByAccident(t *testing.T) {
	t.Parallel()
	cluster := save(t, "cluster.json", kubectl.Encode(t, newNodes("a0:8")...))
	fit := func(manifest string) kubectl.Result {
		return kubectl.Run(t, manifest, "fit", "--snapshot", cluster, "-f", "-")
	}
	expectOutput(t, fit(suspendedJob), 2, "1 of 4 replicas fit", "suspended")
	expectOutput(t, fit(cronJob), 2, "1 of 4 replicas fit")
	expectOutput(t, fit(smallPod+`{apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, metadata: {name: llm},
  spec: {leaderWorkerTemplate: {workerTemplate: {spec: `+gpuPodSpec+`}}}}`), 1, "cannot predict the pods of LeaderWorkerSet llm")
	expectOutput(t, fit(kubectl.Encode(t, deployment("idle", 0))), 0, "has 0 replicas")
	expectOutput(t, fit(kubectl.Encode(t, deployment("direct", 2, fleet.OnNode("a0"), fleet.WithResource(fleet.NVIDIAResource, 8)))),
		2, "1 of 2 replicas fit", "bypasses the scheduler")
	expectOutput(t, kubectl.Run(t, cronJob, "workloads", "--snapshot", cluster+",-"), 0, "cronjob/nightly")
}

func TestFitComparesRunningPodsWithTheTemplate(t *testing.T) {
	t.Parallel()
	const policy = `{apiVersion: gpusched.io/v1alpha1, kind: SpreadPolicy, metadata: {name: pools}, spec: {selector: {}, targets: [
  {name: a, nodeSelector: {}, overriders: {plaintext: [{operator: add, path: /spec/containers/0/resources/requests/cpu, value: 2}]}}]}}`
	withGPUs := func(count int) fleet.PodOption { return fleet.WithResource(fleet.NVIDIAResource, count) }
	cluster := newNodes("a0:8")
	for i := range 2 {
		pod := fleet.Pod(fmt.Sprint("llm-", i), withGPUs(1), fleet.WithResource(v1.ResourceCPU, 2), fleet.OnNode("a0"), ownedBy("Deployment", "llm"))
		pod.Annotations = map[string]string{"gpusched.io/spread-target": "pools/a"}
		cluster = append(cluster, pod)
	}
	paths := save(t, "cluster.json", kubectl.Encode(t, cluster...)) + "," + save(t, "policy.yaml", policy)
	fit := func(d *appsv1.Deployment) kubectl.Result {
		return kubectl.Run(t, kubectl.Encode(t, d), "fit", "--snapshot", paths, "-f", "-")
	}
	expectOutput(t, fit(deployment("llm", 2, withGPUs(1))), 0, "counting 2 placed already")
	expectOutput(t, fit(deployment("llm", 2, withGPUs(16))), 2, "0 of 2 replicas fit")
	expectOutput(t, fit(deployment("llm", 2, withGPUs(1), func(pod *v1.Pod) {
		pod.Spec.InitContainers = []v1.Container{fleet.Pod("", withGPUs(16)).Spec.Containers[0]}
		pod.Spec.InitContainers[0].Name = "setup"
	})), 2, "0 of 2 replicas fit")
}

func TestFitFollowsARollout(t *testing.T) {
	t.Parallel()
	// Each fleet is full, and so is its quota.
	fit := func(replicaCount int, change func(*appsv1.Deployment)) kubectl.Result {
		gpus := fleet.WithResource(fleet.NVIDIAResource, 8/replicaCount)
		cluster := append(newNodes("a0:8"), &v1.ResourceQuota{Name: "gpus", Spec: v1.ResourceQuotaSpec{
			Hard: v1.ResourceList{"requests.nvidia.com/gpu": resource.MustParse("8")},
		}})
		for i := range replicaCount {
			cluster = append(cluster, fleet.Pod(fmt.Sprint("llm-", i), gpus, fleet.OnNode("a0"), ownedBy("Deployment", "llm")))
		}
		d := deployment("llm", int32(replicaCount), gpus)
		d.Spec.Template.Spec.Containers[0].Image = "example.com/llm:2"
		change(d)
		return kubectl.Run(t, kubectl.Encode(t, d), "fit", "--snapshot", save(t, "cluster.json", kubectl.Encode(t, cluster...)), "-f", "-")
	}
	// By default, a quarter of the replicas may be unavailable, rounded down.
	expectOutput(t, fit(1, func(*appsv1.Deployment) {}), 2, "0 of 1 replicas fit")
	expectOutput(t, fit(4, func(*appsv1.Deployment) {}), 0, "4 of 4 replicas fit")
	expectOutput(t, fit(1, func(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }), 0, "1 of 1 replicas fit")
	expectOutput(t, fit(4, func(d *appsv1.Deployment) {
		d.Spec.Template.Annotations = map[string]string{"gpusched.io/gpu-type": "b300"}
	}), 2, "0 of 4 replicas fit")

	solo := fleet.Pod("solo", fleet.WithResource(fleet.NVIDIAResource, 8), fleet.OnNode("a0"), func(pod *v1.Pod) { pod.ResourceVersion = "1" })
	cluster := save(t, "cluster.json", kubectl.Encode(t, append(newNodes("a0:8"), solo)...))
	expectOutput(t, kubectl.Run(t, kubectl.Encode(t, solo), "fit", "--snapshot", cluster, "-f", "-"), 0, "counting 1 placed already")
}

func TestStoredPodDisprovesResourceTolerations(t *testing.T) {
	t.Parallel()
	stored := fleet.Pod("stored", fleet.WithResource(fleet.NVIDIAResource, 1), fleet.OnNode("n0"))
	stored.ResourceVersion = "1"
	const path = "testdata/cases/fit-gpu-taint.yaml"
	expectOutput(t, kubectl.Run(t, kubectl.Encode(t, stored), "fit", "--snapshot", path+",-", "-f", path), 2, "untolerated taint")
}

func formatPodGroup(minMember int, annotations string) string {
	return fmt.Sprintf(`{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: job, annotations: {%s}}, spec: {minMember: %d}}`,
		annotations, minMember)
}

func TestExplainsWhatOnlyLooksFree(t *testing.T) {
	t.Parallel()
	explain := func(name, extra string, lists ...objects) kubectl.Result {
		cluster := save(t, "cluster.json", kubectl.Encode(t, slices.Concat(lists...)...))
		return kubectl.Run(t, smallPod+extra, "explain", name, "--snapshot", cluster+",-")
	}
	withGPUs := func(count int) fleet.PodOption { return fleet.WithResource(fleet.NVIDIAResource, count) }
	occupant := objects{fleet.Pod("occupant", withGPUs(8), fleet.OnNode("a0"))}

	hold := starvation.Describe(&inventory.NodeHold{Owner: "pod default/large.v2", Until: time.Now()})
	expectOutput(t, explain("late", "", newNodes("a0:8"), objects{fleet.Pod("late", withGPUs(1), func(pod *v1.Pod) {
		pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionFalse, Message: "0/1 nodes are available: 1 " + hold + ". Other."}}
	})}), 0, "Blocked", hold)
	expectOutput(t, explain("typo", "", newNodes("a0:8"), objects{fleet.Pod("typo", fleet.WithScheduler("gpusched"))}), 0,
		"its schedulerName is gpusched", "gpu-scheduler")

	expectOutput(t, explain("worker-0", formatPodGroup(4, ""), newNodes("a0:8"), newMembers("worker", 4, 4)), 0,
		"TooLarge", "room for 2", "first member without a node is worker-2", "add nodes")
	expectOutput(t, explain("worker-0", formatPodGroup(4, ""), newNodes("a0:8", "a1:8"), newMembers("worker", 4, 4), occupant), 0,
		"Busy", "wait for, or move, default/occupant")
	expectOutput(t, explain("worker-0", formatPodGroup(2, "gpusched.io/required-topology: rakc"), newNodes("a0:8"), newMembers("worker", 2, 1)), 0,
		"Blocked", "no node has label rakc")
	expectOutput(t, explain("worker-0", formatPodGroup(2, "gpusched.io/preferred-topology: rakc"), newNodes("a0:8"), newMembers("worker", 2, 1)), 0,
		"no node has label rakc")
	succeeded := newMembers("done", 3, 1, fleet.OnNode("a0"), func(pod *v1.Pod) { pod.Status.Phase = v1.PodSucceeded })
	expectOutput(t, explain("worker-0", formatPodGroup(4, ""), newNodes("a0:8"), newMembers("worker", 1, 1), succeeded, occupant), 0, "Busy")

	cordoned, stopped := newNodes("a0:8", "a1:8"), newNodes("a0:8", "b0:8")
	cordoned[1].(*v1.Node).Spec.Unschedulable = true
	expectOutput(t, explain("worker-0", formatPodGroup(4, ""), cordoned, newMembers("worker", 4, 4)), 0, "uncordon the node")
	stopped[0].(*v1.Node).Status.Allocatable[fleet.NVIDIAResource] = resource.MustParse("0")
	stopped[0].(*v1.Node).Status.Capacity = v1.ResourceList{fleet.NVIDIAResource: resource.MustParse("8")}
	expectOutput(t, explain("late", "", stopped, objects{fleet.Pod("late", withGPUs(1), func(pod *v1.Pod) {
		pod.Spec.NodeSelector = map[string]string{zone: "a"}
	})}), 0, "The nearest node would suit it, but 8 of the node's 8 GPUs are unhealthy")

	victim := fleet.Pod("victim", withGPUs(8), fleet.OnNode("a0"), func(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
	nominated := newMembers("worker", 2, 4, func(pod *v1.Pod) { pod.Status.NominatedNodeName = "a0" })
	expectOutput(t, explain("worker-0", formatPodGroup(2, ""), newNodes("a0:8"), nominated, objects{victim}), 0,
		"waiting for 1 terminating pod(s) to leave the nominated node(s) a0")
}

func TestSimulatedGangIsNotSplitByAnotherPod(t *testing.T) {
	t.Parallel()
	members := newMembers("g", 2, 1, fleet.WithHostPort(80))
	cluster := kubectl.Encode(t, append(newNodes("a0:8", "a1:8"), members[0], fleet.Pod("x", fleet.WithHostPort(80)), members[1])...)
	placements, _ := kubectl.Simulate(t, formatPodGroup(2, ""), save(t, "cluster.json", cluster), "-")
	if placements[0].Node == "" || placements[1].Node != "" || placements[2].Node == "" {
		t.Errorf("expected the gang on both nodes, and x pending: %+v", placements)
	}
}

func TestWorkloadsOfATypeIncludePendingPods(t *testing.T) {
	t.Parallel()
	cluster := append(hardware(pool("h100", fleet.MIGH100("h100-0", 1)), pool("a100", fleet.A100("a100-0", 1))),
		fleet.Template("partition", fleet.MIG("1g.10gb", 1)), fleet.Template("large", fleet.GPUs(16)), fleet.Pod("mig", fleet.WithTemplate("partition")))
	for _, name := range []string{"h100", "a100"} {
		cluster = append(cluster, fleet.Pod("on-"+name, fleet.WithTemplate("large"), func(pod *v1.Pod) { pod.Spec.NodeSelector = map[string]string{"pool": name} }))
	}
	result := kubectl.Run(t, kubectl.Encode(t, cluster...), "workloads", "--gpu-type=h100", "--snapshot=-")
	if expectOutput(t, result, 0, "pod/mig", "pod/on-h100"); strings.Contains(result.Out, "on-a100") {
		t.Errorf("a pod that cannot use an H100 is listed:\n%s", result.Out)
	}
	expectOutput(t, kubectl.Run(t, kubectl.Encode(t, cluster...), "workloads", "--gpu-type=mi300", "--snapshot=-"), 0, "a100-40gb, h100")
}

func TestSnapshotOmitsVolumeHandlesAndNodeIDs(t *testing.T) {
	t.Parallel()
	node := fleet.CPUOnly("n0").Node
	node.Status.VolumesInUse = []v1.UniqueVolumeName{"kubernetes.io/csi/disk^" + secret}
	node.Status.VolumesAttached = []v1.AttachedVolume{{Name: node.Status.VolumesInUse[0]}}
	csiNode := &storagev1.CSINode{Name: "n0", Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "disk", NodeID: secret}}}}
	result := kubectl.Run(t, kubectl.Encode(t, node, csiNode), "snapshot", "--snapshot=-")
	if expectOutput(t, result, 0, `"disk"`); strings.Contains(result.Out, secret) {
		t.Errorf("the snapshot has a handle or an ID:\n%s", result.Out)
	}
}

func TestExpandingInputIsRefused(t *testing.T) {
	t.Parallel()
	simulate := func(text string) kubectl.Result { return kubectl.Run(t, text, "simulate", "--max-size=1Mi", "-f", "-") }
	aliases := "large: &large " + strings.Repeat("x", 100_000) + "\ncopies: [" + strings.Repeat("*large,", 10_000) + "]\n"
	expectOutput(t, simulate(aliases), 1, "aliases takes the input past 1Mi")
	const depth = 2000
	expectOutput(t, simulate(strings.Repeat(`{"apiVersion":"v1","kind":"List","items":[`, depth)+strings.Repeat("]}", depth)), 1, "nested more than 8 deep")
	expectOutput(t, simulate(strings.ReplaceAll(smallPod+smallPod, "---\n", "")), 1, "separate objects with a line of ---")
	expectOutput(t, simulate("apiVersion: v1\nkind: Pod\nmetadata: {name: a, name: b}\nspec: {containers: [{name: main, image: work}]}"), 0, `duplicate key "name"`)
}
