// Package gpu is the scheduler plugin that allocates ResourceClaims from the inventory. It replaces DynamicResources.
package gpu

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/kubernetes/pkg/scheduler/util"

	"gpusched.io/gpusched/pkg/gputype"
	"gpusched.io/gpusched/pkg/inventory/live"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "GPU"

// claimGrace is how long a new pod waits quietly for its claims. Reporting it at once would cost two writes for nearly every pod.
const claimGrace = 3 * time.Second

var (
	_ fwk.PreEnqueuePlugin  = &Plugin{}
	_ fwk.EnqueueExtensions = &Plugin{}
	_ fwk.PreFilterPlugin   = &Plugin{}
	_ fwk.FilterPlugin      = &Plugin{}
	_ fwk.PostFilterPlugin  = &Plugin{}
	_ fwk.PreScorePlugin    = &Plugin{}
	_ fwk.ScorePlugin       = &Plugin{}
	_ fwk.ReservePlugin     = &Plugin{}
	_ fwk.PreBindPlugin     = &Plugin{}
	_ fwk.BindPlugin        = &Plugin{}
)

// Plugin must not implement SignPlugin: a result for one pod says nothing about the devices left for the next.
type Plugin struct {
	handle  fwk.Handle
	fleet   *live.Fleet
	args    Args
	volumes corelisters.PersistentVolumeClaimLister
}

// Factory registers the plugin in another scheduler build. Its profiles share one inventory.
func Factory() frameworkruntime.PluginFactory {
	var fleet *live.Fleet
	return func(ctx context.Context, config runtime.Object, handle fwk.Handle) (_ fwk.Plugin, err error) {
		if fleet == nil {
			if fleet, err = live.Watch(ctx, handle.KubeConfig(), handle.ClientSet(), handle.SharedInformerFactory()); err != nil {
				return nil, err
			}
		}
		return FactoryFor(fleet)(ctx, config, handle)
	}
}

// FactoryFor is Factory with a given fleet.
func FactoryFor(fleet *live.Fleet) frameworkruntime.PluginFactory {
	return func(_ context.Context, config runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
		args, err := readArgs(config)
		if err != nil {
			return nil, fmt.Errorf("arguments of plugin %s: %w", Name, err)
		}
		fleet.SetStrategy(handle.ProfileName(), args.Strategy)
		fleet.AddSettings(args.Settings)
		// The handle gets its queue only after the plugins are built.
		fleet.WakeThrough(func(logger klog.Logger, pods map[string]*v1.Pod) { handle.Activate(logger, pods) })
		volumes := handle.SharedInformerFactory().Core().V1().PersistentVolumeClaims().Lister()
		return &Plugin{handle: handle, fleet: fleet, args: args, volumes: volumes}, nil
	}
}

// Name implements fwk.Plugin.
func (p *Plugin) Name() string { return Name }

// EventsToRegister leaves out claims, slices, classes and nodes. The queue could hear of
// those before the inventory has, so the inventory wakes the pods itself.
func (p *Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	const changesNeed = fwk.UpdatePodGeneratedResourceClaim | fwk.UpdatePodToleration | fwk.UpdatePodScaleDown
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: changesNeed}},
		{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.Update}, QueueingHintFn: afterChangeOfType},
	}, nil
}

// afterChangeOfType retries a pod whose GPU type has been corrected.
func afterChangeOfType(_ klog.Logger, _ *v1.Pod, oldObject, newObject any) (fwk.QueueingHint, error) {
	before, after, err := util.As[*v1.Pod](oldObject, newObject)
	if err != nil || before.Annotations[gputype.Annotation] != after.Annotations[gputype.Annotation] {
		return fwk.Queue, err
	}
	return fwk.QueueSkip, nil
}

// PreEnqueue keeps a new pod out of the queue while its claims are being created.
func (p *Plugin) PreEnqueue(_ context.Context, pod *v1.Pod) *fwk.Status {
	// The upper bound is for a clock that is behind the API server's.
	alarm := pod.CreationTimestamp.Add(claimGrace)
	left := time.Until(alarm)
	if len(pod.Spec.ResourceClaims) > 0 && left > 0 && left < 2*claimGrace && p.fleet.HasClaims && p.fleet.Synced() && p.fleet.AwaitsClaims(pod, alarm) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "waiting for claims")
	}
	return nil
}
