package scheduler

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/metrics"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(prometheus.BuildFQName(metrics.Namespace, "", name), help, labels, nil)
}

var (
	leaderDesc    = describe("leader", "1 on the replica that leads and has caught up, else 0.")
	reachableDesc = describe("webhooks_reachable", "0 on a leader whose webhooks the API server does not reach, else 1.")
	pendingDesc   = describe("pending_pods", "Pods that were refused, by the nearest miss.", "reason")
	devicesDesc   = describe("devices", "Physical GPUs, by type and node pool.", "type", "pool")
	allocatedDesc = describe("devices_allocated", "GPUs that are allocated or reserved. A share or partition counts as its fraction.", "type", "pool")
	unhealthyDesc = describe("devices_unhealthy", "GPUs that are tainted, that their driver reports as faulty, or whose driver is gone.",
		"type", "pool")
	unschedulableDesc = describe("devices_unschedulable", "GPUs on nodes that are cordoned or not ready.", "type", "pool")
)

// fleetCollector reads the inventory when scraped. Only the leader reports on the fleet, so that sums are right.
type fleetCollector struct{ *assembly }

func (c fleetCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		leaderDesc, reachableDesc, pendingDesc, devicesDesc, allocatedDesc, unhealthyDesc, unschedulableDesc,
	} {
		out <- desc
	}
}

func (c fleetCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	if !c.caughtUp.Load() {
		gauge(leaderDesc, 0)
		return
	}
	gauge(leaderDesc, 1)
	if c.guard != nil {
		isReachable := 0.0
		if c.guard.CheckReachable(context.Background()) == nil {
			isReachable = 1
		}
		gauge(reachableDesc, isReachable)
	}
	for reason, pods := range c.pending() {
		gauge(pendingDesc, float64(pods), reason)
	}
	for group, count := range countDevices(c.fleet.Census()) {
		gauge(devicesDesc, count.total, group.gpuType, group.pool)
		gauge(allocatedDesc, count.allocated, group.gpuType, group.pool)
		gauge(unhealthyDesc, count.unhealthy, group.gpuType, group.pool)
		gauge(unschedulableDesc, count.unschedulable, group.gpuType, group.pool)
	}
}

// pending adds to the inventory's count the pods that other plugins keep out of its waiting room.
func (c fleetCollector) pending() map[string]int {
	counts, negotiating := c.fleet.Pending(), c.handshakes.Waiting()
	for reason, pods := range map[string]int{"handshake": len(negotiating), "gang": len(c.gangs.Waiting().Difference(negotiating))} {
		if pods > 0 {
			counts[reason] = pods
		}
	}
	return counts
}

// maxDeviceGroups bounds the label pairs, even if every node is a pool of its own. The rest are added up as "other".
const maxDeviceGroups = 200

type deviceGroup struct{ gpuType, pool string }

type deviceCount struct{ total, allocated, unhealthy, unschedulable float64 }

func countDevices(census []inventory.NodeCensus) map[deviceGroup]*deviceCount {
	counts := map[deviceGroup]*deviceCount{}
	for _, node := range census {
		for _, gpu := range node.GPUs {
			group := deviceGroup{gpu.Type, node.NodePool}
			if counts[group] == nil && len(counts) >= maxDeviceGroups {
				group = deviceGroup{"other", "other"}
			}
			if counts[group] == nil {
				counts[group] = &deviceCount{}
			}
			if counts[group].total++; node.Node.Spec.Unschedulable || !node.IsReady() {
				counts[group].unschedulable++
			}
			counts[group].allocated += gpu.Used
			if gpu.Health != inventory.Healthy {
				counts[group].unhealthy++
			}
		}
	}
	return counts
}
