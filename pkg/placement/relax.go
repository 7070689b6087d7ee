package placement

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"gpusched.io/gpusched/pkg/inventory"
)

// maxExactShapes is the number of shapes above which they are merged, since each costs a survey of the fleet.
const maxExactShapes = 8

// groupByShape groups members that can share a survey. If there are many groups, it disregards first the node
// selectors in which members differ, and then their images and host resources. Such a survey still finds every
// node that takes a member, and each is checked for the member itself.
func (p *Planner) groupByShape(members []*inventory.Need) ([]*shape, error) {
	shapes := shapesOf(members)
	for _, ignoresHostResources := range []bool{false, true} {
		if len(shapes) <= maxExactShapes {
			break
		}
		pods := make([]*v1.Pod, len(shapes))
		for i, s := range shapes {
			pods[i] = s.need.Pod.DeepCopy()
		}
		if removeDifferingNodeSelectors(pods); ignoresHostResources {
			removeHostResources(pods)
		}
		var merged []*shape
		byKey := map[shapeKey]*shape{}
		for i, s := range shapes {
			need, err := p.inventory.NeedWith(pods[i], s.need.Claims())
			if err != nil {
				return nil, err
			}
			key := shapeKey{need.Kind(), s.key.shared}
			if first := byKey[key]; first != nil {
				first.key, first.need, first.members = key, need, append(first.members, s.members...)
			} else {
				byKey[key], merged = s, append(merged, s)
			}
		}
		shapes = merged
	}
	return shapes, nil
}

func removeDifferingNodeSelectors(pods []*v1.Pod) {
	common, affinity := maps.Clone(pods[0].Spec.NodeSelector), getRequiredNodeAffinity(pods[0])
	for _, pod := range pods {
		maps.DeleteFunc(common, func(key, value string) bool {
			own, found := pod.Spec.NodeSelector[key]
			return !found || own != value
		})
	}
	affinityDiffers := slices.ContainsFunc(pods, func(pod *v1.Pod) bool {
		return !equality.Semantic.DeepEqual(getRequiredNodeAffinity(pod), affinity)
	})
	for _, pod := range pods {
		pod.Spec.NodeSelector = common
		if affinityDiffers && getRequiredNodeAffinity(pod) != nil {
			pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
		}
	}
}

func removeHostResources(pods []*v1.Pod) {
	for _, pod := range pods {
		pod.Spec.Resources, pod.Spec.Overhead = nil, nil
		for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range containers {
				containers[i].Image = ""
				for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage} {
					delete(containers[i].Resources.Requests, name)
				}
			}
		}
	}
}
