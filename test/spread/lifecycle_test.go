package spread

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/spread"
)

const (
	equalTargets = `
  targets:
  - {name: a, nodeSelector: {matchLabels: {$: a}}}
  - name: b
    nodeSelector: {matchLabels: {$: b}}`
	withOverriders = "\n    overriders:"
	rocmSuffix     = withOverriders + "\n      imageOverrider: [{component: Tag, operator: add, value: -rocm}]"
	leaderWorker   = "leaderworkerset.sigs.k8s.io/"
)

type testCases = map[string]func(*testing.T, *world.World)

var lifecycleCases = testCases{
	"rollout on full targets":                 testRolloutOnFullTargets("full", equalTargets+strict),
	"rollout on full targets with overriders": testRolloutOnFullTargets("full-rocm", equalTargets+rocmSuffix+strict),
	"rollout on full topology values":         testRolloutOnFullTargets("full-zones", byLabel+strict),
	"template excludes a target":              testExcludedTarget,
	"zonal volume":                            testZonalVolume("volume", equalTargets+strict),
	"zonal volume with overriders":            testZonalVolume("volume-rocm", equalTargets+rocmSuffix),
	"pinned pod is replaced":                  testPinnedPodIsReplaced,
	"pin outlasts its policy":                 testPinOutlastsItsPolicy,
	"pin outlasts a narrower selector":        testPinOutlastsNarrowerSelector,
	"quota":                                   testQuotaRejections,
	"drain":                                   testDrain,
	"LeaderWorkerSet":                         testLeaderWorkerSet("groups", equalTargets+strict),
	"LeaderWorkerSet with overriders":         testLeaderWorkerSet("groups-rocm", equalTargets+rocmSuffix),
	"PodGroup with overriders":                testPodGroupWithOverriders,
	"causes of drift":                         testDriftCauses,
}

func testRolloutOnFullTargets(name, spec string) func(*testing.T, *world.World) {
	return func(t *testing.T, w *world.World) {
		s := newScene(t, w, name, 3, 3)
		s.policy(spec)
		s.deploy(6)
		s.expect(3, 3, 0, 0)
		s.rollOut("deployments")
		s.expect(3, 3, 0, 0)
		s.condition(s.name, v1alpha1.ConditionBalanced, "AtRatio")
	}
}

func testExcludedTarget(t *testing.T, w *world.World) {
	s := newScene(t, w, "excluded", 8, 8)
	s.policy(equalTargets + strict)
	s.deploy(4)
	s.expect(2, 2, 0, 0)
	s.patch("deployments", `{"spec": {"template": {"metadata": {"labels": {"version": "new"}}, "spec": {"nodeSelector": {"excluded": "b"}}}}}`)
	s.rollOut("deployments")
	s.expect(0, 4, 0, 0)
	s.summary("a 0/0, b 4/4")
}

func testZonalVolume(name, spec string) func(*testing.T, *world.World) {
	return func(t *testing.T, w *world.World) {
		s := newScene(t, w, name, 4, 4)
		s.policy(spec)
		for i := range 2 {
			s.Must(s.ApplyYAML(t.Context(), []byte(strings.ReplaceAll(fmt.Sprintf(`
{apiVersion: v1, kind: PersistentVolume, metadata: {name: $-%[1]d}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce],
  csi: {driver: disk.example.com, volumeHandle: $-%[1]d}, claimRef: {namespace: default, name: cache-$-%[1]d},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: $, operator: In, values: [a]}]}]}}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: cache-$-%[1]d, annotations: {pv.kubernetes.io/bind-completed: "yes"}},
  spec: {volumeName: $-%[1]d, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, i)[1:], "$", name))))
		}
		claim := v1.PersistentVolumeClaim{Name: "cache", Spec: v1.PersistentVolumeClaimSpec{
			AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
			Resources:   v1.VolumeResourceRequirements{Requests: v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")}},
		}}
		s.Create(&appsv1.StatefulSet{Name: name, Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(2)), Selector: s.selector(), Template: s.template(), VolumeClaimTemplates: []v1.PersistentVolumeClaim{claim},
		}})
		s.expect(2, 0, 0, 0)
		s.rollOut("statefulsets")
		s.expect(2, 0, 0, 0)
	}
}

// Both targets are cordoned, so each workload's pod is pinned by the ratio, to b.
func testPinnedPodIsReplaced(t *testing.T, w *world.World) {
	s := newScene(t, w, "replaced", 8, 8)
	s.Cordon("a-replaced-8")
	s.Cordon("b-replaced-8")
	s.policy(retagged)
	s.Create(s.pod("-bare"), &batchv1.Job{Name: s.name, Spec: batchv1.JobSpec{
		Template: s.template(func(pod *v1.Pod) { pod.Spec.RestartPolicy = v1.RestartPolicyNever }),
	}})
	_, kept := s.expect(0, 0, 0, 2)
	s.deploy(1)
	s.expect(0, 0, 0, 3)
	s.EditNode("a-replaced-8", func(node *v1.Node) { node.Spec.Unschedulable = false })
	running, waiting := s.expect(1, 0, 0, 2)
	if image := running[0].Spec.Containers[0].Image; strings.Contains(image, "rocm") || running[0].OwnerReferences[0].Kind != "ReplicaSet" {
		t.Errorf("pod %s runs with image %s", running[0].Name, image)
	}
	if waiting[0].UID != kept[0].UID || waiting[1].UID != kept[1].UID {
		t.Error("the bare pod or the Job's pod was replaced")
	}
	s.Eventually(func() error {
		selector := "reason=SpreadReplaced,involvedObject.name=" + running[0].OwnerReferences[0].Name
		events, err := s.Client.CoreV1().Events(world.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: selector})
		if s.Must(err); len(events.Items) != 1 {
			return fmt.Errorf("the ReplicaSet has %d events about a replacement, expected 1", len(events.Items))
		}
		return nil
	})
}

func testPinOutlastsItsPolicy(t *testing.T, w *world.World) {
	s := newScene(t, w, "orphaned", 1, 8)
	s.policy(strings.Replace(equalTargets, "name: a,", "name: a, weight: 2,", 1) + strict)
	s.deploy(6, func(pod *v1.Pod) { pod.Spec.Affinity = requireLabel(s.name, v1.NodeSelectorOpExists) })
	// The second replica for a holds back the second for b.
	s.expect(1, 1, 0, 4)
	s.Must(s.Dynamic.Resource(v1alpha1.SpreadPolicies).Namespace(world.Namespace).Delete(t.Context(), s.name, metav1.DeleteOptions{}))
	s.expect(1, 5, 0, 0)
}

// A bare pod is never replaced, and only a target with overriders is left for it.
func testPinOutlastsNarrowerSelector(t *testing.T, w *world.World) {
	s := newScene(t, w, "reselected", 0, 16)
	s.Cordon("b-reselected-8")
	s.Cordon("b-reselected-16")
	const onlyTarget = "\n  targets:\n  - name: b\n    nodeSelector: {matchLabels: {$: b%s}}" + rocmSuffix
	s.policy(fmt.Sprintf(onlyTarget, ""))
	s.Create(s.pod(""))
	s.expect(0, 0, 0, 1)
	s.policy(fmt.Sprintf(onlyTarget, ", kubernetes.io/hostname: b-reselected-16"))
	for _, node := range []string{"b-reselected-8", "b-reselected-16"} {
		s.EditNode(node, func(node *v1.Node) { node.Spec.Unschedulable = false })
	}
	s.BoundTo(s.name, "b-reselected-16")
}

func requireLabel(key string, operator v1.NodeSelectorOperator, values ...string) *v1.Affinity {
	pod := &v1.Pod{}
	spread.RequireNodes(pod, []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}}}})
	return pod.Spec.Affinity
}

// withOwnClass lets a ResourceQuota select the scene's pods, which share a namespace with others.
func (s *scene) withOwnClass() fleet.PodOption {
	s.Create(&schedulingv1.PriorityClass{Name: s.name})
	return func(pod *v1.Pod) { pod.Spec.PriorityClassName = s.name }
}

// setQuota allows additionalCount more pods of the scene's class. It stands in for the quota controller.
func (s *scene) setQuota(additionalCount int64) (remove func()) {
	quotas := s.Client.CoreV1().ResourceQuotas(world.Namespace)
	hard := v1.ResourceList{v1.ResourceRequestsCPU: *resource.NewQuantity(additionalCount, resource.DecimalSI)}
	scope := v1.ScopedResourceSelectorRequirement{
		ScopeName: v1.ResourceQuotaScopePriorityClass, Operator: v1.ScopeSelectorOpIn, Values: []string{s.name},
	}
	quota, err := quotas.Create(s.T.Context(), &v1.ResourceQuota{Name: s.name, Spec: v1.ResourceQuotaSpec{
		Hard: hard, ScopeSelector: &v1.ScopeSelector{MatchExpressions: []v1.ScopedResourceSelectorRequirement{scope}},
	}}, metav1.CreateOptions{})
	s.Must(err)
	quota.Status = v1.ResourceQuotaStatus{Hard: hard, Used: v1.ResourceList{v1.ResourceRequestsCPU: resource.Quantity{}}}
	_, err = quotas.UpdateStatus(s.T.Context(), quota, metav1.UpdateOptions{})
	s.Must(err)
	s.Eventually(func() error {
		if _, err := s.createPod(s.newOversizedPod(), metav1.DryRunAll); err == nil || !strings.Contains(err.Error(), "exceeded quota") {
			return fmt.Errorf("a pod over the quota gave error %w", err)
		}
		return nil
	})
	return func() { s.Must(quotas.Delete(s.T.Context(), s.name, metav1.DeleteOptions{})) }
}

func (s *scene) newOversizedPod() *v1.Pod {
	return s.pod("", func(pod *v1.Pod) {
		pod.Name, pod.GenerateName, pod.Spec.PriorityClassName = "", "oversized-", s.name
		pod.Spec.Containers[0].Resources.Requests[v1.ResourceCPU] = resource.MustParse("50")
	})
}

func (s *scene) createPod(pod *v1.Pod, dryRun ...string) (*v1.Pod, error) {
	pod.UID = ""
	return s.Client.CoreV1().Pods(world.Namespace).Create(s.T.Context(), pod, metav1.CreateOptions{DryRun: dryRun})
}

func testQuotaRejections(t *testing.T, w *world.World) {
	s := newScene(t, w, "quota", 8, 8)
	s.policy(equalTargets + rocmSuffix)
	withClass := s.withOwnClass()
	removeQuota := s.setQuota(5)
	for i := range 4 {
		if _, err := s.createPod(s.newOversizedPod()); err == nil {
			t.Fatal("a pod over the quota was created")
		}
		s.Create(s.pod(fmt.Sprint("-", i), withClass))
	}
	s.expect(2, 2, 0, 0)
	s.deploy(2, withClass)
	s.condition(s.name, v1alpha1.ConditionBalanced, "RejectedCreations")
	removeQuota()
	s.expect(3, 3, 0, 0)
	s.condition(s.name, v1alpha1.ConditionBalanced, "AtRatio")
}

func testDrain(t *testing.T, w *world.World) {
	s := newScene(t, w, "drain", 8, 8)
	s.policy(equalTargets + rocmSuffix)
	s.deploy(4)
	s.expect(2, 2, 0, 0)
	s.policy(equalTargets + "\n    weight: 0" + rocmSuffix)
	s.scale(7)
	running, _ := s.expect(5, 2, 0, 0)
	s.condition(s.name, v1alpha1.ConditionBalanced, "PodsNotMoved")
	s.Eventually(func() error {
		for _, pod := range running {
			if cost := s.Pod(pod.Name).Annotations[v1.PodDeletionCost]; (cost == fmt.Sprint(-spread.LastRank)) != (poolOf(pod) == "b") {
				return fmt.Errorf("pod %s in pool %s has deletion cost %s", pod.Name, poolOf(pod), cost)
			}
		}
		return nil
	})
	s.scale(5)
	s.expect(5, 0, 0, 0)
	s.condition(s.name, v1alpha1.ConditionBalanced, "AtRatio")
}

// createGroup does what the LeaderWorkerSet controller does for one group: a leader, then a StatefulSet of workers.
func (s *scene) createGroup(index, size int) {
	name := fmt.Sprintf("%s-%d", s.name, index)
	template := s.template()
	template.Annotations = map[string]string{leaderWorker + "size": fmt.Sprint(size)}
	maps.Copy(template.Labels, map[string]string{
		leaderWorker + "name": s.name, leaderWorker + "group-key": name, leaderWorker + "group-index": fmt.Sprint(index),
	})
	s.Create(&v1.Pod{Name: name, Labels: template.Labels, Annotations: template.Annotations, Spec: template.Spec})
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{leaderWorker + "group-key": name}}
	s.Create(&appsv1.StatefulSet{Name: name, Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(size - 1)), PodManagementPolicy: appsv1.ParallelPodManagement, Selector: selector, Template: template,
	}})
}

func testLeaderWorkerSet(name, spec string) func(*testing.T, *world.World) {
	return func(t *testing.T, w *world.World) {
		s := newScene(t, w, name, 8, 8)
		s.policy(spec)
		for index := range 4 {
			s.createGroup(index, 3)
		}
		running, _ := s.expect(6, 6, 0, 0)
		expectOnePoolPerGroup(t, running, leaderWorker+"group-key")
		s.summary("a 2/2, b 2/2")
	}
}

func expectOnePoolPerGroup(t *testing.T, pods []v1.Pod, label string) {
	for _, pod := range pods {
		first := pods[slices.IndexFunc(pods, func(other v1.Pod) bool { return other.Labels[label] == pod.Labels[label] })]
		if poolOf(pod) != poolOf(first) || pod.Spec.Containers[0].Image != first.Spec.Containers[0].Image {
			t.Errorf("pods %s and %s of one group differ in pool or image", pod.Name, first.Name)
		}
	}
}

func testPodGroupWithOverriders(t *testing.T, w *world.World) {
	s := newScene(t, w, "gangs-rocm", 8, 8)
	s.policy(equalTargets + rocmSuffix)
	s.gang("first", 4)
	s.gang("second", 4)
	running, _ := s.expect(4, 4, 0, 0)
	expectOnePoolPerGroup(t, running, spread.PodGroupLabel)
}

func testDriftCauses(t *testing.T, w *world.World) {
	s := newScene(t, w, "drift", 8)
	s.policy(equalTargets)
	s.Create(s.pod("-foreign", fleet.WithScheduler(v1.DefaultSchedulerName)))
	s.condition(s.name, v1alpha1.ConditionBalanced, "OtherScheduler")
	s.Delete("drift-foreign")
	s.deploy(4)
	s.expect(4, 0, 0, 0)
	s.condition(s.name, v1alpha1.ConditionBalanced, "TargetEmpty")
	s.addNode("b", 0, fleet.CPUOnly)
	s.condition(s.name, v1alpha1.ConditionBalanced, "TargetFull")
	s.Cordon("b-drift-0")
	s.condition(s.name, v1alpha1.ConditionBalanced, "TargetCordoned")
	s.condition(s.name, v1alpha1.ConditionEmptyTarget, "NoSchedulableNodes")
	s.addNode("b", 8, func(name string) fleet.Machine { return fleet.H100(name, 8) })
	s.condition(s.name, v1alpha1.ConditionBalanced, "PodsNotMoved")
	s.rollOut("deployments")
	s.condition(s.name, v1alpha1.ConditionBalanced, "AtRatio")
}

// The MIG node is in no target, so its counters must not explain the wait.
func testPendingReason(t *testing.T, w *world.World, scheduler *sandbox.Process) {
	s := newScene(t, w, "reason", 8, 8)
	s.addNode("c", 1, func(name string) fleet.Machine { return fleet.MIGH100(name, 1) })
	s.Create(fleet.Claim("partition", fleet.MIG("1g.10gb", 1)), fleet.Pod("partition", fleet.WithClaim("partition"), world.Selecting("c-reason-1")))
	s.Bound("partition")
	s.Cordon("b-reason-8")
	s.policy(strings.Replace(equalTargets, "name: b", "name: b\n    weight: 2", 1) + strict)
	s.deploy(3)
	_, waiting := s.expect(0, 0, 0, 3)
	for _, pod := range waiting {
		if message := world.Refusal(&pod).Message; !strings.Contains(message, "waits for target b") || strings.Contains(message, "counter") {
			t.Errorf("pod %s has message %q", pod.Name, message)
		}
	}
	if count := s.Metric(scheduler, "gpusched_pending_pods", "reason", "spread"); count < 3 {
		t.Errorf("%v pods are pending with reason spread, expected at least 3", count)
	}
	if count := s.Metric(scheduler, "gpusched_pending_pods", "reason", "counter"); count > 0 {
		t.Errorf("%v pods are pending with reason counter", count)
	}
}
