package inventory

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/gputype"
)

// attemptBudget bounds how long one pod can keep the others waiting, to some tens
// of milliseconds. What it leaves undecided is searched in the background.
var attemptBudget = allocator.Budget{Total: 4 << 20, PerSearch: 1 << 17}

// Need is what a pod asks of a node, as of one moment.
type Need struct {
	Pod       *v1.Pod
	Resources Resources
	// Pinned claims are allocated already, and so restrict the pod's choice of node.
	Pinned []claims.Grant
	// Unallocated claims are the inventory's to allocate, Delegated ones an outside controller's.
	Unallocated, Delegated []*resourceapi.ResourceClaim
	// Abandoned claims were created for the pod's extended resources by an attempt that did not finish.
	Abandoned []*resourceapi.ResourceClaim

	pins []*nodeaffinity.LazyErrorNodeSelector
	// skipsNodeOperations says that a pinned claim needs a kubelet that can.
	skipsNodeOperations bool
	// mappings are the pod's extended resources that a class can serve.
	mappings []claims.Mapping
	// served says that one of the pinned claims covers the mappings.
	served bool
	// claimedResources are those in the pod's status.extendedResourceClaimStatus, which no client can clear.
	// The kubelet then expects a claim for them on every node.
	claimedResources []v1.ResourceName
	// extendedClaimName is the name in that status if no claim has it now. A ResourceQuota would count
	// a claim of any other name in addition to the pod.
	extendedClaimName string
	// plans are keyed by the set of mappings that a node has no device plugin for.
	plans map[uint64]*plan
	// counted are the pod's extended resources that stand for GPUs or RDMA slots.
	counted    []v1.ResourceName
	countsRDMA bool
	types      gputype.Wanted
	images     []string
	spreads    bool
	required   nodeaffinity.RequiredNodeAffinity
	preferred  *nodeaffinity.PreferredSchedulingTerms
	key        needKey
	budget     allocator.Budget
}

// plan is the claims to allocate on one kind of node.
type plan struct {
	claims   []*resourceapi.ResourceClaim
	extended *claims.Extended
	shape    *allocator.Shape
	// err says why there is no shape.
	err error
}

func (p *plan) listGrants(allocations []*resourceapi.AllocationResult) (grants []claims.Grant) {
	for i, allocation := range allocations {
		grants = append(grants, claims.Grant{Claim: p.claims[i], Allocation: allocation})
	}
	return grants
}

// getExtendedStatus returns what the pod's status must say about its extended resources, or nil.
func (p *plan) getExtendedStatus(need *Need) *v1.PodExtendedResourceClaimStatus {
	if need.served {
		return need.Pod.Status.ExtendedResourceClaimStatus
	} else if p.extended != nil {
		return p.extended.Status
	}
	return nil
}

// needKey is equal for pods that every node judges alike.
type needKey struct {
	shape        *allocator.Shape
	classChanges uint64
	rest         string
}

// Kind is equal for pods that every node judges alike.
type Kind struct{ key needKey }

// Kind groups the pod with its like.
func (need *Need) Kind() Kind { return Kind{need.key} }

// Need reads a pod and its claims. The error says what keeps the pod off every node.
func (inv *Inventory) Need(pod *v1.Pod) (*Need, error) {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	return inv.need(pod)
}

// NeedWith is Need for a pod whose claims do not exist yet.
func (inv *Inventory) NeedWith(pod *v1.Pod, podClaims []*resourceapi.ResourceClaim) (*Need, error) {
	if err := CheckPodLimits(pod); err != nil {
		return nil, err
	}
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	return inv.needWith(pod, podClaims)
}

// need also learns from the pod, and so needs the pools settled.
func (inv *Inventory) need(pod *v1.Pod) (*Need, error) {
	if err := CheckPodLimits(pod); err != nil {
		return nil, err
	}
	podClaims, err := claims.Of(pod, inv.claim)
	if err != nil {
		return nil, err
	}
	need, err := inv.needWith(pod, podClaims)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(need.checkClaimedResources(), inv.checkMappedClaims(need)); err != nil {
		return nil, err
	}
	inv.guardResources(need.Resources)
	inv.recall()
	inv.observe(need)
	inv.learnIfDue()
	return need, nil
}

func (inv *Inventory) needWith(pod *v1.Pod, podClaims []*resourceapi.ResourceClaim) (*Need, error) {
	need := inv.newNeed(pod)
	for _, api := range podClaims {
		switch allocation := inv.claims[claims.KeyOf(api)].allocation(); {
		case allocation != nil:
			need.pin(api, allocation)
		case claims.Controller(api, inv.class) != "":
			need.Delegated = append(need.Delegated, api)
		default:
			need.Unallocated = append(need.Unallocated, api)
		}
	}
	inv.readExtendedClaims(need)
	if err := inv.completeNeed(need); err != nil {
		return nil, err
	}
	return need, nil
}

// newNeed reads all but the pod's claims.
func (inv *Inventory) newNeed(pod *v1.Pod) *Need {
	need := &Need{
		Pod: pod, Resources: Requests(pod), required: nodeaffinity.GetRequiredNodeAffinity(pod), budget: attemptBudget,
		types: gputype.Parse(pod.Annotations[gputype.Annotation]), images: imagesOf(pod), spreads: inv.strategies[pod.Spec.SchedulerName] == Spread,
	}
	for _, name := range slices.Sorted(maps.Keys(need.Resources.Extended)) {
		if class := inv.classServing(name); class != nil {
			need.mappings = append(need.mappings, claims.Mapping{Resource: name, Class: class.Name})
		} else if inv.ignores(pod.Spec.SchedulerName, name) {
			delete(need.Resources.Extended, name)
			continue
		}
		if rdma := gputype.IsRDMA(name); rdma || inv.settings.GPUTypes.IsResource(name) {
			need.counted, need.countsRDMA = append(need.counted, name), need.countsRDMA || rdma
		}
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		// Terms that do not parse are reported by the NodeAffinity plugin.
		need.preferred, _ = nodeaffinity.NewPreferredSchedulingTerms(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	return need
}

func (inv *Inventory) completeNeed(need *Need) error {
	shape, err := inv.catalog.Shape(need.Unallocated, inv.class)
	if err != nil {
		return err
	}
	need.plans = map[uint64]*plan{0: {claims: need.Unallocated, shape: shape}}
	need.key = needKey{shape, inv.classChanges, need.describe()}
	if inv.HasDeviceNodeResources() {
		need.key.rest += need.describeClaimUse()
	}
	return nil
}

func (need *Need) pin(api *resourceapi.ResourceClaim, allocation *resourceapi.AllocationResult) {
	need.Pinned = append(need.Pinned, claims.Grant{Claim: api, Allocation: allocation})
	for i := range allocation.Devices.Results {
		need.skipsNodeOperations = need.skipsNodeOperations || len(allocation.Devices.Results[i].SkipNodeOperations) > 0
	}
	if allocation.NodeSelector != nil {
		need.pins = append(need.pins, nodeaffinity.NewLazyErrorNodeSelector(allocation.NodeSelector))
	}
}

func (inv *Inventory) readExtendedClaims(need *Need) {
	pod := need.Pod
	status := pod.Status.ExtendedResourceClaimStatus
	for key := range inv.extendedClaims[pod.UID] {
		switch api := inv.claim(key); {
		case status != nil && status.ResourceClaimName == key.Name &&
			api.Status.Allocation != nil && api.DeletionTimestamp == nil:
			need.pin(api, api.Status.Allocation)
			need.served = true
		case claims.UsedByOthers(api, pod) && !claims.HasConsumer(api, pod):
			// Release would leave it as it is, so the pod must not wait for that.
		case api.DeletionTimestamp == nil || api.Status.Allocation != nil:
			need.Abandoned = append(need.Abandoned, api)
		}
	}
	if status == nil || pod.Spec.NodeName != "" {
		return
	}
	for _, mapping := range status.RequestMappings {
		need.claimedResources = append(need.claimedResources, v1.ResourceName(mapping.ResourceName))
	}
	switch named := inv.claim(claims.Key{Namespace: pod.Namespace, Name: status.ResourceClaimName}); {
	case named == nil:
		need.extendedClaimName = status.ResourceClaimName
	case claims.ExtendedOwner(named) != pod.UID && claims.HasConsumer(named, pod):
		need.Abandoned = append(need.Abandoned, named)
	}
}

// checkClaimedResources fails if the pod's status names a claim and none can be built to replace it.
func (need *Need) checkClaimedResources() error {
	if len(need.claimedResources) == 0 || need.served || len(need.Abandoned) > 0 ||
		slices.ContainsFunc(need.claimedResources, need.maps) {
		return nil
	}
	return fmt.Errorf("status.extendedResourceClaimStatus requires a claim for %s, which no DeviceClass serves; "+
		"restore the class or create the pod again", need.claimedResources[0])
}

// requiresClaim tells whether a claim, and not a device plugin, must serve a mapped resource on n.
func (need *Need) requiresClaim(mapping claims.Mapping, n *node) bool {
	return n.allocatable.Extended[mapping.Resource] == 0 || slices.Contains(need.claimedResources, mapping.Resource)
}

func (need *Need) maps(resource v1.ResourceName) bool {
	return slices.ContainsFunc(need.mappings, func(m claims.Mapping) bool { return m.Resource == resource })
}

// WantsDevices tells whether placing the pod can involve any claim, a device plugin's GPUs or RDMA slots, or a type of GPU.
func (need *Need) WantsDevices() bool {
	return len(need.Pinned)+len(need.Unallocated)+len(need.mappings)+len(need.counted)+len(need.types) > 0
}

// describe covers all that judge reads, apart from the shape.
func (need *Need) describe() string {
	spec := v1.PodSpec{NodeSelector: need.Pod.Spec.NodeSelector, Tolerations: need.Pod.Spec.Tolerations}
	if affinity := need.Pod.Spec.Affinity; affinity != nil {
		spec.Affinity = &v1.Affinity{NodeAffinity: affinity.NodeAffinity}
	}
	text, _ := spec.Marshal() // Generated encoders of these types cannot fail.
	for _, grant := range need.Pinned {
		text = fmt.Append(text, grant.Allocation.NodeSelector)
	}
	return string(fmt.Append(text, need.Resources, need.served, need.claimedResources,
		need.types, need.images, need.spreads, need.skipsNodeOperations))
}

// planFor leaves to a node's device plugins the extended resources that they offer.
func (inv *Inventory) planFor(need *Need, n *node) *plan {
	var lacking uint64
	for i, mapping := range need.mappings {
		if !need.served && need.requiresClaim(mapping, n) {
			lacking |= 1 << min(i, 63)
		}
	}
	if p := need.plans[lacking]; p != nil {
		return p
	}
	mappings := slices.DeleteFunc(slices.Clone(need.mappings), func(m claims.Mapping) bool {
		return !need.requiresClaim(m, n)
	})
	p := &plan{extended: claims.NewExtended(need.Pod, need.extendedClaimName, mappings)}
	p.claims = append(slices.Clip(need.Unallocated), p.extended.Claim)
	p.shape, p.err = inv.catalog.Shape(p.claims, inv.class)
	need.plans[lacking] = p
	return p
}
