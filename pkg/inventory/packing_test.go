package inventory

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/gputype"
)

func eightH100(name string) fleet.Machine { return fleet.H100(name, 8) }

func pluginH100(name string) fleet.Machine {
	return fleet.DevicePlugin(name, fleet.NVIDIAResource, 8, map[string]string{"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"})
}

func countedGPUs(count int) fleet.PodOption { return fleet.WithResource(fleet.NVIDIAResource, count) }
func cores(count int) fleet.PodOption       { return fleet.WithResource(v1.ResourceCPU, count) }

func ofType(types string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Annotations = map[string]string{gputype.Annotation: types} }
}

func selecting(key, value string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Spec.NodeSelector = map[string]string{key: value} }
}

func (y *yard) lands(want string, wishes ...any) {
	y.t.Helper()
	if got, _ := y.place(wishes...); got != want {
		y.t.Errorf("pod %d is on node %s, want %s", y.made, got, want)
	}
}

func (y *yard) refuses(message string, wishes ...any) {
	y.t.Helper()
	need := y.ask(wishes...)
	if best, got := y.Best(need, 1), y.Explain(need).String(); len(best) > 0 || !strings.Contains(got, message) {
		y.t.Errorf("pod %d fits on %v and is told %q, want it refused with %q", y.made, best, got, message)
	}
}

func (y *yard) gpusInUse() (count int) {
	for _, n := range y.Census() {
		for _, gpu := range n.GPUs {
			if gpu.Used > 0 {
				count++
			}
		}
	}
	return count
}

func TestSmallPodsLeaveWholeNodes(t *testing.T) {
	for name, machines := range map[string][]fleet.Machine{
		"DRA":            fleet.Many("dra", 16, eightH100),
		"device plugins": fleet.Many("plugin", 16, pluginH100),
		"both":           append(fleet.Many("dra", 8, eightH100), fleet.Many("plugin", 8, pluginH100)...),
	} {
		t.Run(name, func(t *testing.T) {
			y := newYard(t, machines...)
			for i := range 64 {
				y.place(countedGPUs(1), cores(1+i%5*6))
			}
			for range 8 {
				y.place(countedGPUs(8))
			}
		})
	}
}

func TestFirstPodTakesTheNodeThatItFills(t *testing.T) {
	y := newYard(t, fleet.H100("a", 4), fleet.H100("b", 4), fleet.H100("small", 2))
	y.lands("small", fleet.GPUs(2))
	y.place(fleet.GPUs(4))
	y.place(fleet.GPUs(4))
}

func TestLargeNodesDrainFirst(t *testing.T) {
	large, small := eightH100("large"), fleet.H100("small", 4)
	y := newYard(t, large, small, fleet.H100("empty", 2))
	y.taking(large, 0, 1, 2, 3, 4, 5)
	y.taking(small, 0)
	y.lands("small", fleet.GPUs(1))
}

func TestPartsOfGPUsAreKeptTogether(t *testing.T) {
	mig := func(profiles ...string) (wishes []any) {
		for _, profile := range profiles {
			wishes = append(wishes, fleet.MIG(profile, 1))
		}
		return wishes
	}
	shares := func(sizes ...string) (wishes []any) {
		for _, size := range sizes {
			wishes = append(wishes, fleet.MemoryShare(size))
		}
		return wishes
	}
	for name, c := range map[string]struct {
		build  func(string, int) fleet.Machine
		wishes []any
		gpus   int
	}{
		"3g then 4g":    {fleet.MIGH100, mig("3g.40gb", "4g.40gb"), 1},
		"1g then 4g":    {fleet.MIGH100, mig("1g.10gb", "4g.40gb", "2g.20gb"), 1},
		"seven 1g":      {fleet.MIGH100, slices.Repeat(mig("1g.10gb"), 7), 1},
		"many 3g, 4g":   {fleet.MIGH100, slices.Repeat(mig("3g.40gb", "4g.40gb"), 8), 8},
		"equal shares":  {fleet.SharedH100, slices.Repeat(shares("10Gi"), 17), 3},
		"mixed shares":  {fleet.SharedH100, slices.Repeat(shares("10Gi", "30Gi", "20Gi", "20Gi"), 4), 4},
		"complementary": {fleet.SharedH100, slices.Repeat(shares("50Gi", "30Gi"), 8), 8},
	} {
		y := newYard(t, c.build("a", 4), c.build("b", 4))
		for _, wish := range c.wishes {
			y.place(wish)
		}
		if got := y.gpusInUse(); got != c.gpus {
			t.Errorf("%s: %d GPUs are in use, want %d", name, got, c.gpus)
		}
	}
}

// Best fit would put the 20Gi beside the 48Gi, and leave 12Gi that nothing can use.
func TestShareKeepsOffARemainderThatAnotherSizeFills(t *testing.T) {
	y := newYard(t, fleet.SharedH100("n", 100))
	for range 30 {
		y.place(fleet.MemoryShare("48Gi"))
		y.place(fleet.MemoryShare("32Gi"))
	}
	for range 4 {
		y.place(fleet.MemoryShare("32Gi"))
	}
	_, large := y.place(fleet.MemoryShare("48Gi"))
	if _, small := y.place(fleet.MemoryShare("20Gi")); small[0] == large[0] {
		t.Errorf("the 48Gi and the 20Gi are both on %s, which has no room for a 32Gi now", small[0])
	}
}

func TestPodsWithoutGPUsKeepOffTheCPUOfFreeGPUs(t *testing.T) {
	y := newYard(t, eightH100("idle"), eightH100("full"), fleet.CPUOnly("cpu"))
	y.lands("cpu", cores(30))
	y.lands("full", fleet.GPUs(8), cores(128), selecting(v1.LabelHostname, "full"))
	y.lands("full", cores(60))
	y.lands("idle", cores(60))
}

func TestFlexiblePodsLeaveScarceTypes(t *testing.T) {
	machines := []fleet.Machine{fleet.A100("scarce", 8), eightH100("plain-1"), eightH100("plain-2"), eightH100("plain-3")}
	before := newYard(t, machines...)
	after := newYard(t, machines...)
	for range 4 {
		need := before.ask(fleet.GPUs(1), ofType("a100"))
		r, err := before.Reserve(need, "scarce")
		if err != nil {
			t.Fatal(err)
		}
		// A restarted scheduler finds the pod bound, and its claim allocated.
		claim, pod := r.Grants[0].Claim.DeepCopy(), need.Pod.DeepCopy()
		claim.Status.Allocation, pod.Spec.NodeName = r.Grants[0].Allocation, r.Node
		after.SetPod(pod)
		after.SetClaim(claim)
	}
	after.made = before.made
	before.lands("plain-1", fleet.GPUs(1))
	after.lands("plain-1", fleet.GPUs(1))
}

func TestPodsThatNameTheirNodeDoNotMakeItScarce(t *testing.T) {
	y := newYard(t, fleet.Many("n", 8, eightH100)...)
	for range 4 {
		y.place(fleet.GPUs(1), selecting(v1.LabelHostname, "n-0005"))
	}
	y.lands("n-0005", fleet.GPUs(1))
}

func TestSpreadStrategy(t *testing.T) {
	y := newYard(t, fleet.SharedH100("a", 2), fleet.SharedH100("b", 2), pluginH100("c"), pluginH100("d"))
	y.SetStrategy(fleet.SchedulerName, Spread)
	used := sets.New[string]()
	for range 4 {
		node, devices := y.place(fleet.MemoryShare("10Gi"))
		used.Insert(node + devices[0])
	}
	y.lands("c", countedGPUs(1))
	y.lands("d", countedGPUs(1))
	y.lands("c", countedGPUs(7), fleet.WithScheduler("packer"))
	if len(used) != 4 {
		t.Errorf("four shares are on %v, want a GPU each", sets.List(used))
	}
}

func TestDevicePluginMessages(t *testing.T) {
	amd := func(name string) fleet.Machine { return fleet.DevicePlugin(name, "amd.com/gpu", 8, nil) }
	y := newYard(t, amd("a"), amd("b"), eightH100("dra"), fleet.CPUOnly("cpu"))
	y.place(fleet.WithResource("amd.com/gpu", 5))
	y.place(fleet.WithResource("amd.com/gpu", 6))
	y.refuses("needs 4 amd.com/gpu on one node; 5 are free, at most 3 on a node", fleet.WithResource("amd.com/gpu", 4))
	y.refuses("needs 9 amd.com/gpu on one node; the largest has 8", fleet.WithResource("amd.com/gpu", 9))
	y.refuses("needs 1 nvidia.com/mig-1g.10gb on one node; the nodes have none", fleet.WithResource("nvidia.com/mig-1g.10gb", 1))
	y.refuses("needs 1 rdma/fabric0 on one node; the nodes have none", countedGPUs(1), fleet.WithResource("rdma/fabric0", 1))
}

func TestRDMANodesAreLeftForPodsThatNeedThem(t *testing.T) {
	y := newYard(t, offering(pluginH100("slots"), "rdma/fabric0", 100, 100), fleet.H100WithNICs("nics"),
		offering(pluginH100("plain"), "rdma/fabric8", 0, 0))
	y.lands("slots", countedGPUs(2), fleet.WithResource("rdma/fabric0", 1))
	y.lands("nics", fleet.GPUs(1), fleet.NICs(1))
	y.lands("plain", countedGPUs(6))
	y.place(countedGPUs(6))
}

func TestNodeThatOffersItsGPUsBothWays(t *testing.T) {
	both := offering(eightH100("n"), fleet.NVIDIAResource, 8, 8)
	y := newYard(t, both)
	y.refuses("this pod asks for both", fleet.GPUs(1), countedGPUs(1))
	claimed := y.ask(fleet.GPUs(1))
	r, err := y.Reserve(y.ask(countedGPUs(1)), "n")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := y.Reserve(claimed, "n"); err == nil {
		t.Error("a claim that was judged earlier got a GPU beside the device plugin's pod")
	}
	y.refuses("one way at a time; the device plugin's pods are using them", fleet.GPUs(1))
	y.Unreserve(r)
	if !slices.Contains(y.Wakeups(), claimed.Pod) {
		t.Error("the pod with a claim is not woken when the device plugin's pod leaves")
	}
	y.lands("n", fleet.GPUs(1))
	y.refuses("one way at a time; claims are using them", countedGPUs(1))
}

func TestGPUTypes(t *testing.T) {
	mixed := fleet.H100("mixed", 2)
	mixed.Slices[0].Spec.Devices[0] = fleet.A100("mixed", 1).Slices[0].Spec.Devices[0]
	y := newYard(t, fleet.A100("a100", 2), pluginH100("h100"), fleet.DevicePlugin("own", "metax-tech.com/gpu", 4, nil))
	y.AddSettings(Settings{GPUTypes: gputype.Mappings{{Type: "c500", Resources: []v1.ResourceName{"metax-tech.com/gpu"}}}})
	y.lands("h100", countedGPUs(1), ofType("h100,a100"))
	y.lands("a100", countedGPUs(1), ofType("A100-40GB, h100"))
	y.lands("h100", countedGPUs(7), ofType("h100"))
	y.lands("a100", countedGPUs(1), ofType("h100,a100"))
	y.lands("own", fleet.WithResource("metax-tech.com/gpu", 1), ofType("c500"))
	y.refuses("no node has type h10; the types present are: a100-40gb, c500, h100", fleet.GPUs(1), ofType("h10"))
	y.refuses("none is free; no node has type a1000;", countedGPUs(1), ofType("h100,a1000"))

	y.join(mixed)
	if _, devices := y.place(fleet.GPUs(1), ofType("h100,a100")); devices[0] != "gpu-1" {
		t.Errorf("got %v of a mixed node, want its H100, gpu-1", devices)
	}
	y.refuses("none is free", fleet.GPUs(1), ofType("h100"))
}

func TestNodesThatAreBeingRemoved(t *testing.T) {
	tolerating := func(key string) fleet.PodOption {
		return func(pod *v1.Pod) {
			pod.Spec.Tolerations = []v1.Toleration{{Key: key, Operator: v1.TolerationOpExists}}
		}
	}
	for _, key := range append([]string{candidateTaint, ""}, removalTaints...) {
		doomed := eightH100("doomed")
		y := newYard(t, doomed, eightH100("safe"))
		y.lands("doomed", fleet.GPUs(1))
		node := doomed.Node.DeepCopy()
		if key == "" {
			node.DeletionTimestamp = &node.CreationTimestamp
		} else {
			node.Spec.Taints = []v1.Taint{{Key: key, Effect: v1.TaintEffectNoSchedule}}
		}
		y.SetNode(node)
		y.lands("safe", tolerating(""))
		y.lands("safe", fleet.GPUs(7), tolerating(""))
		if key != candidateTaint {
			y.refuses("is being removed", fleet.GPUs(2), tolerating(""))
		}
		if key != "" {
			y.lands("doomed", fleet.GPUs(2), tolerating(key))
		}
	}
}

func TestEmptyKarpenterNodeStaysEmpty(t *testing.T) {
	pool := map[string]string{karpenterPoolLabel: "gpu"}
	y := newYard(t, eightH100("used").WithLabels(pool), eightH100("empty").WithLabels(pool))
	y.lands("used", fleet.GPUs(1), cores(100))
	y.lands("used", fleet.GPUs(1), cores(80))
}

func TestEphemeralStorage(t *testing.T) {
	disk := fleet.PodOption(func(pod *v1.Pod) {
		pod.Spec.Containers[0].Resources.Requests[v1.ResourceEphemeralStorage] = resource.MustParse("1000Gi")
	})
	y := newYard(t, eightH100("a"), eightH100("b"))
	y.lands("a", fleet.GPUs(1), disk)
	y.lands("b", fleet.GPUs(1), disk)
	if best := y.Best(y.ask(fleet.GPUs(1), disk), 1); len(best) > 0 {
		t.Errorf("a third pod fits on %v, where the disk is spoken for", best)
	}
}

func TestImageBreaksTies(t *testing.T) {
	machines := fleet.Many("n", 20, eightH100)
	y := newYard(t, machines...)
	short := fleet.PodOption(func(pod *v1.Pod) { pod.Spec.Containers[0].Image = "trainer" })
	y.lands("n-0000", fleet.GPUs(7), short)
	cached := machines[15].Node.DeepCopy()
	cached.Status.Images = []v1.ContainerImage{{Names: []string{imagesOf(fleet.Pod("p", short))[0]}, SizeBytes: 9 << 30}}
	y.SetNode(cached)
	y.lands("n-0000", fleet.GPUs(1), short)
	y.lands("n-0015", fleet.GPUs(7), short)
}

func TestWhatIsLearnedStaysBounded(t *testing.T) {
	y := newYard(t, fleet.SharedH100("n", 8))
	for i := range 3 * maxRequests {
		y.RemovePod(y.ask(fleet.MemoryShare(fmt.Sprint(100+i*200, "Mi"))).Pod)
	}
	if got := len(y.history.requests); got > maxRequests+minLessonPods || len(y.scorer.lesson.requests) != maxRequests {
		t.Errorf("%d requests are kept and %d learned, want about %d", got, len(y.scorer.lesson.requests), maxRequests)
	}
}

// BenchmarkPlace is the whole decision for each of 2,000 pods, from a cold start on 5,000 nodes.
