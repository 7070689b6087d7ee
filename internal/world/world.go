// Package world is what end-to-end tests are written in: a real control plane, the scheduler, and ways to wait and check.
package world

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
)

// Namespace is where the fixtures put pods and claims.
const Namespace = metav1.NamespaceDefault

const (
	// ServerDirEnv names a directory of Kubernetes servers to test against, instead of go.mod's.
	ServerDirEnv = "GPUSCHED_SERVER_DIR"
	// ServerFlagsEnv holds more flags for the API server, such as an older version's feature gates.
	ServerFlagsEnv = "GPUSCHED_SERVER_FLAGS"
)

// patience is far below the five minutes after which the queue retries a pod that nothing woke.
const patience = 90 * time.Second

// World fails its test at the first error.
type World struct {
	*sandbox.Cluster
	T testing.TB
}

// New starts a cluster with controllers, kubelets, the vendors' classes and the machines, but no scheduler.
func New(t testing.TB, machines ...fleet.Machine) *World {
	t.Helper()
	return NewWith(t, sandbox.Options{Controllers: true, Kubelet: true}, machines...)
}

// NewWith is New with other servers.
func NewWith(t testing.TB, options sandbox.Options, machines ...fleet.Machine) *World {
	t.Helper()
	options.ServerDir = cmp.Or(options.ServerDir, os.Getenv(ServerDirEnv))
	options.APIServerFlags = append(strings.Fields(os.Getenv(ServerFlagsEnv)), options.APIServerFlags...)
	w := &World{Cluster: sandbox.StartForTest(t, options), T: t}
	w.Must(w.AddClasses(t.Context()))
	w.Must(w.AddMachines(t.Context(), machines...))
	return w
}

// Must fails the test if there is an error.
func (w *World) Must(err error) {
	w.T.Helper()
	if err != nil {
		w.T.Fatal(err)
	}
}

// Schedule starts the scheduler, with only the permissions that manifests/install.yaml gives it.
func (w *World) Schedule(args ...string) *sandbox.Process {
	w.T.Helper()
	process, err := w.StartScheduler(append([]string{"--kubeconfig=" + w.SchedulerKubeconfig()}, args...)...)
	w.Must(err)
	return process
}

// SchedulerKubeconfig is the path of a kubeconfig that acts as the installed scheduler.
func (w *World) SchedulerKubeconfig() string {
	w.T.Helper()
	kubeconfig, err := w.InstallSchedulerAccount(w.T.Context())
	w.Must(err)
	return kubeconfig
}

// Create applies objects in order.
func (w *World) Create(objects ...runtime.Object) {
	w.T.Helper()
	w.Must(w.Apply(w.T.Context(), objects...))
}

// Ask creates a pod with a claim of the same name.
func (w *World) Ask(name string, parts ...fleet.Part) {
	w.T.Helper()
	w.Create(fleet.Claim(name, parts...), fleet.Pod(name, fleet.WithClaim(name)))
}

// AskMany creates count pods from one claim template, and returns their names.
func (w *World) AskMany(prefix string, count int, parts []fleet.Part, options ...fleet.PodOption) []string {
	w.T.Helper()
	w.Create(fleet.Template(prefix, parts...))
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%d", prefix, i)
	}
	w.Must(sandbox.InParallel(w.T.Context(), names, func(ctx context.Context, name string) error {
		_, err := w.Client.CoreV1().Pods(Namespace).Create(ctx, fleet.Pod(name, append(slices.Clip(options), fleet.WithTemplate(prefix))...), metav1.CreateOptions{})
		return err
	}))
	return names
}

// Delete removes pods at once.
func (w *World) Delete(names ...string) {
	w.T.Helper()
	w.Must(sandbox.InParallel(w.T.Context(), names, func(ctx context.Context, name string) error {
		return w.Client.CoreV1().Pods(Namespace).Delete(ctx, name, *metav1.NewDeleteOptions(0))
	}))
}

// Pod reads a pod.
func (w *World) Pod(name string) *v1.Pod {
	w.T.Helper()
	pod, err := w.Client.CoreV1().Pods(Namespace).Get(w.T.Context(), name, metav1.GetOptions{})
	w.Must(err)
	return pod
}

// Pods lists the pods that match a label selector.
func (w *World) Pods(selector string) []v1.Pod {
	w.T.Helper()
	list, err := w.Client.CoreV1().Pods(Namespace).List(w.T.Context(), metav1.ListOptions{LabelSelector: selector})
	w.Must(err)
	return list.Items
}

// Claim reads a claim.
func (w *World) Claim(name string) *resourceapi.ResourceClaim {
	w.T.Helper()
	claim, err := w.Client.ResourceV1().ResourceClaims(Namespace).Get(w.T.Context(), name, metav1.GetOptions{})
	w.Must(err)
	return claim
}

// Devices names the devices allocated to a claim.
func (w *World) Devices(claim string) []string {
	w.T.Helper()
	var names []string
	if allocation := w.Claim(claim).Status.Allocation; allocation != nil {
		for _, result := range allocation.Devices.Results {
			names = append(names, result.Device)
		}
	}
	return names
}

// Eventually waits until check returns nil, and otherwise fails with its last error.
func (w *World) Eventually(check func() error) {
	w.T.Helper()
	var last error
	delay := wait.Backoff{Duration: 10 * time.Millisecond, Factor: 1.3, Cap: 500 * time.Millisecond, Steps: 100}.DelayFunc()
	ctx, cancel := context.WithTimeout(w.T.Context(), patience)
	defer cancel()
	if delay.Until(ctx, true, true, func(context.Context) (bool, error) { last = check(); return last == nil, nil }) != nil {
		w.T.Fatalf("still after %s: %v", patience, last)
	}
}

// Refusal returns the scheduler's word on a pod that it has not bound, or nil.
func Refusal(pod *v1.Pod) *v1.PodCondition {
	for i, condition := range pod.Status.Conditions {
		if condition.Type == v1.PodScheduled && condition.Status == v1.ConditionFalse {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// Bound waits for a pod to be bound, and returns its node.
func (w *World) Bound(name string) (node string) {
	w.T.Helper()
	w.Eventually(func() error {
		pod := w.Pod(name)
		if node = pod.Spec.NodeName; node == "" {
			return fmt.Errorf("pod %s is not bound: %v", name, Refusal(pod))
		}
		return nil
	})
	return node
}

// BoundTo waits for a pod to be bound, and checks where.
func (w *World) BoundTo(name, want string) {
	w.T.Helper()
	if got := w.Bound(name); got != want {
		w.T.Fatalf("pod %s is bound to %s, want %s", name, got, want)
	}
}

// Pending waits for a pod to be Unschedulable with a message that has all the fragments.
func (w *World) Pending(name string, fragments ...string) {
	w.T.Helper()
	w.Eventually(func() error {
		pod := w.Pod(name)
		if pod.Spec.NodeName != "" {
			w.T.Fatalf("pod %s is bound to %s, want it pending", name, pod.Spec.NodeName)
		}
		refusal := Refusal(pod)
		if refusal == nil || refusal.Reason != v1.PodReasonUnschedulable ||
			slices.ContainsFunc(fragments, func(f string) bool { return !strings.Contains(refusal.Message, f) }) {
			return fmt.Errorf("pod %s has condition %v, want Unschedulable with %q", name, refusal, fragments)
		}
		return nil
	})
}

// Settled waits until exactly this many pods are bound, and all others have been refused.
func (w *World) Settled(bound int) {
	w.T.Helper()
	w.Eventually(func() error {
		got, untried := 0, 0
		var example *v1.PodCondition
		for _, pod := range w.Pods("") {
			if pod.Spec.NodeName != "" {
				got++
			} else if example = Refusal(&pod); example == nil {
				untried++
			}
		}
		if got != bound || untried > 0 {
			return fmt.Errorf("%d pods are bound, want %d; %d are untried; one is refused with %v", got, bound, untried, example)
		}
		return nil
	})
}

// Audit checks from API objects alone that every allocation is valid, that nothing is overdrawn, and that nothing stays leaked.
func (w *World) Audit() {
	w.T.Helper()
	w.audit(audit.State.Allocations)
}

// AuditHoldings is Audit for a test that has changed devices or nodes under their claims.
func (w *World) AuditHoldings() {
	w.T.Helper()
	w.audit(func(audit.State) error { return nil })
}

func (w *World) audit(more func(audit.State) error) {
	w.T.Helper()
	w.Eventually(func() error {
		state, err := audit.List(w.T.Context(), w.Client)
		if err != nil {
			return err
		}
		w.Must(state.Overdraft())
		return errors.Join(state.Leaks(), state.Stranded(), more(state))
	})
}
