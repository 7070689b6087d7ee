package ledger

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"gpusched.io/gpusched/pkg/spread"
)

// Volumes looks up a pod's PersistentVolumeClaims and the volumes that they are bound to.
type Volumes struct {
	Claims  corelisters.PersistentVolumeClaimLister
	Volumes corelisters.PersistentVolumeLister
}

// findTargetsWithVolumes tells for each target whether its nodes can use the pod's bound volumes.
// It returns nil if the volumes make no difference between the targets.
func (l *Ledger) findTargetsWithVolumes(p *policy, pod *v1.Pod) []bool {
	probe := &v1.Pod{}
	for _, volume := range pod.Spec.Volumes {
		if terms := l.Volumes.listNodeTerms(pod.Namespace, volume); len(terms) > 0 {
			spread.RequireNodes(probe, terms)
		}
	}
	if probe.Spec.Affinity == nil {
		return nil
	}
	need, err := l.inventory.NeedWith(probe, nil)
	if err != nil {
		return nil // The affinity exceeds a limit. The VolumeBinding plugin still enforces it.
	}
	isReached := make([]bool, len(p.targets.Names))
	for target, vacancy := range l.inventory.Vacancies(p.targets, need, 1) {
		isReached[target] = vacancy.Matching > 0
	}
	if !slices.Contains(isReached, true) {
		// The volumes' nodes are gone, and an autoscaler may bring them back.
		for target, t := range p.Targets {
			isReached[target] = p.targets.Size(target) == 0 && !t.Contradicts(probe)
		}
	}
	if !slices.Contains(isReached, true) || !slices.Contains(isReached, false) {
		return nil
	}
	return isReached
}

// listNodeTerms returns nothing unless volume is a claim that is bound to a volume with node affinity.
func (v Volumes) listNodeTerms(namespace string, volume v1.Volume) []v1.NodeSelectorTerm {
	if volume.PersistentVolumeClaim == nil {
		return nil
	}
	claim, err := v.Claims.PersistentVolumeClaims(namespace).Get(volume.PersistentVolumeClaim.ClaimName)
	if err != nil {
		return nil
	}
	bound, err := v.Volumes.Get(claim.Spec.VolumeName)
	if err != nil || bound.Spec.NodeAffinity == nil || bound.Spec.NodeAffinity.Required == nil {
		return nil
	}
	return bound.Spec.NodeAffinity.Required.NodeSelectorTerms
}

// removeUnknownClaims drops the volumes whose claims do not exist yet, since the filters would reject every node.
func (v Volumes) removeUnknownClaims(pod *v1.Pod) {
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(volume v1.Volume) bool {
		if volume.PersistentVolumeClaim == nil {
			return volume.Ephemeral != nil
		}
		_, err := v.Claims.PersistentVolumeClaims(pod.Namespace).Get(volume.PersistentVolumeClaim.ClaimName)
		return err != nil
	})
}
