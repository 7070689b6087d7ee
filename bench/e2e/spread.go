package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/sandbox"
)

// poolLabel deals the nodes of every scenario out to the pools.
const poolLabel = "pool"

var pools = []string{"a", "b", "c"}

// spreading puts the whole queue under one SpreadPolicy.
type spreading struct {
	// baseline names the same scenario without the policy.
	baseline string
	spec     string
	// verify checks the pods on each node and in each pool.
	verify func(byNode, byPool map[string]int) error
}

// The weights are equal, so that the result is easy to check at any size.
const threeTargets = `targets: [{name: a, nodeSelector: {matchLabels: {pool: a}}},
  {name: b, nodeSelector: {matchLabels: {pool: b}}}, {name: c, nodeSelector: {matchLabels: {pool: c}}}]`

func spreadScenarios(baseline scenario) []scenario {
	overNodes := func(byNode, _ map[string]int) error { return even(byNode, 1) }
	// Pools may differ by a node, and so their shares by what one node holds.
	byRoom := func(_, byPool map[string]int) error { return even(byPool, 8) }
	const perNode, dynamic = "topologyKey: kubernetes.io/hostname", ", dynamicWeight: AvailableReplicas"
	with := baseline.withPolicy
	return []scenario{
		with("spread-3", threeTargets, overPools), with("spread-3-dynamic", threeTargets+dynamic, byRoom),
		with("spread-nodes", perNode, overNodes), with("spread-nodes-dynamic", perNode+dynamic, overNodes),
	}
}

// listDeploymentScenarios has pods that pass through the webhook, which gives them node affinity.
func listDeploymentScenarios() []scenario {
	overriding := strings.Replace(threeTargets, "{name: b,",
		"{name: b, overriders: {imageOverrider: [{component: Tag, operator: add, value: -rocm}]},", 1)
	return []scenario{
		deployment.withPolicy("deployment-spread", threeTargets, overPools),
		deployment.withPolicy("deployment-pinned", threeTargets+", whenUnsatisfiable: DoNotSchedule", overPools),
		deployment.withPolicy("deployment-overriders", overriding, overPools),
	}
}

func (s scenario) withPolicy(name, spec string, verify func(byNode, byPool map[string]int) error) scenario {
	s.name, s.spread = name, &spreading{baseline: s.name, spec: spec, verify: verify}
	return s
}

func overPools(_, byPool map[string]int) error { return even(byPool, 1) }

func even(counts map[string]int, tolerance int) error {
	values := slices.Collect(maps.Values(counts))
	if least, most := slices.Min(values), slices.Max(values); most-least > tolerance {
		return fmt.Errorf("equal targets have from %d to %d pods", least, most)
	}
	return nil
}

// installFeatures turns on every feature, and applies the scenario's policy if it has one.
func (s scenario) installFeatures(ctx context.Context, cluster *sandbox.Cluster) error {
	root, err := sandbox.RepoRoot()
	if err != nil {
		return err
	}
	crds, err := filepath.Glob(filepath.Join(root, "manifests", "crds", "*.yaml"))
	if err := errors.Join(err, cluster.ApplyFiles(ctx, crds...)); err != nil {
		return err
	}
	apply := func(spec string) error {
		return cluster.ApplyYAML(ctx, []byte("apiVersion: gpusched.io/v1alpha1\nkind: SpreadPolicy\nmetadata: {name: queue}\nspec: {"+spec+"}"))
	}
	switch {
	case s.probed:
		return apply(overriding)
	case s.spread != nil:
		return apply("selector: {}, " + s.spread.spec)
	}
	return nil
}

// check passes for a scenario with no policy.
func (s *spreading) check(state audit.State) error {
	if s == nil {
		return nil
	}
	placed, byNode, byPool := map[string]int{}, map[string]int{}, map[string]int{}
	for _, pod := range state.Pods {
		placed[pod.Spec.NodeName]++
	}
	for _, node := range state.Nodes {
		byNode[node.Name] = placed[node.Name]
		byPool[node.Labels[poolLabel]] += placed[node.Name]
	}
	return s.verify(byNode, byPool)
}
