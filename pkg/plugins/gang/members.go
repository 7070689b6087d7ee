package gang

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"gpusched.io/gpusched/pkg/disruption"
)

// SetPod implements live.PodObserver.
func (d *Directory) SetPod(pod *v1.Pod) {
	if podutil.IsPodTerminal(pod) {
		d.RemovePod(pod)
		return
	}
	k, named := d.gangOf(pod)
	d.mutex.Lock()
	defer d.mutex.Unlock()
	g, isTerminating := d.byPod[pod.UID], pod.DeletionTimestamp != nil
	isLeaving := g != nil && (!named || g.key != k)
	if isLeaving || named && isTerminating {
		d.recordIfNeverBound(pod)
	}
	switch {
	case g == nil && named && isTerminating && d.gangs[k] != nil:
		// The initial list can deliver this pod after the members whose annotations name it.
		d.updateStarted(d.gangs[k])
	case g != nil && isTerminating:
		d.recordLostMember(g, pod)
		d.deleteMember(g, pod)
	case isLeaving:
		d.deleteMember(g, pod)
	}
	if named && !isTerminating {
		d.setMember(d.gangNamed(k), pod)
	}
}

// RemovePod implements live.PodObserver.
func (d *Directory) RemovePod(pod *v1.Pod) {
	k, named := d.gangOf(pod)
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if g := d.byPod[pod.UID]; g != nil {
		// Without a deletionTimestamp, pod may be an old state that a relist delivers, and may have been bound since.
		if pod.DeletionTimestamp != nil {
			d.recordIfNeverBound(pod)
		}
		d.recordLostMember(g, pod)
		d.deleteMember(g, pod)
	}
	if g := d.gangs[k]; named && g != nil {
		d.nominateLostMember(g, pod)
	}
}

func (d *Directory) setMember(g *gang, pod *v1.Pod) {
	m := g.members[pod.UID]
	isNew := m == nil
	if isNew {
		m = &member{pod: pod}
		g.members[pod.UID], d.byPod[pod.UID] = m, g
		g.tally[m.standing]++
	}
	hasChanged := isNew || m.pod.Generation != pod.Generation
	m.pod = pod
	if d.setRevision(g, m, getRevision(pod)) {
		hasChanged = true
	}
	if pod.Spec.NodeName != "" {
		startsWith := types.UID(pod.Annotations[StartAnnotation])
		hasChanged = hasChanged || startsWith != m.startsWith
		d.setBound(g, m, pod.Spec.NodeName, startsWith)
	}
	if d.updateStanding(g, m) || hasChanged {
		d.changed(g)
	}
}

// setBound records a binding. The caller updates the member's standing.
func (d *Directory) setBound(g *gang, m *member, node string, startsWith types.UID) {
	if m.node == "" {
		d.deleteReplacedMember(g, m.pod, node)
	}
	m.node, m.startsWith, m.reservedNode, m.evictions = node, startsWith, "", nil
}

// updateStanding tells whether the member's standing has changed.
func (d *Directory) updateStanding(g *gang, m *member) bool {
	before := m.standing
	m.standing = d.computeStanding(g, m)
	g.tally[before]--
	g.tally[m.standing]++
	if before == bound && m.standing == obsolete && g.round != nil && g.round.isStart {
		d.abort(g, "member "+m.pod.Name+" is being evicted or replaced")
	}
	return before != m.standing
}

func (d *Directory) computeStanding(g *gang, m *member) standing {
	lacksClaim := func(claim v1.PodResourceClaim) bool {
		isStatusOfClaim := func(status v1.PodResourceClaimStatus) bool { return status.Name == claim.Name }
		return claim.ResourceClaimTemplateName != nil && !slices.ContainsFunc(m.pod.Status.ResourceClaimStatuses, isStatusOfClaim)
	}
	_, isEvicting := disruption.GetEvictingScheduler(m.pod)
	switch {
	case isEvicting && m.node != "" || g.isSuperseded(m):
		return obsolete
	case m.node != "":
		return bound
	case m.reservedNode != "":
		return binding
	case len(m.pod.Spec.SchedulingGates) > 0 || !d.isOwnPod(m.pod):
		return idle
	case slices.ContainsFunc(m.pod.Spec.ResourceClaims, lacksClaim):
		return forming
	}
	return pending
}

// isOwnPod tells whether one of this scheduler's profiles places the pod as a gang member.
func (d *Directory) isOwnPod(pod *v1.Pod) bool { return d.plugins[pod.Spec.SchedulerName] != nil }

func (d *Directory) deleteMember(g *gang, pod *v1.Pod) {
	m := g.members[pod.UID]
	g.tally[m.standing]--
	delete(g.members, pod.UID)
	delete(d.byPod, pod.UID)
	d.setRevision(g, m, revision{})
	why := "member " + pod.Name + " was deleted"
	if s := g.round.seatOf(pod); s != nil {
		d.failSeat(s, why)
	} else if m.standing == bound && g.round != nil && g.round.isStart {
		d.abort(g, why)
	}
	if g.tally[bound] == 0 {
		g.succeeded = 0
	}
	d.changed(g)
}

// unbound returns the members that are this scheduler's to place, oldest first.
func (d *Directory) unbound(g *gang) []*member {
	var members []*member
	for _, m := range g.members {
		if m.standing == pending || m.standing == forming {
			members = append(members, m)
		}
	}
	slices.SortFunc(members, func(a, b *member) int { return compareAges(a.pod, b.pod) })
	return members
}

// compareAges orders older pods first, and pods of equal age by name.
func compareAges(a, b *v1.Pod) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}
