package live

import (
	"context"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

const orphanScanInterval = 10 * time.Second

// requeueOrphanedClaims changes each claim that has listed a deleted or finished pod in two consecutive scans, so that
// the claim controller evaluates it again. That controller reacts only to events. It gets none for a pod that is
// created and deleted while its pod watch is down, and would keep the devices allocated until it restarts.
func (f *Fleet) requeueOrphanedClaims(ctx context.Context) {
	var previousVersions sets.Set[string]
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		versions := sets.New[string]()
		all, _ := f.claims.List(labels.Everything()) // A lister does not fail.
		for _, claim := range all {
			if !f.hasMissingConsumer(claim) {
				continue
			}
			if versions.Insert(claim.ResourceVersion); previousVersions.Has(claim.ResourceVersion) {
				if err := f.Writer.FenceClaim(ctx, claim); err != nil {
					klog.FromContext(ctx).Error(err, "Could not requeue a claim whose pod is gone", "claim", klog.KObj(claim))
				}
			}
		}
		previousVersions = versions
	}, orphanScanInterval)
}

// hasMissingConsumer relies on the scheduler's pod informer, which omits finished pods.
func (f *Fleet) hasMissingConsumer(claim *resourceapi.ResourceClaim) bool {
	return slices.ContainsFunc(claim.Status.ReservedFor, func(consumer resourceapi.ResourceClaimConsumerReference) bool {
		pod, err := f.pods.Pods(claim.Namespace).Get(consumer.Name)
		return consumer.APIGroup == "" && consumer.Resource == "pods" && (err != nil || pod.UID != consumer.UID)
	})
}
