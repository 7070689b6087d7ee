package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/spread"
)

const (
	static = `targets: [{name: a, weight: 3, nodeSelector: {matchLabels: {pool: a}}},
  {name: b, weight: 2, nodeSelector: {matchLabels: {pool: b}}}, {name: c, nodeSelector: {matchLabels: {pool: c}}}]`
	dynamic = "topologyKey: pool, dynamicWeight: AvailableReplicas"
	strict  = ", whenUnsatisfiable: DoNotSchedule"
)

// world drives a ledger from plain objects, as a scheduler and a ReplicaSet would.
type world struct {
	*Ledger
	t      testing.TB
	needs  fleet.Part
	pods   []*v1.Pod
	claims map[*v1.Pod]*resourceapi.ResourceClaim
	serial int
}

// newWorld has pools a, b, c and so on, each one node with the given number of GPUs.
func newWorld(t testing.TB, gpus ...int) *world {
	w := &world{Ledger: New(inventory.New(), fleet.SchedulerName), t: t, needs: fleet.GPUs(1), claims: map[*v1.Pod]*resourceapi.ResourceClaim{}}
	for _, class := range fleet.Classes() {
		w.inventory.SetClass(class)
	}
	for i, count := range gpus {
		pool := string(rune('a' + i))
		w.add(fleet.H100(pool, count), pool)
	}
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) add(machine fleet.Machine, pool string) {
	w.inventory.SetNode(machine.WithLabels(map[string]string{"pool": pool}).Node)
	for _, slice := range machine.Slices {
		w.inventory.SetSlice(slice)
	}
}

func (w *world) policy(name, spec string) *v1alpha1.SpreadPolicy {
	api := &v1alpha1.SpreadPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}}
	w.must(yaml.UnmarshalStrict([]byte("{"+spec+"}"), &api.Spec))
	w.SetPolicy(api)
	return api
}

// pod returns a new pod of a revision of one Deployment.
func (w *world) pod(revision string, options ...fleet.PodOption) *v1.Pod {
	w.serial++
	name := fmt.Sprint("pod-", w.serial)
	pod := fleet.Pod(name, append(options, fleet.WithClaim(name))...)
	pod.Labels = map[string]string{"pod-template-hash": revision}
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "llm-" + revision, UID: types.UID(revision), Controller: new(true)}}
	w.claims[pod] = fleet.Claim(name, w.needs)
	w.inventory.SetClaim(w.claims[pod])
	return pod
}

// place binds a pod to the best node of its first target, if there is one.
func (w *world) place(pod *v1.Pod) *Turn {
	w.t.Helper()
	w.SetPod(pod.DeepCopy())
	need, err := w.inventory.Need(pod)
	w.must(err)
	turn := w.Turn(need)
	var nodes []string
	if turn == nil {
		nodes = w.inventory.Best(need, 1)
	} else if turn.First != spread.NoTarget {
		nodes = w.inventory.BestIn(turn.Targets, turn.First, need, 1)
	}
	if len(nodes) == 0 {
		return turn
	}
	reservation, err := w.inventory.Reserve(need, nodes[0])
	w.must(err)
	for key, value := range w.Reserve(pod.DeepCopy(), nodes[0]) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
	}
	claim := w.claims[pod].DeepCopy()
	claim.Status.Allocation, claim.Status.ReservedFor = reservation.Grants[0].Allocation, []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", UID: pod.UID}}
	w.inventory.SetClaim(claim)
	pod.Spec.NodeName = nodes[0]
	w.inventory.SetPod(pod.DeepCopy())
	w.SetPod(pod.DeepCopy())
	w.pods = append(w.pods, pod)
	return turn
}

// removePod leaves the pod's devices held.
func (w *world) removePod(pod *v1.Pod) {
	w.inventory.RemovePod(pod)
	w.RemovePod(pod)
	w.pods = slices.DeleteFunc(w.pods, func(other *v1.Pod) bool { return other == pod })
}

func (w *world) remove(pod *v1.Pod) {
	w.removePod(pod)
	w.inventory.RemoveClaim(w.claims[pod])
}

// of returns a revision's bound pods, the first to be deleted last.
func (w *world) of(revision string) []*v1.Pod {
	cost := func(pod *v1.Pod) int {
		value, err := strconv.Atoi(cmp.Or(pod.Annotations[v1.PodDeletionCost], "0"))
		w.must(err)
		return value
	}
	pods := slices.DeleteFunc(slices.Clone(w.pods), func(pod *v1.Pod) bool { return pod.Labels["pod-template-hash"] != revision })
	slices.SortStableFunc(pods, func(a, b *v1.Pod) int { return cmp.Compare(cost(b), cost(a)) })
	return pods
}

func (w *world) scale(revision string, replicas int) {
	pods := w.of(revision)
	for _, pod := range pods[min(replicas, len(pods)):] {
		w.remove(pod)
	}
	for range replicas - len(pods) {
		w.place(w.pod(revision))
	}
}

// repair makes the repairs that are due, and counts them.
func (w *world) repair() (writes int) {
	for range 4 {
		w.Tick(time.Now())
		for _, repair := range w.Repairs() {
			pod := w.pods[slices.IndexFunc(w.pods, func(pod *v1.Pod) bool { return pod.UID == repair.Pod.UID })]
			pod.Annotations = maps.Clone(repair.Annotations)
			w.SetPod(pod.DeepCopy())
			writes++
		}
	}
	return writes
}

func (w *world) split(pods []*v1.Pod) string {
	counts := map[string]int{}
	for _, pod := range pods {
		counts[w.inventory.Node(pod.Spec.NodeName).Labels["pool"]]++
	}
	return fmt.Sprintf("%d/%d/%d", counts["a"], counts["b"], counts["c"])
}

func (w *world) expect(when, want string) {
	w.t.Helper()
	if got := w.split(w.pods); got != want {
		w.t.Fatalf("%s: the split is %s, want %s", when, got, want)
	}
}
