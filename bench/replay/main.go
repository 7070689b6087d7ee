// Command replay runs Alibaba's GPU trace through the scheduler's inventory, allocator and scorer, and through FGD.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"
)

type options struct {
	folder, traces string
	seeds          int
	churn          bool
}

func main() {
	var o options
	flag.StringVar(&o.folder, "data", "", "folder with "+nodeFile+" and "+podPrefix+"*.csv")
	flag.StringVar(&o.traces, "traces", "", "comma-separated pod lists, such as default,gpuspec33 (default all)")
	flag.IntVar(&o.seeds, "seeds", 10, "number of random orders to average")
	flag.BoolVar(&o.churn, "churn", true, "go on with departures once the fleet is full")
	flag.Parse()
	if err := run(o, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

// run prints a row for each trace, and fails if FGD leaves as little idle on any.
func run(o options, out io.Writer) error {
	if o.folder == "" || o.seeds < 1 {
		return errors.New("name the trace's folder with -data, and ask for at least one seed")
	}
	traces, err := readTraces(o.folder, strings.FieldsFunc(o.traces, func(r rune) bool { return r == ',' }))
	if err != nil {
		return err
	}
	header := "| Trace | Fill: idle % | FGD | multi-GPU refused % | FGD |"
	if o.churn {
		header += " Churn: idle % | FGD | multi-GPU refused % | FGD |"
	}
	_, problems := fmt.Fprintf(out, "%s\n|%s\n", header, strings.Repeat("---|", strings.Count(header, "|")-1))
	var allOurs, allTheirs []outcome
	for _, t := range traces {
		ours, ourErr := average(t, gpusched, o)
		theirs, theirErr := average(t, fgd, o)
		if err := errors.Join(ourErr, theirErr, printRow(out, t.name, ours, theirs, o.churn)); err != nil {
			return fmt.Errorf("trace %s: %w", t.name, err)
		}
		if ours.fill.idle >= theirs.fill.idle || o.churn && ours.churn.idle >= theirs.churn.idle {
			problems = errors.Join(problems, fmt.Errorf("FGD leaves no more GPU idle on trace %s", t.name))
		}
		allOurs, allTheirs = append(allOurs, ours), append(allTheirs, theirs)
	}
	return errors.Join(problems, printRow(out, "mean", mean(allOurs), mean(allTheirs), o.churn))
}

func average(t trace, start contender, o options) (outcome, error) {
	outcomes := make([]outcome, o.seeds)
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for seed := range outcomes {
		group.Go(func() (err error) {
			outcomes[seed], err = replay(t, start, uint64(seed), o.churn)
			return err
		})
	}
	err := group.Wait()
	return mean(outcomes), err
}

func mean(outcomes []outcome) (mean outcome) {
	add := func(sum *figures, f figures) {
		sum.idle, sum.refused = sum.idle+f.idle/float64(len(outcomes)), sum.refused+f.refused/float64(len(outcomes))
	}
	for _, o := range outcomes {
		add(&mean.fill, o.fill)
		add(&mean.churn, o.churn)
	}
	return mean
}

func printRow(out io.Writer, name string, ours, theirs outcome, churn bool) error {
	cells := func(a, b figures) string {
		return fmt.Sprintf(" %.2f | %.2f | %.1f | %.1f |", a.idle, b.idle, a.refused, b.refused)
	}
	row := "| " + name + " |" + cells(ours.fill, theirs.fill)
	if churn {
		row += cells(ours.churn, theirs.churn)
	}
	_, err := fmt.Fprintln(out, row)
	return err
}
