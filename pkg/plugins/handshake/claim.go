package handshake

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"gpusched.io/gpusched/pkg/apis/podscheduling"
	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
)

// adapter is what differs between the versions of the claim API.
type adapter interface {
	// concerns tells whether a pod has a claim that the GPU plugin does not allocate.
	concerns(*v1.Pod) bool
	// resolve returns the pod with the latest known names of its claims.
	resolve(*v1.Pod) (*v1.Pod, error)
	// read returns those claims of a resolved pod. The error says what keeps the pod off every node.
	read(*v1.Pod) (claimList, error)
	// reserve lets the reservation's pod use its claims, which are all allocated.
	reserve(context.Context, *inventory.Reservation, claimList) error
	// release takes an unbound pod out of claims, and has those deallocated that nothing else uses.
	release(context.Context, *v1.Pod, claimList) error
}

// absentError is about something that a new pod is likely to have within moments.
type absentError struct{ error }

// claim is a claim of any API version, as one pod sees it.
type claim struct {
	// Of an older version, only the metadata, the consumers and the allocation's node selector are filled in.
	*resourceapi.ResourceClaim
	// entry is its name in the pod's spec, by which controllers answer.
	entry  string
	driver string
	// suitable holds the node selectors of its classes.
	suitable []*v1.NodeSelector
	// fixed says that its allocation was not made for a pod, so that deallocating would not move it.
	fixed bool
}

func newClaim(pod *v1.Pod, object *resourceapi.ResourceClaim, driver string) claim {
	c := claim{ResourceClaim: object, driver: driver}
	for i, entry := range pod.Spec.ResourceClaims {
		if name, _, err := resourceclaim.Name(pod, &pod.Spec.ResourceClaims[i]); err == nil && name != nil && *name == object.Name {
			c.entry = entry.Name
			break
		}
	}
	return c
}

// reaches tells whether the claim is usable on a node or, if it is not allocated, could be.
func (c claim) reaches(node *v1.Node) bool {
	selectors := c.suitable
	if c.Status.Allocation != nil {
		selectors = []*v1.NodeSelector{c.Status.Allocation.NodeSelector}
	}
	return !slices.ContainsFunc(selectors, func(selector *v1.NodeSelector) bool {
		if selector == nil {
			return false
		}
		matches, err := nodeaffinity.NewLazyErrorNodeSelector(selector).Match(node)
		return !matches || err != nil
	})
}

type claimList []claim

func (l claimList) where(keep func(claim) bool) claimList {
	return slices.DeleteFunc(slices.Clone(l), func(c claim) bool { return !keep(c) })
}

func (l claimList) pending() claimList {
	return l.where(func(c claim) bool { return c.Status.Allocation == nil })
}

func (l claimList) unanswered(offer *podscheduling.PodSchedulingContext) claimList {
	return l.where(func(c claim) bool { return offer.AnswerFor(c.entry) == nil })
}

// refusals maps the nodes that the claims' controllers find unsuitable to one driver that does.
func (l claimList) refusals(offer *podscheduling.PodSchedulingContext) map[string]string {
	refused := map[string]string{}
	for _, c := range l {
		if answer := offer.AnswerFor(c.entry); answer != nil {
			for _, node := range answer.UnsuitableNodes {
				refused[node] = c.driver
			}
		}
	}
	return refused
}

// stuck returns the allocations to give back when a pod fits nowhere: those that an unfinished
// attempt left it, and unused ones that kept it off a node which it could otherwise have had.
func (l claimList) stuck(pod *v1.Pod, keptOffNode bool) claimList {
	return l.where(func(c claim) bool {
		return c.Status.Allocation != nil && (claims.ReservedFor(c.ResourceClaim, pod) ||
			keptOffNode && !c.fixed && len(c.Status.ReservedFor) == 0 && c.Status.Allocation.NodeSelector != nil)
	})
}

func (l claimList) objects() []*resourceapi.ResourceClaim {
	objects := make([]*resourceapi.ResourceClaim, len(l))
	for i, c := range l {
		objects[i] = c.ResourceClaim
	}
	return objects
}

func (l claimList) drivers() []string {
	names := sets.New[string]()
	for _, c := range l {
		names.Insert(c.driver)
	}
	return sets.List(names)
}

// nameDrivers is for messages.
func (l claimList) nameDrivers() string {
	return "driver " + strings.Join(l.drivers(), " and driver ")
}
