package allocator

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"

	"gpusched.io/gpusched/internal/fleet"
)

// configured has the classes a, b and c with as many config entries as the API allows, and plain with none.
func configured() *cluster {
	c := clusterOf(fleet.H100("node", 8))
	c.classes = classList{fleet.Class("plain", "true")}
	for _, name := range []string{"a", "b", "c"} {
		class := fleet.Class(name, "true")
		class.Spec.Config = make([]resourceapi.DeviceClassConfiguration, resourceapi.DeviceConfigMaxSize)
		c.classes = append(c.classes, class)
	}
	return c
}

func TestConfigStaysWithinTheLimit(t *testing.T) {
	one := func(class string) fleet.Request { return fleet.Devices(class, class, 1) }
	twin := func(name string) fleet.Part { return fleet.FirstAvailable(name, one("a"), one("plain")) }
	// One cluster for all, since claims that differ only in config must not be taken for each other here.
	c := configured()
	for name, tc := range map[string]struct {
		parts []fleet.Part
		// own lists the requests of one config entry in the claim.
		own  []string
		want string
	}{
		"at the limit":         {parts: parts(one("a"), one("b")), want: "[a b]"},
		"one over":             {parts: parts(one("a"), one("b")), own: []string{"a"}, want: "has 65 config entries"},
		"three classes":        {parts: parts(one("a"), one("b"), one("c")), want: "has 96 config entries"},
		"falls back":           {parts: parts(one("a"), one("b"), fleet.FirstAvailable("x", one("c"), one("plain"))), want: "[a b x/plain]"},
		"nothing to fall to":   {parts: parts(one("a"), one("b"), fleet.FirstAvailable("x", one("c"), one("c").Named("d"))), want: "within the 64 config entries"},
		"entry splits twins":   {parts: parts(one("a"), one("b"), twin("x"), twin("y")), own: []string{"x/a"}, want: "[a b x/plain y/a]"},
		"entry of a fallback":  {parts: parts(one("a"), one("b"), twin("x"), twin("y")), own: []string{"x/plain"}, want: "[a b x/a y/a]"},
		"claim of no requests": {want: "[]"},
	} {
		claims := oneClaim(tc.parts...)
		if tc.own != nil {
			claims[0].Spec.Devices.Config = []resourceapi.DeviceClaimConfiguration{{Requests: tc.own}}
		}
		if got := c.outcome(t, claims); !strings.Contains(got, tc.want) {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

// outcome lists the requests that the first node serves, or says why it does not.
func (c *cluster) outcome(t *testing.T, claims []*resourceapi.ResourceClaim) string {
	t.Helper()
	shape, err := c.catalog.Shape(claims, c.classes.find)
	if err != nil {
		return err.Error()
	}
	site := c.site(c.nodes[0])
	allocations, verdict := shape.Allocate(site, c.nodes[0].Name, claims, ample())
	if verdict != Fits {
		diagnosis := shape.Diagnose()
		diagnosis.Add(site, ample())
		return diagnosis.Reasons()[0].Text
	}
	if err := c.audit(c.nodes[0], claims, allocations); err != nil || len(allocations[0].Devices.Config) > maxConfig {
		t.Errorf("%d config entries, and findings: %v", len(allocations[0].Devices.Config), err)
	}
	var refs []string
	for _, result := range allocations[0].Devices.Results {
		refs = append(refs, result.Request)
	}
	return fmt.Sprint(slices.Compact(refs))
}
