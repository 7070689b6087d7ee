package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

func TestPendingPodsSayWhy(t *testing.T) {
	t.Parallel()
	w := world.New(t, append(fleet.Many("node", 4, func(name string) fleet.Machine { return fleet.H100(name, 8) }), fleet.CPUOnly("cpu"))...)
	scheduler := w.Schedule()
	w.AskMany("five", 4, []fleet.Part{fleet.GPUs(5)})
	w.Settled(4)
	for name, c := range map[string]struct {
		parts []fleet.Part
		want  string
	}{
		"fragmented": {[]fleet.Part{fleet.GPUs(6)}, "0/5 nodes are available: needs 6 gpu.nvidia.com on one node; 12 are free, at most 3 on a node."},
		"oversized":  {[]fleet.Part{fleet.GPUs(9)}, "the largest has 8"},
		"selector":   {[]fleet.Part{fleet.GPUs(1).Where(fleet.AttributeIs(fleet.NVIDIADriver, "brand", "Nvidea"))}, "Nvidea"},
		"typo":       {[]fleet.Part{fleet.GPUs(1).Where(fleet.AttributeIs(fleet.NVIDIADriver, "index", 0))}, "no such key: index"},
		"constraint": {[]fleet.Part{fleet.GPUs(3), fleet.Match(fleet.PCIeRoot)}, "matchAttribute resource.kubernetes.io/pcieRoot"},
		"class":      {[]fleet.Part{fleet.Devices("gpu", "gpu.example.com", 1)}, "device class gpu.example.com does not exist"},
	} {
		w.Ask(name, c.parts...)
		w.Pending(name, c.want)
	}
	w.Create(fleet.Pod("claim", fleet.WithClaim("missing")), fleet.Pod("template", fleet.WithTemplate("missing")))
	w.Pending("claim", "claim missing does not exist")
	w.Pending("template", "ResourceClaimTemplate missing")
	w.Create(fleet.Claim("cpus", fleet.GPUs(1)), fleet.Pod("cpus", fleet.WithClaim("cpus"), fleet.WithResource(v1.ResourceCPU, 1000)))
	w.Pending("cpus", "Insufficient cpu")
	if got := w.Metric(scheduler, "gpusched_pending_pods", "reason", "selector"); got != 2 {
		t.Errorf("%v pods are counted as pending for a selector, want 2", got)
	}
}

func TestEvents(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 1))
	w.Schedule()
	const selector = "size(device.driver) % 2 == 7"
	w.Ask("bound", fleet.GPUs(1))
	w.Ask("refused", fleet.GPUs(1).Where(selector))
	for pod, want := range map[string]string{"bound": "Successfully assigned default/bound to node", "refused": selector} {
		w.Eventually(func() error {
			list, err := w.Client.EventsV1().Events(world.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "regarding.name=" + pod})
			if err == nil && !slices.ContainsFunc(list.Items, func(e eventsv1.Event) bool { return strings.Contains(e.Note, want) }) {
				return fmt.Errorf("pod %s has no event with %q among %v", pod, want, list.Items)
			}
			return err
		})
	}
}

// Nothing but a wake-up can bind these pods within the tests' patience.
func TestWaitingPodsWake(t *testing.T) {
	t.Parallel()
	w := world.New(t)
	w.Schedule()
	ctx := t.Context()
	occupy := func(name string) {
		w.Must(w.AddMachines(ctx, fleet.H100(name, 1)))
		askOn(w, name, name+"-holder", fleet.GPUs(1))
		w.Bound(name + "-holder")
	}
	for name, arrange := range map[string]func(name string) (change func()){
		"node-joins": func(name string) func() {
			return func() { w.Must(w.AddMachines(ctx, fleet.H100(name, 1))) }
		},
		"slice-is-published": func(name string) func() {
			machine := fleet.H100(name, 1)
			w.Must(w.AddMachines(ctx, fleet.Machine{Node: machine.Node}))
			return func() { w.Create(machine.Slices[0]) }
		},
		"pool-is-completed": func(name string) func() {
			machine := fleet.MIGH100(name, 1)
			w.Must(w.AddMachines(ctx, fleet.Machine{Node: machine.Node, Slices: machine.Slices[1:]}))
			return func() { w.Create(machine.Slices[0]) }
		},
		"node-is-uncordoned": func(name string) func() {
			w.Must(w.AddMachines(ctx, fleet.H100(name, 1)))
			w.Cordon(name)
			return func() { w.EditNode(name, func(node *v1.Node) { node.Spec.Unschedulable = false }) }
		},
		"holder-ends": func(name string) func() {
			occupy(name)
			return func() { w.Delete(name + "-holder") }
		},
		"claim-vanishes-allocated": func(name string) func() {
			occupy(name)
			return func() {
				claims := w.Client.ResourceV1().ResourceClaims(world.Namespace)
				_, err := claims.Patch(ctx, name+"-holder", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
				w.Must(err)
				w.Must(claims.Delete(ctx, name+"-holder", metav1.DeleteOptions{}))
			}
		},
	} {
		change := arrange(name)
		askOn(w, name, name, fleet.GPUs(1))
		w.Pending(name)
		change()
		w.BoundTo(name, name)
	}

	w.Must(w.AddMachines(ctx, fleet.MI300X("amd", 3)))
	w.Ask("class", fleet.Devices("gpu", "late", 1))
	w.Create(fleet.Pod("claim", fleet.WithClaim("late")), fleet.Pod("template", fleet.WithTemplate("late")))
	for _, name := range []string{"class", "claim", "template"} {
		w.Pending(name)
	}
	w.Create(fleet.Class("late", fmt.Sprintf("device.driver == %q", fleet.AMDDriver)), fleet.Claim("late", fleet.AMDGPUs(1)), fleet.Template("late", fleet.AMDGPUs(1)))
	for _, name := range []string{"class", "claim", "template"} {
		w.BoundTo(name, "amd")
	}
}

func TestOneBadNodeDoesNotStopAPod(t *testing.T) {
	t.Parallel()
	untyped, incomplete := fleet.H100("a-untyped", 1), fleet.H100("b-incomplete", 1)
	delete(untyped.Slices[0].Spec.Devices[0].Attributes, resourceapi.QualifiedName("type"))
	incomplete.Slices[0].Spec.Pool.ResourceSliceCount = 2
	w := world.New(t, untyped, incomplete, fleet.H100("sound", 2))
	w.Schedule()
	w.Ask("all", fleet.GPUs(1).All())
	w.BoundTo("all", "sound")
	w.Ask("one", fleet.GPUs(1))
	w.Pending("one", "no such key: type", "a-untyped/gpu-0", "incomplete")
}

func TestHardClaimsAreRefusedByCounting(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.MIGH100("node", 8))
	hard := w.AskMany("hard", 3, []fleet.Part{fleet.MIG("3g.40gb", 17)})
	w.Ask("ordinary", fleet.MIG("1g.10gb", 1))
	scheduler := w.Schedule()
	w.Bound("ordinary")
	for _, name := range hard {
		w.Pending(name, "needs 17 mig.nvidia.com", "16")
	}
	if got := w.Metric(scheduler, "gpusched_pending_pods", "reason", "undecided"); got != 0 {
		t.Errorf("%v pods are undecided", got)
	}
}
