package overview

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/gputype"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/snapshot"
)

// Asked counts the GPU devices that a pod asks for: whole GPUs, partitions and shares alike.
// Of alternatives it takes the first, and a request for all devices counts as one.
func (c *Cluster) Asked(pod *v1.Pod) int {
	var asked int64
	for _, entry := range pod.Spec.ResourceClaims {
		for _, request := range c.getClaimSpec(pod.Namespace, entry).Devices.Requests {
			if request.Exactly != nil && c.selectsGPUs(request.Exactly.DeviceClassName) {
				asked += max(request.Exactly.Count, 1)
			} else if len(request.FirstAvailable) > 0 && c.selectsGPUs(request.FirstAvailable[0].DeviceClassName) {
				asked += max(request.FirstAvailable[0].Count, 1)
			}
		}
	}
	if names := slices.DeleteFunc(extendedResources(&pod.Spec), func(name v1.ResourceName) bool { return !c.CountsGPUs(name) }); len(names) > 0 {
		// A template has limits from which no requests have been derived yet.
		defaulted := &v1.Pod{Spec: *pod.Spec.DeepCopy()}
		snapshot.Default(defaulted)
		requests := inventory.Requests(defaulted)
		for _, name := range names {
			asked += requests.Extended[name]
		}
	}
	return int(asked)
}

// getClaimSpec returns an empty spec if the claim or template does not exist.
func (c *Cluster) getClaimSpec(namespace string, entry v1.PodResourceClaim) resourceapi.ResourceClaimSpec {
	if entry.ResourceClaimName != nil {
		if claim := c.inventory.Claim(types.NamespacedName{Namespace: namespace, Name: *entry.ResourceClaimName}); claim != nil {
			return claim.Spec
		}
	} else if entry.ResourceClaimTemplateName != nil {
		if template := c.templates[types.NamespacedName{Namespace: namespace, Name: *entry.ResourceClaimTemplateName}]; template != nil {
			return template.Spec.Spec
		}
	}
	return resourceapi.ResourceClaimSpec{}
}

// selectsGPUs goes by the driver that a class or its selectors name, so that it holds where no such device exists.
func (c *Cluster) selectsGPUs(className string) bool {
	return c.gpuClasses.Has(className) || c.gpuTypes.IsDriver(className)
}

func namesGPUDriver(class *resourceapi.DeviceClass, gpuTypes gputype.Mappings) bool {
	isQuote := func(r rune) bool { return r == '"' || r == '\'' }
	return slices.ContainsFunc(class.Spec.Selectors, func(selector resourceapi.DeviceSelector) bool {
		return selector.CEL != nil && slices.ContainsFunc(strings.FieldsFunc(selector.CEL.Expression, isQuote), gpuTypes.IsDriver)
	})
}

// CountsGPUs tells whether an extended resource stands for GPUs, through a device plugin or a DeviceClass.
func (c *Cluster) CountsGPUs(name v1.ResourceName) bool {
	if className, implicit := strings.CutPrefix(string(name), resourceapi.ResourceDeviceClassPrefix); implicit {
		return c.selectsGPUs(className)
	}
	return c.gpuTypes.IsResource(name) || slices.ContainsFunc(snapshot.All[*resourceapi.DeviceClass](c.saved), func(class *resourceapi.DeviceClass) bool {
		return class.Spec.ExtendedResourceName != nil && *class.Spec.ExtendedResourceName == string(name) && c.selectsGPUs(class.Name)
	})
}
