package main

import (
	"cmp"
	"slices"

	"gpusched.io/gpusched/internal/fleet"
)

// scenario is a fleet and a queue that fits on it, wherever each pod is put.
type scenario struct {
	name        string
	nodes, pods int
	machine     func(name string) fleet.Machine
	// busyGPUs is how many whole GPUs a running pod already holds on each node, repeating.
	busyGPUs []int
	// needs is the claim of each queued pod, repeating.
	needs []fleet.Part
	// spread is nil for a queue under no policy.
	spread *spreading
	// probed says that single requests are timed once the queue is bound.
	probed bool
	variation
	isVaried bool
}

// resized takes zero for the scenario's own size. A smaller fleet gets no more pods than fit.
func (s scenario) resized(nodes, pods int) scenario {
	s.nodes = cmp.Or(nodes, s.nodes)
	s.pods = cmp.Or(pods, min(s.pods, max(int(cmp.Or(s.podsPerNode, 4)*float64(s.nodes)), 1)))
	return s
}

var oneGPU = []fleet.Part{fleet.GPUs(1)}

var largeFleet = scenario{name: "5000-nodes", nodes: 5000, pods: 2000, machine: eightGPUs(fleet.H100), needs: oneGPU}

var halfBusy = []int{0, 1, 2, 3, 4, 4, 5, 6, 7, 8}

var scenarios = append([]scenario{
	{name: "half-full", nodes: 1000, pods: 2000, machine: eightGPUs(fleet.H100), needs: oneGPU, busyGPUs: halfBusy},
	{
		// The queue takes this fleet from 74% to 99%.
		name: "nearly-full", nodes: 1000, pods: 2000, machine: eightGPUs(fleet.H100), needs: oneGPU,
		busyGPUs: []int{8, 0, 8, 2, 8, 4, 8, 6, 8, 7}, variation: variation{podsPerNode: 2},
	},
	{
		name: "shared", nodes: 1000, pods: 2000, machine: eightGPUs(fleet.SharedH100),
		needs: []fleet.Part{fleet.MemoryShare("10Gi"), fleet.MemoryShare("20Gi"), fleet.MemoryShare("40Gi")},
	},
	largeFleet,
	{
		name: "mig", nodes: 1000, pods: 2000, machine: eightGPUs(fleet.MIGH100),
		needs: []fleet.Part{fleet.MIG("1g.10gb", 1), fleet.MIG("2g.20gb", 1), fleet.MIG("3g.40gb", 1)},
	},
	{name: "gpu-nic-pairs", nodes: 1000, pods: 2000, machine: fleet.H100WithNICs, needs: []fleet.Part{fleet.GPUNICPairs(4)}, variation: variation{podsPerNode: 2}},
	{name: "latency", nodes: 1000, pods: 1, machine: eightGPUs(fleet.H100), needs: oneGPU, busyGPUs: halfBusy, probed: true},
}, spreadScenarios(largeFleet)...)

var allScenarios = slices.Concat(scenarios, wideScenarios, listDeploymentScenarios())

func namesOf(list []scenario) (names []string) {
	for _, s := range list {
		names = append(names, s.name)
	}
	return names
}

func eightGPUs(machine func(name string, gpus int) fleet.Machine) func(string) fleet.Machine {
	return func(name string) fleet.Machine { return machine(name, 8) }
}
