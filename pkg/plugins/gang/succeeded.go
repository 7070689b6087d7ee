package gang

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// countSucceeded keeps the last pods of a job from waiting for members that have done their work.
// It tells whether the count has changed.
func (d *Directory) countSucceeded(ctx context.Context, g *gang) (hasChanged bool, err error) {
	options := metav1.ListOptions{FieldSelector: "status.phase=" + string(v1.PodSucceeded), ResourceVersion: "0"}
	if !g.key.native {
		options.LabelSelector = Label + "=" + g.key.Name
	}
	list, err := d.client.CoreV1().Pods(g.key.Namespace).List(ctx, options)
	if err != nil {
		return false, err
	}
	var succeeded, members []*v1.Pod
	for i := range list.Items {
		if k, _ := d.gangOf(&list.Items[i]); k == g.key && list.Items[i].DeletionTimestamp == nil {
			succeeded = append(succeeded, &list.Items[i])
		}
	}
	d.mutex.Lock()
	version := g.version
	for _, m := range g.members {
		if m.standing != obsolete {
			members = append(members, m.pod)
		}
	}
	d.mutex.Unlock()
	controllers := controllerCache{client: d.client}
	for _, pod := range members {
		if _, err := controllers.get(ctx, pod); err != nil {
			return false, err
		}
	}
	count := countSucceededOfRun(succeeded, members, controllers.states)

	d.mutex.Lock()
	defer d.mutex.Unlock()
	if g.version != version {
		// The members may be those of another run now. The next task counts again.
		return false, nil
	}
	hasChanged, g.succeeded = count != g.succeeded, count
	return hasChanged, nil
}

// SetSucceededPods does the work of countSucceeded for all gangs, for a directory without an API server.
func (d *Directory) SetSucceededPods(pods []*v1.Pod) {
	now := metav1.Now()
	// A pod from a manifest has no creation time.
	withCreationTime := func(pod *v1.Pod) *v1.Pod {
		if pod.CreationTimestamp.IsZero() {
			pod = new(*pod)
			pod.CreationTimestamp = now
		}
		return pod
	}
	succeeded := map[key][]*v1.Pod{}
	for _, pod := range pods {
		if k, named := d.gangOf(pod); named && pod.Status.Phase == v1.PodSucceeded && pod.DeletionTimestamp == nil {
			succeeded[k] = append(succeeded[k], withCreationTime(pod))
		}
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for k := range succeeded {
		g := d.gangs[k]
		if g == nil {
			continue
		}
		var members []*v1.Pod
		for _, m := range g.members {
			members = append(members, withCreationTime(m.pod))
		}
		g.succeeded = countSucceededOfRun(succeeded[k], members, nil)
		d.changed(g)
	}
}

// countSucceededOfRun counts the succeeded pods that belong to the same run as the members, since a PodGroup can
// outlive many runs: those of the members' own controllers, and others that ended after the run began.
func countSucceededOfRun(succeeded, members []*v1.Pod, controllers map[types.UID]*controllerState) int {
	var runCreatedAt time.Time
	byController, byWorkload := map[types.UID]int{}, map[string]revision{}
	for _, pod := range members {
		createdAt := pod.CreationTimestamp.Time
		if state := controllers[controllerOf(pod)]; state != nil && !state.createdAt.IsZero() {
			createdAt = state.createdAt
		}
		if runCreatedAt.IsZero() || createdAt.Before(runCreatedAt) {
			runCreatedAt = createdAt
		}
		if r := getRevision(pod); r.workload != "" {
			byController[controllerOf(pod)], byWorkload[r.workload] = 0, r
		}
	}
	delete(byController, "")
	count := 0
	for _, pod := range succeeded {
		r := getRevision(pod)
		current, isSameWorkload := byWorkload[r.workload]
		_, isSameController := byController[controllerOf(pod)]
		switch {
		case isSameController:
			byController[controllerOf(pod)]++
		case isSameWorkload && current != r:
		// Timestamps have a resolution of one second.
		case isSameWorkload || getFinishTime(pod).After(runCreatedAt) || !pod.CreationTimestamp.Time.Before(runCreatedAt):
			count++
		}
	}
	for uid, listed := range byController {
		if state := controllers[uid]; state != nil {
			listed = max(listed, state.succeededPods)
		}
		count += listed
	}
	return count
}

// getFinishTime returns the latest time that a finished pod's status records.
func getFinishTime(pod *v1.Pod) time.Time {
	latest := pod.CreationTimestamp.Time
	for _, condition := range pod.Status.Conditions {
		if condition.LastTransitionTime.After(latest) {
			latest = condition.LastTransitionTime.Time
		}
	}
	for _, container := range pod.Status.ContainerStatuses {
		if terminated := container.State.Terminated; terminated != nil && terminated.FinishedAt.After(latest) {
			latest = terminated.FinishedAt.Time
		}
	}
	return latest
}
