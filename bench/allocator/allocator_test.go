package allocator

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/allocator"
)

type workload struct {
	name    string
	machine fleet.Machine
	claims  []*resourceapi.ResourceClaim
	// held is how many copies of the claims the node has already.
	held int
}

func halfFull() []workload {
	return []workload{
		{"whole", fleet.H100("node", 8), claim(fleet.GPUs(1)), 4},
		{"shared", fleet.SharedH100("node", 8), claim(fleet.MemoryShare("10Gi")), 32},
		{"mig", fleet.MIGH100("node", 8), claim(fleet.MIG("1g.10gb", 1)), 28},
		{"pairs", fleet.H100WithNICs("node"), claim(fleet.GPUNICPairs(4)), 1},
	}
}

// listAlphaWorkloads has one workload for each field that is alpha in Kubernetes 1.37.
func listAlphaWorkloads() []workload {
	return []workload{
		{"list-attributes", fleet.H100WithFabrics("node", 8), claim(fleet.GPUsOnOneFabric(2)), 2},
		{"derived-attributes", fleet.A100WithNICs("node"), claim(fleet.GPUsOnOneDerivedRoot(2)), 2},
		{"compatibility-groups", fleet.UniformMIGH100("node", 8), claim(fleet.MIG("1g.10gb", 1)), 28},
		{"skip-node-operations", fleet.H100("node", 8).WithoutNodeOperations(), claim(fleet.GPUs(1)), 4},
	}
}

// BenchmarkOneNode asks about a half-full node.
func BenchmarkOneNode(b *testing.B) {
	for _, w := range append(halfFull(), listAlphaWorkloads()...) {
		site, held := occupy(b, w.machine, w.claims, w.held)
		b.Run(w.name+"/upstream", func(b *testing.B) { w.allocate(b, w.getUpstream(), held, false) })
		b.Run(w.name+"/remembered", func(b *testing.B) {
			shape, budget := shapeOf(b, allocator.NewCatalog(), w.claims), ample()
			shape.Fit(site, budget)
			b.ReportAllocs()
			for b.Loop() {
				if shape.Fit(site, budget).Verdict != allocator.Fits {
					b.Fatal("does not fit")
				}
			}
		})
		b.Run(w.name+"/new-state", func(b *testing.B) { w.search(b, site, allocator.Fits) })
		b.Run(w.name+"/front", func(b *testing.B) { w.allocate(b, allocator.NewAllocator, held, false) })
		b.Run(w.name+"/upstream-rebuilt", func(b *testing.B) { w.allocate(b, w.getUpstream(), held, true) })
		b.Run(w.name+"/front-rebuilt", func(b *testing.B) { w.allocate(b, allocator.NewAllocator, held, true) })
	}
}

// getUpstream enables the alpha features only for the workloads that use them, since they select another allocator.
func (w workload) getUpstream() front {
	isAlpha := slices.ContainsFunc(listAlphaWorkloads(), func(alpha workload) bool { return alpha.name == w.name })
	return func(
		ctx context.Context, features structured.Features, held structured.AllocatedState, classes structured.DeviceClassLister,
		resourceSlices []*resourceapi.ResourceSlice, expressions *cel.Cache,
	) (structured.Allocator, error) {
		features.ListTypeAttributes, features.DerivedAttributes = isAlpha, isAlpha
		features.CompatibilityGroups, features.OptionalNodeOperations = isAlpha, isAlpha
		return structured.NewAllocator(ctx, features, held, classes, resourceSlices, expressions)
	}
}

// allocate rebuilds the allocator for each call if asked, as kube-scheduler does for each pod.
func (w workload) allocate(b *testing.B, f front, held structured.AllocatedState, rebuild bool) {
	opened := f.open(b, w.machine.Slices, held)
	b.ReportAllocs()
	for b.Loop() {
		if rebuild {
			opened = f.open(b, w.machine.Slices, held)
		}
		mustAllocate(b, opened, w.machine.Node, w.claims)
	}
}

// search overwrites the remembered answer before each Fit, so that the state is as good as new.
func (w workload) search(b *testing.B, site allocator.Site, want allocator.Verdict) {
	catalog := allocator.NewCatalog()
	shape := shapeOf(b, catalog, w.claims)
	question, _ := shape.Question(site, ample())
	budget, unknown := ample(), &allocator.Answer{Verdict: allocator.Undecided}
	b.ReportAllocs()
	for b.Loop() {
		catalog.Remember(question, unknown)
		if got := shape.Fit(site, budget).Verdict; got != want {
			b.Fatalf("verdict %d, want %d", got, want)
		}
	}
	reportSteps(b, budget)
}

// BenchmarkUnmeetable stops upstream after a second, and reports how often it had to.
func BenchmarkUnmeetable(b *testing.B) {
	var nineGPUs, nineShares []fleet.Part
	for i := range 9 {
		nineGPUs = append(nineGPUs, fleet.GPUs(1).Named(fmt.Sprint("gpu-", i)))
		nineShares = append(nineShares, fleet.MemoryShare(fmt.Sprint(41+i, "Gi")).Named(fmt.Sprint("share-", i)))
	}
	mix := claim(fleet.MIG("3g.40gb", 12).Named("large"), fleet.MIG("2g.20gb", 6).Named("medium"), fleet.MIG("1g.10gb", 5))
	for _, w := range []workload{
		{name: "32-of-31", machine: fleet.H100("node", 31), claims: claim(fleet.GPUs(32))},
		{name: "9-requests-on-8", machine: fleet.H100("node", 8), claims: claim(nineGPUs...)},
		{name: "9-large-shares", machine: fleet.SharedH100("node", 8), claims: claim(nineShares...)},
		{name: "17-partitions", machine: fleet.MIGH100("node", 8), claims: claim(fleet.MIG("3g.40gb", 17))},
		{name: "mixed-partitions", machine: fleet.MIGH100("node", 8), claims: mix},
		{name: "5-pairs-on-4", machine: fleet.A100WithNICs("node"), claims: claim(fleet.GPUNICPairs(5))},
	} {
		b.Run(w.name+"/upstream", func(b *testing.B) {
			upstream, timeouts := front(structured.NewAllocator).open(b, w.machine.Slices, structured.AllocatedState{}), 0
			for b.Loop() {
				ctx, cancel := context.WithTimeout(b.Context(), time.Second)
				if results, err := upstream.Allocate(ctx, w.machine.Node, w.claims); ctx.Err() != nil {
					timeouts++
				} else if results != nil || err != nil {
					b.Errorf("not refused: %v", err)
				}
				cancel()
			}
			b.ReportMetric(float64(timeouts)/float64(b.N), "timeouts/op")
		})
		b.Run(w.name+"/new-state", func(b *testing.B) { w.search(b, compile(w.machine), allocator.DoesNotFit) })
	}
}

// BenchmarkNewSelector asks 1,000 idle nodes about an expression that has to be compiled first.
func BenchmarkNewSelector(b *testing.B) {
	machines := fleet.Many("node", 1000, func(name string) fleet.Machine { return fleet.H100(name, 8) })
	var all []*resourceapi.ResourceSlice
	var sites []allocator.Site
	for _, m := range machines {
		all, sites = append(all, m.Slices...), append(sites, compile(m))
	}
	serial := 0
	// Upstream stops at a node's first match, while we screen every device, so a unique attribute is our worst case.
	for _, w := range []struct {
		name, test string
		fits       bool
	}{{"product", "productName !=", true}, {"any-uuid-but-one", "uuid !=", true}, {"one-uuid", "uuid ==", false}} {
		next := func() []*resourceapi.ResourceClaim {
			serial++
			return claim(fleet.GPUs(1).Where(fmt.Sprintf(`device.attributes["gpu.nvidia.com"].%s "%d"`, w.test, serial)))
		}
		b.Run(w.name+"/upstream", func(b *testing.B) {
			upstream := front(structured.NewAllocator).open(b, all, structured.AllocatedState{})
			for b.Loop() {
				claims := next()
				for _, m := range machines {
					if results, err := upstream.Allocate(b.Context(), m.Node, claims); err != nil || (results != nil) != w.fits {
						b.Fatalf("wrong answer on %s: %v", m.Node.Name, err)
					}
				}
			}
		})
		b.Run(w.name+"/ours", func(b *testing.B) {
			catalog, budget := allocator.NewCatalog(), ample()
			for b.Loop() {
				shape := shapeOf(b, catalog, next())
				for i, site := range sites {
					if (shape.Fit(site, budget).Verdict == allocator.Fits) != w.fits {
						b.Fatalf("wrong answer on node %d", i)
					}
				}
			}
			reportSteps(b, budget)
		})
	}
}

// BenchmarkCostlySelector spends nearly all its time inside CEL.
func BenchmarkCostlySelector(b *testing.B) {
	const digits = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"
	expression := fmt.Sprintf(`%[1]s.all(x, %[1]s.all(y, device.attributes["gpu.nvidia.com"].uuid != string(x * y)))`, digits)
	shape, budget, node := shapeOf(b, allocator.NewCatalog(), claim(fleet.GPUs(1).Where(expression))), ample(), 0
	for b.Loop() {
		if node++; shape.Fit(compile(fleet.H100(fmt.Sprint("node-", node), 8)), budget).Verdict != allocator.Fits {
			b.Fatal("does not fit")
		}
	}
	reportSteps(b, budget)
}

// BenchmarkNewPool has no peer: upstream converts a node's slices in every call, which BenchmarkOneNode includes.
func BenchmarkNewPool(b *testing.B) {
	for _, m := range []fleet.Machine{fleet.H100("whole", 8), fleet.SharedH100("shared", 8), fleet.MIGH100("mig", 8)} {
		b.Run(m.Node.Name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				compile(m)
			}
		})
	}
}
