package faults

import (
	"net/http"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

func TestASlowRefusalHoldsUpOnlyItsOwnPod(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("small", 1))
	proxy, _ := scheduleThroughProxy(w)
	arrived, resumed := make(chan struct{}), make(chan struct{})
	arrive, resume := sync.OnceFunc(func() { close(arrived) }), sync.OnceFunc(func() { close(resumed) })
	defer resume()
	proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, forward http.Handler) {
		if is(podStatusWrite, r) {
			arrive()
			<-resumed
		}
		forward.ServeHTTP(rw, r)
	})
	w.Ask("refused", fleet.GPUs(2))
	<-arrived
	w.Ask("next", fleet.GPUs(1))
	w.Bound("next")

	w.Must(w.AddMachines(t.Context(), fleet.H100("large", 2)))
	resume()
	w.BoundTo("refused", "large")
	if refusal := world.Refusal(w.Pod("refused")); refusal != nil {
		t.Errorf("the bound pod still says %q", refusal.Message)
	}
}

// Events about bound pods pass a pod by while it waits for devices, and must reach it again afterwards.
func TestAPodThatWaitedForDevicesHearsOfItsPeer(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("small", 1))
	w.Schedule()
	peers := map[string]string{"role": "peer"}
	w.Create(fleet.Claim("follower", fleet.GPUs(2)), fleet.Pod("follower", fleet.WithClaim("follower"), func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{PodAffinity: &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{
			{TopologyKey: v1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: peers}},
		}}}
	}))
	w.Pending("follower", "the node has 1")
	w.Must(w.AddMachines(t.Context(), fleet.H100("large", 2)))
	w.Pending("follower", "pod affinity")
	w.Create(fleet.Pod("peer", fleet.OnNode("large"), func(pod *v1.Pod) { pod.Labels = peers }))
	w.BoundTo("follower", "large")
}
