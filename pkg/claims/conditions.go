package claims

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Waits tells whether a device of the grant has binding conditions.
func (g Grant) Waits() bool {
	return slices.ContainsFunc(g.Allocation.Devices.Results, func(r resourceapi.DeviceRequestAllocationResult) bool {
		return len(r.BindingConditions) > 0
	})
}

// AwaitDevices returns once the driver has set every binding condition of a
// committed grant. The timeout runs from the allocation, so it survives a restart.
func (w *Writer) AwaitDevices(ctx context.Context, grant Grant, timeout time.Duration) error {
	key, start := KeyOf(grant.Claim), time.Now()
	if claim, _ := w.ledger.Holding(key, grant.Allocation); claim != nil && claim.Status.Allocation != nil {
		start = ptr.Deref(claim.Status.Allocation.AllocationTimestamp, metav1.Now()).Time
	}
	ctx, cancel := context.WithDeadline(ctx, start.Add(timeout))
	defer cancel()
	var awaited string
	var failure error
	err := w.ledger.Await(ctx, key, "", func(claim *resourceapi.ResourceClaim) bool {
		if claim == nil || !SameDevices(claim.Status.Allocation, grant.Allocation) {
			failure = errors.New("its allocation was taken back")
			return true
		}
		awaited, failure = awaitedCondition(claim)
		return awaited == ""
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%s was not met within %s", awaited, timeout)
	}
	if err = errors.Join(err, failure); err != nil {
		return fmt.Errorf("claim %s: %w", key.Name, err)
	}
	return nil
}

// awaitedCondition describes a binding condition that is not true yet. It is empty if there is none, or if a device has failed.
func awaitedCondition(claim *resourceapi.ResourceClaim) (awaited string, failure error) {
	for _, result := range claim.Status.Allocation.Devices.Results {
		var conditions []metav1.Condition
		for _, status := range claim.Status.Devices {
			if status.Driver == result.Driver && status.Pool == result.Pool && status.Device == result.Device &&
				(status.ShareID == nil || ptr.Equal(status.ShareID, (*string)(result.ShareID))) {
				conditions = status.Conditions
			}
		}
		device := result.Driver + "/" + result.Pool + "/" + result.Device
		for _, name := range result.BindingFailureConditions {
			if meta.IsStatusConditionTrue(conditions, name) {
				return "", fmt.Errorf("device %s reports %s: %s", device, name, meta.FindStatusCondition(conditions, name).Message)
			}
		}
		for _, name := range result.BindingConditions {
			if !meta.IsStatusConditionTrue(conditions, name) {
				awaited = fmt.Sprintf("binding condition %s of device %s", name, device)
			}
		}
	}
	return awaited, nil
}
