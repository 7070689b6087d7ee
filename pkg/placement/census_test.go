package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/inventory"
)

// One census answers every request for a fleet, so a count that is wrongly shared shows too.
func TestCensusAgreesWithDomains(t *testing.T) {
	answers := map[bool]int{}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		inv, nodes := randomRacks(random)
		inv.HoldNodes(&inventory.NodeHold{Pods: sets.New[types.UID]("0"), Nodes: sets.New(nodes[0].Name, nodes[1].Name)})
		p, census := &Planner{inventory: inv}, &Census{}
		for range 50 {
			request := randomRequest(t, random, inv, nodes)
			a, err := p.newMarket(inventory.AsIs, request.Members[0].Pod).newAttempt(t.Context(), request,
				request.Members, &ShortfallError{})
			if err != nil {
				t.Fatal(err)
			}
			want := len(a.domains(level{request.Required})) > 0
			if got, err := census.MayFit(p, request, inventory.AsIs); got != want || err != nil {
				t.Fatalf("seed %d: got %t and error %v for %+v, want %t", seed, got, err, request, want)
			}
			answers[want]++
		}
	}
	if min(answers[true], answers[false]) < 100 {
		t.Errorf("the answers are %v, want many of each", answers)
	}
}

func randomRacks(random *rand.Rand) (inv *inventory.Inventory, nodes []*v1.Node) {
	inv = inventory.New()
	for i := range 6 {
		node := fleet.DevicePlugin(fmt.Sprint("node-", i), fleet.NVIDIAResource, 1+random.IntN(8), nil).Node
		if rack := random.IntN(4); rack > 0 {
			node.Labels["rack"] = fmt.Sprint(rack)
		}
		inv.SetNode(node)
		nodes = append(nodes, node)
	}
	return inv, nodes
}

func randomRequest(t *testing.T, random *rand.Rand, inv *inventory.Inventory, nodes []*v1.Node) *Request {
	request := &Request{Required: []string{"", "rack"}[random.IntN(2)], Beside: slices.Clone(nodes[:random.IntN(3)])}
	for range 1 + random.IntN(10) {
		pod := fleet.Pod("member", fleet.WithResource(fleet.NVIDIAResource, 2<<random.IntN(2)))
		pod.UID = types.UID(fmt.Sprint(random.IntN(2)))
		need, err := inv.Need(pod)
		if err != nil {
			t.Fatal(err)
		}
		request.Members = append(request.Members, need)
	}
	request.Least = 1 + random.IntN(len(request.Members))
	return request
}
