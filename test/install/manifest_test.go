// Package install tests what users install: the rendered manifest, the chart and the binaries.
package install

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

const (
	manifestFile = "../../manifests/install.yaml"
	name         = sandbox.InstallName
)

func restrict(w *world.World, namespace string) {
	w.T.Helper()
	w.Create(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: namespace, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}})
}

// waitForReplicas waits for the Deployment's pods, which exist only if the API server admitted them.
func waitForReplicas(w *world.World, namespace string) (pods []v1.Pod) {
	w.T.Helper()
	const expectedCount = 2
	w.Eventually(func() error {
		list, err := w.Client.CoreV1().Pods(namespace).List(w.T.Context(), metav1.ListOptions{})
		w.Must(err)
		if pods = list.Items; len(pods) != expectedCount {
			sets, err := w.Client.AppsV1().ReplicaSets(namespace).List(w.T.Context(), metav1.ListOptions{})
			return errors.Join(err, fmt.Errorf("%d pods exist, expected %d: %v", len(pods), expectedCount, sets))
		}
		return nil
	})
	return pods
}

// effectiveConfig starts the scheduler with a pod's arguments and mounted configuration, and has it
// write out what it made of them instead of running.
func effectiveConfig(w *world.World, pod v1.Pod) string {
	w.T.Helper()
	dir, container := w.T.TempDir(), pod.Spec.Containers[0]
	mounted, err := w.Client.CoreV1().ConfigMaps(pod.Namespace).Get(w.T.Context(), pod.Spec.Volumes[0].ConfigMap.Name, metav1.GetOptions{})
	w.Must(err)
	for file, content := range mounted.Data {
		w.Must(os.WriteFile(filepath.Join(dir, file), []byte(content), 0o600))
	}
	asKubelet := strings.NewReplacer(container.VolumeMounts[0].MountPath, dir, "$("+container.Env[0].Name+")", "127.0.0.1")
	written := filepath.Join(dir, "effective.yaml")
	args := []string{"--write-config-to=" + written}
	for _, arg := range container.Args {
		args = append(args, asKubelet.Replace(arg))
	}
	w.Must(scheduleAs(w, pod.Namespace, args...).Wait(w.T.Context()))
	config, err := os.ReadFile(written)
	w.Must(err)
	return string(config)
}

func scheduleAs(w *world.World, namespace string, args ...string) *sandbox.Process {
	w.T.Helper()
	kubeconfig, err := w.KubeconfigFor(w.T.Context(), namespace, name)
	w.Must(err)
	scheduler, err := w.StartScheduler(append(args, "--kubeconfig="+kubeconfig)...)
	w.Must(err)
	return scheduler
}

func wantAll(t *testing.T, text string, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			t.Errorf("%q is missing from:\n%s", fragment, text)
		}
	}
}

func wantGuard(w *world.World) {
	w.T.Helper()
	configuration, err := w.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(w.T.Context(), name, metav1.GetOptions{})
	w.Must(err)
	if len(configuration.Webhooks) == 0 {
		w.T.Fatal("no webhook is registered")
	}
}

func wantNoWebhooks(w *world.World) {
	w.T.Helper()
	validating, err := w.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().List(w.T.Context(), metav1.ListOptions{})
	w.Must(err)
	mutating, err := w.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().List(w.T.Context(), metav1.ListOptions{})
	w.Must(err)
	if len(validating.Items)+len(mutating.Items) > 0 {
		w.T.Errorf("left behind: %v %v", validating.Items, mutating.Items)
	}
}

func TestManifestRunsUnderRestrictedPodSecurity(t *testing.T) {
	t.Parallel()
	w := world.New(t)
	restrict(w, sandbox.InstallNamespace)
	w.Must(w.ApplyFiles(t.Context(), manifestFile))
	pods := waitForReplicas(w, sandbox.InstallNamespace)
	wantAll(t, effectiveConfig(w, pods[0]), "leaderElect: true", "resourceName: gpu-scheduler", "resourceNamespace: kube-system", "schedulerName: gpu-scheduler")

	ordinary := fleet.Pod("unrestricted")
	ordinary.Namespace = sandbox.InstallNamespace
	if err := w.Apply(t.Context(), ordinary); !apierrors.IsForbidden(err) {
		t.Errorf("pod security is not in force: creating an ordinary pod gave %v", err)
	}
}

func TestManifestGrantsEnoughAndNoMore(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 1))
	scheduler := w.Schedule("--leader-elect", w.WithWebhooks())
	w.Leads(scheduler)
	w.Ask("fits", fleet.GPUs(1))
	w.Bound("fits")
	w.Ask("waits", fleet.GPUs(1))
	w.Pending("waits")
	for line := range strings.Lines(scheduler.Log()) {
		if strings.Contains(line, "is forbidden") {
			t.Error(line)
		}
	}

	for _, request := range []authorizationv1.ResourceAttributes{
		{Verb: "create", Resource: "pods"},
		{Verb: "update", Resource: "nodes"},
		{Verb: "list", Resource: "secrets", Namespace: sandbox.InstallNamespace},
		{Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Namespace: sandbox.InstallNamespace, Name: "kube-scheduler"},
		{Verb: "create", Group: "admissionregistration.k8s.io", Resource: "validatingwebhookconfigurations"},
		{Verb: "patch", Group: "admissionregistration.k8s.io", Resource: "mutatingwebhookconfigurations", Name: "another"},
		{Verb: "update", Group: "resource.k8s.io", Resource: "resourceslices"},
	} {
		review, err := w.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: "system:serviceaccount:" + sandbox.InstallNamespace + ":" + name, ResourceAttributes: &request},
		}, metav1.CreateOptions{})
		w.Must(err)
		if review.Status.Allowed {
			t.Errorf("the scheduler may %s %s %s", request.Verb, request.Resource, request.Name)
		}
	}
}

func TestManifestKeepsWebhooksWhenReappliedAndRemovesThemWhenDeleted(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 1))
	w.Must(w.ApplyFiles(t.Context(), manifestFile))
	scheduler := w.Schedule(w.WithWebhooks())
	w.Leads(scheduler)
	// With the scheduler gone, nothing could repair the registration or answer the guard.
	w.Must(scheduler.Kill())
	w.Must(w.ApplyFiles(t.Context(), manifestFile))
	wantGuard(w)

	objects, err := sandbox.ReadYAML(manifestFile)
	w.Must(err)
	w.Must(w.Remove(t.Context(), objects...))
	wantNoWebhooks(w)
	_, err = w.StartStockScheduler()
	w.Must(err)
	w.Create(fleet.Claim("stock", fleet.GPUs(1)), fleet.Pod("stock", fleet.WithClaim("stock"), fleet.WithScheduler(v1.DefaultSchedulerName)))
	w.BoundTo("stock", "node")
}
