package kubectl

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/kubectl"
)

func TestSimulateReadsFilesAsPeopleSaveThem(t *testing.T) {
	text, err := os.ReadFile("testdata/saved.yaml")
	if err != nil {
		t.Fatal(err)
	}
	want, notes := kubectl.Simulate(t, string(text), "-", save(t, "failed-export.json", ""))
	if len(want) != 3 || want[1].Node != "worker" || want[1].Devices[0] != "gpu.example.com/worker/gpu-2" || want[2].Node != "" || !strings.Contains(want[2].Reason, "none is free") {
		t.Errorf("got %+v, want two of three pods placed", want)
	}
	for _, note := range []string{"assuming a large node", "1 allocated claim(s)", "other kinds: Service", "failed-export.json"} {
		if !strings.Contains(notes, note) {
			t.Errorf("no note says %q:\n%s", note, notes)
		}
	}
	for system, lineEnd := range map[string]string{"Windows": "\r\n", "an old Mac": "\r"} {
		path := save(t, "saved.YML", "\ufeff"+strings.ReplaceAll(string(text), "\n", lineEnd))
		got, _ := kubectl.Simulate(t, "", filepath.Dir(path))
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("a directory with a file from %s gives another result:\n%s", system, diff)
		}
	}
}

func TestSimulateSaysWherePreemptionMayHelp(t *testing.T) {
	urgent := func(pod *v1.Pod) { pod.Spec.Priority = new(int32(100)) }
	polite := func(pod *v1.Pod) { pod.Spec.PreemptionPolicy = new(v1.PreemptNever) }
	objects := append(hardware(fleet.H100("h100-0", 2)), fleet.Template("two", fleet.GPUs(2)), fleet.Template("four", fleet.GPUs(4)),
		fleet.Pod("urgent", fleet.WithTemplate("two"), urgent), fleet.Pod("polite", fleet.WithTemplate("two"), urgent, polite),
		fleet.Pod("too-large", fleet.WithTemplate("four"), urgent), fleet.Pod("ordinary", fleet.WithTemplate("two")))
	pods, notes := kubectl.Simulate(t, kubectl.Encode(t, append(objects, running("batch", "h100-0", 1)...)...), "-")
	for _, pod := range pods {
		if pod.Node != "" || strings.Contains(pod.Reason, "Preempting") != (pod.Name == "urgent") {
			t.Errorf("got %+v", pod)
		}
	}
	if !strings.Contains(notes, "room for 1 pending pod(s) by preemption") {
		t.Errorf("the notes are:\n%s", notes)
	}
}

func TestRefusalsAreSharedOnlyBetweenPodsThatFailAlike(t *testing.T) {
	cores := func(count int) fleet.PodOption { return fleet.WithResource(v1.ResourceCPU, count) }
	objects := append(hardware(fleet.H100("h100-0", 2)), fleet.Template("one", fleet.GPUs(1)), fleet.Template("four", fleet.GPUs(4)),
		fleet.Pod("wide", fleet.WithTemplate("four"), cores(2)), fleet.Pod("wide-too", fleet.WithTemplate("four"), cores(3)),
		fleet.Pod("greedy", fleet.WithTemplate("one"), cores(999)), fleet.Pod("modest", fleet.WithTemplate("one"), cores(2)))
	pods, _ := kubectl.Simulate(t, kubectl.Encode(t, objects...), "-")
	if !strings.Contains(pods[0].Reason, "needs 4") || pods[1].Reason != pods[0].Reason || !strings.Contains(pods[2].Reason, "Insufficient cpu") || pods[3].Node == "" {
		t.Errorf("got %+v", pods)
	}
}

// A saved pod can name a node that was left out. Its rules then bind no one.
func TestSimulateObeysPodsOnKnownNodesOnly(t *testing.T) {
	alone := func(pod *v1.Pod) {
		pod.Labels = map[string]string{"app": "alone"}
		pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{
			{TopologyKey: v1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
		}}}
	}
	objects := append(hardware(fleet.CPUOnly("a"), fleet.CPUOnly("b")), fleet.Pod("here", alone, fleet.OnNode("a")),
		fleet.Pod("away", alone, fleet.OnNode("absent")), fleet.Pod("first", alone), fleet.Pod("second", alone))
	if pods, _ := kubectl.Simulate(t, kubectl.Encode(t, objects...), "-"); pods[0].Node != "b" || !strings.Contains(pods[1].Reason, "anti-affinity") {
		t.Errorf("got %+v, want the first on b, and the second refused", pods)
	}
}

func TestBadInputIsNamed(t *testing.T) {
	const first = "apiVersion: v1\nkind: Namespace\nmetadata: {name: a}\n---\n"
	for text, want := range map[string]string{
		first + "kind: [": "bad.yaml: document 2: ",
		first + "{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {priority: high}}]}": "document 2, item 1 (Pod p): json: cannot unmarshal string",
		first + "metadata: {name: b}":               "needs both apiVersion and kind",
		first + strings.Repeat("#", 2000):           "bad.yaml takes the input past 1Ki",
		"{apiVersion: v1, kind: pod}":               "the kind is spelt Pod",
		"{apiVersion: v1, kind: Pod.}":              "has characters that no kind can have",
		"{apiVersion: v1, kind: list, items: [{}]}": "needs kind List",
		"{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: s}, spec: {driver: d, pool: {name: p}}}": "needs nodeName",
		"# nothing\n": "no objects in",
		kubectl.Encode(t, deployment("huge", 2e9)): "replicas past 150000",
	} {
		if result := kubectl.Run(t, "", "simulate", "--max-size=1Ki", "-f", save(t, "bad.yaml", text)); result.Status != 1 || !strings.Contains(result.Err, want) {
			t.Errorf("got status %d and %q, want 1 and %q", result.Status, result.Err, want)
		}
	}
}

func TestNamesCannotSteerTheTerminal(t *testing.T) {
	const hostile = "a\x1b[2J\u009b\u202e\r\a"
	objects := append(hardware(fleet.H100(hostile, 1)), fleet.Pod(hostile, fleet.WithTemplate(hostile)))
	cluster := save(t, "cluster.json", kubectl.Encode(t, objects...))
	for _, args := range [][]string{{"nodes"}, {"nodes", "-ojson"}, {"nodes", "-oyaml"}, {"explain", hostile}, {"explain", hostile + "b"}, {"snapshot"}} {
		result := kubectl.Run(t, "", append(args, "--snapshot", cluster)...)
		if text := result.Out + result.Err; strings.ContainsAny(text, "\x1b\u009b\u202e\r\a") || !strings.Contains(text, "[2J") {
			t.Errorf("%q printed %q", args, text)
		}
	}
}

func TestSimulatedGangStartsWholeOrNotAtAll(t *testing.T) {
	objects := append(hardware(fleet.H100("h100-0", 4)), fleet.Template("one", fleet.GPUs(1)))
	var groups string
	for name, size := range map[string]int32{"large": 5, "small": 3} {
		gang := deployment(name, size, fleet.WithTemplate("one"), func(pod *v1.Pod) { pod.Spec.SchedulerName = v1.DefaultSchedulerName })
		gang.Spec.Template.Labels["scheduling.x-k8s.io/pod-group"] = name
		objects = append(objects, gang)
		groups += fmt.Sprintf("---\napiVersion: scheduling.x-k8s.io/v1alpha1\nkind: PodGroup\nmetadata: {name: %s}\nspec: {minMember: %d}\n", name, size)
	}
	pods, _ := kubectl.Simulate(t, kubectl.Encode(t, objects...), "-", save(t, "groups.yaml", groups))
	for _, pod := range pods {
		if (pod.Node != "") != strings.HasPrefix(pod.Name, "small") || len(pods) != 8 {
			t.Errorf("of %d pods, got %+v", len(pods), pod)
		}
	}
}

func TestSnapshotOfFilesCanBeReadAgain(t *testing.T) {
	want := kubectl.Run(t, "", "nodes", "--snapshot", "testdata/saved.yaml").Out
	for _, format := range []string{"json", "yaml"} {
		saved := kubectl.Run(t, "", "snapshot", "-o", format, "--snapshot", "testdata/saved.yaml").Out
		if got := kubectl.Run(t, saved, "nodes", "--snapshot", "-"); got.Out != want || !strings.Contains(want, "2/3") {
			t.Errorf("as %s: got %+v, want %q", format, got, want)
		}
	}
}
