package gang

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

const (
	startAnnotation = "gpusched.io/gang-starts-with"
	shortTimeout    = "scheduleTimeoutSeconds: 1"
)

var startedScenes = scenes{
	"drained-node":              testDrainedNode((*scene).group),
	"drained-node-native":       testDrainedNode(native),
	"later-members":             testLaterMembersArePlacedSingly((*scene).group),
	"later-members-native":      testLaterMembersArePlacedSingly(native),
	"replacement-claims":        testReplacementKeepsCapacity(fleet.H100, fleet.GPUs(4), fleet.GPUs(1)),
	"replacement-device-plugin": testReplacementKeepsCapacity(newDevicePluginNode, nil, nil),
	"replacement-never-comes":   testKeptCapacityExpires,
	"replacement-waits":         testReplacementDoesNotPreemptWhileMemberTerminates,
	"scaled-down-and-up":        testScaleBelowMinimum,
	"member-succeeds":           testSucceededMemberFreesCapacity,
	"foreign-launcher":          testForeignLauncher,
	"other-job-succeeded":       testSucceededMemberOfOtherJob,
	"succeeded-pods-collected":  testGarbageCollectedCompletions,
	"restart-attempt":           testRestartedWorkloadStartsWhole,
	"deleted-during-start":      testMemberDeletedDuringStart,
}

var startedRestartScenes = scenes{
	"started-across-restart":    testStartedStateSurvivesRestart,
	"completed-by-second-round": testStartCompletedByLaterRound,
	"starter-deleted":           testStarterDeletedBeforeBinding,
	"later-member-fails":        testLaterMemberFailsAlone,
}

func newDevicePluginNode(name string, gpus int) fleet.Machine {
	return fleet.DevicePlugin(name, fleet.NVIDIAResource, gpus, nil)
}

func withGPUs(count int) fleet.PodOption { return fleet.WithResource(fleet.NVIDIAResource, count) }

// expectNoIncompleteEviction checks that the pods outlive an incomplete start which began later and has a longer timeout.
func (s *scene) expectNoIncompleteEviction(pods ...string) {
	s.T.Helper()
	short := fmt.Sprint("control-", time.Now().UnixNano())
	control := s.pod(short, nil, s.group(short, 2, "scheduleTimeoutSeconds: 2"), fleet.OnNode(s.name("nowhere")), func(pod *v1.Pod) {
		pod.Annotations = map[string]string{startAnnotation: "none"}
	})
	s.waitForEvent(control, "GangIncomplete", "gang default/"+s.name(short))
	s.loses(0, pods...)
}

// waitForEvent waits for an event about the named object with the reason, and a note that has all the fragments.
func (s *scene) waitForEvent(name, reason string, fragments ...string) {
	s.T.Helper()
	s.Eventually(func() error {
		options := metav1.ListOptions{FieldSelector: "involvedObject.name=" + name + ",reason=" + reason}
		events, err := s.Client.CoreV1().Events(world.Namespace).List(s.T.Context(), options)
		s.Must(err)
		for _, event := range events.Items {
			if !slices.ContainsFunc(fragments, func(fragment string) bool { return !strings.Contains(event.Message, fragment) }) {
				return nil
			}
		}
		return fmt.Errorf("%s has the %s events %v, want one with %q", name, reason, events.Items, fragments)
	})
}

func (s *scene) setPhase(pod string, phase v1.PodPhase) {
	s.T.Helper()
	s.Eventually(func() error {
		if current := s.Pod(pod).Status.Phase; current != v1.PodRunning {
			return fmt.Errorf("pod %s has phase %s", pod, current)
		}
		return nil
	})
	patch := fmt.Appendf(nil, `{"status":{"phase":%q}}`, phase)
	_, err := s.Client.CoreV1().Pods(world.Namespace).Patch(s.T.Context(), pod, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	s.Must(err)
}

func (s *scene) deleteGracefully(pod string) {
	s.T.Helper()
	s.Must(s.Client.CoreV1().Pods(world.Namespace).Delete(s.T.Context(), pod, metav1.DeleteOptions{}))
}

// newTemplate returns a pod template whose pods have the label app with the workload's name.
func (s *scene) newTemplate(short string, options ...fleet.PodOption) v1.PodTemplateSpec {
	pod := fleet.Pod("", slices.Concat([]fleet.PodOption{s.within, labelled("app", s.name(short))}, options)...)
	return v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec}
}

func (s *scene) createJob(short string, parallelism, completions int32, options ...fleet.PodOption) {
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Namespace: world.Namespace, Name: s.name(short)},
		Spec: batchv1.JobSpec{
			Parallelism: &parallelism, Completions: &completions, Template: s.newTemplate(short, options...),
		},
	}
	job.Spec.Template.Spec.RestartPolicy = v1.RestartPolicyNever
	s.Create(job)
	s.T.Cleanup(func() { s.Must(s.Remove(s.getCleanupContext(), job)) })
}

// waitForRunningPods waits until a workload has count bound pods that have neither finished nor been deleted.
func (s *scene) waitForRunningPods(short string, count int) (names []string) {
	s.T.Helper()
	s.Eventually(func() error {
		names = nil
		for _, pod := range s.Pods("app=" + s.name(short)) {
			if pod.Status.Phase == v1.PodRunning && pod.DeletionTimestamp == nil {
				names = append(names, pod.Name)
			}
		}
		if len(names) != count {
			return fmt.Errorf("%s has the running pods %v, want %d", short, names, count)
		}
		return nil
	})
	return names
}

func testDrainedNode(group grouper) func(*scene) {
	return func(s *scene) {
		for i := range 4 {
			s.node(fmt.Sprint(i), fleet.H100, 2)
		}
		join := group(s, "job", 4, shortTimeout)
		members := s.running("member", 4, fleet.GPUs(2), join)
		s.Cordon(s.Bound(members[0]))
		s.deleteGracefully(members[0])
		replacement := s.pods("replacement", 1, fleet.GPUs(2), join)
		s.waiting(replacement, "room for 0")
		s.expectNoIncompleteEviction(members[1:]...)
		spare := s.node("spare", fleet.H100, 2)
		s.allOn(replacement, spare)
	}
}

func testLaterMembersArePlacedSingly(group grouper) func(*scene) {
	return func(s *scene) {
		s.node("a", fleet.H100, 4)
		join := group(s, "job", 4)
		s.Delete(s.running("member", 4, fleet.GPUs(1), join)[1:]...)
		s.running("later", 1, fleet.GPUs(1), join)
	}
}

// With nil parts, the pods request the extended resource.
func testReplacementKeepsCapacity(buildNode func(string, int) fleet.Machine, whole, single fleet.Part) func(*scene) {
	return func(s *scene) {
		s.node("a", buildNode, 4)
		s.node("b", buildNode, 4)
		member, small := []fleet.PodOption{s.group("job", 2)}, []fleet.PodOption{}
		if whole == nil {
			member, small = append(member, withGPUs(4)), append(small, withGPUs(1))
		}
		members := s.running("member", 2, whole, member...)
		node, queued := s.Bound(members[0]), s.pods("small", 4, single, small...)
		s.waiting(queued)
		for i, lose := range []func(string){s.deleteGracefully, func(pod string) { s.Delete(pod) }, func(pod string) { s.setPhase(pod, v1.PodFailed) }} {
			lose(members[0])
			s.waitUntilReleased(members[0])
			s.Pending(s.pod(fmt.Sprint("late-", i), single, small...), "kept for a replacement for pod default/"+members[0])
			members[0] = s.pod(fmt.Sprint("replacement-", i), whole, member...)
			s.BoundTo(members[0], node)
		}
		s.waiting(queued)
		// Nothing is kept for a gang that has ended.
		s.Delete(members...)
		s.nodesOf(queued)
	}
}

// waitUntilReleased waits until a pod is finished or gone, and no claim is reserved for it.
func (s *scene) waitUntilReleased(name string) {
	s.T.Helper()
	s.Eventually(func() error {
		isActive := func(pod v1.Pod) bool { return pod.Name == name && pod.Status.Phase == v1.PodRunning }
		claim, err := s.Client.ResourceV1().ResourceClaims(world.Namespace).Get(s.T.Context(), name, metav1.GetOptions{})
		if slices.ContainsFunc(s.Pods(sceneLabel+"="+s.prefix), isActive) || err == nil && claim.Status.Allocation != nil {
			return fmt.Errorf("pod %s still holds its devices", name)
		}
		return nil
	})
}

func testKeptCapacityExpires(s *scene) {
	s.node("a", fleet.H100, 2)
	members := s.running("member", 2, fleet.GPUs(1), s.group("job", 2, shortTimeout))
	queued := s.pods("queued", 1, fleet.GPUs(1))
	s.waiting(queued)
	s.Delete(members[0])
	s.nodesOf(queued)
	s.expectNoIncompleteEviction(members[1])
}

func testReplacementDoesNotPreemptWhileMemberTerminates(s *scene) {
	s.node("a", fleet.H100, 3)
	join := s.group("job", 2)
	members, other := s.running("member", 2, fleet.GPUs(1), high, join), s.running("other", 1, fleet.GPUs(1), low)
	release := s.linger(members[0])
	s.deleteGracefully(members[0])
	replacement := s.pods("replacement", 1, fleet.GPUs(1), high, join)
	s.waiting(replacement, "waiting for member "+members[0]+" to leave")
	release[members[0]]()
	s.nodesOf(replacement)
	s.loses(0, other...)
}

func testScaleBelowMinimum(s *scene) {
	s.node("a", newDevicePluginNode, 5)
	// The capacity that scaling frees must not be kept for as long as this.
	join := s.group("job", 5, "scheduleTimeoutSeconds: 600")
	template := s.newTemplate("worker", join, withGPUs(1))
	deployment := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: world.Namespace, Name: s.name("worker")},
		Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
	}
	s.T.Cleanup(func() { s.Must(s.Remove(s.getCleanupContext(), deployment)) })
	scaleTo := func(replicas int) []string {
		deployment.Spec.Replicas = new(int32(replicas))
		s.Create(deployment)
		return s.waitForRunningPods("worker", replicas)
	}
	head := s.pod("head", nil, join, withGPUs(1))
	scaleTo(4)
	kept := append(scaleTo(1), head)
	s.running("other", 2, nil, withGPUs(1))
	scaleTo(2)
	s.loses(0, kept...)
}

func testSucceededMemberFreesCapacity(s *scene) {
	s.node("a", fleet.H100, 2)
	members := s.running("member", 2, fleet.GPUs(1), s.group("job", 2, "scheduleTimeoutSeconds: 600"))
	queued := s.pods("queued", 1, fleet.GPUs(1))
	s.waiting(queued)
	s.setPhase(members[0], v1.PodSucceeded)
	s.nodesOf(queued)
}

func testForeignLauncher(s *scene) {
	node, join := s.node("a", fleet.H100, 1), s.group("job", 3, shortTimeout)
	launcher := s.pod("launcher", nil, join, fleet.WithScheduler(v1.DefaultSchedulerName), fleet.OnNode(node))
	workers := s.pods("worker", 2, fleet.GPUs(1), join)
	s.waiting(workers, "needs 2 pod(s) placed together, and there is room for 1")
	s.expectNoIncompleteEviction(launcher)
	s.node("b", fleet.H100, 1)
	s.nodesOf(workers)
	s.waitForStartAnnotation(launcher, string(s.Pod(launcher).UID))
}

func (s *scene) waitForStartAnnotation(pod, expected string) {
	s.T.Helper()
	s.Eventually(func() error {
		if got := s.Pod(pod).Annotations[startAnnotation]; got != expected {
			return fmt.Errorf("pod %s has %s=%q, want %q", pod, startAnnotation, got, expected)
		}
		return nil
	})
}

func testSucceededMemberOfOtherJob(s *scene) {
	s.node("a", newDevicePluginNode, 2)
	join := s.group("job", 2)
	s.createJob("second", 1, 1, join, withGPUs(1))
	s.createJob("first", 1, 1, join, withGPUs(1))
	s.setPhase(s.waitForRunningPods("first", 1)[0], v1.PodSucceeded)
	s.setPhase(s.waitForRunningPods("second", 1)[0], v1.PodFailed)
	s.waitForRunningPods("second", 1)
}

func testGarbageCollectedCompletions(s *scene) {
	node := s.node("a", newDevicePluginNode, 2)
	s.createJob("job", 2, 3, s.group("job", 2), withGPUs(1))
	first := s.waitForRunningPods("job", 2)
	s.Cordon(node)
	for _, pod := range first {
		s.setPhase(pod, v1.PodSucceeded)
	}
	s.Eventually(func() error {
		job, err := s.Client.BatchV1().Jobs(world.Namespace).Get(s.T.Context(), s.name("job"), metav1.GetOptions{})
		if err == nil && job.Status.Succeeded != 2 {
			return fmt.Errorf("the Job has %d completions, want 2", job.Status.Succeeded)
		}
		return err
	})
	s.Delete(first...)
	// A change of the PodGroup has the completions counted again.
	s.group("job", 2, "scheduleTimeoutSeconds: 61")
	s.node("b", newDevicePluginNode, 1)
	s.waitForRunningPods("job", 1)
}

func testRestartedWorkloadStartsWhole(s *scene) {
	s.node("a", fleet.H100, 3)
	join, jobSet := s.group("job", 2, shortTimeout), labelled("jobset.sigs.k8s.io/jobset-name", s.prefix)
	const attempt = "jobset.sigs.k8s.io/restart-attempt"
	old := s.running("old", 2, fleet.GPUs(1), join, jobSet, labelled(attempt, "0"))
	restarted := s.pods("new", 2, fleet.GPUs(1), join, jobSet, labelled(attempt, "1"))
	s.waiting(restarted, "needs 2 pod(s) placed together, and there is room for 1")
	s.expectNoIncompleteEviction(old...)
	s.Delete(old...)
	s.nodesOf(restarted)
}

// The scheduler crashed in about half of such gangs.
func testMemberDeletedDuringStart(s *scene) {
	s.node("a", fleet.H100, 8)
	for i := range 12 {
		short := fmt.Sprint("job-", i)
		join := s.group(short, 4)
		members := s.pods(short, 4, fleet.GPUs(1), join)
		time.Sleep(time.Duration(2*i) * time.Millisecond)
		s.Delete(members[i%4])
		members[i%4] = s.pod(short+"-replacement", fleet.GPUs(1), join)
		s.nodesOf(members)
		s.Delete(members...)
	}
}

func testStartedStateSurvivesRestart(s *scene) {
	node := s.node("a", fleet.H100, 3)
	stop, join := s.schedule(), s.group("job", 3, shortTimeout)
	members := s.running("member", 3, fleet.GPUs(1), join)
	stop()
	// No scheduler sees that these pods succeed and are garbage-collected.
	s.setPhase(members[1], v1.PodSucceeded)
	s.setPhase(members[2], v1.PodSucceeded)
	s.Delete(members[1:]...)
	s.Cordon(node)
	later := s.pods("later", 1, fleet.GPUs(1), join)
	defer s.schedule()()
	s.waiting(later, "has started and has 1 pending member(s)")
	s.expectNoIncompleteEviction(members[0])
	s.allOn(later, s.node("b", fleet.H100, 1))
}

func testStartCompletedByLaterRound(s *scene) {
	s.node("a", fleet.H100, 2)
	proxy := s.Proxy(s.SchedulerKubeconfig())
	stop, join := s.schedule(proxy.Flag), s.group("job", 2)
	waitForRefusals := s.refuse(proxy, "/pods/"+s.name("member-1")+"/binding")
	members := s.pods("member", 2, fleet.GPUs(1), join)
	waitForRefusals(1)
	substitute := s.running("substitute", 1, fleet.GPUs(1), join)
	stop()
	// The pod that was first meant to start the gang is still pending, and the one that did is lost.
	s.Cordon(s.name("a"))
	s.Delete(substitute...)
	s.group("job", 2, shortTimeout)
	defer s.schedule()()
	s.expectNoIncompleteEviction(members[0])
}

func testStarterDeletedBeforeBinding(s *scene) {
	s.node("a", fleet.H100, 2)
	proxy := s.Proxy(s.SchedulerKubeconfig())
	stop := s.schedule(proxy.Flag)
	waitForRefusals := s.refuse(proxy, "/pods/"+s.name("member-1")+"/binding")
	members := s.pods("member", 2, fleet.GPUs(1), s.group("job", 2))
	waitForRefusals(1)
	s.Delete(members[1])
	s.waitForStartAnnotation(members[0], "none")
	stop()
	s.group("job", 2, shortTimeout)
	release := s.linger(members[0])
	defer release[members[0]]()
	scheduler := s.Schedule()
	defer func() { s.Must(scheduler.Kill()) }()
	s.expectEviction(members[0], "GangIncomplete", "GangIncomplete", "gang default/"+s.name("job"))
	if got := s.Metric(scheduler, "gpusched_evictions_total", "reason", "GangIncomplete"); got != 1 {
		s.T.Errorf("gpusched_evictions_total is %v for GangIncomplete, want 1", got)
	}
}

func testLaterMemberFailsAlone(s *scene) {
	s.node("a", fleet.H100, 4)
	proxy := s.Proxy(s.SchedulerKubeconfig())
	defer s.schedule(proxy.Flag)()
	join := s.group("job", 2, shortTimeout)
	members := s.running("member", 2, fleet.GPUs(1), join)
	// This member never fits, and must not keep the one that has failed from being planned again.
	s.Pending(s.pod("oversized", fleet.GPUs(5), join))
	isStalled, resume := make(chan struct{}), make(chan struct{})
	announce := sync.OnceFunc(func() { close(isStalled) })
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if !strings.HasSuffix(r.URL.Path, "/resourceclaims/"+s.name("slow")+"/status") {
			forward.ServeHTTP(w, r)
			return
		}
		announce()
		<-resume
		http.Error(w, "refused by the test", http.StatusForbidden)
	})
	slow := s.pod("slow", fleet.GPUs(1), join)
	s.waitForSignal(isStalled)
	members = append(members, s.running("quick", 1, fleet.GPUs(1), join)...)
	close(resume)
	s.waitForEvent(slow, "FailedScheduling", "could not add a member")
	s.expectNoIncompleteEviction(members...)
	proxy.Intercept(nil)
	s.Bound(slow)
}
