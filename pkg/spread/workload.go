package spread

import (
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Workload is what a policy divides. It outlasts rollouts. Pods with no controller share the zero value.
type Workload struct{ Kind, Name string }

// Revision is one version of a workload. Each is divided by itself, or old pods would push new ones out of the ratio.
type Revision struct {
	Controller types.UID
	Hash       string
}

// WorkloadOf reads a pod's owner and labels. It knows a Deployment by the name of its ReplicaSet.
func WorkloadOf(pod *v1.Pod) (Workload, Revision) {
	templateHash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	revision := Revision{Hash: templateHash + pod.Labels[appsv1.ControllerRevisionHashLabelKey]}
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return Workload{}, revision
	}
	revision.Controller = owner.UID
	if name, found := strings.CutSuffix(owner.Name, "-"+templateHash); found && owner.Kind == "ReplicaSet" {
		return Workload{"Deployment", name}, revision
	}
	return Workload{owner.Kind, owner.Name}, revision
}

// Tie is a workload's fixed liking for a target. It differs between workloads, so that no target gets every remainder.
func (p *Policy) Tie(workload Workload, target string) uint64 {
	return xxhash.Sum64String(p.Namespace + "/" + p.Name + "/" + workload.Kind + "/" + workload.Name + "/" + target)
}

const (
	leaderWorkerSetPrefix = "leaderworkerset.sigs.k8s.io/"
	// PodGroupLabel names the PodGroup of scheduling.x-k8s.io that a pod belongs to.
	PodGroupLabel = "scheduling.x-k8s.io/pod-group"
)

// Replica is the unit that a policy divides: one pod, or a group of pods that share a target.
type Replica struct {
	Workload Workload
	Revision Revision
	// Group is empty for a single pod.
	Group string
	// Size is the number of pods, or 1 if they do not tell.
	Size int
	// Ordinal is the index in a StatefulSet or LeaderWorkerSet, or -1.
	Ordinal int64
}

// GetReplica returns the replica that pod belongs to. A PodGroup is one replica only under overriders,
// which would otherwise give its members different images.
func (p *Policy) GetReplica(pod *v1.Pod) Replica {
	if group := pod.Labels[leaderWorkerSetPrefix+"group-key"]; group != "" {
		size, _ := strconv.Atoi(pod.Annotations[leaderWorkerSetPrefix+"size"]) // An invalid size counts as 1.
		return Replica{
			Workload: Workload{"LeaderWorkerSet", pod.Labels[leaderWorkerSetPrefix+"name"]},
			Revision: Revision{Hash: pod.Labels[leaderWorkerSetPrefix+"template-revision-hash"]},
			Group:    group, Size: max(size, 1), Ordinal: parseOrdinal(pod.Labels[leaderWorkerSetPrefix+"group-index"]),
		}
	}
	if group := GetPodGroupName(pod); group != "" && p.Overrides() {
		return Replica{Workload: Workload{Kind: "PodGroup"}, Group: group, Size: 1, Ordinal: -1}
	}
	replica := Replica{Size: 1, Ordinal: -1}
	if replica.Workload, replica.Revision = WorkloadOf(pod); replica.Workload.Kind == "StatefulSet" {
		replica.Ordinal = parseOrdinal(pod.Labels[appsv1.PodIndexLabel])
	}
	return replica
}

func parseOrdinal(text string) int64 {
	if ordinal, err := strconv.ParseInt(text, 10, 32); err == nil {
		return ordinal
	}
	return -1
}

// GetPodGroupName returns the name of the PodGroup of either kind that pod belongs to, or "".
func GetPodGroupName(pod *v1.Pod) string {
	if group := pod.Spec.SchedulingGroup; group != nil && group.PodGroupName != nil {
		return *group.PodGroupName
	}
	return pod.Labels[PodGroupLabel]
}

// IsReplaceable tells whether deleting pod only makes its controller create another. A Job would count a failure,
// a LeaderWorkerSet would restart the whole group, and other controllers may do either.
func IsReplaceable(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.APIVersion == "apps/v1" && (owner.Kind == "ReplicaSet" || owner.Kind == "StatefulSet") &&
		pod.Labels[leaderWorkerSetPrefix+"name"] == "" && GetPodGroupName(pod) == ""
}

// Pins tells whether pod gets its target as it is created. Under DoNotSchedule that shows autoscalers the target.
// A pin outlasts a change of the policy, so only overriders justify one on a pod that cannot be replaced.
// A pin to one host would keep an autoscaler from adding any node.
func (p *Policy) Pins(pod *v1.Pod) bool {
	return p.Overrides() || p.Strict() && IsReplaceable(pod) && p.Spec.TopologyKey != v1.LabelHostname
}
