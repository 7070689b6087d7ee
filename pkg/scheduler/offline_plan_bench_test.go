package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/placement"
)

const benchmarkNodeCount, benchmarkMemberCount = 5000, 512

// newBenchmarkFixture has three zones of half-full nodes, and a bound local volume for each member.
func newBenchmarkFixture(b *testing.B) *plannerFixture {
	var objects []runtime.Object
	for i := range benchmarkNodeCount {
		node := newGPUNode(fmt.Sprint("node-", i), 8, fmt.Sprint(3*i/benchmarkNodeCount))
		objects = append(objects, node)
		for j := range 4 {
			objects = append(objects, newGPUPod(fmt.Sprint("bound-", i, "-", j), 1, 0, fleet.OnNode(node.Name),
				fleet.WithRole("other")))
		}
	}
	for i := range benchmarkMemberCount {
		name := fmt.Sprint("member-", i)
		volume := fleet.NewVolume(name, "disk", v1.LabelHostname, fmt.Sprint("node-", 9*i))
		objects = append(objects, volume, fleet.NewVolumeClaim(name, "disk", name))
	}
	return newPlannerFixture(b, objects, nil)
}

func newBenchmarkMembers(gpuCount int, options []fleet.PodOption) (pods []*v1.Pod) {
	for i := range benchmarkMemberCount {
		pods = append(pods, newGPUPod(fmt.Sprint("member-", i), gpuCount, preemptorPriority,
			append(options, fleet.WithRole("w"))...))
	}
	return pods
}

var benchmarkConstraints = map[string][]fleet.PodOption{
	"none":               nil,
	"anti-affinity":      {fleet.WithRequiredAntiAffinity("w", v1.LabelHostname)},
	"self-affinity":      {fleet.WithRequiredAffinity("w", v1.LabelTopologyZone)},
	"zone-spread":        {fleet.WithTopologySpread("w", v1.LabelTopologyZone, v1.DoNotSchedule)},
	"node-spread":        {fleet.WithTopologySpread("w", v1.LabelHostname, v1.DoNotSchedule)},
	"soft-anti-affinity": {fleet.WithPreferredAntiAffinity("w", v1.LabelHostname)},
	"soft-zone-spread":   {fleet.WithTopologySpread("w", v1.LabelTopologyZone, v1.ScheduleAnyway)},
	"local-volumes":      {func(pod *v1.Pod) { fleet.WithVolumeClaim(pod.Name)(pod) }},
	"cpu-requests": {func(pod *v1.Pod) {
		millicores := strings.Replace(pod.Name, "member-", "1", 1)
		pod.Spec.Containers[0].Resources.Requests[v1.ResourceCPU] = resource.MustParse(millicores + "m")
	}},
	"node-selectors": {func(pod *v1.Pod) {
		pod.Spec.NodeSelector = map[string]string{v1.LabelHostname: strings.Replace(pod.Name, "member", "node", 1)}
	}},
}

// BenchmarkPlanGang measures one plan without its time limit, on free GPUs and with a victim for each member.
func BenchmarkPlanGang(b *testing.B) {
	f := newBenchmarkFixture(b)
	for _, name := range slices.Sorted(maps.Keys(benchmarkConstraints)) {
		for _, mode := range []string{"free", "preempting"} {
			b.Run(name+"/"+mode, func(b *testing.B) {
				request := f.newRequest(b, newBenchmarkMembers(1, benchmarkConstraints[name]))
				clearance := inventory.AsIs
				if mode == "preempting" {
					request = f.newRequest(b, newBenchmarkMembers(5, benchmarkConstraints[name]))
					clearance = placement.Preempting(request.Members...)
				}
				for b.Loop() {
					if _, err := f.planner.Plan(placement.WithoutTimeout(b.Context()), request, clearance); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
