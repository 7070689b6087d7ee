// Package kubectl measures the plugin's commands on a fleet with eight pods a node.
package kubectl

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/overview"
	"gpusched.io/gpusched/pkg/render"
	"gpusched.io/gpusched/pkg/snapshot"
	"gpusched.io/gpusched/pkg/whatif"
)

var nodes = flag.Int("nodes", 100, "the size of the fleet")

const podsPerNode = 8

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	debug.SetGCPercent(snapshot.GCPercent)
	m.Run()
}

// BenchmarkSimulate fills an empty fleet. The time includes building the scheduler.
func BenchmarkSimulate(b *testing.B) {
	slots := *nodes * podsPerNode
	for _, c := range []struct {
		name string
		pods int
		// kinds is how many different amounts of memory the pods ask for.
		kinds int
	}{{"alike", slots, 1}, {"all-different", slots, slots}, {"half-pending", 2 * slots, 1}, {"half-pending-all-different", 2 * slots, 2 * slots}} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				b.StopTimer()
				saved := emptyFleet(c.pods, c.kinds)
				b.StartTimer()
				simulation, err := whatif.Simulate(b.Context(), saved, whatif.Options{})
				if err != nil {
					b.Fatal(err)
				} else if last := simulation.Pods[slots-1]; last.Node == "" {
					b.Fatal(last.Reason)
				}
			}
			b.ReportMetric(float64(b.N*c.pods)/b.Elapsed().Seconds(), "pods/s")
		})
	}
}

func emptyFleet(pods, kinds int) *snapshot.Snapshot {
	saved := snapshot.New(fleet.Classes()[0], fleet.Template("one", fleet.GPUs(1)))
	for _, m := range fleet.Many("node", *nodes, machine) {
		saved.Add(m.Node, m.Slices[0])
	}
	for i := range pods {
		pod := fleet.Pod(fmt.Sprint("pod-", i), fleet.WithTemplate("one"))
		pod.Spec.Containers[0].Resources.Requests[v1.ResourceMemory] = *resource.NewQuantity(1<<30+int64(i%kinds)<<12, resource.BinarySI)
		saved.Add(pod)
	}
	return saved
}

// BenchmarkCommands reports what each command adds to the time in which it fetches its objects from a real API server.
func BenchmarkCommands(b *testing.B) {
	w := busyFleet(b)
	w.Create(fleet.Template("one", fleet.GPUs(1)), fleet.Template("four", fleet.GPUs(4)), fleet.Pod("pending", fleet.WithTemplate("four")))
	measure := func(name string, kinds []*snapshot.Kind, answer func(context.Context, *snapshot.Snapshot) error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			var fetching, answering time.Duration
			for b.Loop() {
				runtime.GC()
				began := time.Now()
				saved, err := snapshot.Fetch(b.Context(), w.Config, "", kinds...)
				fetched := time.Now()
				if err == nil {
					err = answer(b.Context(), saved)
				}
				if err != nil {
					b.Fatal(err)
				}
				fetching, answering = fetching+fetched.Sub(began), answering+time.Since(fetched)
			}
			b.ReportMetric(fetching.Seconds()/float64(b.N), "s-fetching")
			b.ReportMetric(100*answering.Seconds()/fetching.Seconds(), "%-added")
		})
	}
	measure("nodes", snapshot.Usage, func(_ context.Context, saved *snapshot.Snapshot) error {
		listing, err := overview.New(saved, inventory.Settings{}).Nodes(overview.Filter{})
		return errors.Join(err, render.Nodes(io.Discard, listing, render.Style{}))
	})
	measure("workloads", snapshot.Workloads, func(_ context.Context, saved *snapshot.Snapshot) error {
		listing, err := overview.New(saved, inventory.Settings{}).Workloads(overview.Filter{})
		return errors.Join(err, render.Workloads(io.Discard, listing, render.Style{}))
	})
	measure("explain", snapshot.Scheduling, func(ctx context.Context, saved *snapshot.Snapshot) error {
		_, err := whatif.Explain(ctx, saved, types.NamespacedName{Namespace: world.Namespace, Name: "pending"}, whatif.Options{})
		return err
	})
	measure("fit", snapshot.Scheduling, func(ctx context.Context, saved *snapshot.Snapshot) error {
		_, err := whatif.Fit(ctx, saved, snapshot.New(fleet.Pod("more", fleet.WithTemplate("one"))), new(16), whatif.Options{})
		return err
	})
	measure("snapshot", snapshot.Scheduling, func(_ context.Context, saved *snapshot.Snapshot) error {
		saved.Redact()
		return render.ObjectsAsJSON(io.Discard, saved.Objects())
	})
}
