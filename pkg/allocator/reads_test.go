package allocator

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gpusched.io/gpusched/internal/fleet"
)

// fieldsByExpression gives the fields read, with * for all of them.
var fieldsByExpression = map[string]string{
	`device.driver == "a.example" && !device.allowMultipleAllocations`: "",
	`device.attributes["a.example"].x == 1`:                            "a.example/x",
	`device.attributes["a.example"]["x"] == 1`:                         "a.example/x",
	`.device.attributes["a.example"].x == 1`:                           "a.example/x",
	`dyn(device).attributes["a.example"].x == 1`:                       "*",
	`device.attributes.other.y == 1`:                                   "other/y",
	`device.attributes["a.example"]["other/y"] == 1`:                   "a.example/other/y",
	`device.attributes["a.example/other"].y == 1`:                      "a.example/other/y",
	`has(device.attributes["a.example"].x)`:                            "a.example/x",
	`"x" in device.attributes["a.example"]`:                            "a.example/x",
	`device.attributes["a.example"].?x.orValue(0) == 1`:                "a.example/x",
	`device.attributes["a.example"][?"x"].hasValue()`:                  "a.example/x",
	`device.attributes[?"other"].y.hasValue()`:                         "other/y",
	`device.?attributes.?other.?y.orValue(0) == 1`:                     "other/y",
	`device.attributes[?"other"].hasValue()`:                           "*",
	`device.attributes.?other.optMap(o, has(o.y)).orValue(false)`:      "*",
	`has(device.attributes.other)`:                                     "*",
	`"other" in device.attributes`:                                     "*",
	`size(device.attributes["a.example"]) == 1`:                        "*",
	`device.attributes["a.example"].exists(k, k == "x")`:               "*",
	`device.attributes.other.exists(k, v, v == 1)`:                     "*",
	`device.attributes[device.driver].x == 1`:                          "*",
	`device.attributes["a.example"]["" + "x"] == 1`:                    "*",
	`device.attributes.other == device.attributes.absent`:              "*",
	`[device].exists(d, has(d.attributes.other.y))`:                    "*",
	`{"k": device.attributes.other}.k.y == 1`:                          "*",
	`(true ? device.attributes.other : device.attributes.no).y == 1`:   "*",
	`[1].exists(i, device.attributes.other.y == i)`:                    "other/y",
	`device.capacity["a.example"].x.isGreaterThan(quantity("1"))`:      "a.example/x",

	`cel.bind(a, device.attributes["a.example"], a.x == 1)`:                            "a.example/x",
	`cel.bind(a, device.attributes.other, a).y == 1`:                                   "*",
	`cel.bind(d, device, cel.bind(a, d.attributes, a.other.y == 1))`:                   "other/y",
	`cel.bind(device, device.attributes.other, device.y == 1)`:                         "*",
	`has(device.attributes["a.example"].x) && has(device.capacity["a.example"].x)`:     "a.example/x a.example/x",
	`device.attributes["a.example"].x == 1 || device.attributes.other.y == 2`:          "a.example/x other/y",
	`cel.bind(o, device.attributes.other, [1].exists(i, cel.bind(p, o, p["y"] == i)))`: "other/y",
}

// everyCombination is a pool with each mix of three fields that are absent, 1 or 2.
func everyCombination() *Pool {
	slice := &resourceapi.ResourceSlice{}
	for n := range int64(54) {
		d := resourceapi.Device{
			Name:       strings.Repeat("d", int(n)+1),
			Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{},
			Capacity:   map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{},
		}
		x := []resourceapi.QualifiedName{"x", "a.example/x"}[n/27]
		d.Attributes[x], d.Attributes["other/y"] = resourceapi.DeviceAttribute{IntValue: new(n % 3)}, resourceapi.DeviceAttribute{IntValue: new(n / 3 % 3)}
		maps.DeleteFunc(d.Attributes, func(_ resourceapi.QualifiedName, a resourceapi.DeviceAttribute) bool { return *a.IntValue == 0 })
		if size := n / 9 % 3; size > 0 {
			d.Capacity[x] = resourceapi.DeviceCapacity{Value: *resource.NewQuantity(size, resource.DecimalSI)}
		}
		slice.Spec.Devices = append(slice.Spec.Devices, d)
	}
	return NewPool(PoolID{driverA, "pool"}, []*resourceapi.ResourceSlice{slice}, nil)
}

// compileShape returns a shape whose only selector is the expression.
func compileShape(catalog *Catalog, expression string) (*Shape, error) {
	findClass := func(string) *resourceapi.DeviceClass { return &resourceapi.DeviceClass{} }
	return catalog.Shape(oneClaim(fleet.GPUs(1).Where(expression)), findClass)
}

func TestFieldsRead(t *testing.T) {
	catalog := NewCatalog()
	for expression, want := range fieldsByExpression {
		s, err := compileShape(catalog, expression)
		if err != nil {
			t.Error(err)
			continue
		}
		var names []string
		for _, f := range s.selectors[0].fields {
			names = append(names, string(f.name))
		}
		if slices.Contains(s.fields, reading{field: everyField}) {
			names = []string{"*"}
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s reads %q, want %q", expression, got, want)
		}
	}
}

func TestSelectorsCompileAsUpstreamsDo(t *testing.T) {
	for _, expression := range []string{
		`true`, `1`, `"true"`, `[true]`, `optional.of(true)`, `device`, `device.driver`, `device.absent`, `device.`,
		`device.attributes.other.y`, `device.capacity.other.y`, `device.attributes.other.y.includes(1)`, `"a".matches("(")`,
	} {
		_, err := compileShape(NewCatalog(), expression)
		if upstream := expressions().GetOrCompile(expression).Error; (err == nil) != (upstream == nil) {
			t.Errorf("%s: got %v, and upstream %v", expression, err, upstream)
		}
	}
}

// Evaluating a selector on only the fields that it seems to read must change no result.
func FuzzFieldsRead(f *testing.F) {
	for expression := range fieldsByExpression {
		f.Add(expression)
	}
	f.Add(`device.attributes["a.example"].x != "1" || device.attributes.other.y in ["1", "2"]`)
	catalog, pool := NewCatalog(), everyCombination()
	f.Fuzz(func(t *testing.T, expression string) {
		s, err := compileShape(catalog, expression)
		if upstream := expressions().GetOrCompile(expression).Error; (err == nil) != (upstream == nil) {
			t.Fatalf("got %v, and upstream %v", err, upstream)
		}
		if err != nil {
			return
		}
		for i, d := range pool.devices {
			got, _ := s.evaluate(s.selectors[0], pool, i, ample())
			if matches, err := evaluateInFull(expression, driverA, d.api); got.matches != matches || (got.failure != "") != (err != nil) {
				t.Fatalf("on %v: got %+v, want %t, %v", d.api, got, matches, err)
			}
		}
	})
}

func TestNamingAUUIDLeavesOtherNodesAlike(t *testing.T) {
	machines := fleet.Many("node", 4, func(name string) fleet.Machine { return fleet.H100(name, 2) })
	delete(machines[3].Slices[0].Spec.Devices[0].Attributes, "uuid")
	named := *machines[0].Slices[0].Spec.Devices[1].Attributes["uuid"].StringValue
	uuid := `device.attributes["gpu.nvidia.com"].uuid`
	for expression, want := range map[string][]Verdict{
		fmt.Sprintf("%s != %q", uuid, named):          {DoesNotFit, Fits, Fits, DoesNotFit},
		fmt.Sprintf("!(%s in ['', %q])", uuid, named): {DoesNotFit, Fits, Fits, DoesNotFit},
		fmt.Sprintf("%q == %s", named, uuid):          {DoesNotFit, DoesNotFit, DoesNotFit, DoesNotFit},
	} {
		claim := fleet.Claim("claim", fleet.GPUs(2).Where(expression))
		shape, err := NewCatalog().Shape([]*resourceapi.ResourceClaim{claim}, func(string) *resourceapi.DeviceClass { return fleet.Classes()[0] })
		if err != nil {
			t.Fatal(err)
		}
		var answers []*Answer
		for i, machine := range machines {
			answers = append(answers, shape.Fit(Site{{Usage: NewPool(PoolOf(machine.Slices[0]), machine.Slices, nil).Usage()}}, ample()))
			if answers[i].Verdict != want[i] {
				t.Errorf("%s on node %d: got verdict %d, want %d", expression, i, answers[i].Verdict, want[i])
			}
		}
		if answers[1] != answers[2] {
			t.Errorf("%s: two nodes that it does not name were searched apart", expression)
		}
	}
}
