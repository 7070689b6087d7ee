package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/pkg/guard"
)

const (
	bindingSampleCount = 300
	roundTimeout       = 10 * time.Minute
	stockPodSelector   = "spec.schedulerName=" + v1.DefaultSchedulerName
)

// cluster is a control plane on which gpusched runs in one mode.
type cluster struct {
	*sandbox.Cluster
	options
	mode     guard.Mode
	machines []fleet.Machine
}

func (c *cluster) populate(ctx context.Context) error {
	c.machines = fleet.Many("node", c.nodeCount, func(name string) fleet.Machine {
		return fleet.DevicePlugin(name, fleet.NVIDIAResource, 8, nil)
	})
	// This pod makes the guard check Bindings.
	optedIn := fleet.Pod("opted-in", fleet.WithResource(fleet.NVIDIAResource, 1), fleet.OnNode(c.machines[0].Node.Name))
	if err := errors.Join(c.AddMachines(ctx, c.machines...), c.Apply(ctx, optedIn)); err != nil || c.mode == notInstalled {
		return err
	}
	port, err := sandbox.FreePort()
	if err != nil {
		return err
	}
	scheduler, err := c.StartScheduler("--leader-elect", "--device-guard="+string(c.mode),
		fmt.Sprint("--admission-url=https://127.0.0.1:", port))
	if err != nil {
		return err
	}
	return scheduler.WaitForLog(ctx, "Caught up with the cluster")
}

func getPodName(prefix string, index int) string { return fmt.Sprint(prefix, "-", index) }

func (c *cluster) createPods(ctx context.Context, prefix string, count int, options ...fleet.PodOption) error {
	names := make([]string, count)
	for i := range names {
		names[i] = getPodName(prefix, i)
	}
	return sandbox.InParallel(ctx, names, func(ctx context.Context, name string) error {
		pod := fleet.Pod(name, options...)
		pod.Spec.SchedulerName = v1.DefaultSchedulerName
		_, err := c.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		return err
	})
}

func (c *cluster) deletePods(ctx context.Context) error {
	return c.Client.CoreV1().Pods(metav1.NamespaceDefault).
		DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{FieldSelector: stockPodSelector})
}

// timeBindings returns, for each cluster, the durations in milliseconds of Bindings that are sent one at a time.
func timeBindings(ctx context.Context, clusters []*cluster, options ...fleet.PodOption) ([][]float64, error) {
	prefix := rand.String(8)
	for _, c := range clusters {
		if err := c.createPods(ctx, prefix, bindingSampleCount, options...); err != nil {
			return nil, err
		}
	}
	millis, err := measureInTurn(clusters, bindingSampleCount, func(c *cluster, index int) (float64, error) {
		binding := &v1.Binding{Name: getPodName(prefix, index)}
		binding.Target.Name = c.machines[index%len(c.machines)].Node.Name
		// The watches deliver the previous write meanwhile.
		time.Sleep(5 * time.Millisecond)
		start := time.Now()
		err := c.Client.CoreV1().Pods(metav1.NamespaceDefault).Bind(ctx, binding, metav1.CreateOptions{})
		return 1000 * time.Since(start).Seconds(), err
	})
	for _, c := range clusters {
		err = errors.Join(err, c.deletePods(ctx))
	}
	return millis, err
}

// measureStockRate times a queue of CPU-only pods from its first Binding to its last.
func (c *cluster) measureStockRate(ctx context.Context) (podsPerSecond float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	createErr := c.createPods(ctx, rand.String(8), c.podCount)
	client, clientErr := metadata.NewForConfig(c.Config)
	if err := errors.Join(createErr, clientErr); err != nil {
		return 0, err
	}
	pods := client.Resource(v1.SchemeGroupVersion.WithResource("pods"))
	list, err := pods.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return 0, err
	}
	bindings, err := watchtools.NewRetryWatcherWithContext(ctx, list.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = "spec.nodeName!="
			return pods.Watch(ctx, options)
		},
	})
	if err != nil {
		return 0, err
	}
	defer bindings.Stop()
	stock, err := c.StartStockScheduler(fmt.Sprint("--kube-api-qps=", c.stockQPS))
	if err != nil {
		return 0, err
	}
	var times []time.Time
	_, err = watchtools.UntilWithoutRetry(ctx, bindings, func(event watch.Event) (bool, error) {
		if event.Type == watch.Added {
			times = append(times, time.Now())
		}
		return len(times) == c.podCount, nil
	})
	if err := errors.Join(err, stock.Kill(), c.deletePods(ctx)); err != nil {
		return 0, err
	}
	return float64(c.podCount-1) / times[c.podCount-1].Sub(times[0]).Seconds(), nil
}
