package whatif

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/snapshot"
)

const supportedKinds = "Deployment, StatefulSet, DaemonSet, ReplicaSet, Job, CronJob and Pod"

// Fitting tells how much of a manifest fits. Its workloads compete for the same room.
type Fitting struct {
	AllFit    bool          `json:"allFit"`
	Workloads []WorkloadFit `json:"workloads"`
}

// WorkloadFit tells how many replicas of one workload fit, and where.
type WorkloadFit struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	Replicas  int    `json:"replicas"`
	// Fit includes the replicas that are Running already. Nodes does not.
	Fit     int       `json:"fit"`
	Running int       `json:"running"`
	Nodes   []NodeFit `json:"nodes"`
	// Reason is why the next replica does not fit.
	Reason string `json:"reason,omitempty"`
}

// NodeFit is the new replicas on one node.
type NodeFit struct {
	Name string `json:"name"`
	// Target is policy/target under a SpreadPolicy.
	Target   string `json:"target,omitempty"`
	Replicas int    `json:"replicas"`
}

// Fit adds a manifest to the cluster's snapshot, and places the replicas that its workloads lack, ahead of any other pending pod.
// replicas, unless nil, overrides the manifest's numbers.
func Fit(ctx context.Context, cluster, manifest *snapshot.Snapshot, replicas *int, options Options) (Fitting, error) {
	for _, skipped := range manifest.Skipped {
		if skipped.HasPodSpec {
			return Fitting{}, fmt.Errorf("cannot predict the pods of %s %s; only %s are supported", skipped.Kind, skipped.Name, supportedKinds)
		}
	}
	controllers := append(topControllers(manifest), podsAsControllers(manifest)...)
	if len(controllers) == 0 {
		return Fitting{}, errors.New(strings.Join(append([]string{"the manifest has none of " + supportedKinds}, manifest.Notes...), "; "))
	}
	replacedTemplates := applyManifest(cluster, manifest)
	fitting, replicator := Fitting{AllFit: true}, newReplicator(cluster)
	replicator.replacedTemplates = replacedTemplates
	var pods []*v1.Pod
	for _, c := range controllers {
		if c.Replicas = ptr.Deref(replicas, countReplicasOnceStarted(c, cluster)); c.Replicas == 0 && c.Kind != "DaemonSet" {
			cluster.Note("%s %s has 0 replicas; --replicas tries another number", c.Kind, c.GetName())
		}
		current, added, err := replicator.replicate(c)
		if err != nil {
			return fitting, err
		}
		if c.Kind == "DaemonSet" {
			if c.Replicas = len(current) + len(added); c.Replicas == 0 {
				cluster.Note("DaemonSet %s has 0 replicas: no node matches it", c.GetName())
			}
		}
		waiting := slices.DeleteFunc(slices.Clone(current), func(pod *v1.Pod) bool { return pod.Spec.NodeName != "" })
		running := min(len(current)-len(waiting), c.Replicas)
		pods = append(pods, slices.Concat(waiting, added)[:c.Replicas-running]...)
		fitting.Workloads = append(fitting.Workloads, WorkloadFit{
			Namespace: c.GetNamespace(), Kind: c.Kind, Name: c.GetName(), Replicas: c.Replicas, Fit: running, Running: running, Nodes: []NodeFit{},
		})
	}
	s, err := newScene(ctx, cluster, options, pods, replicator.generated)
	if err != nil {
		return fitting, err
	}
	s.rollouts = replicator.rollouts
	s.noteRivals(sets.New(pods...))
	s.noteOtherSchedulers(pods)
	placements, err := s.placeAll(ctx, pods)
	if err != nil {
		return fitting, err
	}
	for i := range fitting.Workloads {
		w := &fitting.Workloads[i]
		count := w.Replicas - w.Running
		s.tally(w, pods[:count], placements[:count])
		pods, placements, fitting.AllFit = pods[count:], placements[count:], fitting.AllFit && w.Fit == w.Replicas
	}
	return fitting, nil
}

// countReplicasOnceStarted also counts the pods of a Job that is suspended or has finished, and of a CronJob's next Job.
func countReplicasOnceStarted(c snapshot.Controller, cluster *snapshot.Snapshot) int {
	switch job := c.Object.(type) {
	case *batchv1.CronJob:
		return snapshot.CountJobPods(&job.Spec.JobTemplate.Spec, 0)
	case *batchv1.Job:
		if c.Replicas == 0 {
			cluster.Note("Job %s is suspended or has finished; this is what would fit if it were started", job.Name)
			return snapshot.CountJobPods(&job.Spec, 0)
		}
	}
	return c.Replicas
}

// podsAsControllers takes each pod for the template of one replica, without the node that it was saved from.
func podsAsControllers(manifest *snapshot.Snapshot) []snapshot.Controller {
	var controllers []snapshot.Controller
	for _, pod := range snapshot.All[*v1.Pod](manifest) {
		template := &v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec}
		if snapshot.IsStored(pod) || pod.Status.Phase != "" {
			template.Spec.NodeName = ""
		}
		controllers = append(controllers, snapshot.Controller{Object: pod, Kind: "Pod", Template: template, Replicas: 1})
	}
	return controllers
}

// applyManifest keeps the cluster's claims, since applying one would not change what it holds.
// It returns the claim templates that now request other devices.
func applyManifest(cluster, manifest *snapshot.Snapshot) sets.Set[types.NamespacedName] {
	replaced, templates := sets.New[types.NamespacedName](), snapshot.ByName[*resourceapi.ResourceClaimTemplate](cluster)
	for _, template := range snapshot.All[*resourceapi.ResourceClaimTemplate](manifest) {
		if old := templates[snapshot.NameOf(template)]; old != nil && !requestsSameDevices(&old.Spec.Spec.Devices, &template.Spec.Spec.Devices) {
			cluster.Note("ResourceClaimTemplate %s is immutable; this assumes that it and its pods are deleted and created again", template.Name)
			replaced.Insert(snapshot.NameOf(template))
		}
	}
	existing := snapshot.ByName[*resourceapi.ResourceClaim](cluster)
	volumes := snapshot.ByName[*v1.PersistentVolumeClaim](cluster)
	snapshot.Drop(manifest, func(claim *resourceapi.ResourceClaim) bool { return existing[snapshot.NameOf(claim)] != nil })
	snapshot.Drop(manifest, func(claim *v1.PersistentVolumeClaim) bool { return volumes[snapshot.NameOf(claim)] != nil })
	snapshot.Drop(manifest, func(*v1.Pod) bool { return true })
	for _, claim := range snapshot.All[*resourceapi.ResourceClaim](manifest) {
		claim.Status, claim.UID = resourceapi.ResourceClaimStatus{}, types.UID("new/"+snapshot.NameOf(claim).String())
	}
	cluster.Apply(manifest.Objects()...)
	cluster.Notes, cluster.Skipped = append(cluster.Notes, manifest.Notes...), append(cluster.Skipped, manifest.Skipped...)
	return replaced
}

func requestsSameDevices(a, b *resourceapi.DeviceClaim) bool {
	return equality.Semantic.DeepEqual(a.Requests, b.Requests) && equality.Semantic.DeepEqual(a.Constraints, b.Constraints)
}

func (s *scene) noteRivals(own sets.Set[*v1.Pod]) {
	others := 0
	for _, pod := range snapshot.All[*v1.Pod](s.saved) {
		if isUnbound(pod) && !own.Has(pod) {
			others++
		}
	}
	if others > 0 {
		s.saved.Note("%d other pod(s) are pending, and may take some of this room first", others)
	}
}

func (s *scene) noteOtherSchedulers(pods []*v1.Pod) {
	for _, pod := range pods {
		if name := pod.Spec.SchedulerName; name != s.ProfileFor(name) {
			s.saved.Note("the pods name %s; this is where %s would put them", name, s.ProfileFor(name))
		}
	}
}

func (s *scene) tally(w *WorkloadFit, pods []*v1.Pod, placements []Placement) {
	counts := map[NodeFit]int{}
	for i, placement := range placements {
		if placement.Node == "" {
			w.Reason = cmp.Or(w.Reason, placement.Reason)
			continue
		}
		w.Fit++
		counts[NodeFit{Name: placement.Node, Target: s.TargetOf(pods[i], placement.Node)}]++
	}
	for node, count := range counts {
		node.Replicas = count
		w.Nodes = append(w.Nodes, node)
	}
	slices.SortFunc(w.Nodes, func(a, b NodeFit) int { return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.Name, b.Name)) })
}
