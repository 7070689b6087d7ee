package snapshot

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Controller is what the kinds that make pods have in common.
type Controller struct {
	Object
	Kind     string
	Template *v1.PodTemplateSpec
	// Selector is nil for a Job that has not been through an API server.
	Selector *metav1.LabelSelector
	// Replicas is how many pods should run at once. For a DaemonSet, it is as last reported.
	Replicas int
}

// ControllerOf tells whether an object makes pods.
func ControllerOf(object Object) (Controller, bool) {
	replicas := func(count *int32) int { return int(ptr.Deref(count, 1)) }
	switch o := object.(type) {
	case *appsv1.Deployment:
		return Controller{o, "Deployment", &o.Spec.Template, o.Spec.Selector, replicas(o.Spec.Replicas)}, true
	case *appsv1.StatefulSet:
		return Controller{o, "StatefulSet", &o.Spec.Template, o.Spec.Selector, replicas(o.Spec.Replicas)}, true
	case *appsv1.ReplicaSet:
		return Controller{o, "ReplicaSet", &o.Spec.Template, o.Spec.Selector, replicas(o.Spec.Replicas)}, true
	case *appsv1.DaemonSet:
		return Controller{o, "DaemonSet", &o.Spec.Template, o.Spec.Selector, int(o.Status.DesiredNumberScheduled)}, true
	case *batchv1.Job:
		return Controller{o, "Job", &o.Spec.Template, o.Spec.Selector, podsOfJob(o)}, true
	case *batchv1.CronJob:
		spec := &o.Spec.JobTemplate.Spec
		return Controller{o, "CronJob", &spec.Template, nil, len(o.Status.Active) * CountJobPods(spec, 0)}, true
	}
	return Controller{}, false
}

func podsOfJob(job *batchv1.Job) int {
	for _, condition := range job.Status.Conditions {
		if (condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed) && condition.Status == v1.ConditionTrue {
			return 0
		}
	}
	if ptr.Deref(job.Spec.Suspend, false) {
		return 0
	}
	return CountJobPods(&job.Spec, job.Status.Succeeded)
}

// CountJobPods returns how many pods a Job runs at once while it is active.
func CountJobPods(spec *batchv1.JobSpec, succeededCount int32) int {
	pods := ptr.Deref(spec.Parallelism, 1)
	if spec.Completions != nil {
		pods = min(pods, max(*spec.Completions-succeededCount, 0))
	}
	return int(pods)
}

// Controllers lists the objects that make pods, with Deployments before their ReplicaSets and CronJobs before their Jobs.
func (s *Snapshot) Controllers() []Controller {
	var found []Controller
	for _, k := range controllers {
		for _, object := range s.objects[k.goType] {
			c, _ := ControllerOf(object) // Each of these kinds is one.
			found = append(found, c)
		}
	}
	return found
}
