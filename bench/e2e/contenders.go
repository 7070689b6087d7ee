package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
)

const (
	stock   = "stock"
	ours    = "gpusched"
	ceiling = "ceiling"
)

// contenders are in the order in which they run. The ceiling replays a scheduler, so it comes last.
var contenders = []string{stock, ours, ceiling}

// stockBinary is kube-scheduler by itself. Inside the sandbox's binary its memory would be overstated.
var stockBinary = sync.OnceValues(func() (string, error) {
	return sandbox.BuildKubernetes("k8s.io/kubernetes/cmd/kube-scheduler")
})

// stockConfig changes only the rate limit, and the name, so that both schedulers get the same pods.
const stockConfig = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: %q, qps: -1}
profiles: [{schedulerName: %s}]
`

func (t trial) startScheduler() (*sandbox.Process, error) {
	if t.contender == ours {
		port, err := sandbox.FreePort()
		if err != nil {
			return nil, err
		}
		return t.cluster.StartScheduler(append([]string{fmt.Sprintf("--admission-url=https://127.0.0.1:%d", port)}, t.schedulerFlags...)...)
	}
	binary, err := stockBinary()
	if err != nil {
		return nil, err
	}
	config := filepath.Join(t.cluster.Dir, "stock.yaml")
	if err := os.WriteFile(config, fmt.Appendf(nil, stockConfig, t.cluster.Kubeconfig, fleet.SchedulerName), 0o600); err != nil {
		return nil, err
	}
	return t.cluster.StartSchedulerCommand([]string{binary}, "--config="+config)
}

// timeScheduler runs from the start of the process to the last binding.
func (t trial) timeScheduler(ctx context.Context, bindings *bindingWatch) (timing, *sandbox.Process, error) {
	scheduler, err := t.startScheduler()
	if err != nil {
		return timing{}, nil, err
	}
	saveProfile := func() error { return nil }
	if t.contender == ours && t.cpuProfile {
		saveProfile = profileCPU(ctx, scheduler, filepath.Join(t.outDir, t.scenario.name+".pprof"))
	}
	meanwhile, stop := context.WithCancel(ctx)
	var background errgroup.Group
	if t.scenario.during != nil {
		background.Go(func() error { return t.scenario.during(meanwhile, t.cluster, t.scenario) })
	}
	times, err := bindings.await(ctx, scheduler.Started, scheduler.Exited())
	stop()
	return times, scheduler, errors.Join(err, background.Wait(), saveProfile())
}

// timeReplay writes decisions already made, as fast as the API server takes them.
func (t trial) timeReplay(ctx context.Context, bindings *bindingWatch, decisions map[string]placement) (timing, error) {
	client := t.cluster.Client
	pods, err := client.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName="})
	if err != nil {
		return timing{}, err
	}
	claims, err := client.ResourceV1().ResourceClaims(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
	if err != nil {
		return timing{}, err
	}
	claimIndex := map[string]int{}
	for i, claim := range claims.Items {
		claimIndex[claim.Name] = i
	}
	var waiters []waiter
	for i, pod := range pods.Items {
		waiters = append(waiters, waiter{&pods.Items[i], &claims.Items[claimIndex[pod.Name]]})
	}

	start := time.Now()
	err = sandbox.InParallel(ctx, waiters, func(ctx context.Context, w waiter) error {
		return w.bind(ctx, client, decisions[w.pod.Name])
	})
	if err != nil {
		return timing{}, err
	}
	return bindings.await(ctx, start, nil)
}

// decisionsIn reads each pod's placement, by the name that it shares with its claim.
func decisionsIn(state audit.State) map[string]placement {
	nodes := map[string]string{}
	for _, pod := range state.Pods {
		nodes[pod.Name] = pod.Spec.NodeName
	}
	decisions := map[string]placement{}
	for _, claim := range state.Claims {
		decisions[claim.Name] = placement{nodes[claim.Name], claim.Status.Allocation}
	}
	return decisions
}
