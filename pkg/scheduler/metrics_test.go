package scheduler

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/inventory"
)

func TestDeviceLabelsAreBounded(t *testing.T) {
	census := make([]inventory.NodeCensus, 5000)
	for i := range census {
		census[i] = inventory.NodeCensus{
			Node: &v1.Node{Spec: v1.NodeSpec{Unschedulable: i < 100}}, NodePool: fmt.Sprint("pool-", i),
			GPUs: []inventory.GPU{{Type: "h100", Used: 0.5}, {Type: "h100", Health: inventory.Unhealthy}},
		}
		if i >= 4950 {
			census[i].Node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionUnknown}}
		}
	}
	counts := countDevices(census)
	var sum deviceCount
	for _, count := range counts {
		sum = deviceCount{
			sum.total + count.total, sum.allocated + count.allocated, sum.unhealthy + count.unhealthy, sum.unschedulable + count.unschedulable,
		}
	}
	if want := (deviceCount{10000, 2500, 5000, 300}); len(counts) > maxDeviceGroups+1 || sum != want {
		t.Errorf("got %d groups adding up to %+v, want at most %d adding up to %+v", len(counts), sum, maxDeviceGroups+1, want)
	}
}
