package scheduler

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/admission"
	"gpusched.io/gpusched/pkg/guard"
	"gpusched.io/gpusched/pkg/served"
)

// installAdmission prepares the webhook server, to which features may add, and puts the device guard on it.
func (a *assembly) installAdmission(ctx context.Context) error {
	if !a.options.Admission.IsSet() {
		klog.FromContext(ctx).Info(
			"Running without webhooks, so another scheduler can take the same devices; see --admission-url")
		return nil
	}
	a.webhooks = admission.NewServer(a.config.Client, a.options.Admission, a.term, a.caughtUp.Load)
	return served.Insist(ctx, "learn the scheduler's own user name", func(attemptCtx context.Context) error {
		api := a.config.Client.AuthenticationV1().SelfSubjectReviews()
		self, err := api.Create(attemptCtx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		a.guard = guard.NewController(ctx, guard.Config{
			Mode: a.options.DeviceGuard, Server: a.webhooks, Fleet: a.fleet, Client: a.config.Client,
			Pods: a.config.InformerFactory.Core().V1().Pods().Lister(), Recorder: a.recorders(Name),
			Username: self.Status.UserInfo.Username, SchedulerNames: listSchedulerNames(a.config),
		})
		a.fleet.SetGuard(a.guard)
		a.stopGuard.Store(new(a.guard.Stop))
		return nil
	})
}
