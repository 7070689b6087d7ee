package gpu

import (
	"context"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/claims"
)

const annotationsKey fwk.StateKey = Name + "/annotations"

type annotations map[string]string

func (a annotations) Clone() fwk.StateData { return a }

// AnnotateOnBind has the Binding carry annotations to the pod, which takes no further write.
func AnnotateOnBind(state fwk.CycleState, values map[string]string) {
	merged := annotations{}
	maps.Copy(merged, annotationsIn(state))
	maps.Copy(merged, values)
	state.Write(annotationsKey, merged)
}

func annotationsIn(state fwk.CycleState) annotations {
	data, _ := state.Read(annotationsKey) // Most pods have none.
	values, _ := data.(annotations)
	return values
}

// GetPodWriter returns the writer through which a plugin must write to the pod between Reserve and Bind.
func GetPodWriter(state fwk.CycleState) *claims.PodWriter { return attemptOf(state).podWriter }

// PreBindPreFlight implements fwk.PreBindPlugin.
func (p *Plugin) PreBindPreFlight(
	_ context.Context, state fwk.CycleState, _ *v1.Pod, _ string,
) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	if a := attemptOf(state); len(a.reservation.Grants)+len(a.need.Delegated) == 0 {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return &fwk.PreBindPreFlightResult{AllowParallel: true}, nil
}

// PreBind writes the allocations, and waits for the devices that need preparing.
func (p *Plugin) PreBind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	a := attemptOf(state)
	for _, claim := range a.need.Delegated {
		// The handshake adds these grants. Another scheduler's build may not have it.
		if !slices.ContainsFunc(a.reservation.Grants, func(g claims.Grant) bool { return g.Claim.UID == claim.UID }) {
			return fwk.AsStatus(fmt.Errorf("claim %s has not been allocated by its outside controller", claim.Name))
		}
	}
	if err := p.fleet.Writer.Throttled(ctx, func() error { return p.commit(ctx, a, pod) }); err != nil {
		return fwk.AsStatus(err)
	}
	waits := slices.ContainsFunc(a.reservation.Grants, claims.Grant.Waits)
	if waits || p.awaitsVolume(pod) {
		if err := a.podWriter.Nominate(ctx, nodeName); err != nil {
			klog.FromContext(ctx).Error(err, "Could not record the node that the pod waits for", "pod", klog.KObj(pod))
		}
	}
	if !waits {
		return nil
	}
	p.handle.EventRecorder().Eventf(pod, nil, v1.EventTypeNormal, "BindingConditionsPending", "Scheduling", "Waiting for devices to be prepared for node %s", nodeName)
	for _, grant := range a.reservation.Grants {
		if err := p.fleet.Writer.AwaitDevices(ctx, grant, p.args.BindingTimeout.Duration); err != nil {
			return fwk.AsStatus(err)
		}
	}
	return nil
}

func (p *Plugin) commit(ctx context.Context, a *attempt, pod *v1.Pod) error {
	r := a.reservation
	// Claims from an unfinished attempt are rolled back too, should they fail the check.
	if slices.ContainsFunc(r.Grants, func(g claims.Grant) bool { return g.Claim.Status.Allocation != nil }) {
		a.progress = claimsWritten
	}
	if slices.ContainsFunc(r.Grants, func(g claims.Grant) bool { return g.Claim.Status.Allocation == nil }) {
		if err := p.fleet.WaitForGuard(ctx, pod, true); err != nil {
			return err
		}
	}
	if err := p.fleet.Confirm(r); err != nil {
		return err
	}
	if r.Extended != nil && pod.Status.ExtendedResourceClaimStatus != nil {
		// While the status names another claim, a ResourceQuota would count both the pod and its new claim.
		if err := a.podWriter.SetExtendedStatus(ctx, r.Extended); err != nil {
			return err
		}
	}
	for _, grant := range r.Grants {
		a.progress = claimsWritten
		if err := p.fleet.Writer.Commit(ctx, pod, grant); err != nil {
			return err
		}
	}
	if err := a.podWriter.SetNodeResourceStatuses(ctx, r.NodeResources); err != nil {
		return err
	}
	if r.Extended == nil {
		return nil
	}
	// The status is written last, because it keeps the pod off nodes with a device plugin for good.
	return a.podWriter.SetExtendedStatus(ctx, r.Extended)
}

// awaitsVolume tells whether VolumeBinding will wait for a volume to be provisioned.
func (p *Plugin) awaitsVolume(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume v1.Volume) bool {
		if volume.PersistentVolumeClaim == nil {
			return volume.Ephemeral != nil
		}
		claim, err := p.volumes.PersistentVolumeClaims(pod.Namespace).Get(volume.PersistentVolumeClaim.ClaimName)
		return err == nil && claim.Spec.VolumeName == ""
	})
}

// Bind binds the pod, unless another claim turns out to hold its devices. The
// watch has delivered this pod's allocations by now, and so all earlier ones.
func (p *Plugin) Bind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	a := attemptOf(state)
	return fwk.AsStatus(p.fleet.Writer.Throttled(ctx, func() error {
		if err := p.confirmBinding(ctx, a, pod); err != nil {
			return err
		}
		inDoubt, err := a.podWriter.Bind(ctx, nodeName, annotationsIn(state))
		if inDoubt {
			a.progress = maybeBound
		}
		return err
	}))
}

func (p *Plugin) confirmBinding(ctx context.Context, a *attempt, pod *v1.Pod) error {
	if p.fleet.UsesPluginGPUs(pod, a.reservation.Node) {
		if err := p.fleet.WaitForGuard(ctx, pod, false); err != nil {
			return err
		}
		if err := p.fleet.ConfirmPluginGPUs(a.reservation); err != nil {
			return err
		}
	}
	return p.fleet.Confirm(a.reservation)
}
