// Package metrics defines what the scheduler adds to kube-scheduler's /metrics.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/component-base/metrics/legacyregistry"
)

// Namespace begins the name of every metric.
const Namespace = "gpusched"

// Registerer adds collectors to the scheduler's /metrics.
var Registerer = legacyregistry.Registerer()

// From ten microseconds to a little over half a second.
var latencyBuckets = prometheus.ExponentialBuckets(10e-6, 2, 17)

var (
	allocatorSeconds = promauto.With(Registerer).NewHistogramVec(prometheus.HistogramOpts{
		Namespace: Namespace, Name: "allocator_duration_seconds", Buckets: latencyBuckets,
		Help: "Time to rank the whole fleet for a pod (step rank), and to choose and hold its devices (step reserve).",
	}, []string{"step"})

	// RankSeconds times PreFilter.
	RankSeconds = allocatorSeconds.WithLabelValues("rank")
	// ReserveSeconds times Reserve.
	ReserveSeconds = allocatorSeconds.WithLabelValues("reserve")

	// GuardSeconds times the device guard.
	GuardSeconds = promauto.With(Registerer).NewHistogram(prometheus.HistogramOpts{
		Namespace: Namespace, Name: "guard_duration_seconds", Buckets: latencyBuckets,
		Help: "Time that the device guard takes to check another writer's allocation or Binding.",
	})
	// GuardDenials counts the device guard's refusals.
	GuardDenials = promauto.With(Registerer).NewCounter(prometheus.CounterOpts{
		Namespace: Namespace, Name: "guard_denials_total",
		Help: "Allocations and Bindings by other writers that the device guard refused.",
	})
)

// ObserveSince records the time since start.
func ObserveSince(observer prometheus.Observer, start time.Time) {
	observer.Observe(time.Since(start).Seconds())
}
