// Command gang measures gangs and preemption on a real control plane. Run it from the repository's root.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"text/tabwriter"

	"gpusched.io/gpusched/internal/sandbox"
)

type bench struct {
	*sandbox.Cluster
	nodes, pods, gangs, preemptors int
	profileDir                     string
}

// comparison is one benchmark's result beside its baseline.
type comparison struct {
	what, unit, goal   string
	measured, baseline float64
}

func main() {
	var b bench
	flag.IntVar(&b.nodes, "nodes", 5000, "Nodes of 8 GPUs, each half taken by a pod of low priority.")
	flag.IntVar(&b.pods, "pods", 512, "Pods in the large gang, and in each batch of unrelated pods. At most one for each node.")
	flag.IntVar(&b.gangs, "gangs", 100, "Gangs that cannot fit.")
	flag.IntVar(&b.preemptors, "preemptors", 100, "Pods that must preempt. At most one for each node.")
	flag.StringVar(&b.profileDir, "profiles", "", "Directory for CPU profiles of the scheduler. Taking them slows it.")
	flag.Parse()
	// Four batches must fit in the free half of the fleet, and each preemptor takes a whole node.
	b.pods, b.preemptors = min(b.pods, b.nodes), min(b.preemptors, b.nodes)
	if err := b.run(); err != nil {
		log.Fatal(err)
	}
}

func (b *bench) run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if b.Cluster, err = sandbox.Start(ctx, sandbox.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Stop()) }()
	log.Printf("creating %d nodes", b.nodes)
	if err := b.populate(ctx); err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	rows := "\tmeasured\tbaseline\tratio\tgoal\n"
	for _, measure := range []func(context.Context) (comparison, error){b.preemption, b.largeGang, b.waitingGangs} {
		c, err := measure(ctx)
		if err != nil {
			return err
		}
		log.Printf("measured %s", c.what)
		rows += fmt.Sprintf("%s (%s)\t%.1f\t%.1f\t%.2f\t%s\n", c.what, c.unit, c.measured, c.baseline, c.measured/c.baseline, c.goal)
	}
	_, err = fmt.Fprint(table, rows)
	return errors.Join(err, table.Flush())
}
