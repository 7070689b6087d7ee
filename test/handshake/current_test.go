package handshake

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fabric"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/apis/podscheduling"
	"gpusched.io/gpusched/pkg/claims"
)

// example is the driver that the example controller serves. The tests play all others themselves.
const example = "fabric.example.com"

func TestCurrent(t *testing.T) {
	t.Parallel()
	s := scene{world.New(t), podscheduling.Resource}
	s.Must(s.ApplyFiles(t.Context(), spreadCRD, podGroupCRD))
	flags := []string{s.WithConfig(profiles), s.WithWebhooks()}
	scheduler := s.Schedule(flags...)
	s.Leads(scheduler)

	s.add(node("early", 0, fabric.RackLabel, "early"))
	s.Create(fleet.Pod("early", inPool("early"), s.asking("early", example, 1)))
	s.Pending("early", "podschedulingcontexts.gpusched.io, which is not installed")
	s.Must(s.ApplyFiles(t.Context(), "../../manifests/crds/gpusched.io_podschedulingcontexts.yaml"))
	s.Must(fabric.Start(t.Context(), s.Config, example, map[string]int{"early": 1, "chassis": 4, "mixed": 1, "spread-a": 16, "spread-b": 3}))
	s.BoundTo("early", "early-0")

	for name, run := range map[string]func(scene){
		"example controller":     exampleController,
		"mixed with our claims":  mixedClaims,
		"node is held":           nodeIsHeld,
		"silent controller":      silentController,
		"two controllers":        twoControllers,
		"spread policy":          spreadPolicy,
		"failed device":          failedDevice,
		"guard":                  guardChecksController,
		"pod of the same name":   podOfSameName,
		"refusals are rechecked": refusalsAreRechecked,
	} {
		t.Run(name, func(t *testing.T) { run(s.in(t)) })
	}
	t.Run("metric", func(t *testing.T) { waitingIsCounted(s.in(t), scheduler) })
	t.Run("restart", func(t *testing.T) {
		restart(s.in(t), func() { s.Must(scheduler.Kill()) }, func() {
			// This gate changes which plugins run in PreBind.
			s.Leads(s.Schedule(append(flags, "--feature-gates=NominatedNodeNameForExpectation=true")...))
		})
	})
	s.AuditHoldings()
}

func (s scene) add(machines ...fleet.Machine) { s.Must(s.AddMachines(s.T.Context(), machines...)) }

// asking creates a claim for a driver's devices, and the class for it.
func (s scene) asking(claim, driver string, count int) fleet.PodOption {
	class := fleet.Class(driver, "false")
	class.Annotations = map[string]string{claims.ControllerAnnotation: driver}
	s.Create(class, fleet.Claim(claim, fleet.Devices("device", driver, count)))
	return fleet.WithClaim(claim)
}

// answer sets the unsuitable nodes of claims, and drops all other answers.
func (s scene) answer(pod string, answers ...podscheduling.Answer) {
	s.T.Helper()
	patch, err := json.Marshal(map[string]any{"status": podscheduling.Status{ResourceClaims: answers}})
	s.Must(err)
	_, err = s.api(s.contexts).Patch(s.T.Context(), pod, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	s.Must(err)
}

func refusing(claim string, nodes ...string) podscheduling.Answer {
	return podscheduling.Answer{Name: claim, UnsuitableNodes: nodes}
}

// allocate gives a claim a device for a node, and leaves reserving it to the scheduler.
func (s scene) allocate(name, node string) {
	s.T.Helper()
	s.Must(s.tryAllocate(name, node, resourceapi.DeviceRequestAllocationResult{Driver: "hand.example.com", Pool: node, Device: name}))
}

func (s scene) tryAllocate(name, node string, device resourceapi.DeviceRequestAllocationResult) error {
	api, claim := s.Client.ResourceV1().ResourceClaims(world.Namespace), s.Claim(name)
	claim.Finalizers, device.Request = []string{resourceapi.Finalizer}, "device"
	claim, err := api.Update(s.T.Context(), claim, metav1.UpdateOptions{})
	s.Must(err)
	claim.Status.Allocation = &resourceapi.AllocationResult{
		Devices: resourceapi.DeviceAllocationResult{Results: []resourceapi.DeviceRequestAllocationResult{device}},
		NodeSelector: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
			MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{node}}},
		}}},
	}
	_, err = api.UpdateStatus(s.T.Context(), claim, metav1.UpdateOptions{})
	return err
}

// served checks a pod's node, that its claims are reserved for it, and that its context is gone.
func (s scene) served(pod, node string) {
	s.T.Helper()
	s.BoundTo(pod, node)
	for _, key := range claims.Keys(s.Pod(pod)) {
		if claim := s.Claim(key.Name); !claims.ReservedFor(claim, s.Pod(pod)) {
			s.T.Fatalf("claim %s of pod %s has status %+v", key.Name, pod, claim.Status)
		}
	}
	s.noOffer(pod)
}

func exampleController(s scene) {
	s.add(node("racks", "bare"), node("racks", "chassis", fabric.RackLabel, "chassis"))
	s.Create(fleet.Pod("first", inPool("racks"), preferring("racks-bare"), s.asking("first", example, 3)))
	s.served("first", "racks-chassis")
	s.Create(fleet.Pod("second", inPool("racks"), s.asking("second", example, 2)))
	s.Pending("second", "2 node(s) were refused by driver "+example)
	s.Delete("first")
	s.served("second", "racks-chassis")
	if got := s.Devices("second"); len(got) != 2 {
		s.T.Errorf("got devices %v, want two", got)
	}
}

func mixedClaims(s scene) {
	s.add(fleet.H100("mixed-no-chassis", 1).WithLabels(map[string]string{"pool": "mixed"}), node("mixed", "no-gpu", fabric.RackLabel, "mixed"),
		fleet.H100("mixed-both", 2).WithLabels(map[string]string{"pool": "mixed", fabric.RackLabel: "mixed"}))
	s.Create(fleet.Claim("local", fleet.GPUs(1)), fleet.Pod("mixed", inPool("mixed"), fleet.WithClaim("local"), s.asking("remote", example, 1)))
	s.served("mixed", "mixed-both")

	s.Ask("one-claim", fleet.GPUs(1), fleet.Devices("remote", example, 1))
	s.Pending("one-claim", "mixes devices of driver "+example)
}

func nodeIsHeld(s scene) {
	s.add(fleet.H100("held-gpu", 1).WithLabels(map[string]string{"pool": "held"}), node("held-cpu", 0))
	s.Create(fleet.Claim("held-local", fleet.GPUs(1)), fleet.Pod("gpu-holder", inPool("held"), fleet.WithClaim("held-local"), s.asking("slow-0", "slow.example.com", 1)),
		fleet.Pod("cpu-holder", inPool("held-cpu"), wholeNode, s.asking("slow-1", "slow.example.com", 1)))
	s.offer("gpu-holder", selecting("held-gpu"))
	s.offer("cpu-holder", selecting("held-cpu-0"))
	s.Create(fleet.Claim("gpu-rival", fleet.GPUs(1)), fleet.Pod("gpu-rival", inPool("held"), fleet.WithClaim("gpu-rival")), fleet.Pod("cpu-rival", inPool("held-cpu"), wholeNode))
	s.Pending("gpu-rival")
	s.Pending("cpu-rival", "Insufficient cpu")
	s.Pending("gpu-holder", "waiting for driver slow.example.com to allocate for node held-gpu")
	if got := s.Pod("gpu-holder").Status.NominatedNodeName; got != "held-gpu" {
		s.T.Errorf("the waiting pod is nominated for %q", got)
	}
	s.allocate("slow-0", "held-gpu")
	s.served("gpu-holder", "held-gpu")
	s.Delete("cpu-holder")
	s.BoundTo("cpu-rival", "held-cpu-0")
}

func silentController(s scene) {
	const driver = "silent.example.com"
	s.add(fleet.H100("silent", 1).WithLabels(map[string]string{"pool": "silent"}))
	s.Create(fleet.Claim("silent-local", fleet.GPUs(1)), fleet.Pod("waiter", impatient, inPool("silent"), fleet.WithClaim("silent-local"), s.asking("waiter", driver, 1)))
	s.Pending("waiter", "waiting for driver "+driver)
	s.Create(fleet.Claim("plain", fleet.GPUs(1)), fleet.Pod("plain", inPool("silent"), fleet.WithClaim("plain")))
	s.BoundTo("plain", "silent")
	s.offer("waiter", selecting(""))

	// However patient, a later pod holds no node for a driver that is known to be silent.
	s.Create(fleet.Pod("later", inPool("silent"), s.asking("later", driver, 1)))
	s.Pending("later", "waiting for driver "+driver+" to say which nodes are suitable")
	s.offer("later", selecting(""))
	s.answer("later", refusing("later"))
	s.offer("later", selecting("silent"))
	s.allocate("later", "silent")
	s.served("later", "silent")
}

func twoControllers(s scene) {
	s.add(node("two", 0), node("two", 1))
	s.Create(fleet.Pod("two", inPool("two"), preferring("two-0"), s.asking("left", "left.example.com", 1), s.asking("right", "right.example.com", 1)))
	s.offer("two", selecting(""))
	s.answer("two", refusing("left"))
	s.Pending("two", "waiting for driver right.example.com")
	s.offer("two", selecting(""))
	s.answer("two", refusing("left"), refusing("right"))
	s.offer("two", selecting("two-0"))

	s.allocate("left", "two-0")
	s.answer("two", refusing("left"), refusing("right", "two-0"))
	s.offer("two", selecting("two-1"))
	if got := s.Devices("left"); got != nil {
		s.T.Fatalf("the claim keeps %v on the refused node", got)
	}
	s.allocate("left", "two-1")
	s.allocate("right", "two-1")
	s.served("two", "two-1")
}

func spreadPolicy(s scene) {
	s.add(node("spread-a", 0, fabric.RackLabel, "spread-a"), node("spread-a", 1), node("spread-b", 0, fabric.RackLabel, "spread-b"))
	s.checkSpread(func(name string, label fleet.PodOption) { s.Create(fleet.Pod(name, label, s.asking(name, example, 1))) })

	s.Create(fleet.Pod("spread-unheard", spreading, s.asking("spread-unheard", "unheard.example.com", 1)))
	if got := s.offer("spread-unheard", selecting("spread-b-0")).Spec.PotentialNodes; len(got) != 1 {
		s.T.Errorf("got the potential nodes %v, want only those of the target whose turn it is", got)
	}
}

// failedDevice shows that the GPU plugin takes charge of what a controller has allocated.
func failedDevice(s scene) {
	s.add(node("broken", 0))
	s.Create(fleet.Pod("broken", inPool("broken"), s.asking("broken", "broken.example.com", 1)))
	s.offer("broken", selecting("broken-0"))
	device := resourceapi.DeviceRequestAllocationResult{
		Driver: "broken.example.com", Pool: "rack", Device: "gpu", BindingConditions: []string{"Attached"}, BindingFailureConditions: []string{"Failed"},
	}
	s.Must(s.tryAllocate("broken", "broken-0", device))
	s.Eventually(func() error {
		claim := s.Claim("broken")
		if len(claim.Status.ReservedFor) == 0 {
			return errors.New("the claim is not reserved")
		}
		claim.Status.Devices = []resourceapi.AllocatedDeviceStatus{{Driver: device.Driver, Pool: device.Pool, Device: device.Device, Conditions: []metav1.Condition{
			{Type: "Failed", Status: metav1.ConditionTrue, Reason: "CableCut", LastTransitionTime: metav1.Now()},
		}}}
		_, err := s.Client.ResourceV1().ResourceClaims(world.Namespace).UpdateStatus(s.T.Context(), claim, metav1.UpdateOptions{})
		return err
	})
	s.Pending("broken", "waiting for driver broken.example.com")
	s.allocate("broken", "broken-0")
	s.served("broken", "broken-0")
}

func guardChecksController(s scene) {
	s.add(fleet.H100("guarded", 2).WithLabels(map[string]string{"pool": "guarded"}))
	s.Create(fleet.Claim("tenant", fleet.GPUs(1)), fleet.Pod("tenant", inPool("guarded"), fleet.WithClaim("tenant")))
	s.BoundTo("tenant", "guarded")
	s.Create(fleet.Pod("greedy", inPool("guarded"), s.asking("greedy", "greedy.example.com", 1)))
	s.offer("greedy", selecting("guarded"))
	for _, holder := range []string{"tenant", "early"} {
		if err := s.tryAllocate("greedy", "guarded", s.Claim(holder).Status.Allocation.Devices.Results[0]); !apierrors.IsForbidden(err) {
			s.T.Fatalf("allocating the device of claim %s again gave %v, want it forbidden", holder, err)
		}
	}
	s.allocate("greedy", "guarded")
	s.served("greedy", "guarded")
}

// podOfSameName orphans a context, so that the garbage collector leaves it in the next pod's way.
func podOfSameName(s scene) {
	s.add(node("name", 0))
	pod := fleet.Pod("namesake", inPool("name"), s.asking("namesake", "name.example.com", 1))
	s.Create(pod)
	s.offer("namesake", selecting("name-0"))
	s.answer("namesake", refusing("namesake", "name-0"))
	s.Pending("namesake", "1 node(s) were refused")
	_, err := s.api(s.contexts).Patch(s.T.Context(), "namesake", types.MergePatchType, []byte(`{"metadata":{"ownerReferences":null}}`), metav1.PatchOptions{})
	s.Must(err)
	s.Delete("namesake")
	s.Create(pod)
	s.offer("namesake", selecting("name-0"))
	s.allocate("namesake", "name-0")
	s.served("namesake", "name-0")
}

// refusalsAreRechecked has a controller refuse every node. The one that the second context omits must be offered again.
func refusalsAreRechecked(s scene) {
	const driver = "fickle.example.com"
	s.add(fleet.Many("fickle", podscheduling.MaxNodes+1, func(name string) fleet.Machine {
		return fleet.CPUOnly(name).WithLabels(map[string]string{"pool": "fickle"})
	})...)
	s.Create(fleet.Pod("fickle", impatient, inPool("fickle"), s.asking("fickle", driver, 1)))
	var offers [3][]string
	for i := range offers {
		offers[i] = s.offer("fickle", func(spec podscheduling.Spec) bool {
			return i == 0 || !slices.Contains(offers[i-1], spec.PotentialNodes[0])
		}).Spec.PotentialNodes
		s.answer("fickle", refusing("fickle", offers[i]...))
	}
	if !slices.Contains(offers[0], offers[2][0]) {
		s.T.Errorf("the third context is about %s, want a node that the first had", offers[2][0])
	}
	s.Pending("fickle", "129 node(s) were refused")
	s.Delete("fickle")
}

// waitingIsCounted first removes the pods that other cases have left waiting.
func waitingIsCounted(s scene, scheduler *sandbox.Process) {
	const driver = "mute.example.com"
	counts := func(reason string, want float64) {
		s.T.Helper()
		s.Eventually(func() error {
			if got, all := s.Metric(scheduler, "gpusched_pending_pods", "reason", reason), s.Metric(scheduler, "gpusched_pending_pods"); got != want || all != want {
				return fmt.Errorf("%v pods are pending, %v of them with reason %s; want %v", all, got, reason, want)
			}
			return nil
		})
	}
	s.Must(s.Client.CoreV1().Pods(world.Namespace).DeleteCollection(s.T.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{FieldSelector: "spec.nodeName="}))
	s.add(node("counted", 0))
	s.Create(fleet.Pod("holding", inPool("counted"), s.asking("holding", driver, 1)), fleet.Pod("resting", impatient, inPool("counted"), s.asking("resting", driver, 1)))
	s.Pending("resting", "did not allocate")
	counts("handshake", 2)
	s.Delete("holding", "resting")
	counts("handshake", 0)

	s.Create(fleet.Pod("lonely", inGang("no-such-group")))
	counts("gang", 1)
	s.Delete("lonely")
}

func restart(s scene, kill, start func()) {
	s.add(node("restart", 0), node("restart", 1), node("restart", 2))
	ask := func(pod string) string {
		s.Create(fleet.Pod(pod, inPool("restart"), s.asking(pod, "restart.example.com", 1)))
		return s.offer(pod, func(spec podscheduling.Spec) bool { return spec.SelectedNode != "" }).Spec.SelectedNode
	}
	unswept, midway := ask("unswept"), ask("midway")
	if midway == unswept {
		s.T.Errorf("both pods wait on %s, though other nodes are as good", midway)
	}
	kill()
	s.Must(s.Client.CoreV1().Pods(world.Namespace).Bind(s.T.Context(), &v1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: "unswept"}, Target: v1.ObjectReference{Name: unswept},
	}, metav1.CreateOptions{}))
	start()
	s.Pending("midway", "to allocate for node "+midway)
	s.allocate("midway", midway)
	s.served("midway", midway)
	s.noOffer("unswept")
	s.Delete("unswept")
}
