// Package faults tests the scheduler beside other writers, and through crashes and failing requests.
package faults

import (
	"cmp"
	"flag"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

var races = flag.Int("races", 1, "how often TestRaceWithStock is run")

var oneGPU = []fleet.Part{fleet.GPUs(1)}

func h100s(nodes int) []fleet.Machine {
	return fleet.Many("node", nodes, func(name string) fleet.Machine { return fleet.H100(name, 8) })
}

// askBoth creates pods for both schedulers at once.
func askBoth(w *world.World, prefix string, pods int) {
	var created atomic.Int32
	w.AskMany(prefix, pods, oneGPU, func(pod *v1.Pod) {
		if created.Add(1)%2 == 0 {
			pod.Spec.SchedulerName = v1.DefaultSchedulerName
		}
	})
}

func startStockScheduler(w *world.World) {
	w.T.Helper()
	stock, err := w.StartStockScheduler()
	w.Must(err)
	w.Must(stock.WaitReady(w.T.Context()))
}

func TestRaceWithStock(t *testing.T) {
	t.Parallel()
	for run := range *races {
		t.Run(fmt.Sprint(run), func(t *testing.T) {
			w := world.New(t, h100s(32)...)
			ours := w.Schedule(w.WithWebhooks())
			startStockScheduler(w)
			w.Leads(ours)
			askBoth(w, "pod", 400)
			w.Settled(256)
			w.Audit()
			checks := w.Metric(ours, "gpusched_guard_duration_seconds_count")
			if checks == 0 {
				t.Fatal("the guard saw none of kube-scheduler's writes")
			}
			t.Logf("the guard checked %.0f writes in %.0f µs each, and refused %.0f", checks,
				1e6*w.Metric(ours, "gpusched_guard_duration_seconds_sum")/checks, w.Metric(ours, "gpusched_guard_denials_total"))
		})
	}
}

// allocateByHand writes an allocation as another scheduler would.
func allocateByHand(w *world.World, name string, result resourceapi.DeviceRequestAllocationResult, dryRun ...string) error {
	claim := fleet.Claim(name, fleet.GPUs(1).Named("gpu"))
	claim.Finalizers = []string{resourceapi.Finalizer}
	w.Create(claim)
	claim = w.Claim(name)
	result.Request, result.Driver = "gpu", cmp.Or(result.Driver, fleet.NVIDIADriver)
	claim.Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{Results: []resourceapi.DeviceRequestAllocationResult{result}}}
	_, err := w.Client.ResourceV1().ResourceClaims(world.Namespace).UpdateStatus(w.T.Context(), claim, metav1.UpdateOptions{DryRun: dryRun})
	return err
}

func device(pool, name string) resourceapi.DeviceRequestAllocationResult {
	return resourceapi.DeviceRequestAllocationResult{Pool: pool, Device: name}
}

func share(memory string) resourceapi.DeviceRequestAllocationResult {
	result := device("shared", "gpu-0")
	result.ShareID = new(uuid.NewUUID())
	result.ConsumedCapacity = map[resourceapi.QualifiedName]resource.Quantity{"memory": resource.MustParse(memory)}
	return result
}

func TestGuard(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("whole", 2), fleet.SharedH100("shared", 1), fleet.MIGH100("mig", 1), fleet.H100("own", 1))
	ours := w.Schedule(w.WithWebhooks())
	w.Leads(ours)
	denials := 0.0
	for i, step := range []struct {
		result resourceapi.DeviceRequestAllocationResult
		dryRun []string
		denial string
	}{
		{result: device("whole", "gpu-0"), dryRun: []string{metav1.DryRunAll}},
		{result: device("whole", "gpu-0")},
		{result: device("whole", "gpu-0"), denial: "gpu-0 is held by another claim"},
		{result: share("50Gi")},
		{result: share("50Gi"), denial: "too little memory left"},
		{result: share("20Gi")},
		{result: device("shared", "gpu-0"), denial: "held by another claim"},
		{result: device("mig", "gpu-0-mig-1g10gb-19-0")},
		{result: device("mig", "gpu-0-mig-4g40gb-5-0"), denial: "counter memory-slice-0"},
		{result: device("mig", "gpu-0-mig-3g40gb-9-4")},
		{result: device("unpublished", "gpu-0")},
		{result: device("unpublished", "gpu-0"), denial: "held by another claim"},
	} {
		err := allocateByHand(w, fmt.Sprint("claim-", i), step.result, step.dryRun...)
		if step.denial == "" {
			w.Must(err)
			continue
		}
		denials++
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), step.denial) {
			t.Fatalf("step %d: got %v, want 403 with %q", i, err, step.denial)
		}
	}
	if got := w.Metric(ours, "gpusched_guard_denials_total"); got != denials {
		t.Errorf("counted %v denials, want %v", got, denials)
	}

	// After a crash, only new allocations from a driver that an opted-in pod uses are rejected.
	w.Create(fleet.Claim("own", fleet.GPUs(1)), fleet.Pod("own", fleet.WithClaim("own"), world.Selecting("own")))
	w.Bound("own")
	w.Must(ours.Kill())
	w.Must(allocateByHand(w, "nic", resourceapi.DeviceRequestAllocationResult{
		Driver: "nic.example.com", Pool: "whole", Device: "nic-0",
	}))
	if err := allocateByHand(w, "late", device("whole", "gpu-1")); err == nil {
		t.Error("an allocation was admitted with no leader to check it")
	}
	held := w.Claim("claim-1")
	held.Status.Allocation = nil
	_, err := w.Client.ResourceV1().ResourceClaims(world.Namespace).UpdateStatus(t.Context(), held, metav1.UpdateOptions{})
	w.Must(err)

	relaxed := w.Schedule(w.WithWebhooks(), "--device-guard=BestEffort")
	w.Leads(relaxed)
	if err := allocateByHand(w, "checked", device("unpublished", "gpu-0")); !apierrors.IsForbidden(err) {
		t.Errorf("with a leader, BestEffort gave %v, want 403", err)
	}
	w.Must(relaxed.Kill())
	w.Must(allocateByHand(w, "unchecked", device("whole", "gpu-1")))
}
