package leadership

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const renewDeadline = 10 * time.Second

// replica is a Term on a fake API server. rawLock writes the Lease as another process would.
type replica struct {
	*Term
	t             *testing.T
	client        *fake.Clientset
	lock, rawLock resourcelock.Interface
	lostCount     int
}

func newReplica(t *testing.T) *replica {
	r := &replica{t: t, client: fake.NewClientset()}
	r.rawLock = &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: "system", Name: "lease"}, Client: r.client.CoordinationV1(),
	}
	r.Term = NewTerm(Config{
		Leases: r.client.CoordinationV1().Leases("system"), LeaseName: "lease", Identity: "self",
		RenewDeadline: renewDeadline, OnLost: func(error) { r.lostCount++ },
	})
	r.lock = r.WrapLock(r.rawLock)
	return r
}

func newRecord(holder string, transitions int) resourcelock.LeaderElectionRecord {
	return resourcelock.LeaderElectionRecord{HolderIdentity: holder, LeaderTransitions: transitions}
}

func (r *replica) expectError(action string, got, want error) {
	r.t.Helper()
	if !errors.Is(got, want) {
		r.t.Fatalf("%s: got error %v, want %v", action, got, want)
	}
}

func (r *replica) acquireLease() {
	r.t.Helper()
	r.expectError("acquire", r.lock.Create(r.t.Context(), newRecord("self", 0)), nil)
}

func TestTermEndsForGood(t *testing.T) {
	changes := map[string]func(*replica) error{
		"another holder": func(r *replica) error { return r.rawLock.Update(r.t.Context(), newRecord("other", 1)) },
		"a later term":   func(r *replica) error { return r.rawLock.Update(r.t.Context(), newRecord("self", 2)) },
		"a deleted Lease": func(r *replica) error {
			return r.config.Leases.Delete(r.t.Context(), "lease", metav1.DeleteOptions{})
		},
	}
	reads := map[string]func(*replica) error{
		"Verify":      func(r *replica) error { return r.Verify(r.t.Context()) },
		"the elector": func(r *replica) error { _, _, err := r.lock.Get(r.t.Context()); return err },
	}
	for changeName, change := range changes {
		for readName, read := range reads {
			t.Run(readName+" reads "+changeName, func(t *testing.T) {
				r := newReplica(t)
				r.expectError("verify before the term", r.Verify(t.Context()), ErrNotLeader)
				r.acquireLease()
				r.expectError("read in the term", read(r), nil)
				r.expectError("change the Lease", change(r), nil)
				r.expectError("read after the term", read(r), ErrNotLeader)
				r.expectError("verify an old read", r.VerifySince(t.Context(), time.Time{}), ErrNotLeader)
				r.expectError("check the deadline", r.CheckDeadline(), ErrNotLeader)
				r.expectError("acquire again", r.lock.Update(t.Context(), newRecord("self", 3)), ErrNotLeader)
				r.expectError("create again", r.lock.Create(t.Context(), newRecord("self", 0)), ErrNotLeader)
				r.expectError("release", r.lock.Update(t.Context(), newRecord("", 1)), ErrNotLeader)
				if r.lostCount != 1 {
					t.Errorf("OnLost was called %d times, want 1", r.lostCount)
				}
			})
		}
	}
}

func TestReleaseEndsTermWithoutOnLost(t *testing.T) {
	r := newReplica(t)
	r.acquireLease()
	r.expectError("release", r.lock.Update(t.Context(), newRecord("", 0)), nil)
	r.expectError("verify", r.Verify(t.Context()), ErrNotLeader)
	if r.lostCount != 0 {
		t.Errorf("OnLost was called %d times, want 0", r.lostCount)
	}
}

// A read that is under way may already have its result, so callers that arrive during it share the next one.
func TestConcurrentVerificationsShareOneRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t)
		r.acquireLease()
		readCount := 0
		r.client.PrependReactor("get", "leases", func(k8stesting.Action) (bool, runtime.Object, error) {
			readCount++
			time.Sleep(time.Second)
			return false, nil, nil
		})
		var callers sync.WaitGroup
		for range 20 {
			readAt := time.Now()
			time.Sleep(time.Millisecond)
			callers.Go(func() {
				if err := r.VerifySince(t.Context(), readAt); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		if readCount != 2 {
			t.Errorf("got %d reads of the Lease, want 2", readCount)
		}
	})
}

type okTransport struct{}

func (okTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return httptest.NewRecorder().Result(), nil
}

func TestTransportRefusesWritesAfterRenewDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t)
		send := func(method string) error {
			request := httptest.NewRequestWithContext(t.Context(), method, "/", nil)
			response, err := r.WrapTransport(okTransport{}).RoundTrip(request)
			if err != nil {
				return err
			}
			return response.Body.Close()
		}
		r.expectError("POST before the term", send(http.MethodPost), nil)
		r.acquireLease()
		time.Sleep(renewDeadline)
		r.expectError("POST at the deadline", send(http.MethodPost), nil)
		time.Sleep(time.Millisecond)
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
			r.expectError(method+" after the deadline", send(method), ErrNotLeader)
		}
		r.expectError("GET after the deadline", send(http.MethodGet), nil)
		r.expectError("renew", r.lock.Update(t.Context(), newRecord("self", 0)), nil)
		r.expectError("POST after a renewal", send(http.MethodPost), nil)
	})
}
