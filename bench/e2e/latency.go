package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/spread"
)

const samplesPerProbe = 100

// overriding takes the pods that carry the app label.
const overriding = `selector: {matchLabels: {app: queue}}, dynamicWeight: AvailableReplicas, targets: [
  {name: a, nodeSelector: {matchLabels: {pool: a}}},
  {name: b, nodeSelector: {matchLabels: {pool: b}}, overriders: {imageOverrider: [{component: Tag, operator: replace, value: v2}]}}]`

// latency is how long one request takes while nothing else happens.
type latency struct {
	Probe        string  `json:"probe"`
	MedianMillis float64 `json:"medianMillis"`
	P95Millis    float64 `json:"p95Millis"`
}

// probe times one request, and leaves the fleet as it was.
type probe func(ctx context.Context, sample int) (time.Duration, error)

// probeLatencies needs a running scheduler. Stock has no webhooks, so its figures for them are the API server's own.
// The probes alternate, so that a change in the machine's speed affects them alike.
func (t trial) probeLatencies(ctx context.Context) (latencies []latency, err error) {
	probes := []struct {
		name   string
		run    probe
		millis []float64
	}{
		{name: "One pod, from creation to binding", run: t.probePod},
		{name: "Creating a pod under overriders", run: t.probeOverriders},
		{name: "Creating a pod that no webhook sees", run: t.probeCreation},
		{name: "Another writer's allocation", run: t.probeGuard},
	}
	for sample := range samplesPerProbe {
		for i, p := range probes {
			pause(ctx)
			took, err := p.run(ctx, sample)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", p.name, err)
			}
			probes[i].millis = append(probes[i].millis, 1000*took.Seconds())
		}
	}
	for _, p := range probes {
		slices.Sort(p.millis)
		latencies = append(latencies, latency{p.name, p.millis[len(p.millis)/2], p.millis[len(p.millis)*95/100]})
	}
	return latencies, nil
}

// probeCreation is the control for probeOverriders: a pod of no scheduler, in a namespace without a policy.
func (t trial) probeCreation(ctx context.Context, sample int) (time.Duration, error) {
	pod := fleet.Pod(fmt.Sprint("control-", sample), fleet.WithClaim("control"), fleet.WithScheduler("none"))
	pod.Namespace, pod.Labels = metav1.NamespacePublic, app
	pods, start := t.cluster.Client.CoreV1().Pods(pod.Namespace), time.Now()
	if _, err := pods.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return 0, err
	}
	return time.Since(start), pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})
}

func (t trial) probePod(ctx context.Context, sample int) (time.Duration, error) {
	v, err := t.visit(ctx, fleet.Pod(fmt.Sprint("single-", sample)))
	return v.bound, err
}

func (t trial) probeOverriders(ctx context.Context, sample int) (time.Duration, error) {
	v, err := t.visit(ctx, fleet.Pod(fmt.Sprint("overridden-", sample), func(pod *v1.Pod) { pod.Labels = app }))
	if err == nil && t.contender == ours && !v.pinned {
		err = errors.New("the webhook did not pin the pod")
	}
	return v.created, err
}

// visit is a pod's short life. Both times count from the start of its creation.
type visit struct {
	created, bound time.Duration
	pinned         bool
}

func (t trial) visit(ctx context.Context, pod *v1.Pod) (v visit, err error) {
	client := t.cluster.Client
	fleet.WithClaim(pod.Name)(pod)
	if _, err := client.ResourceV1().ResourceClaims(pod.Namespace).Create(ctx, fleet.Claim(pod.Name, oneGPU...), metav1.CreateOptions{}); err != nil {
		return v, err
	}
	pods := client.CoreV1().Pods(pod.Namespace)
	binding, err := pods.Watch(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName!=,metadata.name=" + pod.Name, ResourceVersion: "0"})
	if err != nil {
		return v, err
	}
	defer binding.Stop()
	// The watch is set up, and the claim has reached the scheduler.
	pause(ctx)
	start := time.Now()
	if pod, err = pods.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return v, err
	}
	v.created = time.Since(start)
	if _, err := watchtools.UntilWithoutRetry(ctx, binding, func(e watch.Event) (bool, error) { return e.Type == watch.Added, nil }); err != nil {
		return v, fmt.Errorf("wait for pod %s to be bound: %w", pod.Name, err)
	}
	v.bound = time.Since(start)
	_, _, v.pinned = spread.PinOf(pod)
	return v, finish(ctx, client, pod.Name)
}

// probeGuard takes the first node's GPUs in turn, so that the scheduler has long seen each released. A queued pod may hold the first.
func (t trial) probeGuard(ctx context.Context, sample int) (time.Duration, error) {
	claims := t.cluster.Client.ResourceV1().ResourceClaims(metav1.NamespaceDefault)
	claim := fleet.Claim(fmt.Sprint("foreign-", sample), oneGPU...)
	claim.Finalizers = []string{resourceapi.Finalizer}
	claim, err := claims.Create(ctx, claim, metav1.CreateOptions{})
	if err != nil {
		return 0, err
	}
	gpu := 1 + sample%7
	claim.Status.Allocation = allocationOf(claim, t.scenario.machine(nodeName(0)), gpu, gpu+1)
	start := time.Now()
	if _, err := claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{}); err != nil {
		return 0, err
	}
	return time.Since(start), release(ctx, t.cluster.Client, claim.Name)
}
