package allocator

import (
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gpusched.io/gpusched/internal/fleet"
)

var randomClasses = func() classList {
	classes := classList{
		{ObjectMeta: metav1.ObjectMeta{Name: "any"}},
		fleet.Class("a", `device.driver == "a.example"`),
		fleet.Class("b", `device.driver == "b.example"`),
	}
	for _, class := range classes[1:] {
		class.Spec.Config = []resourceapi.DeviceClassConfiguration{{DeviceConfiguration: opaque(class.Name)}}
	}
	return classes
}()

// overlappingSelectors make requests compete for some devices and not for others. The last fails on some.
var overlappingSelectors = []string{
	`device.attributes["common.example"].kind == 0`,
	`device.attributes["common.example"].kind != 0`,
	`device.attributes["common.example"].kind != 1`,
	`device.attributes["common.example"].kind != 2`,
	`device.attributes["common.example"].numa == 0`,
	`cel.bind(c, device.attributes["common.example"], c.kind != c.numa)`,
	`has(device.attributes["a.example"].tier)`,
	`device.capacity[device.driver].memory.isGreaterThan(quantity("2"))`,
	`!device.allowMultipleAllocations`,
	`device.attributes["a.example"].tier != true`,
}

// derivations compute scalars and lists. The last fails on some devices.
var derivations = []string{
	`device.attributes["common.example"].kind`,
	`device.attributes["common.example"].root`,
	`device.attributes["common.example"].numa + 1`,
	`[device.attributes["common.example"].kind, device.attributes["common.example"].numa]`,
	`string(device.attributes["common.example"].numa)`,
	`device.attributes["a.example"].tier`,
}

func opaque(text string) resourceapi.DeviceConfiguration {
	parameters := runtime.RawExtension{Raw: fmt.Appendf(nil, "%q", text)}
	return resourceapi.DeviceConfiguration{Opaque: &resourceapi.OpaqueDeviceConfiguration{Driver: driverA, Parameters: parameters}}
}

func (d dice) claims() []*resourceapi.ResourceClaim {
	if d.oneIn(5) {
		return d.bundles()
	}
	claims := make([]*resourceapi.ResourceClaim, oneOf(d, 1, 1, 2, 2, 3))
	for i := range claims {
		if i > 0 && d.oneIn(3) {
			claims[i] = claims[i-1].DeepCopy()
		} else {
			claims[i] = d.claim(d.between(1, 4-len(claims)))
		}
		claims[i].Name = fmt.Sprint("claim-", i)
	}
	return claims
}

func (d dice) claim(requests int) *resourceapi.ResourceClaim {
	var parts []fleet.Part
	var refs []string
	var alternatives []fleet.Request
	for r := range requests {
		if r == 0 || !d.oneIn(3) {
			alternatives = nil
			for i := range oneOf(d, 1, 1, 1, 2, 3) {
				alternatives = append(alternatives, d.request(fmt.Sprint("choice-", i)))
			}
		}
		name := fmt.Sprint("request-", r)
		refs = append(refs, name)
		switch {
		case len(alternatives) > 1:
			parts, refs = append(parts, fleet.FirstAvailable(name, alternatives...)), append(refs, name+"/choice-"+oneOf(d, "0", "1"))
		case d.oneIn(12):
			parts = append(parts, alternatives[0].Named(name).Admin())
		default:
			parts = append(parts, alternatives[0].Named(name))
		}
	}
	some := func() []string { return slices.DeleteFunc(slices.Clone(refs), func(string) bool { return d.oneIn(2) }) }
	for range oneOf(d, 0, 0, 1, 1, 2) {
		parts = append(parts, oneOf(d, fleet.Match, fleet.Distinct)(d.constrainedAttribute(), some()...))
	}
	claim := fleet.Claim("", parts...)
	for i := range oneOf(d, 0, 0, 1, 2) {
		config := resourceapi.DeviceClaimConfiguration{Requests: some(), DeviceConfiguration: opaque(fmt.Sprint(i))}
		claim.Spec.Devices.Config = append(claim.Spec.Devices.Config, config)
	}
	return claim
}

func (d dice) constrainedAttribute() resourceapi.FullyQualifiedName {
	return oneOf[resourceapi.FullyQualifiedName](d, rootAttribute, rootAttribute, rootAttribute, numaAttribute, numaAttribute, "a.example/tier")
}

func (d dice) request(name string) fleet.Request {
	class := "any"
	if d.oneIn(5) {
		class = oneOf(d, "a", "a", "b")
	}
	request := fleet.Devices(name, class, oneOf(d, 1, 1, 1, 1, 2, 2, 3))
	if d.oneIn(2) {
		request = request.Where(oneOf(d, overlappingSelectors...))
	}
	if d.oneIn(3) {
		request = request.Consuming("memory", oneOf(d, "0", "300m", "1", "1200m", "2", "2500m"))
	}
	if d.oneIn(30) {
		request = request.Consuming("links", "1")
	}
	if d.oneIn(6) {
		request = request.Tolerating(oneOf(d, "hot", "old"))
	}
	if d.isExperimental && d.oneIn(3) {
		request = request.Deriving(d.constrainedAttribute(), oneOf(d, derivations...))
	}
	if d.oneIn(20) {
		request = request.All()
	}
	return request
}

// bundles repeats requests that a constraint ties together, in one claim or in a claim each.
func (d dice) bundles() []*resourceapi.ResourceClaim {
	members := []fleet.Request{d.request(""), d.request("")}[:d.between(1, 2)]
	attribute, apart := d.constrainedAttribute(), d.oneIn(2)
	var claims []*resourceapi.ResourceClaim
	var parts []fleet.Part
	for b := range d.between(2, 5-len(members)) {
		var names []string
		for m, member := range members {
			if d.oneIn(10) {
				member = d.request("")
			}
			names = append(names, fmt.Sprintf("member-%d-%d", b, m))
			parts = append(parts, member.Named(names[m]))
		}
		parts = append(parts, fleet.Match(attribute, names...))
		if d.oneIn(8) {
			parts = append(parts, oneOf(d, fleet.Match, fleet.Distinct)(d.constrainedAttribute(), oneOf(d, nil, names[:1])...))
		}
		if apart {
			claims, parts = append(claims, fleet.Claim(fmt.Sprint("claim-", b), parts...)), nil
		}
	}
	if !apart {
		claims = append(claims, fleet.Claim("claim", parts...))
	}
	return claims
}
