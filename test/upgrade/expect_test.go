package upgrade

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/fabric"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

const scheduleTimeout = time.Second

var podGroups = schema.GroupVersionResource{Group: "scheduling.x-k8s.io", Version: "v1alpha1", Resource: "podgroups"}

// listAssignments returns the node of each running pod and the allocation of each claim, by name and UID.
func (c cluster) listAssignments() map[string]any {
	state, err := audit.List(c.T.Context(), c.Client)
	c.Must(err)
	assignments := map[string]any{}
	for _, pod := range state.Pods {
		if pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil {
			assignments[fmt.Sprint("pod ", pod.Name, " ", pod.UID)] = pod.Spec.NodeName
		}
	}
	for _, claim := range state.Claims {
		if claim.Status.Allocation != nil {
			assignments[fmt.Sprint("claim ", claim.Name, " ", claim.UID)] = claim.Status
		}
	}
	return assignments
}

// testUpgradedCluster takes a cluster that today's scheduler has taken over, and the result of listAssignments
// before that.
func testUpgradedCluster(t *testing.T, c cluster, assignments map[string]any) {
	// The previous release would have deleted the degraded gang's last member after this timeout.
	for _, name := range []string{"whole", "degraded"} {
		patch := fmt.Appendf(nil, `{"spec": {"scheduleTimeoutSeconds": %d}}`, int(scheduleTimeout.Seconds()))
		_, err := c.Dynamic.Resource(podGroups).Namespace(world.Namespace).
			Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
		c.Must(err)
	}
	time.Sleep(3 * scheduleTimeout)
	c.Create(fleet.Pod("after-timeout", inPool("claims")))
	c.Bound("after-timeout")
	c.Delete("after-timeout")
	if diff := cmp.Diff(assignments, c.listAssignments()); diff != "" {
		t.Fatalf("the upgrade changed pods or allocations (-before +after):\n%s", diff)
	}

	for name, test := range map[string]func(cluster){
		"whole gang":           testWholeGang,
		"degraded gang":        testDegradedGang,
		"overriders":           testOverriders,
		"aggregated policy":    testAggregatedPolicy,
		"claims":               testClaims,
		"PodSchedulingContext": testSchedulingContext,
		"gpuTypes":             testGPUTypes,
		"strategy":             testStrategy,
		"starvation arguments": testStarvationArguments,
		"flags":                testFlags,
	} {
		t.Run(name, func(t *testing.T) { test(cluster{&world.World{Cluster: c.Cluster, T: t}}) })
	}
	c.Audit()
}

func (c cluster) expectRunning(pod v1.Pod) {
	c.T.Helper()
	if current := c.Pod(pod.Name); current.UID != pod.UID || current.DeletionTimestamp != nil {
		c.T.Errorf("pod %s was deleted", pod.Name)
	}
}

func testWholeGang(c cluster) {
	members := c.Pods("app=whole")
	node := members[0].Spec.NodeName
	// The other node has free GPUs, but is in another clique.
	c.scaleDeployment("whole", 3)
	c.waitForPlacement("whole", map[string]int{node: 2, pending: 1})
	c.scaleDeployment("whole", 2)
	c.waitForPlacement("whole", map[string]int{node: 2})
	c.Delete(members[1].Name)
	c.waitForPlacement("whole", map[string]int{node: 2})
	c.expectRunning(members[0])
}

func testDegradedGang(c cluster) {
	members := c.waitForPlacement("degraded", map[string]int{"degraded-0": 1, pending: 2})
	uncordon := func(node *v1.Node) { node.Spec.Unschedulable = false }
	// The gang has started, so one replacement is bound although minMember are not.
	c.EditNode("degraded-1", uncordon)
	c.waitForPlacement("degraded", map[string]int{"degraded-0": 1, "degraded-1": 1, pending: 1})
	c.EditNode("degraded-2", uncordon)
	c.waitForPlacement("degraded", map[string]int{"degraded-0": 1, "degraded-1": 1, "degraded-2": 1})
	for _, member := range members {
		c.expectRunning(member)
	}
}

func testOverriders(c cluster) {
	original := c.Pods("app=overridden")
	describe := func(pod v1.Pod) []any {
		main := pod.Spec.Containers[0]
		return []any{
			main.Image, main.Command, main.Args, main.WorkingDir, pod.Spec.InitContainers[0].Image, pod.Labels["architecture"],
			pod.Annotations["example.com/architecture"], pod.Annotations["gpusched.io/spread-target"],
		}
	}
	expected := map[string][]any{}
	for _, pod := range original {
		expected[pod.Spec.NodeName] = describe(pod)
	}
	c.scaleDeployment("overridden", 6)
	for _, pod := range c.waitForPlacement("overridden", map[string]int{"overridden-h100": 4, "overridden-a100": 2}) {
		if diff := cmp.Diff(expected[pod.Spec.NodeName], describe(pod)); diff != "" {
			c.T.Errorf("pod %s differs from the previous release's on its target (-want +got):\n%s", pod.Name, diff)
		}
	}
	// The scheduler recognizes the previous release's deletion costs as its own, and so corrects them.
	isFirstReplica := func(pod v1.Pod) bool { return pod.Annotations[v1.PodDeletionCost] == "-1" }
	c.Delete(original[slices.IndexFunc(original, isFirstReplica)].Name)
	c.waitForPlacement("overridden", map[string]int{"overridden-h100": 4, "overridden-a100": 2})
	c.Eventually(func() error {
		var costs []string
		for _, pod := range c.Pods("app=overridden") {
			costs = append(costs, pod.Annotations[v1.PodDeletionCost])
		}
		if slices.Sort(costs); !slices.Equal(costs, []string{"-1", "-2", "-3", "-4", "-5", "-6"}) {
			return fmt.Errorf("the deletion costs are %v, want -1 to -6", costs)
		}
		return nil
	})
	c.scaleDeployment("overridden", 3)
	c.waitForPlacement("overridden", map[string]int{"overridden-h100": 2, "overridden-a100": 1})
}

func testAggregatedPolicy(c cluster) {
	c.scaleDeployment("aggregated", 5)
	c.waitForPlacement("aggregated", map[string]int{"aggregated-0": 4, "aggregated-1": 1})
}

func testClaims(c cluster) {
	c.Create(fleet.Pod("fenced", inPool("claims"), fleet.WithClaim("fenced")))
	c.Create(fleet.Pod("shared-2", fleet.WithClaim("shared")))
	c.BoundTo("fenced", "claims-0")
	c.BoundTo("shared-2", "claims-0")
	// Each new pod fits only after the deletion of one that the previous release placed.
	for previous, request := range map[string]struct {
		pool string
		part fleet.Part
	}{
		"extended": {"claims", fleet.GPUs(2)},
		"mig":      {"mig", fleet.MIG("7g.80gb", 1)},
		"share":    {"shares", fleet.MemoryShare("50Gi")},
	} {
		name := "after-" + previous
		c.Create(fleet.Claim(name, request.part), fleet.Pod(name, inPool(request.pool), fleet.WithClaim(name)))
		c.Pending(name)
		c.Delete(previous)
		c.BoundTo(name, request.pool+"-0")
	}
}

func testSchedulingContext(c cluster) {
	schedulingContext, err := c.getSchedulingContext("fabric")
	c.Must(err)
	c.Must(fabric.Start(c.T.Context(), c.Config, fabricDriver, map[string]int{"a": 1}))
	c.BoundTo("fabric", schedulingContext.Spec.SelectedNode)
}

func testGPUTypes(c cluster) {
	c.Pending("typed", "capped-h100")
	c.Must(c.AddMachines(c.T.Context(),
		withLabels(fleet.H100("typed-h100", 1), "power", "capped"),
		withLabels(fleet.MI300X("typed-amd", 1)),
		withLabels(fleet.DevicePlugin("typed-metax", "metax-tech.com/gpu", 1, nil)),
	))
	c.Create(
		fleet.Claim("by-driver", fleet.AMDGPUs(1)),
		fleet.Pod("by-driver", withGPUType("instinct"), fleet.WithClaim("by-driver")),
		fleet.Pod("by-resource", withGPUType("c500"), fleet.WithResource("metax-tech.com/gpu", 1)),
	)
	c.BoundTo("typed", "typed-h100")
	c.BoundTo("by-driver", "typed-amd")
	c.BoundTo("by-resource", "typed-metax")
}

func testStrategy(c cluster) {
	c.Must(c.AddMachines(c.T.Context(), withLabels(fleet.H100("strategy-0", 4)), withLabels(fleet.H100("strategy-1", 4))))
	c.Create(fleet.Pod("strategy-1", world.Selecting("strategy-1"), withGPUs(1)))
	c.Bound("strategy-1")
	c.Create(fleet.Pod("strategy-0", world.Selecting("strategy-0"), withGPUs(2)))
	c.Bound("strategy-0")
	c.Create(fleet.Pod("spread", inPool("strategy"), withGPUs(1), fleet.WithScheduler("gpu-spreader")))
	c.BoundTo("spread", "strategy-1")
}

func testStarvationArguments(c cluster) {
	c.Must(c.AddMachines(c.T.Context(), withLabels(fleet.H100("starvation-0", 2))))
	c.Create(fleet.Pod("small", inPool("starvation"), withGPUs(1)))
	c.Bound("small")
	c.Create(fleet.Pod("large", inPool("starvation"), withGPUs(2)))
	// With the default holdAfter, this takes ten minutes. Pods are bound until the hold begins.
	attemptCount := 0
	c.Eventually(func() error {
		attemptCount++
		name := fmt.Sprint("later-", attemptCount)
		c.Create(fleet.Pod(name, inPool("starvation"), withGPUs(1)))
		defer c.Delete(name)
		var condition *v1.PodCondition
		c.Eventually(func() error {
			pod := c.Pod(name)
			if condition = world.Refusal(pod); condition == nil && pod.Spec.NodeName == "" {
				return fmt.Errorf("pod %s has not been tried", name)
			}
			return nil
		})
		if condition == nil || !strings.Contains(condition.Message, "held for pod default/large") {
			return fmt.Errorf("pod %s has condition %v, want a hold for pod large", name, condition)
		}
		return nil
	})
}

func testFlags(c cluster) {
	configuration, err := c.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().
		Get(c.T.Context(), sandbox.InstallName, metav1.GetOptions{})
	c.Must(err)
	index := slices.IndexFunc(configuration.Webhooks, func(webhook registrationv1.ValidatingWebhook) bool {
		return slices.Contains(webhook.Rules[0].Resources, "resourceclaims/status")
	})
	if index < 0 || *configuration.Webhooks[index].FailurePolicy != registrationv1.Ignore {
		c.T.Errorf("want a guard with failurePolicy Ignore for --device-guard=BestEffort, got %v", configuration.Webhooks)
	}
	expectSubstrings(c.T, c.getEffectiveConfig(c.readFlags("flags-service.txt")),
		"resourceNamespace: scheduling", "bindingTimeout: 5m", "timeout: 10m", "holdFor: 1h")
}

func expectSubstrings(t testing.TB, text string, substrings ...string) {
	t.Helper()
	missing := slices.DeleteFunc(slices.Clone(substrings), func(s string) bool { return strings.Contains(text, s) })
	if len(missing) > 0 {
		t.Errorf("want %q in:\n%s", missing, text)
	}
}
