package faults

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

// newServiceEnvironment has the installed objects but no EndpointSlice, as with Argo CD, and OpenShift's admission rules.
func newServiceEnvironment(t *testing.T, machines ...fleet.Machine) *world.World {
	flags := []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"}
	w := world.NewWith(t, sandbox.Options{Controllers: true, Kubelet: true, APIServerFlags: flags}, machines...)
	w.SchedulerKubeconfig()
	api := w.Client.DiscoveryV1().EndpointSlices(sandbox.InstallNamespace)
	w.Must(api.Delete(t.Context(), sandbox.InstallName, metav1.DeleteOptions{}))
	w.Must(w.ApplyFiles(t.Context(), "testdata/endpointslice-policies.yaml"))
	return w
}

func startBehindService(w *world.World, args ...string) *sandbox.Process {
	return w.Schedule(append(args, w.NewServiceFlags()...)...)
}

func createStockPod(w *world.World, name string) {
	w.Create(fleet.Claim(name, fleet.GPUs(1)), fleet.Pod(name, fleet.WithClaim(name), withStockScheduler))
}

// waitForHealth waits until a health endpoint fails with message, or succeeds if that is empty.
func waitForHealth(w *world.World, scheduler *sandbox.Process, path, message string) {
	w.T.Helper()
	w.Eventually(func() error {
		_, err := scheduler.Get(w.T.Context(), path)
		if (err == nil) != (message == "") || err != nil && !strings.Contains(err.Error(), message) {
			return fmt.Errorf("%s gave %s, want %q", path, fmt.Sprint(err), message)
		}
		return nil
	})
}

func waitForUnreachableEvent(w *world.World, objectName string) {
	w.T.Helper()
	options := metav1.ListOptions{FieldSelector: "reason=WebhooksUnreachable,involvedObject.name=" + objectName}
	w.Eventually(func() error {
		events, err := w.Client.CoreV1().Events(metav1.NamespaceDefault).List(w.T.Context(), options)
		if err == nil && len(events.Items) == 0 {
			return fmt.Errorf("%s has no event WebhooksUnreachable", objectName)
		}
		return err
	})
}

func TestGuardBehindService(t *testing.T) {
	t.Parallel()
	w := newServiceEnvironment(t, fleet.H100("node", 1))
	w.Ask("ours", fleet.GPUs(1))
	for range 2 {
		scheduler := startBehindService(w)
		w.Leads(scheduler)
		w.Bound("ours")
		expectDenial(w, allocateByHand(w, "theirs", device("node", "gpu-0")), "is held by another claim")
		w.Must(scheduler.Kill())
	}
	ctx, name, api := t.Context(), sandbox.InstallName, w.Client.AdmissionregistrationV1()
	slice, err := w.Client.DiscoveryV1().EndpointSlices(sandbox.InstallNamespace).Get(ctx, name, metav1.GetOptions{})
	w.Must(err)
	if owners := slice.OwnerReferences; len(owners) != 1 || owners[0].Kind != "Service" {
		t.Errorf("the EndpointSlice has owners %v, want the Service", owners)
	}
	validating, err := api.ValidatingWebhookConfigurations().Get(ctx, name, metav1.GetOptions{})
	w.Must(err)
	mutating, err := api.MutatingWebhookConfigurations().Get(ctx, name, metav1.GetOptions{})
	w.Must(err)
	for _, metadata := range []metav1.ObjectMeta{validating.ObjectMeta, mutating.ObjectMeta} {
		if metadata.Labels["admissions.enforcer/disabled"] != "true" ||
			len(metadata.OwnerReferences) != 1 || metadata.OwnerReferences[0].Name != sandbox.InstallNamespace {
			t.Errorf("got labels %v and owners %v", metadata.Labels, metadata.OwnerReferences)
		}
	}
}

// Both schedulers allocate throughout: unreachable from the start, reachable, blocked under a leader, and reachable.
func TestFirewall(t *testing.T) {
	t.Parallel()
	w := newServiceEnvironment(t, append(h100s(8), newPluginNode("plugin", 1))...)
	auditHistory := recordHistory(w)
	startStockScheduler(w)
	w.Must(w.SetWebhooksBlocked(true))
	ours := startBehindService(w)
	for round, prefix := range []string{"never-reached", "blocked"} {
		askBoth(w, prefix, 16)
		waitForHealth(w, ours, "/healthz", "does not reach the webhooks")
		createStockPod(w, prefix+"-stock")
		w.Bound(prefix + "-stock")
		w.Ask(prefix+"-ours", fleet.GPUs(1))
		w.Pending(prefix+"-ours", "does not reach the device guard")
		waitForUnreachableEvent(w, sandbox.InstallName)
		waitForHealth(w, ours, "/readyz", "")
		waitForHealth(w, ours, "/livez", "")
		if got := w.Metric(ours, "gpusched_webhooks_reachable"); got != 0 {
			t.Errorf("gpusched_webhooks_reachable is %v, want 0", got)
		}
		if round == 0 {
			w.Create(fleet.Pod("plugin", withGPUs(1)))
			w.BoundTo("plugin", "plugin")
			waitForUnreachableEvent(w, "plugin")
		}

		w.Must(w.SetWebhooksBlocked(false))
		askBoth(w, prefix+"-recovery", 8)
		w.Settled(1 + 26*(round+1))
		waitForHealth(w, ours, "/healthz", "")
		if got := w.Metric(ours, "gpusched_webhooks_reachable"); got != 1 {
			t.Errorf("gpusched_webhooks_reachable is %v, want 1", got)
		}
		w.Must(w.SetWebhooksBlocked(true))
	}
	auditHistory()
}

// A crashed leader's guard is removed by a successor that may not write the EndpointSlice.
func TestEndpointSliceIsForbidden(t *testing.T) {
	t.Parallel()
	w := newServiceEnvironment(t, fleet.H100("node", 3))
	startStockScheduler(w)
	crashed := startBehindService(w)
	w.Ask("before", fleet.GPUs(1))
	w.Bound("before")
	w.Must(crashed.Kill())
	proxy := w.Proxy(w.SchedulerKubeconfig())
	divert(proxy, func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/endpointslices") }, 1<<30, forbidden)
	successor := startBehindService(w, proxy.Flag, "--device-guard=BestEffort")
	createStockPod(w, "stock")
	w.Bound("stock")
	waitForHealth(w, successor, "/healthz", "EndpointSlice kube-system/gpu-scheduler")
	w.Ask("best-effort", fleet.GPUs(1))
	w.Bound("best-effort")
	waitForUnreachableEvent(w, "best-effort")
}

func TestCrashBeforeAnyPodHasOptedIn(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 1))
	ours := w.Schedule(w.WithWebhooks())
	w.Leads(ours)
	w.Must(ours.Kill())
	w.Must(allocateByHand(w, "theirs", device("node", "gpu-0")))
}

// Each leader gets SIGTERM while both schedulers allocate.
func TestStopDuringRaceWithStock(t *testing.T) {
	t.Parallel()
	const roundCount, podsPerRound = 3, 80
	w := newServiceEnvironment(t, h100s(32)...)
	auditHistory := recordHistory(w)
	startStockScheduler(w)
	for round := range roundCount {
		ours, prefix := startBehindService(w), fmt.Sprint("round-", round)
		w.Leads(ours)
		askBoth(w, prefix, podsPerRound)
		w.Eventually(func() error {
			if w.Metric(ours, "gpusched_allocator_duration_seconds_count", "step", "reserve") == 0 {
				return fmt.Errorf("the leader has reserved no pod")
			}
			return nil
		})
		w.Must(ours.Stop())
		createStockPod(w, prefix+"-stock")
		w.Bound(prefix + "-stock")
	}
	startBehindService(w)
	w.Settled(roundCount * (podsPerRound + 1))
	w.Audit()
	auditHistory()
}

func TestWebhooksAtURLAreRemovedOnExit(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 2))
	ours := w.Schedule(w.WithWebhooks(), "--leader-elect")
	w.Ask("ours", fleet.GPUs(1))
	w.Bound("ours")
	w.Must(ours.Stop())
	api := w.Client.AdmissionregistrationV1()
	validating, err := api.ValidatingWebhookConfigurations().Get(t.Context(), sandbox.InstallName, metav1.GetOptions{})
	w.Must(err)
	mutating, err := api.MutatingWebhookConfigurations().Get(t.Context(), sandbox.InstallName, metav1.GetOptions{})
	w.Must(err)
	if len(validating.Webhooks)+len(mutating.Webhooks) > 0 {
		t.Errorf("webhooks remain: %v, %v", validating.Webhooks, mutating.Webhooks)
	}
}

// The replica that may not list a kind also removes the guard of the leader that crashed before it.
func TestForbiddenKindFailsReadiness(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 3))
	w.Must(w.ApplyFiles(t.Context(), "../../manifests/crds/gpusched.io_spreadpolicies.yaml"))
	crashed := w.Schedule(w.WithWebhooks())
	w.Ask("before", fleet.GPUs(1))
	w.Bound("before")
	w.Must(crashed.Kill())
	roles := w.Client.RbacV1().ClusterRoles()
	role, err := roles.Get(t.Context(), sandbox.InstallName, metav1.GetOptions{})
	w.Must(err)
	rules := role.Rules
	role.Rules = slices.DeleteFunc(slices.Clone(rules), func(rule rbacv1.PolicyRule) bool {
		return slices.Contains(rule.Resources, "spreadpolicies")
	})
	role, err = roles.Update(t.Context(), role, metav1.UpdateOptions{})
	w.Must(err)

	ours := w.Schedule(w.WithWebhooks())
	waitForHealth(w, ours, "/readyz", "spreadpolicies.gpusched.io")
	waitForHealth(w, ours, "/livez", "")
	w.Eventually(func() error { return allocateByHand(w, "theirs", device("node", "gpu-2")) })
	role.Rules = rules
	_, err = roles.Update(t.Context(), role, metav1.UpdateOptions{})
	w.Must(err)
	w.Ask("after", fleet.GPUs(1))
	w.Bound("after")
	waitForHealth(w, ours, "/readyz", "")
}

// A timeout shows the guard's URL to the caller. That URL must open no other webhook, and must stop working.
func TestExposedSecretIsReplaced(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 2))
	ours := w.Schedule(w.WithWebhooks())
	w.Ask("ours", fleet.GPUs(1))
	w.Bound("ours")
	exposed := findWebhook(w, "required-device-guard").ClientConfig
	secret := (*exposed.URL)[strings.LastIndex(*exposed.URL, "/"):]
	w.Must(ours.Pause())
	err := allocateByHand(w, "theirs", device("node", "gpu-1"))
	w.Must(ours.Resume())
	if !apierrors.IsInternalError(err) || !strings.Contains(err.Error(), secret) {
		t.Fatalf("got %v, want a timeout that quotes the URL", err)
	}
	client, err := rest.HTTPClientFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: exposed.CABundle}})
	w.Must(err)
	expectNotFound := func(url string) error {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, nil)
		w.Must(err)
		response, err := client.Do(request)
		w.Must(err)
		if w.Must(response.Body.Close()); response.StatusCode != http.StatusNotFound {
			return fmt.Errorf("%s gave status %d, want 404", url, response.StatusCode)
		}
		return nil
	}
	w.Must(expectNotFound(strings.Replace(*exposed.URL, "/device-guard/", "/overriders/", 1)))
	w.Eventually(func() error { return expectNotFound(*exposed.URL) })
	expectDenial(w, allocateByHand(w, "held", device("node", w.Devices("ours")[0])), "is held by another claim")
}

// A failed registration delays this scheduler's writes, but must not remove the guard from under them.
func TestBriefRegistrationFailureKeepsTheGuard(t *testing.T) {
	t.Parallel()
	w := newServiceEnvironment(t, fleet.H100("node", 1), newPluginNode("plugin", 1))
	proxy := w.Proxy(w.SchedulerKubeconfig())
	ours := startBehindService(w, proxy.Flag)
	w.Ask("claim", fleet.GPUs(1))
	w.Bound("claim")
	configurations := w.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	before, err := configurations.Get(t.Context(), sandbox.InstallName, metav1.GetOptions{})
	w.Must(err)
	changes, err := configurations.Watch(t.Context(), metav1.SingleObject(before.ObjectMeta))
	w.Must(err)
	defer changes.Stop()
	divert(proxy, func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/endpointslices") }, 2, forbidden)
	// This pod extends the registration.
	w.Create(fleet.Pod("plugin", withGPUs(1), world.Selecting("plugin")))
	w.Bound("plugin")
	w.Must(ours.WaitForLog(t.Context(), "delaying allocations"))
	after := (<-changes.ResultChan()).Object.(*registrationv1.ValidatingWebhookConfiguration)
	if len(after.Webhooks) < len(before.Webhooks) {
		t.Errorf("the next change left webhooks %v", after.Webhooks)
	}
}
