package scheduler

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// healthCheckTimeout is below the timeouts of the chart's probes. The kubelet restarts only after repeated failures.
const healthCheckTimeout = 3 * time.Second

type healthCheck = func(context.Context) error

// listHealthChecks returns the checks for each path. The chart's probes do not use /healthz: a restart would
// not make the webhooks reachable, and a leader that is never ready would stall the rollout that does.
func (a *assembly) listHealthChecks() map[string][]healthCheck {
	checks := map[string][]healthCheck{
		"/livez":   {a.fleet.CheckLock},
		"/readyz":  {a.fleet.API.CheckPermissions},
		"/healthz": {a.fleet.CheckLock, a.fleet.API.CheckPermissions},
	}
	if a.guard != nil {
		checks["/healthz"] = append(checks["/healthz"], a.guard.CheckReachable)
	}
	return checks
}

// withHealthChecks makes a path answer with status 500 if one of its checks fails within timeout.
// Upstream's server accepts no further health checks, so its authorizer is the only hook on these requests.
func withHealthChecks(
	next authorizer.Authorizer, checks map[string][]healthCheck, timeout time.Duration,
) authorizer.Authorizer {
	authorize := func(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
		decision, reason, err := authorizer.DecisionAllow, "", error(nil)
		if next != nil {
			decision, reason, err = next.Authorize(ctx, request)
		}
		if decision != authorizer.DecisionAllow {
			return decision, reason, err
		}
		ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timeout after %s", timeout))
		defer cancel()
		for _, check := range checks[request.GetPath()] {
			if err := check(ctx); err != nil {
				return authorizer.DecisionNoOpinion, "", fmt.Errorf("health check failed: %w", err)
			}
		}
		return decision, reason, err
	}
	return authorizer.AuthorizerFunc(authorize)
}
