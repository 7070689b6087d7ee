package sandbox

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/klog/v2"
)

// admitPod returns the reason for which a kubelet would fail pod, or records that pod uses its node's resources.
// A pod whose node does not exist is admitted.
func (k *Kubelet) admitPod(ctx context.Context, pod *v1.Pod) (reason string, err error) {
	// A cached node could predate the change that let the pod be bound.
	node, err := k.client.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	k.admissionMutex.Lock()
	defer k.admissionMutex.Unlock()
	neighbors, err := k.indexer.ByIndex(nodeNameIndex, node.Name)
	if err != nil || k.admitted.Has(pod.UID) {
		return "", err
	}
	var others []*v1.Pod
	for _, object := range neighbors {
		if other := object.(*v1.Pod); !isFinished(other) && (k.admitted.Has(other.UID) || other.Status.Phase == v1.PodRunning) {
			others = append(others, other)
		}
	}
	if reason = findRejectionReason(node, pod, others); reason == "" {
		k.admitted.Insert(pod.UID)
	}
	return reason, nil
}

// findRejectionReason takes each extended resource in the node's capacity for a device plugin's.
func findRejectionReason(node *v1.Node, pod *v1.Pod, others []*v1.Pod) string {
	var insufficient []string
	for name := range getNodeRequests(pod) {
		var total resource.Quantity
		for _, user := range append(others, pod) {
			total.Add(getNodeRequests(user)[name])
		}
		allocatable, isListed := node.Status.Allocatable[name]
		isExtended := strings.Contains(string(name), "/")
		if total.Cmp(allocatable) <= 0 || isExtended && !isListed {
			continue
		}
		if capacity := node.Status.Capacity[name]; isExtended && !capacity.IsZero() {
			return "UnexpectedAdmissionError"
		}
		insufficient = append(insufficient, "OutOf"+string(name))
	}
	matchesNode, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // An invalid term matches nothing.
	_, isUntolerated := corehelpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations,
		func(taint *v1.Taint) bool { return taint.Effect == v1.TaintEffectNoExecute }, false)
	switch {
	case len(insufficient) > 0:
		return slices.Min(insufficient)
	case !matchesNode:
		return "NodeAffinity"
	case slices.ContainsFunc(others, func(other *v1.Pod) bool { return sharesHostPort(pod, other) }):
		return "NodePorts"
	case isUntolerated:
		return "TaintToleration"
	}
	return ""
}

// getNodeRequests omits zero requests, and the extended resources that a claim serves.
func getNodeRequests(pod *v1.Pod) v1.ResourceList {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	maps.DeleteFunc(requests, func(_ v1.ResourceName, amount resource.Quantity) bool { return amount.IsZero() })
	requests[v1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		for _, mapping := range status.RequestMappings {
			delete(requests, v1.ResourceName(mapping.ResourceName))
		}
	}
	return requests
}

func sharesHostPort(a, b *v1.Pod) bool {
	listPorts := func(pod *v1.Pod) (ports []string) {
		for _, container := range pod.Spec.Containers {
			for _, port := range container.Ports {
				if port.HostPort != 0 {
					ports = append(ports, fmt.Sprint(port.Protocol, port.HostIP, ":", port.HostPort))
				}
			}
		}
		return ports
	}
	return slices.ContainsFunc(listPorts(a), func(port string) bool { return slices.Contains(listPorts(b), port) })
}

// checkClaims returns an error unless each claim of pod is allocated and reserved for it.
// It checks nothing on a server without resource.k8s.io/v1.
func (k *Kubelet) checkClaims(ctx context.Context, pod *v1.Pod) error {
	entries := slices.Clone(pod.Spec.ResourceClaims)
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		entries = append(entries, v1.PodResourceClaim{ResourceClaimName: &status.ResourceClaimName})
	}
	for _, entry := range entries {
		name, _, err := resourceclaim.Name(pod, &entry)
		if err != nil {
			return err
		}
		if name == nil {
			continue
		}
		claim, err := k.client.ResourceV1().ResourceClaims(pod.Namespace).Get(ctx, *name, metav1.GetOptions{})
		if err != nil {
			_, discoveryErr := k.client.Discovery().ServerResourcesForGroupVersion(resourceapi.SchemeGroupVersion.String())
			if apierrors.IsNotFound(discoveryErr) {
				return nil
			}
		}
		if err != nil || claim.Status.Allocation == nil || !resourceclaim.IsReservedForPod(pod, claim, false) {
			return fmt.Errorf("claim %s is not allocated and reserved for pod %s", *name, pod.Name)
		}
	}
	return nil
}
