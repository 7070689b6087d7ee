package audit

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Allocation checks that a claim's status.allocation is a right answer to its spec on a node. It
// reads Classes, Slices and TaintRules; whether the devices were free is for Overdraft to say.
func (s State) Allocation(claim *resourceapi.ResourceClaim, node *v1.Node) error {
	return s.catalogue().check(claim, node)
}

// Allocations checks every allocated claim on a node that its allocation selects. It judges by
// today's objects, so a taint or slice that changed after the allocation is a finding too.
func (s State) Allocations() error {
	var found findings
	catalogue, nodes := s.catalogue(), byKey(s.Nodes)
	for _, claim := range s.Claims {
		// An outside controller's devices need not be in any slice, and its class selects none.
		if claim.Status.Allocation == nil || slices.ContainsFunc(claim.Spec.Devices.Requests, catalogue.delegates) {
			continue
		}
		if node := s.selectedNode(claim.Status.Allocation.NodeSelector, nodes); node == nil {
			found.addf("claim %s: its allocation selects no node", key(claim))
		} else {
			found = append(found, catalogue.check(claim, node))
		}
	}
	return found.err()
}

func (s State) selectedNode(selector *v1.NodeSelector, nodes map[string]*v1.Node) *v1.Node {
	// Nearly every allocation names its node, which spares a scan of the fleet for each claim.
	if selector != nil && len(selector.NodeSelectorTerms) == 1 {
		for _, field := range selector.NodeSelectorTerms[0].MatchFields {
			if field.Operator == v1.NodeSelectorOpIn && len(field.Values) == 1 {
				return nodes[field.Values[0]]
			}
		}
	}
	for _, node := range s.Nodes {
		if selects(selector, node) {
			return node
		}
	}
	return nil
}

// catalogue is what a cluster offers, whoever holds it.
type catalogue struct {
	pools      pools
	classes    map[string]*resourceapi.DeviceClass
	taintRules []*resourceapi.DeviceTaintRule
}

func (s State) catalogue() catalogue {
	return catalogue{newestPools(s.Slices), byKey(s.Classes), s.TaintRules}
}

func (c catalogue) delegates(r resourceapi.DeviceRequest) bool {
	if r.Exactly == nil {
		return false
	}
	class := c.classes[r.Exactly.DeviceClassName]
	return class != nil && class.Annotations["gpusched.io/controller"] != ""
}

// request is an exact request or a sub-request, under the name that results give it.
type request struct {
	resourceapi.ExactDeviceRequest
	name string
}

func alternatives(r resourceapi.DeviceRequest) []request {
	if r.Exactly != nil {
		return []request{{*r.Exactly, r.Name}}
	}
	var all []request
	for _, sub := range r.FirstAvailable {
		all = append(all, request{name: r.Name + "/" + sub.Name, ExactDeviceRequest: resourceapi.ExactDeviceRequest{
			DeviceClassName:   sub.DeviceClassName,
			Selectors:         sub.Selectors,
			AllocationMode:    sub.AllocationMode,
			Count:             sub.Count,
			Tolerations:       sub.Tolerations,
			Capacity:          sub.Capacity,
			DerivedAttributes: sub.DerivedAttributes,
		}})
	}
	return all
}

// covers says whether a constraint's or a config's list of requests takes in the named one.
func covers(requests []string, name string) bool {
	parent, _, _ := strings.Cut(name, "/")
	return len(requests) == 0 || slices.Contains(requests, name) || slices.Contains(requests, parent)
}

// grant is one result of an allocation and the device that it names.
type grant struct {
	result resourceapi.DeviceRequestAllocationResult
	device device
}

func (c catalogue) check(claim *resourceapi.ResourceClaim, node *v1.Node) error {
	var found findings
	found.about(fmt.Sprintf("claim %s on node %s", key(claim), node.Name), c.checkClaim(claim, node))
	return found.err()
}

func (c catalogue) checkClaim(claim *resourceapi.ResourceClaim, node *v1.Node) error {
	allocation := claim.Status.Allocation
	if allocation == nil {
		return errors.New("not allocated")
	}
	grants, err := c.resolve(allocation.Devices.Results)
	if err != nil {
		return err
	}
	found := findings{checkRepeats(grants), checkNodeSelector(allocation.NodeSelector, grants, node)}

	unclaimed, derivedByRequest := map[string][]grant{}, map[string][]resourceapi.DeviceDerivedAttribute{}
	for _, g := range grants {
		unclaimed[g.result.Request] = append(unclaimed[g.result.Request], g)
	}
	for _, r := range claim.Spec.Devices.Requests {
		chosen := slices.DeleteFunc(alternatives(r), func(a request) bool { return unclaimed[a.name] == nil })
		if len(chosen) != 1 {
			found.addf("request %s is answered in %d ways, want 1", r.Name, len(chosen))
			continue
		}
		found.about("request "+chosen[0].name, c.checkRequest(claim, chosen[0], unclaimed[chosen[0].name], node))
		delete(unclaimed, chosen[0].name)
		derivedByRequest[chosen[0].name] = chosen[0].DerivedAttributes
	}
	for name := range unclaimed {
		found.addf("results for %s answer no request", name)
	}
	for _, constraint := range claim.Spec.Devices.Constraints {
		found = append(found, checkConstraint(constraint, grants, derivedByRequest))
	}
	return found.err()
}

func (c catalogue) resolve(results []resourceapi.DeviceRequestAllocationResult) ([]grant, error) {
	if len(results) > resourceapi.AllocationResultsMaxSize {
		return nil, fmt.Errorf("%d results are more than a claim can hold", len(results))
	}
	var grants []grant
	for _, result := range results {
		id := resultID(result)
		d, published := c.pools.find(id)
		if !published {
			return nil, fmt.Errorf("device %s is not in its pool's newest generation", id)
		}
		if err := c.pools[id.poolID].usable(); err != nil {
			return nil, fmt.Errorf("device %s: %w", id, err)
		}
		grants = append(grants, grant{result, d})
	}
	return grants, nil
}

// checkRepeats allows a device twice in a claim only as different shares for different requests.
func checkRepeats(grants []grant) error {
	for i, a := range grants {
		for _, b := range grants[:i] {
			if a.device.id() != b.device.id() {
				continue
			}
			if a.result.Request == b.result.Request || equality.Semantic.DeepEqual(a.result.ShareID, b.result.ShareID) {
				return fmt.Errorf("device %s is given twice", a.device.id())
			}
		}
	}
	return nil
}

func (c catalogue) checkRequest(claim *resourceapi.ResourceClaim, r request, grants []grant, node *v1.Node) error {
	class := c.classes[r.DeviceClassName]
	if class == nil {
		return fmt.Errorf("class %s does not exist", r.DeviceClassName)
	}
	found := findings{checkConfig(claim, class, r.name)}
	given := sets.New[deviceID]()
	for _, g := range grants {
		given.Insert(g.device.id())
		found.about("device "+g.device.id().String(), c.checkGrant(g, r, class, node))
	}
	if r.AllocationMode == resourceapi.DeviceAllocationModeAll {
		found = append(found, c.checkNoneLeftOut(given, r, class, node))
	} else if int64(len(grants)) != r.Count {
		found.addf("has %d devices, want %d", len(grants), r.Count)
	}
	return found.err()
}

// checkNoneLeftOut is for allocation mode All, which being taken or tainted excuses no device from.
func (c catalogue) checkNoneLeftOut(given sets.Set[deviceID], r request, class *resourceapi.DeviceClass, node *v1.Node) error {
	for id, pool := range c.pools {
		if !pool.reaches(node) {
			continue
		}
		if err := pool.usable(); err != nil {
			return fmt.Errorf("all devices cannot be known: %s: %w", id, err)
		}
		for _, d := range pool.devices() {
			if given.Has(d.id()) || !d.reach().includes(node) {
				continue
			}
			selected, err := d.selectedBy(class, r)
			if err != nil {
				return fmt.Errorf("all devices cannot be known: %s: %w", d.id(), err)
			}
			if _, tooSmall := d.consumption(r); selected && tooSmall == nil {
				return fmt.Errorf("asks for all devices but lacks %s", d.id())
			}
		}
	}
	return nil
}

// checkConfig compares what a driver would apply to a request: its class's config, then the claim's.
func checkConfig(claim *resourceapi.ResourceClaim, class *resourceapi.DeviceClass, request string) error {
	type entry = resourceapi.DeviceAllocationConfiguration
	var want, have []entry
	for _, config := range class.Spec.Config {
		want = append(want, entry{Source: resourceapi.AllocationConfigSourceClass, DeviceConfiguration: config.DeviceConfiguration})
	}
	for _, config := range claim.Spec.Devices.Config {
		if covers(config.Requests, request) {
			want = append(want, entry{Source: resourceapi.AllocationConfigSourceClaim, DeviceConfiguration: config.DeviceConfiguration})
		}
	}
	for _, config := range claim.Status.Allocation.Devices.Config {
		if covers(config.Requests, request) {
			have = append(have, entry{Source: config.Source, DeviceConfiguration: config.DeviceConfiguration})
		}
	}
	return same("config", have, want)
}

func same[T any](what string, have, want T) error {
	if !equality.Semantic.DeepEqual(have, want) {
		return fmt.Errorf("wrong %s: have %v, want %v", what, have, want)
	}
	return nil
}
