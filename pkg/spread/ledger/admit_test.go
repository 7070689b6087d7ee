package ledger

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/spread"
)

const retagging = `targets: [{name: a, nodeSelector: {matchLabels: {pool: a}}},
  {name: b, nodeSelector: {matchLabels: {pool: b}}, overriders: {imageOverrider: [{component: Tag, operator: add, value: -b}]}}]`

// newAdmitter has filters that reject the given nodes.
func (w *world) newAdmitter(rejectedNodes ...string) *Admitter {
	filter := func(*v1.Pod) func(string) bool {
		return func(node string) bool { return !slices.Contains(rejectedNodes, node) }
	}
	return &Admitter{
		Ledger: w.Ledger, GetOwner: func(context.Context, *v1.Pod) (Owner, error) { return Owner{}, nil },
		GetGangSize: func(*v1.Pod) int { return 0 }, WithFilter: func(_ context.Context, use func(NodeFilter)) { use(filter) },
	}
}

func (w *world) admit(pod *v1.Pod, isDryRun bool, rejectedNodes ...string) *v1.Pod {
	w.t.Helper()
	if !isDryRun {
		w.WaitForEarlierCreations(w.t.Context(), pod)
	}
	admitted, err := w.newAdmitter(rejectedNodes...).Admit(w.t.Context(), pod, isDryRun)
	w.must(err)
	return admitted
}

// newReplica returns a pod of a ReplicaSet of replicaCount, before admission.
func (w *world) newReplica(replicaCount int32) *v1.Pod {
	set := &appsv1.ReplicaSet{Name: "llm", UID: "llm", Spec: appsv1.ReplicaSetSpec{Replicas: &replicaCount}}
	w.SetReplicaSet(set)
	w.SetTemplate(fleet.Template("one", fleet.GPUs(1)))
	pod := fleet.Pod("", fleet.WithTemplate("one"))
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	return pod
}

// store does the rest of a creation. The pod is unschedulable from now on.
func (w *world) store(pod *v1.Pod) *v1.Pod {
	w.serial++
	pod = pod.DeepCopy()
	pod.Name, pod.UID = fmt.Sprint("stored-", w.serial), types.UID(fmt.Sprint("stored-", w.serial))
	pod.Status.Conditions = []v1.PodCondition{{
		Type: v1.PodScheduled, Status: v1.ConditionFalse, Reason: v1.PodReasonUnschedulable, LastTransitionTime: metav1.Now(),
	}}
	w.SetPod(pod)
	return pod
}

func getTarget(pod *v1.Pod) string {
	_, target, _ := spread.PinOf(pod)
	return target
}

// The clock is simulated.
func TestRejectedCreationsDoNotSkewTheRatio(t *testing.T) {
	for rejectionCount := range 6 {
		for _, hasController := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, 8, 8)
				w.policy("llm", retagging)
				var targets []string
				for range 4 {
					pod := w.newReplica(4)
					if !hasController {
						pod.OwnerReferences = nil
					}
					for range rejectionCount {
						w.admit(pod, false)
					}
					targets = append(targets, getTarget(w.store(w.admit(pod, false))))
				}
				if got := strings.Join(slices.Sorted(slices.Values(targets)), ""); got != "aabb" {
					t.Errorf("with %d rejections before each pod and controller %t, the targets are %s", rejectionCount, hasController, got)
				}
			})
		}
	}
}

// The clock is simulated.
func TestTargetWhosePodsAreRejectedLosesItsTurn(t *testing.T) {
	for spec, expectsSpill := range map[string]bool{retagging: true, retagging + strict: false} {
		synctest.Test(t, func(t *testing.T) {
			w, start := newWorld(t, 8, 8), time.Now()
			w.policy("llm", spec)
			createdCount := 0
			for createdCount < 2 && time.Since(start) < 2*rejectionSpillDelay {
				if pod := w.admit(w.newReplica(2), false); getTarget(pod) == "a" {
					w.store(pod)
					createdCount++
				}
			}
			if (createdCount == 2) != expectsSpill || time.Since(start) < rejectionSpillDelay {
				t.Errorf("%s: %d pods were created after %s", spec, createdCount, time.Since(start))
			}
			if drift := w.Reports()[0].Drift; drift.Reason != RejectedCreations || !strings.Contains(drift.Message, "target b") {
				t.Errorf("%s: the drift is %+v", spec, drift)
			}
		})
	}
}

func TestFiltersRuleOutATarget(t *testing.T) {
	w := newWorld(t, 8, 8)
	w.policy("llm", retagging)
	for rejected, expected := range map[string]string{"a": "b", "b": "a"} {
		if got := getTarget(w.admit(w.newReplica(1), true, rejected)); got != expected {
			t.Errorf("with node %s rejected the target is %q, expected %s", rejected, got, expected)
		}
	}
}

func TestReplacementsAreBoundedAndHappenOnce(t *testing.T) {
	w, now := newWorld(t, 2, 8), time.Now()
	w.policy("llm", retagging)
	var pods []*v1.Pod
	for range 4 {
		pods = append(pods, w.store(w.admit(w.newReplica(4), false, "a")))
	}
	expectCount := func(delay time.Duration, expected int, rejectedNodes ...string) {
		t.Helper()
		if got := w.newAdmitter(rejectedNodes...).PlanReplacements(t.Context(), now.Add(delay)); len(got) != expected {
			t.Fatalf("after %s, with nodes %v rejected, %d pods are replaced, expected %d", delay, rejectedNodes, len(got), expected)
		}
	}
	expectCount(0, 0, "b")
	expectCount(time.Minute, 0)
	expectCount(time.Minute, 0, "a", "b")
	expectCount(time.Minute, 2, "b")
	w.RecordReplacement(pods[0], now.Add(time.Minute))
	expectCount(2*time.Minute, 0, "b")
	w.Tick(now.Add(2 * replacementRetryInterval))
	expectCount(2*replacementRetryInterval, 2, "b")
}

func TestOnlyReplaceablePodsAreReplaced(t *testing.T) {
	for name, change := range map[string]func(*v1.Pod){
		"ReplicaSet":    nil,
		"no controller": func(pod *v1.Pod) { pod.OwnerReferences = nil },
		"Job":           func(pod *v1.Pod) { pod.OwnerReferences[0].APIVersion, pod.OwnerReferences[0].Kind = "batch/v1", "Job" },
		"bound":         func(pod *v1.Pod) { pod.Spec.NodeName = "b" },
		"nominated":     func(pod *v1.Pod) { pod.Status.NominatedNodeName = "b" },
		"gang member":   func(pod *v1.Pod) { pod.Labels = map[string]string{spread.PodGroupLabel: "job"} },
	} {
		w := newWorld(t, 8, 8)
		w.policy("llm", retagging)
		pod := w.store(w.admit(w.newReplica(1), false, "a")).DeepCopy()
		if change != nil {
			change(pod)
		}
		w.SetPod(pod)
		if got := w.newAdmitter("b").PlanReplacements(t.Context(), time.Now().Add(time.Minute)); (len(got) == 1) != (change == nil) {
			t.Errorf("%s: %d pods are replaced", name, len(got))
		}
	}
}

func TestRolloutFinishesOnFullTargets(t *testing.T) {
	for _, capacities := range [][]int{{3, 2, 1}, {6, 4, 2}, {8, 4, 2}, {5, 3, 2}} {
		w := newWorld(t, capacities...)
		w.policy("llm", static+strict)
		size := capacities[1] * 3
		w.scale("v1", size)
		expected := w.split(w.pods)
		w.SetReplicaSet(&appsv1.ReplicaSet{UID: "v2", Annotations: map[string]string{desiredReplicasAnnotation: fmt.Sprint(size)}})
		for remaining := size - 1; remaining >= 0; remaining-- {
			w.scale("v1", remaining)
			pod := w.pod("v2")
			if turn := w.place(pod); pod.Spec.NodeName == "" {
				t.Fatalf("capacities %v: with %d old pods left: %s", capacities, remaining, turn.Refusal())
			}
		}
		w.expect("after the rollout", expected)
	}
}

func TestDrainedTargetIsScaledDownFirst(t *testing.T) {
	const equal = `targets: [{name: a, nodeSelector: {matchLabels: {pool: a}}}, {name: b, nodeSelector: {matchLabels: {pool: b}}}]`
	for _, mode := range []string{"", strict, ", dynamicWeight: AvailableReplicas", ", division: Aggregated"} {
		w := newWorld(t, 8, 9)
		w.policy("llm", equal+mode)
		w.scale("v1", 4)
		before := w.split(w.pods)
		w.policy("llm", strings.Replace(equal, "name: b,", "name: b, weight: 0,", 1)+mode)
		w.scale("v1", 8)
		if after := w.split(w.pods); after[1:] != before[1:] {
			t.Errorf("%q: the split went from %s to %s", mode, before, after)
		}
		w.repair()
		w.scale("v1", 4)
		w.expect(mode, "4/0/0")
	}
}

func TestPoliciesWithOneKeyShareTheirNodeGroups(t *testing.T) {
	w := newWorld(t, 1, 1)
	for _, name := range []string{"first", "second"} {
		w.policy(name, "topologyKey: pool")
	}
	w.add(fleet.H100("c", 1), "c")
	reports := w.Reports()
	if policies := w.policies[metav1.NamespaceDefault]; policies[0].targets != policies[1].targets || reports[1].TargetCount != 3 {
		t.Errorf("the policies have partitions %p and %p, and %d targets", policies[0].targets, policies[1].targets, reports[1].TargetCount)
	}
}

func TestUnschedulablePodsDoNotHideRoom(t *testing.T) {
	w := newWorld(t, 0, 1)
	w.policy("llm", retagging)
	w.SetTemplate(fleet.Template("large", fleet.GPUs(8)))
	for range 4 {
		large := w.newReplica(8)
		large.Spec.ResourceClaims[0].ResourceClaimTemplateName = new("large")
		w.store(w.admit(large, false))
	}
	small := w.admit(w.newReplica(8), false)
	if booking := w.findBooking(small); booking.likely != "b" {
		t.Errorf("the pod is pinned to %s, with room on node %q", getTarget(small), booking.likely)
	}
}

func TestSecondCall(t *testing.T) {
	w := newWorld(t, 8, 8)
	w.policy("llm", "selector: {matchExpressions: [{key: other, operator: DoesNotExist}]}, "+retagging)
	pod := w.admit(w.newReplica(1), false, "b").DeepCopy()
	// Target b cannot add to the tag of this image.
	pod.Spec.Containers[0].Image += "@sha256:" + strings.Repeat("a", 64)
	if got := getTarget(w.admit(pod, false)); got != "a" {
		t.Errorf("after a digest was added the target is %q, expected a", got)
	}
	pod.Labels = map[string]string{"other": "policy"}
	if got := w.admit(pod, false); got.Spec.Affinity != nil || len(w.bookings) > 0 {
		t.Errorf("a pod that left the policy has affinity %v, and %d bookings remain", got.Spec.Affinity, len(w.bookings))
	}
}
