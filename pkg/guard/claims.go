package guard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/admission"
	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/inventory"
)

// newClaimWebhook rejects another writer's allocation of a device that is allocated, reserved or nominated.
func (c *Controller) newClaimWebhook() admission.Webhook {
	return admission.Webhook{
		Name: "device-guard", Rule: admission.NewRule(registrationv1.Update, resourceapi.GroupName, "resourceclaims/status"),
		// An admitted write then has a resourceVersion that predates the next leader, who fences it.
		VerifiesLeadership: true,
		Conditions: []registrationv1.MatchCondition{{
			Name:       "new-allocation",
			Expression: "object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue()",
		}, c.newOtherWriterCondition()},
		ListEntries: c.listClaimEntries,
		Review:      newReview(c.checkAllocation),
	}
}

// listClaimEntries fails closed only for the drivers that this scheduler allocates from.
func (c *Controller) listClaimEntries(open admission.Entry) []admission.Entry {
	if !c.isEnabled {
		return nil
	} else if c.Mode != Enforce || len(c.scope.Drivers) == 0 {
		return []admission.Entry{open}
	}
	usesDriver := "object.?status.?allocation.?devices.?results.orValue([]).exists(result, result.driver in " +
		admission.FormatCELList(c.scope.Drivers) + ")"
	required := admission.NewRequiredEntry(open)
	open.MatchConditions = append(slices.Clip(open.MatchConditions),
		registrationv1.MatchCondition{Name: "other-drivers", Expression: "!" + usesDriver})
	required.MatchConditions = append(slices.Clip(required.MatchConditions),
		registrationv1.MatchCondition{Name: "our-drivers", Expression: usesDriver})
	return []admission.Entry{open, required}
}

func (c *Controller) checkAllocation(_ context.Context, request *admissionv1.AdmissionRequest) error {
	// Only what is needed is decoded.
	type claim struct {
		Metadata struct {
			UID             types.UID `json:"uid"`
			ResourceVersion string    `json:"resourceVersion"`
		} `json:"metadata"`
		Status resourceapi.ResourceClaimStatus `json:"status"`
	}
	var proposed, old claim
	err := errors.Join(json.Unmarshal(request.Object.Raw, &proposed), json.Unmarshal(request.OldObject.Raw, &old))
	if err != nil {
		return fmt.Errorf("read the claim: %w", err)
	}
	if proposed.Status.Allocation == nil || old.Status.Allocation != nil {
		return nil
	}
	c.lastCheckAt.Store(new(time.Now()))
	write := inventory.Write{
		Key: claims.Key{Namespace: request.Namespace, Name: request.Name}, UID: old.Metadata.UID,
		Against: old.Metadata.ResourceVersion, Allocation: proposed.Status.Allocation, DryRun: ptr.Deref(request.DryRun, false),
	}
	if err = c.Fleet.Admit(write); err != nil && !write.DryRun {
		for _, consumer := range proposed.Status.ReservedFor {
			c.startRedirect(request.Namespace, consumer.Name, consumer.UID, c.Fleet.GetNodeName(write.Allocation))
		}
	}
	return err
}
