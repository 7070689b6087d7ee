package gang

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/internal/fleet"
)

var preemptionScenes = scenes{
	"fewest-lowest": func(s *scene) {
		s.node("a", fleet.H100, 8)
		dear, cheap := s.running("dear", 4, fleet.GPUs(1), middle), s.running("cheap", 4, fleet.GPUs(1), low)
		s.Bound(s.pod("urgent", fleet.GPUs(3), high))
		s.loses(3, cheap...)
		s.loses(0, dear...)
	},
	"one-large-victim": func(s *scene) {
		a, b := s.node("a", fleet.H100, 4), s.node("b", fleet.H100, 8)
		small := append(s.running("a", 4, fleet.GPUs(1), low, on(a)), s.running("b", 4, fleet.GPUs(1), low, on(b))...)
		large := s.running("large", 1, fleet.GPUs(4), low)
		s.BoundTo(s.pod("urgent", fleet.GPUs(3), high), b)
		s.loses(1, large...)
		s.loses(0, small...)
	},
	"mig-counters": func(s *scene) {
		s.node("a", fleet.MIGH100, 2)
		small, halves := s.running("small", 7, fleet.MIG("1g.10gb", 1), low), s.running("half", 2, fleet.MIG("3g.40gb", 1), low)
		s.Bound(s.pod("urgent", fleet.GPUs(1), high))
		s.loses(2, halves...)
		s.loses(0, small...)
	},
	"shares": func(s *scene) {
		s.node("a", fleet.SharedH100, 1)
		sharers := s.running("sharer", 4, fleet.MemoryShare("19Gi"), low)
		s.Bound(s.pod("urgent", fleet.MemoryShare("35Gi"), high))
		s.loses(2, sharers...)
	},
	"constraint": func(s *scene) {
		s.node("a", fleet.H100, 8)
		singles := s.running("single", 8, fleet.GPUs(1), low)
		s.Create(fleet.Claim(s.name("pair"), fleet.GPUs(2), fleet.Match(fleet.PCIeRoot)))
		s.Bound(s.pod("urgent", nil, high, fleet.WithClaim(s.name("pair"))))
		s.loses(2, singles...)
	},
	"shared-claim": func(s *scene) {
		s.node("a", fleet.H100, 1)
		s.Create(fleet.Claim(s.name("shared"), fleet.GPUs(1)))
		shared := fleet.WithClaim(s.name("shared"))
		users, peer := s.running("user", 2, nil, low, shared), s.running("peer", 1, nil, high, shared)
		urgent := s.pod("urgent", fleet.GPUs(1), high)
		s.Pending(urgent, "would not make room")
		s.loses(0, users...)
		s.Delete(peer...)
		s.Bound(urgent)
		s.loses(2, users...)
	},
	"extended-resources": func(s *scene) {
		s.node("dra", fleet.H100, 2)
		s.node("plugin", func(name string, gpus int) fleet.Machine {
			return fleet.DevicePlugin(name, fleet.NVIDIAResource, gpus, nil)
		}, 2)
		victims := s.running("victim", 4, nil, low, fleet.WithResource(fleet.NVIDIAResource, 1))
		s.running("urgent", 2, nil, high, fleet.WithResource(fleet.NVIDIAResource, 2))
		s.loses(4, victims...)
	},
	"anti-affinity": func(s *scene) {
		s.node("a", fleet.H100, 2)
		noisy, quiet := s.running("noisy", 1, nil, low, labelled("noisy", "yes")), s.running("quiet", 1, fleet.GPUs(1), low)
		s.Bound(s.pod("urgent", fleet.GPUs(1), high, apartFrom("noisy", "yes")))
		s.loses(1, noisy...)
		s.loses(0, quiet...)
	},
	"never-or-in-vain": func(s *scene) {
		s.node("a", fleet.H100, 4)
		others := append(s.running("low", 2, fleet.GPUs(1), low), s.running("high", 2, fleet.GPUs(1), high)...)
		s.Pending(s.pod("polite", fleet.GPUs(1), priority("polite")))
		s.Pending(s.pod("large", fleet.GPUs(3), high), "would not make room")
		s.loses(0, others...)
	},
	"budget": func(s *scene) {
		s.node("a", fleet.H100, 2)
		guarded, open := s.running("guarded", 1, fleet.GPUs(1), low, labelled("guarded", "yes")), s.running("open", 1, fleet.GPUs(1), middle)
		s.createBudget("yes", 1)
		s.Bound(s.pod("first", fleet.GPUs(1), high))
		s.loses(1, open...)
		s.loses(0, guarded...)
		s.Bound(s.pod("second", fleet.GPUs(1), high))
		s.loses(1, guarded...)
	},
	"room-is-kept": func(s *scene) {
		others, urgent, finish := s.preemptSlowly()
		small := s.pod("small", fleet.GPUs(1), low)
		s.Pending(small, "kept for pod default/"+urgent)
		// A pod like the preemptor that does not preempt is still told what it lacks.
		s.Pending(s.pod("twin", fleet.GPUs(2), priority("polite")), "2 gpu.nvidia.com")
		finish()
		s.Bound(urgent)
		s.Pending(small)
		s.loses(2, others...)
	},
	"preemptor-leaves": func(s *scene) {
		_, urgent, finish := s.preemptSlowly()
		small := s.pod("small", fleet.GPUs(1), low)
		s.Pending(small, "kept for")
		s.Delete(urgent)
		s.Bound(small)
		finish()
	},
	"higher-takes-kept-room": func(s *scene) {
		s.node("a", fleet.H100, 2)
		victim := s.running("victim", 1, fleet.GPUs(1), low)
		release := s.linger(victim...)
		first := s.pod("first", fleet.GPUs(2), middle)
		s.loses(1, victim...)
		s.Bound(s.pod("polite", fleet.GPUs(1), priority("polite")))
		release[victim[0]]()
		s.Pending(first, "would not make room")
	},
	"many-preemptors": func(s *scene) {
		s.node("a", fleet.H100, 8)
		victims := s.running("victim", 8, fleet.GPUs(1), low)
		release := s.linger(victims...)
		urgent := s.pods("urgent", 5, fleet.GPUs(1), high)
		for _, victim := range s.loses(5, victims...) {
			release[victim]()
		}
		s.nodesOf(urgent)
		s.loses(5, victims...)
	},
	"loner-behind-a-large-gang": func(s *scene) {
		// More nodes than are usually compared, and all of them look more promising than the last.
		const nodes = 101
		for i := range nodes {
			s.node(fmt.Sprint(i), fleet.H100, 1)
		}
		members := s.running("member", nodes, fleet.GPUs(1), low, s.group("victim", nodes))
		last := s.node("last", fleet.H100, 2)
		s.running("loner", 2, fleet.GPUs(1), low)
		s.BoundTo(s.pod("urgent", fleet.GPUs(1), high), last)
		s.loses(0, members...)
	},
	"network-attached": func(s *scene) {
		far, near := s.network(3)
		dear, cheap := s.running("dear", 1, fleet.GPUs(1), middle, on(far)), s.running("cheap", 2, fleet.GPUs(1), low, on(far))
		bystander := s.running("bystander", 1, nil, low, on(far))
		large := s.pod("large", fleet.GPUs(3), middle, on(near))
		s.Pending(large, "would not make room")
		s.loses(0, cheap...)
		s.Delete(large)
		s.running("urgent", 2, fleet.GPUs(1), high, on(near))
		s.loses(2, cheap...)
		s.loses(0, append(dear, bystander...)...)
	},
	"victim-gang": func(s *scene) {
		s.node("a", fleet.H100, 2)
		s.node("b", fleet.H100, 2)
		s.node("c", fleet.H100, 1)
		members := s.running("member", 2, fleet.GPUs(2), low, s.group("victim", 2))
		loner := s.running("loner", 1, fleet.GPUs(1), low)
		s.Bound(s.pod("first", fleet.GPUs(1), high))
		s.loses(1, loner...)
		s.loses(0, members...)
		s.Bound(s.pod("second", fleet.GPUs(1), high))
		s.loses(2, members...)
	},
}

// network adds two nodes, and GPUs that both can reach.
func (s *scene) network(gpus int) (a, b string) {
	slice := fleet.H100(s.name("chassis"), gpus).Slices[0]
	slice.Spec.NodeName, slice.Spec.NodeSelector = nil, &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
		MatchExpressions: []v1.NodeSelectorRequirement{{Key: sceneLabel, Operator: v1.NodeSelectorOpIn, Values: []string{s.prefix}}},
	}}}
	s.Create(slice)
	cpuOnly := func(name string, _ int) fleet.Machine { return fleet.CPUOnly(name) }
	return s.node("a", cpuOnly, 0), s.node("b", cpuOnly, 0)
}

// preemptSlowly has a pod evict two of four others. One victim's GPU is free on return, and the other's once finish is called.
func (s *scene) preemptSlowly() (others []string, urgent string, finish func()) {
	node := s.node("a", fleet.H100, 4)
	others = s.running("other", 4, fleet.GPUs(1), low)
	release := s.linger(others...)
	urgent = s.pod("urgent", fleet.GPUs(2), high)
	victims := s.loses(2, others...)
	release[victims[0]]()
	s.Eventually(func() error {
		gone := !slices.ContainsFunc(s.Pods(sceneLabel+"="+s.prefix), func(pod v1.Pod) bool { return pod.Name == victims[0] })
		if nominated := s.Pod(urgent).Status.NominatedNodeName; !gone || len(s.Devices(victims[0])) > 0 || nominated != node {
			return fmt.Errorf("victim %s still has its GPU, or the preemptor is nominated for %q", victims[0], nominated)
		}
		return nil
	})
	return others, urgent, release[victims[1]]
}
