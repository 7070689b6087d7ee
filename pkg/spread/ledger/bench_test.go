package ledger

import (
	"fmt"
	"testing"

	"gpusched.io/gpusched/internal/fleet"
)

// BenchmarkPlacement is one pod's turn, ranking and reservation on 5,000 nodes, with some replicas placed already.
func BenchmarkPlacement(b *testing.B) {
	for _, c := range []struct{ name, spec string }{
		{"no-policy", ""}, {"three-targets", static}, {"three-targets-dynamic", dynamic},
		{"per-node", "topologyKey: kubernetes.io/hostname"},
		{"per-node-dynamic", "topologyKey: kubernetes.io/hostname, dynamicWeight: AvailableReplicas"},
	} {
		for _, placed := range []int{1, 2000} {
			b.Run(fmt.Sprintf("%s/%d-placed", c.name, placed), func(b *testing.B) {
				w := newWorld(b)
				for i := range 5000 {
					w.add(fleet.H100(fmt.Sprint("node-", i), 8), string(rune('a'+i%3)))
				}
				if c.spec != "" {
					w.policy("llm", c.spec)
				}
				w.scale("v1", placed)
				for b.Loop() {
					pod := w.pod("v1")
					w.place(pod)
					w.remove(pod)
				}
			})
		}
	}
}
