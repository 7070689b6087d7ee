package gang

import (
	"context"

	utilfeature "k8s.io/apiserver/pkg/util/feature"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/gangscheduling"
)

// newNativeQuorum builds upstream's GangScheduling plugin. It demands minCount unfinished members at all times, so the
// profile leaves its PreEnqueue to the Gang plugin, which calls it unless the quorum is waived. The Gang plugin's
// PreBind does the work of its Permit.
func newNativeQuorum(ctx context.Context, handle fwk.Handle) (*gangscheduling.GangScheduling, error) {
	plugin, err := gangscheduling.New(ctx, nil, handle, feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate))
	if err != nil {
		return nil, err
	}
	return plugin.(*gangscheduling.GangScheduling), nil
}

// isQuorumWaived tells whether a native PodGroup needs fewer than minCount unfinished members.
func (d *Directory) isQuorumWaived(k key) bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	g := d.gangs[k]
	return g != nil && g.spec != nil && (g.isStarted || g.succeeded > 0)
}

// WithWaivedQuorum wraps a profile so that upstream's cycle for native PodGroups honours isQuorumWaived.
// The framework finds the plugin for this extension point by its name, so no configuration can replace it.
func (d *Directory) WithWaivedQuorum(profile framework.Framework) framework.Framework {
	if !d.native {
		return profile
	}
	return waivingProfile{profile, d}
}

type waivingProfile struct {
	framework.Framework
	directory *Directory
}

// RunPlacementFeasiblePlugins counts a group whose quorum is waived as having minCount members scheduled.
func (p waivingProfile) RunPlacementFeasiblePlugins(
	ctx context.Context, state fwk.PlacementCycleState, info fwk.PodGroupInfo, progress framework.PlacementProgress,
) *fwk.Status {
	if group := info.GetPodGroup(); group != nil && group.Spec.SchedulingPolicy.Gang != nil && p.directory.isQuorumWaived(keyOf(group, true)) {
		progress.Scheduled += int(group.Spec.SchedulingPolicy.Gang.MinCount)
	}
	return p.Framework.RunPlacementFeasiblePlugins(ctx, state, info, progress)
}
