package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/placement"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// Outcome is the result of one attempt to place a pod.
type Outcome struct {
	// Node is empty if the pod is refused. Reason then has the message that the scheduler would put on it.
	Node, Reason string
	// LacksDevices says that no node has the devices, and that CPU and memory have no part in the Reason.
	LacksDevices bool
	Grants       []claims.Grant
}

// Place runs one scheduling cycle for a pod that has been Set, and then does in memory what binding would write.
func (o *Offline) Place(ctx context.Context, pod *v1.Pod) (Outcome, error) {
	if reason := o.heldBack(pod); reason != "" {
		return Outcome{Reason: reason}, nil
	}
	ctx = placement.WithoutTimeout(ctx)
	profile := o.profileOf(pod)
	info, err := framework.NewPodInfo(pod)
	if err != nil {
		return Outcome{Reason: err.Error()}, nil
	}
	state := framework.NewCycleState()
	result, err := o.sched.SchedulePod(ctx, profile, state, &framework.QueuedPodInfo{PodInfo: info})
	if need := gpu.NeedOf(state); need != nil && len(need.Delegated) > 0 {
		return Outcome{Reason: fmt.Sprintf("claim %s is allocated by an outside controller, whose answer cannot be foreseen", need.Delegated[0].Name)}, nil
	}
	if refusal, refused := errors.AsType[*framework.FitError](err); refused {
		return o.refuse(ctx, state, pod, refusal), ctx.Err()
	}
	if err != nil {
		return Outcome{Reason: err.Error()}, ctx.Err()
	}
	bound := new(*pod)
	bound.Spec.NodeName, bound.Status.NominatedNodeName = result.SuggestedHost, ""
	if status := profile.RunReservePluginsReserve(ctx, state, bound, result.SuggestedHost); !status.IsSuccess() {
		profile.RunReservePluginsUnreserve(ctx, state, bound, result.SuggestedHost)
		return Outcome{Reason: status.Message()}, nil
	}
	reservation := gpu.ReservationOf(state)
	err = o.bind(bound, reservation)
	profile.RunPostBindPlugins(ctx, state, bound, result.SuggestedHost)
	return Outcome{Node: result.SuggestedHost, Grants: reservation.Grants}, err
}

// refuse lets the PostFilter plugins have their say.
func (o *Offline) refuse(ctx context.Context, state fwk.CycleState, pod *v1.Pod, refusal *framework.FitError) Outcome {
	diagnosis := &refusal.Diagnosis
	if _, status := o.profileOf(pod).RunPostFilterPlugins(ctx, state, pod, diagnosis.NodeToStatus); status.Code() != fwk.Error {
		diagnosis.PostFilterMsg = status.Message()
	}
	everywhere := diagnosis.PreFilterMsg != "" && diagnosis.UnschedulablePlugins.Equal(sets.New(gpu.Name)) && gpu.NeedOf(state) != nil
	// Earmarks and a SpreadPolicy add words that depend on the pod's size.
	plain := !o.Inventory.HasEarmarks() && (o.admitter == nil || o.admitter.PolicyOf(pod) == nil)
	return Outcome{Reason: refusal.Error(), LacksDevices: everywhere && plain}
}

// heldBack says what keeps a pod from being tried at all.
func (o *Offline) heldBack(pod *v1.Pod) string {
	switch {
	case pod.DeletionTimestamp != nil:
		return "the pod is being deleted"
	case len(pod.Spec.SchedulingGates) > 0:
		return "waiting for the removal of scheduling gate " + pod.Spec.SchedulingGates[0].Name
	case o.sched.Cache.NodeCount() == 0:
		return scheduler.ErrNoNodesAvailable.Error()
	}
	return ""
}

func (o *Offline) bind(pod *v1.Pod, r *inventory.Reservation) error {
	for _, grant := range r.Grants {
		if grant.Claim.UID == "" {
			grant.Claim.UID = types.UID("ResourceClaim/" + claims.KeyOf(grant.Claim).String())
		}
		if err := o.reserveFor(pod, grant); err != nil {
			return err
		}
	}
	pod.Status.ExtendedResourceClaimStatus, pod.Status.NodeAllocatableResourceClaimStatuses = r.Extended, r.NodeResources
	return o.Set(pod)
}

func (o *Offline) reserveFor(pod *v1.Pod, grant claims.Grant) error {
	claim := new(*grant.Claim)
	claim.Status.Allocation = grant.Allocation
	if !claims.ReservedFor(claim, pod) {
		user := resourceapi.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID}
		claim.Status.ReservedFor = append(slices.Clip(claim.Status.ReservedFor), user)
	}
	return o.Set(claim)
}

// Vacate takes a bound pod away, and frees those of its allocated claims that it alone uses. Pods can be brought back in any order.
func (o *Offline) Vacate(pod *v1.Pod, allocated []*resourceapi.ResourceClaim) (bringBack func() error, err error) {
	latest := func(claim *resourceapi.ResourceClaim) *resourceapi.ResourceClaim {
		return o.Inventory.Claim(claims.KeyOf(claim))
	}
	failures := []error{o.events.remove(pod)}
	for _, original := range allocated {
		claim := new(*latest(original))
		claim.Status.ReservedFor = slices.DeleteFunc(slices.Clone(claim.Status.ReservedFor), func(user resourceapi.ResourceClaimConsumerReference) bool {
			return user.UID == pod.UID
		})
		if len(claim.Status.ReservedFor) == 0 {
			claim.Status.Allocation = nil
		}
		failures = append(failures, o.Set(claim))
	}
	return func() error {
		failures := []error{o.Set(pod)}
		for _, original := range allocated {
			failures = append(failures, o.reserveFor(pod, claims.Grant{Claim: latest(original), Allocation: original.Status.Allocation}))
		}
		return errors.Join(failures...)
	}, errors.Join(failures...)
}
