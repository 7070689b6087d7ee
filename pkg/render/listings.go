package render

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"gpusched.io/gpusched/pkg/overview"
)

// Each state has its own mark, so that the picture reads without colour.
var marks = map[overview.State]struct {
	symbol string
	colour int
}{overview.Used: {"█", 34}, overview.PartUsed: {"▄", 33}, overview.Free: {"·", 32}, overview.Tainted: {"x", 31}}

func (p *page) mark(state overview.State) string {
	if p.Colour {
		return fmt.Sprintf("\x1b[%dm%s\x1b[0m", marks[state].colour, marks[state].symbol)
	}
	return marks[state].symbol
}

// Nodes draws each node's GPUs, and adds them up by type.
func Nodes(out io.Writer, listing overview.Nodes, style Style) error {
	p := &page{Style: style}
	p.header(slices.Concat([]any{"NODE", "STATUS", "TYPE", "FREE"}, only(style.Wide, "POOL", "SOURCE", "TAINTS"), []any{"GPUS"})...)
	for _, node := range listing.Nodes {
		picture := make([]string, len(node.GPUs))
		for i, gpu := range node.GPUs {
			picture[i] = p.mark(gpu.State)
		}
		p.row(slices.Concat(
			[]any{node.Name, node.Status, strings.Join(node.Types(), ","), fmt.Sprintf("%d/%d", node.Free, node.Total)},
			only(style.Wide, node.NodePool, strings.Join(node.Sources(), ","), strings.Join(node.Taints, ",")),
			[]any{painted(strings.Join(picture, " "))})...)
	}
	if style.NoHeaders {
		return p.writeTo(out)
	}
	p.line("")
	p.row(painted(fmt.Sprintf("%s used   %s part-used   %s free   %s tainted", p.mark(overview.Used), p.mark(overview.PartUsed), p.mark(overview.Free), p.mark(overview.Tainted))))
	p.line("")
	p.header("TYPE", "NODES", "GPUS", "USED", "PART-USED", "TAINTED", "FREE", "LARGEST POD")
	for _, t := range listing.Totals {
		free := fmt.Sprint(t.Free)
		if t.Unreachable > 0 {
			free += fmt.Sprintf(" (%d unschedulable)", t.Unreachable)
		}
		p.row(t.Type, t.Nodes, t.Total, t.Used, t.PartUsed, t.Tainted, free, t.LargestPod)
	}
	return p.writeTo(out)
}

func only(wanted bool, cells ...any) []any {
	if wanted {
		return cells
	}
	return nil
}

// Workloads prints a row for each.
func Workloads(out io.Writer, listing overview.Workloads, style Style) error {
	p := &page{Style: style}
	p.header(slices.Concat(only(style.Namespaces, "NAMESPACE"), []any{"NAME", "PLACED", "PENDING", "PER POD", "GPUS", "TYPE"}, only(style.Wide, "NODES"))...)
	for _, w := range listing.Workloads {
		types := slices.Sorted(maps.Keys(w.Types))
		if len(types) > 1 {
			for i, name := range types {
				types[i] = fmt.Sprintf("%s:%g", name, w.Types[name])
			}
		}
		p.row(slices.Concat(only(style.Namespaces, w.Namespace),
			[]any{strings.ToLower(w.Kind) + "/" + w.Name, fmt.Sprintf("%d/%d", w.Placed, w.Replicas), w.Pending, w.DevicesPerPod, w.GPUs, strings.Join(types, ",")},
			only(style.Wide, strings.Join(w.Nodes, ",")))...)
	}
	return p.writeTo(out)
}
