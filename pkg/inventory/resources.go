package inventory

import (
	"maps"
	"math"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/resource"

	"gpusched.io/gpusched/pkg/packing"
)

// Resources are the amounts that the kubelet accounts for, device plugins' included.
type Resources struct {
	MilliCPU, Memory, Storage, Pods int64
	// Extended has no zero entries.
	Extended map[v1.ResourceName]int64
}

func resourcesOf(list v1.ResourceList) Resources {
	var r Resources
	for name, quantity := range list {
		switch name {
		case v1.ResourceCPU:
			r.MilliCPU = quantity.MilliValue()
		case v1.ResourceMemory:
			r.Memory = quantity.Value()
		case v1.ResourceEphemeralStorage:
			r.Storage = quantity.Value()
		case v1.ResourcePods:
			r.Pods = quantity.Value()
		default:
			r.addExtended(name, quantity.Value())
		}
	}
	return r
}

// Ignore leaves extended resources, named in full or by their domain, to something other than
// the nodes' allocatable amounts, such as an extender. It applies to the pods that name this scheduler.
func (inv *Inventory) Ignore(schedulerName string, resourcesOrDomains ...string) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.ignored[schedulerName] = sets.New(resourcesOrDomains...)
}

func (inv *Inventory) ignores(schedulerName string, name v1.ResourceName) bool {
	domain, _, _ := strings.Cut(string(name), "/")
	return inv.ignored[schedulerName].HasAny(string(name), domain)
}

// Requests returns what a pod requests of its node. For a bound pod, that includes what its devices take of the node.
func Requests(pod *v1.Pod) Resources {
	status := &pod.Status
	r := resourcesOf(resource.PodRequests(pod, resource.PodResourcesOptions{
		UseStatusResources: len(status.ContainerStatuses)+len(status.InitContainerStatuses) > 0 || status.Resources != nil,

		InPlacePodLevelResourcesVerticalScalingEnabled: true,
		UseDRANodeAllocatableResourceClaimStatus:       pod.Spec.NodeName != "",
	}))
	r.Pods = 1
	return r
}

// withoutClaimed leaves out the extended resources that a claim serves. status may be nil.
func (r Resources) withoutClaimed(status *v1.PodExtendedResourceClaimStatus) Resources {
	if status != nil {
		r.Extended = maps.Clone(r.Extended)
		for _, mapping := range status.RequestMappings {
			delete(r.Extended, v1.ResourceName(mapping.ResourceName))
		}
	}
	return r
}

func (r *Resources) addExtended(name v1.ResourceName, amount int64) {
	if r.Extended[name]+amount == 0 {
		delete(r.Extended, name)
		return
	}
	if r.Extended == nil {
		r.Extended = map[v1.ResourceName]int64{}
	}
	r.Extended[name] += amount
}

func (r *Resources) add(other Resources, times int64) {
	r.MilliCPU += times * other.MilliCPU
	r.Memory += times * other.Memory
	r.Storage += times * other.Storage
	r.Pods += times * other.Pods
	for name, amount := range other.Extended {
		r.addExtended(name, times*amount)
	}
}

func (r Resources) equal(other Resources) bool {
	return r.MilliCPU == other.MilliCPU && r.Memory == other.Memory && r.Storage == other.Storage &&
		r.Pods == other.Pods && maps.Equal(r.Extended, other.Extended)
}

func (r Resources) host() packing.Host { return packing.Host{r.MilliCPU, r.Memory, r.Storage} }

// pluginServes tells whether one of the pod's extended resources must come from the node's own count, rather than from DRA.
func (n *node) pluginServes(need *Need, name v1.ResourceName) bool {
	return n.allocatable.Extended[name] > 0 || !need.maps(name)
}

func (n room) free(name v1.ResourceName) int64 {
	return max(n.allocatable.Extended[name]-n.requested.Extended[name], 0)
}

// roomFor counts how many pods with this need fit in what the node has left, leaving devices aside.
func (n room) roomFor(need *Need) int {
	room := int64(math.MaxInt32)
	limit := func(asked, allocatable, requested int64) {
		if asked > 0 {
			room = min(room, max(allocatable-requested, 0)/asked)
		}
	}
	asked := need.Resources
	limit(asked.Pods, n.allocatable.Pods, n.requested.Pods)
	limit(asked.MilliCPU, n.allocatable.MilliCPU, n.requested.MilliCPU)
	limit(asked.Memory, n.allocatable.Memory, n.requested.Memory)
	limit(asked.Storage, n.allocatable.Storage, n.requested.Storage)
	for name, amount := range asked.Extended {
		if n.pluginServes(need, name) {
			limit(amount, n.allocatable.Extended[name], n.requested.Extended[name])
		}
	}
	return int(room)
}
