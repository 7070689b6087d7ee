package audit

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

// CheckNodeResources finds nodes whose bound, unfinished pods request more of a resource than
// status.allocatable has. That covers device-plugin GPUs. It reads Nodes and Pods.
func (s State) CheckNodeResources() error {
	var found findings
	for _, node := range s.Nodes {
		pods := s.listPodsOnNode(node.Name)
		for name, requested := range sumRequests(pods) {
			// A node without the resource serves it through a claim, which CheckBoundPods covers.
			if allocatable := node.Status.Allocatable[name]; !allocatable.IsZero() && requested.Cmp(allocatable) > 0 {
				subject := fmt.Sprintf("%s of node %s, requested by %v", name, node.Name, listKeys(pods))
				found.about(subject, within(requested, allocatable))
			}
		}
	}
	return found.err()
}

func (s State) listPodsOnNode(nodeName string) []*v1.Pod {
	return filter(s.Pods, func(pod *v1.Pod) bool { return pod.Spec.NodeName == nodeName && !finished(pod) })
}

func sumRequests(pods []*v1.Pod) v1.ResourceList {
	total := v1.ResourceList{v1.ResourcePods: *resource.NewQuantity(int64(len(pods)), resource.DecimalSI)}
	for _, pod := range pods {
		for name, amount := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
			add(total, name, amount)
		}
	}
	return total
}

func listKeys(pods []*v1.Pod) []string {
	keys := make([]string, len(pods))
	for i, pod := range pods {
		keys[i] = key(pod)
	}
	return keys
}
