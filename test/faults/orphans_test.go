package faults

import (
	"errors"
	"testing"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/claims"
)

// No claim controller runs, as if it had missed the pod. Any change to a claim makes it evaluate that claim.
func TestClaimOfDeletedPodIsChanged(t *testing.T) {
	t.Parallel()
	w := world.NewWith(t, sandbox.Options{}, fleet.H100("node", 2))
	w.Schedule()
	w.Ask("running", fleet.GPUs(1))
	w.Bound("running")
	w.Ask("deleted", fleet.GPUs(1))
	w.Bound("deleted")
	w.Delete("deleted")
	w.Eventually(func() error {
		if w.Claim("deleted").Annotations[claims.FenceAnnotation] == "" {
			return errors.New("the claim of the deleted pod is unchanged")
		}
		return nil
	})
	if annotations := w.Claim("running").Annotations; len(annotations) > 0 {
		t.Errorf("the claim of the running pod has annotations %v", annotations)
	}
}
