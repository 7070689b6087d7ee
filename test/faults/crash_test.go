package faults

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

func isBinding(r *http.Request) bool { return is(bindingWrite, r) }

// stallAfter lets some Bindings through and keeps the rest waiting, so that a burst is surely under way.
func stallAfter(proxy *world.Proxy, bindings int32) <-chan struct{} {
	var count atomic.Int32
	stalled := make(chan struct{})
	divert(proxy, isBinding, 1<<30, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		switch n := count.Add(1); {
		case n <= bindings:
			forward.ServeHTTP(w, r)
			return
		case n == bindings+1:
			close(stalled)
		}
		<-r.Context().Done()
	})
	return stalled
}

func TestKilledInBurst(t *testing.T) {
	t.Parallel()
	w := world.New(t, h100s(16)...)
	w.AskMany("pod", 160, oneGPU)
	for range 2 {
		proxy, scheduler := scheduleThroughProxy(w)
		<-stallAfter(proxy, 20)
		w.Must(scheduler.Kill())
	}
	w.Schedule()
	w.Settled(128)
	w.Audit()
}

func TestKilledWhileRacing(t *testing.T) {
	t.Parallel()
	w := world.New(t, h100s(16)...)
	proxy, scheduler := scheduleThroughProxy(w, w.WithWebhooks())
	stalled := stallAfter(proxy, 10)
	w.Leads(scheduler)
	_, err := w.StartStockScheduler()
	w.Must(err)
	askBoth(w, "pod", 200)
	<-stalled
	w.Must(scheduler.Kill())
	w.Schedule(w.WithWebhooks())
	w.Settled(128)
	w.Audit()
}

func TestFailover(t *testing.T) {
	t.Parallel()
	w := world.New(t, h100s(4)...)
	election := []string{"--leader-elect", "--leader-elect-lease-duration=8s", "--leader-elect-renew-deadline=7s", "--leader-elect-retry-period=500ms"}
	proxy, leader := scheduleThroughProxy(w, append(election, w.WithWebhooks())...)
	stalled := stallAfter(proxy, 8)
	w.Leads(leader)
	standby := w.Schedule(append(election, w.WithWebhooks())...)
	w.Must(standby.WaitReady(t.Context()))
	if _, err := w.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), "kube-scheduler", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("reading kube-scheduler's lease gave %v, want it absent", err)
	}
	w.AskMany("pod", 40, oneGPU)
	<-stalled
	if strings.Contains(standby.Log(), "Caught up") {
		t.Fatal("two replicas lead")
	}
	w.Must(leader.Kill())
	w.Settled(32)
	w.Audit()
	if err := allocateByHand(w, "intruder", device(h100s(4)[0].Node.Name, "gpu-0")); !apierrors.IsForbidden(err) {
		t.Errorf("the new leader's guard gave %v, want 403", err)
	}
}

// A write of the old leader is still on its way when the new one gives the device to another pod.
func TestWriteOfDeadLeader(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 1))
	proxy, old := scheduleThroughProxy(w)
	late := make(chan func() int, 1)
	divert(proxy, concerning(statusWrite, "early"), 1, func(_ http.ResponseWriter, r *http.Request, forward http.Handler) {
		late <- detach(r, forward)
		<-r.Context().Done()
	})
	w.Ask("early", fleet.GPUs(1))
	send := <-late
	w.Must(old.Kill())
	w.Delete("early")
	w.Ask("later", fleet.GPUs(1))
	w.Schedule()
	w.Bound("later")
	if code := send(); code != http.StatusConflict {
		t.Errorf("the dead leader's write got status %d, want 409", code)
	}
	w.Audit()
}

// The scheduler dies between the two claims of a pod.
func TestHalfWrittenPod(t *testing.T) {
	t.Parallel()
	for _, nodeIsLost := range []bool{false, true} {
		t.Run(fmt.Sprint("node lost=", nodeIsLost), func(t *testing.T) {
			w := world.New(t, fleet.H100("first", 2))
			proxy, scheduler := scheduleThroughProxy(w)
			arrived, _ := hold(proxy, concerning(statusWrite, "claim-b"))
			w.Create(fleet.Claim("claim-a", fleet.GPUs(1)), fleet.Claim("claim-b", fleet.GPUs(1)), fleet.Pod("pod", fleet.WithClaim("claim-a"), fleet.WithClaim("claim-b")))
			<-arrived
			w.Must(scheduler.Kill())
			w.Must(expectDevices(w, "claim-a", 1))
			want := "first"
			if nodeIsLost {
				w.Cordon("first")
				want = "second"
			}
			w.Must(w.AddMachines(t.Context(), fleet.H100("second", 2)))
			w.Schedule()
			w.BoundTo("pod", want)
			w.Audit()
		})
	}
}

func TestAPIServerRestart(t *testing.T) {
	t.Parallel()
	w := world.New(t, h100s(8)...)
	w.AskMany("pod", 80, oneGPU)
	proxy := w.Proxy(w.SchedulerKubeconfig())
	stalled := stallAfter(proxy, 20)
	// Discovery fails at first, which must not be read as a cluster without DRA.
	w.Must(w.StopAPIServer())
	scheduler := w.Schedule(proxy.Flag)
	w.Eventually(func() error {
		if !strings.Contains(scheduler.Log(), "Will try again") {
			return fmt.Errorf("the scheduler has not met the outage: %s", scheduler.Log())
		}
		return nil
	})
	w.Must(w.StartAPIServer(t.Context()))
	<-stalled
	w.Must(w.StopAPIServer())
	proxy.Intercept(nil)
	proxy.Disconnect()
	w.Must(w.StartAPIServer(t.Context()))
	w.Settled(64)
	w.Audit()
}

// While its watches are down, a claim is freed and another is allocated. The scheduler must list again to learn of either.
func TestExpiredWatch(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 2))
	proxy, _ := scheduleThroughProxy(w)
	leaving := w.AskMany("leaving", 1, []fleet.Part{fleet.GPUs(2)})[0]
	w.Bound(leaving)
	w.Ask("waiting", fleet.GPUs(1))
	w.Pending("waiting")

	var down atomic.Bool
	down.Store(true)
	expired := replyWith(apierrors.NewResourceExpired("injected"))
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		query := r.URL.Query()
		resumes := query.Get("watch") == "true" && query.Get("sendInitialEvents") != "true"
		if strings.HasSuffix(r.URL.Path, "/resourceclaims") && r.Method == http.MethodGet && (down.Load() || resumes) {
			expired(w, r, forward)
		} else {
			forward.ServeHTTP(w, r)
		}
	})
	proxy.Disconnect()
	w.Delete(leaving)
	w.AuditHoldings()
	w.Must(allocateByHand(w, "theirs", device("node", "gpu-0")))
	down.Store(false)
	w.Bound("waiting")
	if got := w.Devices("waiting"); got[0] != "gpu-1" {
		t.Errorf("the pod got %v, want gpu-1", got)
	}
}
