package audit_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

func TestCheckPendingPods(t *testing.T) {
	const fits = "is pending, but"
	newPod := func(options ...fleet.PodOption) func(*historyBuilder) {
		return func(b *historyBuilder) {
			b.occupyGPUs("a", 4)
			b.occupyGPUs("b", 2)
			b.createPod("pod", options...)
		}
	}
	newMIGPod := func(profile string) func(*historyBuilder) {
		return func(b *historyBuilder) {
			b.addMachine(fleet.MIGH100("mig", 1))
			b.writeClaim("other", fleet.MIG("4g.40gb", 1), "mig", "gpu-0-mig-4g40gb-5-0")
			b.writeClaim("pod", fleet.MIG(profile, 1), "", "")
			b.createPod("pod", fleet.WithClaim("pod"))
		}
	}
	newDRAPod := func(isCordoned bool) func(*historyBuilder) {
		return func(b *historyBuilder) {
			machine := fleet.H100("dra", 8)
			machine.Node.Spec.Unschedulable = isCordoned
			b.addMachine(machine)
			b.createPod("pod", withGPUs(8))
		}
	}
	newGang := func(minMember, podCount int, requiredTopology string) func(*historyBuilder) {
		return func(b *historyBuilder) {
			group := b.createGang(minMember, podCount, withGPUs(2))
			group.Annotations = map[string]string{"gpusched.io/required-topology": requiredTopology}
		}
	}
	type weights = map[string]int32
	// Node a is full.
	newSpreadPod := func(mode v1alpha1.WhenUnsatisfiable, weightByRack weights) func(*historyBuilder) {
		return func(b *historyBuilder) {
			b.createSpreadPolicy(mode, weightByRack)
			b.occupyGPUs("a", 3)
			b.createPod("replica", withGPUs(1), fleet.OnNode("a"))
			b.createPod("pod", withGPUs(1))
		}
	}
	runHistoryCases(t, audit.History.CheckPendingPods, map[string]historyCase{
		"free device-plugin GPUs":    {build: newPod(withGPUs(2)), want: fits},
		"too few device-plugin GPUs": {build: newPod(withGPUs(3))},
		"another scheduler's pod":    {build: newPod(fleet.WithScheduler(v1.DefaultSchedulerName))},
		"missing claim":              {build: newPod(fleet.WithClaim("missing")), want: "does not exist"},
		"nodeSelector": {build: newPod(withGPUs(2), func(pod *v1.Pod) {
			pod.Spec.NodeSelector = map[string]string{"rack": "a"}
		})},
		"extended resource through a class": {build: newDRAPod(false), want: fits},
		"cordoned node":                     {build: newDRAPod(true)},
		"free partition":                    {build: newMIGPod("3g.40gb"), want: fits},
		"overlapping partition":             {build: newMIGPod("7g.80gb")},

		"gang fits":               {build: newGang(4, 4, ""), want: fits},
		"minMember fit":           {build: newGang(4, 5, ""), want: fits},
		"gang is too large":       {build: newGang(5, 5, "")},
		"gang lacks members":      {build: newGang(3, 2, "")},
		"gang fits in one rack":   {build: newGang(2, 2, "rack"), want: fits},
		"gang exceeds every rack": {build: newGang(3, 3, "rack")},
		"started gang's one member fits": {want: fits, build: func(b *historyBuilder) {
			b.createGang(3, 4, withGPUs(1))
			b.bindPods("g-0", "g-1", "g-2")
			b.deletePod("g-0", false)
			b.deletePod("g-1", false)
		}},

		"other target is free":   {build: newSpreadPod(v1alpha1.ScheduleAnyway, weights{"a": 4, "b": 1}), want: fits},
		"free node is no target": {build: newSpreadPod(v1alpha1.ScheduleAnyway, weights{"a": 1})},
		"next target is full":    {build: newSpreadPod(v1alpha1.DoNotSchedule, weights{"a": 4, "b": 1})},
		"next target is free":    {build: newSpreadPod(v1alpha1.DoNotSchedule, weights{"a": 3, "b": 1}), want: fits},
	})
}
