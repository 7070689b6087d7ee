package handshake

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/client-go/informers"
	resourcelisters "k8s.io/client-go/listers/resource/v1"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/inventory/live"
	"gpusched.io/gpusched/pkg/served"
)

// current adapts resource.k8s.io/v1, where an annotation on a DeviceClass hands its claims to a controller.
type current struct {
	fleet *live.Fleet
	// claims, unlike the inventory, is sure to show a change by the time that the board hears of it.
	claims resourcelisters.ResourceClaimLister
}

func watchCurrent(fleet *live.Fleet, factory informers.SharedInformerFactory, b *board) (*current, error) {
	dra := factory.Resource().V1()
	claimChanged := func(c *resourceapi.ResourceClaim) { b.claimChanged(claims.KeyOf(c)) }
	classChanged := func(*resourceapi.DeviceClass) { b.wakeAll() }
	if _, err := dra.ResourceClaims().Informer().AddEventHandler(served.Handler(claimChanged, claimChanged)); err != nil {
		return nil, err
	}
	_, err := dra.DeviceClasses().Informer().AddEventHandler(served.Handler(classChanged, classChanged))
	return &current{fleet: fleet, claims: dra.ResourceClaims().Lister()}, err
}

func (a *current) find(key claims.Key) *resourceapi.ResourceClaim {
	found, err := a.claims.ResourceClaims(key.Namespace).Get(key.Name)
	if err != nil {
		return nil
	}
	return found
}

func (a *current) concerns(pod *v1.Pod) bool {
	return slices.ContainsFunc(claims.Keys(pod), func(key claims.Key) bool {
		found := a.find(key)
		return found != nil && claims.Controller(found, a.fleet.Class) != ""
	})
}

func (a *current) resolve(pod *v1.Pod) (*v1.Pod, error) { return pod, nil }

func (a *current) read(pod *v1.Pod) (claimList, error) {
	objects, err := claims.Of(pod, a.find)
	if err != nil {
		return nil, err
	}
	var list claimList
	for _, object := range objects {
		driver := claims.Controller(object, a.fleet.Class)
		if driver == "" {
			continue
		}
		if object.Status.Allocation == nil && !a.belongsTo(driver, object) {
			return nil, fmt.Errorf("claim %s mixes devices of driver %s with others; give those a claim of their own", object.Name, driver)
		}
		list = append(list, newClaim(pod, object, driver))
	}
	return list, nil
}

// belongsTo tells whether every request is the driver's. An allocation is written once, by one writer.
func (a *current) belongsTo(driver string, object *resourceapi.ResourceClaim) bool {
	return !slices.ContainsFunc(object.Spec.Devices.Requests, func(request resourceapi.DeviceRequest) bool {
		if request.Exactly == nil {
			return true
		}
		class := a.fleet.Class(request.Exactly.DeviceClassName)
		return class == nil || class.Annotations[claims.ControllerAnnotation] != driver
	})
}

// reserve adds the claims to the GPU plugin's reservation. That plugin then checks that nothing else
// holds their devices, writes reservedFor, waits for their binding conditions, and rolls back if it must.
func (a *current) reserve(ctx context.Context, r *inventory.Reservation, list claimList) error {
	for _, c := range list {
		if slices.ContainsFunc(r.Grants, func(g claims.Grant) bool { return g.Claim.UID == c.UID }) {
			continue
		}
		if err := a.fleet.Await(ctx, claims.KeyOf(c.ResourceClaim), c.ResourceVersion, func(*resourceapi.ResourceClaim) bool { return true }); err != nil {
			return fmt.Errorf("wait for the inventory to see claim %s: %w", c.Name, err)
		}
		r.Grants = append(r.Grants, claims.Grant{Claim: c.ResourceClaim, Allocation: c.Status.Allocation})
	}
	return nil
}

func (a *current) release(ctx context.Context, pod *v1.Pod, list claimList) error {
	return a.fleet.Writer.Release(ctx, pod, list.objects())
}
