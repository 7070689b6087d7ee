package whatif

import (
	"fmt"
	"maps"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/scheduler"
)

// refusals lets one refusal answer for all pods that are alike, until a pod is placed. Each costs a look at every node.
type refusals struct {
	inventory *inventory.Inventory
	// exact is keyed by a pod's likeness, and anySize by that of the pod without its size.
	exact, anySize map[string]string
}

func (r *refusals) forget() { r.exact, r.anySize = nil, nil }

func (r *refusals) add(pod *v1.Pod, outcome scheduler.Outcome) {
	if r.exact == nil {
		r.exact, r.anySize = map[string]string{}, map[string]string{}
	}
	if outcome.LacksDevices {
		r.anySize[r.likeness(withoutSize(pod))] = outcome.Reason
	} else {
		r.exact[r.likeness(pod)] = outcome.Reason
	}
}

// reasonFor is empty if the pod has to be tried.
func (r *refusals) reasonFor(pod *v1.Pod) (reason string) {
	if len(r.anySize) > 0 {
		reason = r.anySize[r.likeness(withoutSize(pod))]
	}
	if reason == "" && len(r.exact) > 0 {
		reason = r.exact[r.likeness(pod)]
	}
	if reason != "" && len(pod.Spec.SchedulingGates) == 0 {
		// The packing model learns from every pod that is tried. One that cannot be read has nothing to teach.
		_, _ = r.inventory.Need(pod)
	}
	return reason
}

// likeness is equal for pods that the scheduler cannot tell apart.
func (r *refusals) likeness(pod *v1.Pod) string {
	podClaims, err := claims.Of(pod, r.inventory.Claim)
	if err != nil || pod.Status.NominatedNodeName != "" || pod.Status.ExtendedResourceClaimStatus != nil || pod.DeletionTimestamp != nil {
		return string(pod.UID)
	}
	// The values of these two are unique to a pod, and do not affect its placement.
	annotations := maps.Clone(pod.Annotations)
	delete(annotations, claims.FenceAnnotation)
	delete(annotations, claims.ReleaseAnnotation)
	text, _ := (&v1.Pod{ // Generated encoders of these types cannot fail.
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Labels: pod.Labels, Annotations: annotations, OwnerReferences: pod.OwnerReferences},
		Spec:       pod.Spec,
	}).Marshal()
	for _, claim := range podClaims {
		spec, _ := claim.Spec.Marshal()
		text = fmt.Appendf(append(text, spec...), "%p", claim.Status.Allocation)
	}
	return string(text)
}

// withoutSize keeps of a pod's containers what can ask for devices.
func withoutSize(pod *v1.Pod) *v1.Pod {
	strip := func(containers []v1.Container) (stripped []v1.Container) {
		for _, c := range containers {
			requests := maps.Clone(c.Resources.Requests)
			delete(requests, v1.ResourceCPU)
			delete(requests, v1.ResourceMemory)
			delete(requests, v1.ResourceEphemeralStorage)
			stripped = append(stripped, v1.Container{Name: c.Name, RestartPolicy: c.RestartPolicy, Resources: v1.ResourceRequirements{Requests: requests}})
		}
		return stripped
	}
	bare := new(*pod)
	bare.Spec.InitContainers, bare.Spec.Containers = strip(pod.Spec.InitContainers), strip(pod.Spec.Containers)
	return bare
}
