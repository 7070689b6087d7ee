package gang

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

var planningScenes = scenes{
	"even-spread":        testEvenSpread((*scene).group),
	"native-even-spread": testEvenSpread(native),
	"later-peer":         testAffinityToLaterMember((*scene).group),
	"native-later-peer":  testAffinityToLaterMember(native),
	"soft-anti-affinity": func(s *scene) {
		s.addNodes(3, 4)
		options := []fleet.PodOption{
			s.group("job", 3), fleet.WithRole(s.prefix), fleet.WithPreferredAntiAffinity(s.prefix, v1.LabelHostname),
		}
		s.expectPodsPerNode(s.pods("member", 3, fleet.GPUs(1), options...), 1, 1, 1)
	},
	"one-sided-anti-affinity": func(s *scene) {
		small, large := s.node("small", fleet.H100, 4), s.node("large", fleet.H100, 8)
		join := s.group("job", 3)
		head := s.pod("head", fleet.GPUs(2), join, fleet.WithRequiredAntiAffinity(s.prefix, v1.LabelHostname))
		s.allOn(s.pods("worker", 2, fleet.GPUs(1), join, fleet.WithRole(s.prefix)), large)
		s.BoundTo(head, small)
	},
	"head-first": func(s *scene) {
		s.node("a", fleet.H100, 4)
		s.expectHeadAndFirstWorker(low)
	},
	"head-first-preempting": func(s *scene) {
		s.node("a", fleet.H100, 4)
		victims := s.running("victim", 4, fleet.GPUs(1), low)
		s.expectHeadAndFirstWorker(high)
		s.loses(3, victims...)
	},
	"local-volumes": func(s *scene) {
		s.Create(fleet.NewStaticStorageClass(s.prefix))
		nodes, join := s.addNodes(3, 4), s.group("job", 3)
		var members []string
		for i, node := range nodes {
			name := fmt.Sprint("member-", i)
			volume := fleet.NewVolume(node, s.prefix, v1.LabelHostname, node)
			s.Create(volume, fleet.NewVolumeClaim(s.name(name), s.prefix, ""))
			// The API server creates a volume as Pending, and only an Available one is matched.
			patch := fmt.Appendf(nil, `{"status":{"phase":%q}}`, v1.VolumeAvailable)
			_, err := s.Client.CoreV1().PersistentVolumes().Patch(s.T.Context(), node, types.MergePatchType, patch,
				metav1.PatchOptions{}, "status")
			s.Must(err)
			members = append(members, s.pod(name, fleet.GPUs(1), join, fleet.WithVolumeClaim(s.name(name))))
		}
		s.completeVolumeBindings(nodes)
		s.expectPodsPerNode(members, 1, 1, 1)
	},
	// While the victims terminate the members are nominated, and must not count against each other's skew afterwards.
	"spread-preempts": func(s *scene) {
		s.addNodes(3, 3)
		victims := s.running("victim", 3, fleet.GPUs(3), low)
		release := s.linger(victims...)
		spread := fleet.WithTopologySpread(s.prefix, v1.LabelHostname, v1.DoNotSchedule)
		members := s.pods("member", 9, fleet.GPUs(1), high, s.group("job", 9), fleet.WithRole(s.prefix), spread)
		s.loses(3, victims...)
		s.waiting(members, "waiting for pods to leave")
		for _, victim := range victims {
			release[victim]()
		}
		s.expectPodsPerNode(members, 3, 3, 3)
	},
	// The third node takes only one member, so maxSkew allows five.
	"spread-cannot-preempt": func(s *scene) {
		s.addNodes(2, 4)
		s.node("small", fleet.H100, 1)
		others := s.running("other", 9, fleet.GPUs(1), low)
		spread := fleet.WithTopologySpread(s.prefix, v1.LabelHostname, v1.DoNotSchedule)
		s.waiting(s.pods("member", 6, fleet.GPUs(1), high, s.group("job", 6), fleet.WithRole(s.prefix), spread),
			"would not make room")
		s.loses(0, others...)
	},
	// The first member needs the cache, which is the cheapest victim for the second.
	"affinity-target-stays": func(s *scene) {
		s.node("a", fleet.H100, 4)
		cache := s.running("cache", 1, fleet.GPUs(1), low, fleet.WithRole(s.prefix))
		other := s.running("other", 1, fleet.GPUs(1), middle)
		join := s.group("job", 2)
		first := s.pod("first", fleet.GPUs(2), high, join, fleet.WithRequiredAffinity(s.prefix, v1.LabelHostname))
		s.nodesOf([]string{first, s.pod("second", fleet.GPUs(1), high, join)})
		s.loses(1, other...)
		s.loses(0, cache...)
	},
	// The GPUs are free at once, but the port only when the victim has terminated.
	"port-victim": func(s *scene) {
		s.addNodes(2, 2)
		port := fleet.WithHostPort(8080)
		victims := s.running("victim", 2, nil, low, port)
		release := s.linger(victims...)
		members := s.pods("member", 2, fleet.GPUs(2), high, s.group("job", 2), port)
		s.loses(2, victims...)
		s.Pending(s.pod("small", fleet.GPUs(1), low), "kept for")
		s.waiting(members, "waiting for pods to leave")
		for _, victim := range victims {
			release[victim]()
		}
		s.expectPodsPerNode(members, 1, 1)
	},
}

func testEvenSpread(group grouper) func(*scene) {
	return func(s *scene) {
		s.addNodes(3, 4)
		spread := fleet.WithTopologySpread(s.prefix, v1.LabelHostname, v1.DoNotSchedule)
		s.expectPodsPerNode(s.pods("member", 12, fleet.GPUs(1), group(s, "job", 12), fleet.WithRole(s.prefix),
			spread), 4, 4, 4)
	}
}

// The workers come first in the queue, and the head alone would pack onto the small node.
func testAffinityToLaterMember(group grouper) func(*scene) {
	return func(s *scene) {
		s.node("small", fleet.H100, 2)
		large, join := s.node("large", fleet.H100, 8), group(s, "job", 3)
		workers := s.pods("a-worker", 2, fleet.GPUs(2), join, fleet.WithRequiredAffinity(s.prefix, v1.LabelHostname))
		s.allOn(append(workers, s.pod("head", fleet.GPUs(1), join, fleet.WithRole(s.prefix))), large)
	}
}

func (s *scene) addNodes(count, gpuCount int) (names []string) {
	for i := range count {
		names = append(names, s.node(fmt.Sprint(i), fleet.H100, gpuCount))
	}
	return names
}

// expectPodsPerNode waits until the pods are bound. want is in ascending order.
func (s *scene) expectPodsPerNode(pods []string, want ...int) {
	s.T.Helper()
	countByNode := map[string]int{}
	for _, pod := range pods {
		countByNode[s.Bound(pod)]++
	}
	if !slices.Equal(slices.Sorted(maps.Values(countByNode)), want) {
		s.T.Errorf("got pods per node %v, want %v", countByNode, want)
	}
}

// expectHeadAndFirstWorker creates a gang of which two members fit on 4 GPUs. All exist before their PodGroup does.
func (s *scene) expectHeadAndFirstWorker(priority fleet.PodOption) {
	s.T.Helper()
	join := labelled(groupLabel, s.name("job"))
	head, workers := s.pod("head", fleet.GPUs(1), priority, join), s.pods("worker", 2, fleet.GPUs(2), priority, join)
	s.waiting(workers, "PodGroup does not exist")
	s.group("job", 2)
	s.nodesOf([]string{head, workers[0]})
	s.waiting(workers[1:], "room for 0")
}

// completeVolumeBindings does the PersistentVolume controller's part once the scheduler has chosen
// a claim for each volume.
func (s *scene) completeVolumeBindings(volumes []string) {
	s.T.Helper()
	ctx, volumeClaims := s.T.Context(), s.Client.CoreV1().PersistentVolumeClaims(world.Namespace)
	for _, name := range volumes {
		s.Eventually(func() error {
			volume, err := s.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
			if s.Must(err); volume.Spec.ClaimRef == nil {
				return fmt.Errorf("volume %s has no claimRef", name)
			}
			claim, err := volumeClaims.Get(ctx, volume.Spec.ClaimRef.Name, metav1.GetOptions{})
			s.Must(err)
			bound := fleet.NewVolumeClaim(claim.Name, s.prefix, name)
			claim.Annotations, claim.Spec.VolumeName = bound.Annotations, name
			_, err = volumeClaims.Update(ctx, claim, metav1.UpdateOptions{})
			return err
		})
	}
}
