package whatif

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	_ "k8s.io/kubernetes/pkg/apis/apps/install" // The strategies convert with legacyscheme.
	_ "k8s.io/kubernetes/pkg/apis/batch/install"
	_ "k8s.io/kubernetes/pkg/apis/core/install"
	"k8s.io/kubernetes/pkg/apis/resource"
	resourcevalidation "k8s.io/kubernetes/pkg/apis/resource/validation"
	"k8s.io/kubernetes/pkg/capabilities"
	"k8s.io/kubernetes/pkg/registry/apps/daemonset"
	"k8s.io/kubernetes/pkg/registry/apps/deployment"
	"k8s.io/kubernetes/pkg/registry/apps/replicaset"
	"k8s.io/kubernetes/pkg/registry/apps/statefulset"
	"k8s.io/kubernetes/pkg/registry/batch/cronjob"
	"k8s.io/kubernetes/pkg/registry/batch/job"
	"k8s.io/kubernetes/pkg/registry/core/persistentvolumeclaim"

	"gpusched.io/gpusched/pkg/snapshot"
)

// invalidError has the fields for which the API server would reject an object.
type invalidError struct{ fields field.ErrorList }

func (e *invalidError) Error() string {
	return "the API server would reject it: " + e.fields.ToAggregate().Error()
}

// validateManifests runs the API server's validation on the workloads and claims that it has not stored yet.
// Pods are validated after their admission.
func validateManifests(ctx context.Context, saved *snapshot.Snapshot) error {
	// Whether privileged containers are allowed is the API server's decision.
	capabilities.Setup(true, 0)
	// Compiling a selector takes long, and many claims have the same.
	validSpecs := sets.New[string]()
	for _, object := range saved.Objects() {
		if snapshot.IsStored(object) {
			continue
		}
		if claim, isClaim := object.(*resourceapi.ResourceClaim); isClaim {
			if claim.Status.Allocation != nil || validSpecs.Has(claim.Spec.String()) {
				continue
			}
			validSpecs.Insert(claim.Spec.String())
		}
		if fields := validateObject(ctx, object); len(fields) > 0 {
			return fmt.Errorf("%s %s: %w", object.GetObjectKind().GroupVersionKind().Kind, object.GetName(), &invalidError{fields})
		}
	}
	return nil
}

func validateObject(ctx context.Context, object snapshot.Object) field.ErrorList {
	var strategy rest.RESTCreateStrategy
	switch object.(type) {
	case *appsv1.Deployment:
		strategy = deployment.Strategy
	case *appsv1.StatefulSet:
		strategy = statefulset.Strategy
	case *appsv1.DaemonSet:
		strategy = daemonset.Strategy
	case *appsv1.ReplicaSet:
		strategy = replicaset.Strategy
	case *batchv1.Job:
		strategy = job.Strategy
	case *batchv1.CronJob:
		strategy = cronjob.Strategy
	case *v1.PersistentVolumeClaim:
		strategy = persistentvolumeclaim.Strategy
	case *resourceapi.ResourceClaim, *resourceapi.ResourceClaimTemplate:
	default:
		return nil
	}
	// A Job's selector is made from its UID, which must be a valid label value.
	withUID := object.DeepCopyObject().(snapshot.Object)
	withUID.SetUID(uuid.NewUUID())
	internal, err := legacyscheme.Scheme.ConvertToVersion(withUID, runtime.InternalGroupVersioner)
	if err != nil {
		return field.ErrorList{field.InternalError(nil, err)}
	}
	// The strategies of these two would drop the fields of alpha features, and need an API server.
	switch internal := internal.(type) {
	case *resource.ResourceClaim:
		return resourcevalidation.ValidateResourceClaim(internal)
	case *resource.ResourceClaimTemplate:
		return resourcevalidation.ValidateResourceClaimTemplate(internal)
	}
	strategy.PrepareForCreate(ctx, internal)
	return strategy.Validate(ctx, internal)
}
