package ledger

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/gputype"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/spread"
)

func TestRolloutWhileDevicesDrain(t *testing.T) {
	for _, spec := range []string{static, dynamic} {
		w := newWorld(t, 36, 24, 12)
		w.policy("llm", spec)
		w.scale("v1", 36)
		w.expect(spec, "18/12/6")
		// The old pods' claims are never released, which is the worst that a slow claim controller can do.
		for _, old := range w.of("v1") {
			w.place(w.pod("v2"))
			if old.Spec.NodeName == "a" {
				w.removePod(old)
			} else {
				w.remove(old)
			}
		}
		w.expect("after the rollout", "18/12/6")
		if writes := w.repair(); writes > 0 {
			t.Errorf("%d costs needed repair, though no weight changed", writes)
		}
		w.scale("v2", 12)
		w.expect("after scaling down", "6/4/2")
	}
}

func TestEverySmallerSizeIsRightAfterRandomChanges(t *testing.T) {
	for seed := range uint64(20) {
		random, w := rand.New(rand.NewPCG(seed, 0)), newWorld(t, 32, 32, 32)
		var api *v1alpha1.SpreadPolicy
		for range 6 {
			api = w.policy("llm", strings.NewReplacer("3", fmt.Sprint(1+random.IntN(5)), "2", fmt.Sprint(1+random.IntN(5))).Replace(static))
			w.scale("v1", 2+random.IntN(20))
			w.remove(w.pods[random.IntN(len(w.pods))])
			w.repair()
		}
		// A restart knows only the objects. Growing then evens out what the old weights left.
		w.Ledger = New(w.inventory, fleet.SchedulerName)
		for _, pod := range w.pods {
			w.SetPod(pod.DeepCopy())
		}
		w.SetPolicy(api)
		if writes := w.repair(); writes > 0 {
			t.Fatalf("seed %d: a restart rewrote %d costs", seed, writes)
		}
		w.scale("v1", 96)
		w.repair()
		fresh := newWorld(t, 32, 32, 32)
		fresh.SetPolicy(api)
		fresh.scale("v1", 32)
		for size := range 32 {
			if got, want := w.split(w.of("v1")[:size]), fresh.split(fresh.pods[:size]); got != want {
				t.Fatalf("seed %d: scaling down to %d gives %s, want %s", seed, size, got, want)
			}
		}
	}
}

func TestRepairsAreFewAndSpareTheUsersCost(t *testing.T) {
	w := newWorld(t, 32, 32, 32)
	w.policy("llm", static)
	precious := w.pod("v1")
	precious.Annotations = map[string]string{v1.PodDeletionCost: "1000"}
	w.place(precious)
	w.scale("v1", 24)
	w.remove(w.pods[4])
	w.scale("v1", 24)
	if writes := w.repair(); writes != 0 {
		t.Errorf("a replaced pod took %d writes, want none", writes)
	}
	w.remove(w.pods[3])
	if writes := w.repair(); writes != 1 {
		t.Errorf("a gap took %d writes, want one", writes)
	}
	w.policy("llm", "topologyKey: pool")
	w.repair()
	w.scale("v1", 9)
	w.expect("with equal weights", "3/3/3")
	if len(precious.Annotations) != 1 || precious.Annotations[v1.PodDeletionCost] != "1000" {
		t.Errorf("the user's cost became %v", precious.Annotations)
	}
}

func TestVacanciesAreWhatThenFits(t *testing.T) {
	tainted := fleet.H100("tainted", 8)
	tainted.Node.Spec.Taints = []v1.Taint{{Key: "other", Effect: v1.TaintEffectNoSchedule}}
	for name, c := range map[string]struct {
		machine fleet.Machine
		needs   fleet.Part
		option  fleet.PodOption
		want    int
	}{
		"MIG":         {machine: fleet.MIGH100("mig", 2), needs: fleet.MIG("2g.20gb", 1), want: 6},
		"shares":      {machine: fleet.SharedH100("shared", 2), needs: fleet.MemoryShare("30Gi"), want: 4},
		"constraints": {machine: fleet.H100WithNICs("pairs"), needs: fleet.GPUNICPairs(3), want: 2},
		"taints":      {machine: tainted, needs: fleet.GPUs(1)},
		"GPU type":    {fleet.H100("h100", 8), fleet.GPUs(1), func(pod *v1.Pod) { pod.Annotations = map[string]string{gputype.Annotation: "a100"} }, 0},
		"affinity":    {fleet.H100("h100", 8), fleet.GPUs(1), func(pod *v1.Pod) { pod.Spec.NodeSelector = map[string]string{"pool": "b"} }, 0},
		"CPU": {fleet.H100("h100", 8), fleet.GPUs(1), func(pod *v1.Pod) {
			pod.Spec.Containers[0].Resources.Requests[v1.ResourceCPU] = resource.MustParse("60")
		}, 3},
		"device plugin": {fleet.DevicePlugin("t4", "example.com/gpu", 5, nil), fleet.GPUs(1).Admin().All(), fleet.WithResource("example.com/gpu", 2), 2},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			if w.needs = c.needs; len(c.machine.Slices) == 0 {
				c.machine.Slices = fleet.H100(c.machine.Node.Name, 1).Slices
			}
			w.add(c.machine, "a")
			w.policy("llm", dynamic)
			if c.option == nil {
				c.option = func(*v1.Pod) {}
			}
			for left := c.want; left >= 0; left-- {
				pod := w.pod("v1", c.option)
				need, err := w.inventory.Need(pod)
				w.must(err)
				if got := w.inventory.Vacancies(w.Turn(need).Targets, need, math.MaxInt)[0].Copies; int(got) != left {
					t.Fatalf("with %d placed, %d more fit, want %d", len(w.pods), got, left)
				}
				w.place(pod)
			}
			w.expect("when full", fmt.Sprintf("%d/0/0", c.want))
		})
	}
}

// Other workloads come and go, so the count is kept up over many changes and nodes in many states.
func TestRoomIsNeverExceededOrLeftUnused(t *testing.T) {
	shapes := []fleet.Part{fleet.MIG("1g.10gb", 1), fleet.MIG("2g.20gb", 1), fleet.MIG("3g.40gb", 1)}
	for seed := range uint64(6) {
		random, w := rand.New(rand.NewPCG(seed, 0)), newWorld(t)
		for i := range 9 {
			w.add(fleet.MIGH100(fmt.Sprint("node-", i), 1+random.IntN(2)), string(rune('a'+i%3)))
		}
		w.policy("llm", dynamic+strict)
		w.needs = shapes[seed%3]
		probe, err := w.inventory.Need(w.pod("probe"))
		w.must(err)
		var room []inventory.Vacancy
		for step := range 30 {
			w.needs = shapes[random.IntN(3)]
			if w.place(w.pod("other", func(pod *v1.Pod) { pod.Spec.SchedulerName = v1.DefaultSchedulerName })); step%3 == 2 {
				w.remove(w.pods[random.IntN(len(w.pods))])
			}
			room = slices.Clone(w.inventory.Vacancies(w.Turn(probe).Targets, probe, math.MaxInt))
		}
		w.needs = shapes[seed%3]
		w.scale("v1", 130)
		if got, want := w.split(w.of("v1")), fmt.Sprintf("%d/%d/%d", room[0].Copies, room[1].Copies, room[2].Copies); got != want {
			t.Errorf("seed %d: %s replicas fitted, but the room was %s", seed, got, want)
		}
	}
}

func TestAggregated(t *testing.T) {
	w := newWorld(t, 6, 8, 10)
	w.policy("llm", "topologyKey: pool, division: Aggregated"+strict)
	for _, step := range []struct {
		replicas int
		want     string
	}{{10, "0/0/10"}, {20, "2/8/10"}, {12, "0/2/10"}, {5, "0/0/5"}} {
		w.scale("v1", step.replicas)
		w.expect(fmt.Sprint(step.replicas, " replicas"), step.want)
	}
}

func TestStatefulSetGoesByOrdinalInAnyOrder(t *testing.T) {
	w := newWorld(t, 8, 8, 8)
	w.policy("llm", static)
	byOrdinal := make([]*v1.Pod, 12)
	for _, ordinal := range rand.New(rand.NewPCG(1, 0)).Perm(12) {
		pod := w.pod("v1")
		pod.OwnerReferences[0].Kind, pod.Labels[appsv1.PodIndexLabel] = "StatefulSet", fmt.Sprint(ordinal)
		w.place(pod)
		byOrdinal[ordinal] = pod
	}
	w.expect("at full size", "6/4/2")
	if got := w.split(byOrdinal[:6]) + " " + w.split(byOrdinal[:3]); got != "3/2/1 1/1/1" {
		t.Errorf("the first six and three are split %s", got)
	}
}

func TestTurnPassesToWaitingPods(t *testing.T) {
	w := newWorld(t, 1, 8)
	w.add(fleet.CPUOnly("never-suitable"), "c")
	w.policy("llm", "topologyKey: pool"+strict)
	var waiting []*v1.Pod
	for range 8 {
		pod := w.pod("v1")
		if turn := w.place(pod); pod.Spec.NodeName == "" {
			waiting = append(waiting, pod)
			if !strings.Contains(turn.Refusal(), "llm waits for target a") {
				t.Fatalf("refused with %q", turn.Refusal())
			}
		}
	}
	if woken := w.Wakeups(); len(woken) > 0 || len(w.pods) > 3 {
		t.Fatalf("%d pods are woken and %d placed, though it is still a's turn", len(woken), len(w.pods))
	}
	w.add(fleet.H100("a-2", 1), "a")
	w.place(waiting[0])
	if woken := w.Wakeups(); len(woken) != 1 {
		t.Fatalf("%d pods are woken for b's turn, want one", len(woken))
	}
	w.policy("llm", "topologyKey: pool")
	if woken := w.Wakeups(); len(woken) != len(waiting)-2 {
		t.Fatalf("%d pods are woken by the edit, want the other %d", len(woken), len(waiting)-2)
	}
}

func TestSeatIsKeptBetweenAttempts(t *testing.T) {
	w := newWorld(t, 8, 8, 8)
	w.policy("llm", static+strict)
	var pods []*v1.Pod
	for range 6 {
		pod := w.pod("v1")
		w.SetPod(pod.DeepCopy())
		need, err := w.inventory.Need(pod)
		w.must(err)
		turn := w.Turn(need)
		node := turn.Targets.Names[turn.First]
		w.Reserve(pod, node)
		w.Unreserve(pod, node)
		pods = append(pods, pod)
	}
	for _, pod := range slices.Backward(pods) {
		w.place(pod)
	}
	if got := w.split(pods[:3]) + " " + w.split(pods); got != "1/1/1 3/2/1" {
		t.Errorf("the first three and all are split %s", got)
	}
}

func TestRelabelledNodeTakesItsPodsAlong(t *testing.T) {
	w := newWorld(t, 8, 8, 8)
	w.policy("llm", static)
	w.policy("rival", dynamic)
	w.scale("v1", 6)
	w.add(fleet.H100("c", 8), "b")
	reports := w.Reports()
	want := []v1alpha1.TargetStatus{{Name: "a", Nodes: 1, Wanted: 3, Placed: 3}, {Name: "b", Nodes: 2, Wanted: 2, Placed: 3}, {Name: "c", Wanted: 1}}
	if diff := cmp.Diff(want, reports[0].Targets) + cmp.Diff([]string{"rival"}, reports[0].Beats) + cmp.Diff([]string{"llm"}, reports[1].YieldsTo); diff != "" {
		t.Errorf("reports (-want +got):\n%s", diff)
	}
}

const overriding = `targets: [{name: a, nodeSelector: {matchLabels: {pool: a}}}, {name: b, weight: 9, nodeSelector: {matchLabels: {pool: b}},
  overriders: {plaintext: [{operator: replace, path: /spec/resourceClaims/0/resourceClaimTemplateName, value: pair}]}}]`

func TestBookings(t *testing.T) {
	w := newWorld(t, 8, 4)
	w.SetTemplate(fleet.Template("one", fleet.GPUs(1)))
	w.SetTemplate(fleet.Template("pair", fleet.GPUs(2)))
	for _, name := range []string{"llm", "other"} {
		w.policy(name, "selector: {matchLabels: {app: "+name+"}}, "+overriding)
	}
	book := func(app string, dryRun bool, want string) *v1.Pod {
		t.Helper()
		pod := fleet.Pod("", fleet.WithTemplate("one"))
		pod.Labels = map[string]string{"app": app}
		pod, err := w.newAdmitter().Admit(t.Context(), pod, dryRun)
		w.must(err)
		if _, target, _ := spread.PinOf(pod); target != want {
			t.Fatalf("the pod is pinned to %q, want %s", target, want)
		}
		return pod
	}
	for range 3 {
		book("llm", true, "b")
	}
	created := book("llm", false, "b")
	if again := w.admit(created, false); !equality.Semantic.DeepEqual(again, created) {
		t.Errorf("a second review gave %v", again)
	}
	w.SetPod(created)
	book("llm", false, "b")
	// Both pairs of GPUs are spoken for now.
	book("llm", false, "a")
	book("other", true, "a")
	w.Tick(time.Now().Add(inventory.CommitWindow + time.Second))
	book("llm", false, "b")
	book("llm", false, "a")
}

func TestUnpinnedPodAvoidsTargetsWithOverriders(t *testing.T) {
	w := newWorld(t, 1, 8)
	w.policy("llm", overriding)
	w.scale("v1", 1)
	turn := w.place(w.pod("v1"))
	w.expect("with no webhook", "1/0/0")
	if turn.Permits(turn.Targets.Named("b")) || !strings.Contains(turn.Refusal(), "has overriders") {
		t.Errorf("target b is permitted, or the refusal is %q", turn.Refusal())
	}
}

func TestRehearsalTakesTurnsAndRecordsNothing(t *testing.T) {
	w := newWorld(t, 8, 8, 8, 8)
	w.policy("llm", static+strict)
	w.scale("v1", 1)
	r, err := w.Rehearse(w.pod("v1"))
	w.must(err)
	var order string
	for range 5 {
		admitted := slices.DeleteFunc([]string{"a", "b", "c", "d"}, func(node string) bool { return !r.Admits(node) })
		order += strings.Join(admitted, "")
		r = r.With(w.pod("v1"), admitted[0]).With(w.pod("v2"), "a")
	}
	if order != "bcaba" {
		t.Errorf("the plan may use the nodes %s, want bcaba", order)
	}
	w.scale("v1", 3)
	w.expect("after the rehearsal", "1/1/1")
}
