package inventory

import (
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/allocator"
)

func (a *apiServer) expectWoken(want ...string) {
	a.t.Helper()
	var got []string
	for _, pod := range a.live.Wakeups() {
		got = append(got, pod.Name)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		a.t.Fatalf("woke %v, want %v", got, want)
	}
}

func TestWakesOnlyThoseWithRoom(t *testing.T) {
	a := newAPIServer(t, fleet.H100("node", 2))
	a.commit(a.reserve(a.ask("holder", fleet.GPUs(2))))
	waiting := map[string]*v1.Pod{}
	for i, priority := range []int32{0, 0, 0, 5} {
		pod := a.ask(fmt.Sprint("small-", i), fleet.GPUs(1))
		pod.Spec.Priority, waiting[pod.Name] = &priority, pod
		a.reserve(pod)
	}
	a.reserve(a.ask("oversized", fleet.GPUs(3)))
	a.expectWoken()
	a.end("holder")
	a.expectWoken("small-0", "small-3")

	// Another plugin refuses one of them, so its place passes on.
	a.commit(a.reserve(waiting["small-3"]))
	if _, err := a.live.Attempt(waiting["small-0"]); err != nil {
		t.Fatal(err)
	}
	a.expectWoken("small-1")
	a.commit(a.reserve(waiting["small-1"]))
	a.expectWoken()
}

func TestUndecidedPodIsSearchedForAndWoken(t *testing.T) {
	defer func(usual allocator.Budget) { attemptBudget = usual }(attemptBudget)
	attemptBudget.PerSearch = 2
	a := newAPIServer(t, fleet.H100WithNICs("a"), fleet.H100WithNICs("b"))
	pod := a.ask("hard", fleet.GPUNICPairs(8))
	need, err := a.live.Attempt(pod)
	if err != nil {
		t.Fatal(err)
	}
	explanation := a.live.Explain(need)
	if !explanation.Undecided() {
		t.Fatalf("with next to no budget, the explanation is %q", explanation)
	}
	a.live.Refused(pod, "undecided", true)
	for turns := 0; a.live.Deepen(); turns++ {
		if turns > 100 {
			t.Fatal("the search does not end")
		}
	}
	a.expectWoken("hard")
	if a.reserve(pod) == nil {
		t.Error("the pod's next attempt did not use the result")
	}
}

func TestPodWithAnExtendersResourceIsWoken(t *testing.T) {
	a := newAPIServer(t, fleet.H100("node", 1))
	a.live.Ignore(fleet.SchedulerName, "example.com")
	a.commit(a.reserve(a.ask("holder", fleet.GPUs(1))))
	pod := a.ask("licensed", fleet.GPUs(1))
	fleet.WithResource("example.com/licence", 1)(pod)
	a.reserve(pod)
	a.end("holder")
	a.expectWoken("licensed")
}

func TestPodDeletedDuringItsAttemptLeavesNothing(t *testing.T) {
	a := newAPIServer(t, fleet.H100("node", 1))
	pod := a.ask("doomed", fleet.GPUs(1))
	a.live.RemovePod(pod)
	need, err := a.live.Attempt(pod)
	if err != nil {
		t.Fatal(err)
	}
	a.live.Earmark("pod doomed", a.live.Overlay(AsIs).Choose(need, "node", nil))
	a.live.Refused(pod, "node", false)
	if pending := a.live.Pending(); len(pending) > 0 {
		t.Errorf("the pod is still counted: %v", pending)
	}
	a.expectFree(true)
}
