package disruption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	schedulermetrics "k8s.io/kubernetes/pkg/scheduler/metrics"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/placement"
)

// A beneficiary whose evictions did not let it start waits before it evicts again. The wait doubles each time.
const (
	initialBackoff = time.Minute
	maxBackoff     = 16 * time.Minute
)

// Round is the most recent round of evictions for a pending pod or gang.
// Its owner passes it to the Executor from the scheduling goroutine, and discards it once it is placed.
type Round struct {
	beneficiary Beneficiary
	plan        *placement.Plan
	// knownPods has the pods that were on the plan's nodes when it was made.
	knownPods sets.Set[types.UID]
	// hasFailed is set if the victims could not be deleted.
	hasFailed atomic.Bool
	// backoff is how long the beneficiary waits if this round proves ineffective.
	backoff time.Duration
	// retryAt and explanation are set when it does.
	retryAt     time.Time
	explanation string
}

// Preempt evicts the victims of a plan in the background, and then calls done. The caller has nominated the plan's
// placements in the inventory. previous is the beneficiary's previous round, or nil.
func (e *Executor) Preempt(
	ctx context.Context, beneficiary Beneficiary, plan *placement.Plan, previous *Round, done func(error),
) *Round {
	round := &Round{beneficiary: beneficiary, plan: plan, knownPods: sets.New[types.UID](), backoff: initialBackoff}
	if previous != nil {
		round.backoff = previous.backoff
		if !previous.retryAt.IsZero() {
			round.backoff = min(2*previous.backoff, maxBackoff)
		}
	}
	for _, resident := range e.listResidents(plan) {
		round.knownPods.Insert(resident.Pod.UID)
	}
	for _, placed := range plan.Placements {
		round.knownPods.Insert(placed.Need.Pod.UID)
	}
	e.fleet.SetEvicting(true, plan.Victims...)
	go func() {
		err := e.executePlan(ctx, beneficiary, plan)
		if err != nil && !errors.Is(err, errNoLongerNeeded) {
			klog.FromContext(ctx).Error(err, "Could not preempt", "beneficiary", beneficiary.Name)
		}
		round.hasFailed.Store(err != nil)
		done(err)
	}()
	return round
}

// executePlan publishes the nominations before it evicts, so that they survive a restart at any point.
func (e *Executor) executePlan(ctx context.Context, beneficiary Beneficiary, plan *placement.Plan) error {
	uids := make([]types.UID, len(plan.Placements))
	err := forEachIndex(len(uids), func(i int) error {
		pod := plan.Placements[i].Need.Pod
		uids[i] = pod.UID
		return e.fleet.Writer.NewPodWriter(pod).Nominate(ctx, plan.Placements[i].Node)
	})
	if err != nil {
		e.fleet.SetEvicting(false, plan.Victims...)
		return fmt.Errorf("set nominatedNodeName: %w", err)
	}
	isNominated := func() bool { return e.fleet.Outlook(uids...) != inventory.Unmarked }
	preemption := &eviction{Executor: e, reason: Preemption, beneficiary: beneficiary, isStillNeeded: isNominated}
	if err := preemption.run(ctx, plan.Victims); err != nil {
		return err
	}
	schedulermetrics.PreemptionVictims.Observe(float64(len(plan.Victims)))
	e.reportViolations(ctx, beneficiary, plan)
	return nil
}

func (e *Executor) reportViolations(ctx context.Context, beneficiary Beneficiary, plan *placement.Plan) {
	if plan.Violations() == 0 {
		return
	}
	schedulermetrics.PreemptionPDBViolations.WithLabelValues(string(fwk.PodKeyType)).Add(float64(plan.Violations()))
	for _, budget := range plan.ViolatedBudgets {
		klog.FromContext(ctx).Info("A preemption violated a PodDisruptionBudget",
			"podDisruptionBudget", klog.KObj(budget), "beneficiary", beneficiary.Name)
		const note = "Preemption for %s evicted more pods than PodDisruptionBudget %s allows"
		recorder := e.handle.EventRecorder()
		recorder.Eventf(budget, beneficiary.Pod, v1.EventTypeWarning, "DisruptionBudgetViolated", "Preempting", note, beneficiary.Name, klog.KObj(budget))
		recorder.Eventf(beneficiary.Pod, budget, v1.EventTypeWarning, "DisruptionBudgetViolated", "Preempting", note, beneficiary.Name, klog.KObj(budget))
	}
}

// listResidents returns the pods on the plan's nodes that are not terminating.
func (e *Executor) listResidents(plan *placement.Plan) []inventory.Resident {
	var residents []inventory.Resident
	overlay, nodes := e.fleet.Overlay(inventory.AsIs), sets.New[string]()
	for _, placed := range plan.Placements {
		if !nodes.Has(placed.Node) {
			nodes.Insert(placed.Node)
			present, _ := overlay.Residents(placed.Node)
			residents = append(residents, present...)
		}
	}
	return residents
}

// CheckBackoff is for a beneficiary that does not fit although it has had a round of evictions; round may be nil.
// It returns until when the beneficiary may not evict again, and why, or an empty explanation if it may now.
// The first call that finds a round ineffective reports it.
func (e *Executor) CheckBackoff(ctx context.Context, round *Round) (retryAt time.Time, explanation string) {
	if round == nil {
		return time.Time{}, ""
	}
	if round.retryAt.IsZero() {
		if e.hasLostItsNodes(round) {
			return time.Time{}, ""
		}
		round.retryAt = time.Now().Add(round.backoff)
		cause := e.describeCause(round)
		round.explanation = fmt.Sprintf("%d pod(s) were evicted for it, but %s; no more are evicted for it before %s",
			len(round.plan.Victims), cause, round.retryAt.UTC().Format(time.RFC3339))
		klog.FromContext(ctx).Info("A preemption was ineffective", "beneficiary", round.beneficiary.Name, "cause", cause, "backoff", round.backoff)
		e.handle.EventRecorder().Eventf(round.beneficiary.Pod, nil, v1.EventTypeWarning, "PreemptionIneffective", "Preempting",
			"%s is still pending: %s", round.beneficiary.Name, round.explanation)
	}
	if time.Now().After(round.retryAt) {
		return time.Time{}, ""
	}
	return round.retryAt, round.explanation
}

// hasLostItsNodes tells whether the round failed for a cause that another round would not meet again:
// an eviction failed, a victim does not terminate, or a node could not take its pod even if it were empty.
func (e *Executor) hasLostItsNodes(round *Round) bool {
	isOverdue := func(victim inventory.Resident) bool { return e.fleet.IsTerminationOverdue(victim.Pod.UID) }
	if round.hasFailed.Load() || slices.ContainsFunc(round.plan.Victims, isOverdue) {
		return true
	}
	empty := e.fleet.Overlay(placement.Draining)
	return slices.ContainsFunc(round.plan.Placements, func(placed *inventory.Placement) bool {
		// An allocation that no pod uses yet, such as another scheduler's, is no change of the node.
		fit := empty.Fit(placed.Need, placed.Node, nil)
		return !fit.Eligible || !fit.HasRoom
	})
}

func (e *Executor) describeCause(round *Round) string {
	for _, resident := range e.listResidents(round.plan) {
		if !round.knownPods.Has(resident.Pod.UID) {
			return fmt.Sprintf("pod %s took the freed capacity on node %s", klog.KObj(resident.Pod), resident.Node)
		}
	}
	return "it could not use the freed capacity"
}
