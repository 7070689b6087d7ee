package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/claims"
)

const leaseLostMessage = "Leaderelection lost"

var (
	claimRead         = regexp.MustCompile(`^GET .*/resourceclaims/[^/]+$`)
	registrationWrite = regexp.MustCompile(`^PATCH .*/validatingwebhookconfigurations/gpu-scheduler$`)
)

// withoutRenewal starts a replica that acquires a free Lease and does not look at it again during the test. No timeout
// then tells it that it is stale, as if it were paused after every check, so only preconditions can stop its writes.
func withoutRenewal(args ...string) []string {
	return append(args, "--leader-elect", "--leader-elect-lease-duration=3h",
		"--leader-elect-renew-deadline=2h", "--leader-elect-retry-period=1h")
}

// revokeLease frees the Lease behind its holder's back.
func revokeLease(w *world.World) {
	w.T.Helper()
	_, err := w.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Patch(w.T.Context(), "gpu-scheduler",
		types.MergePatchType, []byte(`{"spec":{"holderIdentity":""}}`), metav1.PatchOptions{})
	w.Must(err)
}

func expectLeaseLostExit(w *world.World, replica *sandbox.Process) {
	w.T.Helper()
	ctx, cancel := context.WithTimeout(w.T.Context(), time.Minute)
	defer cancel()
	err := replica.Wait(ctx)
	exit, isExit := errors.AsType[*exec.ExitError](err)
	if !isExit || exit.ExitCode() != 1 || !strings.Contains(replica.Log(), leaseLostMessage) {
		w.T.Fatalf("got %v, want exit status 1 and %q in the log:\n%s", err, leaseLostMessage, replica.Log())
	}
}

// failover is one case of TestStaleLeader. Its node, its pod and the pod's first claim all have its name.
type failover struct {
	*world.World
	name  string
	proxy *world.Proxy
	stale *sandbox.Process
}

// holdRequest holds the first request that isHeld matches, and answers those that isRefused matches with 403.
// It starts the stale replica, and returns once the request has arrived. deliver sends the request on, even if the
// replica has exited, and returns the status of the response.
func (f *failover) holdRequest(isHeld, isRefused func(*http.Request) bool, args ...string) (deliver func() int) {
	arrived, proceed, status := make(chan struct{}), make(chan struct{}), make(chan int, 1)
	var first sync.Once
	f.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		isFirst := false
		if isHeld(r) {
			first.Do(func() { isFirst = true })
		}
		switch {
		case isFirst:
			readBody(r)
			close(arrived)
			select {
			case <-proceed:
				reply := httptest.NewRecorder()
				forward.ServeHTTP(reply, r.Clone(context.Background()))
				status <- reply.Code
				maps.Copy(w.Header(), reply.Header())
				w.WriteHeader(reply.Code)
				_, _ = reply.Body.WriteTo(w) // The replica may have exited.
			case <-f.T.Context().Done():
			}
		case isRefused != nil && isRefused(r):
			forbidden(w, r, forward)
		default:
			forward.ServeHTTP(w, r)
		}
	})
	f.stale = f.Schedule(withoutRenewal(append(args, f.proxy.Flag)...)...)
	select {
	case <-arrived:
	case <-time.After(time.Minute):
		f.T.Fatalf("the request to hold was not sent:\n%s", f.stale.Log())
	}
	return func() int {
		close(proceed)
		return <-status
	}
}

// readBody returns the body of r, and leaves it readable.
func readBody(r *http.Request) []byte {
	body, _ := io.ReadAll(r.Body) // A short body makes the request fail.
	r.Body = io.NopCloser(bytes.NewReader(body))
	return body
}

// startNewLeader revokes the stale replica's Lease, and starts a replica that takes over.
func (f *failover) startNewLeader(args ...string) {
	revokeLease(f.World)
	leader := f.Schedule(withoutRenewal(args...)...)
	f.T.Cleanup(func() { f.Must(leader.Stop()) })
	f.Leads(leader)
}

func (f *failover) expectStatus(got, want int) {
	f.T.Helper()
	if got != want {
		f.T.Errorf("the stale replica's request got status %d, want %d", got, want)
	}
}

func (f *failover) createPod(name string, options ...fleet.PodOption) {
	f.Create(fleet.Pod(name, append(options, world.Selecting(f.name))...))
}

// createPodWithTwoClaims returns a matcher for the write that allocates the second claim.
func (f *failover) createPodWithTwoClaims() func(*http.Request) bool {
	f.Must(f.AddMachines(f.T.Context(), fleet.H100(f.name, 2)))
	f.Create(fleet.Claim(f.name, fleet.GPUs(1)), fleet.Claim("second-"+f.name, fleet.GPUs(1)))
	f.createPod(f.name, fleet.WithClaim(f.name), fleet.WithClaim("second-"+f.name))
	return concerning(statusWrite, "/second-"+f.name)
}

// isDeallocation matches a write of a claim's status that lacks the allocation.
func isDeallocation(r *http.Request) bool {
	if !is(statusWrite, r) {
		return false
	}
	claim := &resourceapi.ResourceClaim{}
	err := runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), readBody(r), claim)
	return err == nil && claim.Status.Allocation == nil
}

func isConditionWrite(r *http.Request) bool {
	return is(podStatusWrite, r) && bytes.Contains(readBody(r), []byte(`"conditions"`))
}

// Each case holds one request of the stale replica until the new leader has acted.
func TestStaleLeader(t *testing.T) {
	t.Parallel()
	w := world.New(t)
	for _, c := range []struct {
		name string
		run  func(*failover)
	}{
		{"allocation", testStaleAllocation},
		{"rollback-read", testStaleRollbackRead},
		{"rollback-write", testStaleRollbackWrite},
		{"shared-rollback", testStaleRollbackOfSharedClaim},
		{"extended-rollback", testStaleRollbackOfExtendedClaim},
		{"extended-status", testStaleExtendedStatus},
		{"claim-binding", testStaleBindingWithClaim},
		{"plugin-binding", testStaleBindingWithDevicePlugin},
		{"registration", testStaleRegistration},
		{"guard", testStaleGuard},
	} {
		passed := t.Run(c.name, func(t *testing.T) {
			f := &failover{World: &world.World{Cluster: w.Cluster, T: t}, name: c.name}
			f.proxy = f.Proxy(f.SchedulerKubeconfig())
			c.run(f)
			f.Audit()
		})
		if !passed {
			break // Its replicas may still be running.
		}
	}
}

// The claim has no finalizer at the takeover, so the new leader does not fence it.
func testStaleAllocation(f *failover) {
	f.Must(f.AddMachines(f.T.Context(), fleet.H100(f.name, 1)))
	f.Create(fleet.Claim(f.name, fleet.GPUs(1)))
	f.createPod(f.name, fleet.WithClaim(f.name))
	deliver := f.holdRequest(concerning(finalizerWrite, f.name), nil)
	revokeLease(f.World)
	f.expectStatus(deliver(), http.StatusOK)
	expectLeaseLostExit(f.World, f.stale)
	f.Must(expectDevices(f.World, f.name, 0))
	f.Delete(f.name)
}

// The rollback reads the claim after the new leader has adopted its allocation and bound the pod.
func testStaleRollbackRead(f *failover) {
	deliver := f.holdRequest(concerning(claimRead, "/"+f.name), f.createPodWithTwoClaims())
	f.startNewLeader()
	f.Bound(f.name)
	f.expectStatus(deliver(), http.StatusOK)
	expectLeaseLostExit(f.World, f.stale)
	f.Must(expectDevices(f.World, f.name, 1))
}

// The rollback has passed all its checks when the new leader adopts the allocation.
func testStaleRollbackWrite(f *failover) {
	deliver := f.holdRequest(isDeallocation, f.createPodWithTwoClaims())
	f.startNewLeader()
	f.Bound(f.name)
	f.expectStatus(deliver(), http.StatusConflict)
	expectLeaseLostExit(f.World, f.stale)
	f.Must(expectDevices(f.World, f.name, 1))
}

// The new leader binds another pod that shares the claim.
func testStaleRollbackOfSharedClaim(f *failover) {
	deliver := f.holdRequest(isDeallocation, f.createPodWithTwoClaims())
	f.Must(f.stale.Kill())
	f.createPod("peer", fleet.WithClaim(f.name))
	f.startNewLeader()
	f.Bound("peer")
	f.Delete(f.name)
	f.expectStatus(deliver(), http.StatusConflict)
	f.Must(expectDevices(f.World, f.name, 1))
}

// The pod's status names the claim, so the new leader adopts it.
func testStaleRollbackOfExtendedClaim(f *failover) {
	f.Must(f.AddMachines(f.T.Context(), fleet.H100(f.name, 1)))
	f.createPod(f.name, fleet.WithResource(fleet.NVIDIAResource, 1))
	deliver := f.holdRequest(isDeallocation, isBinding)
	f.Must(f.stale.Kill())
	f.startNewLeader()
	f.Bound(f.name)
	f.expectStatus(deliver(), http.StatusConflict)
	f.Must(expectDevices(f.World, f.Pod(f.name).Status.ExtendedResourceClaimStatus.ResourceClaimName, 1))
}

// The new leader deletes the claim that the held write would name, and creates another.
func testStaleExtendedStatus(f *failover) {
	f.Must(f.AddMachines(f.T.Context(), fleet.H100(f.name, 1)))
	f.createPod(f.name, fleet.WithResource(fleet.NVIDIAResource, 1))
	deliver := f.holdRequest(concerning(podStatusWrite, f.name), nil)
	f.Must(f.stale.Kill())
	f.startNewLeader()
	f.Bound(f.name)
	f.expectStatus(deliver(), http.StatusConflict)
	f.Must(expectDevices(f.World, f.Pod(f.name).Status.ExtendedResourceClaimStatus.ResourceClaimName, 1))
}

// The new leader deallocates the claim, and the stale replica must not repeat its Binding after the conflict.
func testStaleBindingWithClaim(f *failover) {
	f.Must(f.AddMachines(f.T.Context(), fleet.H100(f.name, 1)))
	f.Create(fleet.Claim(f.name, fleet.GPUs(1)))
	f.createPod(f.name, fleet.WithClaim(f.name))
	deliver := f.holdRequest(isBinding, nil)
	f.Cordon(f.name)
	f.startNewLeader()
	f.Eventually(func() error { return expectDevices(f.World, f.name, 0) })
	f.expectStatus(deliver(), http.StatusConflict)
	f.Must(f.stale.WaitForLog(f.T.Context(), "a release of the pod's claims began"))
	f.Must(f.stale.Kill())
	if node := f.Pod(f.name).Spec.NodeName; node != "" {
		f.T.Errorf("the pod was bound to node %s without its allocation", node)
	}
	f.Delete(f.name)
}

// The new leader gives the node's only GPU to another pod. Only its fence changes the first pod:
// writes of the PodScheduled condition are refused, as they are no-ops for a pod that was pending before.
func testStaleBindingWithDevicePlugin(f *failover) {
	const resource = "example.com/gpu"
	f.Must(f.AddMachines(f.T.Context(), fleet.DevicePlugin(f.name, resource, 1, nil)))
	f.createPod(f.name, fleet.WithResource(resource, 1))
	deliver := f.holdRequest(isBinding, nil)
	f.Must(f.stale.Kill())
	f.createPod("competitor", fleet.WithResource(resource, 1))
	proxy := f.Proxy(f.SchedulerKubeconfig())
	divert(proxy, func(r *http.Request) bool {
		return concerning(bindingWrite, f.name)(r) || isConditionWrite(r)
	}, 1<<30, forbidden)
	f.startNewLeader(proxy.Flag)
	f.Bound("competitor")
	f.expectStatus(deliver(), http.StatusConflict)
	f.Delete(f.name)
}

func testStaleRegistration(f *failover) {
	deliver := f.holdRequest(func(r *http.Request) bool { return is(registrationWrite, r) }, nil, f.WithWebhooks())
	f.startNewLeader(f.WithWebhooks())
	f.expectStatus(deliver(), http.StatusConflict)
	expectLeaseLostExit(f.World, f.stale)
	// Earlier cases have allocated from this driver, so only the new leader can admit this write.
	f.Must(allocateByHand(f.World, f.name, device("unpublished", "gpu-0"), metav1.DryRunAll))
}

// The stale replica is still registered, and the device is free.
func testStaleGuard(f *failover) {
	f.stale = f.Schedule(withoutRenewal(f.WithWebhooks())...)
	f.Leads(f.stale)
	f.Must(allocateByHand(f.World, "admitted", device("unpublished", "gpu-0"), metav1.DryRunAll))
	revokeLease(f.World)
	err := allocateByHand(f.World, f.name, device("unpublished", "gpu-0"))
	if err == nil || !strings.Contains(err.Error(), "failed calling webhook") {
		f.T.Errorf("got %v, want no verdict from the guard", err)
	}
	expectLeaseLostExit(f.World, f.stale)
}

// Every pod that a stale Binding could put on a device plugin's GPU is fenced before scheduling begins, and no other.
func TestTakeoverWithBacklog(t *testing.T) {
	t.Parallel()
	const podCount, offered = 540, "example.com/gpu"
	w := world.NewWith(t, sandbox.Options{}, fleet.DevicePlugin("node", offered, 1, nil))
	pods := []*v1.Pod{fleet.Pod("not-offered", fleet.WithResource("example.com/other", 1))}
	for i := range podCount {
		pods = append(pods, fleet.Pod(fmt.Sprint("pending-", i), fleet.WithResource(offered, 2)))
	}
	w.Must(sandbox.InParallel(t.Context(), pods, func(ctx context.Context, pod *v1.Pod) error {
		_, err := w.Client.CoreV1().Pods(world.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		return err
	}))
	w.Leads(w.Schedule(withoutRenewal()...))
	isUnfenced := func(pod v1.Pod) bool { return pod.Annotations[claims.FenceAnnotation] == "" }
	if got := len(slices.DeleteFunc(w.Pods(""), isUnfenced)); got != podCount {
		t.Errorf("%d pods are fenced when scheduling begins, want %d", got, podCount)
	}
}

func TestPausedLeader(t *testing.T) {
	t.Parallel()
	w := world.New(t, h100s(8)...)
	election := []string{"--leader-elect", "--leader-elect-lease-duration=8s",
		"--leader-elect-renew-deadline=7s", "--leader-elect-retry-period=500ms"}
	paused := w.Schedule(append(election, w.WithWebhooks())...)
	w.Leads(paused)
	w.AskMany("before", 24, oneGPU)
	w.Must(paused.Pause())
	w.Leads(w.Schedule(withRenewDeadline(time.Minute, w.WithWebhooks())...))
	w.AskMany("during", 40, oneGPU)
	w.Must(paused.Resume())
	w.AskMany("after", 40, oneGPU)
	expectLeaseLostExit(w, paused)
	w.Settled(64)
	w.Audit()
	if err := allocateByHand(w, "intruder", device(h100s(8)[0].Node.Name, "gpu-0")); !apierrors.IsForbidden(err) {
		t.Errorf("the new leader's guard gave %v, want 403", err)
	}
}

func withRenewDeadline(deadline time.Duration, args ...string) []string {
	return append(args, "--leader-elect", "--leader-elect-retry-period=500ms",
		fmt.Sprint("--leader-elect-renew-deadline=", deadline), fmt.Sprint("--leader-elect-lease-duration=", 2*deadline))
}

// The API server stops just before the new leader registers its webhooks. The outage is shorter than renewDeadline.
func TestAPIServerRestartDuringTakeover(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 2))
	w.Ask("claim", fleet.GPUs(1))
	w.Create(fleet.Pod("extended", fleet.WithResource(fleet.NVIDIAResource, 1)))
	proxy := w.Proxy(w.SchedulerKubeconfig())
	arrived, proceed := hold(proxy, func(r *http.Request) bool { return is(registrationWrite, r) })
	leader := w.Schedule(withRenewDeadline(5*time.Minute, proxy.Flag, w.WithWebhooks())...)
	<-arrived
	w.Must(w.StopAPIServer())
	proceed()
	w.Must(leader.WaitForLog(t.Context(), "register the webhooks"))
	w.Must(w.StartAPIServer(t.Context()))
	w.Settled(2)
	w.Must(leader.Stop())
}
