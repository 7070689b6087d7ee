// Package packing tests the choice of nodes and devices through the scheduler binary.
package packing

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/gputype"
)

const config = `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: gpu-scheduler
  pluginConfig:
  - name: GPU
    args:
      gpuTypes: [{type: c500, resources: [metax-tech.com/gpu]}]
- schedulerName: spreader
  pluginConfig:
  - name: GPU
    args: {strategy: Spread}
`

// scene is one case's part of a shared cluster. Its nodes and pods carry its name.
type scene struct {
	*world.World
	name string
	pods int
}

func (s *scene) add(machines ...fleet.Machine) {
	for _, m := range machines {
		s.Must(s.AddMachines(s.T.Context(), m.WithLabels(map[string]string{"scene": s.name})))
	}
}

// pod creates a pod, with a claim of the same name if there are parts.
func (s *scene) pod(parts []fleet.Part, options ...fleet.PodOption) string {
	s.pods++
	name := fmt.Sprint(s.name, "-", s.pods)
	if len(parts) > 0 {
		s.Create(fleet.Claim(name, parts...))
		options = append(options, fleet.WithClaim(name))
	}
	pod := fleet.Pod(name, options...)
	pod.Spec.NodeSelector = map[string]string{"scene": s.name}
	s.Create(pod)
	return name
}

func (s *scene) patchNode(name, patch string, subresources ...string) {
	_, err := s.Client.CoreV1().Nodes().Patch(s.T.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	s.Must(err)
}

// settle returns once the scheduler has seen every earlier change to a node, since one watch delivers them in order.
func (s *scene) settle() {
	name := fmt.Sprint(s.name, "-marker-", s.pods)
	s.add(fleet.DevicePlugin(name, "gpu.intel.com/xe", 1, nil))
	s.BoundTo(s.pod(nil, fleet.WithResource("gpu.intel.com/xe", 1)), name)
}

func claim(parts ...fleet.Part) []fleet.Part { return parts }
func counted(gpus int) fleet.PodOption       { return fleet.WithResource(fleet.NVIDIAResource, gpus) }

func plugin(name string) fleet.Machine {
	return fleet.DevicePlugin(name, fleet.NVIDIAResource, 8, map[string]string{"karpenter.k8s.aws/instance-gpu-name": "l40s"})
}

func ofType(types string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Annotations = map[string]string{gputype.Annotation: types} }
}

func TestThroughTheScheduler(t *testing.T) {
	w := world.New(t)
	var scenes []func()
	for _, c := range []struct {
		name     string
		machines []fleet.Machine
		run      func(*scene)
	}{
		{"whole", append(fleet.Many("whole-dra", 8, eightH100), fleet.Many("whole-plugin", 8, plugin)...), smallPodsLeaveWholeNodes},
		{"mig", []fleet.Machine{fleet.MIGH100("mig", 2)}, partitionsShareOneGPU},
		{"nics", []fleet.Machine{fleet.A100WithNICs("nics")}, gpusFollowTheirNICs},
		{"types", []fleet.Machine{fleet.A100("types-a100", 1), plugin("types-l40s"), fleet.DevicePlugin("types-own", "metax-tech.com/gpu", 2, nil)}, typesRestrictAndRank},
		{"both", []fleet.Machine{{Node: plugin("both").Node, Slices: eightH100("both").Slices}}, oneWayAtATime},
		{"late", nil, devicesComeLate},
		{"leaving", fleet.Many("leaving", 8, plugin), removalAndImages},
		{"spread", fleet.Many("spread", 6, eightH100), spreadingProfile},
	} {
		(&scene{World: w, name: c.name}).add(c.machines...)
		scenes = append(scenes, func() {
			t.Run(c.name, func(t *testing.T) { c.run(&scene{World: &world.World{Cluster: w.Cluster, T: t}, name: c.name}) })
		})
	}
	path := filepath.Join(t.TempDir(), "config.yaml")
	w.Must(os.WriteFile(path, []byte(config), 0o600))
	w.Schedule("--config=" + path)
	for _, run := range scenes {
		run()
	}
	w.Audit()
}

func eightH100(name string) fleet.Machine { return fleet.H100(name, 8) }

func smallPodsLeaveWholeNodes(s *scene) {
	for _, round := range []struct{ pods, gpus int }{{64, 1}, {8, 8}} {
		var names []string
		for range round.pods {
			names = append(names, s.pod(nil, counted(round.gpus)))
		}
		for _, name := range names {
			s.Bound(name)
		}
	}
	s.Pending(s.pod(nil, counted(1)), "needs 1 nvidia.com/gpu on one node; none is free", "needs 1 gpu.nvidia.com on one node; none is free")
}

func partitionsShareOneGPU(s *scene) {
	s.Bound(s.pod(claim(fleet.MIG("3g.40gb", 1))))
	s.Bound(s.pod(claim(fleet.MIG("4g.40gb", 1))))
	s.Bound(s.pod(claim(fleet.GPUs(1))))
}

func gpusFollowTheirNICs(s *scene) {
	name := s.pod(claim(fleet.GPUs(4), fleet.NICs(4)))
	s.Bound(name)
	if got, want := s.Devices(name)[:4], []string{"gpu-0", "gpu-2", "gpu-4", "gpu-6"}; !slices.Equal(got, want) {
		s.T.Errorf("got %v, want one GPU on each NIC's root: %v", got, want)
	}
}

func typesRestrictAndRank(s *scene) {
	s.BoundTo(s.pod(nil, counted(1), ofType("l40s,a100")), "types-l40s")
	s.BoundTo(s.pod(nil, counted(1), ofType("a100,l40s")), "types-a100")
	s.BoundTo(s.pod(nil, counted(1), ofType("a100,l40s")), "types-l40s")
	s.BoundTo(s.pod(nil, fleet.WithResource("metax-tech.com/gpu", 1), ofType("c500")), "types-own")

	misspelt := s.pod(nil, counted(1), ofType("l41s"))
	s.Pending(misspelt, "no node has type l41s; the types present are: a100-40gb, c500, h100, l40s")
	patch := fmt.Sprintf(`{"metadata":{"annotations":{%q:"l40s"}}}`, gputype.Annotation)
	_, err := s.Client.CoreV1().Pods(world.Namespace).Patch(s.T.Context(), misspelt, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	s.Must(err)
	s.BoundTo(misspelt, "types-l40s")
}

func oneWayAtATime(s *scene) {
	first := s.pod(nil, counted(1))
	s.Bound(first)
	claimant := s.pod(claim(fleet.GPUs(8)))
	s.Pending(claimant, "only one way at a time")
	s.Delete(first)
	s.Bound(claimant)
	s.Pending(s.pod(nil, counted(1)), "claims are using them")
}

func devicesComeLate(s *scene) {
	dra := fleet.MI300X("late-dra", 8)
	s.add(fleet.Machine{Node: dra.Node}, fleet.CPUOnly("late-plugin"))
	claimant, counter := s.pod(claim(fleet.AMDGPUs(8))), s.pod(nil, fleet.WithResource("amd.com/gpu", 2))
	s.Pending(claimant, "the nodes have none")
	s.Pending(counter, "needs 2 amd.com/gpu on one node; the nodes have none")
	s.Create(dra.Slices[0])
	s.BoundTo(claimant, "late-dra")
	s.patchNode("late-plugin", `{"status":{"capacity":{"amd.com/gpu":"8"},"allocatable":{"amd.com/gpu":"8"}}}`, "status")
	s.BoundTo(counter, "late-plugin")
}

func removalAndImages(s *scene) {
	tolerant := func(pod *v1.Pod) { pod.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}} }
	doomed := s.Bound(s.pod(nil, counted(1)))
	cached := "leaving-0007"
	if doomed == cached {
		cached = "leaving-0006"
	}
	s.patchNode(doomed, `{"spec":{"taints":[{"key":"karpenter.sh/disrupted","effect":"NoSchedule"}]}}`)
	s.patchNode(cached, `{"status":{"images":[{"names":["example.com/workload:v1"],"sizeBytes":9000000000}]}}`, "status")
	s.settle()
	s.BoundTo(s.pod(nil, counted(1), tolerant), cached)
}

func spreadingProfile(s *scene) {
	var nodes []string
	for range 6 {
		nodes = append(nodes, s.Bound(s.pod(claim(fleet.GPUs(1)), fleet.WithScheduler("spreader"))))
	}
	if slices.Sort(nodes); len(slices.Compact(slices.Clone(nodes))) != 6 {
		s.T.Errorf("the pods are on %v, want a node each", nodes)
	}
}
