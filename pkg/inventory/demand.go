package inventory

import (
	"cmp"
	"maps"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/packing"
)

// Bounds on what is learned. Past them, the rarest kinds are forgotten.
const (
	maxRequests = 128
	maxDemands  = 512
	maxSeenPods = 1 << 14
	// maxOneOffs is how many new requests of a single pod one lesson takes up. Each must be tried on every node.
	maxOneOffs = 8
	// maxRecalled is the size of the sample that stands for pods that were placed before the start, or by others.
	maxRecalled = 2000
	// minHalfLife is in pods. A larger fleet has a half-life of as many pods as it has GPUs.
	minHalfLife = 1000
)

// history is the GPU requests that the cluster has seen.
type history struct {
	requests map[needKey]*request
	pods     map[demand]float64
	// seen keeps a pod from counting again at each attempt.
	seen *simplelru.LRU[types.UID, struct{}]
	// unread holds the bound pods that have not been counted, since their claims may come later.
	unread sets.Set[*tenant]
	// counted is the number of pods since the start, and recent that since the model was last learned.
	counted, recent float64
	// novelties counts the requests that the model does not know yet.
	novelties int
	serial    int
}

// request is the GPUs that pods ask for, and the nodes that they accept.
type request struct {
	need *Need
	// serial orders requests by when they were first seen.
	serial int
	// isOneOff holds until a second pod has asked the same, or a lesson has taken it up.
	isOneOff bool
}

type demand struct {
	request *request
	host    packing.Host
}

func newHistory() history {
	seen, _ := simplelru.NewLRU[types.UID, struct{}](maxSeenPods, nil) // Fails only for a size below one.
	return history{requests: map[needKey]*request{}, pods: map[demand]float64{}, seen: seen, unread: sets.New[*tenant]()}
}

// observe counts a pod that is being scheduled, once.
func (inv *Inventory) observe(need *Need) {
	if h := &inv.history; need.WantsDevices() && !h.seen.Contains(need.Pod.UID) {
		h.seen.Add(need.Pod.UID, struct{}{})
		inv.count(need, 1)
	}
}

func (inv *Inventory) count(need *Need, pods float64) {
	h := &inv.history
	general := need.generalised()
	r := h.requests[general.key]
	if r == nil {
		r = &request{need: general, serial: h.serial, isOneOff: true}
		h.requests[general.key], h.serial, h.novelties = r, h.serial+1, h.novelties+1
	} else {
		r.isOneOff = false
	}
	h.pods[demand{r, coarse(need.Resources.host())}] += pods
	h.counted, h.recent = h.counted+pods, h.recent+pods
}

// coarse rounds down by at most a sixteenth. Amounts that a program has worked out would otherwise each be a kind of their own.
func coarse(host packing.Host) packing.Host {
	const keptBits = 5
	for i, amount := range host {
		dropped := max(bits.Len64(uint64(amount))-keptBits, 0)
		host[i] = amount >> dropped << dropped
	}
	return host
}

// generalised keeps of a need what the next pod of its kind would share: not its allocated claims, nor a node that it names.
func (need *Need) generalised() *Need {
	general := *need
	general.Pinned, general.pins, general.images, general.spreads = nil, nil, nil, false
	general.skipsNodeOperations = false
	general.Resources = Resources{Extended: need.Resources.Extended}
	if spec := need.Pod.Spec; namesNode(&spec) {
		spec.NodeSelector, spec.Affinity = nil, nil
		general.Pod = &v1.Pod{ObjectMeta: need.Pod.ObjectMeta, Spec: spec}
		general.required = nodeaffinity.GetRequiredNodeAffinity(general.Pod)
	}
	general.key.rest = general.describe()
	return &general
}

func namesNode(spec *v1.PodSpec) bool {
	if spec.NodeSelector[v1.LabelHostname] != "" {
		return true
	}
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil || spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return false
	}
	isHostname := func(r v1.NodeSelectorRequirement) bool { return r.Key == v1.LabelHostname }
	return slices.ContainsFunc(spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms, func(term v1.NodeSelectorTerm) bool {
		return len(term.MatchFields) > 0 || slices.ContainsFunc(term.MatchExpressions, isHostname)
	})
}

// recall counts the pods that this scheduler did not place, so that a restart forgets little.
func (inv *Inventory) recall() {
	if len(inv.history.unread) == 0 {
		return
	}
	// In order of name, so that the sample covers every workload and a simulation can be repeated.
	unread := slices.SortedFunc(maps.Keys(inv.history.unread), func(a, b *tenant) int { return strings.Compare(a.pod.Name, b.pod.Name) })
	for run := range slices.Chunk(unread, (len(unread)+maxRecalled-1)/maxRecalled) {
		// A pod whose claims or classes are gone has nothing to teach.
		if need, err := inv.needAfresh(run[0].pod); err == nil && need.WantsDevices() {
			inv.count(need, float64(len(run)))
		}
	}
	inv.history.unread = sets.New[*tenant]()
}

// needAfresh is what a bound pod asked for before anything was allocated to it.
func (inv *Inventory) needAfresh(pod *v1.Pod) (*Need, error) {
	if err := CheckPodLimits(pod); err != nil {
		return nil, err
	}
	podClaims, err := claims.Of(pod, inv.claim)
	if err != nil {
		return nil, err
	}
	need := inv.newNeed(pod)
	need.Unallocated = slices.DeleteFunc(podClaims, func(api *resourceapi.ResourceClaim) bool { return claims.Controller(api, inv.class) != "" })
	return need, inv.completeNeed(need)
}

// fade lets the pods seen so far count less, by how many have come since the last call.
func (h *history) fade(gpus int) {
	factor := math.Exp2(-min(h.recent/float64(max(gpus, minHalfLife)), 1))
	for d := range h.pods {
		h.pods[d] *= factor
	}
	h.recent, h.novelties = 0, 0
}

// prune forgets the rarest demands, and returns the rest with their requests, both in an order that does not depend on chance.
func (h *history) prune() ([]packing.Demand, []*request) {
	const negligible = 0.05
	ranked := slices.SortedFunc(maps.Keys(h.pods), func(a, b demand) int {
		return cmp.Or(cmp.Compare(h.pods[b], h.pods[a]), cmp.Compare(b.request.serial, a.request.serial), slices.Compare(a.host[:], b.host[:]))
	})
	var demands []packing.Demand
	var requests []*request
	index, oneOffs := map[*request]int{}, 0
	for _, d := range ranked {
		at, known := index[d.request]
		if d.request.isOneOff {
			d.request.isOneOff, oneOffs = oneOffs >= maxOneOffs, oneOffs+1
		}
		if len(demands) == maxDemands || !known && len(requests) == maxRequests || d.request.isOneOff || h.pods[d] < negligible {
			delete(h.pods, d)
			continue
		}
		if !known {
			at, index[d.request], requests = len(requests), len(requests), append(requests, d.request)
		}
		demands = append(demands, packing.Demand{Request: at, Host: d.host, Pods: h.pods[d]})
	}
	maps.DeleteFunc(h.requests, func(_ needKey, r *request) bool {
		_, kept := index[r]
		return !kept
	})
	return demands, requests
}
