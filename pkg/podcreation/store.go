package podcreation

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/kubernetes/pkg/apis/core"
	coreconversion "k8s.io/kubernetes/pkg/apis/core/v1"
	"k8s.io/kubernetes/pkg/capabilities"
	podregistry "k8s.io/kubernetes/pkg/registry/core/pod"
)

// Prepare returns a copy of pod as the API server would store it, after admission.
func Prepare(ctx context.Context, pod *v1.Pod) (*v1.Pod, error) {
	internal, err := prepareInternal(ctx, pod)
	if err != nil {
		return nil, err
	}
	stored := &v1.Pod{}
	return stored, coreconversion.Convert_core_Pod_To_v1_Pod(internal, stored, nil)
}

func prepareInternal(ctx context.Context, pod *v1.Pod) (*core.Pod, error) {
	internal := &core.Pod{}
	if err := coreconversion.Convert_v1_Pod_To_core_Pod(pod.DeepCopy(), internal, nil); err != nil {
		return nil, err
	}
	podregistry.Strategy.PrepareForCreate(ctx, internal)
	return internal, nil
}

// ValidateChange returns the validation errors of changed that original does not have.
// The others are left to the API server, whose version and feature gates may differ from this program's.
func ValidateChange(ctx context.Context, original, changed *v1.Pod) error {
	errs := validate(ctx, changed)
	if len(errs) == 0 {
		return nil
	}
	known := validate(ctx, original)
	return slices.DeleteFunc(errs, func(e *field.Error) bool {
		return slices.ContainsFunc(known, func(k *field.Error) bool { return k.Field == e.Field && k.Type == e.Type })
	}).ToAggregate()
}

func validate(ctx context.Context, pod *v1.Pod) field.ErrorList {
	// Only the first call has an effect. Whether privileged containers are allowed is the API server's decision.
	capabilities.Setup(true, 0)
	internal, err := prepareInternal(ctx, pod)
	if err != nil {
		return field.ErrorList{field.InternalError(nil, err)}
	}
	return podregistry.Strategy.Validate(ctx, internal)
}
