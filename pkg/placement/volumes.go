package placement

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/storage/ephemeral"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"gpusched.io/gpusched/pkg/plugins/spread"
)

// volumeState is what a stage keeps to evaluate volumes member by member. Members often have a claim each,
// and a kind for each of them would repeat the fleet scans of the inter-pod plugins.
type volumeState struct {
	// kind stands for one member, as of moveCount moves. It stays valid until the next member is added.
	kind         *kind
	moveCount    int
	reservations []volumeReservation
}

// volumeReservation is a call of VolumeBinding's Reserve that has to be reverted.
type volumeReservation struct {
	state     fwk.CycleState
	pod       *v1.Pod
	nodeName  string
	moveIndex int
}

// hasFilteredVolumes tells whether pod has a volume that a filter may read.
func hasFilteredVolumes(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
		return v.EmptyDir == nil && v.Projected == nil && v.ConfigMap == nil && v.Secret == nil &&
			v.DownwardAPI == nil && v.HostPath == nil && v.Image == nil
	})
}

// omitsVolumesOf tells whether member needs a volume kind in addition to k.
func (k *kind) omitsVolumesOf(member *v1.Pod) bool {
	return len(k.pod.Spec.Volumes) == 0 && hasFilteredVolumes(member)
}

// getVolumeKind returns a kind for member alone, with its volumes and without its inter-pod terms.
// Its PreFilters see the pods and volume reservations of the plan so far.
func (s *stage) getVolumeKind(ctx context.Context, member *v1.Pod) (*kind, error) {
	v := &s.volumes
	if v.kind != nil && v.kind.pod.UID == member.UID &&
		!slices.ContainsFunc(s.moves[v.moveCount:], func(m move) bool { return m.arrives }) {
		return v.kind, nil
	}
	if err := s.assumePods(); err != nil {
		return nil, err
	}
	delete(s.parts, v.kind)
	k := &kind{pod: new(*member)}
	if k.pod.Spec.TopologySpreadConstraints = nil; member.Spec.Affinity != nil {
		k.pod.Spec.Affinity = &v1.Affinity{NodeAffinity: member.Spec.Affinity.NodeAffinity}
	}
	k.runPreFilters(ctx, s.profile)
	v.kind, v.moveCount = k, len(s.moves)
	if !k.refusal.IsSuccess() {
		return k, nil
	}
	// The member's own kind covers these plugins.
	skipped := k.state.GetSkipFilterPlugins().Insert(names.InterPodAffinity, names.PodTopologySpread, spread.Name)
	k.state.SetSkipFilterPlugins(skipped)
	s.parts[k] = &part{state: k.state, played: len(s.moves)}
	removals := slices.DeleteFunc(slices.Clone(s.moves), func(m move) bool { return m.arrives })
	return k, s.applyMoves(ctx, k.state, k.pod, removals...).AsError()
}

// reserveVolumes assumes the bindings of member's unbound claims, so that later members cannot match the same volumes.
func (s *stage) reserveVolumes(ctx context.Context, member *v1.Pod, nodeName string) error {
	plugin := s.findVolumeBinding()
	if plugin == nil || slices.ContainsFunc(s.listVolumeClaims(member), isUnboundAndMultiNode) {
		return nil
	}
	k, err := s.getVolumeKind(ctx, member)
	if err != nil {
		return err
	}
	// Reserve takes the volumes that Filter has matched on the node. The other filters have accepted it already.
	if !k.refusal.IsSuccess() || k.state.GetSkipFilterPlugins().Has(names.VolumeBinding) ||
		!plugin.Filter(ctx, k.state, k.pod, s.node(nodeName)).IsSuccess() {
		return nil
	}
	s.volumes.reservations = append(s.volumes.reservations, volumeReservation{k.state, k.pod, nodeName, len(s.moves)})
	return plugin.Reserve(ctx, k.state, k.pod, nodeName).AsError()
}

// isUnboundAndMultiNode selects claims that are not reserved during planning. A reservation confines all users of
// a claim to one node until it is bound, but the volume is provisioned as soon as the first member reaches PreBind.
func isUnboundAndMultiNode(claim *v1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName == "" && sets.New(claim.Spec.AccessModes...).HasAny(v1.ReadWriteMany, v1.ReadOnlyMany)
}

// releaseVolumes reverts the reservations of all but the first moveCount moves.
func (s *stage) releaseVolumes(ctx context.Context, moveCount int) {
	v := &s.volumes
	for i, r := range slices.Backward(v.reservations) {
		if r.moveIndex >= moveCount {
			s.findVolumeBinding().Unreserve(ctx, r.state, r.pod, r.nodeName)
			v.reservations = v.reservations[:i]
		}
	}
	v.kind = nil
}

type volumeBindingPlugin interface {
	fwk.FilterPlugin
	fwk.ReservePlugin
}

// findVolumeBinding returns nil if the profile does not have the plugin.
func (s *stage) findVolumeBinding() volumeBindingPlugin {
	for _, extension := range s.profile.EnqueueExtensions() {
		if plugin, isPlugin := extension.(volumeBindingPlugin); isPlugin && plugin.Name() == names.VolumeBinding {
			return plugin
		}
	}
	return nil
}

// listVolumeClaims omits claims that do not exist, for which PreFilter rejects the pod.
func (s *stage) listVolumeClaims(pod *v1.Pod) (volumeClaims []*v1.PersistentVolumeClaim) {
	for _, volume := range pod.Spec.Volumes {
		var name string
		switch {
		case volume.PersistentVolumeClaim != nil:
			name = volume.PersistentVolumeClaim.ClaimName
		case volume.Ephemeral != nil:
			name = ephemeral.VolumeClaimName(pod, &volume)
		default:
			continue
		}
		lister := s.profile.SharedInformerFactory().Core().V1().PersistentVolumeClaims().Lister()
		if claim, err := lister.PersistentVolumeClaims(pod.Namespace).Get(name); err == nil {
			volumeClaims = append(volumeClaims, claim)
		}
	}
	return volumeClaims
}

// listVolumeLabelRequirements returns requirements that follow from the node affinity of pod's bound volumes.
func (s *stage) listVolumeLabelRequirements(pod *v1.Pod) (requirements []labelRequirement) {
	if !hasFilteredVolumes(pod) || s.findVolumeBinding() == nil {
		return nil
	}
	lister := s.profile.SharedInformerFactory().Core().V1().PersistentVolumes().Lister()
	for _, claim := range s.listVolumeClaims(pod) {
		// Other volumes may have migrated to CSI, and VolumeBinding then translates their affinity.
		volume, err := lister.Get(claim.Spec.VolumeName)
		if err == nil && (volume.Spec.CSI != nil || volume.Spec.Local != nil) && volume.Spec.NodeAffinity != nil {
			requirements = append(requirements, listLabelRequirements(volume.Spec.NodeAffinity.Required)...)
		}
	}
	return requirements
}
