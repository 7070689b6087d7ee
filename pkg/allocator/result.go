package allocator

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/utils/ptr"
)

// Allocate builds one allocation per claim if the verdict is Fits. The claims must have this shape.
func (s *Shape) Allocate(site Site, node string, claims []*resourceapi.ResourceClaim, budget *Budget) ([]*resourceapi.AllocationResult, Verdict) {
	q, ready := s.question(site, budget)
	if !ready {
		return nil, Undecided
	}
	answer := s.answer(q, budget)
	if answer.Verdict != Fits {
		return nil, answer.Verdict
	}
	allocations := make([]*resourceapi.AllocationResult, s.claims)
	for i := range allocations {
		allocations[i] = s.allocation(i, answer.grants, q.parts, node, claims[i].Spec.Devices.Config)
	}
	return allocations, Fits
}

// Copies counts how many times the claims can be allocated one after another, up to limit.
func (s *Shape) Copies(site Site, limit int, budget *Budget) int {
	claims := slices.Repeat([]*resourceapi.ResourceClaim{{}}, s.claims)
	for copies := range limit {
		allocations, verdict := s.Allocate(site, "", claims, budget)
		if verdict != Fits {
			return copies
		}
		site = site.With(allocations...)
	}
	return limit
}

func (s *Shape) allocation(claim int, grants []grant, parts []part, node string, config []resourceapi.DeviceClaimConfiguration) *resourceapi.AllocationResult {
	allocation := &resourceapi.AllocationResult{}
	var chosen []*alternative
	var devices []*device
	for _, g := range grants {
		a, pool := &s.alternatives[g.alternative], parts[g.part].Usage.Pool
		if s.requests[a.request].claim != claim {
			continue
		}
		chosen, devices = append(chosen, a), append(devices, &pool.devices[g.device])
		allocation.Devices.Results = append(allocation.Devices.Results, a.result(pool, &pool.devices[g.device]))
	}
	allocation.Devices.Config = configuration(slices.Compact(chosen), config)
	allocation.NodeSelector = nodeSelector(devices, node)
	return allocation
}

func (a *alternative) result(pool *Pool, d *device) resourceapi.DeviceRequestAllocationResult {
	result := resourceapi.DeviceRequestAllocationResult{
		Request: a.ref, Driver: pool.ID.Driver, Pool: pool.ID.Name, Device: d.api.Name, Tolerations: slices.Clone(a.Tolerations),
		BindingConditions: d.api.BindingConditions, BindingFailureConditions: d.api.BindingFailureConditions,
		SkipNodeOperations: d.slice.Spec.SkipNodeOperations,
	}
	if a.admin {
		result.AdminAccess = new(true)
	}
	if !d.shareable {
		return result
	}
	result.ShareID = new(uuid.NewUUID())
	if len(d.api.Capacity) > 0 {
		result.ConsumedCapacity = make(map[resourceapi.QualifiedName]resource.Quantity, len(d.api.Capacity))
	}
	for name := range d.api.Capacity {
		consumed, _ := a.consumes(pool, d, name)
		result.ConsumedCapacity[name] = consumed.DeepCopy()
	}
	return result
}

// nodeSelector selects the nodes that can reach all the devices. It is nil if every node can.
func nodeSelector(devices []*device, node string) *v1.NodeSelector {
	var term v1.NodeSelectorTerm
	for _, d := range devices {
		to := attachmentOf(d.slice, d.api)
		if to.node != "" || ptr.Deref(d.api.BindsToNode, false) || to.selector != nil && len(to.selector.NodeSelectorTerms) != 1 {
			term = v1.NodeSelectorTerm{MatchFields: []v1.NodeSelectorRequirement{
				{Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{node}},
			}}
			break
		}
		if to.selector != nil {
			term.MatchExpressions = union(term.MatchExpressions, to.selector.NodeSelectorTerms[0].MatchExpressions)
			term.MatchFields = union(term.MatchFields, to.selector.NodeSelectorTerms[0].MatchFields)
		}
	}
	if len(term.MatchExpressions)+len(term.MatchFields) == 0 {
		return nil
	}
	return &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{term}}
}

func union(have, more []v1.NodeSelectorRequirement) []v1.NodeSelectorRequirement {
	for _, requirement := range more {
		if !slices.ContainsFunc(have, func(r v1.NodeSelectorRequirement) bool { return equality.Semantic.DeepEqual(r, requirement) }) {
			have = append(have, requirement)
		}
	}
	return have
}
