package faults

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

// The scheduler's writes, as method and path.
var (
	finalizerWrite = regexp.MustCompile(`^PUT .*/resourceclaims/[^/]+$`)
	statusWrite    = regexp.MustCompile(`^PUT .*/resourceclaims/[^/]+/status$`)
	bindingWrite   = regexp.MustCompile(`^POST .*/pods/[^/]+/binding$`)
	claimCreation  = regexp.MustCompile(`^POST .*/resourceclaims$`)
	podStatusWrite = regexp.MustCompile(`^PATCH .*/pods/[^/]+/status$`)
)

// Every attempt names its claim for extended resources afresh.
var randomSuffix = regexp.MustCompile(`resources-\w{5}`)

func is(write *regexp.Regexp, r *http.Request) bool {
	return write.MatchString(r.Method + " " + r.URL.Path)
}

func replyWith(err *apierrors.StatusError) world.Interceptor {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		status := err.Status()
		status.Kind, status.APIVersion = "Status", "v1"
		responsewriters.WriteRawJSON(int(status.Code), status, w)
	}
}

func loseReply(_ http.ResponseWriter, r *http.Request, forward http.Handler) {
	forward.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

// detach returns a function that sends a request on, whatever has become of its client.
func detach(r *http.Request, forward http.Handler) func() int {
	body, _ := io.ReadAll(r.Body) // A short body makes the request fail, as it should.
	request := r.Clone(context.Background())
	request.Body = io.NopCloser(bytes.NewReader(body))
	return func() int {
		reply := httptest.NewRecorder()
		forward.ServeHTTP(reply, request)
		return reply.Code
	}
}

var (
	forbidden = replyWith(apierrors.NewForbidden(schema.GroupResource{}, "", fmt.Errorf("injected")))
	failure   = replyWith(apierrors.NewInternalError(fmt.Errorf("injected")))
)

// scheduleThroughProxy starts the scheduler under its own account, behind a proxy.
func scheduleThroughProxy(w *world.World, args ...string) (*world.Proxy, *sandbox.Process) {
	proxy := w.Proxy(w.SchedulerKubeconfig())
	return proxy, w.Schedule(append(args, proxy.Flag)...)
}

// divert sends the requests that match to an interceptor, the given number of times, and returns how many it has sent.
func divert(proxy *world.Proxy, matches func(*http.Request) bool, times int32, intercept world.Interceptor) *atomic.Int32 {
	var count atomic.Int32
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if matches(r) && count.Add(1) <= times {
			intercept(w, r, forward)
		} else {
			forward.ServeHTTP(w, r)
		}
	})
	return &count
}

func concerning(write *regexp.Regexp, name string) func(*http.Request) bool {
	return func(r *http.Request) bool { return is(write, r) && strings.Contains(r.URL.Path, name) }
}

// Each case gets a node that it fills exactly, so a leak would leave a pod pending.
func TestFaultAtEveryWrite(t *testing.T) {
	t.Parallel()
	w := world.New(t)
	proxy, scheduler := scheduleThroughProxy(w, w.WithConfig("podMaxBackoffSeconds: 1"))
	w.Leads(scheduler)
	faults := map[string]world.Interceptor{
		"failure":    failure,
		"forbidden":  forbidden,
		"conflict":   replyWith(apierrors.NewConflict(schema.GroupResource{}, "", fmt.Errorf("injected"))),
		"throttled":  replyWith(apierrors.NewTooManyRequests("injected", 0)),
		"lost-reply": loseReply,
	}
	writes := map[string]*regexp.Regexp{
		"finalizer": finalizerWrite, "status": statusWrite, "binding": bindingWrite, "creation": claimCreation, "pod-status": podStatusWrite,
	}
	bound := 0
	for faultName, fault := range faults {
		// Each write of each object fails once in the first round, and often enough in the second to use up its retries.
		for _, times := range []int{1, 9} {
			if faultName == "forbidden" && times > 1 {
				continue // It is never retried.
			}
			var mutex sync.Mutex
			hits, perObject := map[string]int{}, map[string]int{}
			proxy.Intercept(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
				inject := false
				mutex.Lock()
				for name, write := range writes {
					if key := r.Method + randomSuffix.ReplaceAllString(r.URL.Path, ""); is(write, r) && perObject[key] < times {
						perObject[key]++
						hits[name]++
						inject = true
					}
				}
				mutex.Unlock()
				if inject {
					fault(w, r, forward)
				} else {
					forward.ServeHTTP(w, r)
				}
			})
			name := fmt.Sprintf("%s-%d", faultName, times)
			w.Must(w.AddMachines(t.Context(), fleet.H100(name, 3)))
			w.Create(fleet.Claim(name+"-a", fleet.GPUs(1)), fleet.Claim(name+"-b", fleet.GPUs(1)),
				fleet.Pod(name, fleet.WithClaim(name+"-a"), fleet.WithClaim(name+"-b")),
				fleet.Pod(name+"-extended", fleet.WithResource(fleet.NVIDIAResource, 1)))
			bound += 2
			w.Settled(bound)
			w.Audit()
			mutex.Lock()
			if len(hits) != len(writes) {
				t.Errorf("%s: the fault reached only %v", name, hits)
			}
			mutex.Unlock()
		}
	}
}

func TestDeletionMidBind(t *testing.T) {
	t.Parallel()
	w := world.New(t)
	proxy, _ := scheduleThroughProxy(w)
	ctx, now := t.Context(), *metav1.NewDeleteOptions(0)
	deletions := map[string]func(name string) error{
		"pod": func(name string) error { return w.Client.CoreV1().Pods(world.Namespace).Delete(ctx, name, now) },
		"claim": func(name string) error {
			return w.Client.ResourceV1().ResourceClaims(world.Namespace).Delete(ctx, name, now)
		},
		"node": func(name string) error { return w.Client.CoreV1().Nodes().Delete(ctx, name, now) },
		"slice": func(name string) error {
			return w.Client.ResourceV1().ResourceSlices().DeleteCollection(ctx, now, metav1.ListOptions{FieldSelector: "spec.nodeName=" + name})
		},
	}
	for kind, remove := range deletions {
		for step, write := range map[string]*regexp.Regexp{"finalizer": finalizerWrite, "status": statusWrite} {
			name := kind + "-" + step
			w.Must(w.AddMachines(ctx, fleet.H100(name, 1)))
			arrived, proceed := hold(proxy, concerning(write, name))
			w.Create(fleet.Claim(name, fleet.GPUs(1)), fleet.Pod(name, fleet.WithClaim(name), world.Selecting(name)))
			<-arrived
			w.Must(remove(name))
			awaitWatches(w, name)
			proceed()
			switch kind {
			case "pod":
			case "claim":
				w.Pending(name, "claim "+name)
			default:
				w.Pending(name)
				w.Eventually(func() error { return expectDevices(w, name, 0) })
				w.Delete(name)
				machine := fleet.H100(name, 1)
				if kind == "node" {
					w.Must(w.AddMachines(ctx, fleet.Machine{Node: machine.Node}))
				} else {
					w.Create(machine.Slices[0])
				}
			}
			// The device must not have leaked, in the API or in memory.
			w.Create(fleet.Claim(name+"-next", fleet.GPUs(1)), fleet.Pod(name+"-next", fleet.WithClaim(name+"-next"), world.Selecting(name)))
			w.BoundTo(name+"-next", name)
			w.AuditHoldings()
		}
	}
}

// hold stops the first matching request until proceed is called.
func hold(proxy *world.Proxy, matches func(*http.Request) bool) (arrived <-chan struct{}, proceed func()) {
	signal, gate := make(chan struct{}), make(chan struct{})
	divert(proxy, matches, 1, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		close(signal)
		select {
		case <-gate:
			forward.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	})
	return signal, func() { close(gate) }
}

// awaitWatches returns when the scheduler has seen every node and slice event so far, by placing a pod on a later node.
func awaitWatches(w *world.World, name string) {
	marker := "marker-" + strings.ReplaceAll(name, "-", "")
	w.Must(w.AddMachines(w.T.Context(), fleet.H100(marker, 1)))
	w.Create(fleet.Claim(marker, fleet.GPUs(1)), fleet.Pod(marker, fleet.WithClaim(marker), world.Selecting(marker)))
	w.Bound(marker)
}

func expectDevices(w *world.World, claim string, want int) error {
	if got := w.Devices(claim); len(got) != want {
		return fmt.Errorf("claim %s has devices %v, want %d", claim, got, want)
	}
	return nil
}

func TestSecondClaimRefused(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 2))
	proxy, _ := scheduleThroughProxy(w)
	tries := divert(proxy, concerning(statusWrite, "second"), 1<<30, forbidden)
	w.Create(fleet.Claim("first", fleet.GPUs(1)), fleet.Claim("second", fleet.GPUs(1)), fleet.Pod("both", fleet.WithClaim("first"), fleet.WithClaim("second")))
	w.Eventually(func() error {
		if refusal := world.Refusal(w.Pod("both")); tries.Load() == 0 || refusal == nil || !strings.Contains(refusal.Message, "claim second") {
			return fmt.Errorf("the pod's condition is %v, want the refused claim named", refusal)
		}
		return nil
	})
	w.Ask("other", fleet.GPUs(2))
	w.Bound("other")
	w.Pending("both")
	w.Audit()
}

// Without the guard, another writer can allocate a device that is being written.
func TestEarlierClaimWins(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 2))
	proxy, _ := scheduleThroughProxy(w)
	arrived, proceed := hold(proxy, concerning(statusWrite, "ours"))
	w.Ask("ours", fleet.GPUs(1))
	<-arrived
	w.Must(allocateByHand(w, "theirs", device("node", "gpu-0")))
	proceed()
	w.Bound("ours")
	if got := w.Devices("ours"); got[0] != "gpu-1" {
		t.Errorf("the pod was bound with %v, want gpu-1", got)
	}
}

// A Binding that the client gave up on may still commit.
func TestLateBinding(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("first", 1))
	proxy, _ := scheduleThroughProxy(w)
	late := make(chan func() int, 100)
	divert(proxy, concerning(bindingWrite, "pod"), 1<<30, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		select {
		case late <- detach(r, forward):
		default:
		}
		failure(w, r, forward)
	})
	w.Ask("pod", fleet.GPUs(1))
	send := <-late
	w.Eventually(func() error {
		if refusal := world.Refusal(w.Pod("pod")); refusal == nil || refusal.Reason != v1.PodReasonSchedulerError {
			return fmt.Errorf("the attempt has not failed: %v", refusal)
		}
		return nil
	})
	w.Must(expectDevices(w, "pod", 1))

	w.Cordon("first")
	w.Eventually(func() error { return expectDevices(w, "pod", 0) })
	for ; send != nil; send = next(late) {
		if code := send(); code != http.StatusConflict {
			t.Fatalf("a Binding that arrived after the devices were given back got status %d, want 409", code)
		}
	}
	proxy.Intercept(nil)
	w.Must(w.AddMachines(t.Context(), fleet.H100("second", 1)))
	w.BoundTo("pod", "second")
	w.Audit()
}

func next(queue chan func() int) func() int {
	select {
	case item := <-queue:
		return item
	default:
		return nil
	}
}

// etcd can time out on a Binding that commits, which the API server reports as a conflict.
func TestBindingCommitsBehindAConflict(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 1))
	proxy, scheduler := scheduleThroughProxy(w)
	conflict := replyWith(apierrors.NewConflict(schema.GroupResource{}, "", fmt.Errorf("etcdserver: request timed out")))
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		switch {
		case is(bindingWrite, r):
			forward.ServeHTTP(httptest.NewRecorder(), r)
			conflict(w, r, forward)
		case r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/pods/pod"):
			failure(w, r, forward)
		default:
			forward.ServeHTTP(w, r)
		}
	})
	w.Ask("pod", fleet.GPUs(1))
	w.Eventually(func() error {
		if !strings.Contains(scheduler.Log(), "Error scheduling pod") {
			return fmt.Errorf("the attempt has not failed")
		}
		return nil
	})
	w.Bound("pod")
	w.Must(expectDevices(w, "pod", 1))
}
