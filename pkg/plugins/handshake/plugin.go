// Package handshake is the scheduler plugin for claims that a driver's controller allocates. It agrees on a node with
// the controllers through a PodSchedulingContext.
//
// The pod waits in PreBind. So its CPU, its share of a spread and its other devices stay reserved, no other pod is
// delayed, and a handshake that succeeds takes one scheduling cycle.
package handshake

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"gpusched.io/gpusched/pkg/plugins/internal/kit"
)

// Name is the plugin's name in a KubeSchedulerConfiguration. It must precede the GPU plugin in PreFilter, PostFilter and PreBind.
const Name = "Handshake"

const (
	attemptKey     fwk.StateKey = Name
	defaultTimeout              = 30 * time.Second
	// quietTime is how long a pod waits before it is told why. Telling it at once would cost writes for nearly every pod.
	quietTime = 3 * time.Second
)

var (
	_ fwk.PreEnqueuePlugin  = &Plugin{}
	_ fwk.EnqueueExtensions = &Plugin{}
	_ fwk.PreFilterPlugin   = &Plugin{}
	_ fwk.FilterPlugin      = &Plugin{}
	_ fwk.PostFilterPlugin  = &Plugin{}
	_ fwk.ReservePlugin     = &Plugin{}
	_ fwk.PreBindPlugin     = &Plugin{}
	_ fwk.PostBindPlugin    = &Plugin{}
)

// Args are the plugin's arguments in a KubeSchedulerConfiguration.
type Args struct {
	metav1.TypeMeta `json:",inline"`
	// Timeout is how long a pod holds a node while it waits for controllers.
	Timeout metav1.Duration `json:"timeout"`
}

// Plugin does nothing for a pod whose claims the GPU plugin allocates.
type Plugin struct {
	*Broker
	profile       framework.Framework
	timeout       time.Duration
	needsAllNodes func(*v1.Pod) bool
}

// Factory builds the plugin. needsAllNodes tells the pods whose preferences the inventory cannot rank by.
func (b *Broker) Factory(needsAllNodes func(*v1.Pod) bool) frameworkruntime.PluginFactory {
	return func(ctx context.Context, config runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
		args := Args{Timeout: metav1.Duration{Duration: defaultTimeout}}
		if err := kit.DecodeArgs(config, &args); err != nil {
			return nil, fmt.Errorf("arguments of plugin %s: %w", Name, err)
		}
		if args.Timeout.Duration <= 0 {
			return nil, fmt.Errorf("arguments of plugin %s: timeout must be positive", Name)
		}
		b.board.locked(func() {
			b.board.activate = func(pod *v1.Pod) { kit.Activate(ctx, handle, pod) }
		})
		return &Plugin{Broker: b, profile: handle.(framework.Framework), timeout: args.Timeout.Duration, needsAllNodes: needsAllNodes}, nil
	}
}

// Name implements fwk.Plugin.
func (p *Plugin) Name() string { return Name }

// EventsToRegister lists only what brings new nodes within reach. The board wakes pods for claims, classes and contexts.
func (p *Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add | fwk.UpdateNodeLabel}}}, nil
}

// PreEnqueue keeps a new pod out of the queue while its claims are being created, where the GPU plugin cannot.
func (p *Plugin) PreEnqueue(_ context.Context, pod *v1.Pod) *fwk.Status {
	// The upper bound is for a clock that is behind the API server's.
	left := quietTime - time.Since(pod.CreationTimestamp.Time)
	if p.fleet.HasClaims || left <= 0 || left > 2*quietTime || !p.adapter.concerns(pod) {
		return nil
	}
	if _, err := p.look(p.board.open(pod), pod); errors.As(err, &absentError{}) {
		p.wakeAfter(pod, left)
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, err.Error())
	}
	return nil
}

// attempt is one pod's way through a scheduling cycle.
type attempt struct {
	talk *talk
	// standing is as of PreFilter.
	standing
	// survey marks the run of the other plugins that finds the potential nodes.
	survey    bool
	potential []string
	// keptOffNode says that an allocated claim ruled out a node that the plugins before this one accept.
	keptOffNode atomic.Bool
	// selected says that this attempt may have set selectedNode.
	selected bool
	// refusedHere says that the attempt ended in a refusal, so that another node is worth trying at once.
	refusedHere bool
}

// Clone shares the attempt: nothing in it depends on the pods that preemption adds or removes.
func (a *attempt) Clone() fwk.StateData { return a }

// attemptOf returns nil for a pod that needs no handshake.
func attemptOf(state fwk.CycleState) *attempt {
	data, _ := state.Read(attemptKey) // Most pods have none.
	a, _ := data.(*attempt)
	return a
}
