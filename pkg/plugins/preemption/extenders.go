package preemption

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/placement"
)

// filterPlansByExtenders returns the plans that every extender accepts, in their order.
func (p *Plugin) filterPlansByExtenders(pod *v1.Pod, plans []*placement.Plan) ([]*placement.Plan, error) {
	rejected, err := ListRejectedNodes(p.handle, plans...)
	if err != nil {
		return nil, err
	}
	plans = slices.DeleteFunc(plans, func(plan *placement.Plan) bool { return rejected.Has(getPlanNode(plan)) })
	for _, extender := range p.handle.Extenders() {
		if !extender.IsInterested(pod) || !extender.SupportsPreemption() {
			continue
		}
		accepted, err := p.filterPlansByVictims(extender, pod, plans)
		if err == nil {
			plans = accepted
		} else if !extender.IsIgnorable() {
			return nil, fmt.Errorf("extender %s: %w", extender.Name(), err)
		}
	}
	return plans, nil
}

func getPlanNode(plan *placement.Plan) string { return plan.Placements[0].Node }

// ListRejectedNodes returns the nodes of the plans on which an extender's filter would reject the planned pod.
// A filter sees the node with its victims. Only an extender with a preempt verb can say that evicting them would help.
func ListRejectedNodes(handle fwk.Handle, plans ...*placement.Plan) (sets.Set[string], error) {
	rejected := sets.New[string]()
	if len(handle.Extenders()) == 0 {
		return rejected, nil
	}
	nodesByPod, nodesWithVictims := map[*v1.Pod][]fwk.NodeInfo{}, sets.New[string]()
	for _, plan := range plans {
		for _, placed := range plan.Placements {
			node, err := handle.SnapshotSharedLister().NodeInfos().Get(placed.Node)
			if err != nil {
				return nil, err
			}
			nodesByPod[placed.Need.Pod] = append(nodesByPod[placed.Need.Pod], node)
			if len(plan.Victims) > 0 {
				nodesWithVictims.Insert(placed.Node)
			}
		}
	}
	for _, extender := range handle.Extenders() {
		for pod, nodes := range nodesByPod {
			names, err := callFilter(extender, pod, nodes, nodesWithVictims)
			if err != nil && !extender.IsIgnorable() {
				return nil, fmt.Errorf("extender %s: %w", extender.Name(), err)
			}
			rejected.Insert(names...)
		}
	}
	return rejected, nil
}

// callFilter returns the names of the rejected nodes.
func callFilter(extender fwk.Extender, pod *v1.Pod, nodes []fwk.NodeInfo, nodesWithVictims sets.Set[string]) ([]string, error) {
	if !extender.IsFilter() || !extender.IsInterested(pod) {
		return nil, nil
	}
	passing, _, unresolvable, err := extender.Filter(pod, nodes)
	if err != nil {
		return nil, err
	}
	var rejected []string
	for _, node := range nodes {
		name := node.Node().Name
		_, isUnresolvable := unresolvable[name]
		mayPassAfterEviction := extender.SupportsPreemption() && nodesWithVictims.Has(name) && !isUnresolvable
		if !mayPassAfterEviction && !slices.ContainsFunc(passing, func(other fwk.NodeInfo) bool { return other.Node().Name == name }) {
			rejected = append(rejected, name)
		}
	}
	return rejected, nil
}

// filterPlansByVictims calls the extender's preempt verb, and adopts the victims that it adds.
func (p *Plugin) filterPlansByVictims(extender fwk.Extender, pod *v1.Pod, plans []*placement.Plan) ([]*placement.Plan, error) {
	proposed := map[string]*extenderv1.Victims{}
	for _, plan := range plans {
		victims := &extenderv1.Victims{NumPDBViolations: plan.Violations()}
		for _, victim := range plan.Victims {
			// The reply can name only pods on the node.
			if victim.Node == getPlanNode(plan) {
				victims.Pods = append(victims.Pods, victim.Pod)
			}
		}
		if len(victims.Pods) > 0 {
			proposed[getPlanNode(plan)] = victims
		}
	}
	if len(proposed) == 0 {
		return plans, nil
	}
	accepted, err := extender.ProcessPreemption(pod, proposed, p.handle.SnapshotSharedLister().NodeInfos())
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(plans, func(plan *placement.Plan) bool {
		node := getPlanNode(plan)
		return proposed[node] != nil && (accepted[node] == nil || !p.adoptVictims(plan, proposed[node].Pods, accepted[node].Pods))
	}), nil
}

// adoptVictims adds an extender's further victims to the plan. It returns false if the extender omits a proposed
// victim, without which the pod does not fit, or adds a gang member, whose gang the plan has not accounted for.
func (p *Plugin) adoptVictims(plan *placement.Plan, proposed, accepted []*v1.Pod) bool {
	added := sets.New[types.UID]()
	for _, pod := range accepted {
		added.Insert(pod.UID)
	}
	for _, pod := range proposed {
		if !added.Has(pod.UID) {
			return false
		}
		added.Delete(pod.UID)
	}
	for _, victim := range p.fleet.Residents(sets.List(added)) {
		if len(p.getGang(victim.Pod).Members) > 0 {
			return false
		}
		plan.Victims = append(plan.Victims, victim)
	}
	return true
}
