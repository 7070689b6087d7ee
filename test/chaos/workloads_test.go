package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

const (
	// maxWorkloadCount keeps demand near the fleet's size, so that some pods run and some are pending.
	maxWorkloadCount = 9
	// scheduleTimeoutSeconds is shorter than a drain, so that gangs outlast it.
	scheduleTimeoutSeconds = 3
	workloadLabel          = "workload"
)

// workloadGenerators add a workload's objects. Each runs at least once in every seed.
var workloadGenerators = []struct {
	name     string
	generate func(w *workload, random *rand.Rand)
}{
	{"whole", func(w *workload, random *rand.Rand) {
		w.addPods(1+random.IntN(3), fleet.WithTemplate(pickOne(random, "one-gpu", "two-gpus", "four-gpus", "gpu-pair")))
	}},
	{"alpha-constraints", func(w *workload, random *rand.Rand) {
		w.addPods(1+random.IntN(2), fleet.WithTemplate(pickOne(random, "fabric-pair", "derived-pair")))
	}},
	{"stock-claims", func(w *workload, random *rand.Rand) {
		w.addDeployment(2+random.IntN(3), fleet.WithTemplate(pickOne(random, "one-gpu", "share", "mig-1g")), withStockScheduler)
	}},
	{"stock-plugin", func(w *workload, random *rand.Rand) {
		node := world.Selecting(pickOne(random, "plugin-0", "plugin-1"))
		w.addDeployment(2+random.IntN(3), fleet.WithResource(fleet.NVIDIAResource, 1), node, withStockScheduler)
	}},
	{"two-claims", func(w *workload, random *rand.Rand) {
		w.addPods(1+random.IntN(2), fleet.WithTemplate("one-gpu"), fleet.WithTemplate("two-gpus"))
	}},
	{"extended", func(w *workload, random *rand.Rand) {
		w.addPods(2+random.IntN(4), fleet.WithResource(fleet.NVIDIAResource, 1+random.IntN(2)))
	}},
	{"shares", func(w *workload, random *rand.Rand) {
		w.addPods(2+random.IntN(3), fleet.WithTemplate(pickOne(random, "share", "fallback")))
	}},
	{"mig", func(w *workload, random *rand.Rand) {
		w.addPods(2+random.IntN(3), fleet.WithTemplate(pickOne(random, "mig-1g", "mig-3g")))
	}},
	{"shared-claim", func(w *workload, random *rand.Rand) {
		// The claim is never deleted, so an allocation that outlives its pods is found as a leak.
		w.persistentObjects = append(w.persistentObjects, fleet.Claim(w.name, fleet.GPUs(1+random.IntN(2))))
		w.addPods(2+random.IntN(2), fleet.WithClaim(w.name))
	}},
	{"gang-pods", func(w *workload, random *rand.Rand) {
		size := 2 + random.IntN(3)
		w.addPods(size, w.addPodGroup(size, ""), pickGPURequest(random))
	}},
	{"gang-job", func(w *workload, random *rand.Rand) {
		size := 2 + random.IntN(3)
		w.addJob(size, w.addPodGroup(size, pickOne(random, "", rackLabel)), pickGPURequest(random))
	}},
	{"gang-launcher", func(w *workload, random *rand.Rand) {
		workerCount := 2 + random.IntN(2)
		inGang := w.addPodGroup(workerCount+1, "")
		w.addPods(1, inGang, withStockScheduler, fleet.OnNode(launcherNode))
		w.addJob(workerCount, inGang, pickGPURequest(random))
	}},
	{"gang-elastic", func(w *workload, random *rand.Rand) {
		minMember := 2 + random.IntN(2)
		w.addDeployment(minMember+1+random.IntN(2), w.addPodGroup(minMember, ""), pickGPURequest(random))
	}},
	{"gang-spread", func(w *workload, random *rand.Rand) {
		w.addSpreadPolicy(object{"targets": []any{newTarget("a", 1), newTarget("b", 1)}})
		w.addDeployment(3, w.addPodGroup(3, ""), pickGPURequest(random))
	}},
	{"spread", func(w *workload, random *rand.Rand) {
		w.addSpreadPolicy(pickOne(random,
			object{"targets": []any{newTarget("a", 2), newTarget("b", 1)}},
			object{"topologyKey": rackLabel, "dynamicWeight": "AvailableReplicas"},
			object{"topologyKey": rackLabel, "division": "Aggregated"},
		))
		w.addDeployment(3+random.IntN(3), pickGPURequest(random))
	}},
	{"spread-strict", func(w *workload, random *rand.Rand) {
		targets := []any{newTarget("a", 1+random.IntN(2)), newTarget("b", 1)}
		w.addSpreadPolicy(object{"targets": targets, "whenUnsatisfiable": "DoNotSchedule"})
		w.addDeployment(3+random.IntN(3), pickGPURequest(random))
	}},
	{"spread-overriders", func(w *workload, random *rand.Rand) {
		w.namespace = overriderNamespace
		w.addSpreadPolicy(object{"targets": []any{newTarget("b", 1), newOverridingTarget("c")}})
		w.addDeployment(2+random.IntN(3), fleet.WithTemplate("one-gpu"))
	}},
	{"spread-quota", func(w *workload, random *rand.Rand) {
		w.namespace = overriderNamespace
		quota := &v1.ResourceQuota{ObjectMeta: w.newMetadata()}
		quota.Spec.Hard = v1.ResourceList{v1.ResourcePods: resource.Quantity{}}
		w.objects = append(w.objects, quota)
		w.addSpreadPolicy(object{"targets": []any{newTarget("a", 1), newOverridingTarget("c")}})
		w.addDeployment(2+random.IntN(3), fleet.WithTemplate("one-gpu"))
		w.update = func(ctx context.Context, e *environment) error {
			return retryWhileExists(ctx, func() error { return e.Remove(ctx, quota) })
		}
	}},
	{"spread-drained", func(w *workload, random *rand.Rand) {
		w.addSpreadPolicy(object{"targets": []any{newTarget("a", 0), newTarget("b", 1), newTarget("c", 1)}})
		w.addDeployment(2+random.IntN(3), pickGPURequest(random))
	}},
	{"spread-replaced", func(w *workload, random *rand.Rand) {
		w.namespace = overriderNamespace
		policy := w.addSpreadPolicy(object{"targets": []any{newOverridingTarget("absent")}})
		w.addDeployment(1, pickGPURequest(random))
		// It is never scaled: a second pod could have to wait for the retry of a replacement.
		w.replicaCount = 0
		w.update = func(ctx context.Context, e *environment) error {
			edited := policy.DeepCopy()
			edited.Object["spec"].(object)["targets"] = []any{newTarget("a", 1), newOverridingTarget("b")}
			return retryUntilSuccess(ctx, func() error { return e.Apply(ctx, edited) })
		}
	}},
	{"spread-groups", func(w *workload, random *rand.Rand) {
		w.addSpreadPolicy(object{"targets": []any{newTarget("a", 1), newTarget("b", 1)}})
		for index := range 2 {
			w.addPods(2, pickGPURequest(random), func(pod *v1.Pod) {
				pod.Labels[audit.LeaderWorkerSetPrefix+"name"] = w.name
				pod.Labels[audit.LeaderWorkerSetPrefix+"group-key"] = fmt.Sprint(w.name, "-", index)
			})
		}
	}},
}

var withStockScheduler = fleet.WithScheduler(v1.DefaultSchedulerName)

type object = map[string]any

// workload is a set of objects that are created and deleted together. Its name prefixes all of theirs.
type workload struct {
	namespace, name string
	priorityClass   string
	objects         []runtime.Object
	// persistentObjects are created first, and never deleted.
	persistentObjects []runtime.Object
	// replicaCount is set if the workload is a Deployment.
	replicaCount int
	// update, unless nil, changes the workload shortly after its creation.
	update func(context.Context, *environment) error
}

func pickGPURequest(random *rand.Rand) fleet.PodOption {
	return pickOne(random, fleet.WithTemplate("one-gpu"), fleet.WithTemplate("two-gpus"),
		fleet.WithResource(fleet.NVIDIAResource, 1), fleet.WithResource(fleet.NVIDIAResource, 2))
}

func listSubmissions() []action {
	var actions []action
	for _, generator := range workloadGenerators {
		actions = append(actions, action{generator.name, func(e *environment, ctx context.Context, random *rand.Rand) error {
			if err := e.deleteExcessWorkloads(ctx, random, maxWorkloadCount-1); err != nil {
				return err
			}
			w := e.newWorkload(generator.name, pickOne(random, priorityClasses...))
			generator.generate(w, random)
			return e.createWorkload(ctx, w)
		}})
	}
	return actions
}

func (e *environment) newWorkload(kind, priorityClass string) *workload {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.workloadCount++
	name := fmt.Sprintf("w%03d-%s", e.workloadCount, kind)
	return &workload{namespace: world.Namespace, name: name, priorityClass: priorityClass}
}

func (e *environment) createWorkload(ctx context.Context, w *workload) error {
	e.logAction("create %s with priorityClassName %q", w.name, w.priorityClass)
	for _, o := range slices.Concat(w.persistentObjects, w.objects) {
		if err := retryUntilSuccess(ctx, func() error { return e.Apply(ctx, o) }); err != nil {
			return err
		}
	}
	if w.update != nil {
		sleepFor(ctx, time.Second)
		if err := w.update(ctx, e); err != nil {
			return err
		}
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.workloads = append(e.workloads, w)
	return nil
}

// deleteExcessWorkloads deletes random workloads until at most maxCount are left.
func (e *environment) deleteExcessWorkloads(ctx context.Context, random *rand.Rand, maxCount int) error {
	var excess []*workload
	e.mutex.Lock()
	for len(e.workloads) > maxCount {
		index := random.IntN(len(e.workloads))
		excess = append(excess, e.workloads[index])
		e.workloads = slices.Delete(e.workloads, index, index+1)
	}
	e.mutex.Unlock()
	for _, w := range excess {
		e.logAction("delete %s", w.name)
		for _, o := range slices.Backward(w.objects) {
			if err := retryWhileExists(ctx, func() error { return e.Remove(ctx, o) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *workload) newMetadata() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: w.namespace, Name: w.name}
}

func (w *workload) newPodTemplate(options ...fleet.PodOption) v1.PodTemplateSpec {
	pod := fleet.Pod(w.name)
	pod.Labels, pod.Spec.PriorityClassName = map[string]string{workloadLabel: w.name}, w.priorityClass
	for _, option := range options {
		option(pod)
	}
	return v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec}
}

func (w *workload) addPods(count int, options ...fleet.PodOption) {
	for range count {
		template := w.newPodTemplate(options...)
		template.Namespace, template.Name = w.namespace, fmt.Sprintf("%s-%d", w.name, len(w.objects))
		w.objects = append(w.objects, &v1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec})
	}
}

func (w *workload) addDeployment(replicaCount int, options ...fleet.PodOption) {
	w.replicaCount = replicaCount
	w.objects = append(w.objects, &appsv1.Deployment{ObjectMeta: w.newMetadata(), Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(replicaCount)),
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{workloadLabel: w.name}},
		Template: w.newPodTemplate(options...),
	}})
}

func (w *workload) addJob(parallelism int, options ...fleet.PodOption) {
	template := w.newPodTemplate(options...)
	template.Spec.RestartPolicy = v1.RestartPolicyNever
	w.objects = append(w.objects, &batchv1.Job{ObjectMeta: w.newMetadata(), Spec: batchv1.JobSpec{
		Parallelism:  new(int32(parallelism)),
		Completions:  new(int32(parallelism)),
		BackoffLimit: new(int32(1000)),
		Template:     template,
	}})
}

// addPodGroup returns the option that makes a pod a member. requiredTopology may be empty.
func (w *workload) addPodGroup(minMember int, requiredTopology string) fleet.PodOption {
	group := w.addCustomObject("scheduling.x-k8s.io/v1alpha1", "PodGroup",
		object{"minMember": int64(minMember), "scheduleTimeoutSeconds": int64(scheduleTimeoutSeconds)})
	if requiredTopology != "" {
		group.SetAnnotations(map[string]string{"gpusched.io/required-topology": requiredTopology})
	}
	return func(pod *v1.Pod) { pod.Labels[audit.PodGroupLabel] = w.name }
}

func (w *workload) addSpreadPolicy(spec object) *unstructured.Unstructured {
	spec["selector"] = object{"matchLabels": object{workloadLabel: w.name}}
	return w.addCustomObject("gpusched.io/v1alpha1", "SpreadPolicy", spec)
}

func newTarget(rack string, weight int) object {
	return object{"name": rack, "weight": int64(weight), "nodeSelector": object{"matchLabels": object{rackLabel: rack}}}
}

func newOverridingTarget(rack string) object {
	target := newTarget(rack, 1)
	target["overriders"] = object{"imageOverrider": []any{object{"component": "Tag", "operator": "add", "value": "-" + rack}}}
	return target
}

func (w *workload) addCustomObject(apiVersion, kind string, spec object) *unstructured.Unstructured {
	custom := &unstructured.Unstructured{Object: object{"apiVersion": apiVersion, "kind": kind, "spec": spec}}
	custom.SetNamespace(w.namespace)
	custom.SetName(w.name)
	w.objects = append(w.objects, custom)
	return custom
}

// getWorkloadID returns the part of an object's name that identifies its workload, such as "w012".
func getWorkloadID(name string) string {
	id, _, _ := strings.Cut(name, "-")
	return id
}
