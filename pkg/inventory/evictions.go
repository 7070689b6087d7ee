package inventory

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/claims"
)

// SetEvicting records whether the eviction of the pods is under way. Such pods count as terminating before the
// watch shows it, so that the next plan neither selects them again nor counts them towards their gang's minimum.
func (inv *Inventory) SetEvicting(isEvicting bool, victims ...Resident) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	for _, victim := range victims {
		t := inv.pods[victim.Pod.UID]
		if t == nil {
			continue
		}
		t.isEvicting = isEvicting
		if isEvicting {
			inv.noteDeparture(t.pod.UID, t.node.name, claimsUsedBy(t.pod)...)
		}
	}
}

// IsEvicting tells whether a pod is still bound or reserved, and its eviction is under way.
func (inv *Inventory) IsEvicting(uid types.UID) bool {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	t := inv.pods[uid]
	return t != nil && t.isEvicting
}

// IsTerminationOverdue tells whether a pod still holds resources more than terminationSlack after its grace period.
func (inv *Inventory) IsTerminationOverdue(uid types.UID) bool {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	t := inv.pods[uid]
	return t != nil && t.isTerminating() && !t.terminatesOnTime()
}

func (t *tenant) isTerminating() bool { return t.isEvicting || t.pod.DeletionTimestamp != nil }

func (t *tenant) terminatesOnTime() bool {
	if deadline := t.pod.DeletionTimestamp; deadline != nil {
		return time.Since(deadline.Time) < terminationSlack
	}
	return t.isEvicting
}

// CopyPlacement returns the node, the resources and the devices that a bound pod holds, as the placement of a pod
// with the given uid. It omits claims that other pods use too, since those stay allocated.
func (inv *Inventory) CopyPlacement(pod *v1.Pod, uid types.UID) (*Placement, error) {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	placeholder := new(*pod)
	placeholder.UID = uid
	need, err := inv.needWith(placeholder, nil)
	if err != nil {
		return nil, err
	}
	requests := need.Resources.withoutClaimed(pod.Status.ExtendedResourceClaimStatus)
	placement := &Placement{Need: need, Node: pod.Spec.NodeName, requests: requests, overrides: Nobody}
	isOtherUser := func(user resourceapi.ResourceClaimConsumerReference) bool { return user.UID != pod.UID }
	for _, key := range claimsUsedBy(pod) {
		claim := inv.claim(key)
		if claim != nil && claim.Status.Allocation != nil && !slices.ContainsFunc(claim.Status.ReservedFor, isOtherUser) {
			// A pool identifies an allocation by its pointer.
			placement.grants = append(placement.grants, claims.Grant{Claim: claim, Allocation: new(*claim.Status.Allocation)})
		}
	}
	return placement, nil
}
