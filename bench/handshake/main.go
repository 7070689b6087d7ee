// Command handshake times Kubernetes 1.31's kube-scheduler and gpusched on pods whose claims a driver's
// controller allocates, from process start to last binding. Each gets a control plane of its own.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

const (
	stock = "kube-scheduler 1.31"
	ours  = "gpusched"
)

type options struct {
	pods, nodes, devices int
	timeout              time.Duration
}

func main() {
	var o options
	pflag.IntVar(&o.pods, "pods", 200, "number of queued pods, with one claim each")
	pflag.IntVar(&o.nodes, "nodes", 50, "number of nodes")
	pflag.IntVar(&o.devices, "devices", 8, "devices a node, which only the driver knows")
	pflag.DurationVar(&o.timeout, "timeout", 10*time.Minute, "how long each scheduler's run may take")
	pflag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	results, err := o.run(ctx)
	stop()
	if err == nil {
		err = o.report(os.Stdout, results)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (o options) run(ctx context.Context) (map[string]result, error) {
	if o.pods < 1 || o.nodes < 1 || o.pods > o.nodes*o.devices {
		return nil, errors.New("there must be at least one pod, and a device for each")
	}
	results := map[string]result{}
	for _, contender := range []string{stock, ours} {
		r, err := o.trial(ctx, contender)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", contender, err)
		}
		results[contender] = r
	}
	return results, nil
}

func (o options) report(out io.Writer, results map[string]result) error {
	text := fmt.Sprintf("%d pods on %d nodes of %d devices.\n\n| | %s | %s |\n|---|---|---|\n", o.pods, o.nodes, o.devices, stock, ours)
	row := func(name string, value func(result) float64) {
		text += fmt.Sprintf("| %s | %.2f | %.2f |\n", name, value(results[stock]), value(results[ours]))
	}
	pods := float64(o.pods)
	row("Pods/s", func(r result) float64 { return pods / r.last.Seconds() })
	row("First binding (s)", func(r result) float64 { return r.first.Seconds() })
	row("API writes per pod, the driver's included", func(r result) float64 { return r.totalWrites() / pods })
	kinds := maps.Clone(results[stock].writes)
	maps.Copy(kinds, results[ours].writes)
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		row("of which "+kind, func(r result) float64 { return r.writes[kind] / pods })
	}
	_, err := io.WriteString(out, text)
	return err
}
