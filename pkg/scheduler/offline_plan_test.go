package scheduler

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/placement"
)

const (
	preemptorPriority = 10
	gangLabel         = "gang"
)

// plannerFixture runs the gang planner on a real profile. Bound pods with the same gangLabel form a gang.
type plannerFixture struct {
	*Offline
	planner *placement.Planner
	gangs   map[string]placement.Gang
}

func newPlannerFixture(tb testing.TB, objects []runtime.Object, surpluses map[string]int) *plannerFixture {
	tb.Helper()
	offline, err := NewOffline(tb.Context(), "", objects)
	if err != nil {
		tb.Fatal(err)
	}
	f := &plannerFixture{Offline: offline, gangs: map[string]placement.Gang{}}
	for _, object := range objects {
		if pod, isPod := object.(*v1.Pod); isPod && pod.Labels[gangLabel] != "" {
			name := pod.Labels[gangLabel]
			f.gangs[name] = placement.Gang{Members: append(f.gangs[name].Members, pod.UID), Surplus: surpluses[name]}
		}
	}
	getGang := func(pod *v1.Pod) placement.Gang { return f.gangs[pod.Labels[gangLabel]] }
	f.planner = placement.NewPlanner(f.Inventory, f.sched.Profiles[f.firstProfile], getGang)
	return f
}

func (f *plannerFixture) newRequest(tb testing.TB, pods []*v1.Pod) *placement.Request {
	tb.Helper()
	request := &placement.Request{Least: len(pods)}
	for _, pod := range pods {
		need, err := f.Inventory.Need(pod)
		if err != nil {
			tb.Fatal(err)
		}
		request.Members = append(request.Members, need)
	}
	return request
}

// planPreemption returns nil if the pods do not fit.
func (f *plannerFixture) planPreemption(tb testing.TB, pods []*v1.Pod) *placement.Plan {
	tb.Helper()
	request := f.newRequest(tb, pods)
	plan, err := f.planner.Plan(placement.WithoutTimeout(tb.Context()), request,
		placement.Preempting(request.Members...))
	if _, isShortfall := errors.AsType[*placement.ShortfallError](err); err != nil && !isShortfall {
		tb.Fatal(err)
	}
	return plan
}

func newGPUNode(name string, gpuCount int, zone string) *v1.Node {
	return fleet.DevicePlugin(name, fleet.NVIDIAResource, gpuCount, map[string]string{v1.LabelTopologyZone: zone}).Node
}

func newGPUPod(name string, gpuCount int, priority int32, options ...fleet.PodOption) *v1.Pod {
	pod := fleet.Pod(name, append(options, fleet.WithResource(fleet.NVIDIAResource, gpuCount))...)
	pod.Spec.Priority = &priority
	return pod
}

func countGPUs(pod *v1.Pod) int {
	return int(pod.Spec.Containers[0].Resources.Requests.Name(fleet.NVIDIAResource, "").Value())
}

// elasticCluster is full nodes whose pods belong to two gangs or to none.
type elasticCluster struct {
	objects   []runtime.Object
	pods      []*v1.Pod
	surpluses map[string]int
}

func newElasticCluster(random *rand.Rand) *elasticCluster {
	c := &elasticCluster{surpluses: map[string]int{"x": random.IntN(4), "y": random.IntN(3)}}
	for _, node := range []string{"a", "b", "c"} {
		gpuCount := 0
		for range 3 + random.IntN(2) {
			priority := []int32{1, 1, 1, 2, 2, 3, preemptorPriority}[random.IntN(7)]
			pod := newGPUPod(fmt.Sprint("pod-", len(c.pods)), 1+random.IntN(2), priority, fleet.OnNode(node))
			pod.Labels = map[string]string{gangLabel: []string{"x", "x", "y", ""}[random.IntN(4)]}
			c.objects, c.pods, gpuCount = append(c.objects, pod), append(c.pods, pod), gpuCount+countGPUs(pod)
		}
		c.objects = append(c.objects, newGPUNode(node, gpuCount, ""))
	}
	return c
}

// evaluateVictims returns the top priority, count and priority sum of victims.
// isValid says that all may be evicted, and that the pods of gpuCount each fit podCount times afterwards.
func (c *elasticCluster) evaluateVictims(victims []*v1.Pod, podCount, gpuCount int) (cost [3]int32, isValid bool) {
	freed, evicted, sizes := map[string]int{}, map[string]int{}, map[string]int{}
	for _, pod := range victims {
		priority := *pod.Spec.Priority
		cost = [3]int32{max(cost[0], priority), cost[1] + 1, cost[2] + priority}
		freed[pod.Spec.NodeName] += countGPUs(pod)
		evicted[pod.Labels[gangLabel]]++
	}
	for _, pod := range c.pods {
		sizes[pod.Labels[gangLabel]]++
	}
	for gang, surplus := range c.surpluses {
		if evicted[gang] > surplus && evicted[gang] != sizes[gang] {
			return cost, false
		}
	}
	for _, count := range freed {
		podCount -= count / gpuCount
	}
	return cost, podCount <= 0 && cost[0] < preemptorPriority
}

func (c *elasticCluster) findCheapestByBruteForce(podCount, gpuCount int) (best [3]int32, found bool) {
	for subset := range 1 << len(c.pods) {
		var victims []*v1.Pod
		for i, pod := range c.pods {
			if subset&(1<<i) != 0 {
				victims = append(victims, pod)
			}
		}
		cost, isValid := c.evaluateVictims(victims, podCount, gpuCount)
		if isValid && (!found || slices.Compare(cost[:], best[:]) < 0) {
			best, found = cost, true
		}
	}
	return best, found
}

// One pod must get the cheapest victims. A gang is planned greedily, and must get valid ones.
func TestVictimsRespectTheSurplusOfGangs(t *testing.T) {
	planCount, partialGangCount := 0, 0
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := newElasticCluster(random)
		f := newPlannerFixture(t, c.objects, c.surpluses)
		for _, size := range [][2]int{{1, 1}, {1, 2}, {1, 3}, {1, 4}, {2, 1}, {2, 3}, {3, 2}, {5, 1}} {
			podCount, gpuCount := size[0], size[1]
			var preemptors, victims []*v1.Pod
			for i := range podCount {
				preemptors = append(preemptors, newGPUPod(fmt.Sprint("preemptor-", i), gpuCount, preemptorPriority))
			}
			want, isPossible := c.findCheapestByBruteForce(podCount, gpuCount)
			plan := f.planPreemption(t, preemptors)
			if plan == nil {
				if isPossible && podCount == 1 {
					t.Errorf("seed %d, size %v: got no plan, want cost %v", seed, size, want)
				}
				continue
			}
			for _, victim := range plan.Victims {
				victims = append(victims, victim.Pod)
			}
			got, isValid := c.evaluateVictims(victims, podCount, gpuCount)
			if !isValid || podCount == 1 && got != want {
				t.Errorf("seed %d, size %v: got cost %v and isValid=%t, want cost %v", seed, size, got, isValid, want)
			}
			planCount++
			members := slices.DeleteFunc(victims, func(pod *v1.Pod) bool { return pod.Labels[gangLabel] != "x" })
			if len(members) > 0 && len(members) < len(f.gangs["x"].Members) {
				partialGangCount++
			}
		}
	}
	if planCount < 200 || partialGangCount < 50 {
		t.Errorf("got %d plans, of which %d evict part of a gang; want at least 200 and 50", planCount,
			partialGangCount)
	}
}

func newRandomConstraints(random *rand.Rand) []fleet.PodOption {
	pickRole := func() string { return []string{"x", "y"}[random.IntN(2)] }
	pickKey := func() string { return []string{v1.LabelHostname, v1.LabelTopologyZone}[random.IntN(2)] }
	options := []fleet.PodOption{fleet.WithRole(pickRole())}
	for _, option := range []fleet.PodOption{
		fleet.WithRequiredAffinity(pickRole(), pickKey()), fleet.WithRequiredAntiAffinity(pickRole(), v1.LabelHostname),
		fleet.WithTopologySpread(pickRole(), pickKey(), v1.DoNotSchedule), fleet.WithHostPort(80),
	} {
		if random.IntN(3) == 0 {
			options = append(options, option)
		}
	}
	return options
}

// The oracle is a fresh run of PreFilter and Filter for each member in turn, with all victims gone.
func TestPlansPassTheFiltersOfSinglePods(t *testing.T) {
	planCount, evictingCount := 0, 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 1))
		var objects []runtime.Object
		for i := range 6 {
			node := newGPUNode(fmt.Sprint("node-", i), 2+random.IntN(3), fmt.Sprint(i%3))
			objects = append(objects, node)
			for j := range random.IntN(3) {
				role := fleet.WithRole([]string{"x", "y", "z"}[random.IntN(3)])
				objects = append(objects, newGPUPod(fmt.Sprint("bound-", i, j), 1, 0, role, fleet.OnNode(node.Name)))
			}
		}
		var members []*v1.Pod
		for range 2 {
			options, gpuCount := newRandomConstraints(random), 1+random.IntN(2)
			for range 1 + random.IntN(5) {
				members = append(members, newGPUPod(fmt.Sprint("member-", len(members)), gpuCount, preemptorPriority,
					options...))
			}
		}
		f := newPlannerFixture(t, objects, nil)
		if plan := f.planPreemption(t, members); plan != nil {
			if err := f.executePlan(t, plan); err != nil {
				t.Errorf("seed %d: %v", seed, err)
			}
			planCount, evictingCount = planCount+1, evictingCount+min(len(plan.Victims), 1)
		}
	}
	if planCount < 100 || evictingCount < 30 {
		t.Errorf("got %d plans, of which %d have victims; want at least 100 and 30", planCount, evictingCount)
	}
}

func (f *plannerFixture) executePlan(t *testing.T, plan *placement.Plan) error {
	evicted := map[types.UID]bool{}
	for _, victim := range plan.Victims {
		if _, err := f.Vacate(victim.Pod, nil); err != nil || evicted[victim.Pod.UID] {
			return errors.Join(err, fmt.Errorf("could not evict %s", victim.Pod.Name))
		}
		evicted[victim.Pod.UID] = true
	}
	for _, placed := range plan.Placements {
		pod := placed.Need.Pod.DeepCopy()
		result, err := f.Examine(t.Context(), pod, placed.Node)
		if err != nil || result.Blocker != "" || len(result.Refusals[0]) > 0 {
			return errors.Join(err, fmt.Errorf("%s on %s: %s%v", pod.Name, placed.Node, result.Blocker,
				result.Refusals))
		}
		pod.Spec.NodeName = placed.Node
		if err := f.Set(pod); err != nil {
			return err
		}
	}
	return nil
}

// Each member has its own CPU request, so finding its victims costs far more than repeating its placement.
func TestPlanningContinuesAfterATimeout(t *testing.T) {
	var objects []runtime.Object
	for i := range 500 {
		node := newGPUNode(fmt.Sprint("node-", i), 1, "")
		objects = append(objects, node, newGPUPod(fmt.Sprint("bound-", i), 1, 0, fleet.OnNode(node.Name)))
	}
	var members []*v1.Pod
	for i := range 100 {
		members = append(members, newGPUPod(fmt.Sprint("member-", i), 1, preemptorPriority,
			fleet.WithResource(v1.ResourceCPU, 1+i)))
	}
	f := newPlannerFixture(t, objects, nil)
	timeout := time.Hour
	for range 3 {
		start := time.Now()
		f.planPreemption(t, members)
		timeout = min(timeout, time.Since(start)/4)
	}
	for attemptCount := 1; attemptCount <= 200; attemptCount++ {
		request := f.newRequest(t, members)
		plan, err := f.planner.Plan(placement.WithTimeout(t.Context(), timeout), request,
			placement.Preempting(request.Members...))
		if plan != nil {
			if err := f.executePlan(t, plan); err != nil || len(plan.Victims) != len(members) {
				t.Errorf("attempt %d: got %d victims and error %v, want %d", attemptCount, len(plan.Victims), err,
					len(members))
			}
			return
		}
		if shortfall, _ := errors.AsType[*placement.ShortfallError](err); shortfall == nil || !shortfall.TimedOut ||
			!strings.Contains(shortfall.Objection, "exceeded its limit") {
			t.Fatalf("got %+v, want a timeout that names the limit", err)
		}
	}
	t.Errorf("no plan after 200 attempts of %s each", timeout)
}

func TestPlanningStopsAtItsTimeout(t *testing.T) {
	var nodes []runtime.Object
	for i := range 300 {
		nodes = append(nodes, newGPUNode(fmt.Sprint("node-", i), 1, ""))
	}
	f := newPlannerFixture(t, nodes, nil)
	request := f.newRequest(t, []*v1.Pod{newGPUPod("member", 1, preemptorPriority)})
	// The second call must not evict for a gang that may fit without victims.
	for _, timeout := range []time.Duration{-1, time.Hour} {
		ctx := placement.WithTimeout(t.Context(), timeout)
		_, err := f.planner.Plan(ctx, request, placement.Preempting(request.Members...))
		if shortfall, _ := errors.AsType[*placement.ShortfallError](err); shortfall == nil || !shortfall.TimedOut {
			t.Errorf("got error %v, want a timeout", err)
		}
	}
}
