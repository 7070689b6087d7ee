package allocator

import (
	"cmp"
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/internal/audit"
)

// bruteForce tries every choice of alternatives and devices. It shares no logic with
// the allocator, and handles only the small amounts that random fleets have.
type bruteForce struct {
	claims  []*resourceapi.ResourceClaim
	devices []*plainDevice
	// blind is set if the node reaches a pool that cannot be used.
	blind bool
	// overdrawn and unlisted record states on which we differ from upstream on purpose.
	overdrawn, unlisted bool
	given               []plainGrant
}

type plainDevice struct {
	*resourceapi.Device
	driver        string
	owned, barred bool
	// isUnsupported says that the node cannot skip the operations that the device skips.
	isUnsupported bool
	// pool has all devices of the pool.
	pool   map[string]*plainDevice
	shares int
	// capacity is what is left, in thousandths.
	capacity map[resourceapi.QualifiedName]int64
	draws    []plainDraw
}

type plainDraw struct {
	left   *int64
	amount int64
}

type plainRequest struct {
	alternative
	claim    int
	count    int
	eligible []plainGrant
}

type plainGrant struct {
	request  *plainRequest
	device   *plainDevice
	consumes map[resourceapi.QualifiedName]int64
}

func newBruteForce(c *cluster, node *v1.Node, claims []*resourceapi.ResourceClaim) *bruteForce {
	b := &bruteForce{claims: claims}
	for id, all := range c.slicesByPool() {
		var newest int64
		for _, slice := range all {
			newest = max(newest, slice.Spec.Pool.Generation)
		}
		b.addPool(id, slices.DeleteFunc(all, func(s *resourceapi.ResourceSlice) bool { return s.Spec.Pool.Generation < newest }), c.held, node)
	}
	return b
}

func reaches(node *v1.Node, name *string, all *bool, selector *v1.NodeSelector) bool {
	if selector != nil {
		matches, err := nodeaffinity.NewLazyErrorNodeSelector(selector).Match(node)
		return err == nil && matches
	}
	return ptr.Deref(all, false) || ptr.Deref(name, "") == node.Name
}

func (b *bruteForce) addPool(id PoolID, pool []*resourceapi.ResourceSlice, held []*resourceapi.AllocationResult, node *v1.Node) {
	counters := map[[2]string]*int64{}
	for _, slice := range pool {
		for _, set := range slice.Spec.SharedCounters {
			for name, counter := range set.Counters {
				counters[[2]string{set.Name, name}] = new(counter.Value.MilliValue())
			}
		}
	}
	usable, concerned := int64(len(pool)) == pool[0].Spec.Pool.ResourceSliceCount, false
	byName, reached := map[string]*plainDevice{}, []*plainDevice{}
	for _, slice := range pool {
		whole := reaches(node, slice.Spec.NodeName, slice.Spec.AllNodes, slice.Spec.NodeSelector)
		concerned = concerned || whole
		for i := range slice.Spec.Devices {
			d, valid := newPlainDevice(id.Driver, &slice.Spec.Devices[i], counters)
			usable = usable && valid && byName[d.Name] == nil
			byName[d.Name], d.pool = d, byName
			d.isUnsupported = slice.Spec.SkipNodeOperations != nil && node.Status.DeclaredFeatures == nil
			if whole || reaches(node, d.NodeName, d.AllNodes, d.NodeSelector) {
				concerned, reached = true, append(reached, d)
			}
		}
	}
	if b.blind = b.blind || concerned && !usable; !concerned || !usable {
		return
	}
	for _, allocation := range held {
		for _, result := range allocation.Devices.Results {
			if result.AdminAccess == nil && id == (PoolID{result.Driver, result.Pool}) {
				b.hold(result, byName)
			}
		}
	}
	b.devices = append(b.devices, reached...)
}

func newPlainDevice(driver string, api *resourceapi.Device, counters map[[2]string]*int64) (*plainDevice, bool) {
	d := &plainDevice{Device: api, driver: driver, capacity: map[resourceapi.QualifiedName]int64{}}
	for name, capacity := range api.Capacity {
		d.capacity[name] = capacity.Value.MilliValue()
	}
	for _, consumed := range api.ConsumesCounters {
		for name, counter := range consumed.Counters {
			left := counters[[2]string{consumed.CounterSet, name}]
			if left == nil {
				return d, false
			}
			if !counter.Value.IsZero() {
				d.draws = append(d.draws, plainDraw{left, counter.Value.MilliValue()})
			}
		}
	}
	return d, true
}

func (b *bruteForce) hold(result resourceapi.DeviceRequestAllocationResult, pool map[string]*plainDevice) {
	d := pool[result.Device]
	if d == nil {
		b.unlisted = true
		for _, other := range pool {
			other.barred = len(other.draws) > 0 || other.isInGroupedSet()
		}
		return
	}
	if d.shares == 0 && (!d.draw(1) || !d.isCompatible()) {
		b.overdrawn = true
	}
	d.shares++
	d.owned = d.owned || result.ShareID == nil || d.AllowMultipleAllocations == nil
	for name, amount := range result.ConsumedCapacity {
		d.capacity[name] -= amount.MilliValue()
	}
}

func (d *plainDevice) draw(sign int64) (covered bool) {
	covered = true
	for _, draw := range d.draws {
		*draw.left -= sign * draw.amount
		covered = covered && *draw.left >= 0
	}
	return covered
}

// getGroups returns the empty name for a device without groups, and nothing for one outside the counter set.
func (d *plainDevice) getGroups(set string) []string {
	for _, consumed := range d.ConsumesCounters {
		if consumed.CounterSet == set && len(consumed.CompatibilityGroups) == 0 {
			return []string{""}
		} else if consumed.CounterSet == set {
			return consumed.CompatibilityGroups
		}
	}
	return nil
}

func (d *plainDevice) isInGroupedSet() bool {
	for _, other := range d.pool {
		for _, consumed := range other.ConsumesCounters {
			if len(consumed.CompatibilityGroups) > 0 && d.getGroups(consumed.CounterSet) != nil {
				return true
			}
		}
	}
	return false
}

func (d *plainDevice) isCompatible() bool {
	for _, consumed := range d.ConsumesCounters {
		common := sets.New(d.getGroups(consumed.CounterSet)...)
		for _, other := range d.pool {
			if groups := other.getGroups(consumed.CounterSet); groups != nil && other.shares > 0 {
				common = common.Intersection(sets.New(groups...))
			}
		}
		if len(common) == 0 {
			return false
		}
	}
	return true
}

// best returns the first list of alternatives, in order of preference, that can be met.
func (b *bruteForce) best() (refs []string, fits bool) {
	var menu [][]*plainRequest
	for c, claim := range b.claims {
		for _, api := range claim.Spec.Devices.Requests {
			var choices []*plainRequest
			for _, a := range alternativesOf(api) {
				choices = append(choices, b.request(c, a))
			}
			menu = append(menu, choices)
		}
	}
	return b.choose(menu, nil)
}

func (b *bruteForce) choose(menu [][]*plainRequest, chosen []*plainRequest) (refs []string, fits bool) {
	if len(menu) == 0 {
		for _, r := range chosen {
			refs = append(refs, r.ref)
		}
		possible := !slices.ContainsFunc(chosen, func(r *plainRequest) bool { return r.count == 0 || r.count > len(r.eligible) })
		// Trying the last requests alone first spares most of the hopeless searches.
		for first := len(chosen) - 1; first >= 0 && possible; first-- {
			possible = b.assign(chosen[first:], 0, 0)
		}
		return refs, possible
	}
	for _, r := range menu[0] {
		if refs, fits := b.choose(menu[1:], append(chosen, r)); fits {
			return refs, true
		}
	}
	return nil, false
}

// request has a count of zero if it can never be met.
func (b *bruteForce) request(claim int, a alternative) *plainRequest {
	r := &plainRequest{alternative: a, claim: claim, count: int(a.Count)}
	wanted, unknowable := 0, b.blind
	for _, d := range b.devices {
		selected, err := d.selected(slices.Concat(randomClasses.find(a.DeviceClassName).Spec.Selectors, a.Selectors))
		unknowable = unknowable || err != nil
		if consumes, allowed := d.consumption(a.Capacity); selected && allowed {
			g := plainGrant{r, d, consumes}
			fails := slices.ContainsFunc(b.claims[claim].Spec.Devices.Constraints, func(c resourceapi.DeviceConstraint) bool {
				_, _, err := g.getValues(c)
				return err != nil
			})
			unknowable = unknowable || fails
			if wanted++; d.tolerated(a.Tolerations) && !d.isUnsupported && !fails {
				r.eligible = append(r.eligible, g)
			}
		}
	}
	if a.wantsAll() && !unknowable {
		r.count = wanted
	}
	return r
}

func (d *plainDevice) selected(selectors []resourceapi.DeviceSelector) (bool, error) {
	for _, s := range selectors {
		if matches, err := evaluateInFull(s.CEL.Expression, d.driver, d.Device); !matches {
			return false, err
		}
	}
	return true, nil
}

func evaluateInFull(expression, driver string, d *resourceapi.Device) (bool, error) {
	input := cel.Device{Driver: driver, AllowMultipleAllocations: d.AllowMultipleAllocations, Attributes: d.Attributes, Capacity: d.Capacity}
	matches, _, err := expressions().GetOrCompile(expression).DeviceMatches(context.Background(), input)
	return matches, err
}

func (d *plainDevice) tolerated(tolerations []resourceapi.DeviceToleration) bool {
	return !slices.ContainsFunc(d.Taints, func(taint resourceapi.DeviceTaint) bool {
		return taint.Effect != resourceapi.DeviceTaintEffectNone &&
			!slices.ContainsFunc(tolerations, func(t resourceapi.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) })
	})
}

func (d *plainDevice) consumption(asked *resourceapi.CapacityRequirements) (map[resourceapi.QualifiedName]int64, bool) {
	consumes := map[resourceapi.QualifiedName]int64{}
	for name, capacity := range d.Capacity {
		amount := ptr.Deref(ptr.Deref(capacity.RequestPolicy, resourceapi.CapacityRequestPolicy{}).Default, capacity.Value)
		consumes[name] = amount.MilliValue()
	}
	for name, quantity := range ptr.Deref(asked, resourceapi.CapacityRequirements{}).Requests {
		capacity, found := d.Capacity[name]
		amount, limit := quantity.MilliValue(), capacity.Value.MilliValue()
		for amount <= limit && !policyAllows(capacity.RequestPolicy, amount) {
			amount += 100
		}
		if consumes[name] = amount; !found || amount > limit {
			return nil, false
		}
	}
	return consumes, true
}

func policyAllows(policy *resourceapi.CapacityRequestPolicy, amount int64) bool {
	if policy == nil {
		return true
	}
	if r := policy.ValidRange; r != nil {
		above := amount - r.Min.MilliValue()
		return above >= 0 && (r.Max == nil || amount <= r.Max.MilliValue()) && (r.Step == nil || above%r.Step.MilliValue() == 0)
	}
	for _, value := range policy.ValidValues {
		if value.MilliValue() == amount {
			return true
		}
	}
	return len(policy.ValidValues) == 0
}

// assign gives the first request, which has some devices already, the rest from its eligible ones after from.
func (b *bruteForce) assign(requests []*plainRequest, has, from int) bool {
	if len(requests) == 0 {
		return true
	}
	if has == requests[0].count {
		return b.assign(requests[1:], 0, 0)
	}
	for i := from; i < len(requests[0].eligible); i++ {
		g := requests[0].eligible[i]
		if !b.agrees(g) {
			continue
		}
		b.given = append(b.given, g)
		fits := g.charge(1) && b.assign(requests, has+1, i+1)
		g.charge(-1)
		b.given = b.given[:len(b.given)-1]
		if fits {
			return true
		}
	}
	return false
}

func (g plainGrant) charge(sign int) (allowed bool) {
	d := g.device
	if g.request.admin {
		return true
	}
	allowed = !d.owned && (d.shares == 0 && !d.barred || d.shares > 0 && d.AllowMultipleAllocations != nil)
	if before := d.shares; before == 0 || before+sign == 0 {
		allowed = d.draw(int64(sign)) && allowed && d.isCompatible()
	}
	d.shares += sign
	for name, amount := range g.consumes {
		d.capacity[name] -= int64(sign) * amount
		allowed = allowed && d.capacity[name] >= 0
	}
	return allowed
}

// agrees checks a grant against the earlier ones of its claim.
func (b *bruteForce) agrees(g plainGrant) bool {
	for _, earlier := range b.given {
		if earlier.request.claim == g.request.claim && earlier.device == g.device && g.device.AllowMultipleAllocations == nil {
			return false
		}
	}
	for _, c := range b.claims[g.request.claim].Spec.Devices.Constraints {
		common, applies, _ := g.getValues(c)
		if !applies {
			continue
		}
		for _, earlier := range b.given {
			other, alsoApplies, _ := earlier.getValues(c)
			switch {
			case !alsoApplies || earlier.request.claim != g.request.claim:
			case c.MatchAttribute != nil:
				common = common.Intersection(other)
			case len(common.Intersection(other)) > 0:
				return false
			}
		}
		if len(common) == 0 {
			return false
		}
	}
	return true
}

func (g plainGrant) getValues(c resourceapi.DeviceConstraint) (values sets.Set[string], applies bool, err error) {
	parent, _, _ := strings.Cut(g.request.ref, "/")
	if len(c.Requests) > 0 && !slices.Contains(c.Requests, parent) && !slices.Contains(c.Requests, g.request.ref) {
		return nil, false, nil
	}
	name := cmp.Or(c.MatchAttribute, c.DistinctAttribute)
	attribute, err := audit.GetAttribute(g.device.driver, g.device.Device, g.request.DerivedAttributes, *name)
	return audit.ListValues(attribute), true, err
}
