package snapshot

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// check refuses what the API server would, as far as it would lead to a wrong answer.
func check(object Object) error {
	if object.GetName() == "" && object.GetGenerateName() == "" {
		return errors.New("metadata.name is missing")
	}
	if c, isController := ControllerOf(object); isController {
		if c.Replicas < 0 {
			return fmt.Errorf("%d is not a number of replicas", c.Replicas)
		}
		return checkPod(&c.Template.Spec)
	}
	switch object := object.(type) {
	case *v1.Pod:
		return checkPod(&object.Spec)
	case *resourceapi.ResourceSlice:
		if object.Spec.Driver == "" || object.Spec.Pool.Name == "" {
			return errors.New("spec.driver and spec.pool.name are required")
		}
		if spec := object.Spec; ptr.Deref(spec.NodeName, "") == "" && spec.NodeSelector == nil && spec.AllNodes == nil && spec.PerDeviceNodeSelection == nil {
			return errors.New("the spec needs nodeName, nodeSelector, allNodes or perDeviceNodeSelection")
		}
	case *resourceapi.ResourceClaim:
		return checkRequests(object.Spec.Devices.Requests)
	case *resourceapi.ResourceClaimTemplate:
		return checkRequests(object.Spec.Spec.Devices.Requests)
	}
	return nil
}

func checkPod(spec *v1.PodSpec) error {
	if len(spec.Containers) == 0 {
		return errors.New("a pod needs at least one container")
	}
	for _, claim := range spec.ResourceClaims {
		if (claim.ResourceClaimName == nil) == (claim.ResourceClaimTemplateName == nil) {
			return fmt.Errorf("resource claim %q needs either resourceClaimName or resourceClaimTemplateName", claim.Name)
		}
	}
	return nil
}

func checkRequests(requests []resourceapi.DeviceRequest) error {
	for _, request := range requests {
		if (request.Exactly == nil) == (len(request.FirstAvailable) == 0) {
			return fmt.Errorf("request %q needs either exactly or firstAvailable", request.Name)
		}
		if request.Exactly != nil && request.Exactly.Count < 0 || slices.ContainsFunc(request.FirstAvailable, func(r resourceapi.DeviceSubRequest) bool { return r.Count < 0 }) {
			return fmt.Errorf("request %q has a negative count", request.Name)
		}
	}
	return nil
}
