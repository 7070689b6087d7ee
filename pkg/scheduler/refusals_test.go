package scheduler

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/internal/fleet"
)

func TestSlowStatusWritesBlockNoOtherPod(t *testing.T) {
	var patched sync.Map
	started, release := make(chan struct{}, 2*refusalsInFlight), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		name := path.Base(path.Dir(request.URL.Path))
		if patched.Store(name, true); name != "nominated" {
			started <- struct{}{}
			<-release
		}
		response.Header().Set("Content-Type", "application/json")
		_, _ = response.Write([]byte("{}")) // The client reports a failed response.
	}))
	defer server.Close()
	w := newRefusalWriter(t.Context(), kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1}))
	reject := func(name, nominatedNode string) *v1.Pod {
		pod, conditions := fleet.Pod(name), []*v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionFalse}}
		nominating := &fwk.NominatingInfo{NominatingMode: fwk.ModeOverride, NominatedNodeName: nominatedNode}
		if _, err := w.PatchPodStatus(pod, conditions, nominating); err != nil {
			t.Error(err)
		}
		return pod
	}
	for i := range refusalsInFlight {
		reject(fmt.Sprint("slow-", i), "")
		<-started
	}
	// Each of these returns while every slot for messages is taken.
	reject("queued", "")
	w.await(reject("retried", ""))
	w.await(reject("nominated", "node"))
	close(release)
	if err := w.writes.Wait(); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{"queued": true, "retried": false, "nominated": true} {
		if _, got := patched.Load(name); got != want {
			t.Errorf("pod %s was patched: %t, want %t", name, got, want)
		}
	}
}
