package kubectl

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/kubectl"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

// The corpus states each outcome too, so that a mistake in a manifest cannot make both sides agree on nothing.
func TestFitPredictsTheControlPlane(t *testing.T) {
	t.Parallel()
	const gates = "--feature-gates=GenericWorkload=true"
	w := world.NewWith(t, sandbox.Options{
		Controllers:    true,
		APIServerFlags: []string{gates, "--runtime-config=scheduling.k8s.io/v1beta1=true", "--enable-admission-plugins=ExtendedResourceToleration"},
		ControllerManagerFlags: []string{
			gates, "--controllers=resourcequota-controller,persistentvolume-binder-controller,ephemeral-volume-controller", "--pvclaimbinder-sync-period=1s",
		},
	})
	crds, err := filepath.Glob("../../manifests/crds/*.yaml")
	w.Must(err)
	w.Must(w.ApplyFiles(t.Context(), crds...))
	w.Leads(w.Schedule())
	corpus, err := txtar.ParseFile("testdata/corpus.txtar")
	w.Must(err)
	for _, file := range corpus.Files {
		name, expected, _ := strings.Cut(file.Name, ": ")
		t.Run(name, func(t *testing.T) {
			w := &world.World{Cluster: w.Cluster, T: t}
			createCorpusNode(w, name)
			manifest := expandManifest(name, string(file.Data))
			result := kubectl.Run(t, manifest, "fit", "-f", "-", "-o", "json", "--kubeconfig", w.Kubeconfig)
			applyErr := applyInOrder(w, name, manifest)
			if expected == "invalid" {
				if expectOutput(t, result, 1, "the API server would reject it"); !apierrors.IsInvalid(applyErr) {
					t.Errorf("the API server answered %v", applyErr)
				}
				return
			}
			w.Must(applyErr)
			var fitting struct{ Workloads []struct{ Fit, Replicas int } }
			if err := json.Unmarshal([]byte(result.Out), &fitting); err != nil {
				t.Fatalf("%v: %+v", err, result)
			}
			predicted := fitting.Workloads[0]
			if fmt.Sprint(predicted.Fit) != expected || (result.Status == 0) != (predicted.Fit == predicted.Replicas) {
				t.Fatalf("expected %s replicas to fit: %+v", expected, result)
			}
			w.Eventually(func() error { return checkFinalCount(w, name, predicted.Fit, predicted.Replicas) })
		})
	}
}

func createCorpusNode(w *world.World, name string) {
	machine := fleet.DevicePlugin(name, fleet.NVIDIAResource, 8, nil)
	if strings.Contains(name, "dra") {
		machine = fleet.H100(name, 8)
	}
	if strings.Contains(name, "tainted") {
		machine.Node.Spec.Taints = []v1.Taint{{Key: string(fleet.NVIDIAResource), Effect: v1.TaintEffectNoSchedule}}
	}
	machine.Node.Status.Allocatable[v1.ResourceCPU] = resource.MustParse("64")
	w.Create(machine.Node, &v1.Namespace{Name: name})
	for _, slice := range machine.Slices {
		w.Create(slice)
	}
}

func expandManifest(name, text string) string {
	return os.Expand(text, func(variable string) string {
		if count, isContainer := strings.CutPrefix(variable, "GPU"); isContainer {
			return "{name: main, image: work, resources: {limits: {nvidia.com/gpu: " + count + "}}}"
		}
		return map[string]string{
			"NAME": name, "META": "metadata: {name: work, namespace: " + name + "}",
			"SPEC":     "schedulerName: gpu-scheduler, nodeSelector: {kubernetes.io/hostname: " + name + "}",
			"SELECTOR": "selector: {matchLabels: {app: work}}, template: {metadata: {labels: {app: work}}",
		}[variable]
	})
}

// applyInOrder waits for each quota to take effect before it applies the next object.
func applyInOrder(w *world.World, namespace, manifest string) error {
	for document := range strings.SplitSeq(manifest, "---\n") {
		if err := w.ApplyYAML(w.T.Context(), []byte(document)); err != nil {
			return err
		}
		w.Eventually(func() error {
			quotas, err := w.Client.CoreV1().ResourceQuotas(namespace).List(w.T.Context(), metav1.ListOptions{})
			if w.Must(err); slices.ContainsFunc(quotas.Items, func(quota v1.ResourceQuota) bool { return len(quota.Status.Used) == 0 }) {
				return errors.New("a quota has no status")
			}
			return nil
		})
	}
	return nil
}

// checkFinalCount fails unless boundCount pods are bound, and some component has rejected a further replica.
func checkFinalCount(w *world.World, namespace string, boundCount, replicaCount int) error {
	pods, err := w.Client.CoreV1().Pods(namespace).List(w.T.Context(), metav1.ListOptions{})
	w.Must(err)
	pending := slices.DeleteFunc(slices.Clone(pods.Items), func(pod v1.Pod) bool { return pod.Spec.NodeName != "" })
	if got := len(pods.Items) - len(pending); got != boundCount {
		return fmt.Errorf("%d pods are bound, and fit predicted %d", got, boundCount)
	}
	events, err := w.Client.CoreV1().Events(namespace).List(w.T.Context(), metav1.ListOptions{FieldSelector: "type=Warning"})
	w.Must(err)
	isRejection := func(event v1.Event) bool {
		isAboutPending := slices.ContainsFunc(pending, func(pod v1.Pod) bool { return pod.UID == event.InvolvedObject.UID })
		return event.Reason == "FailedCreate" || isAboutPending
	}
	if boundCount < replicaCount && !slices.ContainsFunc(events.Items, isRejection) {
		return errors.New("no replica has been rejected yet")
	}
	return nil
}
