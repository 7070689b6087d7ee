package whatif

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/overview"
)

// searchPatience bounds the further search for claims that one attempt leaves undecided.
const searchPatience = 10 * time.Second

// Placement has an empty Node, and a Reason, for a pod that would stay pending.
type Placement struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Node      string `json:"node"`
	// Devices are named driver/pool/device.
	Devices []string `json:"devices"`
	Reason  string   `json:"reason"`
}

// placeAll returns a placement for each pod in turn. It replaces the pods with what admission makes of them.
func (s *scene) placeAll(ctx context.Context, pods []*v1.Pod) ([]Placement, error) {
	placements := make([]Placement, len(pods))
	var batch []int
	successors := map[types.UID]int{}
	for i, pod := range pods {
		placements[i] = Placement{Namespace: pod.Namespace, Name: pod.Name, Devices: []string{}}
		if predecessor := s.generated[pod.UID].predecessor; predecessor == "" {
			batch = append(batch, i)
		} else {
			successors[predecessor] = i
			placements[i].Reason = "the pod would not be created before the previous one is ready"
		}
	}
	// pending are the pods that exist and have no node, and rejected those that the API server has refused to create.
	var pending, rejected []int
	placed := sets.New[types.UID]()
	for {
		hasRemoved, err := s.advanceRollouts(placed)
		if err != nil {
			return nil, err
		}
		var queue []int
		if hasRemoved {
			batch, queue, rejected, pending = append(batch, rejected...), pending, nil, nil
		}
		if len(batch)+len(queue) == 0 {
			break
		}
		created, err := s.createAll(ctx, pods, batch, queue, placements)
		if err != nil {
			return nil, err
		}
		rejected = append(rejected, sets.List(sets.New(batch...).Delete(created...))...)
		queue = append(queue, created...)
		refused, err := s.scheduleAll(ctx, pods, slices.Clone(queue), placements)
		if err != nil {
			return nil, err
		}
		batch, pending = nil, append(pending, refused...)
		for _, i := range slices.DeleteFunc(queue, func(i int) bool { return placements[i].Node == "" }) {
			placed.Insert(pods[i].UID)
			if successor, found := successors[pods[i].UID]; found {
				batch = append(batch, successor)
			}
		}
	}
	for _, i := range pending {
		if _, found := successors[pods[i].UID]; found {
			s.saved.Note("%s creates each pod only when the previous one is ready; a gang needs podManagementPolicy: Parallel", s.generated[pods[i].UID].source)
		}
	}
	s.warnOfPreemption(pods, pending, placements)
	return placements, nil
}

// createAll admits and submits the pods at the given indexes. It returns those that are then waiting for the scheduler.
// The retried pods exist, and get the claims that a quota has refused so far.
func (s *scene) createAll(ctx context.Context, pods []*v1.Pod, indexes, retried []int, placements []Placement) (queue []int, err error) {
	for _, i := range retried {
		if len(pods[i].Status.ResourceClaimStatuses) < len(pods[i].Spec.ResourceClaims) {
			pods[i] = new(*pods[i])
			if err := s.submit(pods[i]); err != nil {
				return nil, err
			}
		}
	}
	for _, i := range indexes {
		pod := pods[i]
		pod.Spec.SchedulerName = s.ProfileFor(pod.Spec.SchedulerName)
		admitted, refusal := s.admit(ctx, pod)
		if invalid, isInvalid := errors.AsType[*invalidError](refusal); isInvalid {
			return nil, fmt.Errorf("%s: %w", cmp.Or(s.generated[pod.UID].source, "Pod "+pod.Name), invalid)
		} else if refusal != nil {
			placements[i].Reason = "the pod would not be created: " + getCause(refusal)
			continue
		}
		if admitted.Spec.NodeName != "" {
			if placements[i].Reason = s.replaceNodeName(admitted); placements[i].Reason != "" {
				continue
			}
		}
		if err := s.submit(admitted); err != nil {
			return nil, err
		}
		pods[i], queue = admitted, append(queue, i)
	}
	s.countSucceededMembers()
	return queue, nil
}

// replaceNodeName lets the scheduler's filters stand in for the kubelet's admission of a pod that names its node.
// It returns why the pod cannot start whatever the node has free, or "".
func (s *scene) replaceNodeName(pod *v1.Pod) string {
	for _, entry := range pod.Spec.ResourceClaims {
		if entry.ResourceClaimTemplateName != nil {
			return "spec.nodeName bypasses the scheduler, so nothing would allocate claim " + entry.Name
		}
	}
	s.saved.Note("spec.nodeName bypasses the scheduler: such a pod gets no device through DRA, and fails if its node is full")
	pod.Spec.Affinity = daemonutil.ReplaceDaemonSetPodNodeNameNodeAffinity(pod.Spec.Affinity.DeepCopy(), pod.Spec.NodeName)
	pod.Spec.Tolerations = append(slices.Clip(pod.Spec.Tolerations), v1.Toleration{Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoSchedule})
	pod.Spec.NodeName = ""
	return ""
}

// scheduleAll returns the indexes in queue of the pods that stay pending.
func (s *scene) scheduleAll(ctx context.Context, pods []*v1.Pod, queue []int, placements []Placement) ([]int, error) {
	slices.SortStableFunc(queue, func(a, b int) int { return inventory.CompareQueueOrder(pods[a], pods[b]) })
	queue, members := s.groupGangMembers(pods, queue)
	// A placement can help an earlier pod, through affinity or spreading, and so can a longer search.
	for deadline := time.Now().Add(searchPatience); len(queue) > 0; {
		refused, worthRetrying, err := s.pass(ctx, pods, queue, members, placements)
		if err != nil {
			return nil, err
		}
		for time.Now().Before(deadline) && s.Inventory.Deepen() {
			worthRetrying = true
		}
		if queue = refused; !worthRetrying {
			break
		}
		s.ReplanGangs()
	}
	return queue, nil
}

// groupGangMembers moves the members of each gang up to its first, and also returns their UIDs.
// A simulation cannot undo a binding, so no other pod may invalidate a plan that is partly bound.
func (s *scene) groupGangMembers(pods []*v1.Pod, queue []int) (grouped []int, members sets.Set[types.UID]) {
	groups, groupIndexes := make([][]int, len(queue)), map[types.UID]int{}
	for queueIndex, i := range queue {
		groupIndex, found := groupIndexes[pods[i].UID]
		if !found {
			groupIndex = queueIndex
			for _, uid := range s.ListGangMembers(pods[i]) {
				groupIndexes[uid] = groupIndex
			}
		}
		groups[groupIndex] = append(groups[groupIndex], i)
	}
	return slices.Concat(groups...), sets.KeySet(groupIndexes)
}

// pass tries each pod once. It tells whether any was placed after another had been refused.
func (s *scene) pass(
	ctx context.Context, pods []*v1.Pod, queue []int, members sets.Set[types.UID], placements []Placement,
) (refused []int, changed bool, err error) {
	known := refusals{inventory: s.Inventory}
	for done, i := range queue {
		if s.options.Progress != nil {
			s.options.Progress(done, len(queue))
		}
		if reason := known.reasonFor(pods[i]); reason != "" {
			placements[i].Reason, refused = reason, append(refused, i)
			continue
		}
		outcome, err := s.Place(ctx, pods[i])
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, false, err
		}
		if placements[i].Node, placements[i].Reason = outcome.Node, outcome.Reason; outcome.Node == "" {
			// A plan can leave out one member and place another that looks the same.
			if !members.Has(pods[i].UID) {
				known.add(pods[i], outcome)
			}
			refused = append(refused, i)
			continue
		}
		for _, grant := range outcome.Grants {
			placements[i].Devices = append(placements[i].Devices, overview.DeviceNames(grant.Allocation)...)
		}
		changed = len(refused) > 0
		known.forget()
	}
	return refused, changed, nil
}
