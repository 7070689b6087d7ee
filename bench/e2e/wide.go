package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
)

// variation is how a scenario departs from a plain fleet and queue. Any field may be left out.
type variation struct {
	node func(i int, machine fleet.Machine) fleet.Machine
	// before adds to the starting state, ahead of the queue.
	before func(context.Context, *sandbox.Cluster, scenario) error
	// need replaces the scenario's needs, and pod changes each queued pod.
	need func(i int) fleet.Part
	pod  fleet.PodOption
	// during runs beside the scheduler, until it ends or the last pod is bound.
	during func(context.Context, *sandbox.Cluster, scenario) error
	// arrives says that the pods are not queued, but come from controllers.
	arrives bool
	// podsPerNode is how many the fleet can take, if that is fewer than four a node.
	podsPerNode float64
}

var deployment = vary("deployment", variation{arrives: true, during: deploy})

var app = map[string]string{"app": "queue"}

// wideScenarios look for weak spots. They run only when named, or with --scenarios=wide.
var wideScenarios = []scenario{
	deployment,
	vary("extended-dra", variation{pod: fleet.WithResource(fleet.NVIDIAResource, 1)}).without(),
	vary("extended-plugin", variation{pod: fleet.WithResource(fleet.NVIDIAResource, 1), node: func(_ int, m fleet.Machine) fleet.Machine {
		return fleet.DevicePlugin(m.Node.Name, fleet.NVIDIAResource, 8, nil)
	}}).without(),
	vary("unique-selectors", variation{need: func(i int) fleet.Part {
		return fleet.GPUs(1).Where(fmt.Sprintf("device.attributes[%q].productName != 'model-%d'", fleet.NVIDIADriver, i))
	}}),
	vary("unique-states", variation{
		node: func(i int, m fleet.Machine) fleet.Machine { return withOddMemory(fleet.SharedH100(m.Node.Name, 8), i) },
		need: func(i int) fleet.Part { return fleet.MemoryShare(fmt.Sprintf("%dGi", 1+i%40)) },
	}),
	vary("unique-requests", variation{before: takeOddCPU, pod: withOddCPU}),
	vary("anti-affinity", variation{podsPerNode: 1, pod: func(pod *v1.Pod) {
		pod.Labels, pod.Spec.Affinity = app, &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{
			{TopologyKey: v1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: app}},
		}}}
	}}),
	vary("topology-spread", variation{pod: spreadOver(poolLabel, v1.DoNotSchedule)}),
	vary("soft-spread", variation{pod: spreadOver(v1.LabelHostname, v1.ScheduleAnyway)}),
	vary("mostly-tainted", variation{podsPerNode: 0.8, node: func(i int, m fleet.Machine) fleet.Machine {
		if i%10 != 9 {
			m.Node.Spec.Taints = []v1.Taint{{Key: "reserved", Effect: v1.TaintEffectNoSchedule}}
		}
		return m
	}}),
	vary("network-pools", variation{node: attachToRack}),
	vary("many-waiting", variation{before: enqueueHopeless, during: freeDevices}).busy(1),
	vary("republish", variation{during: republish}),
	vary("api-limits", variation{
		node: func(_ int, m fleet.Machine) fleet.Machine {
			return fleet.H100(m.Node.Name, resourceapi.ResourceSliceMaxDevices)
		},
		need: func(int) fleet.Part { return fleet.SeparateGPUs(resourceapi.DeviceRequestsMaxSize) },
	}),
}

func vary(name string, v variation) scenario {
	return scenario{name: name, nodes: 1000, pods: 500, machine: eightGPUs(fleet.H100), needs: oneGPU, variation: v, isVaried: true}
}

// without takes the claims from a scenario's pods.
func (s scenario) without() scenario {
	s.needs = nil
	return s
}

func (s scenario) busy(gpus int) scenario {
	s.busyGPUs = []int{gpus}
	return s
}

func spreadOver(key string, action v1.UnsatisfiableConstraintAction) fleet.PodOption {
	return func(pod *v1.Pod) {
		pod.Labels, pod.Spec.TopologySpreadConstraints = app, []v1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: action, LabelSelector: &metav1.LabelSelector{MatchLabels: app}},
		}
	}
}

// withOddMemory gives a node's GPUs sizes that no other node has, so that no answer is shared.
func withOddMemory(m fleet.Machine, seed int) fleet.Machine {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	for _, device := range m.Slices[0].Spec.Devices {
		memory := device.Capacity["memory"]
		memory.Value.Set(int64(41<<10+random.IntN(39<<10)) << 20)
		memory.RequestPolicy = nil
		device.Capacity["memory"] = memory
	}
	return m
}

// withOddCPU has a pod ask for an amount that its name decides.
func withOddCPU(pod *v1.Pod) {
	millicores := 1 + int64(crc32.ChecksumIEEE([]byte(pod.Name))%16000)
	pod.Spec.Containers[0].Resources.Requests[v1.ResourceCPU] = *resource.NewMilliQuantity(millicores, resource.DecimalSI)
}

// takeOddCPU leaves nearly every node a different amount of CPU.
func takeOddCPU(ctx context.Context, cluster *sandbox.Cluster, s scenario) error {
	return sandbox.InParallel(ctx, indexes(s.nodes), func(ctx context.Context, i int) error {
		pod := fleet.Pod("resident-"+nodeName(i), fleet.OnNode(nodeName(i)), withOddCPU)
		_, err := cluster.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		return err
	})
}

// attachToRack puts the GPUs of every ten nodes in one pool that all ten reach.
func attachToRack(i int, m fleet.Machine) fleet.Machine {
	rack := fmt.Sprint("rack-", i/10)
	m = fleet.CPUOnly(m.Node.Name).WithLabels(map[string]string{"rack": rack})
	if i%10 == 0 {
		m.Slices = fleet.H100(rack, 80).Slices
		m.Slices[0].Spec.NodeName, m.Slices[0].Spec.NodeSelector = nil, &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
			MatchExpressions: []v1.NodeSelectorRequirement{{Key: "rack", Operator: v1.NodeSelectorOpIn, Values: []string{rack}}},
		}}}
	}
	return m
}

// waitUntilScheduling returns once the scheduler has rejected a pod. Its webhooks answer by then.
func waitUntilScheduling(ctx context.Context, cluster *sandbox.Cluster) error {
	pods := cluster.Client.CoreV1().Pods(metav1.NamespaceDefault)
	probe := fleet.Pod("probe", fleet.WithResource("example.com/absent", 1))
	if err := cluster.Apply(ctx, probe); err != nil {
		return err
	}
	err := wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		pod, err := pods.Get(ctx, probe.Name, metav1.GetOptions{})
		return err == nil && len(pod.Status.Conditions) > 0, err
	})
	return errors.Join(err, pods.Delete(ctx, probe.Name, metav1.DeleteOptions{}))
}

func deploy(ctx context.Context, cluster *sandbox.Cluster, s scenario) error {
	if err := waitUntilScheduling(ctx, cluster); err != nil {
		return err
	}
	return cluster.Apply(ctx, fleet.Template("queue", oneGPU...), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "queue"},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(s.pods)), Selector: &metav1.LabelSelector{MatchLabels: app},
			Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: app}, Spec: fleet.Pod("", fleet.WithTemplate("queue")).Spec},
		},
	})
}

// enqueueHopeless puts ten pods that fit nowhere ahead of each that does.
func enqueueHopeless(ctx context.Context, cluster *sandbox.Cluster, s scenario) error {
	return sandbox.InParallel(ctx, indexes(10*s.pods), func(ctx context.Context, i int) error {
		_, err := enqueue(ctx, cluster.Client, fmt.Sprint("hopeless-", i), fleet.GPUs(9), nil)
		return err
	})
}

// freeDevices ends the resident pods one after another. Each could help a waiting pod.
func freeDevices(ctx context.Context, cluster *sandbox.Cluster, s scenario) error {
	for i := 0; i < s.nodes && pause(ctx); i++ {
		// A half-ended pod would fail the audit.
		if err := finish(context.WithoutCancel(ctx), cluster.Client, "resident-"+nodeName(i)); err != nil {
			return err
		}
	}
	return nil
}

// republish gives every pool a new generation, as a restarted driver does.
func republish(ctx context.Context, cluster *sandbox.Cluster, s scenario) error {
	return sandbox.InParallel(context.WithoutCancel(ctx), indexes(s.nodes), func(ctx context.Context, i int) error {
		slice := s.machine(nodeName(i)).Slices[0]
		slice.UID, slice.Spec.Pool.Generation = "", 2
		_, err := cluster.Client.ResourceV1().ResourceSlices().Update(ctx, slice, metav1.UpdateOptions{})
		return err
	})
}

func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(20 * time.Millisecond):
		return true
	}
}
