package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/sandbox"
)

// trial is one contender working through one scenario, on a control plane of its own.
type trial struct {
	options
	scenario  scenario
	contender string
	cluster   *sandbox.Cluster
}

// run returns the measurements and the audited decisions. The ceiling needs an earlier trial's.
func (t trial) run(ctx context.Context, snapshot string, earlier map[string]placement) (r result, decisions map[string]placement, err error) {
	if t.cluster, err = sandbox.Start(ctx, sandbox.Options{Snapshot: snapshot, Controllers: t.scenario.arrives}); err != nil {
		return result{}, nil, err
	}
	defer func() { err = errors.Join(err, t.cluster.Stop()) }()
	if err := t.scenario.installFeatures(ctx, t.cluster); err != nil {
		return result{}, nil, err
	}
	// An unfinished scheduler is in the middle of its writes, so there is nothing to audit.
	if r, err = t.measure(ctx, earlier); err != nil || r.unfinished() {
		return r, nil, err
	}
	if t.scenario.probed {
		timed, cancel := context.WithTimeout(ctx, t.timeout)
		defer cancel()
		if r.Latencies, err = t.probeLatencies(timed); err != nil {
			return result{}, nil, err
		}
	}
	state, err := audit.List(ctx, t.cluster.Client)
	if err != nil {
		return result{}, nil, err
	}
	if err := errors.Join(state.Check(), t.scenario.spread.check(state)); err != nil {
		return result{}, nil, fmt.Errorf("audit: %w", err)
	}
	return r, decisionsIn(state), nil
}

func (t trial) measure(ctx context.Context, earlier map[string]placement) (result, error) {
	// Otherwise the last audit's garbage is collected on the contender's time.
	runtime.GC()
	before, err := readAPIServerAtRest(ctx, t.cluster)
	if err != nil {
		return result{}, err
	}
	timed, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	bindings, err := watchBindings(timed, t.cluster, t.scenario.pods)
	if err != nil {
		return result{}, err
	}

	var times timing
	var scheduler *sandbox.Process
	if t.contender == ceiling {
		times, err = t.timeReplay(timed, bindings, earlier)
	} else {
		times, scheduler, err = t.timeScheduler(timed, bindings)
	}
	if t.contender == stock && errors.Is(err, context.DeadlineExceeded) {
		usage, err := scheduler.Usage()
		return t.result(times, usage), err
	} else if err != nil {
		return result{}, err
	}
	// The scheduler is still running, so events that trail the last binding are counted, in writes and in CPU.
	after, err := readAPIServerAtRest(ctx, t.cluster)
	if err != nil {
		return result{}, err
	}
	var usage sandbox.Usage
	if scheduler != nil {
		usage, err = scheduler.Usage()
	}
	r := t.result(times, usage)
	r.addAPIServer(before, after)
	return r, err
}

// result has an upper bound for its rate if not every pod was bound.
func (t trial) result(times timing, usage sandbox.Usage) result {
	return result{
		Scenario: t.scenario.name, Scheduler: t.contender, Nodes: t.scenario.nodes, Pods: t.scenario.pods, Bound: times.bound,
		FirstBindingSeconds: times.first.Seconds(),
		LastBindingSeconds:  times.last.Seconds(),
		PodsPerSecond:       float64(t.scenario.pods) / times.last.Seconds(),
		CPUMillisPerPod:     1000 * usage.CPU.Seconds() / float64(max(times.bound, 1)),
		PeakRSSMiB:          float64(usage.PeakRSS) / (1 << 20),
	}
}

func (r *result) addAPIServer(before, after apiServerReading) {
	pods := float64(r.Pods)
	r.APIServerCPUMillisPerPod, r.Writes = 1000*(after.cpu-before.cpu).Seconds()/pods, map[string]float64{}
	for kind, count := range after.writes {
		if made := count - before.writes[kind]; made > 0 {
			r.Writes[kind] = made
			r.WritesPerPod += made / pods
		}
	}
}
