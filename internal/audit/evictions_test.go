package audit_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/fleet"
)

const (
	preemption     = v1.PodReasonPreemptionByScheduler
	gangIncomplete = audit.ReasonGangIncomplete
)

// newPreemption builds the eviction of a pod of priority 1 from node a, while node b is full.
func newPreemption(reason, message string, preemptorOptions ...fleet.PodOption) func(*historyBuilder) {
	return func(b *historyBuilder) {
		b.occupyGPUs("b", 4)
		b.createPod("victim", withGPUs(4), withPriority(1), fleet.OnNode("a"))
		b.createPod("preemptor", append([]fleet.PodOption{withGPUs(4), withPriority(2)}, preemptorOptions...)...)
		b.advanceOneMinute()
		b.evictPods(reason, message, "victim")
	}
}

// newGangPreemption builds the eviction of members of a running gang of 3 with a minMember of 2.
func newGangPreemption(victims ...string) func(*historyBuilder) {
	return func(b *historyBuilder) {
		b.createGang(2, 3, withGPUs(1), fleet.OnNode("a"))
		b.createPod("preemptor", withGPUs(2), withPriority(2))
		b.evictPods(preemption, "for pod default/preemptor", victims...)
	}
}

func TestCheckEvictions(t *testing.T) {
	const message = "Preempted by pod default/preemptor."
	runHistoryCases(t, audit.History.CheckEvictions, map[string]historyCase{
		"deletion by another client": {build: func(b *historyBuilder) {
			b.createPod("pod", fleet.OnNode("a"))
			b.deletePod("pod", false)
		}},
		"no condition": {want: "no DisruptionTarget", build: func(b *historyBuilder) {
			b.createPod("pod", fleet.OnNode("a"))
			b.deletePod("pod", true)
		}},
		"preemption":          {build: newPreemption(preemption, message)},
		"undocumented reason": {build: newPreemption("Other", message), want: "documented reason"},
		"no beneficiary":      {build: newPreemption(preemption, "for a higher priority pod"), want: "names no pod"},
		"unknown beneficiary": {build: newPreemption(preemption, "for pod default/other"), want: "not pending"},
		"bound beneficiary":   {build: newPreemption(preemption, message, fleet.OnNode("b")), want: "not pending"},
		"equal priority":      {build: newPreemption(preemption, message, withPriority(1)), want: "has priority 1"},
		"oversized preemptor": {build: newPreemption(preemption, message, withGPUs(5)), want: "0 of the beneficiary's 1"},
		"preemptionPolicy Never": {want: "Never", build: newPreemption(preemption, message, func(pod *v1.Pod) {
			pod.Spec.PreemptionPolicy = new(v1.PreemptNever)
		})},
		"victim on an unusable node": {want: "any node of the victim", build: func(b *historyBuilder) {
			b.occupyGPUs("a", 2)
			b.createPod("victim", withGPUs(2), fleet.OnNode("a"))
			b.createPod("preemptor", withGPUs(4), withPriority(2))
			b.evictPods(preemption, message, "victim")
		}},
		"victim whose peer is only reserved": {build: func(b *historyBuilder) {
			b.occupyGPUs("a", 2)
			b.createGang(2, 2, withGPUs(2))
			b.bindPods("g-0")
			b.createPod("preemptor", withGPUs(4), withPriority(2))
			b.evictPods(preemption, message, "g-0")
		}},
		"gang preemptor that cannot start": {want: "2 of the beneficiary's 3", build: func(b *historyBuilder) {
			b.createPod("victim", withGPUs(4), fleet.OnNode("a"))
			b.createGang(3, 3, withGPUs(4), withPriority(2))
			b.evictPods(preemption, "for gang default/g", "victim")
		}},
		"member beyond minMember": {build: newGangPreemption("g-0")},
		"whole gang":              {build: newGangPreemption("g-0", "g-1", "g-2")},
		"gang below minMember":    {build: newGangPreemption("g-0", "g-1"), want: "leaves gang default/g"},
		"gang below minMember after an outage": {build: func(b *historyBuilder) {
			newGangPreemption("g-0", "g-1")(b)
			b.addOutage()
		}},
		"incomplete start": {build: func(b *historyBuilder) {
			b.createGang(2, 2)
			b.bindPods("g-0")
			b.evictPods(gangIncomplete, "gang default/g did not start", "g-0")
		}},
		"incomplete start of another gang": {want: "not a member", build: func(b *historyBuilder) {
			b.createGang(2, 1, fleet.OnNode("a"))
			b.evictPods(gangIncomplete, "gang default/other did not start", "g-0")
		}},
		"started gang": {want: "had started", build: func(b *historyBuilder) {
			b.createGang(2, 2, fleet.OnNode("a"))
			b.deletePod("g-1", false)
			b.evictPods(gangIncomplete, "gang default/g did not start", "g-0")
		}},
		"another scheduler's member": {want: "has schedulerName", build: func(b *historyBuilder) {
			b.createGang(2, 1, fleet.WithScheduler(v1.DefaultSchedulerName), fleet.OnNode("a"))
			b.evictPods(gangIncomplete, "gang default/g did not start", "g-0")
		}},
	})
}

func TestCheckEvictionEvents(t *testing.T) {
	withEvent := func(reason, message string) func(*historyBuilder) {
		return func(b *historyBuilder) {
			newPreemption(preemption, "for pod default/preemptor")(b)
			b.write(&v1.Event{InvolvedObject: v1.ObjectReference{UID: b.pods["victim"].UID}, Reason: reason, Message: message})
		}
	}
	runHistoryCases(t, audit.History.CheckEvictionEvents, map[string]historyCase{
		"event":          {build: withEvent("Preempted", "Preempted by pod default/preemptor")},
		"no beneficiary": {build: withEvent("Preempted", "Preempted by pod 1234"), want: "no Preempted event"},
		"other reason":   {build: withEvent("Killing", "pod default/preemptor"), want: "no Preempted event"},
		"lost in an outage": {build: func(b *historyBuilder) {
			newPreemption(preemption, "for pod default/preemptor")(b)
			b.addOutage()
		}},
	})
}
