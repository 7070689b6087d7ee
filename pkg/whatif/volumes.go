package whatif

import (
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	volumeutil "k8s.io/kubernetes/pkg/volume/util"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/snapshot"
)

func isNewVolumeClaim(claim *v1.PersistentVolumeClaim) bool {
	return !snapshot.IsStored(claim) && !metav1.HasAnnotation(claim.ObjectMeta, storagehelpers.AnnBindCompleted)
}

// createVolumeClaims adds the claims that controllers would create for pods, and then does to each new claim
// what admission and the volume controller would.
func (s *scene) createVolumeClaims(pods []*v1.Pod) {
	existing := snapshot.ByName[*v1.PersistentVolumeClaim](s.saved)
	for _, pod := range pods {
		for _, claim := range append(listEphemeralClaims(pod), s.generated[pod.UID].volumeClaims...) {
			if existing[snapshot.NameOf(claim)] == nil {
				claim.UID = types.UID("PersistentVolumeClaim/" + snapshot.NameOf(claim).String())
				snapshot.Default(claim)
				s.saved.Add(claim)
			}
		}
	}
	binder := volumeBinder{
		saved: s.saved, classes: storagelisters.NewStorageClassLister(newIndexer(snapshot.All[*storagev1.StorageClass](s.saved))),
		volumes: snapshot.All[*v1.PersistentVolume](s.saved),
	}
	for _, volume := range binder.volumes {
		if !snapshot.IsStored(volume) && volume.Spec.ClaimRef == nil {
			volume.Status.Phase = v1.VolumeAvailable
		}
	}
	snapshot.Drop(s.saved, func(claim *v1.PersistentVolumeClaim) bool {
		if !isNewVolumeClaim(claim) {
			return false
		}
		binder.setDefaultClass(claim)
		if err := s.admission.quotas.charge(claim); err != nil {
			s.saved.Note("a PersistentVolumeClaim would not be created: %s", getCause(err))
			return true
		}
		binder.bind(claim)
		return false
	})
}

func listEphemeralClaims(pod *v1.Pod) (claims []*v1.PersistentVolumeClaim) {
	for _, volume := range pod.Spec.Volumes {
		if volume.Ephemeral == nil || volume.Ephemeral.VolumeClaimTemplate == nil {
			continue
		}
		template := volume.Ephemeral.VolumeClaimTemplate.DeepCopy()
		claim := &v1.PersistentVolumeClaim{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		claim.Namespace, claim.Name = pod.Namespace, ephemeral.VolumeClaimName(pod, &volume)
		claim.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(pod, v1.SchemeGroupVersion.WithKind("Pod"))}
		claims = append(claims, claim)
	}
	return claims
}

// volumeBinder stands in for the volume controller and the provisioners.
type volumeBinder struct {
	saved   *snapshot.Snapshot
	classes storagelisters.StorageClassLister
	volumes []*v1.PersistentVolume
}

func (b volumeBinder) setDefaultClass(claim *v1.PersistentVolumeClaim) {
	if class, _ := volumeutil.GetDefaultClass(b.classes); class != nil && !storagehelpers.PersistentVolumeClaimHasClass(claim) {
		claim.Spec.StorageClassName = &class.Name
	}
}

// bind leaves a claim unbound if the scheduler binds it, or if nothing would.
func (b volumeBinder) bind(claim *v1.PersistentVolumeClaim) {
	class, _ := b.classes.Get(storagehelpers.GetPersistentVolumeClaimClass(claim)) // It is nil if there is none.
	if class != nil && ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer && claim.Spec.VolumeName == "" {
		return
	}
	var volume *v1.PersistentVolume
	for _, candidate := range b.volumes {
		if candidate.Name == claim.Spec.VolumeName {
			volume = candidate
		}
	}
	if claim.Spec.VolumeName == "" {
		volume, _ = storagehelpers.FindMatchingVolume(claim, b.volumes, nil, nil, false, true) // Validation has parsed the selector.
	}
	// Files without any StorageClass tell nothing about provisioning.
	isUnknown := !snapshot.IsListed[*storagev1.StorageClass](b.saved) && len(snapshot.All[*storagev1.StorageClass](b.saved)) == 0
	if volume == nil && claim.Spec.VolumeName == "" && (isUnknown || class != nil && class.Provisioner != storagehelpers.NotSupportedProvisioner) {
		b.saved.Note("assuming that new volumes which are provisioned before their pods are scheduled can be used on any node")
		volume = &v1.PersistentVolume{Name: "pvc-" + string(claim.UID)}
		b.saved.Add(volume)
	}
	if volume != nil {
		volume.Spec.ClaimRef = &v1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
		claim.Spec.VolumeName, claim.Status.Phase = volume.Name, v1.ClaimBound
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, storagehelpers.AnnBindCompleted, "yes")
	}
}
