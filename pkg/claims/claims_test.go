package claims

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"gpusched.io/gpusched/internal/fleet"
)

func allocated(users ...*v1.Pod) *resourceapi.ResourceClaim {
	claim := fleet.Claim("claim", fleet.GPUs(1))
	claim.Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{
		Results: []resourceapi.DeviceRequestAllocationResult{{Request: "gpu", Driver: fleet.NVIDIADriver, Pool: "node", Device: "gpu-0"}},
	}}
	for _, pod := range users {
		claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourceapi.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
	}
	return claim
}

func TestClaimsThatAPodCannotJoin(t *testing.T) {
	pod := fleet.Pod("pod", fleet.WithClaim("claim"))
	var others []*v1.Pod
	for i := range resourceapi.ResourceClaimReservedForMaxSize {
		others = append(others, fleet.Pod(fmt.Sprint("other-", i)))
	}
	skipping := func(claim *resourceapi.ResourceClaim) *resourceapi.ResourceClaim {
		claim.Status.Allocation.Devices.Results[0].SkipNodeOperations = []resourceapi.SkipNodeOperation{resourceapi.SkipNodeOperationAll}
		return claim
	}
	for name, tc := range map[string]struct {
		claim *resourceapi.ResourceClaim
		want  string
	}{
		"one place left":     {allocated(others[1:]...), "<nil>"},
		"full":               {allocated(others...), "already has the 256 users"},
		"full, with the pod": {allocated(append(others[1:], pod)...), "<nil>"},
		"skipNodeOperations": {skipping(allocated()), "<nil>"},
	} {
		if _, err := Of(pod, func(Key) *resourceapi.ResourceClaim { return tc.claim }); !strings.Contains(fmt.Sprint(err), tc.want) {
			t.Errorf("%s: got %v, want %s", name, err, tc.want)
		}
	}
}

func TestReleaseFreesOnlyWhatIsOurs(t *testing.T) {
	pod := fleet.Pod("pod", fleet.WithClaim("claim"))
	ours := func(claim *resourceapi.ResourceClaim) *resourceapi.ResourceClaim {
		claim.Finalizers = []string{resourceapi.Finalizer}
		return claim
	}
	for name, tc := range map[string]struct {
		claim *resourceapi.ResourceClaim
		kept  bool
	}{
		"its only user":            {claim: ours(allocated(pod))},
		"one of two users":         {claim: ours(allocated(pod, fleet.Pod("other"))), kept: true},
		"allocated by hand":        {claim: allocated(pod), kept: true},
		"unused, and in one's way": {claim: allocated()},
	} {
		client := fake.NewSimpleClientset(pod, tc.claim)
		if err := NewWriter(client, nil).Release(t.Context(), pod, []*resourceapi.ResourceClaim{tc.claim}); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		got, err := client.ResourceV1().ResourceClaims(pod.Namespace).Get(t.Context(), "claim", metav1.GetOptions{})
		if err != nil || ReservedFor(got, pod) || (got.Status.Allocation != nil) != tc.kept {
			t.Errorf("%s: got %+v, %v, want the pod out, and the allocation kept: %t", name, got.Status, err, tc.kept)
		}
	}
}
