package placement

import (
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
)

// shape is members that the inventory judges alike, so that one survey serves them all.
type shape struct {
	key     shapeKey
	members []*inventory.Need
	// need is what the survey asks about: the first member, or a relaxed copy that fits wherever any member does.
	need *inventory.Need
	// shared are the unallocated claims that other members use too.
	shared []claims.Key
}

type shapeKey struct {
	inventory.Kind
	shared string
}

func shapesOf(members []*inventory.Need) []*shape {
	users := map[claims.Key]int{}
	for _, member := range members {
		for _, claim := range member.Unallocated {
			users[claims.KeyOf(claim)]++
		}
	}
	var shapes []*shape
	byKey := map[shapeKey]*shape{}
	for _, member := range members {
		var shared []claims.Key
		for _, claim := range member.Unallocated {
			if users[claims.KeyOf(claim)] > 1 {
				shared = append(shared, claims.KeyOf(claim))
			}
		}
		key := shapeKey{member.Kind(), fmt.Sprint(shared)}
		if byKey[key] == nil {
			byKey[key] = &shape{key: key, need: member, shared: shared}
			shapes = append(shapes, byKey[key])
		}
		byKey[key].members = append(byKey[key].members, member)
	}
	return shapes
}

// survey never counts too few copies, so that it can rule a request out.
func (p *Planner) survey(s *shape, inquiry inventory.Inquiry) ([]inventory.Prospect, error) {
	need := s.need
	prospects := p.inventory.Survey(need, inquiry)
	if len(s.shared) == 0 {
		return prospects, nil
	}
	// A shared claim must fit a node once, and only the rest once for each pod.
	rest, err := p.inventory.NeedWith(need.Pod, slices.DeleteFunc(need.Claims(), func(claim *resourceapi.ResourceClaim) bool {
		return slices.Contains(s.shared, claims.KeyOf(claim))
	}))
	if err != nil {
		return nil, err
	}
	copies := p.copiesByNode(rest, inquiry)
	for i := range prospects {
		prospects[i].Copies = max(prospects[i].Copies, copies[prospects[i].Node.Name])
	}
	return prospects, nil
}

// favourRoomy makes a node that has room already as promising as an empty one.
func (p *Planner) favourRoomy(s *shape, inquiry inventory.Inquiry, prospects []inventory.Prospect) {
	if inquiry.Clearance == inventory.AsIs {
		return
	}
	roomy := p.copiesByNode(s.need, inventory.Inquiry{Clearance: inventory.AsIs, Count: inquiry.Count})
	for i := range prospects {
		if roomy[prospects[i].Node.Name] > 0 {
			prospects[i].Cleared, prospects[i].Lowest = 0, inventory.Nobody
		}
	}
}

func (p *Planner) copiesByNode(need *inventory.Need, inquiry inventory.Inquiry) map[string]int {
	copies := map[string]int{}
	for _, prospect := range p.inventory.Survey(need, inquiry) {
		copies[prospect.Node.Name] = prospect.Copies
	}
	return copies
}

// concede takes the first choice out of every firstAvailable list that has another. It is nil if none has.
func (p *Planner) concede(members []*inventory.Need) ([]*inventory.Need, error) {
	hasChoice := func(request resourceapi.DeviceRequest) bool { return len(request.FirstAvailable) > 1 }
	var conceded []*inventory.Need
	for i, member := range members {
		podClaims, changed := member.Claims(), false
		for c, claim := range podClaims {
			if !slices.Contains(member.Unallocated, claim) || !slices.ContainsFunc(claim.Spec.Devices.Requests, hasChoice) {
				continue
			}
			podClaims[c], changed = claim.DeepCopy(), true
			dropFirstChoices(&podClaims[c].Spec.Devices)
		}
		if !changed {
			continue
		}
		if conceded == nil {
			conceded = slices.Clone(members)
		}
		var err error
		if conceded[i], err = p.inventory.NeedWith(member.Pod, podClaims); err != nil {
			return nil, err
		}
	}
	return conceded, nil
}

func dropFirstChoices(claim *resourceapi.DeviceClaim) {
	for i := range claim.Requests {
		request := &claim.Requests[i]
		if len(request.FirstAvailable) < 2 {
			continue
		}
		dropped := request.Name + "/" + request.FirstAvailable[0].Name
		request.FirstAvailable = request.FirstAvailable[1:]
		// A constraint that is left with no request would apply to all.
		claim.Constraints = slices.DeleteFunc(claim.Constraints, func(c resourceapi.DeviceConstraint) bool { return slices.Equal(c.Requests, []string{dropped}) })
		for c := range claim.Constraints {
			claim.Constraints[c].Requests = slices.DeleteFunc(claim.Constraints[c].Requests, func(name string) bool { return name == dropped })
		}
	}
}
