package audit

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
)

// ReasonGangIncomplete is the reason of both the DisruptionTarget condition and the event for the
// rollback of a gang start.
const ReasonGangIncomplete = "GangIncomplete"

// maxEventDelay is how long the scheduler may buffer an event, which an outage then loses.
const maxEventDelay = 15 * time.Second

// evictionReasons maps each documented reason of the DisruptionTarget condition to the reason of its
// event, and to the check that the reason is true.
var evictionReasons = map[string]struct {
	eventReason string
	check       func(*timeline, *eviction) error
}{
	v1.PodReasonPreemptionByScheduler: {"Preempted", (*timeline).checkPreemption},
	ReasonGangIncomplete:              {ReasonGangIncomplete, (*timeline).checkGangIncomplete},
}

var beneficiaryPattern = regexp.MustCompile(`\b(pod|gang) ([a-z0-9-]+/[a-z0-9.-]*[a-z0-9])`)

// eviction is the scheduler's deletion of a bound pod.
type eviction struct {
	Timestamp
	victim          *podRecord
	reason, message string
	// beneficiaryKind is "pod" or "gang", and beneficiaryKey is NAMESPACE/NAME. Both come from message.
	beneficiaryKind, beneficiaryKey string
	// state precedes the deletion.
	state State
}

func (e *eviction) String() string {
	return fmt.Sprintf("revision %d: eviction of pod %s (reason %q, message %q)",
		e.Revision, key(e.victim.pod), e.reason, e.message)
}

func (t *timeline) recordDeletion(victim *podRecord, now Timestamp) {
	// An older request failed. Of concurrent requests, the first is taken as the cause.
	requests := filter(t.DeleteRequests[key(victim.pod)], func(request DeleteRequest) bool {
		return now.Time.Sub(request.Time) < maxWatchLag && !request.Time.After(now.Time)
	})
	if len(requests) == 0 || !requests[0].FromScheduler {
		return
	}
	e := &eviction{Timestamp: now, victim: victim, state: t.state}
	for _, condition := range victim.pod.Status.Conditions {
		if condition.Type == v1.DisruptionTarget && condition.Status == v1.ConditionTrue {
			e.reason, e.message = condition.Reason, condition.Message
		}
	}
	// The Eviction API replaces the condition, so another client's eviction committed first.
	if e.reason == "EvictionByEvictionAPI" {
		return
	}
	if match := beneficiaryPattern.FindStringSubmatch(e.message); match != nil {
		e.beneficiaryKind, e.beneficiaryKey = match[1], match[2]
	}
	victim.eviction = e
	t.evictions = append(t.evictions, e)
}

// CountEvictions counts the scheduler's deletions of bound pods by the reason of their condition.
func (h History) CountEvictions() map[string]int {
	counts := map[string]int{}
	for _, e := range h.buildTimeline().evictions {
		counts[e.reason]++
	}
	return counts
}

// CheckEvictions finds deletions of bound pods by the scheduler whose reason is undocumented or untrue.
func (h History) CheckEvictions() error {
	var found findings
	t := h.buildTimeline()
	for _, e := range t.evictions {
		switch reason, isDocumented := evictionReasons[e.reason]; {
		case !isDocumented:
			found.addf("%s: no DisruptionTarget condition with a documented reason precedes it", e)
		case e.beneficiaryKey == "":
			found.addf("%s: the message names no pod or gang", e)
		default:
			found.about(e.String(), reason.check(t, e))
		}
	}
	return found.err()
}

// CheckEvictionEvents finds evictions without an event that names the beneficiary. Events are written
// asynchronously, so the caller must retry.
func (h History) CheckEvictionEvents() error {
	var events []*v1.Event
	for _, change := range h.Changes {
		if event, isEvent := change.Object.(*v1.Event); isEvent {
			events = append(events, event)
		}
	}
	var found findings
	for _, e := range h.buildTimeline().evictions {
		reason, isDocumented := evictionReasons[e.reason]
		hasEvent := slices.ContainsFunc(events, func(event *v1.Event) bool {
			return event.InvolvedObject.UID == e.victim.pod.UID && event.Reason == reason.eventReason &&
				strings.Contains(event.Message, e.beneficiaryKey)
		})
		if isDocumented && !hasEvent && !h.HasOutage(e.Time, e.Time.Add(maxEventDelay)) {
			found.addf("%s: no %s event names the beneficiary", e, reason.eventReason)
		}
	}
	return found.err()
}

func (t *timeline) checkGangIncomplete(e *eviction) error {
	switch victim := e.victim; {
	case victim.gang == nil || e.beneficiaryKind != "gang" || t.gangs[e.beneficiaryKey] != victim.gang:
		return errors.New("the pod is not a member of that gang")
	case !t.isOwnPod(victim):
		return fmt.Errorf("the pod has schedulerName %s", victim.pod.Spec.SchedulerName)
	case victim.inStartedGang:
		return errors.New("the gang had started")
	}
	return nil
}
