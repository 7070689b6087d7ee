package gang

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"

	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

var ownSchedulerScenes = scenes{
	"remote-silent":      silentDriver,
	"bounded-holds":      holdsAreBounded,
	"forbidden-crds":     crdsAreForbidden,
	"forbidden-policies": policiesAreForbidden,
	"restart-while-victims-leave": func(s *scene) {
		stop := s.schedule()
		others, urgent, finish := s.preemptSlowly()
		stop()
		// This pod has the preemptor's priority, and may well be tried first.
		rival := s.pod("rival", fleet.GPUs(1), priority("polite"))
		defer s.schedule()()
		s.Pending(rival, "kept for pod default/"+urgent)
		finish()
		s.Bound(urgent)
		s.loses(2, others...)
	},
	"restart-while-network-drains": func(s *scene) {
		stop := s.schedule()
		far, near := s.network(3)
		others := s.running("other", 3, fleet.GPUs(1), low, on(far))
		release := s.linger(others...)
		urgent := s.pod("urgent", fleet.GPUs(2), high, on(near))
		victims := s.loses(2, others...)
		s.Pending(urgent, "on node "+near)
		stop()
		release[victims[0]]()
		rival := s.pod("rival", fleet.GPUs(1), priority("polite"), on(near))
		defer s.schedule()()
		s.Pending(rival, "kept for pod default/"+urgent)
		release[victims[1]]()
		s.BoundTo(urgent, near)
		s.loses(2, others...)
	},
	"two-jobs-queued-together": func(s *scene) {
		for i := range 4 {
			s.node(fmt.Sprint(i), fleet.H100, 8)
		}
		var jobs [2][]string
		joins := [2]fleet.PodOption{s.group("0", 6), s.group("1", 6)}
		for i := range 12 {
			jobs[i%2] = append(jobs[i%2], s.pod(fmt.Sprint("member-", i), fleet.GPUs(4), joins[i%2]))
		}
		defer s.schedule()()
		s.Eventually(func() error {
			if s.Pod(jobs[1][0]).Spec.NodeName != "" {
				jobs[0], jobs[1] = jobs[1], jobs[0]
			} else if s.Pod(jobs[0][0]).Spec.NodeName == "" {
				return errors.New("neither job has started")
			}
			return nil
		})
		s.nodesOf(jobs[0])
		s.waiting(jobs[1], "needs 6 pod(s) placed together, and there is room for 2")
	},
	"extender-refuses-a-node": func(s *scene) {
		s.node("tightest", fleet.H100, 2)
		accepted := s.node("accepted", fleet.H100, 8)
		extender := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var args extenderv1.ExtenderArgs
			if err := json.NewDecoder(r.Body).Decode(&args); err != nil {
				s.T.Error(err)
				return
			}
			passing := slices.DeleteFunc(*args.NodeNames, func(node string) bool { return node != accepted })
			if err := json.NewEncoder(w).Encode(extenderv1.ExtenderFilterResult{NodeNames: &passing}); err != nil {
				s.T.Error(err)
			}
		}))
		defer extender.Close()
		defer s.schedule(s.WithConfig(fmt.Sprintf("extenders: [{urlPrefix: %q, filterVerb: filter, nodeCacheCapable: true}]", extender.URL)))()
		s.allOn(s.pods("member", 2, fleet.GPUs(1), s.group("job", 2)), accepted)
	},
	"preemption-turned-off": func(s *scene) {
		defer s.schedule(s.WithConfig("profiles: [{plugins: {postFilter: {disabled: [{name: DefaultPreemption}]}}}]"))()
		s.node("a", fleet.H100, 2)
		others := s.running("other", 2, fleet.GPUs(1), low)
		s.waiting(append(s.pods("member", 2, fleet.GPUs(1), high, s.group("job", 2)), s.pod("urgent", fleet.GPUs(1), high)))
		s.loses(0, others...)
	},
	"writes-fail": func(s *scene) {
		s.node("a", fleet.H100, 6)
		proxy := s.Proxy(s.SchedulerKubeconfig())
		defer s.schedule(proxy.Flag)()

		refused := s.refuse(proxy, "/resourceclaims/"+s.name("claim-2")+"/status")
		members := s.pods("claim", 3, fleet.GPUs(1), s.group("claim", 3))
		refused(2)
		s.waiting(members, "was not started")
		proxy.Intercept(nil)
		s.nodesOf(members)
		s.Delete(members...)

		refused = s.refuse(proxy, "/pods/"+s.name("brief-2")+"/binding")
		members = s.pods("brief", 3, fleet.GPUs(1), s.group("brief", 3))
		refused(1)
		proxy.Intercept(nil)
		s.nodesOf(members)

		s.refuse(proxy, "/pods/"+s.name("lasting-2")+"/binding")
		members = s.pods("lasting", 3, fleet.GPUs(1), s.group("lasting", 3, "scheduleTimeoutSeconds: 1"))
		s.loses(2, members[:2]...)
		s.waiting(members[2:], "only 1 of the 3 pods")
	},
	"restart-while-binding": func(s *scene) {
		s.node("a", fleet.H100, 2)
		lost, half := s.node("b", fleet.H100, 2), s.node("c", fleet.H100, 2)
		proxy := s.Proxy(s.SchedulerKubeconfig())
		stop := s.schedule(proxy.Flag)
		stalled := s.stall(proxy, "whole-1", "unbound-0", "half-1")
		whole := s.pods("whole", 2, fleet.GPUs(1), on(s.name("a")), s.group("whole", 2))
		unbound := s.pods("unbound", 2, fleet.GPUs(1), on(lost), s.group("unbound", 2))
		halfBound := s.pods("half", 2, fleet.GPUs(1), on(half), s.group("half", 2, "scheduleTimeoutSeconds: 1"))
		stalled(3)
		s.nodesOf([]string{whole[0], halfBound[0]})
		stop()
		s.Cordon(lost)
		s.Cordon(half)

		defer s.schedule()()
		s.nodesOf(whole)
		s.loses(1, halfBound[0])
		s.waiting(append(unbound, halfBound[1]))
	},
}

// schedule starts a scheduler, and returns what kills it.
func (s *scene) schedule(flags ...string) (stop func()) {
	scheduler := s.Schedule(flags...)
	return func() { s.Must(scheduler.Kill()) }
}

// refuse forbids writes to a path, and returns what waits for a number of them.
func (s *scene) refuse(proxy *world.Proxy, suffix string) (await func(int32)) {
	return s.divert(proxy, []string{suffix}, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "refused by the test", http.StatusForbidden)
	})
}

// stall never answers the pods' Bindings, and returns what waits for a number of them.
func (s *scene) stall(proxy *world.Proxy, pods ...string) (await func(int32)) {
	var suffixes []string
	for _, pod := range pods {
		suffixes = append(suffixes, "/pods/"+s.name(pod)+"/binding")
	}
	return s.divert(proxy, suffixes, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
}

func (s *scene) divert(proxy *world.Proxy, suffixes []string, handle http.HandlerFunc) (await func(int32)) {
	var seen atomic.Int32
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if !slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(r.URL.Path, suffix) }) {
			forward.ServeHTTP(w, r)
			return
		}
		seen.Add(1)
		handle(w, r)
	})
	return func(count int32) {
		s.Eventually(func() error {
			if seen.Load() < count {
				return errors.New("the scheduler has not made the writes")
			}
			return nil
		})
	}
}
