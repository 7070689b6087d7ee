package podcreation

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	coredefaults "k8s.io/kubernetes/pkg/apis/core/v1"
	corehelper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/utils/ptr"
)

// Rederive updates, in changed, the fields that the API server had derived from values of original which are now
// different. It derives them before it calls a webhook, and would keep the stale values or reject them.
//
// template is the spec from which the pod's controller made it, or nil. What template sets was not derived.
func (c Classes) Rederive(original, changed *v1.Pod, template *v1.PodSpec) error {
	template = cmp.Or(template, &v1.PodSpec{})
	before, after := &original.Spec, &changed.Spec
	ClearDerivedContainerFields(before, after, template)
	if before.ServiceAccountName != after.ServiceAccountName && len(template.ImagePullSecrets) == 0 &&
		len(template.Containers) > 0 && slices.Equal(before.ImagePullSecrets, after.ImagePullSecrets) {
		after.ImagePullSecrets = nil
	}
	var priorityErr, runtimeErr error
	if before.PriorityClassName != after.PriorityClassName {
		priorityErr = c.SetPriority(changed)
	} else if !ptr.Equal(before.Priority, after.Priority) {
		priorityErr = errors.New("spec.priority follows from the PriorityClass; change spec.priorityClassName")
	}
	if !ptr.Equal(before.RuntimeClassName, after.RuntimeClassName) {
		c.removeRuntimeClass(changed, before.RuntimeClassName, template)
		runtimeErr = c.AddRuntimeClass(changed)
	}
	coredefaults.SetObjectDefaults_Pod(changed)
	addResourceTolerations(before, after, template)
	return errors.Join(priorityErr, runtimeErr)
}

// ClearDerivedContainerFields clears the fields of after's containers that the defaults had derived from other values in before.
func ClearDerivedContainerFields(before, after, template *v1.PodSpec) {
	for _, containers := range [][]v1.Container{after.InitContainers, after.Containers} {
		for i := range containers {
			if old := FindContainer(before, containers[i].Name); old != nil {
				clearDerivedFields(old, &containers[i], cmp.Or(FindContainer(template, old.Name), &v1.Container{}))
			}
		}
	}
}

// FindContainer returns the container or init container of that name, or nil.
func FindContainer(spec *v1.PodSpec, name string) *v1.Container {
	for _, containers := range [][]v1.Container{spec.Containers, spec.InitContainers} {
		if i := slices.IndexFunc(containers, func(c v1.Container) bool { return c.Name == name }); i >= 0 {
			return &containers[i]
		}
	}
	return nil
}

// clearDerivedFields leaves it to the defaults to set them again.
func clearDerivedFields(before, after, template *v1.Container) {
	for name, limit := range before.Resources.Limits {
		// The request for a resource that cannot be overcommitted always equals its limit.
		_, isExplicit := template.Resources.Requests[name]
		if (!isExplicit || !corehelper.IsOvercommitAllowed(name)) && limit.Equal(before.Resources.Requests[name]) &&
			limit.Equal(after.Resources.Requests[name]) && !equality.Semantic.DeepEqual(limit, after.Resources.Limits[name]) {
			delete(after.Resources.Requests, name)
		}
	}
	// Templates are stored with this default too, so an equal value counts as derived.
	defaulted := v1.Container{Image: before.Image}
	if before.Image != after.Image && before.ImagePullPolicy == after.ImagePullPolicy {
		if coredefaults.SetDefaults_Container(&defaulted); defaulted.ImagePullPolicy == before.ImagePullPolicy {
			after.ImagePullPolicy = ""
		}
	}
}

// addResourceTolerations does the work of the ExtendedResourceToleration plugin, if before shows that it is enabled.
func addResourceTolerations(before, after, template *v1.PodSpec) {
	isAdded := func(t v1.Toleration) bool {
		return hasToleration(before.Tolerations, t) && !hasToleration(template.Tolerations, t)
	}
	if len(template.Containers) == 0 || !slices.ContainsFunc(listResourceTolerations(before), isAdded) {
		return
	}
	after.Tolerations = append(after.Tolerations, ListMissingResourceTolerations(after)...)
}

// ListMissingResourceTolerations returns the tolerations that the ExtendedResourceToleration plugin would add to spec.
func ListMissingResourceTolerations(spec *v1.PodSpec) []v1.Toleration {
	return slices.DeleteFunc(listResourceTolerations(spec), func(t v1.Toleration) bool { return hasToleration(spec.Tolerations, t) })
}

func listResourceTolerations(spec *v1.PodSpec) (tolerations []v1.Toleration) {
	names := sets.New[v1.ResourceName]()
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		names.Insert(slices.Collect(maps.Keys(container.Resources.Requests))...)
	}
	for _, name := range sets.List(names) {
		if corehelper.IsExtendedResourceName(name) {
			tolerations = append(tolerations,
				v1.Toleration{Key: string(name), Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoSchedule})
		}
	}
	return tolerations
}
