package main

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTinyRun(t *testing.T) {
	out := t.TempDir()
	err := run(t.Context(), []string{"--scenarios=nearly-full", "--schedulers=stock,ceiling", "--nodes=10", "--pods=20", "--timeout=1m", "--out=" + out})
	if err != nil {
		t.Fatal(err)
	}
	var rep report
	decodeFile(t, filepath.Join(out, "results.json"), json.Unmarshal, &rep)
	decodeFile(t, filepath.Join(out, "results.svg"), xml.Unmarshal, new(struct{}))
	if len(rep.Results) != 2 {
		t.Fatalf("got %d results, want stock's and the ceiling", len(rep.Results))
	}
	scheduler, replay := rep.Results[0], rep.Results[1]
	if scheduler.CPUMillisPerPod <= 0 || scheduler.FirstBindingSeconds <= 0 || scheduler.LastBindingSeconds < scheduler.FirstBindingSeconds {
		t.Errorf("implausible result %+v", scheduler)
	}
	if want := replay.PodsPerSecond / scheduler.PodsPerSecond; replay.VersusStock.PodsPerSecond != want {
		t.Errorf("the ceiling's ratio is %v, want %v", replay.VersusStock.PodsPerSecond, want)
	}
	required := map[string]float64{"PUT resourceclaims 200": 20, "PUT resourceclaims/status 200": 20, "POST pods/binding 201": 20}
	if diff := cmp.Diff(required, replay.Writes); diff != "" {
		t.Errorf("the ceiling's writes (-want +got):\n%s", diff)
	}
}

func TestStockMayRunOutOfTime(t *testing.T) {
	out := t.TempDir()
	// Ten nodes can take only ten of these pods.
	if err := run(t.Context(), []string{"--scenarios=anti-affinity", "--schedulers=stock", "--nodes=10", "--pods=11", "--timeout=2s", "--out=" + out}); err != nil {
		t.Fatal(err)
	}
	if table, err := os.ReadFile(filepath.Join(out, "results.md")); err != nil || !strings.Contains(string(table), "bound in") {
		t.Errorf("the table does not say that stock was unfinished (%v):\n%s", err, table)
	}
}

func TestLatencyProbesReachBothWebhooks(t *testing.T) {
	out := t.TempDir()
	if err := run(t.Context(), []string{"--scenarios=latency", "--schedulers=gpusched", "--nodes=10", "--timeout=3m", "--out=" + out}); err != nil {
		t.Fatal(err)
	}
	var rep report
	decodeFile(t, filepath.Join(out, "results.json"), json.Unmarshal, &rep)
	latencies := rep.Results[0].Latencies
	if len(latencies) != 4 {
		t.Fatalf("got %v, expected a pod's latency, that of each webhook, and the control", latencies)
	}
	for _, l := range latencies {
		if l.MedianMillis <= 0 || l.P95Millis < l.MedianMillis {
			t.Errorf("implausible latency %+v", l)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for arg, want := range map[string]string{
		"--scenarios=empty":          `unknown scenario "empty"`,
		"--schedulers=stock,volcano": `unknown scheduler "volcano"`,
		"--schedulers=ceiling":       "must include",
		"--pods=-1":                  "negative",
		"mig":                        "unexpected argument",
	} {
		if _, err := parseOptions([]string{arg}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", arg, err, want)
		}
	}
}

func decodeFile(t *testing.T, path string, decode func([]byte, any) error, into any) {
	t.Helper()
	content, err := os.ReadFile(path)
	if err == nil {
		err = decode(content, into)
	}
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
}
