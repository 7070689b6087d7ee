package audit

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"
)

// Leaks finds devices held for nobody, and bound pods that lack theirs. It reads Nodes, Pods,
// Classes and Claims.
func (s State) Leaks() error {
	var found findings
	pods := byKey(s.Pods)
	for _, claim := range s.Claims {
		found.about("claim "+key(claim), checkConsumers(claim, pods))
	}
	return errors.Join(found.err(), s.CheckBoundPods())
}

// CheckBoundPods finds bound, unfinished pods whose claims are not allocated and reserved for them.
// Unlike Leaks, it must pass at every revision.
func (s State) CheckBoundPods() error {
	var found findings
	nodes, claims := byKey(s.Nodes), byKey(s.Claims)
	for _, pod := range s.Pods {
		if pod.Spec.NodeName != "" && !finished(pod) {
			found.about("bound pod "+key(pod), s.checkBoundPod(pod, nodes[pod.Spec.NodeName], claims))
		}
	}
	return found.err()
}

// Stranded finds claims reserved for a pod that is not bound, as a binding abandoned halfway leaves
// them. Check omits it, because kube-scheduler leaves such claims, as does a wait for binding
// conditions.
func (s State) Stranded() error {
	var found findings
	pods := byKey(s.Pods)
	for _, claim := range s.Claims {
		for _, consumer := range claim.Status.ReservedFor {
			if pod := consumingPod(claim, consumer, pods); pod != nil && pod.Spec.NodeName == "" {
				found.addf("claim %s is reserved for unbound pod %s", key(claim), pod.Name)
			}
		}
	}
	return found.err()
}

func checkConsumers(claim *resourceapi.ResourceClaim, pods map[string]*v1.Pod) error {
	var found findings
	live := false
	for _, consumer := range claim.Status.ReservedFor {
		switch pod := consumingPod(claim, consumer, pods); {
		case !isPod(consumer):
			live = true
		case pod == nil:
			found.addf("is reserved for pod %s, which is gone", consumer.Name)
		case !finished(pod):
			live = true
		}
	}
	if claim.Status.Allocation != nil && !live {
		found.addf("is allocated but has no live consumer")
	}
	if claim.Status.Allocation != nil && !slices.Contains(claim.Finalizers, resourceapi.Finalizer) {
		found.addf("is allocated without the finalizer")
	}
	return found.err()
}

func isPod(consumer resourceapi.ResourceClaimConsumerReference) bool {
	return consumer.APIGroup == "" && consumer.Resource == "pods"
}

func consumingPod(claim *resourceapi.ResourceClaim, consumer resourceapi.ResourceClaimConsumerReference, pods map[string]*v1.Pod) *v1.Pod {
	if pod := pods[keyOf(claim.Namespace, consumer.Name)]; isPod(consumer) && pod != nil && pod.UID == consumer.UID {
		return pod
	}
	return nil
}

func finished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// checkBoundPod takes a nil node for one that was deleted under its pods, which is no fault of theirs.
func (s State) checkBoundPod(pod *v1.Pod, node *v1.Node, claims map[string]*resourceapi.ResourceClaim) error {
	names, err := listClaimNames(pod)
	found := findings{err}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		names = append(names, extended.ResourceClaimName)
	} else if node != nil {
		found = append(found, s.checkNeedsNoExtendedClaim(pod, node))
	}
	for _, name := range names {
		found.about("claim "+name, checkUsable(claims[keyOf(pod.Namespace, name)], pod, node))
	}
	return found.err()
}

// listClaimNames resolves spec.resourceClaims. The error lists claims that are not generated yet.
func listClaimNames(pod *v1.Pod) ([]string, error) {
	var found findings
	var names []string
	for i := range pod.Spec.ResourceClaims {
		name, _, err := resourceclaim.Name(pod, &pod.Spec.ResourceClaims[i])
		if err != nil {
			found = append(found, err)
		} else if name != nil {
			names = append(names, *name)
		}
	}
	return names, found.err()
}

func checkUsable(claim *resourceapi.ResourceClaim, pod *v1.Pod, node *v1.Node) error {
	const acceptPodGroup = true
	switch {
	case claim == nil:
		return errors.New("does not exist")
	case claim.Status.Allocation == nil:
		return errors.New("is not allocated")
	case !resourceclaim.IsReservedForPod(pod, claim, acceptPodGroup):
		return errors.New("is not reserved for the pod")
	case node != nil && !selects(claim.Status.Allocation.NodeSelector, node):
		return fmt.Errorf("is not usable on node %s", node.Name)
	}
	return nil
}

// checkNeedsNoExtendedClaim finds a resource that only a DeviceClass could have supplied on the node.
func (s State) checkNeedsNoExtendedClaim(pod *v1.Pod, node *v1.Node) error {
	for _, class := range s.Classes {
		implicit := resourceapi.ResourceDeviceClassPrefix + class.Name
		for _, name := range []v1.ResourceName{v1.ResourceName(implicit), v1.ResourceName(ptr.Deref(class.Spec.ExtendedResourceName, implicit))} {
			allocatable := node.Status.Allocatable[name]
			for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
				if requested := container.Resources.Requests[name]; !requested.IsZero() && allocatable.IsZero() {
					return fmt.Errorf("has %s neither from node %s nor from a claim", name, node.Name)
				}
			}
		}
	}
	return nil
}
