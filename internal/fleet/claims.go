package fleet

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Part is a piece of a claim: a request, a constraint, or several of them.
type Part interface {
	addTo(claim *resourceapi.DeviceClaim)
}

type partFunc func(claim *resourceapi.DeviceClaim)

func (f partFunc) addTo(claim *resourceapi.DeviceClaim) { f(claim) }

func combine(parts ...Part) Part {
	return partFunc(func(claim *resourceapi.DeviceClaim) {
		for _, part := range parts {
			part.addTo(claim)
		}
	})
}

// Claim is an unallocated claim in the default namespace.
func Claim(name string, parts ...Part) *resourceapi.ResourceClaim {
	claim := &resourceapi.ResourceClaim{ObjectMeta: namespaced("claim", name)}
	for _, part := range parts {
		part.addTo(&claim.Spec.Devices)
	}
	return claim
}

// Template is a claim template in the default namespace.
func Template(name string, parts ...Part) *resourceapi.ResourceClaimTemplate {
	return &resourceapi.ResourceClaimTemplate{
		ObjectMeta: namespaced("template", name),
		Spec:       resourceapi.ResourceClaimTemplateSpec{Spec: Claim(name, parts...).Spec},
	}
}

func namespaced(kind, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, UID: types.UID(kind + "-" + name)}
}

// Request asks for devices of one class. Its methods return changed copies.
type Request struct {
	name  string
	exact resourceapi.ExactDeviceRequest
}

// Devices asks for count devices of any class.
func Devices(name, class string, count int) Request {
	return Request{name: name, exact: resourceapi.ExactDeviceRequest{
		DeviceClassName: class,
		AllocationMode:  resourceapi.DeviceAllocationModeExactCount,
		Count:           int64(count),
	}}
}

// GPUs is a request named "gpu" for whole NVIDIA GPUs.
func GPUs(count int) Request { return Devices("gpu", GPUClass, count) }

// AMDGPUs is a request named "amd" for AMD GPUs.
func AMDGPUs(count int) Request { return Devices("amd", AMDClass, count) }

// MemoryShare is a request named "gpu" for part of one NVIDIA GPU's memory, such as "10Gi".
func MemoryShare(memory string) Request { return GPUs(1).Consuming("memory", memory) }

// MIG is a request named "mig" for partitions of a profile such as "1g.10gb".
func MIG(profile string, count int) Request {
	return Devices("mig", MIGClass, count).Where(AttributeIs(NVIDIADriver, "profile", profile))
}

// NICs is a request named "nic" for RDMA NICs.
func NICs(count int) Request {
	return Devices("nic", NICClass, count).Where(AttributeIs(NICDriver, "rdma", true))
}

// Named renames the request.
func (r Request) Named(name string) Request {
	r.name = name
	return r
}

// Where adds a CEL selector.
func (r Request) Where(expression string) Request {
	r.exact = *r.exact.DeepCopy()
	r.exact.Selectors = append(r.exact.Selectors, selector(expression))
	return r
}

// All asks for every matching device instead of a count.
func (r Request) All() Request {
	r.exact.AllocationMode, r.exact.Count = resourceapi.DeviceAllocationModeAll, 0
	return r
}

// Admin asks for admin access. An API server wants the namespace labelled for it.
func (r Request) Admin() Request {
	r.exact.AdminAccess = new(true)
	return r
}

// Consuming asks for an amount of one of each device's capacities.
func (r Request) Consuming(capacity resourceapi.QualifiedName, amount string) Request {
	r.exact = *r.exact.DeepCopy()
	if r.exact.Capacity == nil {
		r.exact.Capacity = &resourceapi.CapacityRequirements{Requests: map[resourceapi.QualifiedName]resource.Quantity{}}
	}
	r.exact.Capacity.Requests[capacity] = resource.MustParse(amount)
	return r
}

// Deriving adds a derived attribute. An API server requires a constraint that uses it.
func (r Request) Deriving(name resourceapi.FullyQualifiedName, expression string) Request {
	r.exact = *r.exact.DeepCopy()
	r.exact.DerivedAttributes = append(r.exact.DerivedAttributes, resourceapi.DeviceDerivedAttribute{Name: name, Expression: expression})
	return r
}

// Tolerating accepts devices tainted with the key, whatever the value and effect.
func (r Request) Tolerating(key string) Request {
	r.exact = *r.exact.DeepCopy()
	r.exact.Tolerations = append(r.exact.Tolerations, resourceapi.DeviceToleration{Key: key, Operator: resourceapi.DeviceTolerationOpExists})
	return r
}

func (r Request) addTo(claim *resourceapi.DeviceClaim) {
	claim.Requests = append(claim.Requests, resourceapi.DeviceRequest{Name: r.name, Exactly: r.exact.DeepCopy()})
}

// FirstAvailable asks for the first alternative that can be met. Their names must differ.
func FirstAvailable(name string, alternatives ...Request) Part {
	return partFunc(func(claim *resourceapi.DeviceClaim) {
		request := resourceapi.DeviceRequest{Name: name}
		for _, alternative := range alternatives {
			exact := alternative.exact.DeepCopy()
			request.FirstAvailable = append(request.FirstAvailable, resourceapi.DeviceSubRequest{
				Name:              alternative.name,
				DeviceClassName:   exact.DeviceClassName,
				Selectors:         exact.Selectors,
				AllocationMode:    exact.AllocationMode,
				Count:             exact.Count,
				Tolerations:       exact.Tolerations,
				Capacity:          exact.Capacity,
				DerivedAttributes: exact.DerivedAttributes,
			})
		}
		claim.Requests = append(claim.Requests, request)
	})
}

// Match makes the devices of the named requests, or of all if none is named, agree on an attribute.
func Match(attribute resourceapi.FullyQualifiedName, requests ...string) Part {
	return constraint(resourceapi.DeviceConstraint{Requests: requests, MatchAttribute: &attribute})
}

// Distinct makes the devices of the named requests, or of all if none is named, differ in an attribute.
func Distinct(attribute resourceapi.FullyQualifiedName, requests ...string) Part {
	return constraint(resourceapi.DeviceConstraint{Requests: requests, DistinctAttribute: &attribute})
}

func constraint(c resourceapi.DeviceConstraint) Part {
	return partFunc(func(claim *resourceapi.DeviceClaim) {
		claim.Constraints = append(claim.Constraints, *c.DeepCopy())
	})
}

// GPUNICPairs asks for gpu-0 and nic-0 on one PCIe root, gpu-1 and nic-1 on one, and so on.
func GPUNICPairs(pairs int) Part {
	return partFunc(func(claim *resourceapi.DeviceClaim) {
		for i := range pairs {
			gpu, nic := fmt.Sprintf("gpu-%d", i), fmt.Sprintf("nic-%d", i)
			GPUs(1).Named(gpu).addTo(claim)
			NICs(1).Named(nic).addTo(claim)
			Match(PCIeRoot, gpu, nic).addTo(claim)
		}
	})
}

// SeparateGPUs asks for each GPU in a request of its own.
func SeparateGPUs(count int) Part {
	return partFunc(func(claim *resourceapi.DeviceClaim) {
		for i := range count {
			GPUs(1).Named(fmt.Sprintf("gpu-%d", i)).addTo(claim)
		}
	})
}
