package inventory

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"gpusched.io/gpusched/internal/fleet"
)

// newCostlyRequest returns a request whose selector has the given result after 10,000 iterations.
func newCostlyRequest(serial int, result bool) fleet.Request {
	const depth = 4
	loops := strings.Repeat("[0,1,2,3,4,5,6,7,8,9].all(x, ", depth) + fmt.Sprint("x >= -", serial) +
		strings.Repeat(")", depth)
	return fleet.GPUs(1).Where(fmt.Sprint(loops, " == ", result))
}

// newThrottledServer returns a server whose inventory throttles, and has no shared steps until the next Tick.
func newThrottledServer(t *testing.T, machines ...fleet.Machine) *apiServer {
	a := newAPIServer(t, machines...)
	a.live.EnableThrottling()
	a.live.catalog.SetSharedSteps(0)
	return a
}

// expectUndecided makes an attempt as the GPU plugin does, which must leave the pod to the background search.
func (a *apiServer) expectUndecided(pod *v1.Pod) {
	a.t.Helper()
	need, err := a.live.Attempt(pod)
	if err != nil {
		a.t.Fatal(err)
	}
	if explanation := a.live.Explain(need); !explanation.Undecided() {
		a.t.Fatalf("pod %s: got explanation %q, want it undecided", pod.Name, explanation)
	}
	a.live.Refused(pod, "undecided", true)
}

// deepenUntilWoken returns the number of background turns after which the pod was woken.
func (a *apiServer) deepenUntilWoken(pod *v1.Pod) (turns int) {
	a.t.Helper()
	for !slices.Contains(a.live.Wakeups(), pod) {
		if turns++; !a.live.Deepen() || turns > 1000 {
			a.t.Fatalf("pod %s was not woken after %d turns", pod.Name, turns)
		}
	}
	return turns
}

func TestCostlySelectorsAreDecidedInTheBackground(t *testing.T) {
	const uuid = "device.attributes['gpu.nvidia.com'].uuid"
	machines := fleet.Many("node", 100, eightH100)
	lastUUID := *machines[99].Slices[0].Spec.Devices[7].Attributes["uuid"].StringValue
	for name, tc := range map[string]struct {
		request fleet.Request
		// want is a part of the pod's final message, or empty if it fits.
		want string
	}{
		"evaluation":       {newCostlyRequest(1, true), ""},
		"no match":         {newCostlyRequest(1, false), "none matches selector"},
		"compilation":      {fleet.GPUs(1).Where(strings.Repeat("1 == 1 && ", 100) + "true"), ""},
		"per-device field": {fleet.GPUs(1).Where(fmt.Sprintf("%s.endsWith(%q)", uuid, lastUUID)), ""},
		"syntax error":     {fleet.GPUs(1).Where(strings.Repeat("1 == 1 && ", 100)), "compilation failed"},
		"step limit": {
			fleet.GPUs(1).Where("lists.range(5000).all(x, lists.range(5000).distinct() != [])"),
			"exceeds the limit of 33554432 steps",
		},
	} {
		t.Run(name, func(t *testing.T) {
			a := newThrottledServer(t, machines...)
			pod := a.ask("costly", tc.request)
			a.expectUndecided(pod)
			a.deepenUntilWoken(pod)
			need, err := a.live.Attempt(pod)
			switch {
			case err != nil:
				if tc.want == "" || !strings.Contains(err.Error(), tc.want) {
					t.Errorf("got error %v, want %q", err, tc.want)
				}
			case tc.want != "":
				if got := a.live.Explain(need).String(); !strings.Contains(got, tc.want) {
					t.Errorf("got message %q, want %q", got, tc.want)
				}
			case a.reserve(pod) == nil:
				t.Errorf("the pod does not fit: %s", a.live.Explain(need))
			}
		})
	}
}

func TestBackgroundWorkIsFairBetweenNamespacesAndEndsWithItsPods(t *testing.T) {
	const crowdSize = 40
	a := newThrottledServer(t, fleet.H100("node", 8))
	var pods []*v1.Pod
	for i := range crowdSize {
		pods = append(pods, a.ask(fmt.Sprint("crowd-", i), newCostlyRequest(i+1, false)))
		a.expectUndecided(pods[i])
	}
	claim, pod := fleet.Claim("other", newCostlyRequest(0, true)), fleet.Pod("other", fleet.WithClaim("other"))
	claim.Namespace, pod.Namespace = "other", "other"
	a.live.SetClaim(claim)
	a.expectUndecided(pod)
	// The pod needs a few turns of its own. In round-robin order, each would wait for the whole crowd.
	if turns := a.deepenUntilWoken(pod); turns > crowdSize/4 {
		t.Errorf("the pod of another namespace was woken after %d turns, want at most %d", turns, crowdSize/4)
	}
	for _, pod := range append(pods, pod) {
		a.live.RemovePod(pod)
	}
	if a.live.Deepen() || len(a.live.waiting.searchCounts) > 0 {
		t.Error("background work remains after all pods are deleted")
	}
}

// The members of a gang are planned on an overlay without an attempt, and are planned again when Gains grows.
func TestDeferredWorkOfAnUntrackedPodIsResumed(t *testing.T) {
	a := newThrottledServer(t, fleet.H100("node", 8))
	claim := fleet.Claim("member", newCostlyRequest(1, true))
	need, err := a.live.NeedWith(fleet.Pod("member"), []*resourceapi.ResourceClaim{claim})
	if err != nil {
		t.Fatal(err)
	}
	if a.live.Overlay(AsIs).Choose(need, "node", nil) != nil {
		t.Fatal("the selector was not throttled")
	}
	gains := a.live.Gains()
	a.live.Tick(time.Now())
	for hasWork := true; hasWork; {
		hasWork = a.live.Deepen()
	}
	a.live.catalog.SetSharedSteps(0)
	if a.live.Gains() == gains || a.live.Overlay(AsIs).Choose(need, "node", nil) == nil ||
		len(a.live.waiting.detached) > 0 {
		t.Error("the background search did not decide the node, announce the result, and end")
	}
}

func TestCheckLockFailsWhileTheLockIsHeld(t *testing.T) {
	inv := New()
	inv.mutex.Lock()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if inv.CheckLock(ctx) == nil {
		t.Error("got no error while the lock is held")
	}
	inv.mutex.Unlock()
	if err := inv.CheckLock(t.Context()); err != nil {
		t.Errorf("got %v after the lock was released", err)
	}
}
