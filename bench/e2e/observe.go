package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"gpusched.io/gpusched/internal/sandbox"
)

// timing is how long after the start the first and the last pod were bound. If not all were, last is when the wait ended.
type timing struct {
	first, last time.Duration
	bound       int
}

// bindingWatch counts bindings. It costs the API server one metadata event a pod.
type bindingWatch struct {
	want        int
	seen        atomic.Int64
	complete    chan struct{}
	first, last time.Time // valid once complete is closed
}

// watchBindings watches until the context ends.
func watchBindings(ctx context.Context, cluster *sandbox.Cluster, want int) (*bindingWatch, error) {
	client, err := metadata.NewForConfig(cluster.Config)
	if err != nil {
		return nil, err
	}
	pods := client.Resource(v1.SchemeGroupVersion.WithResource("pods"))
	now, err := pods.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return nil, err
	}
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, now.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = "spec.nodeName!="
			return pods.Watch(ctx, options)
		},
	})
	if err != nil {
		return nil, err
	}
	w := &bindingWatch{want: want, complete: make(chan struct{})}
	go w.count(watcher.ResultChan())
	return w, nil
}

func (w *bindingWatch) count(events <-chan watch.Event) {
	for event := range events {
		if event.Type != watch.Added {
			continue
		}
		seen := int(w.seen.Add(1))
		if seen == 1 {
			w.first = time.Now()
		}
		if seen == w.want {
			w.last = time.Now()
			close(w.complete)
		}
	}
}

func (w *bindingWatch) await(ctx context.Context, start time.Time, schedulerExited <-chan struct{}) (timing, error) {
	var cause error
	select {
	case <-w.complete:
		return timing{w.first.Sub(start), w.last.Sub(start), w.want}, nil
	case <-schedulerExited:
		cause = errors.New("the scheduler exited")
	case <-ctx.Done():
		cause = ctx.Err()
	}
	times := timing{last: time.Since(start), bound: int(w.seen.Load())}
	return times, fmt.Errorf("%d of %d pods bound: %w", times.bound, w.want, cause)
}

// apiServerReading is an API server's totals since it started.
type apiServerReading struct {
	cpu time.Duration
	// writes counts requests, failed ones too, under keys like "PUT resourceclaims/status 200".
	writes map[string]float64
}

// readAPIServerAtRest first waits for the server to go idle, as it does once its caches are full.
func readAPIServerAtRest(ctx context.Context, cluster *sandbox.Cluster) (apiServerReading, error) {
	const window = 500 * time.Millisecond
	var cpu time.Duration
	err := wait.PollUntilContextTimeout(ctx, window, 5*time.Minute, true, func(context.Context) (bool, error) {
		usage, err := cluster.APIServer().Usage()
		idle := usage.CPU-cpu < window/10
		cpu = usage.CPU
		return idle, err
	})
	if err != nil {
		return apiServerReading{}, fmt.Errorf("wait for the API server to go idle: %w", err)
	}
	metrics, err := cluster.Client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	if err != nil {
		return apiServerReading{}, err
	}
	writes, err := countWrites(metrics)
	return apiServerReading{cpu, writes}, err
}

func countWrites(metrics []byte) (map[string]float64, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(metrics))
	if err != nil {
		return nil, err
	}
	writes := map[string]float64{}
	for _, metric := range families["apiserver_request_total"].GetMetric() {
		labels := map[string]string{}
		for _, label := range metric.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		// The only lease being renewed is the API server's own.
		if slices.Contains([]string{"POST", "PUT", "PATCH", "APPLY", "DELETE"}, labels["verb"]) && labels["resource"] != "leases" {
			kind := fmt.Sprint(labels["verb"], " ", path.Join(labels["resource"], labels["subresource"]), " ", labels["code"])
			writes[kind] += metric.GetCounter().GetValue()
		}
	}
	return writes, nil
}
