package inventory

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gpusched.io/gpusched/internal/fleet"
)

// unlike gives every node a state of its own.
func unlike(y *yard, machines []fleet.Machine) {
	for i, m := range machines {
		y.SetPod(fleet.Pod("resident-"+m.Node.Name, fleet.OnNode(m.Node.Name), millicores(1+7*i)))
	}
}

func millicores(count int) fleet.PodOption {
	return func(pod *v1.Pod) {
		pod.Spec.Containers[0].Resources.Requests[v1.ResourceCPU] = *resource.NewMilliQuantity(int64(count), resource.DecimalSI)
	}
}

func preferring(key, value string) fleet.PodOption {
	return func(pod *v1.Pod) {
		term := v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: key, Operator: v1.NodeSelectorOpIn, Values: []string{value}}}}
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{Weight: 1, Preference: term}},
		}}
	}
}

// The wanted node comes last and is the largest, so a ranking that spares its effort would not reach it by chance.
func TestTheLastNodeOfALargeFleetIsFound(t *testing.T) {
	large := fleet.H100("wanted", 16)
	for name, c := range map[string]struct {
		crowd  func(string) fleet.Machine
		wanted fleet.Machine
		taken  []int
		wishes []any
	}{
		"the only one that fits": {crowd: eightH100, wanted: large, wishes: []any{fleet.GPUs(9)}},
		"preferred by affinity":  {crowd: eightH100, wanted: large, wishes: []any{fleet.GPUs(1), preferring(v1.LabelHostname, "wanted")}},
		"the first alternative":  {crowd: eightH100, wanted: large, wishes: []any{fleet.FirstAvailable("any", fleet.GPUs(9).Named("many"), fleet.GPUs(1))}},
		"the first type":         {crowd: eightH100, wanted: fleet.A100("wanted", 16), wishes: []any{fleet.GPUs(1), ofType("a100,h100")}},
		"without idle RDMA":      {crowd: fleet.H100WithNICs, wanted: large, wishes: []any{fleet.GPUs(1)}},
		"the one that it fills":  {crowd: eightH100, wanted: eightH100("wanted"), taken: []int{0, 1, 2, 3, 4, 5, 6}, wishes: []any{fleet.GPUs(1)}},
	} {
		t.Run(name, func(t *testing.T) {
			crowd := fleet.Many("crowd", 2*maxFreshFits+10, c.crowd)
			y := newYard(t, append(crowd, c.wanted)...)
			unlike(y, crowd)
			y.taking(c.wanted, c.taken...)
			y.lands("wanted", c.wishes...)
		})
	}
}

func TestRankingCatchesUpWithALargeFleet(t *testing.T) {
	const rounds = 3
	machines := fleet.Many("node", rounds*maxFreshFits, eightH100)
	y := newYard(t, machines...)
	unlike(y, machines)
	need := y.ask(fleet.GPUs(1))
	judged := func() (count int) {
		for slot := range y.slots {
			if y.isJudged(y.viewOf(need), slot) {
				count++
			}
		}
		return count
	}
	var best []string
	for round := 1; round <= rounds; round++ {
		if best = y.Best(need, 4); judged() != round*maxFreshFits {
			t.Fatalf("%d nodes are judged after %d rankings, want %d more each time", judged(), round, maxFreshFits)
		}
	}
	if want := y.Best(need, math.MaxInt)[:4]; !slices.Equal(best, want) {
		t.Errorf("the best nodes are %v, want %v", best, want)
	}
}

func TestALargePoolServesEveryNodeByItsOwnType(t *testing.T) {
	const gpus = 2 * maxScoredAttached
	labelled := func(name, model string) fleet.Machine {
		return fleet.CPUOnly(name).WithLabels(map[string]string{"doks.digitalocean.com/gpu-model": model})
	}
	y := newYard(t, labelled("a", "h100"), labelled("b", "h100"), labelled("c", "l40s"))
	for _, slice := range poolForAll(gpus) {
		for _, device := range slice.Spec.Devices {
			delete(device.Attributes, "productName")
		}
		y.SetSlice(slice)
	}
	y.lands("c", fleet.GPUs(32), ofType("l40s"))
	for range gpus/32 - 1 {
		y.place(fleet.GPUs(32), ofType("h100"))
	}
	y.refuses("none is free", fleet.GPUs(1))
	if used := y.gpusInUse(); used != gpus {
		t.Errorf("%d GPUs are in use, want %d", used, gpus)
	}
}

func BenchmarkPlace(b *testing.B) {
	inTurn := func(wishes ...any) func(int) []any {
		return func(pod int) []any { return []any{wishes[pod%len(wishes)]} }
	}
	shared := func(name string) fleet.Machine { return fleet.SharedH100(name, 8) }
	for name, c := range map[string]struct {
		build  func(string) fleet.Machine
		wishes func(pod int) []any
		unlike bool
		// pool is a number of GPUs that every node can reach.
		pool int
	}{
		"whole":            {build: eightH100, wishes: inTurn(fleet.GPUs(1), fleet.GPUs(2), fleet.GPUs(4))},
		"shares":           {build: shared, wishes: inTurn(fleet.MemoryShare("10Gi"), fleet.MemoryShare("50Gi"))},
		"MIG":              {build: func(n string) fleet.Machine { return fleet.MIGH100(n, 8) }, wishes: inTurn(fleet.MIG("1g.10gb", 1), fleet.MIG("3g.40gb", 1))},
		"pairs":            {build: fleet.H100WithNICs, wishes: inTurn(fleet.GPUNICPairs(4))},
		"plugin":           {build: pluginH100, wishes: inTurn(countedGPUs(1), countedGPUs(2))},
		"one pool for all": {build: fleet.CPUOnly, pool: 2048, wishes: inTurn(fleet.GPUs(1))},
		"unique selectors": {build: eightH100, wishes: func(pod int) []any {
			return []any{fleet.GPUs(1).Where(fmt.Sprintf("device.attributes[%q].productName != 'model-%d'", fleet.NVIDIADriver, pod))}
		}},
		"unique pods and nodes": {build: shared, unlike: true, wishes: func(pod int) []any {
			return []any{fleet.MemoryShare(fmt.Sprint(1000+13*pod, "Mi")), millicores(100 + pod)}
		}},
	} {
		b.Run(name, func(b *testing.B) {
			const pods = 2000
			// The nodes share their device lists, which for MIG would take gigabytes.
			model := c.build("model")
			machines := fleet.Many("node", 5000, func(name string) fleet.Machine { return renamed(model, name) })
			for b.Loop() {
				b.StopTimer()
				y := newYard(b, machines...)
				if c.unlike {
					unlike(y, machines)
				}
				for _, slice := range poolForAll(c.pool) {
					y.SetSlice(slice)
				}
				y.lockSettled()
				y.mutex.Unlock()
				b.StartTimer()
				for i := range pods {
					y.place(c.wishes(i)...)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*pods), "µs/pod")
		})
	}
}

func poolForAll(gpus int) (pool []*resourceapi.ResourceSlice) {
	whole := fleet.H100("fabric", gpus).Slices[0]
	for devices := range slices.Chunk(whole.Spec.Devices, resourceapi.ResourceSliceMaxDevices) {
		slice := *whole
		slice.Name, slice.Spec.Devices, slice.Spec.NodeName, slice.Spec.AllNodes = fmt.Sprint("fabric-", len(pool)), devices, nil, new(true)
		pool = append(pool, &slice)
	}
	for _, slice := range pool {
		slice.Spec.Pool.ResourceSliceCount = int64(len(pool))
	}
	return pool
}

func renamed(model fleet.Machine, name string) fleet.Machine {
	m := fleet.Machine{Node: model.Node.DeepCopy()}
	m.Node.Name = name
	for _, slice := range model.Slices {
		slice := *slice
		slice.Name, slice.Spec.NodeName, slice.Spec.Pool.Name = name+slice.Name, &name, name
		m.Slices = append(m.Slices, &slice)
	}
	return m
}

func TestExplanationLagsOnlySlightly(t *testing.T) {
	machines := fleet.Many("node", 3*nodesPerDrift, eightH100)
	y := newYard(t, machines...)
	for _, m := range machines {
		y.taking(m, 0)
	}
	need := y.ask(fleet.GPUs(8))
	says := func(want string) {
		t.Helper()
		if got := y.Explain(need).String(); !strings.Contains(got, want) {
			t.Errorf("the pod is told %q, want %q", got, want)
		}
	}
	says("2100 are free")
	for _, m := range machines[:4] {
		y.taking(m, 0, 1)
	}
	says("2096 are free")
	// One change counts at once if it alters a verdict.
	y.taking(machines[9])
	says("2089 are free")
}
