package handshake

import (
	"cmp"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The libraries that this is built on no longer have the types of Kubernetes 1.30 and 1.31.
// These hold the fields that the handshake reads, of both.

const (
	version130 = "v1alpha2"
	version131 = "v1alpha3"
	// maxClassicUsers is the length limit of reservedFor.
	maxClassicUsers = 32
)

type classicClaim struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		// 1.30
		ResourceClassName string `json:"resourceClassName"`
		AllocationMode    string `json:"allocationMode"`
		// 1.31
		Controller string `json:"controller"`
		Devices    struct {
			Requests []struct {
				DeviceClassName string `json:"deviceClassName"`
			} `json:"requests"`
		} `json:"devices"`
	} `json:"spec"`
	Status struct {
		Allocation *struct {
			// 1.30
			AvailableOnNodes *v1.NodeSelector `json:"availableOnNodes"`
			Shareable        bool             `json:"shareable"`
			// 1.31
			NodeSelector *v1.NodeSelector `json:"nodeSelector"`
		} `json:"allocation"`
		ReservedFor           []resourceapi.ResourceClaimConsumerReference `json:"reservedFor"`
		DeallocationRequested bool                                         `json:"deallocationRequested"`
	} `json:"status"`
}

// classicClass is a ResourceClass of 1.30 or a DeviceClass of 1.31.
type classicClass struct {
	metav1.ObjectMeta `json:"metadata"`
	// 1.30
	DriverName           string           `json:"driverName"`
	StructuredParameters bool             `json:"structuredParameters"`
	SuitableNodes        *v1.NodeSelector `json:"suitableNodes"`
	// 1.31
	Spec struct {
		SuitableNodes *v1.NodeSelector `json:"suitableNodes"`
	} `json:"spec"`
}

// pod130 has the references to claims that today's Pod type drops.
type pod130 struct {
	Spec struct {
		ResourceClaims []struct {
			Name   string              `json:"name"`
			Source v1.PodResourceClaim `json:"source"`
		} `json:"resourceClaims"`
	} `json:"spec"`
}

// asCurrent lets the claim pass through the checks that are the same in every version.
func (c *classicClaim) asCurrent() *resourceapi.ResourceClaim {
	object := &resourceapi.ResourceClaim{ObjectMeta: c.ObjectMeta, Status: resourceapi.ResourceClaimStatus{ReservedFor: c.Status.ReservedFor}}
	if allocation := c.Status.Allocation; allocation != nil {
		object.Status.Allocation = &resourceapi.AllocationResult{NodeSelector: cmp.Or(allocation.AvailableOnNodes, allocation.NodeSelector)}
	}
	return object
}

func (c *classicClaim) classNames() []string {
	if c.Spec.ResourceClassName != "" {
		return []string{c.Spec.ResourceClassName}
	}
	var names []string
	for _, request := range c.Spec.Devices.Requests {
		names = append(names, request.DeviceClassName)
	}
	return names
}

func (c *classicClaim) immediate() bool { return c.Spec.AllocationMode == "Immediate" }

// exclusive tells whether the claim can have only one user.
func (c *classicClaim) exclusive() bool {
	return c.Spec.ResourceClassName != "" && c.Status.Allocation != nil && !c.Status.Allocation.Shareable
}
