package gang

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/claims"
)

// StartAnnotation on a bound member has the UID of the pod whose Binding starts the gang.
//
// That Binding is sent only after the other required members are bound. So a start is incomplete exactly while the
// named pod is unbound, and completing it takes no write besides the Binding. A member whose annotation names a pod
// that is gone, or that has no annotation, counts as started: no loss of an object can make a started gang look
// incomplete. Members that are bound later name themselves.
const StartAnnotation = "gpusched.io/gang-starts-with"

// noStartingPod is the value of StartAnnotation after the named pod has left the gang without being bound.
const noStartingPod types.UID = "none"

// maxNeverBound bounds Directory.neverBound. An entry is needed only until the leader has written noStartingPod.
const maxNeverBound = 1 << 13

func (d *Directory) recordIfNeverBound(pod *v1.Pod) {
	if pod.Spec.NodeName == "" {
		d.neverBound.Add(pod.UID, struct{}{})
	}
}

// provesStart tells whether a bound member's pod shows that the gang has started.
func (d *Directory) provesStart(g *gang, m *member) bool {
	if m.startsWith == m.pod.UID {
		return true
	}
	if !d.isOwnPod(m.pod) || m.startsWith == noStartingPod {
		// Another scheduler binds its pods whether or not the gang has started.
		return false
	}
	if starter := g.members[m.startsWith]; starter != nil {
		return starter.node != ""
	}
	_, wasNeverBound := d.neverBound.Get(m.startsWith)
	return !wasNeverBound
}

// updateStarted recomputes isStarted. It is called after every change to the members or the spec.
func (d *Directory) updateStarted(g *gang) {
	g.areAnnotationsCurrent = false
	g.hasReachedMinimum = g.tally[bound] > 0 &&
		(g.hasReachedMinimum || g.spec != nil && g.tally[bound]+g.succeeded >= g.spec.minimum)
	g.isStarted = g.hasReachedMinimum
	// Scanning after each Binding of a start would take quadratic time.
	if g.isStarted || g.tally[bound] == 0 || g.round != nil && g.round.isStart && g.round.openStage < laterStage {
		return
	}
	for _, m := range g.members {
		if m.standing == bound && d.provesStart(g, m) {
			g.isStarted = true
			return
		}
	}
}

// listBoundOwnMembers returns the bound members that this scheduler has placed.
func (d *Directory) listBoundOwnMembers(g *gang) []*member {
	var members []*member
	for _, m := range g.members {
		if m.standing == bound && d.isOwnPod(m.pod) {
			members = append(members, m)
		}
	}
	return members
}

// annotationUpdate is a value of StartAnnotation to be written to a bound member.
type annotationUpdate struct {
	pod        *v1.Pod
	startsWith types.UID
}

// listAnnotationUpdates returns what must be written so that a restarted scheduler computes the same isStarted.
// After an ordinary start there is nothing.
func (d *Directory) listAnnotationUpdates(g *gang) []annotationUpdate {
	var updates []annotationUpdate
	hasOwnMember := false
	for _, m := range g.members {
		hasOwnMember = hasOwnMember || d.isOwnPod(m.pod)
		switch {
		case m.standing != bound || d.provesStart(g, m):
		case g.isStarted:
			updates = append(updates, annotationUpdate{m.pod, m.pod.UID})
		case d.isOwnPod(m.pod) && m.startsWith != noStartingPod && g.members[m.startsWith] == nil:
			updates = append(updates, annotationUpdate{m.pod, noStartingPod})
		}
	}
	if !hasOwnMember {
		// The gang is another scheduler's.
		return nil
	}
	return updates
}

// writeAnnotations applies each update to the version of the pod that it was computed from.
func (d *Directory) writeAnnotations(ctx context.Context, updates []annotationUpdate) error {
	var failures []error
	for _, update := range updates {
		err := d.setStartsWith(ctx, update.pod, update.pod.ResourceVersion, update.startsWith)
		if !apierrors.IsNotFound(err) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// redirectBoundMembers makes the members that an earlier, incomplete start has bound name the pod of seat s.
// It must succeed before that pod's Binding is sent.
func (d *Directory) redirectBoundMembers(ctx context.Context, s *seat) error {
	starter := s.Need.Pod.UID
	var pods []*v1.Pod
	d.mutex.Lock()
	for _, m := range d.listBoundOwnMembers(s.gang) {
		if m.startsWith != starter && !s.gang.isStarted {
			pods = append(pods, m.pod)
		}
	}
	d.mutex.Unlock()
	for _, pod := range pods {
		if err := d.setStartsWith(ctx, pod, "", starter); err != nil {
			return err
		}
	}
	return nil
}

// setStartsWith writes StartAnnotation, to the given resourceVersion unless that is empty.
func (d *Directory) setStartsWith(ctx context.Context, pod *v1.Pod, resourceVersion string, startsWith types.UID) error {
	annotations := map[string]string{StartAnnotation: string(startsWith)}
	_, err := claims.PodPatch{ResourceVersion: resourceVersion, Annotations: annotations}.Apply(ctx, d.client, pod)
	return err
}
