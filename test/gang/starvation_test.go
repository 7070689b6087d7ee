package gang

import (
	"fmt"
	"strings"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

// starvationConfig takes holdFor and maxHolds.
const starvationConfig = `profiles:
- pluginConfig:
  - {name: Starvation, args: {holdAfter: 1s, holdFor: %s, maxHolds: %d}}
`

var starvationScenes = scenes{
	"replacement-ignores-hold": func(s *scene) {
		s.node("a", fleet.H100, 2)
		join := s.group("job", 2)
		members := s.running("member", 2, fleet.GPUs(1), join)
		s.Pending(s.pod("large", fleet.GPUs(2)), "holding 1 node(s)")
		s.Delete(members[0])
		s.running("replacement", 1, fleet.GPUs(1), join)
	},
	"large-pod": func(s *scene) {
		far, near := s.node("far", fleet.H100, 4), s.node("near", fleet.H100, 4)
		onFar, onNear := s.running("far", 4, fleet.GPUs(1), on(far)), s.running("near", 2, fleet.GPUs(1), on(near))
		large := s.pod("large", fleet.GPUs(4))
		s.Pending(large, "holding 1 node(s)", near)

		small := s.pods("small", 2, fleet.GPUs(1))
		s.waiting(small, "held for pod default/"+large)
		urgent := s.pod("urgent", fleet.GPUs(1), high)
		s.BoundTo(urgent, near)
		s.Delete(onFar[:2]...)
		s.allOn(small, far)

		s.Delete(append(onNear, urgent)...)
		s.BoundTo(large, near)
	},
	"large-gang": func(s *scene) {
		a, b := s.node("a", fleet.H100, 2), s.node("b", fleet.H100, 2)
		others := s.running("other", 4, fleet.GPUs(1))
		members := s.pods("member", 2, fleet.GPUs(2), s.group("job", 2))
		s.Pending(members[0], "holding 2 node(s)")

		small, rivals := s.pods("small", 1, fleet.GPUs(1)), s.pods("rival", 2, fleet.GPUs(1), s.group("rival", 2))
		s.waiting(append(small, rivals...))
		s.Delete(others[:3]...)
		s.waiting(append(small, rivals...), "held for gang default/"+s.name("job"))
		s.Delete(others[3])
		s.allOn(members, a, b)
	},
	"impossible": func(s *scene) {
		s.node("a", fleet.H100, 4)
		s.running("other", 1, fleet.GPUs(1))
		s.waiting(append(s.pods("member", 3, fleet.GPUs(2), s.group("job", 3)), s.pod("huge", fleet.GPUs(5))))
		// By the time that a later pod has its hold, the earlier ones have had their turn.
		large := s.pod("large", fleet.GPUs(4))
		s.Pending(large, "holding 1 node(s)")
		small := s.pod("small", fleet.GPUs(1))
		s.Pending(small, "held for pod default/"+large)
		s.Delete(large)
		s.Bound(small)
	},
}

func holdsAreBounded(s *scene) {
	defer s.schedule(s.WithConfig(fmt.Sprintf(starvationConfig, "4s", 1)))()
	a, b := s.node("a", fleet.H100, 2), s.node("b", fleet.H100, 2)
	s.running("a", 1, fleet.GPUs(1), on(a))
	s.running("b", 1, fleet.GPUs(1), on(b))
	s.Pending(s.pod("first", fleet.GPUs(2), on(a)), "holding 1 node(s)")
	s.Pending(s.pod("second", fleet.GPUs(2), on(b)), "holding 1 node(s)")
	// The second hold had to wait for the first to end, so nothing keeps a new pod off that node.
	late := s.pod("late", fleet.GPUs(1), on(a))
	s.Eventually(func() error {
		pod := s.Pod(late)
		if refusal := world.Refusal(pod); refusal != nil && strings.Contains(refusal.Message, "held for") {
			s.T.Fatalf("two holds are in force: %s", refusal.Message)
		} else if pod.Spec.NodeName == "" {
			return fmt.Errorf("pod %s is not bound: %v", late, refusal)
		}
		return nil
	})
	// The first two pods could now take the only hold in turn for ever.
	c := s.node("c", fleet.H100, 2)
	s.running("c", 1, fleet.GPUs(1), on(c))
	s.Pending(s.pod("third", fleet.GPUs(2), on(c)), "holding 1 node(s)")
}
