package audit

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
)

type poolID struct{ driver, pool string }

type deviceID struct {
	poolID
	device string
}

func (id poolID) String() string   { return id.driver + "/" + id.pool }
func (id deviceID) String() string { return id.poolID.String() + "/" + id.device }

func resultID(result resourceapi.DeviceRequestAllocationResult) deviceID {
	return deviceID{poolID{result.Driver, result.Pool}, result.Device}
}

// pool is the slices of a pool's newest generation.
type pool []*resourceapi.ResourceSlice

type pools map[poolID]pool

func newestPools(all []*resourceapi.ResourceSlice) pools {
	newest := pools{}
	for _, slice := range all {
		id := poolID{slice.Spec.Driver, slice.Spec.Pool.Name}
		switch known := newest[id]; {
		case known == nil || slice.Spec.Pool.Generation > known[0].Spec.Pool.Generation:
			newest[id] = pool{slice}
		case slice.Spec.Pool.Generation == known[0].Spec.Pool.Generation:
			newest[id] = append(known, slice)
		}
	}
	return newest
}

func (p pools) find(id deviceID) (device, bool) {
	for _, d := range p[id.poolID].devices() {
		if d.Name == id.device {
			return d, true
		}
	}
	return device{}, false
}

func (p pool) devices() []device {
	var devices []device
	for _, slice := range p {
		for i := range slice.Spec.Devices {
			devices = append(devices, device{&slice.Spec.Devices[i], &slice.Spec})
		}
	}
	return devices
}

func (p pool) counterSets() []resourceapi.CounterSet {
	var counterSets []resourceapi.CounterSet
	for _, slice := range p {
		counterSets = append(counterSets, slice.Spec.SharedCounters...)
	}
	return counterSets
}

// usable says why nothing may be allocated from the pool.
func (p pool) usable() error {
	if want := p[0].Spec.Pool.ResourceSliceCount; int64(len(p)) != want {
		return fmt.Errorf("pool is incomplete: %d of %d slices", len(p), want)
	}
	counters := map[string]map[string]resourceapi.Counter{}
	for _, set := range p.counterSets() {
		if _, repeated := counters[set.Name]; repeated {
			return fmt.Errorf("pool is invalid: two counter sets are named %s", set.Name)
		}
		counters[set.Name] = set.Counters
	}
	seen := map[string]bool{}
	for _, d := range p.devices() {
		if seen[d.Name] {
			return fmt.Errorf("pool is invalid: two devices are named %s", d.Name)
		}
		seen[d.Name] = true
		for _, consumption := range d.ConsumesCounters {
			for name := range consumption.Counters {
				if _, defined := counters[consumption.CounterSet][name]; !defined {
					return fmt.Errorf("pool is invalid: %s consumes undefined counter %s/%s", d.Name, consumption.CounterSet, name)
				}
			}
		}
	}
	return nil
}

func (p pool) reaches(node *v1.Node) bool {
	return slices.ContainsFunc(p, func(slice *resourceapi.ResourceSlice) bool { return sliceReach(&slice.Spec).includes(node) }) ||
		slices.ContainsFunc(p.devices(), func(d device) bool { return d.reach().includes(node) })
}

type device struct {
	*resourceapi.Device
	slice *resourceapi.ResourceSliceSpec
}

func (d device) id() deviceID { return deviceID{poolID{d.slice.Driver, d.slice.Pool.Name}, d.Name} }

func (d device) shareable() bool { return ptr.Deref(d.AllowMultipleAllocations, false) }

func (d device) taints(rules []*resourceapi.DeviceTaintRule) []resourceapi.DeviceTaint {
	taints := slices.Clone(d.Taints)
	allows := func(want *string, have string) bool { return want == nil || *want == have }
	for _, rule := range rules {
		s := rule.Spec.DeviceSelector
		if s != nil && allows(s.Driver, d.slice.Driver) && allows(s.Pool, d.slice.Pool.Name) && allows(s.Device, d.Name) {
			taints = append(taints, rule.Spec.Taint)
		}
	}
	return taints
}

// reach is the nodes that can use a device. At most one field is set.
type reach struct {
	nodeName string
	selector *v1.NodeSelector
	allNodes bool
}

func sliceReach(slice *resourceapi.ResourceSliceSpec) reach {
	return reach{ptr.Deref(slice.NodeName, ""), slice.NodeSelector, ptr.Deref(slice.AllNodes, false)}
}

func (d device) reach() reach {
	if ptr.Deref(d.slice.PerDeviceNodeSelection, false) {
		return reach{ptr.Deref(d.NodeName, ""), d.NodeSelector, ptr.Deref(d.AllNodes, false)}
	}
	return sliceReach(d.slice)
}

func (r reach) includes(node *v1.Node) bool {
	return r.allNodes || r.nodeName == node.Name || r.selector != nil && selects(r.selector, node)
}

// selects treats nil as every node, as an allocation does, and a malformed selector as none.
func selects(selector *v1.NodeSelector, node *v1.Node) bool {
	if selector == nil {
		return true
	}
	parsed, err := nodeaffinity.NewNodeSelector(selector)
	return err == nil && parsed.Match(node)
}
