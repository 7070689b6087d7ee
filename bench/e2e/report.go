package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// result is what one trial measured. The ceiling has no scheduler, and so no CPU or memory.
type result struct {
	Scenario  string `json:"scenario"`
	Scheduler string `json:"scheduler"`
	Nodes     int    `json:"nodes"`
	Pods      int    `json:"pods"`
	Bound     int    `json:"bound"`

	PodsPerSecond            float64            `json:"podsPerSecond"`
	FirstBindingSeconds      float64            `json:"firstBindingSeconds"`
	LastBindingSeconds       float64            `json:"lastBindingSeconds"`
	CPUMillisPerPod          float64            `json:"cpuMillisPerPod,omitzero"`
	PeakRSSMiB               float64            `json:"peakRSSMiB,omitzero"`
	APIServerCPUMillisPerPod float64            `json:"apiServerCPUMillisPerPod"`
	WritesPerPod             float64            `json:"writesPerPod"`
	Writes                   map[string]float64 `json:"writes"`
	Latencies                []latency          `json:"latencies,omitempty"`

	VersusStock    ratios `json:"versusStock,omitzero"`
	VersusNoPolicy ratios `json:"versusNoPolicy,omitzero"`
}

func (r result) unfinished() bool { return r.Bound < r.Pods }

// ratios are a result's figures divided by those of a baseline.
type ratios struct {
	PodsPerSecond float64 `json:"podsPerSecond"`
	CPU           float64 `json:"cpu,omitzero"`
	PeakRSS       float64 `json:"peakRSS,omitzero"`
}

type report struct {
	Platform string   `json:"platform"`
	Cores    int      `json:"cores"`
	Results  []result `json:"results"`
}

func newReport() *report {
	return &report{Platform: runtime.GOOS + "/" + runtime.GOARCH, Cores: runtime.NumCPU()}
}

// compare returns zeros if the baseline has not run.
func (rep *report) compare(r result, scenario, scheduler string) ratios {
	i := slices.IndexFunc(rep.Results, func(other result) bool { return other.Scenario == scenario && other.Scheduler == scheduler })
	if i < 0 {
		return ratios{}
	}
	base := rep.Results[i]
	return ratios{PodsPerSecond: r.PodsPerSecond / base.PodsPerSecond, CPU: r.CPUMillisPerPod / base.CPUMillisPerPod, PeakRSS: r.PeakRSSMiB / base.PeakRSSMiB}
}

func (rep *report) save(dir string) error {
	encoded, jsonErr := json.MarshalIndent(rep, "", "  ")
	plot, plotErr := drawPlot(slices.DeleteFunc(slices.Clone(rep.Results), func(r result) bool { return len(r.Latencies) > 0 }))
	if err := errors.Join(jsonErr, plotErr); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "results.md"), []byte(rep.markdown()), 0o644),
		os.WriteFile(filepath.Join(dir, "results.json"), append(encoded, '\n'), 0o644),
		os.WriteFile(filepath.Join(dir, "results.svg"), plot, 0o644),
	)
}

func (rep *report) markdown() string {
	const rateHeader = "| Scenario | Nodes | Pods | Scheduler | Pods/s | CPU ms/pod | Peak RSS MiB | First binding s | Writes/pod | API server CPU ms/pod |\n" +
		"|---|--:|--:|---|--:|--:|--:|--:|--:|--:|\n"
	const latencyHeader = "| Request | Nodes | Scheduler | Median ms | 95th percentile ms |\n|---|--:|---|--:|--:|\n"
	var rates, latencies, text strings.Builder
	for _, r := range rep.Results {
		if len(r.Latencies) == 0 {
			rates.WriteString(r.row())
		}
		for _, l := range r.Latencies {
			fmt.Fprintf(&latencies, "| %s | %d | %s | %.1f | %.1f |\n", l.Probe, r.Nodes, r.Scheduler, l.MedianMillis, l.P95Millis)
		}
	}
	if rates.Len() > 0 {
		fmt.Fprintf(&text, "%s%s\nRatios are to stock, or for a spread scenario to the same queue with no policy.\n\n", rateHeader, &rates)
	}
	if latencies.Len() > 0 {
		fmt.Fprintf(&text, "%s%s\n", latencyHeader, &latencies)
	}
	return fmt.Sprintf("%sEverything shared %d cores, on %s.\n", &text, rep.Cores, rep.Platform)
}

func (r result) row() string {
	versus := cmp.Or(r.VersusStock, r.VersusNoPolicy)
	speed := figure(r.PodsPerSecond, versus.PodsPerSecond)
	if r.unfinished() {
		speed = fmt.Sprintf("under %s: %d bound in %.0f s", speed, r.Bound, r.LastBindingSeconds)
	}
	return fmt.Sprintf("| %s | %d | %d | %s | %s | %s | %s | %s | %s | %s |\n",
		r.Scenario, r.Nodes, r.Pods, r.Scheduler, speed, figure(r.CPUMillisPerPod, versus.CPU), figure(r.PeakRSSMiB, versus.PeakRSS),
		figure(r.FirstBindingSeconds, 0), figure(r.WritesPerPod, 0), figure(r.APIServerCPUMillisPerPod, 0))
}

// figure leaves out what was not measured.
func figure(value, ratio float64) string {
	switch {
	case value == 0:
		return ""
	case ratio == 0:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.1f (%.2f×)", value, ratio)
}
