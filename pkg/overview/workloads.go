package overview

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/gputype"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/snapshot"
)

// Workloads is the listing of the workloads that hold GPUs or ask for them.
type Workloads struct {
	Workloads []Workload `json:"workloads"`
}

// Workload is the topmost known controller of some pods, or a pod without one.
type Workload struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	// Replicas is how many pods it wants. Placed pods have a node, and pending ones have none.
	Replicas int `json:"replicas"`
	Placed   int `json:"placed"`
	Pending  int `json:"pending"`
	// DevicesPerPod counts whole GPUs, partitions and shares alike.
	DevicesPerPod int `json:"devicesPerPod"`
	// GPUs is what the pods hold, in physical GPUs. Types divides it up.
	GPUs  float64            `json:"gpus"`
	Types map[string]float64 `json:"types"`
	Nodes []string           `json:"nodes"`
}

var podFields = []string{"spec.nodeName", "spec.schedulerName", "status.phase"}

// Workloads lists by namespace and name. Labels select among a workload's own and its pods'.
// Types and the fields of pods select pods, and then only those are counted.
func (c *Cluster) Workloads(filter Filter) (Workloads, error) {
	if err := filter.checkFields(append([]string{"metadata.name", "metadata.namespace"}, podFields...)...); err != nil {
		return Workloads{}, err
	}
	c.noteAbsentTypes(filter.Types)
	c.canUseTypes = map[inventory.Kind]bool{}
	families := c.families(filter.Namespace)
	listing := Workloads{Workloads: make([]Workload, 0, len(families))}
	for _, f := range families {
		if !filter.admits(f.name, f.labels()) {
			continue
		}
		if w, picked := c.workload(f, filter); picked {
			listing.Workloads = append(listing.Workloads, w)
		}
	}
	slices.SortFunc(listing.Workloads, func(a, b Workload) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name), strings.Compare(a.Kind, b.Kind))
	})
	return listing, nil
}

func (c *Cluster) workload(f *family, filter Filter) (w Workload, picked bool) {
	w = Workload{Namespace: f.namespace, Kind: f.kind, Name: f.name, Replicas: len(f.pods), DevicesPerPod: c.Asked(f.example()), Types: map[string]float64{}, Nodes: []string{}}
	if f.controller.Object != nil {
		w.Replicas = f.controller.Replicas
	}
	if f.kind == "CronJob" {
		// Its status omits the Jobs that were started by hand.
		w.Replicas = max(w.Replicas, len(f.pods))
	}
	picks := func(pod *v1.Pod) bool {
		return filter.Fields == nil || filter.Fields.Empty() || filter.Fields.Matches(fields.Set{
			"metadata.name": f.name, "metadata.namespace": f.namespace,
			podFields[0]: pod.Spec.NodeName, podFields[1]: pod.Spec.SchedulerName, podFields[2]: string(pod.Status.Phase),
		})
	}
	if len(f.pods) == 0 {
		// A Job with nothing to run has usually finished, and those pile up.
		idleJob := f.kind == "Job" && w.Replicas == 0
		return w, w.DevicesPerPod > 0 && !idleJob && picks(f.example()) && c.waitsFor(f.example(), filter.Types)
	}
	counted := sets.New[*resourceapi.ResourceClaim]()
	for _, pod := range f.pods {
		switch {
		case !picks(pod):
		case pod.Spec.NodeName == "":
			if c.Asked(pod) > 0 && c.waitsFor(pod, filter.Types) {
				w.Pending++
			}
		case c.addHoldings(&w, pod, filter.Types, counted) || len(filter.Types) == 0 && c.Asked(pod) > 0:
			w.Placed++
			w.Nodes = append(w.Nodes, pod.Spec.NodeName)
		}
	}
	for _, gpuType := range slices.Sorted(maps.Keys(w.Types)) {
		w.GPUs += w.Types[gpuType]
		w.Types[gpuType] = round(w.Types[gpuType])
	}
	slices.Sort(w.Nodes)
	w.GPUs, w.Nodes = round(w.GPUs), slices.Compact(w.Nodes)
	return w, w.Placed+w.Pending > 0
}

// waitsFor tells whether a pod without GPUs belongs in a listing of some types: it names one, or could use one.
func (c *Cluster) waitsFor(pod *v1.Pod, listed gputype.Wanted) bool {
	named := strings.Split(pod.Annotations[gputype.Annotation], ",")
	if slices.ContainsFunc(named, func(name string) bool { return listed.Rank(gputype.Normalise(name, 0)) >= 0 }) {
		return true
	}
	var podClaims []*resourceapi.ResourceClaim
	for _, entry := range pod.Spec.ResourceClaims {
		podClaims = append(podClaims, &resourceapi.ResourceClaim{Spec: c.getClaimSpec(pod.Namespace, entry)})
	}
	// A template has limits from which no requests have been derived yet.
	defaulted := &v1.Pod{Annotations: pod.Annotations, Spec: *pod.Spec.DeepCopy()}
	snapshot.Default(defaulted)
	need, err := c.inventory.NeedWith(defaulted, podClaims)
	if err != nil {
		return false
	}
	if _, isKnown := c.canUseTypes[need.Kind()]; !isKnown {
		c.canUseTypes[need.Kind()] = c.inventory.CanUseTypes(need, listed)
	}
	return c.canUseTypes[need.Kind()]
}

// addHoldings counts a claim once, however many pods share it. It tells whether the pod holds any of the types.
func (c *Cluster) addHoldings(w *Workload, pod *v1.Pod, wanted gputype.Wanted, counted sets.Set[*resourceapi.ResourceClaim]) (holds bool) {
	add := func(holdings []inventory.Holding, again bool) {
		for _, holding := range holdings {
			if wanted.Rank(holding.Type) < 0 {
				continue
			}
			if holds = true; !again {
				w.Types[holding.Type] += holding.GPUs
			}
		}
	}
	add(c.inventory.HeldThroughPlugins(pod), false)
	for _, claim := range c.Allocated(pod) {
		add(c.inventory.HeldBy(claim.Status.Allocation, pod.Spec.NodeName), counted.Has(claim))
		counted.Insert(claim)
	}
	return holds
}
