package gang

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/inventory/live"
	"gpusched.io/gpusched/pkg/placement"
	"gpusched.io/gpusched/pkg/plugins/starvation"
)

// newGang returns a complete gang in a directory that watches nothing.
func newGang(size int, options ...fleet.PodOption) (*Directory, *gang) {
	d := newDirectory(&live.Fleet{Inventory: inventory.New(), HasClaims: true}, fake.NewClientset())
	d.foresee = func(*v1.Pod) (placement.Objection, error) { return nil, nil }
	d.plugins["gpu-scheduler"] = &Plugin{starvation: func() *starvation.Plugin { return &starvation.Plugin{} }}
	k := key{NamespacedName: types.NamespacedName{Namespace: v1.NamespaceDefault, Name: "job"}}
	d.setSpec(k, &spec{minimum: size})
	for i := range size {
		pod := fleet.Pod(fmt.Sprintf("member-%03d", i), options...)
		pod.UID, pod.Labels = types.UID(pod.Name), map[string]string{Label: k.Name}
		d.SetPod(pod)
	}
	return d, d.gangs[k]
}

func TestReconsiderEndsTheRestOfARefusedGang(t *testing.T) {
	for namespace, want := range map[string]int{"other": 0, v1.NamespaceDefault: 2, v1.NamespaceAll: 2} {
		d, g := newGang(2)
		g.asleep, g.refusal = false, &refusal{cause: lacksRoom, mayFit: true, retryAt: time.Now().Add(time.Hour)}
		d.Reconsider(namespace)
		_, woken := d.tendAll(t.Context())
		if replanned := g.refusal == nil; len(woken) != want || replanned != (want > 0) {
			t.Errorf("a change in namespace %q woke %d members and left refusal %+v, want %d woken", namespace, len(woken), g.refusal, want)
		}
	}
}

func TestMembersBeyondAClaimsUsersAreLeftOut(t *testing.T) {
	const most = resourceapi.ResourceClaimReservedForMaxSize
	d, g := newGang(most+1, fleet.WithClaim("shared"))
	d.fleet.SetClaim(fleet.Claim("shared"))
	if _, err := d.read(d.rosterOf(g)); err == nil || !strings.Contains(err.Error(), "claim shared cannot be shared by more than 256 pods") {
		t.Errorf("got error %v for a gang that needs every member", err)
	}
	g.spec.minimum = most
	if request, err := d.read(d.rosterOf(g)); err != nil || len(request.Members) != most {
		t.Errorf("got error %v, want a request for %d members", err, most)
	}
}

func TestPodGroupGoesDuringAPlan(t *testing.T) {
	d, g := newGang(2)
	g.refuse(&refusal{cause: lacksRoom})
	request, err := d.read(d.rosterOf(g))
	if err != nil {
		t.Fatal(err)
	}
	d.setSpec(g.key, nil)
	g.refuse(&refusal{cause: lacksRoom, request: request})
	if _, woken := d.tendAll(t.Context()); len(woken) > 0 {
		t.Errorf("%d members are woken to try for a hold, though the gang has no PodGroup", len(woken))
	}
}
