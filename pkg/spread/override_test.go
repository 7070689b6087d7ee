package spread

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/yaml"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func labelled(pairs ...string) *v1.Node {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1.LabelHostname: "node"}}}
	for i := 0; i < len(pairs); i += 2 {
		node.Labels[pairs[i]] = pairs[i+1]
	}
	return node
}

func TestImageOverriders(t *testing.T) {
	old, fresh := "sha256:"+strings.Repeat("a", 64), "sha256:"+strings.Repeat("b", 64)
	for _, c := range []struct{ image, steps, want string }{
		{"team/llm:v2", "Registry replace hub.example:443", "hub.example:443/team/llm:v2"},
		{"localhost/llm", "Registry remove -, Repository add -rocm, Tag add v3", "llm-rocm:v3"},
		{"llm:v2", "Tag remove -", "llm"},
		{"llm@" + old, "Registry add hub.example", "hub.example/llm@" + old},
		{"llm:v2@" + old, "Repository replace rocm, Tag replace " + fresh, "rocm@" + fresh},
		{"llm@" + old, "Tag replace v2", "llm:v2 warning: image llm@" + old + " lost its digest"},
		{"llm:v2@" + old, "Tag replace v3", "error: both a tag and a digest"},
		{"llm@" + old, "Repository replace rocm", "error: would keep the digest"},
		{"llm@" + old, "Tag add -rocm", "error: digest cannot be added"},
		{"llm", "Tag add -rocm", "error: invalid reference"},
		{"llm", "Registry replace mirror", "error: not a registry"},
		{"hub.example:443/llm", "Registry add .eu", "error: invalid reference"},
	} {
		var overriders v1alpha1.Overriders
		for step := range strings.SplitSeq(c.steps, ", ") {
			words := strings.Fields(step)
			overriders.Image = append(overriders.Image, v1alpha1.ImageOverrider{Component: v1alpha1.ImageComponent(words[0]), Operator: v1alpha1.Operator(words[1]), Value: words[2]})
		}
		pod, warnings, err := Override(&v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Image: c.image}}}}, &overriders, nil)
		if reason, refused := strings.CutPrefix(c.want, "error: "); refused || err != nil {
			if err == nil || !refused || !strings.Contains(err.Error(), reason) {
				t.Errorf("%s on %s: got error %v, want %s", c.steps, c.image, err, c.want)
			}
			continue
		}
		image, warning, _ := strings.Cut(c.want, " warning: ")
		if got := pod.Spec.Containers[0].Image; got != image || (warning == "") != (len(warnings) == 0) || !strings.HasPrefix(strings.Join(warnings, ""), warning) {
			t.Errorf("%s on %s: got %s and warnings %q, want %s", c.steps, c.image, got, warnings, c.want)
		}
	}
}

const plainPod = `
metadata: {labels: {app: llm, tier: gold}}
spec:
  initContainers: [{name: fetch, image: "fetch:v1"}]
  containers:
  - {name: main, image: "llm:v1", command: [serve, --cuda], args: [--tp, "2", --pp, "2"], resources: {limits: {nvidia.com/gpu: "1"}}}`

func policyWith(t *testing.T, overriders string) *Policy {
	return Compile(new(decode[v1alpha1.SpreadPolicy](t, `
metadata: {name: llm}
spec:
  selector: {matchLabels: {app: llm}}
  targets: [{name: amd, nodeSelector: {matchLabels: {pool: amd}}, overriders: `+overriders+`}]`)))
}

func applyAndPin(p *Policy, pod *v1.Pod, target *Target) (*v1.Pod, error) {
	pinned, err := p.ApplyOverriders(pod, target, nil)
	if err == nil {
		p.Pin(pinned, target.Name)
	}
	return pinned, err
}

func TestApplyOverriders(t *testing.T) {
	policy := policyWith(t, `{
    imageOverrider: [{component: Tag, operator: add, value: -rocm}, {component: Tag, operator: replace, value: v9, predicate: {path: /spec/initContainers/0/image}}],
    commandOverrider: [{containerName: main, operator: remove, value: [--cuda]}, {containerName: absent, operator: add, value: [x]}],
    argsOverrider: [{containerName: fetch, operator: add, value: [--rocm]}],
    labelsOverrider: [{operator: replace, value: {tier: silver, absent: x}}],
    annotationsOverrider: [{operator: add, value: {a: b, c: d}}, {operator: remove, value: {c: ""}}],
    plaintext: [{operator: remove, path: /spec/containers/0/resources/limits/nvidia.com~1gpu},
      {operator: add, path: /spec/containers/0/resources/limits/amd.com~1gpu, value: "1"}]}`)
	want := decode[v1.Pod](t, `
metadata: {labels: {app: llm, tier: silver}, annotations: {a: b, gpusched.io/spread-target: llm/amd}}
spec:
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [amd]}]}]}}}
  initContainers: [{name: fetch, image: "fetch:v9", args: [--rocm]}]
  containers:
  - {name: main, image: "llm:v1-rocm", command: [serve], args: [--tp, "2", --pp, "2"], resources: {limits: {amd.com/gpu: "1"}}}`)
	pod := decode[v1.Pod](t, plainPod)
	got, err := applyAndPin(policy, &pod, policy.Targets[0])
	if err != nil || policy.Err != nil {
		t.Fatal(err, policy.Err)
	}
	if diff := cmp.Diff(&want, got) + cmp.Diff(decode[v1.Pod](t, plainPod), pod); diff != "" {
		t.Errorf("the result or the original (-want +got):\n%s", diff)
	}
}

func TestRefusedOverriders(t *testing.T) {
	for overriders, want := range map[string]string{
		`{argsOverrider: [{containerName: main, operator: remove, value: [--tp, "2"]}]}`:                      "more than once",
		`{commandOverrider: [{containerName: fetch, operator: add, value: [--fast]}]}`:                        "entrypoint",
		`{imageOverrider: [{component: Tag, operator: remove, predicate: {path: /spec/containers/1/image}}]}`: "/spec/containers/1/image",
		`{imageOverrider: [{component: Tag, operator: remove, predicate: {path: /spec/containers}}]}`:         "no image at this path",
		`{plaintext: [{operator: add, path: /spec/hostnme, value: x}]}`:                                       "unknown field",
		`{plaintext: [{operator: remove, path: /metadata/labels/app}]}`:                                       "selector uses",
		`{plaintext: [{operator: add, path: /spec/hostname}]}`:                                                "plaintext[0].value: Required",
		`{labelsOverrider: [{operator: add, value: {app: other}}]}`:                                           "labelsOverrider[0].value[app]: Forbidden",
		`{labelsOverrider: [{operator: add, value: {tier: "not a value"}}]}`:                                  "labelsOverrider[0].value: Invalid",
	} {
		policy := policyWith(t, overriders)
		err := policy.Err
		if err == nil {
			_, err = applyAndPin(policy, new(decode[v1.Pod](t, plainPod)), policy.Targets[0])
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", overriders, err, want)
		}
	}
}

func TestPinMatchesExactlyTheTargetWithinThePodsOwnAffinity(t *testing.T) {
	policy := Compile(new(decode[v1alpha1.SpreadPolicy](t, `
spec:
  targets:
  - {name: rest, nodeSelector: {}}
  - {name: amd, weight: 2, nodeSelector: {matchLabels: {pool: amd}, matchExpressions: [{key: spot, operator: DoesNotExist}]}}
  - {name: east, weight: 2, nodeSelector: {matchLabels: {zone: east}}}`)))
	pod := decode[v1.Pod](t, `
spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
  {matchExpressions: [{key: zone, operator: In, values: [east]}]}, {matchExpressions: [{key: zone, operator: In, values: [west]}]}]}}}}`)
	for _, target := range policy.Targets {
		tailored, err := applyAndPin(policy, &pod, target)
		if err != nil {
			t.Fatal(err)
		}
		for i := range 12 {
			node := labelled("zone", []string{"east", "west", "north"}[i%3], "pool", []string{"amd", "nvidia"}[i/3%2], []string{"spot", "other"}[i/6], "")
			owner, _ := policy.TargetOf(node)
			got, err := nodeaffinity.GetRequiredNodeAffinity(tailored).Match(node)
			if want := owner == target.Name && node.Labels["zone"] != "north"; err != nil || got != want {
				t.Errorf("the pin to %s matches %v: %t, %v", target.Name, node.Labels, got, err)
			}
		}
	}
}

func TestOverridersSkipInjectedContainers(t *testing.T) {
	policy := policyWith(t, `{
    imageOverrider: [{component: Tag, operator: add, value: -rocm},
      {component: Registry, operator: replace, value: mirror.example, predicate: {containerName: logger}},
      {component: Repository, operator: replace, value: amd, predicate: {path: /spec/containers/0/image}}],
    plaintext: [{operator: add, path: /spec/containers/0/workingDir, value: /rocm}]}`)
	pod := decode[v1.Pod](t, `spec: {containers: [
  {name: proxy, image: "proxy:v1"}, {name: main, image: "llm:v1"}, {name: logger, image: "logger:v1"}]}`)
	got, err := policy.ApplyOverriders(&pod, policy.Targets[0], &v1.PodSpec{Containers: []v1.Container{{Name: "main"}}})
	if err != nil {
		t.Fatal(err)
	}
	expected := decode[v1.Pod](t, `spec: {containers: [{name: proxy, image: "proxy:v1"},
  {name: main, image: "amd:v1-rocm", workingDir: /rocm}, {name: logger, image: "mirror.example/logger:v1"}]}`)
	if diff := cmp.Diff(&expected, got); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestRevertKeepsLaterChanges(t *testing.T) {
	policy := policyWith(t, `{imageOverrider: [{component: Tag, operator: add, value: -rocm}],
    argsOverrider: [{containerName: main, operator: add, value: [--rocm]}], annotationsOverrider: [{operator: add, value: {a: b}}],
    plaintext: [{operator: replace, path: /spec/containers/0/resources/limits, value: {amd.com/gpu: "1"}}]}`)
	expected := decode[v1.Pod](t, plainPod+"\n  imagePullSecrets: [{}]")
	pinned, err := applyAndPin(policy, &expected, policy.Targets[0])
	if err != nil {
		t.Fatal(err)
	}
	RecordRevert(&expected, pinned)
	booked := pinned.DeepCopy()
	for _, pod := range []*v1.Pod{&expected, pinned} {
		RequireNodes(pod, []v1.NodeSelectorTerm{termOf("zone", v1.NodeSelectorOpIn, []string{"east"})})
		pod.Spec.Affinity.PodAffinity = &v1.PodAffinity{}
		pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{Name: "sidecar", Image: "sidecar:v1"})
		pod.Spec.Containers[0].WorkingDir = "/later"
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "later", "kept")
	}
	got, err := RevertReinvoked(pinned, booked)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(&expected, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestCopiedAnnotationIsNoPin(t *testing.T) {
	policy := Compile(new(decode[v1alpha1.SpreadPolicy](t, `
metadata: {name: llm}
spec: {targets: [{name: amd, nodeSelector: {matchLabels: {pool: amd}}}, {name: rest, nodeSelector: {}}]}`)))
	for _, target := range policy.Targets {
		pod := decode[v1.Pod](t, `
spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
  {matchExpressions: [{key: kubernetes.io/os, operator: In, values: [linux]}]}]}}}}`)
		pod.Annotations = map[string]string{TargetAnnotation: "llm/" + target.Name}
		if _, isPinned := policy.GetPinnedTarget(&pod); isPinned || policy.HasCurrentPin(&pod) {
			t.Errorf("the annotation alone pins the pod to %s", target.Name)
		}
		policy.Pin(&pod, target.Name)
		if name, isPinned := policy.GetPinnedTarget(&pod); !isPinned || name != target.Name {
			t.Errorf("got pin %q, %t, expected %s", name, isPinned, target.Name)
		}
	}
}

func TestDrainedTargetKeepsItsNodes(t *testing.T) {
	const spot, east = `{name: spot, nodeSelector: {matchLabels: {spot: "yes"}}`, `{name: east, nodeSelector: {matchLabels: {zone: east}}`
	for targets, expected := range map[string]string{
		"{name: rest, nodeSelector: {}}, " + spot + ", weight: 0}": "spot",
		east + "}, " + spot + ", weight: 0}":                       "spot",
		"{name: rest, weight: 0, nodeSelector: {}}, " + spot + "}": "spot",
	} {
		policy := Compile(new(decode[v1alpha1.SpreadPolicy](t, "spec: {targets: ["+targets+"]}")))
		if got, _ := policy.TargetOf(labelled("spot", "yes", "zone", "east")); got != expected {
			t.Errorf("%s: the node belongs to %q, expected %s", targets, got, expected)
		}
	}
}

func TestPinOutlastsAWiderSelector(t *testing.T) {
	compile := func(values string) *Policy {
		return Compile(new(decode[v1alpha1.SpreadPolicy](t,
			"spec: {targets: [{name: a, nodeSelector: {matchExpressions: [{key: pool, operator: In, values: ["+values+"]}]}}]}")))
	}
	pod := &v1.Pod{}
	compile("a, b").Pin(pod, "a")
	for values, expected := range map[string]bool{"b, a": true, "a, b, c": true, "c": false} {
		if _, got := compile(values).GetPinnedTarget(pod); got != expected {
			t.Errorf("with values %s the pin is valid: %t", values, got)
		}
	}
}
