package gang

import (
	"slices"

	"gpusched.io/gpusched/internal/fleet"
)

var elasticScenes = scenes{
	"surplus-then-whole": func(s *scene) {
		s.node("a", fleet.H100, 4)
		members := s.running("member", 4, fleet.GPUs(1), low, s.group("job", 2))
		s.Bound(s.pod("first", fleet.GPUs(1), high))
		s.expectEvicted(members, members[3])
		s.Bound(s.pod("second", fleet.GPUs(1), high))
		s.expectEvicted(members, members[2:]...)
		s.Bound(s.pod("third", fleet.GPUs(1), high))
		s.expectEvicted(members, members...)
	},
	"surplus-across-nodes": func(s *scene) {
		s.addNodes(4, 1)
		members := s.running("member", 4, fleet.GPUs(1), low, s.group("job", 2))
		s.running("urgent", 2, fleet.GPUs(1), high, s.group("urgent", 2))
		s.expectEvicted(members, members[2:]...)
	},
	"surplus-exceeded-across-nodes": func(s *scene) {
		s.addNodes(4, 1)
		members := s.running("member", 4, fleet.GPUs(1), low, s.group("job", 3))
		s.running("urgent", 2, fleet.GPUs(1), high, s.group("urgent", 2))
		s.expectEvicted(members, members...)
	},
	"head-outranks-preemptor": func(s *scene) {
		s.node("a", fleet.H100, 3)
		join := s.group("job", 2)
		members := append(s.pods("head", 1, fleet.GPUs(1), high, join),
			s.running("worker", 2, fleet.GPUs(1), low, join)...)
		s.nodesOf(members)
		large := s.pod("large", fleet.GPUs(2), middle)
		s.Pending(large, "would not make room")
		s.expectEvicted(members)
		s.Delete(large)
		s.Bound(s.pod("small", fleet.GPUs(1), middle))
		s.expectEvicted(members, members[2])
	},
	"head-has-fewest-gpus": func(s *scene) {
		s.node("a", fleet.H100, 5)
		join := s.group("job", 2)
		members := append(s.pods("head", 1, fleet.GPUs(1), low, join), s.pods("worker", 2, fleet.GPUs(2), low, join)...)
		s.nodesOf(members)
		s.Bound(s.pod("urgent", fleet.GPUs(1), high))
		s.expectEvicted(members, members[2])
	},
	"network-attached-surplus": func(s *scene) {
		far, near := s.network(4)
		members := s.running("member", 4, fleet.GPUs(1), low, on(far), s.group("job", 3))
		s.Bound(s.pod("first", fleet.GPUs(1), high, on(near)))
		s.expectEvicted(members, members[3])
		s.Bound(s.pod("second", fleet.GPUs(1), high, on(near)))
		s.expectEvicted(members, members...)
	},
}

// expectEvicted waits until exactly the pods in want, which is in the order of pods, are evicted.
func (s *scene) expectEvicted(pods []string, want ...string) {
	s.T.Helper()
	if got := s.loses(len(want), pods...); !slices.Equal(got, want) {
		s.T.Fatalf("got evicted pods %v, want %v", got, want)
	}
}
