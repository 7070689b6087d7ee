package inventory

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

// removalTaints are what Karpenter, now and before 1.0, and Cluster Autoscaler put on a node that they are draining.
var removalTaints = []string{"karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"}

// candidateTaint marks a node that Cluster Autoscaler will remove unless it gets a pod.
const candidateTaint = "DeletionCandidateOfClusterAutoscaler"

// shunsRemoval tells whether the node is being removed. A blanket toleration does not overrule that; one that names the taint does.
func (need *Need) shunsRemoval(api *v1.Node) bool {
	for _, taint := range api.Spec.Taints {
		if slices.Contains(removalTaints, taint.Key) {
			return !slices.ContainsFunc(need.Pod.Spec.Tolerations, func(t v1.Toleration) bool { return t.Key == taint.Key })
		}
	}
	return api.DeletionTimestamp != nil
}

// doom grows with how sure it is that the node will be removed.
func doom(api *v1.Node) (doom float32) {
	for _, taint := range api.Spec.Taints {
		if slices.Contains(removalTaints, taint.Key) {
			doom += 2
		} else if taint.Key == candidateTaint {
			doom++
		}
	}
	if api.DeletionTimestamp != nil {
		doom += 2
	}
	return doom
}

const karpenterPoolLabel = "karpenter.sh/nodepool"

var nodePoolLabels = []string{
	karpenterPoolLabel, "cloud.google.com/gke-nodepool", "eks.amazonaws.com/nodegroup", "alpha.eksctl.io/nodegroup-name",
	"kubernetes.azure.com/agentpool", "agentpool", "doks.digitalocean.com/node-pool",
}

// getNodePool returns the name that the operator, an autoscaler or a cloud gives to the node's pool, or nothing.
func (inv *Inventory) getNodePool(api *v1.Node) string {
	for _, label := range slices.Concat(inv.settings.NodePoolLabels, nodePoolLabels) {
		if name := api.Labels[label]; name != "" {
			return name
		}
	}
	return ""
}
