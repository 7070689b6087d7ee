package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/audit/recorder"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

var withStockScheduler = fleet.WithScheduler(v1.DefaultSchedulerName)

func withGPUs(count int) fleet.PodOption { return fleet.WithResource(fleet.NVIDIAResource, count) }

func withPriorityClass(name string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Spec.PriorityClassName = name }
}

func newPluginNode(name string, gpuCount int) fleet.Machine {
	return fleet.DevicePlugin(name, fleet.NVIDIAResource, gpuCount, nil)
}

func createPriorityClasses(w *world.World) {
	w.Create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "high"}, Value: 10},
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "highest"}, Value: 20})
}

// recordHistory returns a function that fails the test if a GPU was allocated twice at any revision so far.
func recordHistory(w *world.World) (auditHistory func()) {
	r, err := recorder.Start(w.T.Context(), w.EtcdURL())
	w.Must(err)
	return func() {
		w.T.Helper()
		w.Must(r.Sync(w.T.Context()))
		history := audit.History{Changes: r.Changes()}
		w.Must(history.CheckEveryRevision(audit.State.Overdraft))
		w.Must(history.CheckEveryRevision(audit.State.CheckNodeResources))
	}
}

// findWebhook returns nil unless the validating configuration has an entry of that name.
func findWebhook(w *world.World, name string) *registrationv1.ValidatingWebhook {
	w.T.Helper()
	api := w.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	configuration, err := api.Get(w.T.Context(), sandbox.InstallName, metav1.GetOptions{})
	w.Must(err)
	for _, webhook := range configuration.Webhooks {
		if webhook.Name == name+".gpusched.io" {
			return &webhook
		}
	}
	return nil
}

// bindByHand creates a pod of a scheduler that does not run, and binds it.
func bindByHand(w *world.World, name, node string, dryRun []string, options ...fleet.PodOption) error {
	w.Create(fleet.Pod(name, append(options, fleet.WithScheduler("other"))...))
	binding := &v1.Binding{ObjectMeta: metav1.ObjectMeta{Name: name}, Target: v1.ObjectReference{Name: node}}
	return w.Client.CoreV1().Pods(world.Namespace).Bind(w.T.Context(), binding, metav1.CreateOptions{DryRun: dryRun})
}

func expectDenial(w *world.World, err error, message string) {
	w.T.Helper()
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), message) {
		w.T.Errorf("got %v, want 403 with %q", err, message)
	}
}

func TestBindingGuard(t *testing.T) {
	t.Parallel()
	w := world.New(t, newPluginNode("plugin", 4), newPluginNode("nominated", 2), fleet.H100("dra", 1))
	createPriorityClasses(w)
	ours := w.Schedule(w.WithWebhooks())
	w.Ask("claim", fleet.GPUs(1))
	w.Bound("claim")
	if findWebhook(w, "binding-guard") != nil {
		t.Error("Bindings are checked before an opted-in pod has requested a device-plugin GPU")
	}
	w.Create(fleet.Pod("ours", withGPUs(2), world.Selecting("plugin")))
	w.Bound("ours")
	if webhook := findWebhook(w, "binding-guard"); webhook == nil || *webhook.TimeoutSeconds != 1 {
		t.Fatalf("got %v, want a webhook with a timeout of 1 s", webhook)
	}

	w.Must(bindByHand(w, "dry-run", "plugin", []string{metav1.DryRunAll}, withGPUs(2)))
	expectDenial(w, bindByHand(w, "too-large", "plugin", nil, withGPUs(3)), "node plugin has 2")
	w.Must(bindByHand(w, "fits", "plugin", nil, withGPUs(2)))
	expectDenial(w, bindByHand(w, "late", "plugin", nil, withGPUs(1)), "node plugin has 0")
	legacy := &v1.Binding{ObjectMeta: metav1.ObjectMeta{Name: "late"}, Target: v1.ObjectReference{Name: "plugin"}}
	expectDenial(w, w.Client.CoreV1().RESTClient().Post().Namespace(world.Namespace).Resource("bindings").
		Body(legacy).Do(t.Context()).Error(), "node plugin has 0")
	w.Must(bindByHand(w, "no-gpu", "plugin", nil, fleet.WithResource(v1.ResourceCPU, 10_000)))

	// The preemptor's nomination covers the GPU that the first victim has freed.
	defer w.Kubelet.HoldTermination(world.Namespace, "slow-victim")()
	w.Must(bindByHand(w, "slow-victim", "nominated", nil, withGPUs(1)))
	w.Create(fleet.Pod("preemptor", withGPUs(2), withPriorityClass("high"), world.Selecting("nominated")))
	w.Pending("preemptor", "nominated")
	expectDenial(w, bindByHand(w, "equal", "nominated", nil, withGPUs(1), withPriorityClass("high")), "are kept for")
	w.Must(bindByHand(w, "higher", "nominated", nil, withGPUs(1), withPriorityClass("highest")))

	w.Must(ours.Kill())
	w.Must(bindByHand(w, "after-crash", "plugin", nil, withGPUs(1)))
}

// In each round both schedulers have a pending pod when the node's only GPU is freed.
func TestFreedPluginGPUGoesToOnePod(t *testing.T) {
	t.Parallel()
	const roundCount = 10
	w := world.New(t)
	auditHistory := recordHistory(w)
	w.Leads(w.Schedule(w.WithWebhooks()))
	startStockScheduler(w)
	for round := range roundCount {
		node := fmt.Sprint("node-", round)
		w.Must(w.AddMachines(t.Context(), newPluginNode(node, 1)))
		w.Create(fleet.Pod(node+"-holder", withGPUs(1), world.Selecting(node)))
		w.Bound(node + "-holder")
		w.Create(fleet.Pod(node+"-ours", withGPUs(1), world.Selecting(node)),
			fleet.Pod(node+"-stock", withGPUs(1), world.Selecting(node), withStockScheduler))
		w.Pending(node + "-ours")
		w.Pending(node + "-stock")
		w.Delete(node + "-holder")
		w.Eventually(func() error {
			if w.Pod(node+"-ours").Spec.NodeName == "" && w.Pod(node+"-stock").Spec.NodeName == "" {
				return fmt.Errorf("no pod is bound to %s", node)
			}
			return nil
		})
	}
	w.Settled(roundCount)
	auditHistory()
}

func newDeployment(name string, replicaCount int32, options ...fleet.PodOption) *appsv1.Deployment {
	labels := map[string]string{"app": name}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: world.Namespace, Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicaCount, Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: fleet.Pod(name, options...).Spec},
		},
	}
}

func waitForReplicas(w *world.World, expectedCount int, matches func(v1.Pod) bool) {
	const selector = "app=web"
	w.T.Helper()
	w.Eventually(func() error {
		pods := slices.DeleteFunc(w.Pods(selector), func(pod v1.Pod) bool { return !matches(pod) })
		if len(pods) != expectedCount {
			return fmt.Errorf("%d pods with %s match, want %d", len(pods), selector, expectedCount)
		}
		return nil
	})
}

func isOnNode(name string) func(v1.Pod) bool {
	return func(pod v1.Pod) bool { return pod.Spec.NodeName == name }
}

func withPreferredNode(name string) fleet.PodOption {
	requirement := v1.NodeSelectorRequirement{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{name}}
	term := v1.PreferredSchedulingTerm{Weight: 100}
	term.Preference.MatchExpressions = []v1.NodeSelectorRequirement{requirement}
	return func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{term},
		}}
	}
}

// An 8-GPU pod preempts a Deployment of kube-scheduler, one of whose pods is slow to terminate.
// The replacements prefer the same node. With -v, the log gives the time that they take to find the other one.
func TestPreemptionOfStockDeployment(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		newNode         func(string, int) fleet.Machine
		oneGPU, allGPUs fleet.PodOption
		hasOtherNode    bool
	}{
		"plugin":            {newPluginNode, withGPUs(1), withGPUs(8), false},
		"plugin,other-node": {newPluginNode, withGPUs(1), withGPUs(8), true},
		"claims,other-node": {fleet.H100, fleet.WithTemplate("one"), fleet.WithTemplate("all"), true},
	} {
		t.Run(name, func(t *testing.T) {
			w := world.New(t, c.newNode("node", 8))
			auditHistory := recordHistory(w)
			createPriorityClasses(w)
			ours := w.Schedule(w.WithWebhooks())
			startStockScheduler(w)
			w.Create(fleet.Template("one", fleet.GPUs(1)), fleet.Template("all", fleet.GPUs(8)),
				newDeployment("web", 8, c.oneGPU, withStockScheduler, withPreferredNode("node")))
			waitForReplicas(w, 8, isOnNode("node"))
			release := w.Kubelet.HoldTermination(world.Namespace, w.Pods("app=web")[0].Name)
			w.Create(fleet.Pod("preemptor", c.allGPUs, withPriorityClass("high"), world.Selecting("node")))
			waitForReplicas(w, 1, isOnNode("node"))
			waitForReplicas(w, 8, func(pod v1.Pod) bool { return world.Refusal(&pod) != nil })
			w.Eventually(func() error {
				if w.Metric(ours, "gpusched_guard_denials_total") == 0 {
					return fmt.Errorf("kube-scheduler has not tried the nominated GPUs")
				}
				return nil
			})
			if c.hasOtherNode {
				start := time.Now()
				w.Must(w.AddMachines(t.Context(), c.newNode("other", 8)))
				waitForReplicas(w, 8, isOnNode("other"))
				t.Logf("the replacements were bound %s after the other node was added", time.Since(start))
			}
			release()
			w.Bound("preemptor")
			if got := w.Metric(ours, "gpusched_evictions_total"); got != 8 {
				t.Errorf("got %v evictions, want 8", got)
			}
			auditHistory()
		})
	}
}
