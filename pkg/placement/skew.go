package placement

import (
	"math"
	"reflect"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

// skewState is a view of the PreFilter state of PodTopologySpread, whose type is private and whose fields are exported.
//
// The plugin tracks only its two least populated domains, which is exact only while pods are added to a single node.
// A plan adds pods to many nodes, and running PreFilter again for each would scan the fleet, so updateMinimums
// recomputes the two domains from the plugin's own counts.
type skewState []skewConstraint

type skewConstraint struct {
	topologyKey         string
	maxSkew, minDomains int
	// selfCount is 1 if the pod matches its own selector.
	selfCount int
	// counts is the plugin's map from topology value to matching pods.
	counts map[string]int
	// criticalPaths is the plugin's array of the two least populated domains.
	criticalPaths reflect.Value
	// minimums are the counts in criticalPaths after the last update.
	minimums [2]int
}

// newSkewState returns nil if pod has no hard spread constraint.
func newSkewState(state fwk.CycleState, pod *v1.Pod) skewState {
	data, err := state.Read("PreFilter" + names.PodTopologySpread)
	if err != nil {
		return nil
	}
	fields := reflect.ValueOf(data).Elem()
	var s skewState
	for i, counts := range fields.FieldByName("TpValueToMatchNum").Interface().([]map[string]int) {
		constraint := fields.FieldByName("Constraints").Index(i)
		c := skewConstraint{
			topologyKey:   constraint.FieldByName("TopologyKey").String(),
			maxSkew:       int(constraint.FieldByName("MaxSkew").Int()),
			minDomains:    int(constraint.FieldByName("MinDomains").Int()),
			counts:        counts,
			criticalPaths: fields.FieldByName("CriticalPaths").Index(i).Elem(),
		}
		if constraint.FieldByName("Selector").Interface().(labels.Selector).Matches(labels.Set(pod.Labels)) {
			c.selfCount = 1
		}
		c.minimums = c.readMinimums()
		s = append(s, c)
	}
	return s
}

func (c *skewConstraint) readMinimums() (minimums [2]int) {
	for i := range minimums {
		minimums[i] = int(c.criticalPaths.Index(i).FieldByName("MatchNum").Int())
	}
	return minimums
}

// updateMinimums must follow the AddPod and RemovePod extensions. With onlyAdded, it recomputes
// only if one of the two tracked domains has changed.
func (s skewState) updateMinimums(onlyAdded bool) {
	for i := range s {
		c := &s[i]
		if onlyAdded && c.readMinimums() == c.minimums {
			continue
		}
		var values [2]string
		c.minimums = [2]int{math.MaxInt32, math.MaxInt32}
		for value, count := range c.counts {
			if count < c.minimums[0] {
				values, c.minimums = [2]string{value, values[0]}, [2]int{count, c.minimums[0]}
			} else if count < c.minimums[1] {
				values[1], c.minimums[1] = value, count
			}
		}
		for index, value := range values {
			c.criticalPaths.Index(index).FieldByName("TopologyValue").SetString(value)
			c.criticalPaths.Index(index).FieldByName("MatchNum").SetInt(int64(c.minimums[index]))
		}
	}
}

// exceedsMaxSkew predicts a rejection by PodTopologySpread, at a small fraction of the cost of running the filters.
func (s skewState) exceedsMaxSkew(node *v1.Node) bool {
	for i := range s {
		c := &s[i]
		minimum := c.minimums[0]
		if len(c.counts) < c.minDomains {
			minimum = 0
		}
		if c.counts[node.Labels[c.topologyKey]]+c.selfCount-minimum > c.maxSkew {
			return true
		}
	}
	return false
}
