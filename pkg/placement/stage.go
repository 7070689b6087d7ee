package placement

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	internalcache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"gpusched.io/gpusched/pkg/inventory"
)

// stage is the framework's snapshot as it would be after a plan's moves so far. It must be closed.
type stage struct {
	profile framework.Framework
	// members are the pods being planned, whose own nominations are ignored.
	members sets.Set[types.UID]
	// nodes has copies of the nodes that have changed.
	nodes map[string]fwk.NodeInfo
	moves []move
	parts map[*kind]*part

	// assumed are the pods that the first assumedMoveCount moves have added to the framework's own snapshot.
	assumed          []*v1.Pod
	assumedMoveCount int
	volumes          volumeState
}

type move struct {
	pod     fwk.PodInfo
	node    fwk.NodeInfo
	arrives bool
}

// part is the filters' state for one kind of pod, after the first played moves.
type part struct {
	state  fwk.CycleState
	skew   skewState
	played int
}

func newStage(profile framework.Framework, members sets.Set[types.UID]) *stage {
	return &stage{profile: profile, members: members, nodes: map[string]fwk.NodeInfo{}, parts: map[*kind]*part{}}
}

// close reverts all changes to the framework's snapshot and volume caches.
func (s *stage) close(ctx context.Context) error {
	s.releaseVolumes(ctx, 0)
	return s.forgetPods(ctx)
}

// node returns nil for a node that the snapshot does not have yet.
func (s *stage) node(name string) fwk.NodeInfo {
	if node := s.nodes[name]; node != nil {
		return node
	}
	node, err := s.profile.SnapshotSharedLister().NodeInfos().Get(name)
	if err != nil {
		return nil
	}
	return node
}

// syncState returns the state of k after all moves, or the status with which PreFilter rejects k.
func (s *stage) syncState(ctx context.Context, k *kind) (*part, *fwk.Status) {
	if k.state == nil {
		// Every trial starts from this state, so it must not include the pods of this one.
		if err := s.forgetPods(ctx); err != nil {
			return nil, fwk.AsStatus(err)
		}
		k.runPreFilters(ctx, s.profile)
	}
	if !k.refusal.IsSuccess() {
		return nil, k.refusal
	}
	p := s.parts[k]
	if p == nil {
		p = &part{state: k.state.Clone()}
		p.skew, s.parts[k] = newSkewState(p.state, k.pod), p
	}
	if moves := s.moves[p.played:]; len(moves) > 0 {
		if status := s.applyMoves(ctx, p.state, k.pod, moves...); !status.IsSuccess() {
			return nil, status
		}
		p.played = len(s.moves)
		p.skew.updateMinimums(!slices.ContainsFunc(moves, func(m move) bool { return !m.arrives }))
	}
	return p, nil
}

// getSkewState returns nil if k has no hard spread constraint, or if PreFilter rejects it, which the filters report.
func (s *stage) getSkewState(ctx context.Context, k *kind) skewState {
	if p, status := s.syncState(ctx, k); status.IsSuccess() {
		return p.skew
	}
	return nil
}

func (s *stage) applyMoves(ctx context.Context, state fwk.CycleState, pod *v1.Pod, moves ...move) *fwk.Status {
	skipped := state.GetSkipFilterPlugins()
	for _, m := range moves {
		var status *fwk.Status
		switch {
		case m.arrives:
			status = s.profile.RunPreFilterExtensionAddPod(ctx, state, pod, m.pod, m.node)
		case m.pod.GetPod().DeletionTimestamp != nil:
			// PodTopologySpread has not counted a terminating pod, but would subtract it.
			state.SetSkipFilterPlugins(skipped.Union(sets.New(names.PodTopologySpread)))
			status = s.profile.RunPreFilterExtensionRemovePod(ctx, state, pod, m.pod, m.node)
			state.SetSkipFilterPlugins(skipped)
		default:
			status = s.profile.RunPreFilterExtensionRemovePod(ctx, state, pod, m.pod, m.node)
		}
		if !status.IsSuccess() {
			return status
		}
	}
	return nil
}

// filterMember runs the filters for one member of k, its volumes included, with the pods in gone removed too.
func (s *stage) filterMember(
	ctx context.Context, k *kind, member *v1.Pod, nodeName string, gone []inventory.Resident,
) *fwk.Status {
	if status := s.filter(ctx, k, nodeName, gone); !status.IsSuccess() || !k.omitsVolumesOf(member) {
		return status
	}
	volumeKind, err := s.getVolumeKind(ctx, member)
	if err != nil {
		return fwk.AsStatus(err)
	}
	return s.filter(ctx, volumeKind, nodeName, gone)
}

// filter asks whether a pod of some kind may go on a node, with some more pods gone.
func (s *stage) filter(ctx context.Context, k *kind, nodeName string, gone []inventory.Resident) *fwk.Status {
	p, status := s.syncState(ctx, k)
	if !status.IsSuccess() {
		return status
	}
	state, node := p.state, s.node(nodeName)
	if node == nil || !k.permitted.AllNodes() && !k.permitted.NodeNames.Has(nodeName) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "node(s) are ruled out before filtering")
	}
	if removals := s.findRemovals(gone); len(removals) > 0 {
		state, node = state.Clone(), node.Snapshot()
		for _, m := range removals {
			if m.node.Node().Name != nodeName {
				continue
			}
			if err := node.RemovePod(klog.FromContext(ctx), m.pod.GetPod()); err != nil {
				return fwk.AsStatus(err)
			}
		}
		if status := s.applyMoves(ctx, state, k.pod, removals...); !status.IsSuccess() {
			return status
		}
	}
	return s.runFilters(ctx, state, k.pod, node)
}

// runFilters is the framework's RunFilterPluginsWithNominatedPods without the nominations of s.members.
func (s *stage) runFilters(ctx context.Context, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo) *fwk.Status {
	var nominated []move
	for _, info := range s.profile.NominatedPodsForNode(node.Node().Name) {
		if other := info.GetPod(); !s.members.Has(other.UID) &&
			corehelpers.PodPriority(other) >= corehelpers.PodPriority(pod) {
			nominated = append(nominated, move{pod: info, node: node, arrives: true})
		}
	}
	if len(nominated) > 0 {
		stateWith, nodeWith := state.Clone(), node.Snapshot()
		for _, m := range nominated {
			nodeWith.AddPodInfo(m.pod)
		}
		if status := s.applyMoves(ctx, stateWith, pod, nominated...); !status.IsSuccess() {
			return status
		}
		if status := s.profile.RunFilterPlugins(ctx, stateWith, pod, nodeWith); !status.IsSuccess() {
			return status
		}
	}
	return s.profile.RunFilterPlugins(ctx, state, pod, node)
}

// findRemovals returns a move for each of the pods that is on the stage.
func (s *stage) findRemovals(residents []inventory.Resident) (removals []move) {
	for _, resident := range residents {
		node := s.node(resident.Node)
		if info := findPod(node, resident.Pod.UID); info != nil {
			removals = append(removals, move{pod: info, node: node})
		}
	}
	return removals
}

// findPod returns nil if node is nil or does not have the pod.
func findPod(node fwk.NodeInfo, uid types.UID) fwk.PodInfo {
	if node != nil {
		for _, info := range node.GetPods() {
			if info.GetPod().UID == uid {
				return info
			}
		}
	}
	return nil
}

// newAssignedPodInfo returns a copy of pod that is assigned to nodeName.
func newAssignedPodInfo(pod *v1.Pod, nodeName string) (*framework.PodInfo, error) {
	pod = new(*pod)
	pod.Spec.NodeName = nodeName
	return framework.NewPodInfo(pod)
}

// add takes a node that filterMember has accepted.
func (s *stage) add(ctx context.Context, k *kind, pod *v1.Pod, nodeName string) error {
	if k.omitsVolumesOf(pod) {
		if err := s.reserveVolumes(ctx, pod, nodeName); err != nil {
			return err
		}
	}
	info, err := newAssignedPodInfo(pod, nodeName)
	if err != nil {
		return err
	}
	return s.record(ctx, move{pod: info, node: s.node(nodeName), arrives: true})
}

// remove passes over pods that are not on the stage.
func (s *stage) remove(ctx context.Context, residents []inventory.Resident) error {
	return s.record(ctx, s.findRemovals(residents)...)
}

// record applies moves to the stage's copies of their nodes.
func (s *stage) record(ctx context.Context, moves ...move) error {
	for _, m := range moves {
		name := m.node.Node().Name
		if s.nodes[name] == nil {
			s.nodes[name] = s.node(name).Snapshot()
		}
		if m.node = s.nodes[name]; m.arrives {
			m.node.AddPodInfo(m.pod)
		} else if err := m.node.RemovePod(klog.FromContext(ctx), m.pod.GetPod()); err != nil {
			return err
		}
		s.moves = append(s.moves, m)
	}
	return nil
}

// truncate reverts all but the first moveCount moves.
func (s *stage) truncate(ctx context.Context, moveCount int) error {
	s.releaseVolumes(ctx, moveCount)
	kept := s.moves[:moveCount]
	s.moves = nil
	clear(s.nodes)
	clear(s.parts)
	if err := s.forgetPods(ctx); err != nil {
		return err
	}
	return s.record(ctx, kept...)
}

// assumePods adds the planned pods to the framework's own snapshot, for plugins that read it and have no AddPod.
func (s *stage) assumePods() error {
	snapshot, isSnapshot := s.profile.SnapshotSharedLister().(*internalcache.Snapshot)
	if !isSnapshot {
		return errors.New("the profile's SnapshotSharedLister does not support AssumePod")
	}
	for ; s.assumedMoveCount < len(s.moves); s.assumedMoveCount++ {
		m := s.moves[s.assumedMoveCount]
		if !m.arrives {
			continue
		}
		// The cycle of a native PodGroup assumes pods too. A different UID and no group keep these apart from those.
		info := m.pod.(*framework.PodInfo).DeepCopy()
		info.Pod.UID += "/planned"
		info.Pod.Spec.SchedulingGroup = nil
		if err := snapshot.AssumePod(info); err != nil {
			return err
		}
		s.assumed = append(s.assumed, info.Pod)
	}
	return nil
}

// forgetPods reverts assumePods. The snapshot requires reverse order.
func (s *stage) forgetPods(ctx context.Context) (err error) {
	for _, pod := range slices.Backward(s.assumed) {
		snapshot := s.profile.SnapshotSharedLister().(*internalcache.Snapshot)
		err = errors.Join(err, snapshot.ForgetPod(klog.FromContext(ctx), pod))
	}
	s.assumed, s.assumedMoveCount = nil, 0
	return err
}
