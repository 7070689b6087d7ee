package allocator

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/fleet"
)

// expressions is upstream's compiler, which the oracles use.
var expressions = sync.OnceValue(func() *cel.Cache {
	return cel.NewCache(maxExpressions, cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})
})

type classList []*resourceapi.DeviceClass

func (l classList) find(name string) *resourceapi.DeviceClass {
	if i := slices.IndexFunc(l, func(class *resourceapi.DeviceClass) bool { return class.Name == name }); i >= 0 {
		return l[i]
	}
	return nil
}

func (l classList) List() ([]*resourceapi.DeviceClass, error) { return l, nil }

func (l classList) Get(name string) (*resourceapi.DeviceClass, error) {
	if class := l.find(name); class != nil {
		return class, nil
	}
	return nil, fmt.Errorf("no class %s", name)
}

// cluster keeps API objects beside their compiled form.
type cluster struct {
	catalog *Catalog
	classes classList
	nodes   []*v1.Node
	slices  []*resourceapi.ResourceSlice
	held    []*resourceapi.AllocationResult
	usages  []*Usage
}

func clusterOf(machines ...fleet.Machine) *cluster {
	c := &cluster{catalog: NewCatalog(), classes: fleet.Classes()}
	for _, m := range machines {
		c.nodes, c.slices = append(c.nodes, m.Node), append(c.slices, m.Slices...)
	}
	c.compile()
	return c
}

func (c *cluster) slicesByPool() map[PoolID][]*resourceapi.ResourceSlice {
	pools := map[PoolID][]*resourceapi.ResourceSlice{}
	for _, slice := range c.slices {
		pools[PoolOf(slice)] = append(pools[PoolOf(slice)], slice)
	}
	return pools
}

func (c *cluster) compile() {
	pools := c.slicesByPool()
	for _, id := range slices.SortedFunc(maps.Keys(pools), func(a, b PoolID) int { return strings.Compare(a.String(), b.String()) }) {
		c.usages = append(c.usages, NewPool(id, pools[id], nil).Usage())
	}
}

func (c *cluster) hold(allocations ...*resourceapi.AllocationResult) *cluster {
	c.held = append(c.held, allocations...)
	for i, usage := range c.usages {
		c.usages[i] = usage.With(allocations...)
	}
	return c
}

// holdDevices takes NVIDIA devices of a node by name.
func (c *cluster) holdDevices(node string, names ...string) *cluster {
	for _, name := range names {
		c.hold(holding(resourceapi.DeviceRequestAllocationResult{Driver: fleet.NVIDIADriver, Pool: node, Device: name}))
	}
	return c
}

func (c *cluster) site(node *v1.Node) (site Site) {
	for _, usage := range c.usages {
		if reach, reaches := usage.Pool.Attachments().Reach(node); reaches {
			site = append(site, Link{usage, reach})
		}
	}
	return site
}

func (c *cluster) shape(t *testing.T, claims ...*resourceapi.ResourceClaim) *Shape {
	t.Helper()
	shape, err := c.catalog.Shape(claims, c.classes.find)
	if err != nil {
		t.Fatal(err)
	}
	return shape
}

func ample() *Budget { return &Budget{Total: 1 << 30, PerSearch: 1 << 24} }

// place allocates on the first node that fits, audits the result and holds it. It is nil if none fits.
func (c *cluster) place(t *testing.T, parts ...fleet.Part) []resourceapi.DeviceRequestAllocationResult {
	t.Helper()
	claims := oneClaim(parts...)
	for _, node := range c.nodes {
		allocations, verdict := c.shape(t, claims...).Allocate(c.site(node), node.Name, claims, ample())
		if verdict == Undecided {
			t.Fatalf("undecided on %s", node.Name)
		}
		if verdict == Fits {
			if err := c.audit(node, claims, allocations); err != nil {
				t.Fatal(err)
			}
			c.hold(allocations...)
			return allocations[0].Devices.Results
		}
	}
	return nil
}

func oneClaim(parts ...fleet.Part) []*resourceapi.ResourceClaim {
	return []*resourceapi.ResourceClaim{fleet.Claim("claim", parts...)}
}

// audit checks allocations that are not held yet.
func (c *cluster) audit(node *v1.Node, claims []*resourceapi.ResourceClaim, allocations []*resourceapi.AllocationResult) error {
	state := audit.State{Classes: c.classes, Slices: c.slices}
	var findings []error
	for i, claim := range claims {
		allocated := *claim
		allocated.Status.Allocation = allocations[i]
		findings = append(findings, state.Allocation(&allocated, node))
	}
	overdraft := func(all []*resourceapi.AllocationResult) error {
		state.Claims = nil
		for _, allocation := range all {
			state.Claims = append(state.Claims, &resourceapi.ResourceClaim{Status: resourceapi.ResourceClaimStatus{Allocation: allocation}})
		}
		return state.Overdraft()
	}
	// Where others have overdrawn already, the findings must stay as they were.
	if after := overdraft(slices.Concat(c.held, allocations)); after != nil {
		if before := overdraft(c.held); before == nil || !slices.Equal(sortedLines(before), sortedLines(after)) {
			findings = append(findings, after)
		}
	}
	return errors.Join(findings...)
}

func sortedLines(err error) []string { return slices.Sorted(strings.SplitSeq(err.Error(), "\n")) }
