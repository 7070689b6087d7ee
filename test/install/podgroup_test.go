//go:build install

package install

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

const (
	podGroupCRDName = "podgroups.scheduling.x-k8s.io"
	// foreignCRD represents another project's definition, with a different schema.
	foreignCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podgroups.scheduling.x-k8s.io}
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`
	podGroupManifest = `
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: training}
spec: {minMember: 2}
`
)

var (
	crdResource = schema.GroupVersionResource{
		Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
	}
	podGroupResource = schema.GroupVersionResource{
		Group: "scheduling.x-k8s.io", Version: "v1alpha1", Resource: "podgroups",
	}
)

func getPodGroupCRD(w *world.World) *unstructured.Unstructured {
	w.T.Helper()
	crd, err := w.Dynamic.Resource(crdResource).Get(w.T.Context(), podGroupCRDName, metav1.GetOptions{})
	w.Must(err)
	return crd
}

// expectCRDUnchanged creates a PodGroup and runs Helm commands, none of which may change it or its CRD.
func expectCRDUnchanged(w *world.World, commands ...[]string) {
	w.T.Helper()
	w.Eventually(func() error { return w.ApplyYAML(w.T.Context(), []byte(podGroupManifest)) })
	expected := getPodGroupCRD(w)
	for _, command := range commands {
		runHelm(w, command...)
		actual := getPodGroupCRD(w)
		diff := cmp.Diff(expected.Object["spec"], actual.Object["spec"]) +
			cmp.Diff(expected.GetAnnotations(), actual.GetAnnotations())
		if diff != "" || actual.GetDeletionTimestamp() != nil {
			w.T.Fatalf("helm %v changed or deleted the CRD (-expected +actual):\n%s", command, diff)
		}
		_, err := w.Dynamic.Resource(podGroupResource).Namespace(world.Namespace).
			Get(w.T.Context(), "training", metav1.GetOptions{})
		w.Must(err)
	}
}

func TestHelmPodGroupCRD(t *testing.T) {
	t.Parallel()
	install := []string{"install", "gpusched", chart, "--create-namespace"}
	upgrade := []string{"upgrade", "gpusched", chart, "--reset-values"}
	rollback := []string{"rollback", "gpusched", "1"}
	uninstall := []string{"uninstall", "gpusched"}
	for testName, test := range map[string]func(*world.World){
		"auto preserves a foreign CRD": func(w *world.World) {
			w.Must(w.ApplyYAML(w.T.Context(), []byte(foreignCRD)))
			expectCRDUnchanged(w, install, upgrade, rollback, uninstall)
		},
		"auto creates the CRD and keeps it": func(w *world.World) {
			installChart(w)
			expectCRDUnchanged(w, upgrade, rollback, uninstall, install)
		},
		"auto preserves a foreign CRD that replaced ours": func(w *world.World) {
			installChart(w)
			objects, err := sandbox.DecodeYAML([]byte(foreignCRD))
			w.Must(err)
			replacement := objects[0].(*unstructured.Unstructured)
			w.Eventually(func() error {
				replacement.SetResourceVersion(getPodGroupCRD(w).GetResourceVersion())
				_, err := w.Dynamic.Resource(crdResource).Update(w.T.Context(), replacement, metav1.UpdateOptions{})
				return err
			})
			expectCRDUnchanged(w, upgrade, rollback, uninstall)
		},
		"true creates the CRD and keeps it": func(w *world.World) {
			installChart(w, "--set=podGroupCRD=true")
			expectCRDUnchanged(w, upgrade, rollback, uninstall)
		},
		"true adopts an existing CRD only on request": func(w *world.World) {
			installChart(w)
			adopt := []string{"upgrade", "gpusched", chart, "--set=podGroupCRD=true"}
			printed, err := helm(w.T, append(adopt, "--kubeconfig="+w.Kubeconfig, "--namespace="+namespace)...).
				CombinedOutput()
			if err == nil || !strings.Contains(string(printed), "cannot be imported") {
				w.T.Fatalf("expected an ownership error, got %v:\n%s", err, printed)
			}
			runHelm(w, append(adopt, "--take-ownership")...)
			expectCRDUnchanged(w, rollback, uninstall)
		},
		"false creates no CRD until an upgrade to auto": func(w *world.World) {
			installChart(w, "--set=podGroupCRD=false")
			_, err := w.Dynamic.Resource(crdResource).Get(w.T.Context(), podGroupCRDName, metav1.GetOptions{})
			if !apierrors.IsNotFound(err) {
				w.T.Fatalf("getting the CRD returned %v, expected NotFound", err)
			}
			runHelm(w, upgrade...)
			expectCRDUnchanged(w, rollback)
		},
	} {
		t.Run(testName, func(t *testing.T) { test(world.NewWith(t, sandbox.Options{})) })
	}
}

// Argo CD renders a chart with this command, in which every lookup is empty.
func TestHelmTemplateRendersPodGroupCRDOnlyOnRequest(t *testing.T) {
	t.Parallel()
	for setting, expectedCount := range map[string]int{"auto": 0, "false": 0, "true": 1} {
		rendered := output(t, helm(t, "template", chart, "--include-crds", "--set=podGroupCRD="+setting))
		if count := strings.Count(rendered, "name: "+podGroupCRDName); count != expectedCount {
			t.Errorf("podGroupCRD=%s renders the CRD %d times, expected %d", setting, count, expectedCount)
		}
		// Argo CD deletes a hook before it creates it again.
		if strings.Contains(rendered, "helm.sh/hook") {
			t.Errorf("podGroupCRD=%s renders a hook", setting)
		}
	}
}
