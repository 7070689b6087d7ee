package gang

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/disruption"
	"gpusched.io/gpusched/pkg/inventory"
)

const (
	// maxReplacementTimeout caps scheduleTimeoutSeconds as the time for which a lost member's capacity is nominated.
	maxReplacementTimeout = 10 * time.Minute
	// dueReplacementTimeout is that time while the controller lacks a pod. A Job's backoff lasts up to ten minutes.
	dueReplacementTimeout = 11 * time.Minute
	// rolloutDelay is how long a controller that was scaled down may take to be followed by a pod of the next template.
	rolloutDelay = 2 * time.Second
	// controllerCheckInterval is how often the controllers of lost members are read.
	controllerCheckInterval = 2 * time.Second
)

// replacementDemand says whether a lost member's controller will create another pod.
type replacementDemand uint8

const (
	demandUnknown replacementDemand = iota
	demandDue
	demandNone
)

// lostMember is a member that a started gang has lost. Its capacity is nominated for its replacement.
type lostMember struct {
	pod       *v1.Pod
	placement *inventory.Placement
	// lostAt is when the pod began to terminate. removedAt is when it left its node, and zero until then.
	lostAt, removedAt time.Time
	demand            replacementDemand
	// checkedAt is when demand was last read, or zero.
	checkedAt time.Time
	// replacement is the member that is planned in its stead, or empty.
	replacement types.UID
	// isPlanning is true while a plan that may use the capacity is computed.
	isPlanning bool
	// isNominated says that the inventory has the placement.
	isNominated bool
}

// recordLostMember is called for a member that is terminating or gone, before it is deleted from its gang.
func (d *Directory) recordLostMember(g *gang, pod *v1.Pod) {
	_, isEvicted := disruption.GetEvictingScheduler(pod)
	// An offline fleet never counts as synced.
	if !g.isStarted || g.spec == nil || g.members[pod.UID].standing != bound || pod.Spec.NodeName == "" ||
		isEvicted || !d.isOwnPod(pod) || !d.fleet.Synced() {
		return
	}
	placement, err := d.fleet.CopyPlacement(pod, pod.UID+"/replacement")
	if err != nil {
		klog.Background().Error(err, "Cannot keep the capacity of a lost gang member", "pod", klog.KObj(pod))
		return
	}
	g.lostMembers[pod.UID] = &lostMember{pod: pod, placement: placement, lostAt: time.Now()}
}

// nominateLostMember is called just before the inventory frees the pod's capacity. Nominating it any earlier would
// count it twice.
func (d *Directory) nominateLostMember(g *gang, pod *v1.Pod) {
	if lost := g.lostMembers[pod.UID]; lost != nil && lost.removedAt.IsZero() {
		lost.removedAt, lost.pod = time.Now(), pod
		d.changed(g)
	}
}

func (g *gang) getReplacementTimeout() time.Duration {
	return min(g.spec.timeout, maxReplacementTimeout)
}

func (g *gang) isExpired(lost *lostMember) bool {
	if !g.isStarted || g.spec == nil {
		return true
	}
	timeout := g.getReplacementTimeout()
	switch {
	case lost.removedAt.IsZero():
		return false
	case lost.demand == demandDue:
		timeout = max(timeout, dueReplacementTimeout)
	case lost.demand == demandNone && g.tally[pending]+g.tally[forming]+g.tally[binding] == 0:
		timeout = min(timeout, rolloutDelay)
	}
	return time.Since(lost.removedAt) > timeout
}

// updateLostMembers deletes the expired entries, and nominates the capacity of those that no member is about to use.
func (d *Directory) updateLostMembers(g *gang) {
	for _, lost := range g.lostMembers {
		if g.isExpired(lost) {
			d.deleteLostMember(g, lost)
			continue
		}
		if m := g.members[lost.replacement]; m == nil || m.reservedNode == "" && !g.round.isPlacing(m.pod) {
			lost.replacement = ""
		}
		d.setNominated(g, lost, !lost.removedAt.IsZero() && lost.replacement == "" && !lost.isPlanning)
	}
}

func (d *Directory) setNominated(g *gang, lost *lostMember, isNominated bool) {
	if lost.isNominated == isNominated {
		return
	}
	lost.isNominated = isNominated
	if isNominated {
		d.fleet.Earmark("a replacement for pod "+klog.KObj(lost.pod).String()+" of "+g.key.String(), lost.placement)
	} else if !d.fleet.DeleteNominations(lost.placement.Need.Pod.UID) {
		// A pod of higher priority has taken the capacity.
		delete(g.lostMembers, lost.pod.UID)
	}
}

func (d *Directory) deleteLostMember(g *gang, lost *lostMember) {
	d.setNominated(g, lost, false)
	delete(g.lostMembers, lost.pod.UID)
}

// canReplace tells whether a pod may have a lost member's capacity. A worker must not take that of the gang's head.
func (lost *lostMember) canReplace(pod *v1.Pod) bool {
	return lost.demand == demandNone || getRevision(pod).workload == getRevision(lost.pod).workload
}

// findLostMember returns the entry that a pod on a node replaces, or nil.
func (g *gang) findLostMember(pod *v1.Pod, node string) *lostMember {
	var found *lostMember
	for _, lost := range g.lostMembers {
		switch {
		case lost.replacement == pod.UID:
			return lost
		case lost.replacement != "" || !lost.canReplace(pod):
		case found == nil || found.placement.Node != node && (lost.placement.Node == node || lost.lostAt.Before(found.lostAt)):
			found = lost
		}
	}
	return found
}

// deleteReplacedMember is called when a member is bound.
func (d *Directory) deleteReplacedMember(g *gang, pod *v1.Pod, node string) {
	if lost := g.findLostMember(pod, node); lost != nil {
		d.deleteLostMember(g, lost)
	}
}

// assignLostMembers records which lost member each pod of a plan replaces, those on the same node first.
func (g *gang) assignLostMembers(placements []*inventory.Placement) {
	for _, requiresSameNode := range []bool{true, false} {
		for _, placed := range placements {
			lost := g.findLostMember(placed.Need.Pod, placed.Node)
			if lost != nil && (!requiresSameNode || lost.placement.Node == placed.Node) {
				lost.replacement = placed.Need.Pod.UID
			}
		}
	}
}

// openLostCapacity makes the capacity that the pods may replace look free, until it is called with no pods.
// It is for the scheduling goroutine, so that no other pod is placed meanwhile.
func (d *Directory) openLostCapacity(g *gang, pods []*v1.Pod) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	var exemption inventory.HoldExemption
	for _, lost := range g.lostMembers {
		lost.isPlanning = slices.ContainsFunc(pods, lost.canReplace)
		if lost.isPlanning {
			exemption.Nodes = append(exemption.Nodes, lost.placement.Node)
		}
	}
	if len(exemption.Nodes) > 0 {
		exemption.Pods = sets.New[types.UID]()
		for _, pod := range pods {
			exemption.Pods.Insert(pod.UID)
		}
	}
	d.fleet.SetHoldExemption(exemption)
	d.updateLostMembers(g)
}

// findUsableLostMember returns a recently lost member on whose node one of the pods fits in the overlay, or nil.
func (d *Directory) findUsableLostMember(g *gang, overlay *inventory.Overlay, needs []*inventory.Need) *v1.Pod {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for _, lost := range g.lostMembers {
		if lost.replacement != "" || lost.removedAt.IsZero() && time.Since(lost.lostAt) > maxReplacementTimeout {
			continue
		}
		index := slices.IndexFunc(needs, func(need *inventory.Need) bool { return lost.canReplace(need.Pod) })
		if index >= 0 && overlay.Fit(needs[index], lost.placement.Node, nil).Usable() {
			return lost.pod
		}
	}
	return nil
}

// listUncheckedLostMembers returns the pods of the entries whose demand is due to be read.
func (g *gang) listUncheckedLostMembers() []*v1.Pod {
	var pods []*v1.Pod
	for _, lost := range g.lostMembers {
		if lost.replacement == "" && time.Since(lost.checkedAt) > controllerCheckInterval {
			pods = append(pods, lost.pod)
		}
	}
	return pods
}

// checkLostMembers reads whether the pods will be replaced, so that capacity is not kept for nothing.
// It tells whether a pending member can use more of that capacity now.
func (d *Directory) checkLostMembers(ctx context.Context, g *gang, pods []*v1.Pod) (hasChanged bool, err error) {
	controllers := controllerCache{client: d.client}
	for _, pod := range pods {
		hasSucceeded, err := d.hasSucceeded(ctx, pod)
		if err != nil {
			return hasChanged, err
		}
		controller, err := controllers.get(ctx, pod)
		if err != nil {
			return hasChanged, err
		}
		hasChanged = d.setDemand(g, pod, controller, hasSucceeded) || hasChanged
	}
	return hasChanged, nil
}

// hasSucceeded reads the pod, because the watch omits finished pods and reports their last unfinished state.
func (d *Directory) hasSucceeded(ctx context.Context, pod *v1.Pod) (bool, error) {
	if pod.DeletionTimestamp != nil {
		return false, nil
	}
	live, err := d.client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && live.UID == pod.UID && live.Status.Phase == v1.PodSucceeded && live.DeletionTimestamp == nil, err
}

// setDemand tells whether members of other controllers may now replace the lost pod. controller may be nil.
func (d *Directory) setDemand(g *gang, pod *v1.Pod, controller *controllerState, hasSucceeded bool) bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	lost := g.lostMembers[pod.UID]
	if lost == nil {
		return false
	}
	if hasSucceeded {
		d.deleteLostMember(g, lost)
		return false
	}
	previous := lost.demand
	lost.checkedAt, lost.demand = time.Now(), demandUnknown
	if controller != nil {
		lost.demand = demandNone
		if controller.desiredPods > g.countMembersOf(controller.uid) {
			lost.demand = demandDue
		}
	}
	return lost.demand == demandNone && previous != demandNone && g.tally[pending] > 0
}

func (g *gang) countMembersOf(controller types.UID) int {
	count := 0
	for _, m := range g.members {
		if controllerOf(m.pod) == controller {
			count++
		}
	}
	return count
}
