package gang

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/yaml"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

var evictionScenes = scenes{
	"stolen-from-pod":       testStolenCapacity(false),
	"stolen-from-gang":      testStolenCapacity(true),
	"documented-job":        testDocumentedJobSurvivesPreemption,
	"native-mode-single":    testNativeDisruptionMode(nil, 1),
	"native-mode-all":       testNativeDisruptionMode(&schedulingv1beta1.DisruptionMode{All: &schedulingv1beta1.AllDisruptionMode{}}, 3),
	"native-topology-key":   testNativeTopologyConstraint,
	"concurrent-preemptors": testConcurrentPreemptorsDoNotOverdrawSurplus,
}

var evictionRestartScenes = scenes{
	"evictions-are-reported":  testEvictionsAreReported,
	"late-deletion-fails":     testLateDeletionOfEarlierLeaderFails,
	"gang-resumes-preemption": testGangDoesNotEvictAgainAfterRestart,
	"later-member-backs-off":  testLaterMemberBacksOffAfterFailedBinding,
	"lost-reply-unmarks":      testVictimIsUnmarkedAfterLostReply,
	"extender-rejects-node":   testExtenderRejectsFreeNode,
	"extender-keeps-victim":   testExtenderProtectsVictim,
}

func (s *scene) getCleanupContext() context.Context { return context.WithoutCancel(s.T.Context()) }

// expectEviction takes a pod whose termination is delayed.
func (s *scene) expectEviction(victim, conditionReason, eventReason, beneficiary string) {
	s.T.Helper()
	s.loses(1, victim)
	_, condition := podutil.GetPodCondition(&s.Pod(victim).Status, v1.DisruptionTarget)
	if condition == nil || condition.Status != v1.ConditionTrue || condition.Reason != conditionReason || !strings.Contains(condition.Message, beneficiary) {
		s.T.Errorf("pod %s has condition %v, want reason %s and a message that names %s", victim, condition, conditionReason, beneficiary)
	}
	s.waitForEvent(victim, eventReason, beneficiary)
}

func testEvictionsAreReported(s *scene) {
	node := s.node("a", fleet.H100, 3)
	scheduler := s.Schedule()
	defer func() { s.Must(scheduler.Kill()) }()
	victims := s.running("victim", 3, fleet.GPUs(1), low, labelled("guarded", s.prefix))
	s.createBudget(s.prefix, 3)
	release := s.linger(victims...)
	members := s.pods("member", 2, fleet.GPUs(1), high, s.group("job", 2))
	evicted := s.loses(2, victims...)
	for i, victim := range evicted {
		s.expectEviction(victim, v1.PodReasonPreemptionByScheduler, "Preempted", "gang default/"+s.name("job"))
		if got := s.Pod(members[i]).Status.NominatedNodeName; got != node {
			s.T.Errorf("member %s has nominatedNodeName %q, want %s", members[i], got, node)
		}
	}
	if s.Metric(scheduler, "scheduler_preemption_attempts_total") == 0 {
		s.T.Error("scheduler_preemption_attempts_total does not count the gang's preemption")
	}
	s.waitForEvent(s.prefix, "DisruptionBudgetViolated", "gang default/"+s.name("job"))
	urgent := s.pod("urgent", fleet.GPUs(1), high)
	last := slices.DeleteFunc(slices.Clone(victims), func(victim string) bool { return slices.Contains(evicted, victim) })[0]
	s.expectEviction(last, v1.PodReasonPreemptionByScheduler, "Preempted", "pod default/"+urgent)
	for _, victim := range victims {
		release[victim]()
	}
	s.nodesOf(append(members, urgent))
	for metric, expected := range map[string]float64{
		"gpusched_evictions_total": 3, "scheduler_preemption_victims_sum": 3,
	} {
		if got := s.Metric(scheduler, metric); got != expected {
			s.T.Errorf("%s is %v, want %v", metric, got, expected)
		}
	}
	if log := scheduler.Log(); strings.Count(log, "Evicted a pod") != 3 || !strings.Contains(log, "violated a PodDisruptionBudget") {
		s.T.Errorf("the log lacks three evictions or the violation:\n%s", log)
	}
}

// A pod that is created with a nodeName stands in for one that another scheduler binds.
func testStolenCapacity(isGang bool) func(*scene) {
	return func(s *scene) {
		node := s.node("a", newDevicePluginNode, 2)
		victims := s.running("victim", 2, nil, low, withGPUs(1))
		release := s.linger(victims...)
		options := []fleet.PodOption{high, withGPUs(2)}
		if isGang {
			options = append(options, s.group("job", 1))
		}
		urgent := s.pod("urgent", nil, options...)
		s.loses(2, victims...)
		// The kubelet admits the thief only once a GPU is free.
		release[victims[0]]()
		s.Eventually(func() error {
			if _, err := s.Client.CoreV1().Pods(world.Namespace).Get(s.T.Context(), victims[0], metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				return fmt.Errorf("pod %s has not been removed", victims[0])
			}
			return nil
		})
		thief := s.pod("thief", nil, low, withGPUs(1), fleet.WithScheduler(v1.DefaultSchedulerName), fleet.OnNode(node))
		release[victims[1]]()
		report := "pod default/" + thief + " took the freed capacity"
		s.Pending(urgent, report, "no more are evicted for it before")
		s.waitForEvent(urgent, "PreemptionIneffective", report)
		s.Eventually(func() error {
			if nominated := s.Pod(urgent).Status.NominatedNodeName; nominated != "" {
				return fmt.Errorf("pod %s is still nominated for node %s", urgent, nominated)
			}
			return nil
		})
		s.loses(0, thief)
		s.Delete(thief)
		s.Bound(urgent)
	}
}

func testDocumentedJobSurvivesPreemption(s *scene) {
	page, err := os.ReadFile("../../docs/gangs-and-preemption.md")
	s.Must(err)
	var job batchv1.Job
	_, manifest, _ := strings.Cut(string(page), "apiVersion: batch/v1\n")
	manifest, _, _ = strings.Cut(manifest, "```")
	s.Must(yaml.UnmarshalStrict([]byte(manifest), &job))
	template := s.newTemplate("job", s.group("job", 4))
	// Without its podFailurePolicy, the first eviction would now fail the Job.
	job.Namespace, job.Name, job.Spec.BackoffLimit = world.Namespace, s.name("job"), new(int32(0))
	job.Spec.Template.Labels, job.Spec.Template.Spec.NodeSelector = template.Labels, template.Spec.NodeSelector
	s.node("a", newDevicePluginNode, 8)
	s.node("b", newDevicePluginNode, 8)
	s.Create(&job)
	s.T.Cleanup(func() { s.Must(s.Remove(s.getCleanupContext(), &job)) })
	first := s.waitForRunningPods("job", 4)
	urgent := s.running("urgent", 1, nil, high, withGPUs(1))
	s.loses(4, first...)
	s.Delete(urgent...)
	s.waitForRunningPods("job", 4)
}

func testNativeDisruptionMode(mode *schedulingv1beta1.DisruptionMode, expectedEvictions int) func(*scene) {
	return func(s *scene) {
		s.node("a", fleet.H100, 3)
		// Under mode single, the eviction takes the group below minCount. Under all, it would not have to.
		group := nativeGroup(s.name("job"), 4-expectedEvictions)
		group.Spec.DisruptionMode = mode
		s.Create(group)
		members := s.running("member", 3, fleet.GPUs(1), joining(group))
		s.running("urgent", 1, fleet.GPUs(1), high)
		s.loses(expectedEvictions, members...)
	}
}

func testNativeTopologyConstraint(s *scene) {
	first := s.node("a", fleet.H100, 8, "rack", s.name("one"))
	s.node("b", fleet.H100, 8, "rack", s.name("two"))
	group := nativeGroup(s.name("job"), 2)
	group.Spec.SchedulingConstraints = &schedulingv1beta1.PodGroupSchedulingConstraints{
		Topology: []schedulingv1beta1.TopologyConstraint{{Key: "rack"}},
	}
	s.Create(group)
	members := s.pods("member", 2, fleet.GPUs(8), joining(group))
	s.oneSays(members, "room for 1 within one rack")
	s.allOn(members, first, s.node("c", fleet.H100, 8, "rack", s.name("one")))
}

func testConcurrentPreemptorsDoNotOverdrawSurplus(s *scene) {
	s.node("a", newDevicePluginNode, 4)
	members := s.running("member", 4, nil, low, withGPUs(1), s.group("job", 2))
	release := s.linger(members...)
	urgent := s.pods("urgent", 2, nil, high, withGPUs(1))
	for _, victim := range s.loses(2, members...) {
		release[victim]()
	}
	s.nodesOf(urgent)
	s.loses(2, members...)
	third := s.pod("third", nil, high, withGPUs(1))
	for _, victim := range s.loses(4, members...) {
		release[victim]()
	}
	s.Bound(third)
}

func testLateDeletionOfEarlierLeaderFails(s *scene) {
	s.node("a", fleet.H100, 1)
	proxy := s.Proxy(s.SchedulerKubeconfig())
	stop := s.schedule(proxy.Flag)
	victim := s.running("victim", 1, fleet.GPUs(1), low)[0]
	isHeld, deliver, statusCode := make(chan struct{}), make(chan struct{}), make(chan int)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if r.Method != http.MethodDelete || !strings.HasSuffix(r.URL.Path, "/pods/"+victim) {
			forward.ServeHTTP(w, r)
			return
		}
		body, err := io.ReadAll(r.Body)
		if err != nil {
			s.T.Error(err)
		}
		late, reply := r.Clone(s.T.Context()), httptest.NewRecorder()
		late.Body = io.NopCloser(bytes.NewReader(body))
		close(isHeld)
		<-deliver
		forward.ServeHTTP(reply, late)
		statusCode <- reply.Code
	})
	urgent := s.pod("urgent", fleet.GPUs(1), high)
	s.waitForSignal(isHeld)
	stop()
	s.Delete(urgent)
	successor := s.Schedule()
	defer func() { s.Must(successor.Kill()) }()
	s.Leads(successor)
	close(deliver)
	if got := <-statusCode; got != http.StatusConflict {
		s.T.Errorf("the late deletion got status %d, want %d", got, http.StatusConflict)
	}
	s.loses(0, victim)
	if _, condition := podutil.GetPodCondition(&s.Pod(victim).Status, v1.DisruptionTarget); condition.Status != v1.ConditionFalse {
		s.T.Errorf("pod %s still has condition %v", victim, condition)
	}
}

func testGangDoesNotEvictAgainAfterRestart(s *scene) {
	s.node("a", fleet.H100, 4)
	stop := s.schedule()
	others := s.running("other", 4, fleet.GPUs(1), low)
	release := s.linger(others...)
	members := s.pods("member", 2, fleet.GPUs(1), high, s.group("job", 2))
	victims := s.loses(2, others...)
	stop()
	defer s.schedule()()
	// This pod is tried after the members, which have a higher priority.
	s.Pending(s.pod("probe", fleet.GPUs(1), low))
	for _, victim := range victims {
		release[victim]()
	}
	s.nodesOf(members)
	s.loses(2, others...)
}

func testLaterMemberBacksOffAfterFailedBinding(s *scene) {
	node := s.node("a", newDevicePluginNode, 2)
	proxy := s.Proxy(s.SchedulerKubeconfig())
	defer s.schedule(proxy.Flag)()
	join := s.group("job", 1)
	s.running("first", 1, nil, high, withGPUs(1), join)
	s.running("victim", 1, nil, low, withGPUs(1))
	waitForRefusals := s.refuse(proxy, "/pods/"+s.name("later")+"/binding")
	later := s.pod("later", nil, high, withGPUs(1), join)
	waitForRefusals(1)
	thief := s.pod("thief", nil, low, withGPUs(1), fleet.OnNode(node))
	s.Pending(later, "pod default/"+thief+" took the freed capacity")
	s.loses(0, thief)
}

func testVictimIsUnmarkedAfterLostReply(s *scene) {
	s.node("a", fleet.H100, 1)
	proxy := s.Proxy(s.SchedulerKubeconfig())
	defer s.schedule(proxy.Flag)()
	victim := s.running("victim", 1, fleet.GPUs(1), low)[0]
	var patchCount atomic.Int32
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		switch {
		case !strings.HasSuffix(r.URL.Path, "/pods/"+victim+"/status"):
			forward.ServeHTTP(w, r)
		case patchCount.Add(1) == 1:
			forward.ServeHTTP(httptest.NewRecorder(), r)
			s.Delete(s.name("urgent"))
			http.Error(w, "the reply was lost", http.StatusBadGateway)
		default:
			forward.ServeHTTP(w, r)
		}
	})
	s.pod("urgent", fleet.GPUs(1), high)
	s.Eventually(func() error {
		_, condition := podutil.GetPodCondition(&s.Pod(victim).Status, v1.DisruptionTarget)
		if condition == nil || condition.Reason != "EvictionCancelled" {
			return fmt.Errorf("pod %s has condition %v", victim, condition)
		}
		return nil
	})
	s.loses(0, victim)
}

// startExtender serves one verb, and returns the flag that configures it.
func startExtender[Args, Result any](s *scene, verbField string, handle func(Args) Result) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var args Args
		err := json.NewDecoder(r.Body).Decode(&args)
		if err = errors.Join(err, json.NewEncoder(w).Encode(handle(args))); err != nil {
			s.T.Error(err)
		}
	}))
	s.T.Cleanup(server.Close)
	return s.WithConfig(fmt.Sprintf("extenders: [{urlPrefix: %q, %s: verb, nodeCacheCapable: true}]", server.URL, verbField))
}

func testExtenderRejectsFreeNode(s *scene) {
	node := s.node("a", fleet.H100, 2)
	var callCount atomic.Int32
	defer s.schedule(startExtender(s, "filterVerb", func(args extenderv1.ExtenderArgs) extenderv1.ExtenderFilterResult {
		if !strings.HasPrefix(args.Pod.Name, s.name("rejected")) {
			return extenderv1.ExtenderFilterResult{NodeNames: args.NodeNames}
		}
		callCount.Add(1)
		return extenderv1.ExtenderFilterResult{NodeNames: &[]string{}, FailedNodes: extenderv1.FailedNodesMap{node: "rejected by the extender"}}
	}))()
	other := s.running("other", 1, fleet.GPUs(1), low)
	rejected := s.pod("rejected", fleet.GPUs(1), high)
	s.Pending(rejected, "rejected by the extender")
	if got := s.Pod(rejected).Status.NominatedNodeName; got != "" || callCount.Load() == 0 {
		s.T.Errorf("after %d calls of the extender, the pod is nominated for node %q", callCount.Load(), got)
	}
	s.running("peer", 1, fleet.GPUs(1), priority("polite"))
	s.Pending(s.pod("rejected-later", fleet.GPUs(1), high), "would not make room")
	s.Pending(s.pod("rejected-member", fleet.GPUs(1), high, s.group("job", 1)), "would not make room")
	s.loses(0, other...)
}

func testExtenderProtectsVictim(s *scene) {
	protectedNode, openNode := s.node("a", fleet.H100, 1), s.node("b", fleet.H100, 1)
	defer s.schedule(startExtender(s, "preemptVerb", func(args extenderv1.ExtenderPreemptionArgs) extenderv1.ExtenderPreemptionResult {
		delete(args.NodeNameToMetaVictims, protectedNode)
		return extenderv1.ExtenderPreemptionResult{NodeNameToMetaVictims: args.NodeNameToMetaVictims}
	}))()
	protected := s.running("protected", 1, fleet.GPUs(1), low, on(protectedNode))
	s.running("open", 1, fleet.GPUs(1), middle, on(openNode))
	s.BoundTo(s.pod("urgent", fleet.GPUs(1), high), openNode)
	s.loses(0, protected...)
}

// createBudget protects the podCount pods whose label guarded has the value, and waits for the budget's status.
func (s *scene) createBudget(value string, podCount int32) {
	s.Create(&policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: world.Namespace, Name: s.prefix},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(podCount)),
			Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{"guarded": value}},
		},
	})
	s.Eventually(func() error {
		budget, err := s.Client.PolicyV1().PodDisruptionBudgets(world.Namespace).Get(s.T.Context(), s.prefix, metav1.GetOptions{})
		if err == nil && budget.Status.ExpectedPods != podCount {
			return fmt.Errorf("the budget's status is %v", budget.Status)
		}
		return err
	})
}

func (s *scene) waitForSignal(signal <-chan struct{}) {
	s.T.Helper()
	s.Eventually(func() error {
		select {
		case <-signal:
			return nil
		default:
			return errors.New("the scheduler has not sent the request")
		}
	})
}
