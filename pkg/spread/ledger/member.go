package ledger

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/spread"
)

// member is a pod, or a booking for one.
type member struct {
	pod *v1.Pod
	// listed is false until SetPod has seen the pod.
	listed bool
	// departed says that the pod is gone, and is counted only until its room is free.
	departed bool

	reservedOn   string
	reservedCost int32
	// favoured is a node that the pod is expected back on.
	favoured string
	// likely is the node that had room when the pod was booked.
	likely string
	// bookedAt is set for a booking.
	bookedAt time.Time
	// isPresumedRejected says that a booking's pod is overdue. The booking no longer counts.
	isPresumedRejected bool
	// isReplaced says that a booking stands for the pod while replacements are planned.
	isReplaced bool
	// isExpectedToFit is true from a booking that found room until the pod's first scheduling attempt.
	isExpectedToFit bool
	// groupSize is the number of pods that the booking expected in the pod's group.
	groupSize int

	// The rest follows from the above. Only update may change either.

	// policies select the pod. The first governs it.
	policies []*policy
	// revision is nil under no policy.
	revision *revision
	seat     spread.Seat
	replica  spread.Replica
}

// node is where the pod takes room, if anywhere.
func (m *member) node() string {
	if m.pod.Spec.NodeName != "" {
		return m.pod.Spec.NodeName
	}
	return m.reservedOn
}

// active tells whether the pod counts as a replica.
func (m *member) active() bool {
	return !m.departed && !m.isPresumedRejected && !m.isReplaced && m.pod.DeletionTimestamp == nil
}

// memberFor finds or adds a pod. A new one takes over from its booking.
func (l *Ledger) memberFor(pod *v1.Pod) *member {
	if m := l.members[pod.Namespace][pod.UID]; m != nil {
		return m
	}
	m := &member{pod: pod}
	if booking := l.findBooking(pod); booking != nil {
		m.likely, m.isExpectedToFit, m.groupSize = booking.likely, booking.isExpectedToFit, booking.groupSize
		l.confirmBooking(booking, time.Now())
	}
	if l.members[pod.Namespace] == nil {
		l.members[pod.Namespace] = map[types.UID]*member{}
	}
	l.members[pod.Namespace][pod.UID] = m
	return m
}

func (l *Ledger) drop(m *member) {
	l.uncount(m)
	l.bookings.Delete(m)
	members := l.members[m.pod.Namespace]
	if delete(members, m.pod.UID); len(members) == 0 {
		delete(l.members, m.pod.Namespace)
	}
}

// update takes a member out of every count, changes it, and counts it afresh.
func (l *Ledger) update(m *member, change func()) {
	l.uncount(m)
	change()
	if m.listed && m.active() && m.node() == "" && spread.IsReplaceable(m.pod) {
		l.unbound.Insert(m)
	}
	for _, p := range l.policies[m.pod.Namespace] {
		if p.Selects(m.pod) {
			m.policies = append(m.policies, p)
		}
	}
	if len(m.policies) == 0 {
		if m.departed {
			l.drop(m)
		}
		return
	}
	m.policies[0].admit(m)
	m.countConflicts(+1)
	l.waiting.noteChange()
}

func (l *Ledger) uncount(m *member) {
	if m.revision != nil {
		m.countConflicts(-1)
		m.policies[0].dismiss(m)
		l.waiting.noteChange()
	}
	m.policies, m.revision = nil, nil
	l.unbound.Delete(m)
}

func (m *member) countConflicts(sign int) {
	winner := m.policies[0]
	for _, loser := range m.policies[1:] {
		add(winner.rivals, loser.Name, sign)
		add(loser.rivals, winner.Name, sign)
		loser.reported = false
	}
}

// add keeps zeros out of a map of counts.
func add[K comparable](counts map[K]int, key K, amount int) {
	if counts[key] += amount; counts[key] == 0 {
		delete(counts, key)
	}
}
