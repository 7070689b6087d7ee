package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
)

const requiredTopologyAnnotation = "gpusched.io/required-topology"

// CheckPendingPods finds pods and gangs that are pending although they fit without an eviction. The
// cluster must be at rest, or the caller must retry.
func (h History) CheckPendingPods() error {
	var found findings
	t := h.buildTimeline()
	for _, pod := range t.state.Pods {
		if record := t.pods[pod.UID]; record.gang == nil && record.isPending() && t.isOwnPod(record) {
			pods := []*v1.Pod{t.state.predictReplacement(pod)}
			found.about("pod "+key(pod), t.state.checkUnschedulable(pods, 1, t.state.Nodes))
		}
	}
	for _, group := range t.state.PodGroups {
		found.about("gang "+key(group), t.checkPendingGang(t.gangs[key(group)]))
	}
	return found.err()
}

func (t *timeline) checkPendingGang(gang *gangRecord) error {
	pending := listPods(filter(gang.members, func(r *podRecord) bool { return r.isPending() && t.isOwnPod(r) }))
	active := listPods(filter(gang.members, (*podRecord).isActive))
	requiredCount := 1
	if !gang.started {
		requiredCount = max(1, gang.group.Spec.MinMember-len(active))
	}
	if len(pending) < requiredCount {
		return nil
	}
	for _, nodes := range t.state.listTopologyDomains(gang.group.Annotations[requiredTopologyAnnotation], active) {
		if err := t.state.checkUnschedulable(pending, requiredCount, nodes); err != nil {
			return err
		}
	}
	return nil
}

// listTopologyDomains groups the nodes by a label, and returns the groups that contain all of boundPods.
func (s State) listTopologyDomains(label string, boundPods []*v1.Pod) [][]*v1.Node {
	if label == "" {
		return [][]*v1.Node{s.Nodes}
	}
	domains := map[string][]*v1.Node{}
	for _, node := range s.Nodes {
		if value, hasLabel := node.Labels[label]; hasLabel {
			domains[value] = append(domains[value], node)
		}
	}
	return filter(slices.Collect(maps.Values(domains)), func(nodes []*v1.Node) bool {
		nodesByName := byKey(nodes)
		return !slices.ContainsFunc(boundPods, func(pod *v1.Pod) bool { return nodesByName[pod.Spec.NodeName] == nil })
	})
}

// checkUnschedulable returns an error if requiredCount of pods fit on nodes together, whichever target
// their SpreadPolicy selects.
func (s State) checkUnschedulable(pods []*v1.Pod, requiredCount int, nodes []*v1.Node) error {
	alternatives, err := s.listSpreadAlternatives(pods[0], nodes)
	if err != nil {
		return err
	}
	for _, permitted := range alternatives {
		if fitCount, err := s.countFittingPods(pods, permitted); err != nil || fitCount < requiredCount {
			return err
		}
	}
	message := ""
	for _, pod := range pods {
		for _, condition := range pod.Status.Conditions {
			if condition.Type == v1.PodScheduled {
				message = cmp.Or(message, condition.Message)
			}
		}
	}
	return fmt.Errorf("is pending, but %d of %v fit; PodScheduled has message %q", requiredCount, listKeys(pods), message)
}
