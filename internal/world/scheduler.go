package world

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"gpusched.io/gpusched/internal/sandbox"
)

// WithWebhooks is the flag that has a scheduler serve its webhooks on a free loopback port.
func (w *World) WithWebhooks() string {
	w.T.Helper()
	port, err := sandbox.FreePort()
	w.Must(err)
	return fmt.Sprintf("--admission-url=https://127.0.0.1:%d", port)
}

// WithConfig is the flag for a KubeSchedulerConfiguration with the given body.
func (w *World) WithConfig(body string) string {
	w.T.Helper()
	path := filepath.Join(w.T.TempDir(), "config.yaml")
	w.Must(os.WriteFile(path, []byte("apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"+body), 0o600))
	return "--config=" + path
}

// Leads waits until a scheduler has taken over, and its webhooks are in effect.
func (w *World) Leads(scheduler *sandbox.Process) {
	w.T.Helper()
	w.Eventually(func() error {
		if log := scheduler.Log(); !strings.Contains(log, "Caught up with the cluster") {
			return fmt.Errorf("the scheduler has not taken over:\n%s", log)
		}
		return nil
	})
}

// Metric adds up the samples of a scheduler's metric that have the given label and value pairs.
func (w *World) Metric(scheduler *sandbox.Process, name string, labels ...string) float64 {
	w.T.Helper()
	text, err := scheduler.Get(w.T.Context(), "/metrics")
	w.Must(err)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	w.Must(err)
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
	w.Must(err)
	var sum float64
	for _, sample := range samples {
		matches := string(sample.Metric[model.MetricNameLabel]) == name
		for pair := range slices.Chunk(labels, 2) {
			matches = matches && string(sample.Metric[model.LabelName(pair[0])]) == pair[1]
		}
		if matches {
			sum += float64(sample.Value)
		}
	}
	return sum
}
