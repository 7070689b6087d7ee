package spread

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/events"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

var autoscalerCases = testCases{
	"consolidation":                     testConsolidation("packed", equalTargets+strict),
	"consolidation by topologyKey":      testConsolidation("packed-zones", byLabel+strict),
	"growth from zero":                  testGrowthFromZero("zero", strings.Replace(equalTargets, "name: a,", "name: a, weight: 2,", 1)+strict),
	"growth from zero with overriders":  testGrowthFromZero("zero-rocm", equalTargets+rocmSuffix),
	"growth from zero by dynamic share": testGrowthFromZero("zero-dynamic", equalTargets+rocmSuffix+"\n  dynamicWeight: AvailableReplicas"),
	"growth from zero without pins":     testGrowthFromZero("zero-union", equalTargets),
}

// withPluginGPU replaces the scene's claim, since autoscalers do not count claims by default.
func withPluginGPU(template *v1.PodTemplateSpec) {
	template.Spec.ResourceClaims, template.Spec.Containers[0].Resources.Claims = nil, nil
	template.Spec.Containers[0].Resources.Limits = v1.ResourceList{fleet.NVIDIAResource: *resource.NewQuantity(1, resource.DecimalSI)}
}

func (s *scene) deployWithPluginGPUs(replicaCount int32) {
	template := s.template()
	withPluginGPU(&template)
	s.Create(&appsv1.Deployment{Name: s.name, Spec: appsv1.DeploymentSpec{Replicas: &replicaCount, Selector: s.selector(), Template: template}})
}

func (s *scene) newPluginNode(pool string, gpuCount int) fleet.Machine {
	return fleet.DevicePlugin(pool+"-"+s.name, fleet.NVIDIAResource, gpuCount, nil).WithLabels(map[string]string{s.name: pool})
}

// listFeasiblePools asks kube-scheduler's default filters, as an autoscaler does, about an empty node in each pool.
// Pool c is in no named target.
func (s *scene) listFeasiblePools(pod v1.Pod) (pools string) {
	ctx := s.T.Context()
	var nodes []*v1.Node
	for _, pool := range []string{"a", "b", "c"} {
		nodes = append(nodes, s.newPluginNode(pool, 8).Node)
	}
	snapshot := cache.NewSnapshot(nil, nodes)
	newRecorder := func(string) events.EventRecorderLogger { return &events.FakeRecorder{} }
	sched, err := scheduler.New(ctx, s.Client, informers.NewSharedInformerFactory(s.Client, 0), nil, newRecorder,
		scheduler.WithNodeInfoSnapshot(snapshot))
	s.Must(err)
	profile, state := sched.Profiles[v1.DefaultSchedulerName], framework.NewCycleState()
	pod.Spec.NodeName = ""
	_, status, _ := profile.RunPreFilterPlugins(ctx, state, &pod)
	s.Must(status.AsError())
	for _, node := range nodes {
		info, err := snapshot.Get(node.Name)
		if s.Must(err); profile.RunFilterPlugins(ctx, state, &pod, info).IsSuccess() {
			pools += node.Labels[s.name]
		}
	}
	return pools
}

func testConsolidation(name, spec string) func(*testing.T, *world.World) {
	return func(t *testing.T, w *world.World) {
		s := newScene(t, w, name)
		s.Must(s.AddMachines(t.Context(), s.newPluginNode("a", 8), s.newPluginNode("b", 8)))
		s.policy(spec)
		s.summary("a 0/0, b 0/0")
		s.deployWithPluginGPUs(2)
		running, _ := s.expect(1, 1, 0, 0)
		for _, pod := range running {
			if pools := s.listFeasiblePools(pod); pools != poolOf(pod) {
				t.Errorf("an autoscaler would move the pod in pool %s to any of %q", poolOf(pod), pools)
			}
		}
	}
}

// Target a has one GPU, and b has no node.
func testGrowthFromZero(name, spec string) func(*testing.T, *world.World) {
	return func(t *testing.T, w *world.World) {
		s := newScene(t, w, name)
		s.Must(s.AddMachines(t.Context(), s.newPluginNode("a", 1)))
		s.policy(spec)
		s.deployWithPluginGPUs(1)
		s.expect(1, 0, 0, 0)
		s.scale(2)
		_, waiting := s.expect(1, 0, 0, 1)
		if pools := s.listFeasiblePools(waiting[0]); !slices.Contains([]string{"b", "ab"}, pools) {
			t.Errorf("an autoscaler would add a node to any of the pools %q", pools)
		}
		s.Must(s.AddMachines(t.Context(), s.newPluginNode("b", 8)))
		s.expect(1, 1, 0, 0)
	}
}
