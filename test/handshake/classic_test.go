//go:build classic

package handshake

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gpusched.io/gpusched/internal/classic"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/apis/podscheduling"
)

// Each driver has a class and a claim template of its own name.
const (
	// gpus reserves the claims that it allocates; nics leaves that to the scheduler.
	gpus = "gpus"
	nics = "nics"
	// late does not run until a test starts it.
	late = "late"
	// picky's class suits only the pool of that name.
	picky = "picky"
)

type classicScene struct {
	scene
	version classic.Version
	driver  string
}

func devices(driver string) string { return driver + ".example.com/devices" }
func fault(driver string) string   { return driver + ".example.com/fault" }
func domain(driver string) string  { return driver + ".example.com" }

var classicCases = []struct {
	name  string
	only  classic.Version
	nodes []fleet.Machine
	run   func(classicScene)
}{
	{name: "refusal and reuse", run: refusalAndReuse, nodes: []fleet.Machine{node("reuse", "bare"), node("reuse", "gpu", devices(gpus), "1")}},
	{name: "several claims and drivers", run: severalDrivers, nodes: []fleet.Machine{
		node("several", "gpus", devices(gpus), "2"), node("several", "short", devices(gpus), "1", devices(nics), "1"), node("several", "all", devices(gpus), "2", devices(nics), "1"),
	}},
	{name: "deallocation and retry", run: deallocationAndRetry, nodes: []fleet.Machine{
		node("retry", "bad", devices(gpus), "1", devices(nics), "1", fault(nics), "renege"), node("retry", "good", devices(gpus), "1", devices(nics), "1"),
	}},
	{name: "more nodes than fit in a context", run: manyNodes, nodes: manyMachines()},
	{name: "shared claim", run: sharedClaim, nodes: []fleet.Machine{node("shared", 0, devices(nics), "1"), node("shared", 1, devices(nics), "1")}},
	{name: "silent driver", run: silentDriver, nodes: []fleet.Machine{node("silent", 0, devices(late), "2")}},
	{name: "failing driver", run: failingDriver, nodes: []fleet.Machine{node("failing", "bad", devices(gpus), "1", fault(gpus), "error"), node("failing", "good", devices(gpus), "1")}},
	{name: "suitable nodes of the class", run: suitableNodes, nodes: []fleet.Machine{node(picky, 0)}},
	{name: "spread policy", run: classicSpread, nodes: []fleet.Machine{node("spread-a", 0, devices(gpus), "16"), node("spread-a", 1), node("spread-b", 0, devices(gpus), "3")}},
	{name: "gang", run: classicGang, nodes: []fleet.Machine{node("gang", 0), node("gang", 1, devices(gpus), "1"), node("gang", 2, devices(gpus), "1")}},
	{name: "claims that cannot be served", run: unservedClaims},
	{name: "Immediate and exclusive claim", only: classic.V130, run: immediateClaim, nodes: []fleet.Machine{node("now", 0), node("now", 1, devices(gpus), "1")}},
}

func TestClassic(t *testing.T) {
	for _, version := range []classic.Version{classic.V130, classic.V131} {
		t.Run(version.Name, func(t *testing.T) {
			t.Parallel()
			s := startClassic(t, version)
			for _, c := range classicCases {
				if c.only == version || c.only.Name == "" {
					t.Run(c.name, func(t *testing.T) { c.run(classicScene{s.in(t), version, s.driver}) })
				}
			}
		})
	}
}

func TestClassicWithoutItsAPI(t *testing.T) {
	t.Parallel()
	options, err := classic.V131.Options()
	if err != nil {
		t.Fatal(err)
	}
	options.Controllers, options.APIServerFlags = false, []string{classic.V131.Gates}
	s := scene{World: &world.World{Cluster: sandbox.StartForTest(t, options), T: t}}
	s.add(fleet.DevicePlugin("node", fleet.NVIDIAResource, 1, nil))
	s.Schedule()
	s.Create(fleet.Pod("claiming", fleet.WithClaim("claim")), fleet.Pod("counting", fleet.WithResource(fleet.NVIDIAResource, 1)))
	s.BoundTo("counting", "node")
	s.Pending("claiming", "dynamic resource allocation is turned off")
}

func startClassic(t *testing.T, version classic.Version) classicScene {
	options, err := version.Options()
	if err != nil {
		t.Fatal(err)
	}
	s := classicScene{scene: scene{&world.World{Cluster: sandbox.StartForTest(t, options), T: t}, version.Resource("podschedulingcontexts")}, version: version}
	s.driver, err = version.BuildDriver(t.Context())
	s.Must(err)
	for _, c := range classicCases {
		s.Must(s.AddMachines(t.Context(), c.nodes...))
	}
	for driver, pool := range map[string]string{gpus: "", nics: "", late: "", picky: picky} {
		s.Create(version.Class(domain(driver), pool), version.Template(driver, domain(driver)))
	}
	s.Must(s.ApplyFiles(t.Context(), spreadCRD, podGroupCRD))
	s.startDriver(gpus)
	s.startDriver(nics, "--reserve=false")
	s.Leads(s.Schedule(s.WithConfig(profiles), s.WithWebhooks()))
	return s
}

func (s classicScene) startDriver(name string, args ...string) {
	_, err := s.StartProgram(name, s.driver, append(args, "--name="+domain(name))...)
	s.Must(err)
}

func (s classicScene) pod(name string, options ...fleet.PodOption) {
	s.T.Helper()
	pod, err := s.version.Pod(name, options...)
	s.Must(err)
	s.Create(pod)
}

func (s classicScene) set(object *unstructured.Unstructured, value any, path ...string) *unstructured.Unstructured {
	s.Must(unstructured.SetNestedField(object.Object, value, path...))
	return object
}

// reserved checks that a claim is allocated for a node, and reserved for just these pods.
func (s classicScene) reserved(claim, node string, pods ...string) {
	s.T.Helper()
	object, err := s.api(s.version.Resource("resourceclaims")).Get(s.T.Context(), claim, metav1.GetOptions{})
	s.Must(err)
	status := object.Object["status"].(classic.Fields)
	users, _, err := unstructured.NestedSlice(status, "reservedFor")
	s.Must(err)
	var names []string
	for _, user := range users {
		names = append(names, user.(classic.Fields)["name"].(string))
	}
	if slices.Sort(names); !slices.Equal(names, pods) || !strings.Contains(fmt.Sprint(status["allocation"]), "["+node+"]") {
		s.T.Fatalf("claim %s has status %v, want it on %s for %v", claim, status, node, pods)
	}
}

// runsOn checks a pod's node, its generated claims and that its context is gone.
func (s classicScene) runsOn(pod, node string) {
	s.T.Helper()
	s.BoundTo(pod, node)
	for _, status := range s.Pod(pod).Status.ResourceClaimStatuses {
		s.reserved(*status.ResourceClaimName, node, pod)
	}
	s.noOffer(pod)
}

func refusalAndReuse(s classicScene) {
	s.pod("first", inPool("reuse"), preferring("reuse-bare"), fleet.WithTemplate(gpus))
	s.runsOn("first", "reuse-gpu")

	s.pod("second", inPool("reuse"), fleet.WithTemplate(gpus))
	s.Pending("second", "2 node(s) were refused by driver gpus.example.com")
	s.offer("second", selecting(""))
	s.Delete("second")
	s.noOffer("second")

	s.Delete("first")
	s.Eventually(func() error {
		list, err := s.api(s.version.Resource("resourceclaims")).List(s.T.Context(), metav1.ListOptions{})
		if err == nil && slices.ContainsFunc(list.Items, func(c unstructured.Unstructured) bool { return strings.HasPrefix(c.GetName(), "first-") }) {
			return fmt.Errorf("the first pod's claim is still there")
		}
		return err
	})
	s.pod("third", inPool("reuse"), fleet.WithTemplate(gpus))
	s.runsOn("third", "reuse-gpu")
}

// classicGang needs a device on each of two nodes, though one node has the room for both members.
func classicGang(s classicScene) {
	s.Must(s.ApplyYAML(s.T.Context(), []byte("apiVersion: scheduling.x-k8s.io/v1alpha1\nkind: PodGroup\nmetadata: {name: job}\nspec: {minMember: 2}")))
	members := []string{"member-0", "member-1"}
	for _, name := range members {
		s.pod(name, inPool("gang"), inGang("job"), fleet.WithTemplate(gpus))
	}
	if s.Bound(members[0]) == "gang-2" {
		slices.Reverse(members)
	}
	s.runsOn(members[0], "gang-1")
	s.runsOn(members[1], "gang-2")
}

func severalDrivers(s classicScene) {
	s.pod("several", inPool("several"), preferring("several-gpus"), fleet.WithTemplate(gpus), fleet.WithTemplate(nics), fleet.WithClaim("named"))
	s.Pending("several", "claim named does not exist")
	s.Create(s.version.Claim("named", domain(gpus)))
	s.runsOn("several", "several-all")
	s.reserved("named", "several-all", "several")
}

// deallocationAndRetry has one driver allocate for a node that the other then refuses after all.
func deallocationAndRetry(s classicScene) {
	s.pod("retry", inPool("retry"), preferring("retry-bad"), fleet.WithTemplate(gpus), fleet.WithTemplate(nics))
	s.runsOn("retry", "retry-good")
	s.pod("heir", inPool("retry"), fleet.WithTemplate(gpus))
	s.runsOn("heir", "retry-bad")
}

// manyMachines has one node with devices, which ranks last because of its taint.
func manyMachines() []fleet.Machine {
	last := node("many", "last", devices(gpus), "1")
	last.Node.Spec.Taints = []v1.Taint{{Key: "old", Effect: v1.TaintEffectPreferNoSchedule}}
	machines := []fleet.Machine{last}
	for i := range 2*podscheduling.MaxNodes + 10 {
		machines = append(machines, node("many", i))
	}
	return machines
}

func manyNodes(s classicScene) {
	s.pod("unheard", inPool("many"), preferring("many-200"), fleet.WithTemplate(late))
	offered := s.offer("unheard", selecting("many-200")).Spec.PotentialNodes
	if len(offered) != podscheduling.MaxNodes || slices.ContainsFunc(offered, func(n string) bool { return n == "many-last" || !strings.HasPrefix(n, "many-") }) {
		s.T.Errorf("want the pool's best %d nodes, got %d: %v", podscheduling.MaxNodes, len(offered), offered)
	}
	s.Delete("unheard")
	s.pod("many", inPool("many"), fleet.WithTemplate(gpus))
	s.runsOn("many", "many-last")
}

func sharedClaim(s classicScene) {
	s.Create(s.set(s.version.Claim("shared", domain(nics)), "yes", "metadata", "annotations", "shareable"))
	s.pod("sharer-0", inPool("shared"), preferring("shared-0"), fleet.WithClaim("shared"))
	s.BoundTo("sharer-0", "shared-0")
	s.pod("sharer-1", inPool("shared"), preferring("shared-1"), fleet.WithClaim("shared"))
	s.BoundTo("sharer-1", "shared-0")
	s.pod("stranger", inPool("reuse"), fleet.WithClaim("shared"))
	s.Pending("stranger", "cannot reach the devices already allocated")
	s.reserved("shared", "shared-0", "sharer-0", "sharer-1")
}

func silentDriver(s classicScene) {
	s.pod("waiter", inPool("silent"), wholeNode, impatient, fleet.WithTemplate(late))
	s.Pending("waiter", "waiting for driver late.example.com")
	s.pod("plain", inPool("silent"), wholeNode)
	s.BoundTo("plain", "silent-0")
	s.offer("waiter", selecting(""))
	s.Delete("plain")
	s.startDriver(late)
	s.runsOn("waiter", "silent-0")
}

func failingDriver(s classicScene) {
	s.pod("unlucky", inPool("failing"), preferring("failing-bad"), impatient, fleet.WithTemplate(gpus))
	s.Pending("unlucky", "waiting for driver gpus.example.com", "failing-bad")
	s.runsOn("unlucky", "failing-good")
}

func suitableNodes(s classicScene) {
	s.pod("picky", fleet.WithTemplate(picky))
	if offered := s.offer("picky", selecting("picky-0")).Spec.PotentialNodes; len(offered) != 1 {
		s.T.Errorf("got the potential nodes %v, want only picky-0", offered)
	}
}

func classicSpread(s classicScene) {
	s.checkSpread(func(name string, label fleet.PodOption) { s.pod(name, label, fleet.WithTemplate(gpus)) })
}

func unservedClaims(s classicScene) {
	s.Create(s.version.Claim("classless", "absent.example.com"))
	s.pod("classless", fleet.WithClaim("classless"))
	s.Pending("classless", "class absent.example.com, which does not exist")

	class, claim := s.version.Class("structured.example.com", ""), s.version.Claim("structured", "structured.example.com")
	if unstructured.RemoveNestedField(claim.Object, "spec", "controller"); s.version == classic.V130 {
		s.set(class, true, "structuredParameters")
	}
	s.Create(class, claim)
	s.pod("structured", fleet.WithClaim("structured"))
	s.Pending("structured", "claim structured uses structured parameters")
}

func immediateClaim(s classicScene) {
	immediate := func(name, driver string) {
		claim := s.set(s.version.Claim(name, domain(driver)), "Immediate", "spec", "allocationMode")
		claim.SetLabels(map[string]string{"pool": "now"})
		s.Create(claim)
	}
	immediate("never", picky)
	s.pod("never", fleet.WithClaim("never"))
	s.Pending("never", "waiting for driver picky.example.com to allocate it")
	s.noOffer("never")

	immediate("now", gpus)
	s.pod("owner", preferring("now-0"), fleet.WithClaim("now"))
	s.BoundTo("owner", "now-1")
	s.reserved("now", "now-1", "owner")
	s.pod("rival", fleet.WithClaim("now"))
	s.Pending("rival", "claim now is in use and cannot be shared")
	s.Delete("owner")
	s.BoundTo("rival", "now-1")
	s.reserved("now", "now-1", "rival")
}
