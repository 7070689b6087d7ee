package main

import (
	"fmt"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/internal/fleet"
)

// pools are the demo's kinds of node. examples/README.md describes them.
var pools = []struct {
	name  string
	nodes int
	build func(name string) fleet.Machine
}{
	{"h100", 6, fleet.H100WithNICs},
	{"a100", 4, fleet.A100WithNICs},
	{"mi300", 2, func(name string) fleet.Machine { return fleet.MI300X(name, 8) }},
	{"gb200", 2, fleet.GB200},
	{"mig", 1, func(name string) fleet.Machine { return fleet.MIGH100(name, 2) }},
	{"shared", 1, func(name string) fleet.Machine { return fleet.SharedH100(name, 2) }},
	{"t4", 1, func(name string) fleet.Machine {
		return fleet.DevicePlugin(name, fleet.NVIDIAResource, 4, map[string]string{"nvidia.com/gpu.product": "Tesla-T4"})
	}},
	{"cpu", 1, fleet.CPUOnly},
}

// mixedFleet deals each pool's nodes out to two zones. A pool has one rack in each.
func mixedFleet() []fleet.Machine {
	var machines []fleet.Machine
	for _, pool := range pools {
		for i := range pool.nodes {
			side := []string{"a", "b"}[i%2]
			machines = append(machines, pool.build(fmt.Sprintf("%s-%d", pool.name, i)).WithLabels(map[string]string{
				"pool":               pool.name,
				"rack":               pool.name + "-" + side,
				v1.LabelTopologyZone: "zone-" + side,
			}))
		}
	}
	return machines
}
