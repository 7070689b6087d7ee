// Package whatif answers questions about scheduling by running the real scheduler on a snapshot.
package whatif

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/scheduler"
	"gpusched.io/gpusched/pkg/snapshot"
)

// Options apply to any question.
type Options struct {
	// Config is the path of the scheduler's KubeSchedulerConfiguration, if it has one.
	Config string
	// Progress, unless nil, is told as pods are tried.
	Progress func(done, total int)
}

// scene is a scheduler, with stand-ins for the admission plugins and controllers that act on a pod before it.
type scene struct {
	*scheduler.Offline
	saved     *snapshot.Snapshot
	options   Options
	templates map[types.NamespacedName]*resourceapi.ResourceClaimTemplate
	admission *admission
	gangs     gangNames
	// generated has the pods that were made from a template.
	generated map[types.UID]generatedPod
	rollouts  []*rollout
}

// newScene leaves out the pods that have finished, and those that the caller will submit.
func newScene(
	ctx context.Context, saved *snapshot.Snapshot, options Options, submitted []*v1.Pod, generated map[types.UID]generatedPod,
) (*scene, error) {
	if err := errors.Join(scheduler.SetOfflineGates(), validateManifests(ctx, saved)); err != nil {
		return nil, err
	}
	isSubmitted := sets.New(submitted...).Has
	s := &scene{saved: saved, options: options, templates: snapshot.ByName[*resourceapi.ResourceClaimTemplate](saved), generated: generated}
	var err error
	// A submitted pod that is not stored yet is charged to its quotas as it is admitted.
	if s.admission, err = newAdmission(saved, func(pod *v1.Pod) bool { return isSubmitted(pod) && s.isNew(pod) }); err != nil {
		return nil, err
	}
	s.createVolumeClaims(submitted)
	noteUnknownTopologyLabels(saved)
	var objects []runtime.Object
	s.gangs, objects = translateNativeGroups(saved)
	for _, object := range saved.Objects() {
		if pod, isPod := object.(*v1.Pod); !isPod {
			objects = append(objects, object)
		} else if !snapshot.Finished(pod) && !isSubmitted(pod) {
			objects = append(objects, s.gangs.withGangLabel(pod))
		}
	}
	s.Offline, err = scheduler.NewOffline(ctx, options.Config, objects)
	return s, err
}

// isNew tells whether a pod has yet to pass admission, which always sets a priority.
func (s *scene) isNew(pod *v1.Pod) bool {
	_, isGenerated := s.generated[pod.UID]
	return isGenerated || pod.Spec.Priority == nil
}

// admit changes a pod as the API server would on creating it. An error is the refusal to.
func (s *scene) admit(ctx context.Context, pod *v1.Pod) (*v1.Pod, error) {
	if pod = s.gangs.withGangLabel(pod); !s.isNew(pod) {
		return pod, nil
	}
	mutated, err := s.admission.mutate(ctx, pod, s.Classes)
	if err != nil {
		return nil, err
	}
	admitted, err := s.Admit(ctx, mutated, s.generated[pod.UID].owner)
	if err == nil && admitted != mutated {
		// The API server runs its own plugins again after a webhook has changed the pod.
		admitted, err = s.admission.mutate(ctx, admitted, s.Classes)
	}
	if err != nil {
		return nil, err
	}
	return s.admission.store(ctx, admitted)
}

// submit shows a pod to the scheduler, after making the claims that it lacks from their templates.
func (s *scene) submit(pod *v1.Pod) error {
	for _, entry := range pod.Spec.ResourceClaims {
		if entry.ResourceClaimTemplateName == nil {
			continue
		}
		template := s.templates[types.NamespacedName{Namespace: pod.Namespace, Name: *entry.ResourceClaimTemplateName}]
		isEntry := func(status v1.PodResourceClaimStatus) bool { return status.Name == entry.Name }
		if at := slices.IndexFunc(pod.Status.ResourceClaimStatuses, isEntry); template == nil || at >= 0 && s.isMet(pod, pod.Status.ResourceClaimStatuses[at]) {
			continue
		}
		claim := &resourceapi.ResourceClaim{Spec: template.Spec.Spec, ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name + "-" + entry.Name, UID: types.UID(fmt.Sprint(pod.UID, "/", entry.Name)),
			Labels: template.Spec.Labels, Annotations: maps.Clone(template.Spec.Annotations),
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)}},
		}}
		if err := s.admission.quotas.charge(claim); err != nil {
			s.saved.Note("a claim from template %s would not be created: %v", template.Name, getCause(err))
			continue
		}
		for s.Inventory.Claim(snapshot.NameOf(claim)) != nil {
			claim.Name += "-new"
		}
		if err := s.Set(claim); err != nil {
			return err
		}
		pod.Status.ResourceClaimStatuses = append(slices.DeleteFunc(pod.Status.ResourceClaimStatuses, isEntry), v1.PodResourceClaimStatus{Name: entry.Name, ResourceClaimName: &claim.Name})
	}
	return s.Set(pod)
}

func (s *scene) isMet(pod *v1.Pod, status v1.PodResourceClaimStatus) bool {
	return status.ResourceClaimName == nil || s.Inventory.Claim(types.NamespacedName{Namespace: pod.Namespace, Name: *status.ResourceClaimName}) != nil
}
