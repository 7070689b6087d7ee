package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/component-base/metrics/testutil"

	"gpusched.io/gpusched/internal/classic"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
)

const driver = "bench.example.com"

var version = classic.V131

type result struct {
	// first and last are the times of bindings, from the scheduler's start.
	first, last time.Duration
	// writes counts requests, failed ones too, by verb and resource.
	writes map[string]float64
}

func (r result) totalWrites() (total float64) {
	for _, count := range r.writes {
		total += count
	}
	return total
}

func (o options) trial(ctx context.Context, contender string) (r result, err error) {
	servers, serversErr := version.Options()
	driverBinary, driverErr := version.BuildDriver(ctx)
	binary, schedulerErr := sandbox.SchedulerBinary()
	if err := errors.Join(serversErr, driverErr, schedulerErr); err != nil {
		return r, err
	}
	command, schedulerName := []string{binary}, fleet.SchedulerName
	if contender == stock {
		command, schedulerName = []string{filepath.Join(servers.ServerDir, "kube-scheduler"), version.Gates, "--kube-api-qps=-1"}, v1.DefaultSchedulerName
	}
	cluster, err := sandbox.Start(ctx, servers)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	if err := o.populate(ctx, cluster, schedulerName); err != nil {
		return r, err
	}
	if _, err := cluster.StartProgram("driver", driverBinary, "--name="+driver); err != nil {
		return r, err
	}
	before, err := writesAtRest(ctx, cluster)
	if err != nil {
		return r, err
	}
	if r, err = o.timeBindings(ctx, cluster, command); err != nil {
		return r, err
	}
	if r.writes, err = writesAtRest(ctx, cluster); err != nil {
		return r, err
	}
	for kind := range r.writes {
		if r.writes[kind] -= before[kind]; r.writes[kind] == 0 {
			delete(r.writes, kind)
		}
	}
	return r, nil
}

// populate creates the claims itself, so that none is still to be generated when the clock starts.
func (o options) populate(ctx context.Context, cluster *sandbox.Cluster, schedulerName string) error {
	machines := fleet.Many("node", o.nodes, func(name string) fleet.Machine {
		return fleet.CPUOnly(name).WithLabels(map[string]string{driver + "/devices": fmt.Sprint(o.devices)})
	})
	objects := []runtime.Object{version.Class(driver, "")}
	for i := range o.pods {
		name := fmt.Sprint("pod-", i)
		objects = append(objects, version.Claim(name, driver), fleet.Pod(name, fleet.WithClaim(name), fleet.WithScheduler(schedulerName)))
	}
	return errors.Join(cluster.AddMachines(ctx, machines...), cluster.Apply(ctx, objects...))
}

// timeBindings also checks that no node gets more pods than it has devices.
func (o options) timeBindings(ctx context.Context, cluster *sandbox.Cluster, command []string) (r result, err error) {
	pods := cache.NewListWatchFromClient(cluster.Client.CoreV1().RESTClient(), "pods", metav1.NamespaceDefault, fields.OneTermNotEqualSelector("spec.nodeName", ""))
	now, err := cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return r, err
	}
	// The server drops a watch that falls behind in a burst.
	bindings, err := watchtools.NewRetryWatcherWithContext(ctx, now.ResourceVersion, pods)
	if err != nil {
		return r, err
	}
	defer bindings.Stop()
	scheduler, err := cluster.StartSchedulerCommand(command)
	if err != nil {
		return r, err
	}
	bound, podsOn := 0, map[string]int{}
	for event := range bindings.ResultChan() {
		if event.Type != watch.Added {
			continue
		}
		node := event.Object.(*v1.Pod).Spec.NodeName
		if podsOn[node]++; podsOn[node] > o.devices {
			return r, fmt.Errorf("node %s has more pods than devices", node)
		}
		if r.last = time.Since(scheduler.Started); bound == 0 {
			r.first = r.last
		}
		if bound++; bound == o.pods {
			return r, nil
		}
	}
	return r, errors.Join(fmt.Errorf("the watch ended with %d of %d pods bound", bound, o.pods), ctx.Err())
}

// writesAtRest waits until the writes have stopped, so that events and clean-up are counted.
func writesAtRest(ctx context.Context, cluster *sandbox.Cluster) (writes map[string]float64, err error) {
	err = wait.PollUntilContextCancel(ctx, 2*time.Second, true, func(ctx context.Context) (bool, error) {
		text, err := cluster.Client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
		metrics := testutil.NewMetrics()
		if err := errors.Join(err, testutil.ParseMetrics(string(text), &metrics)); err != nil {
			return false, err
		}
		earlier := writes
		writes = map[string]float64{}
		for _, sample := range metrics["apiserver_request_total"] {
			verb, resource := string(sample.Metric["verb"]), path.Join(string(sample.Metric["resource"]), string(sample.Metric["subresource"]))
			if !slices.Contains([]string{"GET", "LIST", "WATCH"}, verb) && resource != "leases" {
				writes[verb+" "+resource] += float64(sample.Value)
			}
		}
		return maps.Equal(earlier, writes), nil
	})
	return writes, err
}
