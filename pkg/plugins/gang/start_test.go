package gang

import (
	"fmt"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/fleet"
)

var testEpoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// newMember returns a pod of gang "job" whose UID is its name.
func newMember(name string, options ...fleet.PodOption) *v1.Pod {
	pod := fleet.Pod(name, options...)
	if pod.Labels == nil {
		pod.Labels = map[string]string{}
	}
	pod.UID, pod.Labels[Label] = types.UID(name), "job"
	return pod
}

func withStartsWith(uid types.UID) fleet.PodOption {
	return func(pod *v1.Pod) {
		pod.Spec.NodeName, pod.Annotations = "node", map[string]string{StartAnnotation: string(uid)}
	}
}

func withJob(name string, uid types.UID) fleet.PodOption {
	return func(pod *v1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: name, UID: uid, Controller: new(true)}}
	}
}

// withLifetime sets the creation and the last transition of a pod, in seconds after testEpoch.
func withLifetime(created, finished int) fleet.PodOption {
	return func(pod *v1.Pod) {
		pod.CreationTimestamp = metav1.NewTime(testEpoch.Add(time.Duration(created) * time.Second))
		finishedAt := metav1.NewTime(testEpoch.Add(time.Duration(finished) * time.Second))
		pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, LastTransitionTime: finishedAt}}
	}
}

func withDeletionTimestamp(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) }

func TestStartedStateIsComputedFromPods(t *testing.T) {
	bound, foreign := fleet.OnNode("node"), fleet.WithScheduler(v1.DefaultSchedulerName)
	preempted := func(pod *v1.Pod) {
		pod.Status.Conditions = []v1.PodCondition{{
			Type: v1.DisruptionTarget, Status: v1.ConditionTrue, Reason: v1.PodReasonPreemptionByScheduler,
		}}
	}
	for name, tc := range map[string]struct {
		pods []*v1.Pod
		want bool
		// wantUpdates has the annotations to be written, as POD=VALUE.
		wantUpdates []string
	}{
		"none is bound":           {pods: []*v1.Pod{newMember("a")}},
		"earlier release":         {pods: []*v1.Pod{newMember("a", bound)}, want: true},
		"starter is pending":      {pods: []*v1.Pod{newMember("a", withStartsWith("b")), newMember("b")}},
		"starter is bound":        {pods: []*v1.Pod{newMember("a", withStartsWith("b")), newMember("b", withStartsWith("b"))}, want: true},
		"starter is gone":         {pods: []*v1.Pod{newMember("a", withStartsWith("b")), newMember("c")}, want: true},
		"starter is recorded":     {pods: []*v1.Pod{newMember("a", withStartsWith(noStartingPod))}},
		"only member terminates":  {pods: []*v1.Pod{newMember("a", bound, withDeletionTimestamp), newMember("b")}},
		"only member is a victim": {pods: []*v1.Pod{newMember("a", bound, preempted), newMember("b")}},
		"launcher alone":          {pods: []*v1.Pod{newMember("a", bound, foreign), newMember("b")}},
		"launcher with a copy":    {pods: []*v1.Pod{newMember("a", withStartsWith("x"), foreign), newMember("b")}},
		"launcher outlives":       {pods: []*v1.Pod{newMember("a", withStartsWith("a"), foreign), newMember("b")}, want: true},
		"starter terminates unbound": {
			pods:        []*v1.Pod{newMember("a", withStartsWith("b")), newMember("b", withDeletionTimestamp)},
			wantUpdates: []string{"a=none"},
		},
		"launcher completes the minimum": {
			pods: []*v1.Pod{newMember("a", withStartsWith("c")), newMember("b", withStartsWith("c")), newMember("c"), newMember("d", bound, foreign)},
			want: true, wantUpdates: []string{"a=a", "b=b", "d=d"},
		},
		"gang of another scheduler": {
			pods: []*v1.Pod{newMember("a", bound, foreign), newMember("b", bound, foreign), newMember("c", bound, foreign)}, want: true,
		},
		"recreated Job": {pods: []*v1.Pod{
			newMember("a", bound, withJob("job", "old"), withLifetime(0, 0)), newMember("b", withJob("job", "new"), withLifetime(9, 9)),
		}},
		"second Job": {want: true, pods: []*v1.Pod{
			newMember("a", bound, withJob("job", "old"), withLifetime(0, 0)), newMember("b", withJob("other", "new"), withLifetime(9, 9)),
		}},
	} {
		t.Run(name, func(t *testing.T) {
			reversed := slices.Clone(tc.pods)
			slices.Reverse(reversed)
			for _, order := range [][]*v1.Pod{tc.pods, reversed} {
				d, g := newGang(0)
				g.spec.minimum = 3
				for _, pod := range order {
					d.SetPod(pod)
				}
				var updates []string
				for _, update := range d.listAnnotationUpdates(g) {
					updates = append(updates, fmt.Sprintf("%s=%s", update.pod.Name, update.startsWith))
				}
				slices.Sort(updates)
				if g.isStarted != tc.want || !slices.Equal(updates, tc.wantUpdates) {
					t.Errorf("with %s first, got isStarted %v and updates %v, want %v and %v", order[0].Name, g.isStarted, updates, tc.want, tc.wantUpdates)
				}
			}
		})
	}
}

// A relist reports a deleted pod in its last known state. The pod may have been bound since.
func TestStarterRemovedByRelistCountsAsBound(t *testing.T) {
	d, g := newGang(0)
	g.spec.minimum = 2
	starter := newMember("b")
	d.SetPod(newMember("a", withStartsWith("b")))
	d.SetPod(starter)
	d.RemovePod(starter)
	if !g.isStarted {
		t.Error("the gang counts as incomplete, although its starting pod may have been bound")
	}
}

func TestCountSucceededOfRun(t *testing.T) {
	member := newMember("member", withJob("b", "b"), withLifetime(100, 100))
	for name, tc := range map[string]struct {
		succeeded     *v1.Pod
		jobCompletion int
		want          int
	}{
		"same Job":                      {succeeded: newMember("x", withJob("b", "b"), withLifetime(10, 20)), want: 1},
		"garbage-collected completions": {succeeded: newMember("x", withJob("b", "b"), withLifetime(10, 20)), jobCompletion: 3, want: 3},
		"other Job of this run":         {succeeded: newMember("x", withJob("a", "a"), withLifetime(9, 20)), want: 1},
		"all within one second":         {succeeded: newMember("x", withJob("a", "a"), withLifetime(10, 10)), want: 1},
		"other Job of an earlier run":   {succeeded: newMember("x", withJob("a", "a"), withLifetime(0, 10))},
		"earlier Job of the same name":  {succeeded: newMember("x", withJob("b", "old"), withLifetime(0, 20))},
	} {
		controllers := map[types.UID]*controllerState{"b": {createdAt: testEpoch.Add(10 * time.Second), succeededPods: tc.jobCompletion}}
		if got := countSucceededOfRun([]*v1.Pod{tc.succeeded}, []*v1.Pod{member}, controllers); got != tc.want {
			t.Errorf("%s: got %d succeeded members, want %d", name, got, tc.want)
		}
	}
}

func TestCountDesiredPods(t *testing.T) {
	four, six := new(int32(4)), new(int32(6))
	failed := []batchv1.JobCondition{{Type: batchv1.JobFailureTarget, Status: v1.ConditionTrue}}
	for name, tc := range map[string]struct {
		job  batchv1.Job
		want int
	}{
		"running":         {batchv1.Job{Spec: batchv1.JobSpec{Parallelism: four, Completions: six}}, 4},
		"nearly complete": {batchv1.Job{Spec: batchv1.JobSpec{Parallelism: four, Completions: six}, Status: batchv1.JobStatus{Succeeded: 5}}, 1},
		"suspended":       {batchv1.Job{Spec: batchv1.JobSpec{Parallelism: four, Suspend: new(true)}}, 0},
		"failing":         {batchv1.Job{Spec: batchv1.JobSpec{Parallelism: four}, Status: batchv1.JobStatus{Conditions: failed}}, 0},
		"work queue":      {batchv1.Job{Spec: batchv1.JobSpec{Parallelism: four}}, 4},
		"work queue ends": {batchv1.Job{Spec: batchv1.JobSpec{Parallelism: four}, Status: batchv1.JobStatus{Succeeded: 1}}, 0},
	} {
		if got := countDesiredPods(&tc.job); got != tc.want {
			t.Errorf("%s: got %d desired pods, want %d", name, got, tc.want)
		}
	}
}

func TestLostMemberExpires(t *testing.T) {
	for name, tc := range map[string]struct {
		timeout, age time.Duration
		demand       replacementDemand
		want         bool
	}{
		"within the timeout":        {timeout: time.Minute, age: 50 * time.Second},
		"after the timeout":         {timeout: time.Minute, age: 70 * time.Second, want: true},
		"Job in its backoff":        {timeout: time.Second, age: 10 * time.Minute, demand: demandDue},
		"controller never creates":  {timeout: time.Second, age: 12 * time.Minute, demand: demandDue, want: true},
		"scaled down":               {timeout: time.Minute, age: 3 * time.Second, demand: demandNone, want: true},
		"timeout above the maximum": {timeout: time.Hour, age: 11 * time.Minute, want: true},
	} {
		g := &gang{isStarted: true, spec: &spec{timeout: tc.timeout}}
		if got := g.isExpired(&lostMember{removedAt: time.Now().Add(-tc.age), demand: tc.demand}); got != tc.want {
			t.Errorf("%s: got isExpired %v, want %v", name, got, tc.want)
		}
	}
}
