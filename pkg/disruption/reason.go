package disruption

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/metrics"
)

// Reason is why a bound pod is evicted. It is the label of gpusched_evictions_total.
type Reason string

const (
	// Preemption evicts a pod because a pod or gang of higher priority then fits.
	Preemption Reason = "Preemption"
	// GangIncomplete evicts the pods that were bound in a gang start which could not be completed.
	GangIncomplete Reason = "GangIncomplete"
)

var reasons = []Reason{Preemption, GangIncomplete}

var evictionCounter = promauto.With(metrics.Registerer).NewCounterVec(prometheus.CounterOpts{
	Namespace: metrics.Namespace, Name: "evictions_total", Help: "Bound pods that the scheduler evicted, by reason.",
}, []string{"reason"})

// Every series exists from the start, so that increase() counts the first eviction.
func init() {
	for _, reason := range reasons {
		evictionCounter.WithLabelValues(string(reason))
	}
}

// conditionReason returns the reason of the DisruptionTarget condition. Other controllers know upstream's.
func (r Reason) conditionReason() string {
	if r == Preemption {
		return v1.PodReasonPreemptionByScheduler
	}
	return string(r)
}

func (r Reason) describe(beneficiary Beneficiary) string {
	if r == Preemption {
		return "Preempted by " + beneficiary.Name + ", which has a higher priority"
	}
	return "Deleted because the rest of " + beneficiary.Name + " could not be placed in time"
}

// report emits the event, the log line and the count for a deleted victim.
func (e *eviction) report(ctx context.Context, victim *v1.Pod) {
	evictionCounter.WithLabelValues(string(e.reason)).Inc()
	klog.FromContext(ctx).Info("Evicted a pod",
		"pod", klog.KObj(victim), "node", victim.Spec.NodeName, "reason", e.reason, "beneficiary", e.beneficiary.Name)
	var related runtime.Object
	eventType, eventReason, action := v1.EventTypeWarning, string(e.reason), "Deleting"
	if e.reason == Preemption {
		related, eventType, eventReason, action = e.beneficiary.Pod, v1.EventTypeNormal, "Preempted", "Preempting"
	}
	e.handle.EventRecorder().Eventf(victim, related, eventType, eventReason, action, "%s", e.reason.describe(e.beneficiary))
}
