package gang

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

// grouper creates a PodGroup of either kind.
type grouper func(s *scene, short string, minimum int, extras ...string) fleet.PodOption

func native(s *scene, short string, minimum int, _ ...string) fleet.PodOption {
	group := nativeGroup(s.name(short), minimum)
	s.Create(group)
	return joining(group)
}

func nativeGroup(name string, minimum int) *schedulingv1beta1.PodGroup {
	return &schedulingv1beta1.PodGroup{
		ObjectMeta: metav1.ObjectMeta{Namespace: world.Namespace, Name: name},
		Spec: schedulingv1beta1.PodGroupSpec{SchedulingPolicy: schedulingv1beta1.PodGroupSchedulingPolicy{
			Gang: &schedulingv1beta1.GangSchedulingPolicy{MinCount: int32(minimum)},
		}},
	}
}

func joining(group *schedulingv1beta1.PodGroup) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Spec.SchedulingGroup = &v1.PodSchedulingGroup{PodGroupName: &group.Name} }
}

var nativeScenes = scenes{
	"native-two-jobs":     twoJobs(native),
	"native-too-large":    tooLarge(native),
	"native-shared-claim": sharedClaim(native),
	"native-halves":       halves(native),
	"native-group-claim":  groupClaim,
	"native-remote-racks": oneDevicePerRack(native),
	"native-remote-few":   tooFewRemoteDevices(native),
	"native-preempts": func(s *scene) {
		s.node("a", fleet.H100, 2)
		s.Create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "scavenger"}, Value: -1})
		victims := s.running("victim", 2, fleet.GPUs(1), priority("scavenger"))
		s.running("member", 2, fleet.GPUs(1), native(s, "job", 2))
		s.loses(2, victims...)
	},
}

func twoJobs(group grouper) func(*scene) {
	return func(s *scene) {
		for i := range 4 {
			s.node(fmt.Sprint(i), fleet.H100, 8)
		}
		joinFirst, joinSecond := group(s, "first", 6), group(s, "second", 6)
		var first, second []string
		for i := range 6 {
			first = append(first, s.pod(fmt.Sprint("first-", i), fleet.GPUs(4), joinFirst))
			if i < 5 {
				second = append(second, s.pod(fmt.Sprint("second-", i), fleet.GPUs(4), joinSecond))
			}
		}
		s.nodesOf(first)
		second = append(second, s.pod("second-5", fleet.GPUs(4), joinSecond))
		s.waiting(second)
		s.Delete(first...)
		s.nodesOf(second)
	}
}

func tooLarge(group grouper) func(*scene) {
	return func(s *scene) {
		s.node("a", fleet.H100, 2)
		members := s.pods("member", 3, fleet.GPUs(1), group(s, "job", 3))
		s.oneSays(members, "needs 3 pod(s) placed together, and there is room for 2")
		s.waiting(members)
		s.Bound(s.pod("single", fleet.GPUs(1)))
		s.node("b", fleet.H100, 2)
		s.nodesOf(members)
	}
}

func sharedClaim(group grouper) func(*scene) {
	return func(s *scene) {
		s.node("cpu", func(name string, _ int) fleet.Machine { return fleet.CPUOnly(name) }, 0)
		node := s.node("gpu", fleet.H100, 1)
		s.Create(fleet.Claim(s.name("shared"), fleet.GPUs(1)))
		s.allOn(s.pods("member", 3, nil, fleet.WithClaim(s.name("shared")), group(s, "job", 3)), node)
	}
}

func halves(group grouper) func(*scene) {
	return func(s *scene) {
		s.node("a", fleet.MIGH100, 1)
		s.running("member", 2, fleet.FirstAvailable("any", fleet.GPUs(1), fleet.MIG("3g.40gb", 1)), group(s, "job", 2))
	}
}

var gangScenes = scenes{
	"two-jobs":         twoJobs((*scene).group),
	"too-large":        tooLarge((*scene).group),
	"one-claim-shared": sharedClaim((*scene).group),
	"halves":           halves((*scene).group),
	"remote-racks":     oneDevicePerRack((*scene).group),
	"remote-few":       tooFewRemoteDevices((*scene).group),
	"remote-spread":    strictSpread,
	"incomplete": func(s *scene) {
		s.node("a", fleet.H100, 8)
		join := labelled(groupLabel, s.name("job"))
		members := s.pods("member", 2, fleet.GPUs(1), join)
		s.waiting(members, "PodGroup does not exist")
		gated := s.pod("gated", fleet.GPUs(1), join, func(pod *v1.Pod) { pod.Spec.SchedulingGates = []v1.PodSchedulingGate{{Name: "example.com/quota"}} })
		s.group("job", 3)
		s.waiting(members, "only 2 of the 3 pods")
		_, err := s.Client.CoreV1().Pods(world.Namespace).Patch(s.T.Context(), gated, types.MergePatchType, []byte(`{"spec":{"schedulingGates":null}}`), metav1.PatchOptions{})
		s.Must(err)
		s.nodesOf(append(members, gated))
	},
	"member-leaves-the-gang": func(s *scene) {
		s.node("a", fleet.H100, 1)
		members := s.pods("member", 2, fleet.GPUs(1), s.group("job", 2))
		s.waiting(members, "room for 1")
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:null}}}`, groupLabel)
		_, err := s.Client.CoreV1().Pods(world.Namespace).Patch(s.T.Context(), members[0], types.MergePatchType, patch, metav1.PatchOptions{})
		s.Must(err)
		s.Bound(members[0])
		s.waiting(members[1:], "only 1 of the 2 pods")
	},
	"beyond-the-minimum": func(s *scene) {
		s.node("a", fleet.H100, 3)
		join := s.group("job", 2)
		first := s.running("first", 2, fleet.GPUs(1), join)
		s.running("third", 1, fleet.GPUs(1), join)
		fourth := s.pods("fourth", 1, fleet.GPUs(1), join)
		s.waiting(fourth, "room for 0")
		s.Delete(first[0])
		s.nodesOf(fourth)
	},
	"peers-have-succeeded": func(s *scene) {
		s.node("a", fleet.H100, 3)
		join := s.group("job", 3)
		members := s.running("member", 3, fleet.GPUs(1), join)
		_, err := s.Client.CoreV1().Pods(world.Namespace).Patch(s.T.Context(), members[0], types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status")
		s.Must(err)
		s.Delete(members[1])
		s.running("replacement", 1, fleet.GPUs(1), join)
	},
	"mixed-shapes": func(s *scene) {
		s.node("a", fleet.H100, 8)
		s.node("b", fleet.H100, 4)
		join := s.group("job", 5)
		s.Create(fleet.Template(s.name("two"), fleet.GPUs(2)))
		s.nodesOf(slices.Concat(s.pods("launcher", 1, nil, join), s.pods("small", 2, nil, fleet.WithTemplate(s.name("two")), join),
			s.pods("extended", 1, nil, fleet.WithResource(fleet.NVIDIAResource, 2), join), s.pods("large", 1, fleet.GPUs(6), join)))
	},
	"one-per-node": func(s *scene) {
		a, b := s.node("a", fleet.H100, 8), s.node("b", fleet.H100, 8)
		members := s.pods("member", 3, fleet.GPUs(1), s.group("job", 3), apartFrom(groupLabel, s.name("job")))
		s.waiting(members, "room for 2", "anti-affinity")
		s.allOn(members, a, b, s.node("c", fleet.H100, 8))
	},
	"one-shape-two-rules": func(s *scene) {
		quiet, loud := s.node("quiet", fleet.H100, 2), s.node("loud", fleet.H100, 3)
		s.running("noise", 1, nil, on(loud), labelled("loud", "yes"))
		join := s.group("job", 5)
		hardy := s.pods("hardy", 3, fleet.GPUs(1), join)
		s.allOn(s.pods("sensitive", 2, fleet.GPUs(1), join, apartFrom("loud", "yes")), quiet)
		s.allOn(hardy, loud)
	},
	"idle-rack": func(s *scene) {
		for i := range 18 {
			s.node(fmt.Sprint(i), func(name string, _ int) fleet.Machine { return fleet.GB200(name) }, 4, "nvidia.com/gpu.clique", "one")
		}
		s.Create(fleet.Template(s.prefix, fleet.GPUs(4), fleet.NICs(4)))
		members := s.pods("member", 16, nil, fleet.WithTemplate(s.prefix), s.group("job", 16, "gpusched.io/required-topology: nvidia.com/gpu.clique"))
		if nodes := s.nodesOf(members); len(nodes) != 16 {
			s.T.Errorf("the members are on %v, want 16 nodes", nodes)
		}
	},
	"topology": func(s *scene) {
		racks := map[string][]string{}
		for rack, nodes := range map[string]int{"one": 1, "two": 2, "three": 3} {
			for i := range nodes {
				racks[rack] = append(racks[rack], s.node(fmt.Sprint(rack, i), fleet.H100, 2, "rack", rack))
			}
		}
		const required, preferred = "gpusched.io/required-topology: rack", "gpusched.io/preferred-topology: rack"
		tight := s.pods("tight", 2, fleet.GPUs(2), s.group("tight", 2, required))
		s.allOn(tight, racks["two"]...)
		wide := s.pods("wide", 4, fleet.GPUs(2), s.group("wide", 4, required))
		s.waiting(wide, "room for 3 within one rack")
		s.group("wide", 4, preferred)
		s.allOn(wide, slices.Concat(racks["one"], racks["three"])...)
		s.Delete(slices.Concat(tight, wide)...)
		s.allOn(s.pods("near", 3, fleet.GPUs(2), s.group("near", 3, preferred)), racks["three"]...)
	},
	"gang-preempts": func(s *scene) {
		a := s.node("a", fleet.H100, 4)
		b := s.node("b", fleet.H100, 4)
		victims := append(s.running("a", 4, fleet.GPUs(1), low, on(a)), s.running("b", 2, fleet.GPUs(1), low, on(b))...)
		s.running("peer", 1, fleet.GPUs(2), high)
		hopeless := s.pods("hopeless", 4, fleet.GPUs(2), high, s.group("hopeless", 4))
		s.waiting(hopeless, "would not make room for all")
		s.loses(0, victims...)
		s.Delete(hopeless...)

		release := s.linger(victims...)
		members := s.pods("member", 2, fleet.GPUs(2), high, s.group("job", 2))
		evicted := s.loses(4, victims...)
		for _, victim := range evicted[1:] {
			release[victim]()
		}
		small := s.pod("small", fleet.GPUs(1), low)
		s.Pending(small)
		s.waiting(members, "waiting for pods to leave")
		release[evicted[0]]()
		s.nodesOf(members)
		s.Pending(small)
		s.loses(4, victims...)
	},
	"gang-evicts-gang": func(s *scene) {
		for i := range 4 {
			s.node(fmt.Sprint(i), fleet.H100, 2)
		}
		loner := s.running("loner", 1, fleet.GPUs(2), low)
		victims := s.running("victim", 3, fleet.GPUs(2), low, s.group("victim", 3))
		s.running("member", 2, fleet.GPUs(2), high, s.group("job", 2))
		s.loses(3, victims...)
		s.loses(0, loner...)
	},
}
