package allocator

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	driverA, driverB = "a.example", "b.example"

	kindAttribute = "common.example/kind"
	rootAttribute = "common.example/root"
	numaAttribute = "common.example/numa"
)

// dice uses the fields of upstream's experimental allocator for even seeds only, so that both kinds of fleet are common.
type dice struct {
	*rand.Rand
	isExperimental bool
}

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0)), seed%2 == 0} }

func (d dice) oneIn(n int) bool          { return d.IntN(n) == 0 }
func (d dice) between(low, high int) int { return low + d.IntN(high-low+1) }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// halves makes fractions, which whole numbers would leave untested.
func halves(n int) resource.Quantity {
	return *resource.NewMilliQuantity(int64(n)*500, resource.DecimalSI)
}

func (d dice) intAttribute(values int) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{IntValue: new(d.Int64N(int64(values)))}
}

func (d dice) rootAttribute() resourceapi.DeviceAttribute {
	if d.isExperimental && d.oneIn(3) {
		return resourceapi.DeviceAttribute{IntValues: []int64{d.Int64N(4), d.Int64N(4), d.Int64N(4)}[:d.between(1, 3)]}
	}
	return d.intAttribute(3)
}

func (d dice) compatibilityGroups() []string {
	if !d.isExperimental {
		return nil
	}
	return oneOf(d, nil, []string{"x"}, []string{"x"}, []string{"y"}, []string{"x", "y"}, []string{"z", "y"}, []string{"x", "z"})
}

// fleet makes nodes that differ in one detail at most, so that a cache key which misses that detail gives a wrong answer.
func (d dice) fleet() (nodes []*v1.Node, all []*resourceapi.ResourceSlice) {
	hardware := d.Uint64() &^ 1
	if !d.isExperimental {
		hardware++
	}
	for i := range 3 {
		name := fmt.Sprint("node-", i)
		nodes = append(nodes, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"rack": fmt.Sprint(i % 2)}}})
		if !d.oneIn(3) {
			nodes[i].Status.DeclaredFeatures = []string{nodeOperationsFeature}
		}
		same, local := newDice(hardware), resourceapi.ResourceSliceSpec{NodeName: &name}
		published := same.pool(PoolID{driverA, name}, local, same.between(2, 6))
		if same.oneIn(3) {
			published = append(published, same.pool(PoolID{driverB, name}, local, same.between(1, 3))...)
		}
		if i > 0 {
			published = d.alter(published)
		}
		all = append(all, published...)
	}
	if d.oneIn(4) {
		all = append(all, d.networkPool()...)
	}
	return nodes, all
}

func (d dice) pool(id PoolID, spec resourceapi.ResourceSliceSpec, size int) []*resourceapi.ResourceSlice {
	var sets []resourceapi.CounterSet
	for i := range oneOf(d, 0, 0, 1, 2, 2) {
		sets = append(sets, resourceapi.CounterSet{Name: fmt.Sprint("set-", i), Counters: map[string]resourceapi.Counter{
			"cores": {Value: halves(d.between(2, 6))}, "lanes": {Value: halves(d.between(2, 4))},
		}})
	}
	devices, sharing := make([]resourceapi.Device, size), oneOf(d, 0, 0, 1, 3)
	for i := range devices {
		if i > 0 && d.oneIn(3) {
			devices[i] = *devices[i-1].DeepCopy()
			devices[i].Attributes[oneOf[resourceapi.QualifiedName](d, kindAttribute, rootAttribute, numaAttribute)] = d.intAttribute(2)
		} else {
			devices[i] = d.device(sets, d.IntN(3) < sharing)
		}
		devices[i].Name = fmt.Sprint("device-", i)
	}
	if len(sets) < 2 && d.oneIn(2) {
		roots := d.between(2, 3)
		sets, devices = replicate(sets, devices[:max(size/roots, 1)], roots)
	}
	var specs []resourceapi.ResourceSliceSpec
	for chunk := range slices.Chunk(devices, oneOf(d, 6, 6, 3)) {
		specs = append(specs, spec)
		specs[len(specs)-1].Devices = chunk
		if d.isExperimental && d.oneIn(6) {
			specs[len(specs)-1].SkipNodeOperations = []resourceapi.SkipNodeOperation{resourceapi.SkipNodeOperationAll}
		}
	}
	if spec.SharedCounters = sets; len(sets) > 0 {
		specs = append(specs, spec)
	}
	published := make([]*resourceapi.ResourceSlice, len(specs))
	for i, spec := range specs {
		spec.Driver, spec.Pool = id.Driver, resourceapi.ResourcePool{Name: id.Name, Generation: 2, ResourceSliceCount: int64(len(specs))}
		published[i] = &resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(id, i)}, Spec: spec}
	}
	return published
}

// replicate puts a copy of one chip on each root, so that the roots can trade places.
func replicate(sets []resourceapi.CounterSet, chip []resourceapi.Device, roots int) (allSets []resourceapi.CounterSet, all []resourceapi.Device) {
	for root := range roots {
		setName := fmt.Sprint("set-", root)
		for _, set := range sets {
			allSets = append(allSets, resourceapi.CounterSet{Name: setName, Counters: maps.Clone(set.Counters)})
		}
		for _, model := range chip {
			device := *model.DeepCopy()
			device.Name = fmt.Sprint("device-", len(all))
			device.Attributes[rootAttribute] = resourceapi.DeviceAttribute{IntValue: new(int64(root))}
			for i := range device.ConsumesCounters {
				device.ConsumesCounters[i].CounterSet = setName
			}
			all = append(all, device)
		}
	}
	return allSets, all
}

func (d dice) device(sets []resourceapi.CounterSet, shareable bool) resourceapi.Device {
	device := resourceapi.Device{
		Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
			kindAttribute: d.intAttribute(3), rootAttribute: d.rootAttribute(), numaAttribute: d.intAttribute(2),
		},
		Capacity: map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"memory": d.capacity(shareable)},
	}
	if !d.oneIn(6) {
		device.Attributes["tier"] = oneOf(d, resourceapi.DeviceAttribute{StringValue: new("1.0.0")},
			resourceapi.DeviceAttribute{VersionValue: new("1.0.0")}, resourceapi.DeviceAttribute{BoolValue: new(true)})
	}
	if d.oneIn(4) {
		device.Capacity["links"] = d.capacity(shareable)
	}
	if shareable {
		device.AllowMultipleAllocations = new(true)
	}
	for i, home := 0, d.IntN(max(len(sets), 1)); i < len(sets); i++ {
		if (i == home) != d.oneIn(8) {
			counters := map[string]resourceapi.Counter{"cores": {Value: halves(d.between(0, 3))}}
			counters[oneOf(d, "cores", "lanes")] = resourceapi.Counter{Value: halves(d.between(1, 2))}
			device.ConsumesCounters = append(device.ConsumesCounters, resourceapi.DeviceCounterConsumption{
				CounterSet: sets[i].Name, Counters: counters, CompatibilityGroups: d.compatibilityGroups(),
			})
		}
	}
	if d.oneIn(15) {
		device.Taints = d.taints()
	}
	if d.oneIn(15) {
		device.BindingConditions, device.BindingFailureConditions, device.BindsToNode = []string{"Attached"}, []string{"Failed"}, new(d.oneIn(2))
	}
	return device
}

func (d dice) capacity(shareable bool) resourceapi.DeviceCapacity {
	capacity := resourceapi.DeviceCapacity{Value: halves(d.between(4, 8))}
	if !shareable || d.oneIn(4) {
		return capacity
	}
	capacity.RequestPolicy = &resourceapi.CapacityRequestPolicy{Default: new(halves(2))}
	switch d.IntN(4) {
	case 0:
		capacity.RequestPolicy.ValidValues = []resource.Quantity{halves(2), halves(4)}
	case 1:
		capacity.RequestPolicy.ValidRange = &resourceapi.CapacityRequestPolicyRange{Min: new(halves(d.between(0, 2))), Max: new(halves(4))}
	case 2:
		capacity.RequestPolicy.ValidRange = &resourceapi.CapacityRequestPolicyRange{Min: new(halves(2)), Step: new(halves(d.between(1, 2)))}
	}
	return capacity
}

func (d dice) taints() []resourceapi.DeviceTaint {
	effect := oneOf(d, resourceapi.DeviceTaintEffectNoSchedule, resourceapi.DeviceTaintEffectNoExecute, resourceapi.DeviceTaintEffectNone)
	return []resourceapi.DeviceTaint{{Key: oneOf(d, "hot", "old"), Value: oneOf(d, "", "very"), Effect: effect}}
}

// alter changes one detail of a node's slices.
func (d dice) alter(published []*resourceapi.ResourceSlice) []*resourceapi.ResourceSlice {
	slice := oneOf(d, published...)
	if len(slice.Spec.Devices) == 0 {
		slice.Spec.SharedCounters[0].Counters["cores"] = resourceapi.Counter{Value: halves(d.between(1, 6))}
		return published
	}
	device := &slice.Spec.Devices[d.IntN(len(slice.Spec.Devices))]
	switch d.IntN(20) {
	case 0, 1, 2, 3, 4:
		device.Attributes[oneOf[resourceapi.QualifiedName](d, kindAttribute, rootAttribute, numaAttribute)] = d.intAttribute(3)
	case 5, 6:
		delete(device.Attributes, oneOf[resourceapi.QualifiedName](d, "tier", rootAttribute))
	case 7, 8:
		device.Taints = d.taints()
	case 9, 10, 11:
		device.Capacity["memory"] = d.capacity(device.AllowMultipleAllocations != nil)
	case 12, 13:
		for _, consumed := range device.ConsumesCounters {
			consumed.Counters["cores"] = resourceapi.Counter{Value: halves(d.between(1, 4))}
		}
	case 14, 15:
		other := slice.DeepCopy()
		other.Name += "-other"
		other.Spec.Pool.Generation += oneOf[int64](d, -1, -1, 1)
		other.Spec.Devices[0].Name = "device-of-other-generation"
		return append(published, other)
	case 16:
		if len(slice.Spec.Devices) > 1 && d.oneIn(2) {
			slice.Spec.Devices[0].Name = slice.Spec.Devices[1].Name
		}
	case 18, 19:
		device.Attributes[rootAttribute] = d.rootAttribute()
		for i := range device.ConsumesCounters {
			device.ConsumesCounters[i].CompatibilityGroups = d.compatibilityGroups()
		}
	case 17:
		return published[1:]
	}
	return published
}

func (d dice) networkPool() []*resourceapi.ResourceSlice {
	rack := func() *v1.NodeSelector {
		return &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{
			{Key: "rack", Operator: oneOf(d, v1.NodeSelectorOpIn, v1.NodeSelectorOpNotIn), Values: []string{oneOf(d, "0", "1")}},
		}}}}
	}
	published := d.pool(PoolID{oneOf(d, driverA, driverB), "network"}, resourceapi.ResourceSliceSpec{}, d.between(1, 4))
	for _, slice := range published {
		switch way := d.IntN(4); {
		case way == 0 || len(slice.Spec.Devices) == 0:
			slice.Spec.AllNodes = new(true)
		case way == 1:
			slice.Spec.NodeSelector = rack()
		default:
			slice.Spec.PerDeviceNodeSelection = new(true)
			for i := range slice.Spec.Devices {
				switch device := &slice.Spec.Devices[i]; d.IntN(3) {
				case 0:
					device.AllNodes = new(true)
				case 1:
					device.NodeSelector = rack()
				default:
					device.NodeName = new(fmt.Sprint("node-", d.IntN(3)))
				}
			}
		}
	}
	return published
}

// foreignHold is another scheduler's allocation. It may overdraw, or name a device that is gone.
func (d dice) foreignHold(all []*resourceapi.ResourceSlice) *resourceapi.AllocationResult {
	slice := oneOf(d, all...)
	result := resourceapi.DeviceRequestAllocationResult{Driver: slice.Spec.Driver, Pool: slice.Spec.Pool.Name, Device: "gone"}
	if len(slice.Spec.Devices) == 0 && !d.oneIn(8) {
		return &resourceapi.AllocationResult{}
	}
	if len(slice.Spec.Devices) > 0 {
		device := oneOf(d, slice.Spec.Devices...)
		if result.Device = device.Name; device.AllowMultipleAllocations != nil && !d.oneIn(8) {
			result.ShareID = new(types.UID(fmt.Sprint(d.Uint64())))
			if !d.oneIn(4) {
				result.ConsumedCapacity = map[resourceapi.QualifiedName]resource.Quantity{"memory": halves(d.between(0, 4))}
			}
		}
	}
	if d.oneIn(10) {
		result.AdminAccess = new(true)
	}
	return holding(result)
}

func holding(results ...resourceapi.DeviceRequestAllocationResult) *resourceapi.AllocationResult {
	return &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{Results: results}}
}
