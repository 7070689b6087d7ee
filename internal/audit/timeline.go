package audit

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// PodGroupLabel names a pod's PodGroup.
const PodGroupLabel = "scheduling.x-k8s.io/pod-group"

// maxWatchLag is how far the scheduler's caches may be behind the API server, outages aside. A decision
// that was right this long ago is not a finding.
const maxWatchLag = 5 * time.Second

// PodGroup holds the audited fields of a scheduling.x-k8s.io PodGroup.
type PodGroup struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              PodGroupSpec `json:"spec"`
}

// PodGroupSpec is the spec of a PodGroup.
type PodGroupSpec struct {
	MinMember int `json:"minMember"`
}

// timeline indexes a History by pod and by gang.
type timeline struct {
	History
	state State
	// undeleted is state without any deletion applied.
	undeleted State
	pods      map[types.UID]*podRecord
	gangs     map[string]*gangRecord
	evictions []*eviction
}

type podRecord struct {
	pod  *v1.Pod
	gang *gangRecord
	// ended is the write that made the pod terminating, finished or deleted.
	created, bound, ended Timestamp
	// succeeded excludes a pod that succeeded because it was terminated.
	succeeded bool
	// inStartedGang is set once the pod has been active while its gang's started field was set.
	inStartedGang bool
	eviction      *eviction
}

func (r *podRecord) isActive() bool  { return r.bound.isSet() && !r.ended.isSet() }
func (r *podRecord) isPending() bool { return !r.bound.isSet() && !r.ended.isSet() }

// gangRecord bounds a gang's state from both sides, because a scheduler cannot order its Binding of one
// member against the deletion of another. started implies mayHaveStarted.
type gangRecord struct {
	group   *PodGroup
	deleted bool
	members []*podRecord
	// started means that minMember members were active together, and that the scheduler has had an
	// active member ever since.
	started bool
	// mayHaveStarted also counts members that succeeded or that ended within the watch lag.
	mayHaveStarted bool
	// lastEnd is when mayHaveStarted was last cleared.
	lastEnd Timestamp
}

func (h History) buildTimeline() *timeline {
	t := &timeline{History: h, pods: map[types.UID]*podRecord{}, gangs: map[string]*gangRecord{}}
	for _, change := range h.Changes {
		switch object := change.Object.(type) {
		case *v1.Pod:
			t.recordPod(object, change)
		case *PodGroup:
			gang := t.getGang(key(object))
			gang.group, gang.deleted = object, change.Deleted
		case *v1.Node, *resourceapi.ResourceSlice, *resourceapi.ResourceClaim, *resourceapi.DeviceClass:
			t.undeleted.Apply(Change{Object: object})
		}
		t.state.Apply(change)
	}
	return t
}

func (t *timeline) getGang(gangKey string) *gangRecord {
	if t.gangs[gangKey] == nil {
		t.gangs[gangKey] = &gangRecord{}
	}
	return t.gangs[gangKey]
}

func (t *timeline) isOwnPod(r *podRecord) bool { return r.pod.Spec.SchedulerName == t.SchedulerName }

// isRecent reports whether the scheduler may not have seen a write by the time now.
func (t *timeline) isRecent(write Timestamp, now time.Time) bool {
	visible := write.Time.Add(maxWatchLag)
	for _, outage := range t.Outages {
		if !outage.Start.After(visible) && outage.End.After(write.Time) && outage.End.Add(maxWatchLag).After(visible) {
			visible = outage.End.Add(maxWatchLag)
		}
	}
	return write.isSet() && now.Before(visible)
}

func (t *timeline) recordPod(pod *v1.Pod, change Change) {
	record := t.pods[pod.UID]
	if record == nil {
		record = &podRecord{created: change.Timestamp}
		t.pods[pod.UID] = record
		if name := pod.Labels[PodGroupLabel]; name != "" {
			record.gang = t.getGang(keyOf(pod.Namespace, name))
			record.gang.members = append(record.gang.members, record)
		}
	}
	record.pod = pod
	isBinding := pod.Spec.NodeName != "" && !record.bound.isSet()
	if isBinding {
		record.bound = change.Timestamp
	}
	isDeletion := change.Deleted || pod.DeletionTimestamp != nil
	if !record.ended.isSet() && (isDeletion || finished(pod)) {
		if isDeletion && record.bound.isSet() {
			t.recordDeletion(record, change.Timestamp)
		}
		record.ended, record.succeeded = change.Timestamp, !isDeletion && pod.Status.Phase == v1.PodSucceeded
	}
	if record.gang != nil && record.gang.group != nil {
		if isBinding {
			t.recordBinding(record)
		}
		t.updateGang(record.gang, change.Timestamp)
	}
}

func (t *timeline) recordBinding(record *podRecord) {
	gang, now := record.gang, record.bound.Time
	counted := filter(gang.members, func(r *podRecord) bool {
		return r.isActive() || r.succeeded || r.bound.isSet() && t.isRecent(r.ended, now)
	})
	isLateMember := record.created.Revision < gang.lastEnd.Revision && t.isRecent(gang.lastEnd, now)
	if isLateMember || len(counted) >= gang.group.Spec.MinMember {
		gang.mayHaveStarted = true
	}
}

func (t *timeline) updateGang(gang *gangRecord, now Timestamp) {
	active := filter(gang.members, (*podRecord).isActive)
	gang.started = slices.ContainsFunc(active, t.isOwnPod) && (gang.started || len(active) >= gang.group.Spec.MinMember)
	gang.mayHaveStarted = gang.mayHaveStarted || gang.started
	for _, member := range active {
		member.inStartedGang = member.inStartedGang || gang.started
	}
	if len(active) == 0 && gang.mayHaveStarted {
		gang.mayHaveStarted, gang.lastEnd = false, now
	}
}

// CheckPartialGangs finds gangs that never started but have members bound by the scheduler. That is
// legitimate during a start, so the cluster must be at rest, or the caller must retry.
func (h History) CheckPartialGangs() error {
	var found findings
	t := h.buildTimeline()
	for gangKey, gang := range t.gangs {
		bound := filter(gang.members, func(r *podRecord) bool { return r.isActive() && t.isOwnPod(r) })
		if gang.group != nil && !gang.deleted && !gang.mayHaveStarted && len(bound) > 0 {
			found.addf("gang %s never started, but %v are bound and minMember is %d",
				gangKey, listKeys(listPods(bound)), gang.group.Spec.MinMember)
		}
	}
	return found.err()
}

func listPods(records []*podRecord) []*v1.Pod {
	pods := make([]*v1.Pod, len(records))
	for i, record := range records {
		pods[i] = record.pod
	}
	return pods
}
