package allocator

import (
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gpusched.io/gpusched/internal/fleet"
)

func quantity(text string) *resource.Quantity {
	if text == "" {
		return nil
	}
	return new(resource.MustParse(text))
}

func TestRequestPolicyRounding(t *testing.T) {
	type policy = resourceapi.CapacityRequestPolicy
	within := func(least, most, step string) *policy {
		return &policy{Default: quantity(least), ValidRange: &resourceapi.CapacityRequestPolicyRange{Min: quantity(least), Max: quantity(most), Step: quantity(step)}}
	}
	listed := &policy{Default: quantity("2"), ValidValues: []resource.Quantity{*quantity("2"), *quantity("8")}}
	for name, tc := range map[string]struct {
		size        string
		policy      *policy
		asked, want string
	}{
		"no policy":                {"10", nil, "3", "3"},
		"nothing asked takes all":  {"10", nil, "", "10"},
		"nothing asked, a default": {"10", listed, "", "2"},
		"more than there is":       {"10", nil, "11", ""},
		"negative":                 {"10", nil, "-1", ""},
		"next listed value":        {"10", listed, "2001m", "8"},
		"above the listed values":  {"10", listed, "9", ""},
		"below the minimum":        {"10", within("3", "", "2"), "1", "3"},
		"steps start at minimum":   {"10", within("3", "", "2"), "4", "5"},
		"on a step":                {"10", within("3", "", "2"), "7", "7"},
		"rounded past the maximum": {"10", within("3", "6", "2"), "6", ""},
		"rounded past the size":    {"10", within("3", "", "2"), "10", ""},
		"fractional step":          {"1", within("100m", "", "250m"), "400m", "600m"},
		"beyond 64 bits":           {"1e25", within("0", "", "1e20"), "100000000000000000001", "2e20"},
	} {
		var asked resource.Quantity
		if tc.asked != "" {
			asked = *quantity(tc.asked)
		}
		got, allowed := consumption(resourceapi.DeviceCapacity{Value: *quantity(tc.size), RequestPolicy: tc.policy}, asked, tc.asked != "")
		if allowed != (tc.want != "") || allowed && got.Cmp(*quantity(tc.want)) != 0 {
			t.Errorf("%s: got %s, %t, want %q", name, &got, allowed, tc.want)
		}
	}
}

func TestSharesOfExtremeSizes(t *testing.T) {
	for _, tc := range []struct {
		size, share string
		want        int
	}{
		{"1", "250m", 4}, {"1", "333333333n", 3}, {"1", "333333334n", 2}, {"3n", "1n", 3}, {"0", "1n", 0}, {"0", "0", 10},
		{"80Gi", "20Gi", 4}, {"80Gi", "21474836481", 3}, {"2Pi", "512Ti", 4}, {"4Ei", "4Ei", 1}, {"9e24", "3e24", 3}, {"1e400", "1e29", 10},
		{"1e1000000000", "1e29", 10}, {"-1e1000000000", "1", 0},
	} {
		c := clusterOf(changed(fleet.SharedH100("node", 1), func(d *resourceapi.Device) {
			d.Capacity["memory"] = resourceapi.DeviceCapacity{Value: *quantity(tc.size)}
		}))
		if got := c.shape(t, oneClaim(fleet.MemoryShare(tc.share))...).Copies(c.site(c.nodes[0]), 10, ample()); got != tc.want {
			t.Errorf("%s holds %d shares of %s, want %d", tc.size, got, tc.share, tc.want)
		}
	}
}

// Whatever a driver and a claim say, the shares that fit must add up to no more than the device has.
func FuzzShares(f *testing.F) {
	f.Add(int64(80), int32(9), int64(3), int32(10), int64(1), int32(6))
	f.Add(int64(1), int32(0), int64(333333334), int32(-9), int64(0), int32(0))
	f.Add(int64(1), int32(1e9), int64(-1), int32(1e9), int64(1), int32(0))
	f.Add(int64(0), int32(1e9), int64(0), int32(1e9), int64(1), int32(0))
	f.Fuzz(func(t *testing.T, size int64, sizeScale int32, asked int64, askedScale int32, step int64, stepScale int32) {
		// The API rounds to nine decimal places.
		scaled := func(value int64, scale int32) *resource.Quantity {
			return resource.NewScaledQuantity(value, resource.Scale(min(max(scale, -9), 1e9)))
		}
		capacity := resourceapi.DeviceCapacity{Value: *scaled(size, sizeScale)}
		if step > 0 {
			capacity.RequestPolicy = &resourceapi.CapacityRequestPolicy{
				ValidRange: &resourceapi.CapacityRequestPolicyRange{Min: quantity("0"), Step: scaled(step, stepScale%20)},
			}
		}
		c := clusterOf(changed(fleet.SharedH100("node", 1), func(d *resourceapi.Device) { d.Capacity["memory"] = capacity }))
		claims := oneClaim(fleet.MemoryShare("1"))
		claims[0].Spec.Devices.Requests[0].Exactly.Capacity.Requests["memory"] = *scaled(asked, askedScale)
		shape, err := c.catalog.Shape(claims, c.classes.find)
		if err != nil {
			return
		}
		copies, sum := shape.Copies(c.site(c.nodes[0]), 10, ample()), scaled(asked, askedScale)
		if sum.Mul(int64(copies)); sum.Cmp(bounded(capacity.Value)) > 0 {
			t.Errorf("%d shares of %s fit in %s", copies, scaled(asked, askedScale), &capacity.Value)
		}
	})
}

func TestCapacityNamedTwiceTakesTheLarger(t *testing.T) {
	c := clusterOf(fleet.SharedH100("node", 1))
	shape := c.shape(t, oneClaim(fleet.MemoryShare("10Gi").Consuming("gpu.nvidia.com/memory", "40Gi"))...)
	if got := shape.Copies(c.site(c.nodes[0]), 10, ample()); got != 2 {
		t.Errorf("%d shares fit, want 2", got)
	}
}
