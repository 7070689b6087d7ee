package fleet

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// SchedulerName is the scheduler that pods ask for unless told otherwise.
const SchedulerName = "gpu-scheduler"

// PodOption changes a pod while it is built. Any func(*v1.Pod) will do.
type PodOption func(pod *v1.Pod)

// Pod is a pending pod in the default namespace, with one container that asks for a core and 1Gi.
func Pod(name string, options ...PodOption) *v1.Pod {
	pod := &v1.Pod{
		ObjectMeta: namespaced("pod", name),
		Spec: v1.PodSpec{
			SchedulerName: SchedulerName,
			Containers: []v1.Container{{
				Name:  "main",
				Image: "example.com/workload:v1",
				Resources: v1.ResourceRequirements{Requests: v1.ResourceList{
					v1.ResourceCPU:    whole(1),
					v1.ResourceMemory: resource.MustParse("1Gi"),
				}},
			}},
		},
	}
	for _, option := range options {
		option(pod)
	}
	return pod
}

// WithClaim makes the pod use an existing claim.
func WithClaim(claim string) PodOption {
	return using(v1.PodResourceClaim{Name: claim, ResourceClaimName: &claim})
}

// WithTemplate gives the pod a claim of its own, generated from a template.
func WithTemplate(template string) PodOption {
	return using(v1.PodResourceClaim{Name: template, ResourceClaimTemplateName: &template})
}

func using(claim v1.PodResourceClaim) PodOption {
	return func(pod *v1.Pod) {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, *claim.DeepCopy())
		resources := &pod.Spec.Containers[0].Resources
		resources.Claims = append(resources.Claims, v1.ResourceClaim{Name: claim.Name})
	}
}

// WithResource sets the request and limit of a resource such as NVIDIAResource.
func WithResource(name v1.ResourceName, count int) PodOption {
	return func(pod *v1.Pod) {
		resources := &pod.Spec.Containers[0].Resources
		if resources.Limits == nil {
			resources.Limits = v1.ResourceList{}
		}
		resources.Requests[name], resources.Limits[name] = whole(count), whole(count)
	}
}

// WithScheduler hands the pod to another scheduler, such as v1.DefaultSchedulerName.
func WithScheduler(name string) PodOption {
	return func(pod *v1.Pod) { pod.Spec.SchedulerName = name }
}

// OnNode makes the pod bound from the start.
func OnNode(node string) PodOption {
	return func(pod *v1.Pod) { pod.Spec.NodeName = node }
}
