//go:build soak

package faults

import (
	"context"
	"flag"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

var soakPods = flag.Int("pods", 50000, "the number of pods that TestSoak creates and deletes")

const (
	soakNodes = 60
	// The pods of a round fill the fleet, apart from the oversized ones, which never fit.
	fittingPodsPerRound, oversizedPodsPerRound = 8 * soakNodes, 20
	podsPerRound                               = fittingPodsPerRound + oversizedPodsPerRound
	// minWarmUpPods fills the allocator's caches. The sets of recent pod UIDs are small, and take 16,384 pods.
	minWarmUpPods = 1500
	maxHeapGrowth = 1.15
)

// Rounds of pods come and go, each pod with a selector of its own. The live heap must stay flat after the warm-up.
func TestSoak(t *testing.T) {
	warmUpPods := max(*soakPods*2/5, minWarmUpPods)
	if *soakPods < 2*minWarmUpPods {
		t.Fatalf("-pods is %d, and must be at least %d", *soakPods, 2*minWarmUpPods)
	}
	// Nothing here needs a pod to be Running, so no kubelet writes its status.
	w := world.NewWith(t, sandbox.Options{Controllers: true}, h100s(soakNodes)...)
	scheduler := w.Schedule(w.WithWebhooks())
	w.Leads(scheduler)
	var warmPeak, laterPeak float64
	for start, podCount := time.Now(), 0; podCount < *soakPods; {
		runSoakRound(w, podCount)
		podCount += podsPerRound
		heap := liveHeap(w, scheduler)
		rate := float64(podCount) / time.Since(start).Seconds()
		t.Logf("%d pods at %.0f pods/s: live heap %.1f MiB", podCount, rate, heap/(1<<20))
		if podCount <= warmUpPods {
			warmPeak = max(warmPeak, heap)
		} else {
			laterPeak = max(laterPeak, heap)
		}
	}
	if laterPeak > maxHeapGrowth*warmPeak {
		t.Errorf("the live heap peaked at %.0f bytes after the warm-up, and at %.0f during it", laterPeak, warmPeak)
	}
}

// runSoakRound creates the pods from firstSerial on, waits for the scheduler, and deletes them with their claims.
func runSoakRound(w *world.World, firstSerial int) {
	pods, claims := w.Client.CoreV1().Pods(world.Namespace), w.Client.ResourceV1().ResourceClaims(world.Namespace)
	serials, names := make([]int, podsPerRound), make([]string, podsPerRound)
	for i := range serials {
		serials[i], names[i] = firstSerial+i, fmt.Sprint("pod-", firstSerial+i)
	}
	w.Must(sandbox.InParallel(w.T.Context(), serials, func(ctx context.Context, serial int) error {
		name, request := names[serial-firstSerial], fleet.GPUs(1)
		if serial-firstSerial < oversizedPodsPerRound {
			request = fleet.GPUs(9)
		}
		request = request.Where(fmt.Sprintf("device.attributes[%q].type != %q", fleet.NVIDIADriver, name))
		if _, err := claims.Create(ctx, fleet.Claim(name, request), metav1.CreateOptions{}); err != nil {
			return err
		}
		_, err := pods.Create(ctx, fleet.Pod(name, fleet.WithClaim(name)), metav1.CreateOptions{})
		return err
	}))
	w.Settled(fittingPodsPerRound)
	w.Delete(names...)
	w.Must(claims.DeleteCollection(w.T.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	// A claim goes only after its devices are freed.
	w.Eventually(func() error {
		remaining, err := claims.List(w.T.Context(), metav1.ListOptions{Limit: 1})
		if err == nil && len(remaining.Items) > 0 {
			return fmt.Errorf("claim %s still exists", remaining.Items[0].Name)
		}
		return err
	})
}

func liveHeap(w *world.World, scheduler *sandbox.Process) float64 {
	_, err := scheduler.Get(w.T.Context(), "/debug/pprof/heap?gc=1")
	w.Must(err)
	return w.Metric(scheduler, "go_gc_heap_live_bytes")
}
