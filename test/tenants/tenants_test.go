// Package tenants tests that costly pods and claims hold up neither other pods nor the device guard.
package tenants

import (
	"context"
	"flag"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/kubectl"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

var backlogSize = flag.Int("pods", 3, "the number of costly pods that are queued ahead of each ordinary pod")

const otherNamespace = "other-tenant"

// With -pods 100 -v, the log gives the delay behind each input, in the same namespace and in another.
func TestOrdinaryPodBindsBehindCostlyPods(t *testing.T) {
	t.Parallel()
	w := world.NewWith(t, sandbox.Options{Controllers: true}, newMachines()...)
	// The scheduler is paused for longer than a lease lasts.
	scheduler := w.Schedule(w.WithWebhooks(), "--leader-elect=false")
	w.Leads(scheduler)
	w.Ask("first", fleet.GPUs(1))
	heldNode := w.Bound("first")
	w.Create(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: otherNamespace}})
	baseline := input{name: "ordinary", newClaims: func(int) [][]fleet.Part { return [][]fleet.Part{{fleet.GPUs(9)}} }}
	for _, in := range append([]input{baseline}, inputs...) {
		t.Run(in.name, func(t *testing.T) {
			w := &world.World{Cluster: w.Cluster, T: t}
			// Creating a pod calls the scheduler's webhook, so only the gates are removed while it is paused.
			names, ordinary := createBacklog(w, in), "behind-"+in.name
			for _, namespace := range []string{world.Namespace, otherNamespace} {
				claim, pod := fleet.Claim(ordinary, fleet.GPUs(1)), fleet.Pod(ordinary, fleet.WithClaim(ordinary), addGate)
				claim.Namespace, pod.Namespace = namespace, namespace
				w.Create(claim, pod)
			}
			w.Must(scheduler.Pause())
			removeGates(w, world.Namespace, names...)
			removeGates(w, world.Namespace, ordinary)
			removeGates(w, otherNamespace, ordinary)
			resumeAndWaitForBindings(w, scheduler, ordinary)

			expectGuardDenial(w, "rival-"+in.name, heldNode, w.Devices("first")[0])
			_, err := scheduler.Get(t.Context(), "/livez")
			w.Must(err)
			if in.message != "" {
				w.Pending(names[0], in.message)
			}
			if in.name == "many-tolerations" && w.Metric(scheduler, "gpusched_pending_pods", "reason", "limit") == 0 {
				t.Error("gpusched_pending_pods does not count the pods that are beyond a limit")
			}
			w.Delete(names...)
		})
	}
	w.Audit()
}

func addGate(pod *v1.Pod) {
	pod.Spec.SchedulingGates = []v1.PodSchedulingGate{{Name: "example.com/test"}}
}

func removeGates(w *world.World, namespace string, names ...string) {
	patch := []byte(`{"spec": {"schedulingGates": null}}`)
	w.Must(sandbox.InParallel(w.T.Context(), names, func(ctx context.Context, name string) error {
		_, err := w.Client.CoreV1().Pods(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	}))
}

// createBacklog creates gated pods, and returns their names.
func createBacklog(w *world.World, in input) (names []string) {
	var pods []*v1.Pod
	var claims []*resourceapi.ResourceClaim
	for serial := 0; serial == 0 || serial < *backlogSize && !in.isSingle; serial++ {
		pod, podClaims := in.newObjects(serial)
		addGate(pod)
		names, pods, claims = append(names, pod.Name), append(pods, pod), append(claims, podClaims...)
	}
	w.Must(sandbox.InParallel(w.T.Context(), claims, func(ctx context.Context, claim *resourceapi.ResourceClaim) error {
		_, err := w.Client.ResourceV1().ResourceClaims(world.Namespace).Create(ctx, claim, metav1.CreateOptions{})
		return err
	}))
	w.Must(sandbox.InParallel(w.T.Context(), pods, func(ctx context.Context, pod *v1.Pod) error {
		_, err := w.Client.CoreV1().Pods(world.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		return err
	}))
	return names
}

// resumeAndWaitForBindings waits for the pod of that name in both namespaces.
func resumeAndWaitForBindings(w *world.World, scheduler *sandbox.Process, name string) {
	options := metav1.ListOptions{FieldSelector: "spec.nodeName!=,metadata.name=" + name}
	watch, err := w.Client.CoreV1().Pods(metav1.NamespaceAll).Watch(w.T.Context(), options)
	w.Must(err)
	defer watch.Stop()
	start, timeout, delays := time.Now(), time.After(time.Minute), map[string]time.Duration{}
	w.Must(scheduler.Resume())
	for len(delays) < 2 {
		select {
		case event := <-watch.ResultChan():
			pod, isPod := event.Object.(*v1.Pod)
			if !isPod {
				w.T.Fatalf("the watch on pod %s ended with %v", name, event.Object)
			}
			delays[pod.Namespace] = time.Since(start).Round(time.Millisecond)
		case <-timeout:
			w.T.Fatalf("after a minute, pod %s is bound only in %v", name, delays)
		}
	}
	// Usage is zero where the system does not report it.
	usage, _ := scheduler.Usage()
	w.T.Logf("delay by namespace: %v; the scheduler's peak RSS is %d MiB", delays, usage.PeakRSS>>20)
}

// expectGuardDenial allocates a held device as another scheduler would.
// The error must be the guard's own, not a timeout.
func expectGuardDenial(w *world.World, name, pool, device string) {
	claim := fleet.Claim(name, fleet.GPUs(1))
	claim.Finalizers = []string{resourceapi.Finalizer}
	w.Create(claim)
	claim = w.Claim(name)
	claim.Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{
		Results: []resourceapi.DeviceRequestAllocationResult{
			{Request: "gpu", Driver: fleet.NVIDIADriver, Pool: pool, Device: device},
		},
	}}
	claims := w.Client.ResourceV1().ResourceClaims(world.Namespace)
	if _, err := claims.UpdateStatus(w.T.Context(), claim, metav1.UpdateOptions{}); err == nil ||
		!strings.Contains(err.Error(), "is held by another claim") {
		w.T.Errorf("got %v, want the guard's denial", err)
	}
	claim = w.Claim(name)
	claim.Finalizers = nil
	_, err := claims.Update(w.T.Context(), claim, metav1.UpdateOptions{})
	w.Must(err)
}

func TestCostlySelectorThatMatchesIsBound(t *testing.T) {
	t.Parallel()
	w := world.NewWith(t, sandbox.Options{Controllers: true}, fleet.H100("a", 8), fleet.H100("b", 8))
	w.Schedule()
	// Sixteen evaluations of this cost more than one attempt may spend.
	w.Ask("costly", fleet.GPUs(8).Where("!"+nestLoops(4, attributes+".uuid == ''")))
	w.Bound("costly")
	w.Audit()
}

func TestSimulateEndsOnEveryInput(t *testing.T) {
	t.Parallel()
	objects := []runtime.Object{fleet.Claim("ordinary", fleet.GPUs(1)), fleet.Pod("ordinary", fleet.WithClaim("ordinary"))}
	for _, class := range fleet.Classes() {
		objects = append(objects, class)
	}
	machine := fleet.H100("node", 1)
	objects = append(objects, machine.Node, machine.Slices[0])
	messages := map[string]string{}
	for _, in := range inputs {
		pod, claims := in.newObjects(0)
		objects, messages[pod.Name] = append(objects, pod), in.message
		for _, claim := range claims {
			objects = append(objects, claim)
		}
	}
	placements, _ := kubectl.Simulate(t, kubectl.Encode(t, objects...), "-")
	if len(placements) != len(inputs)+1 {
		t.Fatalf("got %d pods, want %d", len(placements), len(inputs)+1)
	}
	for _, got := range placements {
		if (got.Node != "") != (got.Name == "ordinary") || !strings.Contains(got.Reason, messages[got.Name]) {
			t.Errorf("pod %s: got node %q and reason %.300q, want %q", got.Name, got.Node, got.Reason, messages[got.Name])
		}
	}
}
