package ledger

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/pkg/spread"
)

// errPolicyChanged means that the variants must be built again.
var errPolicyChanged = errors.New("the policy has just changed")

// Admitter chooses the targets of new pods, for the webhook and for simulations alike.
type Admitter struct {
	*Ledger
	// GetOwner is called only under overriders.
	GetOwner func(context.Context, *v1.Pod) (Owner, error)
	// GetGangSize returns 0 for a pod that names no known PodGroup.
	GetGangSize func(*v1.Pod) int
	// WithFilter calls use once, with a filter that is valid during that call, or nil if the filters are busy.
	WithFilter func(ctx context.Context, use func(NodeFilter))
}

// Admit returns a pod as it should be created, which may be pod itself. A dry run books nothing.
func (a *Admitter) Admit(ctx context.Context, pod *v1.Pod, isDryRun bool) (*v1.Pod, error) {
	if pod.Spec.NodeName != "" {
		return pod, nil
	}
	for {
		admitted, err := a.admitOnce(ctx, pod, isDryRun)
		if errors.Is(err, errPolicyChanged) {
			continue
		}
		if err != nil && !isDryRun {
			a.recordDenial(pod, err)
		}
		return admitted, err
	}
}

func (a *Admitter) recordDenial(pod *v1.Pod, err error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if p := a.governing(pod); p != nil {
		p.recordRejection(pod, spread.NoTarget, err.Error(), time.Now())
	}
}

func (a *Admitter) admitOnce(ctx context.Context, pod *v1.Pod, isDryRun bool) (*v1.Pod, error) {
	if booked := a.getBookedPod(pod); booked != nil {
		return a.readmit(ctx, pod, booked, isDryRun)
	}
	p := a.PolicyOf(pod)
	if p == nil {
		return pod, nil
	}
	if p.HasCurrentPin(pod) {
		// This is a copy of a pinned pod, so the overriders have been applied.
		pod = pod.DeepCopy()
		delete(pod.Annotations, spread.RevertAnnotation)
		return pod, nil
	}
	original := spread.WithoutAnnotations(pod)
	if !p.Pins(original) || p.Err != nil && !p.Overrides() {
		return requireAnyTarget(p, pod, original), nil
	}
	v, err := a.prepareVariants(ctx, p, original, nil)
	if err != nil {
		return nil, err
	}
	return a.book(ctx, v, pod, isDryRun)
}

// readmit is for the API server's second call, after a later webhook has changed the pod that was returned as booked.
func (a *Admitter) readmit(ctx context.Context, pod, booked *v1.Pod, isDryRun bool) (*v1.Pod, error) {
	original, err := spread.RevertReinvoked(pod, booked)
	if _, isRevertible := pod.Annotations[spread.RevertAnnotation]; !isRevertible || err != nil {
		return pod, nil //nolint:nilerr // The first choice stands.
	}
	p := a.PolicyOf(original)
	if p == nil || !p.Pins(original) {
		if !isDryRun {
			a.cancelBooking(pod)
		}
		return original, nil
	}
	v, err := a.prepareVariants(ctx, p, original, booked)
	if err != nil {
		// Another target's overriders may not suit a later change, such as a digest that was added to the image.
		return spread.OverrideNewContainers(pod, p.GetPinnedOverriders(pod), &booked.Spec)
	}
	return a.book(ctx, v, pod, isDryRun)
}

func (l *Ledger) cancelBooking(pod *v1.Pod) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if booking := l.findBooking(pod); booking != nil {
		l.drop(booking)
	}
}

func (a *Admitter) getBookedPod(pod *v1.Pod) *v1.Pod {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if booking := a.findBooking(pod); booking != nil {
		return booking.pod
	}
	return nil
}

// requireAnyTarget shows autoscalers that a node outside every target is of no use. original lacks our annotations.
func requireAnyTarget(p *spread.Policy, pod, original *v1.Pod) *v1.Pod {
	if terms := p.ListUnionTerms(original); len(terms) > 0 && p.Err == nil && spread.IsReplaceable(original) {
		restricted := original.DeepCopy()
		spread.RequireNodes(restricted, terms)
		spread.RecordRevert(original, restricted)
		return restricted
	}
	if _, _, hasAnnotation := spread.PinOf(pod); hasAnnotation {
		return original
	}
	return pod
}

// prepareVariants takes as booked the pod that an earlier call returned for this creation, or nil.
func (a *Admitter) prepareVariants(ctx context.Context, p *spread.Policy, original, booked *v1.Pod) (*variants, error) {
	var owner Owner
	if p.Overrides() {
		var err error
		if owner, err = a.GetOwner(ctx, original); err != nil {
			return nil, err
		}
	}
	if owner.Template == nil && booked != nil {
		// At least the sidecars that were injected since can be told from the pod's own containers.
		owner.Template = &v1.PodSpec{}
		for _, c := range booked.Spec.Containers {
			owner.Template.Containers = append(owner.Template.Containers, v1.Container{Name: c.Name})
		}
	}
	v, err := a.buildVariants(ctx, p, original, owner)
	if err == nil && p.Overrides() {
		v.groupSize = max(v.groupSize, a.GetGangSize(original))
	}
	return v, err
}

// book chooses a target for received, and returns it pinned.
func (a *Admitter) book(ctx context.Context, v *variants, received *v1.Pod, isDryRun bool) (pinned *v1.Pod, err error) {
	a.WithFilter(ctx, func(filter NodeFilter) { pinned, err = a.bookWithFilter(ctx, v, received, filter, isDryRun) })
	return pinned, err
}

func (l *Ledger) bookWithFilter(
	ctx context.Context, v *variants, received *v1.Pod, filter NodeFilter, isDryRun bool,
) (*v1.Pod, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	p := l.governing(v.original)
	if p == nil || p.Policy != v.policy {
		return nil, errPolicyChanged
	}
	l.regroup(p)
	name, keptTarget, earlier := cmp.Or(v.original.Name, rand.Text()), spread.NoTarget, l.findBooking(received)
	if earlier != nil {
		name, keptTarget = received.Annotations[spread.BookingAnnotation], p.pinnedTarget(received)
	}
	if replaced := l.members[received.Namespace][getBookingUID(name)]; replaced != nil && !isDryRun {
		if replaced != earlier {
			// This is a second try to create a named pod.
			l.presumeRejected(replaced)
		}
		l.drop(replaced)
	}
	chosen := l.choose(ctx, p, v, filter, keptTarget)
	var pinned *v1.Pod
	var err error
	switch chosen.target {
	case spread.NoTarget:
		return v.original, nil
	case keptTarget:
		pinned, err = spread.OverrideNewContainers(received, p.GetPinnedOverriders(received), &earlier.pod.Spec)
	default:
		pinned = v.getPod(chosen.target).DeepCopy()
		p.Pin(pinned, p.targets.Names[chosen.target])
	}
	if err != nil {
		return nil, err
	}
	delete(pinned.Annotations, spread.RevertAnnotation)
	delete(pinned.Annotations, spread.BookingAnnotation)
	if spread.RecordRevert(v.original, pinned); isDryRun {
		return pinned, nil
	}
	metav1.SetMetaDataAnnotation(&pinned.ObjectMeta, spread.BookingAnnotation, name)
	l.addBooking(pinned, name, chosen, v.groupSize, time.Now())
	return pinned, nil
}
