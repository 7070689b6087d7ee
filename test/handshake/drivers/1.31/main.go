// Command 1.31 is a driver built on the controller library of Kubernetes 1.31.
package main

import (
	"context"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1alpha3"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/controller"

	"gpusched.io/gpusched/test/handshake/drivers/ledger"
)

type driver struct{ devices *ledger.Ledger }

func main() {
	ledger.Main(func(ctx context.Context, l *ledger.Ledger, client kubernetes.Interface, factory informers.SharedInformerFactory) ledger.Controller {
		return controller.New(ctx, l.Name, driver{l}, client, factory)
	})
}

func (d driver) UnsuitableNodes(_ context.Context, _ *v1.Pod, claims []*controller.ClaimAllocation, nodes []string) error {
	for _, c := range claims {
		c.UnsuitableNodes = d.devices.Unsuitable(nodes, len(claims))
	}
	return nil
}

func (d driver) Allocate(_ context.Context, claims []*controller.ClaimAllocation, node string) {
	for _, c := range claims {
		c.Allocation = &resourceapi.AllocationResult{}
		c.Allocation.NodeSelector, c.Error = d.devices.Allocate(c.Claim.UID, map[string]string{v1.LabelHostname: node})
	}
}

func (d driver) Deallocate(_ context.Context, claim *resourceapi.ResourceClaim) error {
	d.devices.Release(claim.UID)
	return nil
}
