// Command e2e times kube-scheduler and gpusched on a real control plane, from process start to last
// binding. Each starts from a copy of the same etcd data, and its result must pass the audit. The
// ceiling replays a scheduler's decisions with only the three writes that a pod requires.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"gpusched.io/gpusched/internal/sandbox"
)

type options struct {
	scenarios, contenders []string
	nodes, pods           int
	schedulerFlags        []string
	cpuProfile            bool
	timeout               time.Duration
	outDir, stateDir      string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func parseOptions(args []string) (options, error) {
	var o options
	flags := pflag.NewFlagSet("e2e", pflag.ExitOnError)
	flags.StringSliceVar(&o.scenarios, "scenarios", namesOf(scenarios), fmt.Sprintf("scenarios to run; wide stands for %v", namesOf(wideScenarios)))
	flags.StringSliceVar(&o.contenders, "schedulers", contenders, "what to time")
	flags.IntVar(&o.nodes, "nodes", 0, "number of nodes, instead of each scenario's own")
	flags.IntVar(&o.pods, "pods", 0, "number of queued pods, instead of each scenario's own")
	flags.StringArrayVar(&o.schedulerFlags, "scheduler-flag", nil, "a flag for gpusched; may be repeated")
	flags.BoolVar(&o.cpuProfile, "cpu-profile", false, "save gpusched's CPU profile as SCENARIO.pprof, which slows it a little")
	flags.DurationVar(&o.timeout, "timeout", 20*time.Minute, "how long a scheduler may take to bind every pod; stock is then reported as unfinished")
	flags.StringVar(&o.outDir, "out", "bin/bench", "directory for results.md, results.json, results.svg and profiles")
	flags.StringVar(&o.stateDir, "keep-state", "", "directory in which to keep starting states, so that later runs skip the setup")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if at := slices.Index(o.scenarios, "wide"); at >= 0 {
		o.scenarios = slices.Replace(o.scenarios, at, at+1, namesOf(wideScenarios)...)
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.nodes < 0 || o.pods < 0:
		return o, errors.New("--nodes and --pods cannot be negative")
	case !slices.Contains(o.contenders, stock) && !slices.Contains(o.contenders, ours):
		return o, fmt.Errorf("--schedulers must include %s or %s", stock, ours)
	}
	return o, errors.Join(checkNames("scenario", o.scenarios, namesOf(allScenarios)), checkNames("scheduler", o.contenders, contenders))
}

func checkNames(kind string, chosen, known []string) error {
	for _, name := range chosen {
		if !slices.Contains(known, name) {
			return fmt.Errorf("unknown %s %q; there are %v", kind, name, known)
		}
	}
	return nil
}

func run(ctx context.Context, args []string) (err error) {
	o, err := parseOptions(args)
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(o.outDir, 0o755), o.buildSchedulers()); err != nil {
		return err
	}
	if o.stateDir == "" {
		if o.stateDir, err = os.MkdirTemp("", "gpusched-bench-"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(o.stateDir)) }()
	}

	// A run is long, so one scenario's failure does not cost the others.
	var failures []error
	rep := newReport()
	for _, s := range allScenarios {
		if slices.Contains(o.scenarios, s.name) && ctx.Err() == nil {
			failures = append(failures, o.runScenario(ctx, s.resized(o.nodes, o.pods), rep))
		}
	}
	fmt.Print(rep.markdown())
	return errors.Join(failures...)
}

// buildSchedulers comes first, so that a compile error does not wait for a fleet to be created.
func (o options) buildSchedulers() error {
	for name, build := range map[string]func() (string, error){stock: stockBinary, ours: sandbox.SchedulerBinary} {
		if slices.Contains(o.contenders, name) {
			if _, err := build(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o options) runScenario(ctx context.Context, s scenario, rep *report) error {
	snapshot, err := s.snapshot(ctx, o.stateDir)
	if err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	var decisions map[string]placement
	for _, contender := range contenders {
		// Only our scheduler knows a policy, and the ceiling can replay only a plain queue.
		if !slices.Contains(o.contenders, contender) || s.spread != nil && contender != ours || (s.isVaried || s.probed) && contender == ceiling {
			continue
		}
		var r result
		if r, decisions, err = (trial{options: o, scenario: s, contender: contender}).run(ctx, snapshot, decisions); err != nil {
			return fmt.Errorf("%s, %s: %w", s.name, contender, err)
		}
		log.Printf("%s, %s: %d of %d pods in %.1f s", s.name, contender, r.Bound, r.Pods, r.LastBindingSeconds)
		if s.spread != nil {
			r.VersusNoPolicy = rep.compare(r, s.spread.baseline, ours)
		}
		r.VersusStock = rep.compare(r, s.name, stock)
		rep.Results = append(rep.Results, r)
		if err := rep.save(o.outDir); err != nil {
			return err
		}
	}
	return nil
}
