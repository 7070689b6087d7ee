package gang

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/disruption"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// taskRetryDelay is the wait after a task has failed.
const taskRetryDelay = time.Second

// taskKind names the API calls that are made for a gang in the background. One task of each kind runs at a time.
type taskKind uint8

const (
	// repairTask releases leftovers or evicts an incomplete start. The gang is not planned meanwhile.
	repairTask taskKind = iota
	countSucceededTask
	annotateTask
	checkLostMembersTask
	taskKindCount
)

func (g *gang) isRepairing() bool { return g.runningTasks[repairTask] }

// startTasks starts the background tasks that a gang needs.
func (d *Directory) startTasks(ctx context.Context, g *gang) {
	if pods := g.listUncheckedLostMembers(); len(pods) > 0 {
		d.startTask(ctx, g, checkLostMembersTask, func() (bool, error) { return d.checkLostMembers(ctx, g, pods) })
	}
	if g.round != nil || g.isRepairing() {
		return
	}
	if !g.areAnnotationsCurrent && !g.runningTasks[annotateTask] {
		g.areAnnotationsCurrent = true
		if updates := d.listAnnotationUpdates(g); len(updates) > 0 {
			d.startTask(ctx, g, annotateTask, func() (bool, error) { return false, d.writeAnnotations(ctx, updates) })
		}
	}
	isWaitingToStart := g.spec != nil && !g.isStarted && g.tally[pending] > 0
	if isWaitingToStart && !g.isSucceededCurrent && !g.runningTasks[countSucceededTask] &&
		(g.refusal != nil || !g.isComplete() && !g.isGrowing()) {
		g.isSucceededCurrent = true
		d.startTask(ctx, g, countSucceededTask, func() (bool, error) { return d.countSucceeded(ctx, g) })
	}
	d.repair(ctx, g)
}

// repair deals with what a failure or a restart has left of a gang that has no round.
func (d *Directory) repair(ctx context.Context, g *gang) {
	if g.spec == nil || g.isStarted || g.tally[bound] == 0 || len(d.listBoundOwnMembers(g)) == 0 {
		g.incompleteSince = time.Time{}
	} else if g.incompleteSince.IsZero() {
		g.incompleteSince = time.Now()
	}
	switch r := g.refusal; {
	case r != nil && r.leftovers:
		r.leftovers = false
		pods := d.rosterOf(g).unbound
		d.startTask(ctx, g, repairTask, func() (bool, error) { return true, d.releaseLeftovers(ctx, pods) })
	case !g.incompleteSince.IsZero() && time.Since(g.incompleteSince) > g.spec.timeout && (r != nil || g.tally[pending] == 0):
		d.startTask(ctx, g, repairTask, func() (bool, error) { return true, d.evictIncompleteStart(ctx, g) })
	}
}

// startTask runs work in the background, unless a task of its kind is running.
// The gang is planned again if work reports a change.
func (d *Directory) startTask(ctx context.Context, g *gang, kind taskKind, work func() (hasChanged bool, err error)) {
	if g.runningTasks[kind] {
		return
	}
	g.runningTasks[kind] = true
	go func() {
		hasChanged, err := work()
		if err != nil {
			klog.FromContext(ctx).Error(err, "An API call for a gang failed; it will be retried", "gang", g.key.NamespacedName)
			time.Sleep(taskRetryDelay)
		}
		d.mutex.Lock()
		defer d.mutex.Unlock()
		g.runningTasks[kind] = false
		if err != nil {
			g.isSucceededCurrent, g.areAnnotationsCurrent = false, false
		}
		if hasChanged {
			d.changed(g)
		}
	}()
}

// leftoversOf lists the claims that hold devices for an unbound member, or that tie it to a node and serve nobody.
func (d *Directory) leftoversOf(pod *v1.Pod) []*resourceapi.ResourceClaim {
	var leftovers []*resourceapi.ResourceClaim
	for _, key := range claims.Keys(pod) {
		claim := d.fleet.Claim(key)
		if claim == nil || claim.Status.Allocation == nil {
			continue
		}
		isMember := func(user resourceapi.ResourceClaimConsumerReference) bool { return user.UID == pod.UID }
		if users := claim.Status.ReservedFor; slices.ContainsFunc(users, isMember) || len(users) == 0 && claim.Status.Allocation.NodeSelector != nil {
			leftovers = append(leftovers, claim)
		}
	}
	// Without its other claims the pod's need can always be read, and has only the claim for extended resources.
	if need, err := d.fleet.NeedWith(gpu.WithServedClaims(d.fleet, pod), nil); err == nil {
		leftovers = append(leftovers, need.Abandoned...)
		for _, grant := range need.Pinned {
			if !slices.Contains(leftovers, grant.Claim) {
				leftovers = append(leftovers, grant.Claim)
			}
		}
	}
	return leftovers
}

// hasLeftovers tells whether an unbound member has claims or a nominatedNodeName from an unfinished round.
func (d *Directory) hasLeftovers(pod *v1.Pod) bool {
	return pod.Status.NominatedNodeName != "" || len(d.leftoversOf(pod)) > 0
}

func (d *Directory) releaseLeftovers(ctx context.Context, pods []*v1.Pod) error {
	var failures []error
	for _, pod := range pods {
		if pod.Status.NominatedNodeName != "" {
			if err := d.fleet.Writer.NewPodWriter(pod).Nominate(ctx, ""); !apierrors.IsNotFound(err) {
				failures = append(failures, err)
			}
		}
		if leftovers := d.leftoversOf(pod); len(leftovers) > 0 {
			failures = append(failures, d.fleet.Writer.Release(ctx, pod, leftovers))
		}
	}
	return errors.Join(failures...)
}

// evictIncompleteStart evicts the members that this scheduler bound in a start that it could not complete,
// since they hold devices and can do no work.
func (d *Directory) evictIncompleteStart(ctx context.Context, g *gang) error {
	if hasChanged, err := d.countSucceeded(ctx, g); hasChanged || err != nil {
		return err
	}
	d.mutex.Lock()
	var unbound []*v1.Pod
	for _, m := range g.members {
		if m.node == "" && d.isOwnPod(m.pod) {
			unbound = append(unbound, m.pod)
		}
	}
	var victims []types.UID
	var executor *disruption.Executor
	for _, m := range d.listBoundOwnMembers(g) {
		victims, executor = append(victims, m.pod.UID), d.plugins[m.pod.Spec.SchedulerName].executor
	}
	isStarted := g.isStarted
	d.mutex.Unlock()
	if isStarted || len(victims) == 0 {
		return nil
	}
	for _, pod := range unbound {
		if err := d.fenceUnboundMember(ctx, pod); err != nil {
			return err
		}
	}
	if d.isStarted(g) {
		return nil
	}
	// No Binding of ours can complete the start now. The victims' own conditions would make isStarted false anyway.
	beneficiary := disruption.Beneficiary{Name: g.key.String()}
	return executor.EvictPods(ctx, disruption.GangIncomplete, beneficiary, d.fleet.Residents(victims))
}

// fenceUnboundMember makes a Binding of the pod that is still under way fail. It returns an error if the pod is bound,
// or is gone and so may have been: the watch has yet to show that the gang has started.
func (d *Directory) fenceUnboundMember(ctx context.Context, pod *v1.Pod) error {
	if err := d.fleet.Writer.PrepareRelease(ctx, pod); err != nil {
		return err
	}
	live, err := d.client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	if err == nil && live.UID != pod.UID {
		return fmt.Errorf("member %s was replaced meanwhile", pod.Name)
	}
	return err
}
