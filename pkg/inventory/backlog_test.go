package inventory

import (
	"fmt"
	"strings"
	"testing"

	"gpusched.io/gpusched/internal/fleet"
)

// BenchmarkCostlyBacklog measures the time for which 100 pods that fit nowhere keep the scheduling goroutine.
func BenchmarkCostlyBacklog(b *testing.B) {
	const attributes = "device.attributes['gpu.nvidia.com']"
	withSelector := func(format string) func(int) any {
		return func(pod int) any { return fleet.GPUs(1).Where(strings.ReplaceAll(format, "POD", fmt.Sprint(pod))) }
	}
	var absentFields []string
	for i := range 7 {
		absentFields = append(absentFields, fmt.Sprintf("has(%s.absent%d_POD)", attributes, i))
	}
	for _, tc := range []struct {
		name       string
		newRequest func(pod int) any
	}{
		{"ordinary", withSelector(attributes + ".productName == 'POD'")},
		{"per-device field", withSelector(attributes + ".uuid.endsWith('-POD')")},
		{"absent fields", withSelector(strings.Join(absentFields, " || "))},
		{"nested loops", func(pod int) any { return newCostlyRequest(pod, false) }},
	} {
		for _, nodeCount := range []int{500, 5000} {
			b.Run(fmt.Sprint(tc.name, "/", nodeCount), func(b *testing.B) {
				machines := fleet.Many("node", nodeCount, eightH100)
				for b.Loop() {
					b.StopTimer()
					y := newYard(b, machines...)
					y.place(fleet.GPUs(1))
					y.EnableThrottling()
					b.StartTimer()
					for pod := range 100 {
						need := y.ask(tc.newRequest(pod))
						if len(y.Best(need, 1)) > 0 || y.DevicesFitSomewhere(need) || len(y.Explain(need)) == 0 {
							b.Fatalf("pod %d was not rejected with a reason", pod)
						}
					}
				}
			})
		}
	}
}
