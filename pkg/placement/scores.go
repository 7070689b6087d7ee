package placement

import (
	"context"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// ShortlistSize is how many of the inventory's best nodes the score plugins choose from,
// for a pod without soft inter-pod terms. The framework's cost grows with every node that it is offered.
const ShortlistSize = 4

const (
	// scoringBudget bounds the nodes that are filtered and scored for the members of one trial.
	scoringBudget = 10_000
	// podsPerScoredNode is how many bound pods PreScore scans in the time that one node takes.
	podsPerScoredNode = 50
)

// rankedScorePlugins are the score plugins whose criteria the inventory's ranking covers, or outweighs.
var rankedScorePlugins = sets.New(
	gpu.Name, names.TaintToleration, names.NodeAffinity, names.ImageLocality, names.VolumeBinding,
)

func listScoreWeights(profile framework.Framework) map[string]int64 {
	weights := map[string]int64{}
	for _, plugin := range profile.ListPlugins().Score.Enabled {
		weights[plugin.Name] = int64(plugin.Weight)
	}
	return weights
}

// hasScoredTerms tells whether the placement of k can change the InterPodAffinity or spread score of another member.
func (k *kind) hasScoredTerms() bool {
	return HasSoftInterPodTerms(k.pod) || len(k.terms.GetRequiredAffinityTerms()) > 0
}

// nodeScoring chooses among the nodes of a ranking with the profile's score plugins, as a single pod's cycle does.
type nodeScoring struct {
	ranking *nodeRanking
	// candidateLimit is how many feasible nodes are scored.
	candidateLimit int
	// interval is how many members are placed for each run of the plugins. Above 1, scores are updated in between.
	interval int
	// scores were computed when the trial had scoredAt placements, and have been updated for updateCount since.
	scores                *scoreTable
	scoredAt, updateCount int
}

// newNodeScoring returns nil if the score plugins would agree with the ranking.
func (r *nodeRanking) newNodeScoring(ctx context.Context) *nodeScoring {
	if len(r.nodes) < 2 || r.timer.isHalfExpired() || !r.usesScores && !r.hasUnrankedScores(ctx) {
		return nil
	}
	if !HasSoftInterPodTerms(r.kind.pod) {
		return &nodeScoring{ranking: r, candidateLimit: ShortlistSize, interval: 1}
	}
	allNodes, _ := r.profile.SnapshotSharedLister().NodeInfos().List() // A snapshot returns no error.
	scanCount := len(allNodes) + len(r.request.Members)
	for _, node := range allNodes {
		scanCount += len(node.GetPods())
	}
	totalCost := len(r.request.Members) * (len(r.nodes) + scanCount/podsPerScoredNode)
	return &nodeScoring{ranking: r, candidateLimit: len(r.nodes), interval: 1 + totalCost/scoringBudget}
}

// hasUnrankedScores tells whether a plugin outside rankedScorePlugins would score the kind.
func (r *nodeRanking) hasUnrankedScores(ctx context.Context) bool {
	node := r.stage.node(r.nodes[0].node.Name)
	if node == nil {
		return true
	}
	state, status := r.runPreScore(ctx, []fwk.NodeInfo{node})
	if !status.IsSuccess() {
		return false
	}
	for name := range r.getScoreWeights() {
		if !rankedScorePlugins.Has(name) && !state.GetSkipScorePlugins().Has(name) {
			return true
		}
	}
	return false
}

func (r *nodeRanking) runPreScore(ctx context.Context, nodes []fwk.NodeInfo) (fwk.CycleState, *fwk.Status) {
	p, status := r.stage.syncState(ctx, r.kind)
	if !status.IsSuccess() {
		return nil, status
	}
	return p.state, r.profile.RunPreScorePlugins(ctx, p.state, r.kind.pod, nodes)
}

// placeMember is false if none of the scored nodes takes member. The ranking may still have one that does.
func (s *nodeScoring) placeMember(ctx context.Context, member *inventory.Need) (bool, error) {
	r := s.ranking
	age := len(r.placements) - s.scoredAt
	isCurrent := age < s.interval && age == s.updateCount
	if s.scores != nil && s.interval > 1 && (isCurrent || r.timer.isHalfExpired()) {
		if placed, err := s.tryScoredNodes(ctx, member); placed || err != nil {
			return placed, err
		}
	}
	if r.timer.isHalfExpired() {
		return false, nil
	}
	candidates, err := s.listCandidates(ctx, member)
	if len(candidates) == 0 || err != nil {
		return false, err
	}
	if s.scores, err = s.scoreNodes(ctx, candidates); err != nil {
		// Scores are preferences, so the gang is not held back for a plugin that cannot score a dry run.
		klog.FromContext(ctx).Error(err, "Could not score nodes for a gang member", "pod", klog.KObj(member.Pod))
		r.scoring = nil
		return false, nil
	}
	s.scoredAt, s.updateCount = len(r.placements), 0
	return s.tryScoredNodes(ctx, member)
}

// listCandidates keeps to one value of the preferred topology label, which outweighs all scores.
// If the scores are to serve several members, it includes nodes that are not known to be feasible.
func (s *nodeScoring) listCandidates(ctx context.Context, member *inventory.Need) ([]*rankedNode, error) {
	var candidates []*rankedNode
	r := s.ranking
	for _, n := range r.nodes {
		if len(candidates) == s.candidateLimit || len(candidates) > 0 && !r.sharePreferredDomain(candidates[0], n) {
			break
		}
		if s.interval == 1 {
			if q, err := r.evaluateNode(ctx, member, n); err != nil {
				return nil, err
			} else if q == nil {
				continue
			}
		}
		if n.rejectedAt == 0 && r.stage.node(n.node.Name) != nil {
			candidates = append(candidates, n)
		}
	}
	return candidates, nil
}

func (s *nodeScoring) scoreNodes(ctx context.Context, candidates []*rankedNode) (*scoreTable, error) {
	r := s.ranking
	nodes, costs := make([]fwk.NodeInfo, len(candidates)), make([]inventory.Cost, len(candidates))
	for i, n := range candidates {
		nodes[i], costs[i] = r.stage.node(n.node.Name), *n.cost
	}
	if err := r.stage.assumePods(); err != nil {
		return nil, err
	}
	state, status := r.runPreScore(ctx, nodes)
	if !status.IsSuccess() {
		return nil, status.AsError()
	}
	scores, status := r.profile.RunScorePlugins(ctx, state, r.kind.pod, nodes)
	if !status.IsSuccess() {
		return nil, status.AsError()
	}
	// The GPU plugin scores from the inventory, which does not have the planned members.
	for i, score := range gpu.ScoreCosts(costs) {
		scores[i].TotalScore += score * r.getScoreWeights()[gpu.Name]
	}
	table := newScoreTable(candidates, scores)
	if s.interval > 1 {
		table.trackTerms(r.kind, scores, r.getScoreWeights())
	}
	return table, nil
}

func (s *nodeScoring) tryScoredNodes(ctx context.Context, member *inventory.Need) (bool, error) {
	for index := range s.scores.iterateBestFirst(s.ranking.isCandidate) {
		if placed, err := s.ranking.tryNode(ctx, member, s.scores.nodes[index]); placed || err != nil {
			s.scores.recordPlacement(index)
			s.updateCount++
			return placed, err
		}
	}
	return false, nil
}
