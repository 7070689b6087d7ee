// Command 1.30 is a driver built on the controller library of Kubernetes 1.30.
//
// A claim is shareable if it has the annotation "shareable". An Immediate claim goes to a node that has its labels.
package main

import (
	"context"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1alpha2"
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

func (driver) GetClassParameters(context.Context, *resourceapi.ResourceClass) (any, error) {
	return nil, nil
}

func (driver) GetClaimParameters(context.Context, *resourceapi.ResourceClaim, *resourceapi.ResourceClass, any) (any, error) {
	return nil, nil
}

func (d driver) UnsuitableNodes(_ context.Context, _ *v1.Pod, claims []*controller.ClaimAllocation, nodes []string) error {
	for _, c := range claims {
		c.UnsuitableNodes = d.devices.Unsuitable(nodes, len(claims))
	}
	return nil
}

func (d driver) Allocate(_ context.Context, claims []*controller.ClaimAllocation, node string) {
	for _, c := range claims {
		where := map[string]string{v1.LabelHostname: node}
		if node == "" {
			where = c.Claim.Labels
		}
		c.Allocation = &resourceapi.AllocationResult{Shareable: c.Claim.Annotations["shareable"] != ""}
		c.Allocation.AvailableOnNodes, c.Error = d.devices.Allocate(c.Claim.UID, where)
	}
}

func (d driver) Deallocate(_ context.Context, claim *resourceapi.ResourceClaim) error {
	d.devices.Release(claim.UID)
	return nil
}
