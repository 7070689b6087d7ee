package gang

import (
	"cmp"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Labels that JobSet puts on its pods.
const (
	jobSetNameLabel    = "jobset.sigs.k8s.io/jobset-name"
	jobSetUIDLabel     = "jobset.sigs.k8s.io/jobset-uid"
	jobSetAttemptLabel = "jobset.sigs.k8s.io/restart-attempt"
)

// revision identifies one incarnation of a workload. When a workload is recreated or restarted, its old pods run on
// until they are garbage-collected. They must not count as members, or the new pods would start one by one.
//
// The template hash of a Deployment or StatefulSet is no part of it: a rolling update creates too few pods of the new
// template to start a gang.
type revision struct {
	// workload is the kind and name of the workload, or empty for a pod without a controller.
	workload string
	uid      string
	attempt  int
}

func getRevision(pod *v1.Pod) revision {
	if name := pod.Labels[jobSetNameLabel]; name != "" {
		attempt, _ := strconv.Atoi(pod.Labels[jobSetAttemptLabel]) // A missing label means the first attempt.
		return revision{workload: "JobSet/" + name, uid: pod.Labels[jobSetUIDLabel], attempt: attempt}
	}
	if controller := metav1.GetControllerOfNoCopy(pod); controller != nil {
		return revision{workload: controller.Kind + "/" + controller.Name, uid: string(controller.UID)}
	}
	return revision{}
}

// workload has the revisions of one workload that have members in a gang.
type workload struct {
	revisions map[revision]*revisionMembers
	current   revision
}

type revisionMembers struct {
	count int
	// newestCreatedAt is the latest creationTimestamp of a member.
	newestCreatedAt time.Time
	// firstVersion is the gang's version when the revision was first seen. It orders those created in one second.
	firstVersion uint64
}

func (g *gang) isSuperseded(m *member) bool {
	return m.revision.workload != "" && g.workloads[m.revision.workload].current != m.revision
}

// setRevision moves a member to a revision, and tells whether that has superseded or restored any members.
func (d *Directory) setRevision(g *gang, m *member, next revision) bool {
	previous := m.revision
	if previous == next {
		return false
	}
	m.revision = next
	hasLeftChanged := g.countRevision(previous, -1, time.Time{})
	hasJoinedChanged := g.countRevision(next, 1, m.pod.CreationTimestamp.Time)
	if !hasLeftChanged && !hasJoinedChanged {
		return false
	}
	for _, other := range g.members {
		d.updateStanding(g, other)
	}
	return true
}

// countRevision adds delta to a revision's member count, and tells whether another revision has replaced the current one.
func (g *gang) countRevision(r revision, delta int, createdAt time.Time) bool {
	if r.workload == "" {
		return false
	}
	w := g.workloads[r.workload]
	if w == nil {
		w = &workload{revisions: map[revision]*revisionMembers{}, current: r}
		g.workloads[r.workload] = w
	}
	if w.revisions[r] == nil {
		w.revisions[r] = &revisionMembers{firstVersion: g.version}
	}
	members := w.revisions[r]
	members.count += delta
	if createdAt.After(members.newestCreatedAt) {
		members.newestCreatedAt = createdAt
	}
	if members.count == 0 {
		delete(w.revisions, r)
	}
	if len(w.revisions) == 0 {
		delete(g.workloads, r.workload)
		return false
	}
	previous := w.current
	for candidate := range w.revisions {
		if w.revisions[w.current] == nil || w.compareRevisions(candidate, w.current) > 0 {
			w.current = candidate
		}
	}
	return w.current != previous
}

// compareRevisions orders older revisions first.
func (w *workload) compareRevisions(a, b revision) int {
	if a.uid == b.uid {
		return cmp.Compare(a.attempt, b.attempt)
	}
	membersA, membersB := w.revisions[a], w.revisions[b]
	return cmp.Or(
		membersA.newestCreatedAt.Compare(membersB.newestCreatedAt),
		cmp.Compare(membersA.firstVersion, membersB.firstVersion),
	)
}
