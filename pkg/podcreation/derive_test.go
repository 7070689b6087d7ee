package podcreation

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/informers"
	coredefaults "k8s.io/kubernetes/pkg/apis/core/v1"
	"sigs.k8s.io/yaml"
)

func newClasses(t *testing.T) Classes {
	factory := informers.NewSharedInformerFactory(nil, 0)
	classes, _ := NewClasses(factory)
	err := factory.Scheduling().V1().PriorityClasses().Informer().GetStore().Add(
		&schedulingv1.PriorityClass{Name: "high", Value: 1000, PreemptionPolicy: new(v1.PreemptNever)})
	for name, cpu := range map[string]string{"nvidia": "1", "rocm": "2"} {
		err = errors.Join(err, factory.Node().V1().RuntimeClasses().Informer().GetStore().Add(&nodev1.RuntimeClass{
			Name: name, Overhead: &nodev1.Overhead{PodFixed: v1.ResourceList{v1.ResourceCPU: resource.MustParse(cpu)}},
			Scheduling: &nodev1.Scheduling{NodeSelector: map[string]string{"runtime": name}},
		}))
	}
	if err != nil {
		t.Fatal(err)
	}
	return classes
}

// decodePod takes the fields of the spec and of its only container. It applies the defaults.
func decodePod(t *testing.T, spec, container string) *v1.Pod {
	pod := &v1.Pod{}
	text := "{spec: {containers: [{name: main, " + container + "}], " + spec + "}}"
	if err := yaml.UnmarshalStrict([]byte(text), pod); err != nil {
		t.Fatal(err)
	}
	coredefaults.SetObjectDefaults_Pod(pod)
	return pod
}

func setLimit(name v1.ResourceName, amount string) func(*v1.PodSpec) {
	return func(spec *v1.PodSpec) {
		spec.Containers[0].Resources.Limits = v1.ResourceList{name: resource.MustParse(amount)}
	}
}

func TestRederive(t *testing.T) {
	const (
		image          = "image: 'llm:v1'"
		nvidia, amd    = image + ", resources: {limits: {nvidia.com/gpu: 1}}", image + ", resources: {limits: {amd.com/gpu: 1}}"
		smallMemory    = image + ", resources: {limits: {memory: 1Gi}}"
		toleratesGPU   = "{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}"
		toleratesOther = "{key: amd.com/gpu, operator: Exists, effect: NoSchedule}"
	)
	for name, c := range map[string]struct {
		spec, container                 string
		templateRequests                v1.ResourceList
		change                          func(*v1.PodSpec)
		expectedSpec, expectedContainer string
	}{
		"other GPU": {container: nvidia, change: setLimit("amd.com/gpu", "1"), expectedContainer: amd},
		"raised limit": {
			container: smallMemory, change: setLimit(v1.ResourceMemory, "2Gi"),
			expectedContainer: image + ", resources: {limits: {memory: 2Gi}}",
		},
		"explicit request": {
			container: smallMemory, templateRequests: v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi")},
			change:            setLimit(v1.ResourceMemory, "2Gi"),
			expectedContainer: image + ", resources: {limits: {memory: 2Gi}, requests: {memory: 1Gi}}",
		},
		"toleration for the resource": {
			spec: "tolerations: [" + toleratesGPU + "]", container: nvidia, change: setLimit("amd.com/gpu", "1"),
			expectedSpec: "tolerations: [" + toleratesGPU + ", " + toleratesOther + "]", expectedContainer: amd,
		},
		"pull policy": {
			container: image, change: func(spec *v1.PodSpec) { spec.Containers[0].Image = "llm:latest" },
			expectedContainer: "image: 'llm:latest', imagePullPolicy: Always",
		},
		"explicit pull policy": {
			container: image + ", imagePullPolicy: Never", change: func(spec *v1.PodSpec) { spec.Containers[0].Image = "llm:latest" },
			expectedContainer: "image: 'llm:latest', imagePullPolicy: Never",
		},
		"priority": {
			spec: "priority: 0", container: image, change: func(spec *v1.PodSpec) { spec.PriorityClassName = "high" },
			expectedSpec: "priorityClassName: high, priority: 1000, preemptionPolicy: Never", expectedContainer: image,
		},
		"runtime class": {
			spec: "runtimeClassName: nvidia, overhead: {cpu: 1}, nodeSelector: {runtime: nvidia, zone: a}", container: image,
			change:       func(spec *v1.PodSpec) { spec.RuntimeClassName = new("rocm") },
			expectedSpec: "runtimeClassName: rocm, overhead: {cpu: 2}, nodeSelector: {runtime: rocm, zone: a}", expectedContainer: image,
		},
	} {
		t.Run(name, func(t *testing.T) {
			original := decodePod(t, c.spec, c.container)
			changed := original.DeepCopy()
			c.change(&changed.Spec)
			template := &v1.PodSpec{Containers: []v1.Container{{Name: "main", Resources: v1.ResourceRequirements{Requests: c.templateRequests}}}}
			err := errors.Join(newClasses(t).Rederive(original, changed, template), ValidateChange(t.Context(), original, changed))
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(decodePod(t, c.expectedSpec, c.expectedContainer), changed, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("(-expected +got):\n%s", diff)
			}
		})
	}
}

func TestInvalidChangeNamesItsCause(t *testing.T) {
	for expected, change := range map[string]func(*v1.PodSpec){
		"PriorityClass absent was not found": func(spec *v1.PodSpec) { spec.PriorityClassName = "absent" },
		"RuntimeClass absent was not found":  func(spec *v1.PodSpec) { spec.RuntimeClassName = new("absent") },
		"change spec.priorityClassName":      func(spec *v1.PodSpec) { spec.Priority = new(int32(5)) },
		"spec.hostname":                      func(spec *v1.PodSpec) { spec.Hostname = "not a name" },
		"must be an integer":                 setLimit("amd.com/gpu", "0.5"),
	} {
		original := decodePod(t, "priority: 0", "image: llm")
		changed := original.DeepCopy()
		change(&changed.Spec)
		err := errors.Join(newClasses(t).Rederive(original, changed, nil), ValidateChange(t.Context(), original, changed))
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got error %v, expected %q", err, expected)
		}
	}
}
