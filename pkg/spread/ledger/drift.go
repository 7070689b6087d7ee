package ledger

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/spread"
)

const (
	// measurementInterval is how often the targets are measured for a revision that is off its ratio.
	measurementInterval    = 5 * time.Second
	maxMeasurementsPerTick = 8
)

// The reasons for drift, the most specific first.
const (
	RejectedCreations = "RejectedCreations"
	OtherScheduler    = "OtherScheduler"
	TargetEmpty       = "TargetEmpty"
	TargetCordoned    = "TargetCordoned"
	TargetFull        = "TargetFull"
	PodsPending       = "PodsPending"
	PodsNotMoved      = "PodsNotMoved"
)

// shortfallCauses gives, in that order, what each reason says of a target.
var shortfallCauses = []struct{ reason, text string }{
	{TargetEmpty, "has no node"},
	{TargetCordoned, "has only nodes that are cordoned or not ready"},
	{TargetFull, "has no room for one"},
	{PodsPending, "has room, but pods are pending"},
	{PodsNotMoved, "has room, but running pods are never moved; delete the surplus pods or roll the workload"},
}

// Drift says why a policy's pods are not divided as it says.
type Drift struct {
	Reason, Message string
	// ReplicaCount is how many replicas are missing from their targets. It is at least 1 if there is a Reason.
	ReplicaCount int
}

// shortfall is a target on which a revision has fewer bound replicas than its share.
type shortfall struct {
	revision             *revision
	target, missingCount int
}

func (l *Ledger) findDrift(p *policy) Drift {
	missingCount := 0
	for _, s := range p.shortfalls {
		missingCount += s.missingCount
	}
	if message := l.describeRejections(p, missingCount > 0); message != "" {
		return Drift{RejectedCreations, message, max(missingCount, 1)}
	}
	// A broad selector also matches a namespace's ordinary pods, which are not meant for this scheduler.
	foreignCount := p.foreignDeviceCount
	if len(p.workloads) == 0 && len(p.Spec.Selector.MatchLabels)+len(p.Spec.Selector.MatchExpressions) > 0 {
		foreignCount = p.foreignCount
	}
	if foreignCount > 0 {
		message := fmt.Sprintf("%d selected pod(s) do not set spec.schedulerName to %s, so the policy does not apply to them.",
			foreignCount, slices.Min(l.schedulers.UnsortedList()))
		return Drift{OtherScheduler, message, missingCount + foreignCount}
	}
	if missingCount == 0 {
		return Drift{}
	}
	worst := slices.MinFunc(p.shortfalls, func(a, b shortfall) int {
		return cmp.Or(cmp.Compare(l.findCause(a), l.findCause(b)), cmp.Compare(a.target, b.target))
	})
	cause := shortfallCauses[l.findCause(worst)]
	message := fmt.Sprintf("%d replica(s) are missing over all targets. The main cause: target %s %s.",
		missingCount, p.targets.Names[worst.target], cause.text)
	return Drift{cause.reason, message, missingCount}
}

// findCause returns an index of shortfallCauses.
func (l *Ledger) findCause(s shortfall) int {
	r, targets := s.revision, s.revision.policy.targets
	heldCount := int64(0)
	for _, share := range r.shares {
		heldCount += share.Held
	}
	hasPendingPods := len(r.unplaced) > 0 || heldCount < int64(r.replicaCount)
	return slices.Index([]bool{
		targets.Size(s.target) == 0, l.inventory.IsCordoned(targets, s.target), r.isFull[s.target], hasPendingPods, true,
	}, true)
}

// describeRejections returns an empty string unless rejected creations keep a workload from its size or ratio.
func (l *Ledger) describeRejections(p *policy, isOffRatio bool) string {
	byName := func(a, b spread.Workload) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	}
	for _, workload := range slices.SortedFunc(maps.Keys(p.rejections), byName) {
		rejected := p.rejections[workload]
		c, isKnown := l.controllers[getControllerUID(rejected.pod)]
		isIncomplete := rejected.message != "" && !spread.IsReplaceable(rejected.pod)
		if isKnown {
			listedCount, _ := p.revisionOf(rejected.pod).countListedReplicas()
			isIncomplete = listedCount < c.replicaCount
		}
		if !isIncomplete && (!isOffRatio || rejected.target == spread.NoTarget) {
			continue
		}
		subject := "Pods"
		if workload.Name != "" {
			subject += " of " + workload.Kind + " " + workload.Name
		}
		if rejected.target != spread.NoTarget {
			subject += " for target " + p.Targets[rejected.target].Name
		}
		return subject + " could not be created: " + cmp.Or(rejected.message, c.creationFailure, "see the controller's events")
	}
	return ""
}

// measureRevisions weighs the targets for revisions whose pods take no turns, as after a restart.
func (l *Ledger) measureRevisions(now time.Time) {
	var due []*revision
	for _, policies := range l.policies {
		for _, p := range policies {
			for r := range p.revisions() {
				if r.measuredAt.IsZero() && !r.weighed || r.hasShortfall && now.Sub(r.measuredAt) > measurementInterval {
					due = append(due, r)
				}
			}
		}
	}
	slices.SortFunc(due, func(a, b *revision) int { return a.measuredAt.Compare(b.measuredAt) })
	for _, r := range due[:min(len(due), maxMeasurementsPerTick)] {
		r.measuredAt = now
		l.measureRevision(r)
	}
}

func (l *Ledger) measureRevision(r *revision) {
	p, pod := r.policy, r.findTypicalPod()
	if pod == nil {
		return
	}
	original, err := spread.Revert(pod)
	if err != nil {
		return
	}
	v, err := l.buildVariants(context.Background(), p.Policy, original, Owner{})
	if err != nil {
		return // The next creation reports it.
	}
	for target, o := range l.listOffers(p, v) {
		// Dynamic weights change only with a placement, so that deletion costs do not follow every other workload.
		if r.isFull[target] = o.vacancy.Copies == 0; o.need != nil && !p.WeighsRoom() {
			r.weigh(target, o.vacancy, v.getPod(target))
		}
	}
}

// findTypicalPod returns a pod that shows what a new one would request, or nil.
func (r *revision) findTypicalPod() *v1.Pod {
	namesClaim := func(claim v1.PodResourceClaim) bool { return claim.ResourceClaimName != nil }
	for m := range r.members {
		_, _, isPinned := spread.PinOf(m.pod)
		_, isRevertible := m.pod.Annotations[spread.RevertAnnotation]
		if m.active() && (isRevertible || !isPinned) && !slices.ContainsFunc(m.pod.Spec.ResourceClaims, namesClaim) {
			return m.pod
		}
	}
	return nil
}

func (l *Ledger) setForeignPod(pod *v1.Pod) {
	l.deleteForeignPod(pod)
	if l.foreignPods[pod.Namespace] == nil {
		l.foreignPods[pod.Namespace] = map[types.UID]*v1.Pod{}
	}
	l.foreignPods[pod.Namespace][pod.UID] = pod
	for _, p := range l.policies[pod.Namespace] {
		p.countForeignPod(pod, +1)
	}
}

func (l *Ledger) deleteForeignPod(pod *v1.Pod) {
	pods := l.foreignPods[pod.Namespace]
	if pod = pods[pod.UID]; pod == nil {
		return
	}
	for _, p := range l.policies[pod.Namespace] {
		p.countForeignPod(pod, -1)
	}
	if delete(pods, pod.UID); len(pods) == 0 {
		delete(l.foreignPods, pod.Namespace)
	}
}

func (p *policy) countForeignPod(pod *v1.Pod, sign int) {
	if !p.Selects(pod) {
		return
	}
	p.foreignCount += sign
	if len(pod.Spec.ResourceClaims) > 0 || len(inventory.Requests(pod).Extended) > 0 {
		p.foreignDeviceCount += sign
	}
}
