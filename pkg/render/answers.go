package render

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"gpusched.io/gpusched/pkg/whatif"
)

// Explanation prints the verdict, the rules and the nearest misses.
func Explanation(out io.Writer, e whatif.Explanation, style Style) error {
	p := &page{Style: style}
	p.line("%s/%s: %s", e.Namespace, e.Name, e.Verdict)
	p.line("%s", e.Summary)
	if e.Policy != "" {
		p.line("%s.", e.Policy)
	}
	if len(e.Rules) > 0 {
		p.line("")
		p.header("REMOVED", "LEFT", "RULE")
	}
	left := e.Nodes
	for _, rule := range e.Rules {
		left -= rule.Nodes
		p.row(rule.Nodes, left, rule.Plugin+": "+rule.Reason)
		for _, detail := range rule.Details {
			p.row(" ", " ", "  "+detail)
		}
	}
	for i, miss := range e.Misses {
		p.line("")
		if i == 0 {
			p.line("Nearest miss: %s", miss.Node)
		} else {
			p.line("Or: %s", miss.Node)
		}
		for _, objection := range miss.Objections {
			p.line("  Why not: %s", objection)
		}
		for _, remedy := range miss.Remedies {
			p.line("  To fit:  %s", remedy)
		}
	}
	return p.writeTo(out)
}

// Fitting prints for each workload how many replicas fit, and where.
func Fitting(out io.Writer, fitting whatif.Fitting, style Style) error {
	p := &page{Style: style}
	for i, w := range fitting.Workloads {
		if i > 0 {
			p.line("")
		}
		running := ""
		if w.Running > 0 {
			running = fmt.Sprintf(", counting %d placed already", w.Running)
		}
		p.line("%s/%s: %d of %d replicas fit%s", strings.ToLower(w.Kind), w.Name, w.Fit, w.Replicas, running)
		if len(w.Nodes) > 0 {
			spread := w.Nodes[0].Target != ""
			p.header(slices.Concat(only(spread, "TARGET"), []any{"NODE", "REPLICAS"})...)
			for _, node := range w.Nodes {
				p.row(slices.Concat(only(spread, node.Target), []any{node.Name, node.Replicas})...)
			}
		}
		if w.Reason != "" {
			p.line("The next does not: %s", w.Reason)
		}
	}
	return p.writeTo(out)
}

// Simulation prints a row for each pod, and then each reason for pending once.
func Simulation(out io.Writer, simulation whatif.Simulation, style Style) error {
	p := &page{Style: style}
	p.header("NAMESPACE", "NAME", "NODE", "DEVICES")
	var reasons []string
	pending, placed := map[string][]whatif.Placement{}, 0
	for _, pod := range simulation.Pods {
		devices := slices.Clone(pod.Devices)
		if !style.Wide {
			for i, device := range devices {
				devices[i] = path.Base(device)
			}
		}
		p.row(pod.Namespace, pod.Name, pod.Node, strings.Join(devices, ","))
		if pod.Node != "" {
			placed++
		} else if pending[pod.Reason] = append(pending[pod.Reason], pod); len(pending[pod.Reason]) == 1 {
			reasons = append(reasons, pod.Reason)
		}
	}
	if style.NoHeaders {
		return p.writeTo(out)
	}
	p.line("")
	p.line("%d placed, %d pending", placed, len(simulation.Pods)-placed)
	for _, reason := range reasons {
		first, more := pending[reason][0], ""
		if others := len(pending[reason]) - 1; others > 0 {
			more = fmt.Sprintf(" and %d more", others)
		}
		p.line("%s/%s%s: %s", first.Namespace, first.Name, more, reason)
	}
	return p.writeTo(out)
}
