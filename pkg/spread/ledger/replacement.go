package ledger

import (
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"gpusched.io/gpusched/pkg/spread"
)

const (
	// replacementDelay is how long a pod must have been unschedulable, and the least time between two rounds.
	replacementDelay = 5 * time.Second
	// replacementRetryInterval is the time between two rounds if the first has led to no bound pod.
	replacementRetryInterval = 5 * time.Minute
	// maxReplacementChecks bounds the work of one call of PlanReplacements.
	maxReplacementChecks = 64
)

// replacementRound is the latest replacement of pods of one controller.
type replacementRound struct {
	at time.Time
	// hasProgressed says that one of the controller's pods was bound since, or that its policy has changed.
	hasProgressed bool
}

// Replacement is an unbound pod that cannot run, although a new pod of its controller could.
type Replacement struct {
	Pod *v1.Pod
	// Target names the new pod's target. It is empty if the pod is under no policy any more.
	Target string
}

// candidate is a pod that may need replacing. variants is nil if it is under no policy.
type candidate struct {
	pod, original *v1.Pod
	variants      *variants
}

// candidateKind is equal for pods whose checks come out the same.
type candidateKind struct {
	controller types.UID
	// name is set for a StatefulSet's pod, whose volumes and ordinal are its own.
	pin, name string
}

func getCandidateKind(pod *v1.Pod) candidateKind {
	kind := candidateKind{controller: getControllerUID(pod), pin: pod.Annotations[spread.TargetAnnotation]}
	if pod.Labels[appsv1.StatefulSetPodNameLabel] != "" {
		kind.name = pod.Name
	}
	return kind
}

func (l *Ledger) noteProgress(pod *v1.Pod) {
	if round, found := l.replacementRounds[getControllerUID(pod)]; found {
		l.replacementRounds[getControllerUID(pod)] = replacementRound{at: round.at, hasProgressed: true}
	}
}

// PlanReplacements returns pods to delete, no more than the feasible targets have room for.
// The caller must make each pod's resourceVersion a precondition, so that it never deletes a bound pod.
func (a *Admitter) PlanReplacements(ctx context.Context, now time.Time) (replacements []Replacement) {
	// The bookings stand for the new pods until every candidate has been checked.
	var bookings []*member
	checkCount := 0
	for _, pods := range a.listCandidates(now) {
		for _, pod := range pods {
			if checkCount++; checkCount > maxReplacementChecks {
				break
			}
			booking, isFeasible := a.checkCandidate(ctx, pod, now)
			if !isFeasible {
				break
			}
			_, target, _ := spread.PinOf(booking.pod)
			replacements, bookings = append(replacements, Replacement{pod, target}), append(bookings, booking)
		}
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	for i, booking := range bookings {
		a.drop(booking)
		a.setReplaced(replacements[i].Pod, false)
	}
	return replacements
}

// RecordReplacement is called for each pod that was deleted. It keeps a wrong prediction from causing a loop.
func (l *Ledger) RecordReplacement(pod *v1.Pod, now time.Time) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.replacementRounds[getControllerUID(pod)] = replacementRound{at: now}
}

func (l *Ledger) listCandidates(now time.Time) map[candidateKind][]*v1.Pod {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	candidates := map[candidateKind][]*v1.Pod{}
	for m := range l.unbound {
		pod, controllerUID := m.pod, getControllerUID(m.pod)
		_, isRestricted := pod.Annotations[spread.RevertAnnotation]
		// A pod that escaped the webhook cannot use the targets with overriders.
		lacksPin := m.revision != nil && m.policies[0].Overrides() && pod.Annotations[spread.TargetAnnotation] == ""
		round, hasRound := l.replacementRounds[controllerUID]
		since := getUnschedulableSince(pod)
		if (isRestricted || lacksPin) && l.controllers[controllerUID].replicaCount > 0 &&
			(!hasRound || round.hasProgressed && now.Sub(round.at) > replacementDelay) &&
			!since.IsZero() && now.Sub(since) > replacementDelay && pod.Status.NominatedNodeName == "" {
			candidates[getCandidateKind(pod)] = append(candidates[getCandidateKind(pod)], pod)
		}
	}
	return candidates
}

// getUnschedulableSince returns zero unless the pod's status says that it is unschedulable.
func getUnschedulableSince(pod *v1.Pod) time.Time {
	if _, c := podutil.GetPodCondition(&pod.Status, v1.PodScheduled); c != nil && c.Reason == v1.PodReasonUnschedulable {
		return c.LastTransitionTime.Time
	}
	return time.Time{}
}

// checkCandidate returns a booking for the pod's replacement, if that would be feasible and the pod is not.
func (a *Admitter) checkCandidate(ctx context.Context, pod *v1.Pod, now time.Time) (booking *member, isFeasible bool) {
	c := candidate{pod: pod}
	var err error
	if c.original, err = spread.Revert(pod); err == nil {
		if p := a.PolicyOf(c.original); p != nil {
			c.variants, err = a.prepareVariants(ctx, p, c.original, nil)
		}
	}
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot predict a pod's replacement", "pod", klog.KObj(pod), "err", err)
		return nil, false
	}
	a.WithFilter(ctx, func(filter NodeFilter) { booking = a.bookReplacement(ctx, c, filter, now) })
	return booking, booking != nil
}

func (l *Ledger) bookReplacement(ctx context.Context, c candidate, filter NodeFilter, now time.Time) *member {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	m, p := l.members[c.pod.Namespace][c.pod.UID], l.governing(c.original)
	if filter == nil || !l.unbound.Has(m) || (p == nil) != (c.variants == nil) ||
		p != nil && p.Policy != c.variants.policy || l.canRunUnchanged(ctx, c.pod, filter) {
		return nil
	}
	l.setReplaced(c.pod, true)
	replacement, chosen := c.original, choice{}
	if p == nil {
		chosen.node = l.findNodeInFleet(ctx, c.original, filter)
	} else if chosen = l.choose(ctx, p, c.variants, filter, spread.NoTarget); chosen.node != "" {
		replacement = c.variants.getPod(chosen.target).DeepCopy()
		p.Pin(replacement, p.targets.Names[chosen.target])
	}
	if chosen.node == "" {
		l.setReplaced(c.pod, false)
		return nil
	}
	return l.addBooking(replacement, string(c.pod.UID), chosen, 1, now)
}

// setReplaced takes a pod out of the counts while a booking stands for its replacement.
func (l *Ledger) setReplaced(pod *v1.Pod, isReplaced bool) {
	if m := l.members[pod.Namespace][pod.UID]; m != nil {
		l.update(m, func() { m.isReplaced = isReplaced })
	}
}

// canRunUnchanged is also true for a pod that only waits for another target's replica, which is replaced first.
func (l *Ledger) canRunUnchanged(ctx context.Context, pod *v1.Pod, filter NodeFilter) bool {
	p, need := l.governing(pod), l.buildNeed(pod)
	if p == nil || need == nil {
		return l.findNodeInFleet(ctx, pod, filter) != ""
	}
	t := l.turn(p, need)
	listBest := func(limit int) (nodes []string) {
		for target := range t.Targets.Names {
			if t.Permits(target) {
				nodes = append(nodes, l.inventory.BestIn(t.Targets, target, need, limit)...)
			}
		}
		return nodes
	}
	return t.isHeldBack || l.findNode(ctx, need, filter, 1, listBest) != ""
}

func (l *Ledger) findNodeInFleet(ctx context.Context, pod *v1.Pod, filter NodeFilter) string {
	need := l.buildNeed(pod)
	if need == nil {
		return ""
	}
	return l.findNode(ctx, need, filter, 1, func(limit int) []string { return l.inventory.Best(need, limit) })
}
