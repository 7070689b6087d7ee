package allocator

import (
	"context"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/allocator"
)

type classes map[string]*resourceapi.DeviceClass

func (c classes) find(name string) *resourceapi.DeviceClass { return c[name] }
func (c classes) List() ([]*resourceapi.DeviceClass, error) { return fleet.Classes(), nil }

func (c classes) Get(name string) (*resourceapi.DeviceClass, error) {
	if c[name] == nil {
		return nil, fmt.Errorf("class %s is not installed", name)
	}
	return c[name], nil
}

var installed = func() classes {
	c := classes{}
	for _, class := range fleet.Classes() {
		c[class.Name] = class
	}
	return c
}()

var expressions = cel.NewCache(100, cel.Features{EnableConsumableCapacity: true})

func claim(parts ...fleet.Part) []*resourceapi.ResourceClaim {
	return []*resourceapi.ResourceClaim{fleet.Claim("claim", parts...)}
}

const ampleSteps = 1 << 40

func ample() *allocator.Budget { return &allocator.Budget{Total: ampleSteps, PerSearch: ampleSteps} }

func compile(m fleet.Machine) (site allocator.Site) {
	for first, end := 0, 1; end <= len(m.Slices); end++ {
		if id := allocator.PoolOf(m.Slices[first]); end == len(m.Slices) || allocator.PoolOf(m.Slices[end]) != id {
			site = append(site, allocator.Link{Usage: allocator.NewPool(id, m.Slices[first:end], nil).Usage()})
			first = end
		}
	}
	return site
}

func shapeOf(b *testing.B, catalog *allocator.Catalog, claims []*resourceapi.ResourceClaim) *allocator.Shape {
	shape, err := catalog.Shape(claims, installed.find)
	if err != nil {
		b.Fatal(err)
	}
	return shape
}

// front is structured.NewAllocator, or ours.
type front func(context.Context, structured.Features, structured.AllocatedState, structured.DeviceClassLister,
	[]*resourceapi.ResourceSlice, *cel.Cache) (structured.Allocator, error)

func (newAllocator front) open(b *testing.B, slices []*resourceapi.ResourceSlice, held structured.AllocatedState) structured.Allocator {
	features := structured.Features{
		PartitionableDevices: true, ConsumableCapacity: true, FractionalCapacityRange: true,
		PrioritizedList: true, AdminAccess: true, DeviceTaints: true, DeviceBindingAndStatus: true,
	}
	opened, err := newAllocator(b.Context(), features, held, installed, slices, expressions)
	if err != nil {
		b.Fatal(err)
	}
	return opened
}

func mustAllocate(b *testing.B, opened structured.Allocator, node *v1.Node, claims []*resourceapi.ResourceClaim) {
	if results, err := opened.Allocate(b.Context(), node, claims); err != nil || results == nil {
		b.Fatalf("not allocated: %v", err)
	}
}

// occupy allocates the claims a number of times, and returns the node's state for both allocators.
func occupy(b *testing.B, m fleet.Machine, claims []*resourceapi.ResourceClaim, times int) (allocator.Site, structured.AllocatedState) {
	site, shape := compile(m), shapeOf(b, allocator.NewCatalog(), claims)
	held := structured.AllocatedState{AllocatedDevices: sets.New[structured.DeviceID](), AggregatedCapacity: structured.NewConsumedCapacityCollection()}
	for range times {
		allocations, verdict := shape.Allocate(site, m.Node.Name, claims, ample())
		if verdict != allocator.Fits {
			b.Fatal("the node is full")
		}
		site = site.With(allocations...)
		for _, result := range allocations[0].Devices.Results {
			if id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device); result.ShareID == nil {
				held.AllocatedDevices.Insert(id)
			} else {
				held.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity))
			}
		}
	}
	return site, held
}

// reportSteps checks the promise that a step of a Budget is some ten nanoseconds.
func reportSteps(b *testing.B, budget *allocator.Budget) {
	steps := float64(ampleSteps - budget.Total)
	b.ReportMetric(steps/float64(b.N), "steps/op")
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/steps, "ns/step")
}
