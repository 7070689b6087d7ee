package inventory

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/fleet"
)

// apiServer plays the API for one inventory, and remembers what a list would return.
type apiServer struct {
	t       *testing.T
	live    *Inventory
	version int
	nodes   map[string]*v1.Node
	slices  map[string]*resourceapi.ResourceSlice
	rules   map[string]*resourceapi.DeviceTaintRule
	claims  map[string]*resourceapi.ResourceClaim
	pods    map[string]*v1.Pod
}

func newAPIServer(t *testing.T, machines ...fleet.Machine) *apiServer {
	a := &apiServer{
		t: t, nodes: map[string]*v1.Node{}, slices: map[string]*resourceapi.ResourceSlice{}, rules: map[string]*resourceapi.DeviceTaintRule{},
		claims: map[string]*resourceapi.ResourceClaim{}, pods: map[string]*v1.Pod{},
	}
	a.live = a.rebuild()
	for _, machine := range machines {
		a.setNode(machine.Node)
		for _, slice := range machine.Slices {
			a.setSlice(slice)
		}
	}
	return a
}

func (a *apiServer) rebuild() *Inventory {
	inv := New()
	for _, class := range fleet.Classes() {
		inv.SetClass(class)
	}
	setAll(a.claims, inv.SetClaim)
	setAll(a.pods, inv.SetPod)
	setAll(a.slices, inv.SetSlice)
	setAll(a.rules, inv.SetTaintRule)
	setAll(a.nodes, inv.SetNode)
	return inv
}

func setAll[T any](objects map[string]T, set func(T)) {
	for _, object := range objects {
		set(object)
	}
}

func (a *apiServer) setNode(node *v1.Node) {
	a.nodes[node.Name] = node
	a.live.SetNode(node)
}

func (a *apiServer) setSlice(slice *resourceapi.ResourceSlice) {
	a.slices[slice.Name] = slice
	a.live.SetSlice(slice)
}

// write stores a new version of a claim without delivering it.
func (a *apiServer) write(claim *resourceapi.ResourceClaim, allocation *resourceapi.AllocationResult) *resourceapi.ResourceClaim {
	a.version++
	claim = claim.DeepCopy()
	claim.ResourceVersion, claim.Status.Allocation = strconv.Itoa(a.version), allocation.DeepCopy()
	a.claims[claim.Name] = claim
	return claim
}

// ask creates a claim, and returns a pod that uses it.
func (a *apiServer) ask(name string, parts ...fleet.Part) *v1.Pod {
	a.live.SetClaim(a.write(fleet.Claim(name, parts...), nil))
	return fleet.Pod(name, fleet.WithClaim(name))
}

// reserve makes one attempt, and returns nil if the pod has to wait.
func (a *apiServer) reserve(pod *v1.Pod) *Reservation {
	a.t.Helper()
	need, err := a.live.Attempt(pod)
	if err != nil {
		a.t.Fatal(err)
	}
	best := a.live.Best(need, 1)
	if len(best) == 0 {
		return nil
	}
	r, err := a.live.Reserve(need, best[0])
	if err != nil {
		a.t.Fatal(err)
	}
	return r
}

func (a *apiServer) commit(r *Reservation) {
	for _, grant := range r.Grants {
		a.live.SetClaim(a.write(grant.Claim, grant.Allocation))
	}
	bound := r.Pod.DeepCopy()
	bound.Spec.NodeName = r.Node
	a.pods[bound.Name] = bound
	a.live.SetPod(bound)
}

func (a *apiServer) end(name string) {
	a.live.RemovePod(a.pods[name])
	a.live.RemoveClaim(a.write(a.claims[name], nil))
	delete(a.pods, name)
	delete(a.claims, name)
}

var sampleClaims = [][]fleet.Part{
	{fleet.GPUs(1)}, {fleet.GPUs(2), fleet.Match(fleet.PCIeRoot)}, {fleet.MemoryShare("30Gi")},
	{fleet.MIG("1g.10gb", 2)}, {fleet.MIG("3g.40gb", 1)}, {fleet.AMDGPUs(1)}, {fleet.GPUs(1), fleet.AMDGPUs(1).Named("attached")},
}

// verdicts is what an inventory says of every node for every sample claim.
func verdicts(t *testing.T, inv *Inventory, machines []fleet.Machine) map[string]Fit {
	all := map[string]Fit{}
	for i, parts := range sampleClaims {
		need, err := inv.NeedWith(fleet.Pod("probe"), []*resourceapi.ResourceClaim{fleet.Claim("probe", parts...)})
		if err != nil {
			t.Fatal(err)
		}
		for _, machine := range machines {
			fit := inv.Fit(need, machine.Node.Name)
			// Costs also depend on what the inventory has learned of the workload.
			fit.Cost = Cost{}
			all[fmt.Sprint(i, machine.Node.Name)] = fit
		}
	}
	return all
}

func pickKey[T any](random *rand.Rand, objects map[string]T) (string, bool) {
	if len(objects) == 0 {
		return "", false
	}
	return slices.Sorted(maps.Keys(objects))[random.IntN(len(objects))], true
}

func attachedTo(pool string, operator v1.NodeSelectorOperator, racks ...string) *resourceapi.ResourceSlice {
	slice := fleet.MI300X(pool, 2).Slices[0]
	slice.Spec.NodeName, slice.Spec.NodeSelector = nil, &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
		MatchExpressions: []v1.NodeSelectorRequirement{{Key: "rack", Operator: operator, Values: racks}},
	}}}
	return slice
}

func TestAttachedPoolsFollowLabels(t *testing.T) {
	inRack := func(name, rack string) fleet.Machine {
		return fleet.CPUOnly(name).WithLabels(map[string]string{"rack": rack})
	}
	y := newYard(t, inRack("early", "1"), inRack("far", "3"))
	reached := func(want ...string) {
		t.Helper()
		if got := slices.Sorted(slices.Values(y.Best(y.ask(fleet.AMDGPUs(1)), 10))); !slices.Equal(got, want) {
			t.Errorf("the pool reaches %v, want %v", got, want)
		}
	}
	y.SetSlice(attachedTo("pool", v1.NodeSelectorOpIn, "1", "2"))
	reached("early")
	y.join(inRack("late", "2"), inRack("early", "3"))
	reached("late")
	y.SetSlice(attachedTo("pool", v1.NodeSelectorOpIn, "3"))
	reached("early", "far")
	y.SetSlice(attachedTo("pool", v1.NodeSelectorOpNotIn, "3"))
	reached("late")
}

func TestEqualsRebuild(t *testing.T) {
	machines := []fleet.Machine{fleet.H100("a", 4), fleet.H100("b", 2), fleet.SharedH100("c", 2), fleet.MIGH100("d", 2), fleet.CPUOnly("e")}
	machines[4].Slices = []*resourceapi.ResourceSlice{attachedTo("fabric", v1.NodeSelectorOpExists), attachedTo("rack", v1.NodeSelectorOpIn, "1", "2")}
	placed := 0
	for seed := range uint64(15) {
		random, a := rand.New(rand.NewPCG(seed, 0)), newAPIServer(t, machines...)
		for step := range 120 {
			if a.changeAtRandom(random, machines, fmt.Sprint("pod-", step)) {
				placed++
			}
			if diff := cmp.Diff(verdicts(t, a.rebuild(), machines), verdicts(t, a.live, machines)); diff != "" {
				t.Fatalf("seed %d, step %d (-rebuilt +live):\n%s", seed, step, diff)
			}
		}
		a.checkOverdraft(machines)
		a.checkEmptiesOut()
	}
	if placed < 200 {
		t.Errorf("only %d pods were placed, too few to mean much", placed)
	}
}

func (a *apiServer) changeAtRandom(random *rand.Rand, machines []fleet.Machine, name string) (placed bool) {
	machine := machines[random.IntN(len(machines))]
	switch slice := machine.Slices[random.IntN(len(machine.Slices))]; random.IntN(14) {
	case 0:
		delete(a.nodes, machine.Node.Name)
		a.live.RemoveNode(machine.Node)
	case 1, 2:
		node := machine.Node.DeepCopy()
		if node.Spec.Unschedulable = random.IntN(5) == 0; random.IntN(2) == 0 {
			node.Labels["rack"] = fmt.Sprint(random.IntN(3))
		}
		a.setNode(node)
	case 3:
		delete(a.slices, slice.Name)
		a.live.RemoveSlice(slice)
	case 4, 5:
		a.setSlice(slice)
	case 6:
		a.toggleRule(slice.Spec.Pool.Name)
	case 7, 8:
		if name, found := pickKey(random, a.pods); found {
			a.end(name)
		}
	default:
		r := a.reserve(a.ask(name, sampleClaims[random.IntN(len(sampleClaims))]...))
		if placed = r != nil && random.IntN(4) > 0; placed {
			a.commit(r)
		} else if r != nil {
			a.live.Unreserve(r)
		}
		a.live.Wakeups()
	}
	return placed
}

func (a *apiServer) toggleRule(pool string) {
	if rule := a.rules[pool]; rule != nil {
		delete(a.rules, pool)
		a.live.RemoveTaintRule(rule)
		return
	}
	a.rules[pool] = &resourceapi.DeviceTaintRule{ObjectMeta: metav1.ObjectMeta{Name: pool}, Spec: resourceapi.DeviceTaintRuleSpec{
		DeviceSelector: &resourceapi.DeviceTaintSelector{Pool: &pool, Device: new("gpu-0")},
		Taint:          resourceapi.DeviceTaint{Key: "broken", Effect: resourceapi.DeviceTaintEffectNoSchedule},
	}}
	a.live.SetTaintRule(a.rules[pool])
}

func (a *apiServer) checkOverdraft(machines []fleet.Machine) {
	state := audit.State{Claims: slices.Collect(maps.Values(a.claims))}
	for _, machine := range machines {
		state.Slices = append(state.Slices, machine.Slices...)
	}
	if err := state.Overdraft(); err != nil {
		a.t.Fatal(err)
	}
}

func (a *apiServer) checkEmptiesOut() {
	setAll(a.claims, a.live.RemoveClaim)
	setAll(a.nodes, a.live.RemoveNode)
	setAll(a.slices, a.live.RemoveSlice)
	for name := range a.claims {
		a.live.RemovePod(fleet.Pod(name))
	}
	a.live.Wakeups()
	inv := a.live
	left := []int{len(inv.nodes), len(inv.pods), len(inv.pools), len(inv.landmarks.nodes), len(inv.landmarks.pools), len(inv.slicePools), len(inv.claims), len(inv.waiting.pods), len(inv.waiting.queues), len(inv.waiting.byClaim)}
	if slices.Max(left) > 0 {
		a.t.Fatalf("entries are left after every object was deleted: %v", left)
	}
}
