package scheduler

import (
	"context"

	"k8s.io/client-go/kubernetes"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"

	"gpusched.io/gpusched/pkg/leadership"
)

// installTerm makes the elector report to a new Term, and makes config.Client and every later client of
// config.KubeConfig refuse writes once the Lease may have expired. It returns nil without leader election.
func installTerm(ctx context.Context, config *appconfig.CompletedConfig) (*leadership.Term, error) {
	election := config.LeaderElection
	if election == nil {
		return nil, nil
	}
	// Term sends one read at a time, which must not wait for the rate limiter.
	unlimited := rest.CopyConfig(config.KubeConfig)
	unlimited.QPS = -1
	client, err := coordinationclient.NewForConfig(unlimited)
	if err != nil {
		return nil, err
	}
	lease := config.ComponentConfig.LeaderElection
	term := leadership.NewTerm(leadership.Config{
		Leases: client.Leases(lease.ResourceNamespace), LeaseName: lease.ResourceName,
		Identity: election.Lock.Identity(), RenewDeadline: election.RenewDeadline,
		OnLost: func(cause error) {
			if ctx.Err() == nil {
				// The message and the exit status are kube-scheduler's.
				klog.FromContext(ctx).Error(cause, "Leaderelection lost")
				klog.FlushAndExit(klog.ExitFlushTimeout, 1)
			}
		},
	})
	election.Lock = term.WrapLock(election.Lock)
	config.KubeConfig.Wrap(term.WrapTransport)
	config.Client, err = kubernetes.NewForConfig(config.KubeConfig)
	return term, err
}

func listSchedulerNames(config *appconfig.CompletedConfig) []string {
	var names []string
	for _, profile := range config.ComponentConfig.Profiles {
		names = append(names, profile.SchedulerName)
	}
	return names
}
