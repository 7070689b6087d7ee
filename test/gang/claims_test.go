package gang

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fabric"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/claims"
)

// oneDevicePerRack has the planner prefer a node with no chassis, and then too many members on one node.
func oneDevicePerRack(group grouper) func(*scene) {
	return func(s *scene) {
		s.node("bare", fleet.H100, 2)
		a, b := s.node("a", fleet.H100, 4, fabric.RackLabel, s.name("a")), s.node("b", fleet.H100, 4, fabric.RackLabel, s.name("b"))
		remote := s.fabric(map[string]int{a: 1, b: 1})
		s.Create(fleet.Template(s.prefix, fleet.GPUs(1)))
		s.allOn(s.pods("member", 2, remote, fleet.WithTemplate(s.prefix), group(s, "job", 2)), a, b)
	}
}

func tooFewRemoteDevices(group grouper) func(*scene) {
	return func(s *scene) {
		a := s.node("a", fleet.H100, 2, fabric.RackLabel, s.prefix)
		remote := s.fabric(map[string]int{s.prefix: 2})
		tenants := s.running("tenant", 2, remote)
		members := s.pods("member", 2, remote, group(s, "job", 2))
		s.oneSays(members, "room for 0", "refused by driver")
		s.waiting(members)

		// Now each member can have a device, but not both. Every round must give back the one that it got.
		s.Delete(tenants[0])
		s.oneSays(members, "was not started", "refused by driver")
		s.waiting(members)
		s.Delete(tenants[1])
		s.allOn(members, a)
	}
}

func silentDriver(s *scene) {
	defer s.schedule(s.WithConfig("profiles: [{pluginConfig: [{name: Handshake, args: {timeout: 2s}}]}]"))()
	s.node("a", fleet.H100, 2, fabric.RackLabel, s.prefix)
	s.Create(fleet.Template(s.prefix, fleet.GPUs(1)))
	members := s.pods("member", 2, s.remoteClass(), fleet.WithTemplate(s.prefix), s.group("job", 2))
	s.Pending(members[0], "waiting for driver "+s.driver()+" to say which nodes are suitable")
	other := s.running("other", 1, fleet.GPUs(2))
	s.fabric(map[string]int{s.prefix: 2})
	s.Delete(other...)
	s.nodesOf(members)
}

// strictSpread has members that negotiate arrive in another order than their turns.
func strictSpread(s *scene) {
	chassis := map[string]int{}
	for _, short := range []string{"a", "b", "c"} {
		chassis[s.node(short, fleet.H100, 1, fabric.RackLabel, s.name(short), s.prefix, short)] = 6
	}
	s.Must(s.ApplyYAML(s.T.Context(), fmt.Appendf(nil, `
apiVersion: gpusched.io/v1alpha1
kind: SpreadPolicy
metadata: {name: %[1]s}
spec: {selector: {matchLabels: {%[2]s: %[1]s}}, topologyKey: %[1]s, whenUnsatisfiable: DoNotSchedule}`, s.prefix, sceneLabel)))
	members, got := s.pods("member", 6, s.fabric(chassis), s.group("job", 6)), map[string]int{}
	for _, member := range members {
		got[s.Bound(member)]++
	}
	for node := range chassis {
		if got[node] != 2 {
			s.T.Fatalf("the members are divided %v, want evenly", got)
		}
	}
}

// groupClaim has members share the claim that is generated for their PodGroup.
func groupClaim(s *scene) {
	s.node("a", fleet.H100, 1)
	s.Create(fleet.Template(s.prefix, fleet.GPUs(2)))
	entry := v1.PodResourceClaim{Name: "shared", ResourceClaimTemplateName: &s.prefix}
	group := nativeGroup(s.name("job"), 3)
	group.Spec.ResourceClaims = []schedulingv1beta1.PodGroupResourceClaim{{Name: entry.Name, ResourceClaimTemplateName: entry.ResourceClaimTemplateName}}
	s.Create(group)
	members := s.pods("member", 3, nil, joining(group), func(pod *v1.Pod) { pod.Spec.ResourceClaims = []v1.PodResourceClaim{entry} })
	s.oneSays(members, "room for 0")
	s.Eventually(func() error {
		latest, err := s.Client.SchedulingV1beta1().PodGroups(group.Namespace).Get(s.T.Context(), group.Name, metav1.GetOptions{})
		if err == nil && !strings.Contains(fmt.Sprint(latest.Status.Conditions), "room for 0") {
			return fmt.Errorf("the PodGroup has the conditions %v", latest.Status.Conditions)
		}
		return err
	})
	b := s.node("b", fleet.H100, 2)
	s.allOn(members, b)
	name := claims.Keys(s.Pod(members[0]))[0].Name
	claim := s.Claim(name)
	if owner := metav1.GetControllerOf(claim); owner.Kind != "PodGroup" || slices.ContainsFunc(members, func(m string) bool { return !claims.ReservedFor(claim, s.Pod(m)) }) {
		s.T.Fatalf("the claim belongs to a %s and is reserved for %v, want the PodGroup's and all members", owner.Kind, claim.Status.ReservedFor)
	}

	s.Delete(members...)
	s.BoundTo(s.pod("next", fleet.GPUs(2)), b)
}
