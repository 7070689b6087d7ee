package spread

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	dynamicclient "k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/spread"
)

var admissionCases = testCases{
	"derived fields":         testDerivedFields,
	"invalid result":         testInvalidResult,
	"every filter":           testEveryFilterAtAdmission,
	"copied annotation":      testCopiedAnnotation,
	"other webhooks":         testOtherWebhooks,
	"opted in later":         testOptedInByLaterWebhook,
	"excluded later":         testTargetExcludedByLaterWebhook,
	"permission to override": testPermissionToOverride,
}

func testDerivedFields(t *testing.T, w *world.World) {
	s := newScene(t, w, "derived")
	s.addNode("a", 0, func(name string) fleet.Machine { return fleet.DevicePlugin(name, fleet.NVIDIAResource, 8, nil) })
	s.addNode("b", 0, func(name string) fleet.Machine { return fleet.DevicePlugin(name, "amd.com/gpu", 8, nil) })
	// The pods must not preempt those of other cases.
	s.Create(&schedulingv1.PriorityClass{Name: s.name, Value: 1000, PreemptionPolicy: new(v1.PreemptNever)})
	s.policy(equalTargets + withOverriders + `
      plaintext:
      - {operator: replace, path: /spec/containers/0/resources/limits, value: {amd.com/gpu: 1}}
      - {operator: add, path: /spec/priorityClassName, value: $}`)
	s.deployWithPluginGPUs(4)
	running, _ := s.expect(2, 2, 0, 0)
	for _, pod := range running {
		_, requestsNVIDIA := pod.Spec.Containers[0].Resources.Requests[fleet.NVIDIAResource]
		if isOverridden := poolOf(pod) == "b"; requestsNVIDIA == isOverridden || (*pod.Spec.Priority == 1000) != isOverridden {
			t.Errorf("the pod in pool %s has priority %d and resources %v", poolOf(pod), *pod.Spec.Priority, pod.Spec.Containers[0].Resources)
		}
	}
}

func testInvalidResult(t *testing.T, w *world.World) {
	s := newScene(t, w, "invalid", 8, 8)
	s.policy(equalTargets + withOverriders + "\n      plaintext: [{operator: add, path: /spec/hostname, value: not a name}]")
	s.deploy(2)
	s.status(s.name, "the validation error", func(p *v1alpha1.SpreadPolicy) bool {
		return slices.ContainsFunc(p.Status.Conditions, func(c metav1.Condition) bool {
			return c.Reason == "RejectedCreations" && strings.Contains(c.Message, "target b: spec.hostname")
		})
	})
	s.expect(0, 0, 0, 0)
}

// Bare pods are never replaced, so the first choice must be right. Each of them needs a node to itself.
func testEveryFilterAtAdmission(t *testing.T, w *world.World) {
	s := newScene(t, w, "ports", 24, 16)
	s.policy(retagged)
	withHostPort := func(pod *v1.Pod) {
		pod.Spec.Containers[0].Ports = []v1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	}
	s.Create(fleet.Pod("port-holder", withHostPort, world.Selecting("b-ports-8")))
	s.Bound("port-holder")
	for i := range 4 {
		s.Create(s.pod(fmt.Sprint("-", i), withHostPort))
	}
	s.expect(3, 1, 0, 0)
}

func testCopiedAnnotation(t *testing.T, w *world.World) {
	s := newScene(t, w, "copied", 8, 8)
	s.policy(equalTargets + rocmSuffix)
	template := s.template(func(pod *v1.Pod) { pod.Spec.Affinity = requireLabel(v1.LabelHostname, v1.NodeSelectorOpExists) })
	template.Annotations = map[string]string{
		spread.TargetAnnotation: "copied/b", spread.RevertAnnotation: `{"spec": {"containers": [{"name": "main", "image": "stale"}]}}`,
	}
	s.Create(&appsv1.Deployment{Name: s.name, Spec: appsv1.DeploymentSpec{Replicas: new(int32(4)), Selector: s.selector(), Template: template}})
	running, _ := s.expect(2, 2, 0, 0)
	expectOverriddenOnce(t, running)
}

// expectOverriddenOnce is for the rocmSuffix overrider.
func expectOverriddenOnce(t *testing.T, pods []v1.Pod) {
	t.Helper()
	for _, pod := range pods {
		for _, container := range pod.Spec.Containers {
			expected := ":v1"
			if poolOf(pod) == "b" && container.Name == "main" {
				expected += "-rocm"
			}
			if !strings.HasSuffix(container.Image, expected) {
				t.Errorf("container %s of pod %s in pool %s has image %s", container.Name, pod.Name, poolOf(pod), container.Image)
			}
		}
	}
}

// addWebhook registers a mutating webhook for the scene's pods. The API server calls configurations in order of name.
func (s *scene) addWebhook(namePrefix string, mutate func(*v1.Pod)) {
	name := namePrefix + "-" + s.name
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var pod v1.Pod
		s.Must(json.NewDecoder(r.Body).Decode(&review))
		s.Must(json.Unmarshal(review.Request.Object.Raw, &pod))
		mutate(&pod)
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, name, "called")
		mutated, err := json.Marshal(&pod)
		s.Must(err)
		operations, err := jsonpatch.CreatePatch(review.Request.Object.Raw, mutated)
		s.Must(err)
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch)}
		review.Response.Patch, err = json.Marshal(operations)
		s.Must(err)
		s.Must(json.NewEncoder(w).Encode(review))
	}))
	s.T.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	s.Create(&registrationv1.MutatingWebhookConfiguration{Name: name, Webhooks: []registrationv1.MutatingWebhook{{
		Name: "test.example.com", ClientConfig: registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: authority},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.Create},
			APIGroups:  []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"},
		}},
		ObjectSelector: s.selector(), SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
	}}})
	s.Eventually(func() error {
		pod, err := s.createPod(s.pod(""), metav1.DryRunAll)
		if err == nil && pod.Annotations[name] == "" {
			return fmt.Errorf("webhook %s is not called yet", name)
		}
		return err
	})
}

func testOtherWebhooks(t *testing.T, w *world.World) {
	s := newScene(t, w, "sidecars", 8, 8)
	s.policy(equalTargets + rocmSuffix + `
      argsOverrider:
      - {containerName: main, operator: add, value: [--rocm]}
      - {containerName: late, operator: add, value: [--rocm]}
      plaintext: [{operator: add, path: /spec/containers/0/workingDir, value: /rocm}]`)
	s.addWebhook("dapr", func(pod *v1.Pod) {
		pod.Spec.Containers = slices.Insert(pod.Spec.Containers, 0, v1.Container{Name: "early", Image: "early:v1"})
	})
	s.addWebhook("istio", func(pod *v1.Pod) {
		pod.Spec.Containers[1].Image = "mirror.example/" + pod.Spec.Containers[1].Image
		pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{Name: "late", Image: "late:v1"})
	})
	s.deploy(4)
	running, _ := s.expect(2, 2, 0, 0)
	expectOverriddenOnce(t, running)
	for _, pod := range running {
		early, main, late := pod.Spec.Containers[0], pod.Spec.Containers[1], pod.Spec.Containers[2]
		expected := map[string]string{"a": "[] [] []  true", "b": "[] [--rocm] [--rocm] /rocm true"}[poolOf(pod)]
		got := fmt.Sprintf("%s %s %s %s %t", early.Args, main.Args, late.Args, main.WorkingDir, strings.HasPrefix(main.Image, "mirror.example/"))
		if got != expected {
			t.Errorf("the pod in pool %s has %q, expected %q", poolOf(pod), got, expected)
		}
	}
}

func testOptedInByLaterWebhook(t *testing.T, w *world.World) {
	s := newScene(t, w, "late", 8, 8)
	s.policy(equalTargets + rocmSuffix)
	s.addWebhook("policy-engine", func(pod *v1.Pod) { pod.Spec.SchedulerName = fleet.SchedulerName })
	s.Eventually(func() error {
		pod, err := s.createPod(s.pod("", fleet.WithScheduler(v1.DefaultSchedulerName)), metav1.DryRunAll)
		if err == nil && pod.Annotations[spread.TargetAnnotation] == "" {
			return fmt.Errorf("the pod is not pinned, and has annotations %v", pod.Annotations)
		}
		return err
	})
	s.deploy(4, fleet.WithScheduler(v1.DefaultSchedulerName))
	running, _ := s.expect(2, 2, 0, 0)
	expectOverriddenOnce(t, running)
}

func testTargetExcludedByLaterWebhook(t *testing.T, w *world.World) {
	s := newScene(t, w, "narrowed", 8, 8)
	s.policy(equalTargets + rocmSuffix + strict)
	s.addWebhook("policy-engine", func(pod *v1.Pod) { pod.Spec.NodeSelector = map[string]string{s.name: "a"} })
	for i := range 2 {
		s.Create(s.pod(fmt.Sprint("-", i)))
	}
	running, _ := s.expect(2, 0, 0, 0)
	expectOverriddenOnce(t, running)
}

func testPermissionToOverride(t *testing.T, w *world.World) {
	s := newScene(t, w, "permission")
	grant := func(group, resource string) {
		s.Create(&rbacv1.Role{Name: s.name + resource, Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{"create", "patch"},
		}}}, &rbacv1.RoleBinding{
			Name: s.name + resource, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "author"}},
			RoleRef: rbacv1.RoleRef{Kind: "Role", Name: s.name + resource},
		})
	}
	config := rest.CopyConfig(s.Config)
	config.Impersonate.UserName = "author"
	client, err := dynamicclient.NewForConfig(config)
	s.Must(err)
	policies := client.Resource(v1alpha1.SpreadPolicies).Namespace(world.Namespace)
	encode := func(spec string) []byte {
		text, err := yaml.YAMLToJSON(s.formatPolicy(s.name, spec))
		s.Must(err)
		return text
	}
	create := func(spec string, dryRun ...string) error {
		policy := &unstructured.Unstructured{}
		s.Must(policy.UnmarshalJSON(encode(spec)))
		_, err := policies.Create(t.Context(), policy, metav1.CreateOptions{DryRun: dryRun})
		return err
	}
	addOverriders := func() error {
		_, err := policies.Patch(t.Context(), s.name, types.MergePatchType, encode(retagged), metav1.PatchOptions{})
		return err
	}
	expectDenial := func(err error) error {
		if err == nil || !strings.Contains(err.Error(), "may create pods") {
			return fmt.Errorf("writing overriders gave error %w", err)
		}
		return nil
	}
	grant(v1alpha1.GroupName, "spreadpolicies")
	s.Eventually(func() error { return expectDenial(create(retagged, metav1.DryRunAll)) })
	s.Must(create(equalTargets))
	s.Must(expectDenial(addOverriders()))
	grant(v1.GroupName, "pods")
	s.Eventually(addOverriders)
}
