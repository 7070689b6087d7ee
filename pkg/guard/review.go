package guard

import (
	"context"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"

	"gpusched.io/gpusched/pkg/admission"
	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/metrics"
)

// newOtherWriterCondition skips this scheduler's writes.
// The user name alone would exempt every program that shares the kubeconfig.
func (c *Controller) newOtherWriterCondition() registrationv1.MatchCondition {
	return registrationv1.MatchCondition{Name: "other-writer", Expression: fmt.Sprintf(
		"request.userInfo.username != %q || request.?options.?fieldManager.orValue('') != %q",
		c.Username, claims.FieldManager)}
}

// newReview denies the requests for which check returns an error, and records the guard's metrics.
func newReview(check func(context.Context, *admissionv1.AdmissionRequest) error) admission.ReviewFunc {
	return func(ctx context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		defer metrics.ObserveSince(metrics.GuardSeconds, time.Now())
		if err := check(ctx, request); err != nil {
			metrics.GuardDenials.Inc()
			return admission.Deny(err)
		}
		return admission.Allow()
	}
}
