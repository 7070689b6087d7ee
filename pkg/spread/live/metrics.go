package live

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"gpusched.io/gpusched/pkg/metrics"
)

var replicas = prometheus.NewDesc(metrics.Namespace+"_spread_replicas",
	"Replicas that a SpreadPolicy wants on a target (state wanted), and that are bound there (state placed).",
	[]string{"namespace", "policy", "target", "state"}, nil)

var drift = prometheus.NewDesc(metrics.Namespace+"_spread_drift_replicas",
	"Replicas that are missing from their targets, for each SpreadPolicy whose Balanced condition is false.",
	[]string{"namespace", "policy", "reason"}, nil)

var replacementCounter = promauto.With(metrics.Registerer).NewCounter(prometheus.CounterOpts{
	Namespace: metrics.Namespace, Name: "spread_replacements_total",
	Help: "Pending pods that were deleted so that their controllers create them for another target.",
})

// Describe implements prometheus.Collector.
func (c *Controller) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- replicas
	descriptions <- drift
}

// Collect implements prometheus.Collector. It leaves out the unused values of a topologyKey, which may be thousands.
func (c *Controller) Collect(samples chan<- prometheus.Metric) {
	for _, report := range c.Ledger.Reports() {
		p := report.Policy
		if d := report.Drift; d.Reason != "" {
			samples <- prometheus.MustNewConstMetric(drift, prometheus.GaugeValue, float64(d.ReplicaCount), p.Namespace, p.Name, d.Reason)
		}
		for _, t := range report.Targets {
			if len(p.Targets) > 0 || t.Wanted+t.Placed > 0 {
				samples <- prometheus.MustNewConstMetric(replicas, prometheus.GaugeValue, float64(t.Wanted), p.Namespace, p.Name, t.Name, "wanted")
				samples <- prometheus.MustNewConstMetric(replicas, prometheus.GaugeValue, float64(t.Placed), p.Namespace, p.Name, t.Name, "placed")
			}
		}
	}
}
