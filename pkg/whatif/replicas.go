package whatif

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/snapshot"
	"gpusched.io/gpusched/pkg/spread"
	"gpusched.io/gpusched/pkg/spread/ledger"
)

// maxReplicas bounds the pods made from all workloads. Kubernetes supports no more in a cluster.
const maxReplicas = 150_000

// replicator stands in for the workload controllers.
type replicator struct {
	saved    *snapshot.Snapshot
	existing map[workloadKey][]*v1.Pod
	// pods has the existing pods and the new ones.
	pods map[types.NamespacedName]*v1.Pod
	made int
	// generated has each pod that was made, by its UID.
	generated map[types.UID]generatedPod
	rollouts  []*rollout
	// policies tell how a pinned pod was overridden.
	policies map[types.NamespacedName]*v1alpha1.SpreadPolicy
	// replacedTemplates are the claim templates whose existing pods are outdated.
	replacedTemplates sets.Set[types.NamespacedName]
}

// generatedPod is where a new pod comes from.
type generatedPod struct {
	// source is the kind and name of its controller, or of the Pod in the manifest.
	source string
	owner  ledger.Owner
	// volumeClaims are those that a StatefulSet creates for it, unless they exist.
	volumeClaims []*v1.PersistentVolumeClaim
	// predecessor is the new pod that has to be ready before this one is created, or empty.
	predecessor types.UID
}

type workloadKey struct {
	namespace string
	spread.Workload
}

func newReplicator(saved *snapshot.Snapshot) *replicator {
	pods := snapshot.All[*v1.Pod](saved)
	r := &replicator{
		saved: saved, existing: map[workloadKey][]*v1.Pod{}, pods: snapshot.ByName[*v1.Pod](saved),
		generated: map[types.UID]generatedPod{}, policies: snapshot.ByName[*v1alpha1.SpreadPolicy](saved),
	}
	for _, pod := range pods {
		if workload, _ := spread.WorkloadOf(pod); workload.Kind != "" && !snapshot.Finished(pod) && pod.DeletionTimestamp == nil {
			key := workloadKey{pod.Namespace, workload}
			r.existing[key] = append(r.existing[key], pod)
		}
	}
	return r
}

// replicate returns the pods that a controller has of its present template, and those that it would add.
func (r *replicator) replicate(c snapshot.Controller) (current, added []*v1.Pod, err error) {
	model := &v1.Pod{ObjectMeta: *c.Template.ObjectMeta.DeepCopy(), Spec: *c.Template.Spec.DeepCopy()}
	model.Namespace = c.GetNamespace()
	snapshot.Default(model)
	current, outdated, err := r.adopt(c, model)
	if err == nil {
		added, err = r.addReplicas(c, model, current)
	}
	if err != nil || len(outdated) == 0 {
		return current, added, err
	}
	replicaCount := c.Replicas
	if c.Kind == "DaemonSet" {
		replicaCount = len(current) + len(added)
	}
	if minAvailable, replaces := getMinAvailable(c, replicaCount); replaces {
		r.saved.Note("%d pod(s) of %s %s differ from its template, and are replaced as far as its rollout can proceed", len(outdated), c.Kind, c.GetName())
		// A StatefulSet replaces its highest ordinal first.
		slices.SortFunc(outdated, func(a, b *v1.Pod) int {
			return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name))
		})
		r.rollouts = append(r.rollouts, &rollout{outdated: outdated, current: slices.Concat(current, added), minAvailable: minAvailable})
	} else {
		r.saved.Note("%d pod(s) of %s %s differ from its template, and keep their room, since it does not replace them", len(outdated), c.Kind, c.GetName())
	}
	return current, added, nil
}

// addReplicas returns the pods that a controller lacks beside the current ones.
func (r *replicator) addReplicas(c snapshot.Controller, model *v1.Pod, current []*v1.Pod) (added []*v1.Pod, err error) {
	if c.Kind == "Job" || c.Kind == "CronJob" {
		model.Labels = labels.Merge(model.Labels, labels.Set{batchv1.JobNameLabel: c.GetName(), "job-name": c.GetName()})
	}
	origin := generatedPod{source: c.Kind + " " + c.GetName(), owner: ledger.Owner{Template: &c.Template.Spec}}
	if c.Kind == "DaemonSet" {
		return r.daemons(c, model, current, origin), nil
	}
	if r.made += max(c.Replicas-len(current), 0); r.made > maxReplicas {
		return nil, fmt.Errorf("%s %s takes the number of replicas past %d", c.Kind, c.GetName(), maxReplicas)
	}
	if c.Selector != nil {
		origin.owner.Selector, _ = metav1.LabelSelectorAsSelector(c.Selector) // adopt has parsed it.
	}
	set, isStatefulSet := c.Object.(*appsv1.StatefulSet)
	number := 0
	if isStatefulSet && set.Spec.Ordinals != nil {
		number = int(set.Spec.Ordinals.Start)
	}
	currentNames := sets.New[string]()
	for _, pod := range current {
		currentNames.Insert(pod.Name)
	}
	for ; len(current)+len(added) < c.Replicas; number++ {
		name := fmt.Sprintf("%s-%d", c.GetName(), number)
		pod := r.named(model, name)
		if pod == nil && isStatefulSet && !currentNames.Has(name) {
			// It takes over the ordinal and the volumes of an outdated pod.
			pod = r.named(model, name+"-new")
		}
		if pod == nil {
			continue
		}
		if isStatefulSet {
			origin.volumeClaims = addStatefulIdentity(pod, set, number)
			// The order of creation changes the outcome only for a gang, which waits for its later members.
			if len(added) > 0 && set.Spec.PodManagementPolicy == appsv1.OrderedReadyPodManagement && spread.GetPodGroupName(pod) != "" {
				origin.predecessor = added[len(added)-1].UID
			}
		}
		added, r.generated[pod.UID] = append(added, pod), origin
	}
	return added, nil
}

// addStatefulIdentity gives a pod the labels and volumes of its ordinal, and returns the claims of those volumes.
func addStatefulIdentity(pod *v1.Pod, set *appsv1.StatefulSet, ordinal int) (claims []*v1.PersistentVolumeClaim) {
	name := fmt.Sprintf("%s-%d", set.Name, ordinal)
	pod.Labels = labels.Merge(pod.Labels, labels.Set{appsv1.PodIndexLabel: strconv.Itoa(ordinal), appsv1.StatefulSetPodNameLabel: name})
	for _, template := range set.Spec.VolumeClaimTemplates {
		claim := template.DeepCopy()
		claim.Namespace, claim.Name = pod.Namespace, template.Name+"-"+name
		claims = append(claims, claim)
		pod.Spec.Volumes = slices.DeleteFunc(slices.Clone(pod.Spec.Volumes), func(volume v1.Volume) bool { return volume.Name == template.Name })
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{
			Name: template.Name, PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name},
		})
	}
	return claims
}

// adopt gives the model the owner and revision of the pods that are like it, so that a SpreadPolicy divides them together.
// outdated has only bound pods.
func (r *replicator) adopt(c snapshot.Controller, model *v1.Pod) (current, outdated []*v1.Pod, err error) {
	owner := metav1.OwnerReference{
		APIVersion: c.GetObjectKind().GroupVersionKind().GroupVersion().String(), Kind: c.Kind, Name: c.GetName(), UID: c.GetUID(), Controller: new(true),
	}
	model.OwnerReferences = []metav1.OwnerReference{owner}
	selector, err := metav1.LabelSelectorAsSelector(c.Selector)
	if err != nil {
		return nil, nil, fmt.Errorf("%s %s: %w", c.Kind, c.GetName(), err)
	}
	for _, pod := range r.listPods(c) {
		switch {
		case c.Selector != nil && !selector.Matches(labels.Set(pod.Labels)):
		case c.Kind != "CronJob" && r.isCurrent(c, model, pod):
			current = append(current, pod)
		case pod.Spec.NodeName != "":
			outdated = append(outdated, pod)
		}
	}
	if len(current) > 0 {
		model.OwnerReferences = current[0].OwnerReferences
		for _, key := range []string{appsv1.DefaultDeploymentUniqueLabelKey, appsv1.ControllerRevisionHashLabelKey} {
			if hash := current[0].Labels[key]; hash != "" {
				metav1.SetMetaDataLabel(&model.ObjectMeta, key, hash)
			}
		}
	} else if c.Kind == "Deployment" {
		// matchLabelKeys tell the new revision from the old ones by this label.
		metav1.SetMetaDataLabel(&model.ObjectMeta, appsv1.DefaultDeploymentUniqueLabelKey, "new")
	}
	return current, outdated, nil
}

// listPods returns, for a CronJob, the pods that end before its next Job starts.
func (r *replicator) listPods(c snapshot.Controller) (pods []*v1.Pod) {
	switch o := c.Object.(type) {
	case *v1.Pod:
		if pod := r.pods[snapshot.NameOf(o)]; pod != nil && r.generated[pod.UID].source == "" && !snapshot.Finished(pod) && pod.DeletionTimestamp == nil {
			return []*v1.Pod{pod}
		}
		return nil
	case *batchv1.CronJob:
		for key, jobPods := range r.existing {
			// The controller appends the scheduled minute to the name.
			minute, found := strings.CutPrefix(key.Name, o.Name+"-")
			if _, err := strconv.Atoi(minute); found && err == nil && key.namespace == o.Namespace && key.Kind == "Job" &&
				o.Spec.ConcurrencyPolicy != batchv1.AllowConcurrent {
				pods = append(pods, jobPods...)
			}
		}
		return pods
	}
	return r.existing[workloadKey{c.GetNamespace(), spread.Workload{Kind: c.Kind, Name: c.GetName()}}]
}

// named returns nil if the name is taken. The copies share all that nothing here changes in place.
func (r *replicator) named(model *v1.Pod, name string) *v1.Pod {
	pod := new(*model)
	if pod.Name = name; r.pods[snapshot.NameOf(pod)] != nil {
		return nil
	}
	r.pods[snapshot.NameOf(pod)] = pod
	pod.UID = types.UID("Pod/" + snapshot.NameOf(pod).String())
	return pod
}

func (r *replicator) daemons(c snapshot.Controller, model *v1.Pod, current []*v1.Pod, origin generatedPod) []*v1.Pod {
	daemonutil.AddOrUpdateDaemonPodTolerations(&model.Spec)
	required, served := nodeaffinity.GetRequiredNodeAffinity(model), sets.New[string]()
	for _, pod := range current {
		if node, err := daemonutil.GetTargetNodeName(pod); err == nil {
			served.Insert(node)
		}
	}
	var added []*v1.Pod
	for _, node := range snapshot.All[*v1.Node](r.saved) {
		matches, _ := required.Match(node) // Terms that do not parse match nothing.
		if _, untolerated := untoleratedTaint(model, node); !matches || untolerated || served.Has(node.Name) {
			continue
		}
		if pod := r.named(model, c.GetName()+"-"+node.Name); pod != nil {
			pod.Spec.Affinity = daemonutil.ReplaceDaemonSetPodNodeNameNodeAffinity(model.Spec.Affinity.DeepCopy(), node.Name)
			added, r.generated[pod.UID] = append(added, pod), origin
		}
	}
	return added
}

func untoleratedTaint(pod *v1.Pod, node *v1.Node) (v1.Taint, bool) {
	blocks := func(taint *v1.Taint) bool { return taint.Effect != v1.TaintEffectPreferNoSchedule }
	return corehelpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations, blocks, true)
}
