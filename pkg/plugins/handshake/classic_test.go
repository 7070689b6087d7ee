package handshake

import (
	"errors"
	"slices"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/fake"
	k8stesting "k8s.io/client-go/testing"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/claims"
)

// A release that has read the claim must conflict, so a merge that may be a no-op needs a fence first.
func TestAddConsumerAlwaysChangesClaim(t *testing.T) {
	pod := fleet.Pod("pod")
	newTestClaim := func(isReserved bool) *resourceapi.ResourceClaim {
		object := fleet.Claim("claim")
		object.ResourceVersion = "1"
		if isReserved {
			object.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", UID: pod.UID}}
		}
		return object
	}
	for name, c := range map[string]struct {
		isReservedInCache, isReserved, isCacheStale bool
		want                                        []string
	}{
		"new consumer":             {want: []string{"conditional merge"}},
		"changed by another pod":   {isCacheStale: true, want: []string{"conditional merge", "fence", "merge"}},
		"reserved":                 {isReservedInCache: true, isReserved: true, want: []string{"fence"}},
		"reserved, cache is stale": {isReserved: true, isCacheStale: true, want: []string{"conditional merge", "fence"}},
		"released, cache is stale": {isReservedInCache: true, isCacheStale: true, want: []string{"fence", "merge"}},
	} {
		resource := classicResource(version131, "resourceclaims")
		client := fake.NewSimpleDynamicClient(runtime.NewScheme())
		var got []string
		client.PrependReactor("patch", "*", func(action k8stesting.Action) (bool, runtime.Object, error) {
			switch body := string(action.(k8stesting.PatchAction).GetPatch()); {
			case strings.Contains(body, claims.FenceAnnotation):
				got = append(got, "fence")
			case !strings.Contains(body, `"resourceVersion"`):
				got = append(got, "merge")
			default:
				if got = append(got, "conditional merge"); c.isCacheStale {
					return true, nil, apierrors.NewConflict(resource.GroupResource(), "claim", errors.New("stale"))
				}
			}
			content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(newTestClaim(c.isReserved))
			return true, &unstructured.Unstructured{Object: content}, err
		})
		adapter := &classic{api: client.Resource(resource)}
		_, err := adapter.addConsumer(t.Context(), pod, claim{ResourceClaim: newTestClaim(c.isReservedInCache)})
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got writes %q and error %v, want %q", name, got, err, c.want)
		}
	}
}
