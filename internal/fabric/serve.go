package fabric

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"gpusched.io/gpusched/pkg/apis/podscheduling"
	"gpusched.io/gpusched/pkg/claims"
)

// serve allocates a pod's claims if the selected node can have them all, and otherwise answers.
func (c *controller) serve(ctx context.Context, s *snapshot, offer *podscheduling.PodSchedulingContext) error {
	pod, err := c.client.CoreV1().Pods(offer.Namespace).Get(ctx, offer.Name, metav1.GetOptions{})
	if err != nil || pod.DeletionTimestamp != nil || !metav1.IsControlledBy(offer, pod) {
		return err
	}
	entries, pending := c.pendingClaims(s, pod)
	wanted := 0
	for _, claim := range pending {
		for _, request := range claim.Spec.Devices.Requests {
			wanted += count(request)
		}
	}
	suits := func(node string) bool { return len(c.free(s, node)) >= wanted }
	if node := offer.Spec.SelectedNode; node == "" || !suits(node) {
		return c.answer(ctx, offer, entries, slices.DeleteFunc(slices.Clone(offer.Spec.PotentialNodes), suits))
	}
	for _, claim := range pending {
		if err := c.allocate(ctx, s, claim, pod, offer.Spec.SelectedNode); err != nil {
			return err
		}
	}
	return nil
}

// pendingClaims returns the pod's unallocated claims that are this controller's, and their names in the pod's spec.
func (c *controller) pendingClaims(s *snapshot, pod *v1.Pod) (entries []string, pending []*resourceapi.ResourceClaim) {
	for _, entry := range pod.Spec.ResourceClaims {
		name, _, err := resourceclaim.Name(pod, &entry)
		if err != nil || name == nil {
			continue
		}
		claim := s.claims[claims.Key{Namespace: pod.Namespace, Name: *name}]
		if claim == nil || claim.Status.Allocation != nil ||
			claims.Controller(claim, func(name string) *resourceapi.DeviceClass { return s.classes[name] }) != c.driver {
			continue
		}
		if entries = append(entries, entry.Name); !slices.Contains(pending, claim) {
			pending = append(pending, claim)
		}
	}
	return entries, pending
}

// count takes a request that names no number for one that no chassis can meet.
func count(request resourceapi.DeviceRequest) int {
	if request.Exactly == nil || request.Exactly.Count == 0 {
		return 1 << 16
	}
	return int(request.Exactly.Count)
}

// answer leaves other controllers' answers alone. The update fails if the context has changed, so it never answers an old question.
func (c *controller) answer(ctx context.Context, offer *podscheduling.PodSchedulingContext, entries, unsuitable []string) error {
	changed := false
	for _, entry := range entries {
		if old := offer.AnswerFor(entry); old == nil {
			offer.Status.ResourceClaims = append(offer.Status.ResourceClaims, podscheduling.Answer{Name: entry, UnsuitableNodes: unsuitable})
			changed = true
		} else if !slices.Equal(old.UnsuitableNodes, unsuitable) {
			old.UnsuitableNodes, changed = unsuitable, true
		}
	}
	if !changed {
		return nil
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(offer)
	if err != nil {
		return err
	}
	_, err = c.api.Dynamic.Resource(podscheduling.Resource).Namespace(offer.Namespace).
		UpdateStatus(ctx, &unstructured.Unstructured{Object: content}, metav1.UpdateOptions{})
	return err
}

func (c *controller) allocate(ctx context.Context, s *snapshot, listed *resourceapi.ResourceClaim, pod *v1.Pod, node string) (err error) {
	api, claim := c.client.ResourceV1().ResourceClaims(listed.Namespace), listed.DeepCopy()
	// With this finalizer, the controller manager clears the allocation after the last pod.
	if !slices.Contains(claim.Finalizers, resourceapi.Finalizer) {
		claim.Finalizers = append(claim.Finalizers, resourceapi.Finalizer)
		if claim, err = api.Update(ctx, claim, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	allocation := &resourceapi.AllocationResult{NodeSelector: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
		MatchFields: []v1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{node}}},
	}}}}
	for _, request := range claim.Spec.Devices.Requests {
		for _, gpu := range c.free(s, node)[:count(request)] {
			// A real controller would attach the GPU here.
			s.attached[[2]string{s.racks[node], gpu}] = true
			allocation.Devices.Results = append(allocation.Devices.Results,
				resourceapi.DeviceRequestAllocationResult{Request: request.Name, Driver: c.driver, Pool: s.racks[node], Device: gpu})
		}
	}
	claim.Status.Allocation = allocation
	claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}}
	if claim, err = api.UpdateStatus(ctx, claim, metav1.UpdateOptions{}); err != nil {
		return err
	}
	s.claims[claims.KeyOf(claim)] = claim
	return nil
}

// overtaken tells whether a request failed because of a change, which brings another pass.
func overtaken(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }
