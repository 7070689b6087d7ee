package whatif

import (
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/snapshot"
)

// Simulation is where the unbound pods would go.
type Simulation struct {
	Pods []Placement `json:"pods"`
}

// Simulate places every unbound pod, and the pods that the workloads lack. It changes the snapshot's pods, and adds to its notes.
func Simulate(ctx context.Context, saved *snapshot.Snapshot, options Options) (Simulation, error) {
	pods := slices.DeleteFunc(snapshot.All[*v1.Pod](saved), func(pod *v1.Pod) bool { return !isUnbound(pod) })
	replicas := newReplicator(saved)
	for _, c := range topControllers(saved) {
		if c.Kind == "CronJob" {
			saved.Note("CronJob %s starts no Job in a simulation; fit tries one", c.GetName())
			continue
		}
		if job, isJob := c.Object.(*batchv1.Job); isJob && ptr.Deref(job.Spec.Suspend, false) {
			saved.Note("Job %s is suspended, so it has no pods; fit tries it as if resumed", job.Name)
		}
		_, added, err := replicas.replicate(c)
		if err != nil {
			return Simulation{}, err
		}
		pods = append(pods, added...)
	}
	s, err := newScene(ctx, saved, options, pods, replicas.generated)
	if err != nil {
		return Simulation{}, err
	}
	s.rollouts = replicas.rollouts
	placements, err := s.placeAll(ctx, pods)
	return Simulation{Pods: placements}, err
}

func isUnbound(pod *v1.Pod) bool { return pod.Spec.NodeName == "" && !snapshot.Finished(pod) }

// topControllers leaves out the ReplicaSets for which their Deployment speaks.
func topControllers(saved *snapshot.Snapshot) []snapshot.Controller {
	return slices.DeleteFunc(saved.Controllers(), func(c snapshot.Controller) bool {
		owner := metav1.GetControllerOfNoCopy(c)
		return c.GetDeletionTimestamp() != nil || owner != nil && owner.Kind == "Deployment"
	})
}
