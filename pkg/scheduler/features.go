package scheduler

import (
	"context"

	configv1 "k8s.io/kube-scheduler/config/v1"
)

// feature is a part of the scheduler beyond the GPU plugin.
type feature struct {
	// tune enables the feature's plugins in a profile.
	tune func(*configv1.Plugins)
	// install adds its plugins, webhooks and controllers.
	install func(context.Context, *assembly) error
}

// features are tuned in this order, after the GPU plugin. Where two put their plugin first, the later one wins.
var features = []feature{
	{tuneGangs, installGangs},
	{tuneHandshake, installHandshake},
	{tuneSpread, installSpread},
}
