package gang

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fabric"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
)

func crdsAreForbidden(s *scene) {
	s.node("a", fleet.H100, 4, fabric.RackLabel, s.prefix)
	stop := s.schedule()
	running := s.running("running", 2, fleet.GPUs(1), low, s.group("running", 2))
	stop()

	restore := s.forbid("scheduling.x-k8s.io", "podschedulingcontexts")
	scheduler := s.Schedule()
	defer func() { s.Must(scheduler.Kill()) }()
	s.Bound(s.pod("plain", fleet.GPUs(2), high))
	members := s.pods("member", 2, nil, s.group("job", 2))
	s.waiting(members, "not allowed to list podgroups.scheduling.x-k8s.io")
	remote := s.pod("remote", s.fabric(map[string]int{s.prefix: 1}))
	s.Pending(remote, "not allowed to list podschedulingcontexts.gpusched.io")
	// One GPU would do, but a gang whose PodGroup cannot be read is still evicted whole.
	s.Bound(s.pod("urgent", fleet.GPUs(1), high))
	s.loses(2, running...)

	restore()
	s.nodesOf(append(members, remote))
	if got := strings.Count(scheduler.Log(), "is forbidden"); got != 2 {
		s.T.Errorf("the log has %d refusals, want one for each kind:\n%s", got, scheduler.Log())
	}
}

// Any pod might be under a policy, so none is placed until the policies can be read.
func policiesAreForbidden(s *scene) {
	s.node("a", fleet.H100, 1)
	restore := s.forbid("spreadpolicies")
	scheduler := s.Schedule()
	defer func() { s.Must(scheduler.Kill()) }()
	pod := s.pod("plain", fleet.GPUs(1))
	s.Must(scheduler.WaitForLog(s.T.Context(), "waiting for RBAC"))
	restore()
	s.Bound(pod)
	if _, after, _ := strings.Cut(scheduler.Log(), "Listing is now allowed"); !strings.Contains(after, "Caught up with the cluster") {
		s.T.Errorf("scheduling did not wait for the policies:\n%s", scheduler.Log())
	}
}

// forbid takes API groups or resources out of the scheduler's role.
func (s *scene) forbid(names ...string) (restore func()) {
	roles := s.Client.RbacV1().ClusterRoles()
	role, err := roles.Get(s.T.Context(), sandbox.InstallName, metav1.GetOptions{})
	s.Must(err)
	set := func(rules []rbacv1.PolicyRule) {
		role.Rules = rules
		role, err = roles.Update(s.T.Context(), role, metav1.UpdateOptions{})
		s.Must(err)
	}
	all, fewer := role.Rules, role.DeepCopy().Rules
	isNamed := func(name string) bool { return slices.Contains(names, name) }
	for i, rule := range fewer {
		fewer[i].APIGroups, fewer[i].Resources = slices.DeleteFunc(rule.APIGroups, isNamed), slices.DeleteFunc(rule.Resources, isNamed)
	}
	set(slices.DeleteFunc(fewer, func(rule rbacv1.PolicyRule) bool { return len(rule.APIGroups) == 0 || len(rule.Resources) == 0 }))
	return func() { set(all) }
}
