// Command guard measures what the check of Bindings costs kube-scheduler, on a real control plane.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"text/tabwriter"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/pkg/guard"
)

type options struct {
	nodeCount, podCount, roundCount int
	stockQPS                        float64
}

// notInstalled stands for a cluster in which gpusched does not run.
const notInstalled guard.Mode = "not installed"

func main() {
	var o options
	flag.IntVar(&o.nodeCount, "nodes", 1000, "Nodes with a device plugin's 8 GPUs.")
	flag.IntVar(&o.podCount, "pods", 600, "CPU-only pods that kube-scheduler binds in each round.")
	flag.IntVar(&o.roundCount, "rounds", 9, "Rounds, each of which measures every mode.")
	flag.Float64Var(&o.stockQPS, "stock-qps", -1, "kube-scheduler's rate limit. Its own default is 50; -1 lifts it.")
	flag.Parse()
	if err := runBenchmark(o); err != nil {
		log.Fatal(err)
	}
}

// runBenchmark gives each mode a cluster of its own. Measurements then alternate quickly, so that a change
// in the machine's speed affects every mode alike.
func runBenchmark(o options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	var clusters []*cluster
	for _, mode := range []guard.Mode{notInstalled, guard.Off, guard.Enforce} {
		c := &cluster{options: o, mode: mode}
		if c.Cluster, err = sandbox.Start(ctx, sandbox.Options{}); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, c.Stop()) }()
		if err := c.populate(ctx); err != nil {
			return fmt.Errorf("mode %s: %w", mode, err)
		}
		clusters = append(clusters, c)
	}
	cpuMillis, cpuErr := timeBindings(ctx, clusters)
	gpuMillis, gpuErr := timeBindings(ctx, clusters, fleet.WithResource(fleet.NVIDIAResource, 1))
	if err := errors.Join(cpuErr, gpuErr); err != nil {
		return err
	}
	rates, err := measureInTurn(clusters, o.roundCount, func(c *cluster, _ int) (float64, error) {
		return c.measureStockRate(ctx)
	})
	if err != nil {
		return err
	}
	rows := "device guard\tCPU Binding, ms\tGPU Binding, ms\tkube-scheduler, pods/s\tratio\tall rounds\n"
	for i, c := range clusters {
		ratios := make([]float64, o.roundCount)
		for round := range ratios {
			ratios[round] = rates[i][round] / rates[0][round]
		}
		rows += fmt.Sprintf("%s\t%.2f\t%.2f\t%.0f\t%.2f\t%.0f\n", c.mode,
			getMedian(cpuMillis[i]), getMedian(gpuMillis[i]), getMedian(rates[i]), getMedian(ratios), rates[i])
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, err = fmt.Fprint(table, rows)
	return errors.Join(err, table.Flush())
}

// measureInTurn returns roundCount samples for each cluster. The order of the clusters rotates.
func measureInTurn(
	clusters []*cluster, roundCount int, measure func(c *cluster, round int) (float64, error),
) ([][]float64, error) {
	samples := make([][]float64, len(clusters))
	for round := range roundCount {
		for i := range clusters {
			index := (i + round) % len(clusters)
			sample, err := measure(clusters[index], round)
			if err != nil {
				return nil, fmt.Errorf("mode %s: %w", clusters[index].mode, err)
			}
			samples[index] = append(samples[index], sample)
		}
	}
	return samples, nil
}

func getMedian(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
