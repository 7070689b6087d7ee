package audit

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"
)

func (t *timeline) checkPreemption(e *eviction) error {
	preemptors := t.listPreemptors(e)
	if len(preemptors) == 0 {
		return errors.New("the beneficiary was not pending")
	}
	for _, preemptor := range listPods(preemptors) {
		priority, victimPriority := corehelpers.PodPriority(preemptor), corehelpers.PodPriority(e.victim.pod)
		if priority <= victimPriority {
			return fmt.Errorf("the beneficiary has priority %d, and the victim %d", priority, victimPriority)
		}
		if ptr.Deref(preemptor.Spec.PreemptionPolicy, v1.PreemptLowerPriority) == v1.PreemptNever {
			return errors.New("the beneficiary has preemptionPolicy Never")
		}
	}
	return errors.Join(t.checkPreemptorsFit(e, preemptors), t.checkGangRemainder(e))
}

// listPreemptors returns the beneficiary's pods that the scheduler may have seen as pending, oldest first.
func (t *timeline) listPreemptors(e *eviction) []*podRecord {
	var records []*podRecord
	if e.beneficiaryKind == "gang" {
		records = t.getGang(e.beneficiaryKey).members
	} else {
		for _, record := range t.pods {
			if key(record.pod) == e.beneficiaryKey {
				records = append(records, record)
			}
		}
	}
	return filter(records, func(r *podRecord) bool {
		isKnown := func(write Timestamp) bool { return write.isSet() && !t.isRecent(write, e.Time) }
		return t.isOwnPod(r) && r.created.Revision < e.Revision && !isKnown(r.bound) && !isKnown(r.ended)
	})
}

// checkPreemptorsFit checks a necessary condition for "the beneficiary then fits". An outage can end a
// round of evictions early, so it removes every pod of lower priority, not only the actual victims.
func (t *timeline) checkPreemptorsFit(e *eviction, preemptors []*podRecord) error {
	state := t.buildStateAfterPreemption(e, preemptors[0])
	var pods []*v1.Pod
	for _, pod := range listPods(preemptors) {
		// A pod that was deleted before its claims were generated cannot have been a preemptor.
		if _, err := state.listClaims(pod); err == nil {
			pending := *pod
			pending.Status.ExtendedResourceClaimStatus = nil
			pods = append(pods, &pending)
		}
	}
	requiredCount := 1
	if gang := preemptors[0].gang; e.beneficiaryKind == "gang" && gang.group != nil {
		// Any earlier Binding may have started the gang, or may count towards minMember.
		if !slices.ContainsFunc(gang.members, func(r *podRecord) bool {
			return r.bound.isSet() && r.bound.Revision < e.Revision
		}) {
			requiredCount = gang.group.Spec.MinMember
		}
	}
	victims := []*podRecord{e.victim}
	if e.victim.gang != nil {
		victims = e.victim.gang.members
	}
	// During a start, the victims include members that are only reserved. No API object need show their nodes.
	isStarting := false
	if gang := e.victim.gang; gang != nil && gang.group != nil {
		isStarting = gang.group.Spec.MinMember > len(filter(victims, func(r *podRecord) bool {
			return r.bound.isSet() && r.bound.Revision < e.Revision
		}))
	}
	victimNodes := filter(state.Nodes, func(node *v1.Node) bool {
		return isStarting || slices.ContainsFunc(victims, func(r *podRecord) bool { return r.pod.Spec.NodeName == node.Name })
	})
	fitCount, err := state.countFittingPods(pods, state.Nodes)
	victimNodeFitCount, victimNodeErr := state.countFittingPods(pods, victimNodes)
	switch {
	case err != nil || victimNodeErr != nil:
		return errors.Join(err, victimNodeErr)
	case fitCount < requiredCount:
		return fmt.Errorf("without any pod of lower priority, %d of the beneficiary's %d pods fit", fitCount, requiredCount)
	case victimNodeFitCount == 0:
		return errors.New("the beneficiary does not fit on any node of the victim or its gang")
	}
	return nil
}

// buildStateAfterPreemption returns a state with at least the capacity that the scheduler can have planned
// with. It keeps only pods that were bound before the preemptor was created: the pod watch is ordered, so
// the scheduler has seen those.
func (t *timeline) buildStateAfterPreemption(e *eviction, preemptor *podRecord) State {
	state := State{Classes: t.undeleted.Classes, Slices: t.undeleted.Slices}
	for _, node := range t.undeleted.Nodes {
		schedulable := *node
		schedulable.Spec.Unschedulable = false
		state.Nodes = append(state.Nodes, &schedulable)
	}
	state.Pods = filter(e.state.Pods, func(pod *v1.Pod) bool {
		return isActive(pod) && t.pods[pod.UID].bound.Revision < preemptor.created.Revision &&
			corehelpers.PodPriority(pod) >= corehelpers.PodPriority(preemptor.pod)
	})
	pods, claims, allocated := byKey(state.Pods), byKey(e.state.Claims), sets.New[string]()
	for claimKey, claim := range claims {
		for _, consumer := range claim.Status.ReservedFor {
			if consumingPod(claim, consumer, pods) != nil {
				allocated.Insert(claimKey)
			}
		}
	}
	for _, claim := range t.undeleted.Claims {
		copied := *claim
		if copied.Status.Allocation = nil; allocated.Has(key(claim)) {
			copied.Status = claims[key(claim)].Status
		}
		state.Claims = append(state.Claims, &copied)
	}
	return state
}

// checkGangRemainder checks that a preemption leaves the victim's gang at least minMember members, or none.
func (t *timeline) checkGangRemainder(e *eviction) error {
	gang, deadline := e.victim.gang, e.Time.Add(maxWatchLag)
	if gang == nil || t.HasOutage(e.Time, deadline) {
		return nil
	}
	group := byKey(e.state.PodGroups)[keyOf(e.victim.pod.Namespace, e.victim.pod.Labels[PodGroupLabel])]
	// counted is an upper bound of the members that the scheduler can have expected to remain.
	counted := filter(gang.members, func(r *podRecord) bool {
		isVictim := r.eviction != nil && r.eviction.beneficiaryKey == e.beneficiaryKey && r.ended.Time.Before(deadline)
		return !isVictim && r.bound.isSet() && r.created.Revision < e.Revision && r.bound.Time.Before(deadline) &&
			(!r.ended.isSet() || r.succeeded || t.isRecent(r.ended, e.Time))
	})
	remaining := filter(counted, func(r *podRecord) bool {
		return t.isOwnPod(r) && r.bound.Revision < e.Revision && (!r.ended.isSet() || r.ended.Time.After(deadline))
	})
	if group != nil && len(remaining) > 0 && len(counted) < group.Spec.MinMember {
		return fmt.Errorf("it leaves gang %s with %v, and minMember is %d",
			key(group), listKeys(listPods(remaining)), group.Spec.MinMember)
	}
	return nil
}

func isActive(pod *v1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && !finished(pod)
}
