package spread

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/distribution/reference"
	v1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

// An overridden image is a valid reference, and loses no digest silently.
func FuzzImageOverrider(f *testing.F) {
	f.Add("hub.example:443/team/llm:v2", uint8(0), uint8(2), "mirror.example")
	f.Add("llm@sha256:"+strings.Repeat("a", 64), uint8(2), uint8(2), "v2")
	f.Add("localhost/llm", uint8(1), uint8(0), "-rocm")
	f.Fuzz(func(t *testing.T, image string, component, operator uint8, value string) {
		step := v1alpha1.ImageOverrider{
			Component: []v1alpha1.ImageComponent{"Registry", "Repository", "Tag"}[component%3],
			Operator:  []v1alpha1.Operator{"add", "remove", "replace"}[operator%3], Value: value,
		}
		pod, warnings, err := Override(&v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Image: image}}}}, &v1alpha1.Overriders{Image: []v1alpha1.ImageOverrider{step}}, nil)
		if err != nil {
			return
		}
		got := pod.Spec.Containers[0].Image
		if _, err := reference.Parse(got); err != nil {
			t.Errorf("got %q: %v", got, err)
		}
		if strings.Contains(image, "@") && !strings.Contains(got, "@") && len(warnings) == 0 {
			t.Errorf("%q became %q without a warning", image, got)
		}
	})
}

// Whatever a path points at, the original pod stays as it was, and the copy is pinned and still selected.
func FuzzPaths(f *testing.F) {
	f.Add("/spec/initContainers/0/image", uint8(3), "null")
	f.Add("/spec/containers/-", uint8(0), `{"name":"side"}`)
	f.Add("/spec/containers/0/args/-1", uint8(1), "null")
	f.Add("/metadata/labels", uint8(2), `{"app":"llm","a~b/c":""}`)
	f.Add("/spec/affinity", uint8(0), `{"nodeAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":{"nodeSelectorTerms":[{}]}}}`)
	f.Fuzz(func(t *testing.T, path string, operator uint8, value string) {
		overriders := &v1alpha1.Overriders{Image: []v1alpha1.ImageOverrider{{
			Predicate: &v1alpha1.ImagePredicate{Path: path}, Component: v1alpha1.Tag, Operator: v1alpha1.Replace, Value: "v2",
		}}}
		if operator%4 < 3 {
			overriders = &v1alpha1.Overriders{Plaintext: []v1alpha1.PlaintextOverrider{{
				Path: v1alpha1.PodPath(path), Operator: []v1alpha1.Operator{"add", "remove", "replace"}[operator%4], Value: &apiextensionsv1.JSON{Raw: []byte(value)},
			}}}
		}
		p := Compile(&v1alpha1.SpreadPolicy{Spec: v1alpha1.SpreadPolicySpec{
			Selector: decode[v1alpha1.Selector](t, "matchLabels: {app: llm}"), Targets: []v1alpha1.Target{{Name: "a", Overriders: overriders}},
		}})
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "llm"}}, Spec: v1.PodSpec{
			InitContainers: []v1.Container{{Name: "init", Image: "init"}}, Containers: []v1.Container{{Name: "main", Image: "llm:v1", Args: []string{"-v"}}},
		}}
		original := pod.DeepCopy()
		tailored, err := applyAndPin(p, pod, p.Targets[0])
		if !equality.Semantic.DeepEqual(pod, original) {
			t.Errorf("the original became %v", pod)
		}
		if err != nil {
			return
		}
		if _, target, pinned := PinOf(tailored); !pinned || target != "a" || !p.Selects(tailored) {
			t.Errorf("got %v, which is not pinned or not selected", tailored)
		}
	})
}

// A pin admits each node of its target that the pod could use before, and no node that it could not.
func FuzzPolicy(f *testing.F) {
	f.Add(`{"targets":[{"name":"a","weight":2,"nodeSelector":{"matchLabels":{"x":"1"}}},{"name":"b"}]}`, `{"x":"2"}`, `null`)
	f.Add(`{"targets":[{"name":"a","nodeSelector":{"matchExpressions":[{"key":"x","operator":"NotIn","values":["1"]}]}}]}`, `{"y":""}`,
		`{"nodeSelectorTerms":[{"matchExpressions":[{"key":"y","operator":"Exists"}]}]}`)
	f.Add(`{"targets":[{"name":"a"}]}`, `{}`, `{"nodeSelectorTerms":[{}]}`)
	f.Fuzz(func(t *testing.T, spec, nodeLabels, ownAffinity string) {
		var api v1alpha1.SpreadPolicy
		node, own := labelled(), &v1.NodeAffinity{}
		if json.Unmarshal([]byte(spec), &api.Spec) != nil || json.Unmarshal([]byte(nodeLabels), &node.Labels) != nil ||
			json.Unmarshal([]byte(ownAffinity), &own.RequiredDuringSchedulingIgnoredDuringExecution) != nil {
			return
		}
		metav1.SetMetaDataLabel(&node.ObjectMeta, v1.LabelHostname, "node")
		p, pod := Compile(&api), &v1.Pod{Spec: v1.PodSpec{Affinity: &v1.Affinity{NodeAffinity: own}}}
		name, found := p.TargetOf(node)
		at := slices.IndexFunc(p.Targets, func(t *Target) bool { return t.Name == name })
		// The CRD keeps names unique.
		if p.Err != nil || !found || slices.ContainsFunc(p.Targets[at+1:], func(t *Target) bool { return t.Name == name }) || at < 0 {
			return
		}
		target := p.Targets[at]
		target.Overriders = nil
		tailored, err := applyAndPin(p, pod, target)
		if err != nil {
			t.Fatal(err)
		}
		want, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
		if got, err := nodeaffinity.GetRequiredNodeAffinity(tailored).Match(node); got != want {
			t.Errorf("the pin %v gives %t and error %v for a node of its target, want %t", tailored.Spec.Affinity, got, err, want)
		}
	})
}
