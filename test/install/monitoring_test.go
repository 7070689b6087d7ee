package install

import (
	"fmt"
	"os"
	"regexp"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

type query struct {
	Expr string `json:"expr"`
}

func shippedQueries(w *world.World) []query {
	w.T.Helper()
	var queries []query
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		var document struct {
			Groups []struct{ Rules []query }
			Panels []struct{ Targets []query }
		}
		content, err := os.ReadFile("../../manifests/monitoring/" + file)
		w.Must(err)
		w.Must(yaml.Unmarshal(content, &document))
		before := len(queries)
		for _, group := range document.Groups {
			queries = append(queries, group.Rules...)
		}
		for _, panel := range document.Panels {
			queries = append(queries, panel.Targets...)
		}
		if len(queries) == before {
			w.T.Fatalf("%s has no queries", file)
		}
	}
	return queries
}

var (
	// notMetrics matches groupings, label matchers, ranges and the names of functions.
	notMetrics = regexp.MustCompile(`\w+ by \([^)]*\)|\{[^}]*\}|\[[^\]]*\]|\w+\(`)
	grouping   = regexp.MustCompile(` by \(([^)]*)\)`)
	identifier = regexp.MustCompile(`[a-zA-Z_]\w*`)
)

// unserved returns an error unless each metric in the query has a sample with each label that it groups by.
func (q query) unserved(scraped []byte) error {
	metrics := identifier.FindAllString(notMetrics.ReplaceAllString(q.Expr, " "), -1)
	if len(metrics) == 0 {
		return fmt.Errorf("%s names no metric", q.Expr)
	}
	for _, metric := range metrics {
		patterns := []string{metric + `[{ ]`}
		for _, group := range grouping.FindAllStringSubmatch(q.Expr, -1) {
			for _, label := range identifier.FindAllString(group[1], -1) {
				patterns = append(patterns, metric+`\{(.*,)?`+label+`=`)
			}
		}
		for _, pattern := range patterns {
			if !regexp.MustCompile(`(?m)^` + pattern).Match(scraped) {
				return fmt.Errorf("no sample matches %s, for %s", pattern, q.Expr)
			}
		}
	}
	return nil
}

func TestAlertsAndDashboardNameOnlyServedMetrics(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.H100("node", 1))
	scheduler := w.Schedule(w.WithWebhooks())
	w.Ask("fits", fleet.GPUs(1))
	w.Bound("fits")
	w.Ask("waits", fleet.GPUs(1))
	w.Pending("waits")
	w.Must(w.ApplyFiles(t.Context(), "../../manifests/crds/gpusched.io_spreadpolicies.yaml"))
	w.Must(w.ApplyYAML(t.Context(), []byte(`{apiVersion: gpusched.io/v1alpha1, kind: SpreadPolicy, metadata: {name: drifts},
  spec: {selector: {matchLabels: {app: drifts}}, targets: [{name: empty, nodeSelector: {matchLabels: {pool: empty}}}]}}`)))
	w.Create(fleet.Pod("drifts", fleet.WithResource("amd.com/gpu", 1), func(pod *v1.Pod) {
		pod.Labels = map[string]string{"app": "drifts"}
	}))

	queries := shippedQueries(w)
	w.Eventually(func() error {
		scraped, err := scheduler.Get(t.Context(), "/metrics")
		w.Must(err)
		for _, q := range queries {
			if err := q.unserved(scraped); err != nil {
				return err
			}
		}
		return nil
	})
}
