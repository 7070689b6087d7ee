package overview

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gpusched.io/gpusched/pkg/snapshot"
	"gpusched.io/gpusched/pkg/spread"
)

type workloadID struct{ namespace, kind, name string }

// family is a workload's objects.
type family struct {
	workloadID
	// controller has no Object for a bare pod, or an owner of some other kind.
	controller snapshot.Controller
	pods       []*v1.Pod
}

// families keeps the order of the objects, which from an API server leaves little to sort.
func (c *Cluster) families(namespace string) (families []*family) {
	// roots leads from a controller to its workload.
	roots := map[workloadID]*family{}
	for _, controller := range c.saved.Controllers() {
		if namespace != "" && controller.GetNamespace() != namespace {
			continue
		}
		id := workloadID{controller.GetNamespace(), controller.Kind, controller.GetName()}
		if owner, owned := ownerOf(controller); owned && roots[owner] != nil {
			roots[id] = roots[owner]
			continue
		}
		roots[id] = &family{workloadID: id, controller: controller}
		families = append(families, roots[id])
	}
	for _, pod := range snapshot.All[*v1.Pod](c.saved) {
		if namespace != "" && pod.Namespace != namespace || snapshot.Finished(pod) || len(pod.Spec.ResourceClaims)+len(extendedResources(&pod.Spec)) == 0 {
			continue
		}
		id, owned := ownerOf(pod)
		if !owned {
			id = workloadID{pod.Namespace, "Pod", pod.Name}
		} else if roots[id] == nil {
			// A snapshot has no ReplicaSets, but their names tell their Deployments.
			workload, _ := spread.WorkloadOf(pod)
			id.kind, id.name = workload.Kind, workload.Name
		}
		f := roots[id]
		if f == nil {
			f = &family{workloadID: id}
			roots[id], families = f, append(families, f)
		}
		f.pods = append(f.pods, pod)
	}
	return families
}

func ownerOf(object metav1.Object) (workloadID, bool) {
	owner := metav1.GetControllerOfNoCopy(object)
	if owner == nil {
		return workloadID{}, false
	}
	return workloadID{object.GetNamespace(), owner.Kind, owner.Name}, true
}

// example is a pod of the family, or else what its next pod would be.
func (f *family) example() *v1.Pod {
	if len(f.pods) > 0 {
		return f.pods[0]
	}
	pod := &v1.Pod{ObjectMeta: f.controller.Template.ObjectMeta, Spec: f.controller.Template.Spec}
	pod.Namespace = f.controller.GetNamespace()
	return pod
}

func (f *family) labels() map[string]string {
	if f.controller.Object == nil {
		return f.example().Labels
	}
	return labels.Merge(f.controller.Template.Labels, f.controller.GetLabels())
}
