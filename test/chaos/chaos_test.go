// Package chaos runs two scheduler replicas and kube-scheduler under random workloads and faults on a real control plane,
// and audits every revision of the cluster's objects.
//
// To cover a new feature, add to workloadGenerators, to one of the fault tables, or to invariants.
// A seed fixes the sequence of actions, but not how they interleave with the scheduler.
package chaos

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/audit/recorder"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

var (
	firstSeed  = flag.Uint64("first-seed", 1, "the first seed")
	seedCount  = flag.Uint64("seeds", 1, "the number of consecutive seeds to run")
	roundCount = flag.Int("rounds", 1, "how many times each seed injects each control-plane fault")
)

const (
	// retryTimeout bounds the retries of an action's API request, which outlast any outage.
	retryTimeout      = 2 * time.Minute
	retryInterval     = 200 * time.Millisecond
	schedulerUsername = "system:serviceaccount:" + sandbox.InstallNamespace + ":" + sandbox.InstallName
)

// environment is the cluster of one seed.
type environment struct {
	*world.World
	seed        uint64
	recorder    *recorder.Recorder
	deletionLog recorder.DeletionLog
	// outages include apiServerOutages.
	outages, apiServerOutages outageLog

	// stock is kube-scheduler. Only the control-plane faults replace it.
	stock *sandbox.Process

	mutex sync.Mutex
	// workloads are the ones that exist, oldest first.
	workloads     []*workload
	workloadCount int
	replicas      []*replica
	actionLog     []string
	failures      []error
}

// action is a workload submission or a fault. It returns errNoTarget if it found nothing to act on.
type action struct {
	name string
	run  func(e *environment, ctx context.Context, random *rand.Rand) error
}

var errNoTarget = errors.New("no target")

// sequence runs actions one at a time, in rounds that are shuffled, with a random delay before each.
type sequence struct {
	actions       []action
	maxDelay      time.Duration
	minRoundCount int
}

func TestChaos(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			e := newEnvironment(t, seed)
			random := rand.New(rand.NewPCG(seed, 0))
			sequences := []sequence{
				{actions: listSubmissions(), maxDelay: 1200 * time.Millisecond, minRoundCount: *roundCount},
				{actions: workloadFaults, maxDelay: time.Second, minRoundCount: 1},
				{actions: nodeFaults, maxDelay: 3 * time.Second, minRoundCount: 1},
			}
			err := e.runSequences(random, append(sequences,
				sequence{actions: controlPlaneFaults, maxDelay: 2 * time.Second, minRoundCount: *roundCount}))
			// An outage excuses a lost event and an interrupted preemption, so the long form also runs without any.
			if *roundCount > 1 && err == nil {
				err = e.runSequences(random, sequences)
			}
			e.auditCluster(err)
		})
	}
}

func newEnvironment(t *testing.T, seed uint64) *environment {
	deletionLog, err := recorder.NewDeletionLog(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	options := sandbox.Options{Controllers: true, Kubelet: true, APIServerFlags: append(deletionLog.APIServerFlags, fleet.AlphaGates)}
	e := &environment{World: world.NewWith(t, options, machines...), seed: seed, deletionLog: deletionLog}
	e.recorder, err = recorder.Start(t.Context(), e.EtcdURL())
	e.Must(err)
	e.createSharedObjects()
	t.Cleanup(e.reportFailure)
	e.startReplicas()
	e.stock, err = e.StartStockScheduler(fleet.AlphaGates)
	e.Must(err)
	go e.monitorAPIServer(t.Context())
	return e
}

// runSequences runs the sequences concurrently, until each has completed its minRoundCount or an action fails.
func (e *environment) runSequences(random *rand.Rand, sequences []sequence) error {
	group, ctx := errgroup.WithContext(e.T.Context())
	var incompleteCount atomic.Int32
	incompleteCount.Store(int32(len(sequences)))
	for _, s := range sequences {
		sequenceRandom := rand.New(rand.NewPCG(random.Uint64(), 0))
		group.Go(func() error { return e.runSequence(ctx, s, sequenceRandom, &incompleteCount) })
	}
	return group.Wait()
}

// runSequence decrements incompleteCount once every action has had a target minRoundCount times, and goes on
// until that count is zero. A started action runs to its end, which undoes its fault.
func (e *environment) runSequence(
	ctx context.Context, s sequence, random *rand.Rand, incompleteCount *atomic.Int32,
) error {
	markComplete := sync.OnceFunc(func() { incompleteCount.Add(-1) })
	const maxExtraRoundCount = 50
	runCounts := make([]int, len(s.actions))
	for round := 0; ; round++ {
		for _, index := range random.Perm(len(s.actions)) {
			// An action draws from a generator of its own, so the cluster's state cannot shift the sequence.
			a, actionRandom := s.actions[index], rand.New(rand.NewPCG(random.Uint64(), 0))
			if sleepUpTo(ctx, random, s.maxDelay); ctx.Err() != nil || incompleteCount.Load() == 0 {
				return ctx.Err()
			}
			if err := a.run(e, ctx, actionRandom); err == nil {
				runCounts[index]++
			} else if !errors.Is(err, errNoTarget) {
				return fmt.Errorf("action %q: %w", a.name, err)
			} else if runCounts[index] == 0 && round > maxExtraRoundCount {
				return fmt.Errorf("action %q had no target in %d rounds", a.name, round)
			}
			if slices.Min(runCounts) >= s.minRoundCount {
				markComplete()
			}
		}
	}
}

func (e *environment) logAction(format string, args ...any) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.actionLog = append(e.actionLog, formatTime(time.Now())+" "+fmt.Sprintf(format, args...))
}

func (e *environment) recordFailure(err error) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.failures = append(e.failures, err)
}

func (e *environment) getHistory() audit.History {
	e.Must(e.recorder.Sync(e.T.Context()))
	changes := e.recorder.Changes()
	requests, err := e.deletionLog.ReadRequests(schedulerUsername)
	e.Must(err)
	return audit.History{
		Changes: changes, SchedulerName: fleet.SchedulerName, DeleteRequests: requests, Outages: e.outages.list(),
	}
}
