package ledger

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/spread"
)

const (
	// A pod is overdue after minCreationTimeout, or latencyFactor times the longest recent creation if that is more.
	minCreationTimeout = time.Second
	latencyFactor      = 3
	latencyWindow      = time.Minute
	// maxCreationWait bounds WaitForEarlierCreations, within the webhook's timeout.
	maxCreationWait = 1500 * time.Millisecond
	// deletionLag is how long a creation waits for the watch to show the deletion that caused it.
	deletionLag          = 250 * time.Millisecond
	creationPollInterval = 2 * time.Millisecond
)

type latencySample struct {
	duration time.Duration
	at       time.Time
}

func getBookingUID(name string) types.UID { return types.UID("booking/" + name) }

// findBooking returns the booking that the pod's annotation names, or nil.
func (l *Ledger) findBooking(pod *v1.Pod) *member {
	if name, isBooked := pod.Annotations[spread.BookingAnnotation]; isBooked {
		return l.members[pod.Namespace][getBookingUID(name)]
	}
	return nil
}

// addBooking counts a pinned pod until it appears, or until its creation can no longer succeed.
func (l *Ledger) addBooking(pod *v1.Pod, name string, chosen choice, groupSize int, now time.Time) *member {
	booked := new(*pod)
	booked.UID = getBookingUID(name)
	booking := l.memberFor(booked)
	l.bookings.Insert(booking)
	l.update(booking, func() {
		booking.bookedAt, booking.groupSize = now, groupSize
		booking.likely, booking.isExpectedToFit = chosen.node, chosen.node != ""
	})
	return booking
}

// confirmBooking is called when the booking's pod appears.
func (l *Ledger) confirmBooking(booking *member, now time.Time) {
	latency := now.Sub(booking.bookedAt)
	if latency > l.creationLatency.duration || now.Sub(l.creationLatency.at) > latencyWindow {
		l.creationLatency = latencySample{latency, now}
	}
	if booking.revision != nil {
		booking.revision.policy.clearRejection(booking)
	}
	l.drop(booking)
}

// presumeRejected stops counting a booking. It is kept, since its pod may still appear.
func (l *Ledger) presumeRejected(booking *member) {
	if !booking.isPresumedRejected && booking.revision != nil {
		booking.revision.policy.recordRejection(booking.pod, booking.seat.Target, "", booking.bookedAt)
	}
	l.update(booking, func() { booking.isPresumedRejected = true })
}

func (l *Ledger) expireBookings(now time.Time) {
	for booking := range l.bookings {
		if now.Sub(booking.bookedAt) > inventory.CommitWindow {
			l.presumeRejected(booking)
			l.drop(booking)
		}
	}
}

// WaitForEarlierCreations returns once the revision's earlier bookings are known to have become pods or not.
// Admission plugins and quota run after the webhook, which never hears of their verdict.
//
// It does not wait while the pod's controller has room for the pod beside all bookings. Each rejected one is then
// resolved when the controller's last pod is created, and takes no target beyond its share until then.
func (l *Ledger) WaitForEarlierCreations(ctx context.Context, pod *v1.Pod) {
	start := time.Now()
	isResolved := func(context.Context) (bool, error) { return l.resolveBookings(pod, start, time.Now()), nil }
	// After the timeout, the remaining bookings count.
	_ = wait.PollUntilContextTimeout(ctx, creationPollInterval, maxCreationWait, true, isResolved)
}

// resolveBookings tells whether a pod that arrived at start can be booked.
func (l *Ledger) resolveBookings(pod *v1.Pod, start, now time.Time) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	p := l.governing(pod)
	if p == nil || !p.Pins(pod) || l.findBooking(pod) != nil {
		return true
	}
	r := p.revisionOf(pod)
	if r.groups[p.GetReplica(pod).Group] != nil {
		return true
	}
	c, isKnown := l.controllers[getControllerUID(pod)]
	if isKnown && r.replicaCount < c.replicaCount && c.creationFailure == "" {
		return true
	}
	timeout := max(minCreationTimeout, latencyFactor*l.creationLatency.duration)
	for booking := range r.bookings {
		if now.Sub(booking.bookedAt) > timeout {
			l.presumeRejected(booking)
		} else if !booking.bookedAt.After(start) {
			return false
		}
	}
	return !isKnown || r.replicaCount < c.replicaCount || now.Sub(start) > deletionLag
}
