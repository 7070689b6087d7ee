package spread

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/spread"
)

var (
	modelSeed      = flag.Uint64("model-seed", 1, "Seed of TestModel.")
	modelStepCount = flag.Int("model-steps", 8, "Steps of TestModel. Each changes every workload.")
)

const (
	poolCapacity    = 4
	maxReplicaCount = 9
	// excludedLabel repeats on a pod the pool that its template's node affinity excludes.
	excludedLabel = "excluded"
)

var modelPools = []string{"a", "b", "c"}

// modelTemplate is one version of a workload's pod template.
type modelTemplate struct{ version, excludedPool string }

// model is the state that one workload and its policy are expected to have.
type model struct {
	*scene
	random                   *rand.Rand
	mode                     string
	hasOverriders, isOrdinal bool
	withClass                fleet.PodOption

	replicaCount      int
	weights           map[string]int
	cordoned          sets.Set[string]
	current, previous modelTemplate
	// isExact says that the policy guarantees the ratio after the steps so far.
	isExact bool
	// wasDisturbed says that a StatefulSet's ordinals may no longer follow the order of the targets.
	wasDisturbed bool

	// pods is the state after the previous step, and mayDelete whether this step can delete a bound one.
	pods      []v1.Pod
	mayDelete bool
	// isSettled says that every replica runs with the current template. wasSettled is its value before this step.
	isSettled, wasSettled bool
	history               []string
}

// TestModel applies random changes to workloads of every kind of policy, which share one scheduler.
func TestModel(t *testing.T) {
	t.Parallel()
	w := world.New(t)
	crds, err := filepath.Glob("../../manifests/crds/*.yaml")
	w.Must(err)
	w.Must(w.ApplyFiles(t.Context(), crds...))
	scheduler := w.Schedule(w.WithWebhooks())
	w.Leads(scheduler)
	var models []*model
	for _, mode := range []string{"static", "strict", "dynamic", "aggregated"} {
		for variant := range 4 {
			random := rand.New(rand.NewPCG(*modelSeed, uint64(len(models))))
			models = append(models, newModel(w, random, mode, variant&1 != 0, variant&2 != 0))
		}
	}
	exactCount := 0
	for step := range *modelStepCount + 1 {
		var completions []func()
		for _, m := range models {
			if step > 0 {
				completions = append(completions, m.applyRandomChange())
			}
		}
		if step%4 == 3 {
			w.Must(scheduler.Kill())
			scheduler = w.Schedule(w.WithWebhooks())
			w.Leads(scheduler)
		}
		for _, complete := range completions {
			complete()
		}
		for _, m := range models {
			if m.verify(); m.isExact {
				exactCount++
			}
		}
	}
	t.Logf("seed %d: the ratio was checked %d times, and %v pods were replaced since the last restart",
		*modelSeed, exactCount, w.Metric(scheduler, "gpusched_spread_replacements_total"))
	w.AuditHoldings()
}

func newModel(w *world.World, random *rand.Rand, mode string, hasOverriders, isOrdinal bool) *model {
	name := mode + map[bool]string{true: "-rocm"}[hasOverriders] + map[bool]string{true: "-set"}[isOrdinal]
	m := &model{
		scene: &scene{w, name}, random: random, mode: mode, hasOverriders: hasOverriders, isOrdinal: isOrdinal,
		replicaCount: 3 + random.IntN(4), weights: map[string]int{"a": 1, "b": 1, "c": 1}, cordoned: sets.New[string](),
		current: modelTemplate{version: "0"}, previous: modelTemplate{version: "0"}, isExact: true,
	}
	if m.hasStaticWeights() {
		m.weights["a"] = 2
	}
	m.withClass = m.withOwnClass()
	for _, pool := range modelPools {
		m.addNode(pool, 0, func(name string) fleet.Machine { return fleet.H100(name, poolCapacity) })
	}
	m.Create(fleet.Template(name, fleet.GPUs(1)))
	m.applyWeights()
	m.applyWorkload()
	return m
}

func (m *model) hasStaticWeights() bool { return m.mode == "static" || m.mode == "strict" }

func (m *model) applyWeights() {
	spec := "\n  targets:"
	for _, pool := range modelPools {
		spec += fmt.Sprintf("\n  - name: %s\n    nodeSelector: {matchLabels: {$: %[1]s}}", pool)
		if m.hasStaticWeights() || m.weights[pool] == 0 {
			spec += fmt.Sprint("\n    weight: ", m.weights[pool])
		}
		if pool == "b" && m.hasOverriders {
			spec += rocmSuffix
		}
	}
	m.policy(spec + map[string]string{
		"strict": strict, "dynamic": "\n  dynamicWeight: AvailableReplicas", "aggregated": "\n  division: Aggregated",
	}[m.mode])
}

func (m *model) applyWorkload() {
	template := m.template(m.withClass, func(pod *v1.Pod) {
		pod.Spec.Affinity = requireLabel(m.name, v1.NodeSelectorOpNotIn, m.current.excludedPool)
	})
	template.Labels["version"], template.Labels[excludedLabel] = m.current.version, m.current.excludedPool
	replicaCount := new(int32(m.replicaCount))
	if m.isOrdinal {
		m.Create(&appsv1.StatefulSet{Name: m.name, Spec: appsv1.StatefulSetSpec{
			Replicas: replicaCount, Selector: m.selector(), Template: template, PodManagementPolicy: appsv1.ParallelPodManagement,
		}})
		return
	}
	// By default, a Deployment of fewer than 4 replicas cannot roll without a spare GPU.
	strategy := appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(1))}}
	m.Create(&appsv1.Deployment{Name: m.name, Spec: appsv1.DeploymentSpec{
		Replicas: replicaCount, Selector: m.selector(), Template: template, Strategy: strategy,
	}})
}

// applyRandomChange returns the function that completes the change.
func (m *model) applyRandomChange() (complete func()) {
	complete, m.mayDelete = func() {}, true
	pool := modelPools[m.random.IntN(len(modelPools))]
	changes := []string{"scale", "scale", "rollout", "rollback", "exclude", "weights", "cordon", "delete", "quota"}
	change := changes[m.random.IntN(len(changes))]
	switch change {
	case "scale":
		m.changeSize(1 + m.random.IntN(maxReplicaCount))
	case "rollout":
		m.changeTemplate(modelTemplate{version: fmt.Sprint(len(m.history) + 1)})
	case "rollback":
		m.changeTemplate(m.previous)
	case "exclude":
		m.changeTemplate(modelTemplate{fmt.Sprint(len(m.history) + 1), pool})
	case "weights":
		m.changeWeight(pool, m.random.IntN(4))
	case "cordon":
		m.toggleCordon(pool)
	case "delete":
		m.deleteRandomPod()
	case "quota":
		complete = m.growUnderQuota()
	}
	m.history = append(m.history, fmt.Sprintf("%s: %d replicas of %v, weights %v, cordoned %v",
		change, m.replicaCount, m.current, m.weights, sets.List(m.cordoned)))
	return complete
}

func (m *model) changeSize(replicaCount int) {
	// A StatefulSet shrinks by ordinal, whatever the deletion costs say.
	keepsRatio := !m.isOrdinal || replicaCount >= m.replicaCount || !m.wasDisturbed && m.hasStaticWeights()
	m.replicaCount = replicaCount
	m.isExact = m.isExact && keepsRatio && m.hasRoomForShares(0)
	m.wasDisturbed = m.wasDisturbed || !m.isExact
	m.applyWorkload()
}

func (m *model) changeTemplate(template modelTemplate) {
	if template == m.current {
		return
	}
	m.previous, m.current, m.wasDisturbed = m.current, template, true
	// A revision is divided afresh. Only DoNotSchedule waits for the room that the old pods hold.
	m.isExact = m.isSettled && m.mode == "strict" && m.hasRoomForShares(0)
	m.applyWorkload()
}

func (m *model) changeWeight(pool string, weight int) {
	if !m.hasStaticWeights() {
		weight = min(weight, 1)
	}
	weights := maps.Clone(m.weights)
	if weights[pool] = weight; weights["a"]+weights["b"]+weights["c"] > 0 && !maps.Equal(weights, m.weights) {
		m.weights, m.isExact, m.wasDisturbed = weights, false, true
	}
	m.mayDelete = !m.isSettled
	m.applyWeights()
}

func (m *model) toggleCordon(pool string) {
	m.cordoned = m.cordoned.SymmetricDifference(sets.New(pool))
	m.mayDelete, m.isExact = !m.isSettled, m.isExact && m.isSettled
	m.EditNode(fmt.Sprintf("%s-%s-0", pool, m.name), func(node *v1.Node) { node.Spec.Unschedulable = m.cordoned.Has(pool) })
}

func (m *model) deleteRandomPod() {
	// The replacement can spill while the deleted pod's GPU is being released.
	m.isExact = m.isExact && m.hasStaticWeights() && m.hasRoomForShares(map[string]int{"static": 1}[m.mode])
	m.wasDisturbed = m.wasDisturbed || !m.isExact
	if len(m.pods) > 0 {
		name := m.pods[m.random.IntN(len(m.pods))].Name
		err := m.Client.CoreV1().Pods(world.Namespace).Delete(m.T.Context(), name, metav1.DeleteOptions{})
		m.Must(utilerrors.FilterOut(err, apierrors.IsNotFound))
	}
}

// growUnderQuota admits one of the new pods, and the others once a creation has been rejected.
func (m *model) growUnderQuota() (complete func()) {
	if !m.isSettled || m.replicaCount+3 > maxReplicaCount {
		return func() {}
	}
	removeQuota := m.setQuota(1)
	m.changeSize(m.replicaCount + 3)
	return func() {
		m.Eventually(func() error {
			events, err := m.Client.CoreV1().Events(world.Namespace).List(m.T.Context(), metav1.ListOptions{FieldSelector: "reason=FailedCreate"})
			isRejection := func(e v1.Event) bool { return strings.Contains(e.Message, "exceeded quota: "+m.name+",") }
			if m.Must(err); !slices.ContainsFunc(events.Items, isRejection) {
				return fmt.Errorf("%s: no creation was rejected", m.name)
			}
			return nil
		})
		removeQuota()
	}
}

func (m *model) getWeight(pool, excludedPool string) int {
	if pool == excludedPool {
		return 0
	}
	return m.weights[pool]
}

// getMaxShare returns the most replicas that Webster's method gives a pool, under any order of ties.
func (m *model) getMaxShare(pool, excludedPool string) (share int) {
	weight := m.getWeight(pool, excludedPool)
	if weight == 0 {
		return 0
	}
	for ; ; share++ {
		earlierCount := 0
		for _, other := range modelPools {
			for slot := 0; m.getWeight(other, excludedPool)*(2*share+1) > weight*(2*slot+1); slot++ {
				earlierCount++
			}
		}
		if earlierCount >= m.replicaCount {
			return share
		}
	}
}

// hasRoomForShares tells whether each pool can take its share of the current template, with spareCount GPUs left.
func (m *model) hasRoomForShares(spareCount int) bool {
	capacity := 0
	for _, pool := range modelPools {
		share := m.getMaxShare(pool, m.current.excludedPool)
		if m.getWeight(pool, m.current.excludedPool) > 0 && m.cordoned.Has(pool) ||
			m.mode != "aggregated" && share+spareCount > poolCapacity {
			return false
		}
		capacity += min(m.getWeight(pool, m.current.excludedPool), 1) * poolCapacity
	}
	return capacity >= m.replicaCount
}

func (m *model) hasRoomForRollout() bool {
	if m.mode == "strict" {
		return m.hasRoomForShares(0)
	}
	capacity := 0
	for _, pool := range modelPools {
		if m.getWeight(pool, m.current.excludedPool) > 0 && !m.cordoned.Has(pool) {
			capacity += poolCapacity
		}
	}
	return capacity >= m.replicaCount
}

// verify waits for the properties that must hold in the end, and then checks those that need no correction.
func (m *model) verify() {
	before := m.pods
	m.wasSettled = m.isSettled
	explain := func(err error) error {
		if err == nil {
			return nil
		}
		return fmt.Errorf("seed %d, workload %s: %w\n%s\nafter:\n%s", *modelSeed, m.name, err, describePods(m.pods), strings.Join(m.history, "\n"))
	}
	m.Eventually(func() error {
		m.pods = m.Pods("app=" + m.name)
		return explain(errors.Join(m.checkProgress(), m.checkPendingPods()))
	})
	bound := slices.DeleteFunc(slices.Clone(m.pods), func(pod v1.Pod) bool { return pod.Spec.NodeName == "" })
	if m.hasOverriders {
		expectOverriddenOnce(m.T.(*testing.T), bound)
	}
	m.Must(explain(errors.Join(m.checkBoundPods(before, bound), m.checkRatio(bound))))
}

func describePods(pods []v1.Pod) (text string) {
	for _, pod := range pods {
		text += fmt.Sprintf("%s version %s on %q, pin %q", pod.Name, pod.Labels["version"], pod.Spec.NodeName, pod.Annotations[spread.TargetAnnotation])
		if refusal := world.Refusal(&pod); refusal != nil {
			text += ": " + refusal.Message
		}
		text += "\n"
	}
	return text
}

// checkProgress requires the rollout to finish if capacity allows, and sets isSettled.
func (m *model) checkProgress() error {
	currentCount, runningCount, hasOldPendingPod := 0, 0, false
	for _, pod := range m.pods {
		isCurrent, isPending := pod.Labels["version"] == m.current.version, world.Refusal(&pod) != nil
		switch {
		case pod.DeletionTimestamp != nil || pod.Status.Phase != v1.PodRunning && !isPending:
			return fmt.Errorf("pod %s is starting or terminating", pod.Name)
		case isCurrent && !isPending:
			runningCount++
		}
		if hasOldPendingPod = hasOldPendingPod || !isCurrent && isPending; isCurrent {
			currentCount++
		}
	}
	m.isSettled = runningCount == m.replicaCount && len(m.pods) == m.replicaCount
	// A StatefulSet does not roll past a pending pod, and an old template may not fit where the new one does.
	if !m.isSettled && m.hasRoomForRollout() && (!m.isOrdinal || !hasOldPendingPod) {
		return errors.New("the workload is incomplete, although there is room")
	}
	if !m.isSettled && (len(m.pods) < m.replicaCount || runningCount == len(m.pods) || currentCount > m.replicaCount) {
		return errors.New("the controller has not caught up")
	}
	return nil
}

// checkPendingPods requires that no pod is pending which the policy lets run.
func (m *model) checkPendingPods() error {
	usedCounts := map[string]int{}
	for _, pod := range m.pods {
		if pod.Spec.NodeName != "" {
			usedCounts[poolOf(pod)]++
		}
	}
	for _, pod := range m.pods {
		if pod.Spec.NodeName != "" {
			continue
		}
		eligible := slices.DeleteFunc(slices.Clone(modelPools), func(pool string) bool { return m.getWeight(pool, pod.Labels[excludedLabel]) == 0 })
		open := slices.DeleteFunc(slices.Clone(eligible), func(pool string) bool {
			return m.cordoned.Has(pool) || usedCounts[pool] == poolCapacity
		})
		// Under DoNotSchedule, one target without room can hold back every pod.
		if len(open) > 0 && (m.mode != "strict" || len(open) == len(eligible)) {
			return fmt.Errorf("pod %s is pending, although pools %v have room", pod.Name, open)
		}
	}
	return nil
}

func (m *model) checkBoundPods(before, bound []v1.Pod) error {
	wasBound := sets.New[types.UID]()
	for _, pod := range before {
		if pod.Spec.NodeName != "" {
			wasBound.Insert(pod.UID)
		}
	}
	for _, pod := range bound {
		if !wasBound.Has(pod.UID) && m.weights[poolOf(pod)] == 0 && m.wasSettled {
			return fmt.Errorf("pod %s was bound in a pool of weight 0", pod.Name)
		}
		wasBound.Delete(pod.UID)
	}
	if len(wasBound) > 0 && !m.mayDelete {
		return fmt.Errorf("%d bound pods were deleted", len(wasBound))
	}
	return nil
}

// checkRatio uses the definition of Webster's method: no replica would have a larger quotient on another target.
func (m *model) checkRatio(bound []v1.Pod) error {
	counts := map[string]int{}
	for _, pod := range bound {
		counts[poolOf(pod)]++
	}
	if m.isExact && m.mode == "aggregated" && (len(counts)-1)*poolCapacity >= len(bound) {
		return fmt.Errorf("the split %v uses more pools than it needs", counts)
	}
	for from, count := range counts {
		for _, to := range modelPools {
			fromWeight, toWeight := m.getWeight(from, m.current.excludedPool), m.getWeight(to, m.current.excludedPool)
			if m.isExact && m.mode != "aggregated" && toWeight*(2*count-1) > fromWeight*(2*counts[to]+1) {
				return fmt.Errorf("the split is %v, and a replica in %s belongs in %s", counts, from, to)
			}
		}
	}
	return nil
}
