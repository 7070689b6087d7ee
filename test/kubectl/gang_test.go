package kubectl

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/kubectl"
)

const (
	hostname = v1.LabelHostname
	zone     = v1.LabelTopologyZone
)

type objects = []runtime.Object

// gangCase has one PodGroup, whose members are the pods of newMembers.
type gangCase struct {
	objects objects
	// minMember defaults to the number of members. annotations is a YAML map entry for the PodGroup.
	minMember   int
	annotations string
	// profile is the scheduler's one profile in YAML, or empty for the default.
	profile string
	// want has the number of placed members for each "role@node". wantCounts has those of the nodes, sorted.
	want       map[string]int
	wantCounts []int
	// wantReason is part of the reason of every member that is not placed.
	wantReason string
}

// newNodes takes each node as "name:GPU count". The first letter of the name is its zone.
func newNodes(specs ...string) (nodes objects) {
	for _, spec := range specs {
		name, count, _ := strings.Cut(spec, ":")
		nodes = append(nodes, fleet.DevicePlugin(name, fleet.NVIDIAResource, int(count[0]-'0'),
			map[string]string{zone: name[:1]}).Node)
	}
	return nodes
}

func newMembers(role string, count, gpuCount int, options ...fleet.PodOption) (pods objects) {
	for i := range count {
		pod := fleet.Pod(fmt.Sprint(role, "-", i), fleet.WithRole(role),
			fleet.WithResource(fleet.NVIDIAResource, gpuCount))
		pod.Labels["scheduling.x-k8s.io/pod-group"], pod.Labels["index"] = "job", fmt.Sprint(i)
		for _, option := range options {
			option(pod)
		}
		pods = append(pods, pod)
	}
	return pods
}

func withOwnVolumeClaim(pod *v1.Pod) { fleet.WithVolumeClaim(pod.Name)(pod) }

func withNodeSelector(key, value string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Spec.NodeSelector = map[string]string{key: value} }
}

func savePodGroup(t *testing.T, minMember int, annotations string) (path string) {
	return save(t, "group.yaml", fmt.Sprintf("apiVersion: scheduling.x-k8s.io/v1alpha1\nkind: PodGroup\n"+
		"metadata: {name: job, annotations: {%s}}\nspec: {minMember: %d}\n", annotations, minMember))
}

// simulate returns the placements of the members.
func (c gangCase) simulate(t *testing.T) []kubectl.Placement {
	t.Helper()
	members := map[string]bool{}
	for _, object := range c.objects {
		if pod, isPod := object.(*v1.Pod); isPod && pod.Labels["scheduling.x-k8s.io/pod-group"] != "" {
			members[pod.Name] = true
		}
	}
	if c.minMember == 0 {
		c.minMember = len(members)
	}
	args := []string{"simulate", "-o", "json", "-f", "-", "-f", savePodGroup(t, c.minMember, c.annotations)}
	if c.profile != "" {
		config := "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n" +
			"profiles: [" + c.profile + "]"
		args = append(args, "--scheduler-config", save(t, "config.yaml", config))
	}
	result := kubectl.Run(t, kubectl.Encode(t, c.objects...), args...)
	var simulation struct{ Pods []kubectl.Placement }
	if err := json.Unmarshal([]byte(result.Out), &simulation); err != nil || result.Status != 0 {
		t.Fatalf("simulate exits with %d: %s", result.Status, result.Err)
	}
	return slices.DeleteFunc(simulation.Pods, func(p kubectl.Placement) bool { return !members[p.Name] })
}

func runGangCases(t *testing.T, cases map[string]gangCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			got, countByNode, reason := map[string]int{}, map[string]int{}, ""
			for _, pod := range c.simulate(t) {
				if role, _, _ := strings.Cut(pod.Name, "-"); pod.Node != "" {
					got[role+"@"+pod.Node]++
					countByNode[pod.Node]++
				} else if reason = pod.Reason; !strings.Contains(reason, c.wantReason) {
					t.Errorf("pod %s has reason %q, want %q", pod.Name, reason, c.wantReason)
				}
			}
			if c.wantCounts == nil && !maps.Equal(got, c.want) ||
				c.wantCounts != nil && !slices.Equal(slices.Sorted(maps.Values(countByNode)), c.wantCounts) {
				t.Errorf("got %v and reason %q, want %v %v", got, reason, c.want, c.wantCounts)
			}
		})
	}
}

func TestSimulatedGangObeysTopologySpread(t *testing.T) {
	byHost, byZone := fleet.WithTopologySpread("w", hostname, v1.DoNotSchedule),
		fleet.WithTopologySpread("w", zone, v1.DoNotSchedule)
	fourDomains := func(pod *v1.Pod) { pod.Spec.TopologySpreadConstraints[0].MinDomains = new(int32(4)) }
	byRevision := func(pod *v1.Pod) {
		pod.Labels[fleet.RoleLabel], pod.Labels["revision"] = "w", pod.Name[:1]
		pod.Spec.TopologySpreadConstraints[0].MatchLabelKeys = []string{"revision"}
	}
	runGangCases(t, map[string]gangCase{
		"full nodes": {
			objects:    slices.Concat(newNodes("a:8", "b:8", "c:8"), newMembers("w", 24, 1, byHost)),
			wantCounts: []int{8, 8, 8},
		},
		"a small node bounds the others": {
			objects:    slices.Concat(newNodes("a:8", "b:8", "c:8", "d:1"), newMembers("w", 8, 1, byHost)),
			wantReason: "room for 7",
		},
		"zones are packed": {
			objects: slices.Concat(newNodes("a1:4", "a2:4", "b1:4", "b2:4", "c1:4", "c2:4"),
				newMembers("w", 12, 1, byZone)),
			wantCounts: []int{4, 4, 4},
		},
		"minDomains": {
			objects:    slices.Concat(newNodes("a:8", "b:8", "c:8"), newMembers("w", 4, 1, byZone, fourDomains)),
			wantReason: "topology spread",
		},
		"matchLabelKeys": {
			objects: slices.Concat(newNodes("a:8", "b:8"), newMembers("x", 3, 1, byHost, byRevision),
				newMembers("y", 3, 1, byHost, byRevision)),
			want: map[string]int{"x@a": 2, "x@b": 1, "y@a": 2, "y@b": 1},
		},
		"ScheduleAnyway": {
			objects: slices.Concat(newNodes("a:8", "b:8", "c:8"),
				newMembers("w", 6, 1, fleet.WithTopologySpread("w", zone, v1.ScheduleAnyway))),
			wantCounts: []int{2, 2, 2},
		},
	})
}

func TestSimulatedGangObeysPodAffinity(t *testing.T) {
	var pairs objects
	for _, role := range []string{"p", "q", "r"} {
		pairs = slices.Concat(pairs, newMembers(role, 1, 2),
			newMembers(role+"w", 1, 2, fleet.WithRequiredAffinity(role, hostname)))
	}
	runGangCases(t, map[string]gangCase{
		"affinity to a later member": {
			objects: slices.Concat(newNodes("a:2", "b:8"),
				newMembers("w", 2, 2, fleet.WithRequiredAffinity("z", hostname)), newMembers("z", 1, 1)),
			want: map[string]int{"w@b": 2, "z@b": 1},
		},
		"self-affinity needs the large zone": {
			objects: slices.Concat(newNodes("a1:2", "b1:4", "b2:4"),
				newMembers("w", 4, 2, fleet.WithRequiredAffinity("w", zone))),
			want: map[string]int{"w@b1": 2, "w@b2": 2},
		},
		"independent pairs": {objects: slices.Concat(newNodes("a:4", "b:4", "c:4"), pairs), wantCounts: []int{2, 2, 2}},
		"one-sided anti-affinity": {
			objects: slices.Concat(newNodes("a:4", "b:8"),
				newMembers("h", 1, 2, fleet.WithRequiredAntiAffinity("w", hostname)), newMembers("w", 2, 1)),
			want: map[string]int{"h@a": 1, "w@b": 2},
		},
		"a bound pod repels one role": {
			objects: slices.Concat(newNodes("a:2", "b:2"), newMembers("h", 2, 1), newMembers("w", 2, 1),
				objects{fleet.Pod("bound", fleet.OnNode("a"), fleet.WithRequiredAntiAffinity("h", hostname))}),
			want: map[string]int{"h@b": 2, "w@a": 2},
		},
		"affinity to a later pod outside the gang": {
			objects: slices.Concat(newNodes("a:4", "b:4"),
				newMembers("w", 2, 1, fleet.WithRequiredAffinity("cache", hostname)),
				objects{fleet.Pod("cache", fleet.WithRole("cache"), withNodeSelector(zone, "b"))}),
			want: map[string]int{"w@b": 2},
		},
		"preferred anti-affinity": {
			objects: slices.Concat(newNodes("a:4", "b:4", "c:4"),
				newMembers("w", 3, 1, fleet.WithPreferredAntiAffinity("w", hostname))),
			wantCounts: []int{1, 1, 1},
		},
		"preferred affinity to a member": {
			objects: slices.Concat(newNodes("a:2", "b:8"), newMembers("h", 1, 4),
				newMembers("w", 1, 2, fleet.WithPreferredAffinity("h", hostname))),
			want: map[string]int{"h@b": 1, "w@b": 1},
		},
		"preference of a bound pod": {
			objects: slices.Concat(newNodes("a:2", "b:8"), newMembers("w", 2, 1),
				objects{fleet.Pod("bound", fleet.OnNode("a"), fleet.WithPreferredAntiAffinity("w", hostname))}),
			want: map[string]int{"w@b": 2},
		},
	})
}

// The planner runs the score plugins for only some members of a gang this large, and updates their scores in between.
func TestLargeSimulatedGangKeepsItsPreferences(t *testing.T) {
	var specs []string
	for i := range 300 {
		specs = append(specs, fmt.Sprintf("%c%03d:8", 'a'+i/100, i))
	}
	members := newMembers("w", 150, 1, fleet.WithPreferredAntiAffinity("w", hostname),
		fleet.WithTopologySpread("w", zone, v1.ScheduleAnyway))
	countByZone, countByNode := map[string]int{}, map[string]int{}
	for _, pod := range (gangCase{objects: append(newNodes(specs...), members...)}).simulate(t) {
		countByZone[strings.TrimRight(pod.Node, "0123456789")]++
		countByNode[pod.Node]++
	}
	if !maps.Equal(countByZone, map[string]int{"a": 50, "b": 50, "c": 50}) || len(countByNode) != 150 {
		t.Errorf("got %v on %d nodes, want 50 in each zone on 150 nodes", countByZone, len(countByNode))
	}
}

func TestSimulatedGangObeysNodeScores(t *testing.T) {
	const byZone = "gpusched.io/required-topology: " + zone
	tainted := newNodes("a:2", "b:8")
	tainted[0].(*v1.Node).Spec.Taints = []v1.Taint{{Key: "example.com/spot", Effect: v1.TaintEffectPreferNoSchedule}}
	preferring := slices.Concat(newNodes("a:2", "b:8"), newMembers("w", 2, 1, fleet.WithPreferredNodeLabel(zone, "b")))
	threeNodes := slices.Concat(newNodes("a:8", "b:8", "c:8"),
		newMembers("w", 6, 1, fleet.WithResource(v1.ResourceCPU, 32)))
	onB := map[string]int{"w@b": 2}
	runGangCases(t, map[string]gangCase{
		"node affinity":               {objects: preferring, want: onB},
		"node affinity among domains": {objects: preferring, annotations: byZone, want: onB},
		"taint":                       {objects: slices.Concat(tainted, newMembers("w", 2, 1)), want: onB},
		"taint among domains": {
			objects: slices.Concat(tainted, newMembers("w", 2, 1)), annotations: byZone, want: onB,
		},
		"default profile": {objects: threeNodes, wantCounts: []int{6}},
		"enabled score plugin": {
			objects: threeNodes, wantCounts: []int{2, 2, 2},
			profile: "{plugins: {multiPoint: {enabled: [{name: NodeResourcesFit, weight: 10000}]}}}",
		},
		"Spread strategy": {
			objects: threeNodes, wantCounts: []int{2, 2, 2},
			profile: "{pluginConfig: [{name: GPU, args: {strategy: Spread}}]}",
		},
	})
}

func TestSimulatedGangObeysPortsAndVolumes(t *testing.T) {
	port, class := fleet.WithHostPort(8080), fleet.NewStaticStorageClass("disk")
	competing := newMembers("w", 2, 1, port)
	competing = slices.Insert(competing, 1, runtime.Object(fleet.Pod("other", port)))
	newBoundVolume := func(name, key, value string) objects {
		return objects{fleet.NewVolume(name, "disk", key, value), fleet.NewVolumeClaim(name, "disk", name)}
	}
	exclusive := newBoundVolume("shared", v1.LabelOSStable, "linux")
	exclusive[1].(*v1.PersistentVolumeClaim).Spec.AccessModes[0] = v1.ReadWriteOncePod
	oneAttachment := &storagev1.CSINode{Name: "a", Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{
		{Name: fleet.StorageDriver, Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(1))}},
	}}}
	byName := func(pod *v1.Pod) {
		term := v1.NodeSelectorTerm{
			MatchFields: []v1.NodeSelectorRequirement{
				{Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{"b"}},
			},
		}
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{
				NodeSelectorTerms: []v1.NodeSelectorTerm{term},
			},
		}}
	}
	twoNodes, withVolumes := newNodes("a:2", "b:4"), newMembers("w", 2, 1, withOwnVolumeClaim)
	oneEach := map[string]int{"w@a": 1, "w@b": 1}
	runGangCases(t, map[string]gangCase{
		"host port with a competing pod": {objects: slices.Concat(twoNodes, competing), want: oneEach},
		"PreFilter node set": {
			objects: slices.Concat(twoNodes, newMembers("w", 2, 1, byName)), want: map[string]int{"w@b": 2},
		},
		"zonal volumes": {
			objects: slices.Concat(twoNodes, withVolumes, newBoundVolume("w-0", zone, "b"),
				newBoundVolume("w-1", zone, "a")), want: oneEach,
		},
		"the only node of a volume": {
			objects: slices.Concat(newNodes("a:1", "b:4"), withVolumes,
				newBoundVolume("w-0", v1.LabelOSStable, "linux"), newBoundVolume("w-1", zone, "a")),
			want: oneEach,
		},
		"WaitForFirstConsumer": {
			objects: slices.Concat(twoNodes, withVolumes, objects{
				class, fleet.NewVolume("on-a", "disk", hostname, "a"), fleet.NewVolume("on-b", "disk", hostname, "b"),
				fleet.NewVolumeClaim("w-0", "disk", ""), fleet.NewVolumeClaim("w-1", "disk", ""),
			}),
			want: oneEach,
		},
		"attach limit": {
			objects: slices.Concat(twoNodes, withVolumes, objects{oneAttachment},
				newBoundVolume("w-0", v1.LabelOSStable, "linux"), newBoundVolume("w-1", v1.LabelOSStable, "linux")),
			want: oneEach,
		},
		"ReadWriteOncePod": {
			objects:    slices.Concat(twoNodes, exclusive, newMembers("w", 2, 1, fleet.WithVolumeClaim("shared"))),
			wantReason: "ReadWriteOncePod",
		},
	})
}

func TestSimulatedGangTakesMembersInOrder(t *testing.T) {
	urgent := func(pod *v1.Pod) { pod.Spec.Priority = new(int32(10)) }
	old := func(pod *v1.Pod) { pod.CreationTimestamp = metav1.Unix(1e9, 0) }
	node, workers := newNodes("a:4"), newMembers("w", 2, 2)
	runGangCases(t, map[string]gangCase{
		"name": {
			objects: slices.Concat(node, workers, newMembers("h", 1, 1)), minMember: 2,
			want: map[string]int{"h@a": 1, "w@a": 1},
		},
		"age": {
			objects: slices.Concat(node, workers, newMembers("z", 1, 1, old)), minMember: 2,
			want: map[string]int{"z@a": 1, "w@a": 1},
		},
		"priority": {
			objects: slices.Concat(node, newMembers("w", 2, 2, old), newMembers("z", 1, 1, urgent)), minMember: 2,
			want: map[string]int{"z@a": 1, "w@a": 1},
		},
		"minMember outweighs the order": {
			objects:   slices.Concat(node, newMembers("h", 1, 1), newMembers("l", 1, 3), newMembers("w", 4, 1)),
			minMember: 4, want: map[string]int{"h@a": 1, "w@a": 3},
		},
		"the order outweighs a larger domain": {
			objects: slices.Concat(newNodes("a:8", "b:2"), newMembers("h", 1, 1, withNodeSelector(zone, "b")),
				newMembers("w", 4, 1)),
			annotations: "gpusched.io/required-topology: " + zone, minMember: 2,
			want: map[string]int{"h@b": 1, "w@b": 1},
		},
	})
}

// Members this diverse share one survey of the fleet, and must still get their own selectors and requests checked.
func TestSimulatedGangWithManyDistinctMembers(t *testing.T) {
	var nodes, pinned, large objects
	wantPinned := map[string]int{}
	for i := range 12 {
		role, node := fmt.Sprint("r", i), fmt.Sprint("a", 11-i)
		nodes = append(nodes, newNodes(node+":8")...)
		pinned = append(pinned, newMembers(role, 1, 1, withNodeSelector(hostname, node))...)
		// A node has 192 cores.
		large = append(large, newMembers(role, 1, 1, fleet.WithResource(v1.ResourceCPU, 100+i))...)
		wantPinned[role+"@"+node] = 1
	}
	runGangCases(t, map[string]gangCase{
		"node selectors": {objects: slices.Concat(nodes, pinned), want: wantPinned},
		"missing node":   {objects: slices.Concat(nodes[1:], pinned), wantReason: "node selector or volumes of member r0-0"},
		"CPU requests":   {objects: slices.Concat(nodes, large), wantCounts: slices.Repeat([]int{1}, 12)},
		"too few nodes":  {objects: slices.Concat(nodes[1:], large), wantReason: "room for 11"},
	})
}

// The plan takes w-10 before w-2, and the replicas reach the scheduler in numeric order.
func TestFitPlacesAllPlannedMembers(t *testing.T) {
	workers := deployment("w", 12, fleet.WithResource(fleet.NVIDIAResource, 1))
	workers.Spec.Template.Labels["scheduling.x-k8s.io/pod-group"] = "job"
	group := savePodGroup(t, 4, "")
	cluster := save(t, "cluster.json", kubectl.Encode(t, newNodes("a:4")...))
	result := kubectl.Run(t, kubectl.Encode(t, workers), "fit", "--snapshot", cluster, "-f", "-", "-f", group)
	if !strings.Contains(result.Out, "4 of 12 replicas fit") {
		t.Errorf("got %+v, want 4 of 12 replicas", result)
	}
}
