package gang

import (
	"testing"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

func TestMembersWaitForThePodGroupCRD(t *testing.T) {
	s := &scene{World: world.New(t), prefix: "no-crd"}
	s.node("a", fleet.H100, 3)
	s.Schedule()
	members := s.pods("member", 4, fleet.GPUs(1), labelled(groupLabel, s.name("job")))
	s.waiting(members, "the CRD podgroups.scheduling.x-k8s.io is not installed")
	s.Must(s.ApplyFiles(t.Context(), "../../manifests/crds/podgroups.yaml"))
	s.group("job", 4)
	s.waiting(members, "room for 3")
	s.node("b", fleet.H100, 1)
	s.nodesOf(members)
}
