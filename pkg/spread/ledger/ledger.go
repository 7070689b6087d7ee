// Package ledger counts where the pods under each SpreadPolicy are, and says where the next one should go.
//
// Like the inventory that it asks about nodes, it does no I/O. Policies, pods and
// claim templates go in through the Set and Remove methods, in any order.
package ledger

import (
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/podcreation"
	"gpusched.io/gpusched/pkg/spread"
)

// Ledger is safe for concurrent use. It takes its own lock before the inventory's.
type Ledger struct {
	// Volumes must be set before a pod with a PersistentVolumeClaim is placed.
	Volumes Volumes
	// Classes must be set before an overrider changes a pod's PriorityClass or RuntimeClass.
	Classes podcreation.Classes

	inventory  *inventory.Inventory
	schedulers sets.Set[string]

	mutex sync.Mutex
	// policies are by namespace, in order of precedence.
	policies map[string][]*policy
	// partitions are shared by the policies with the same GetPartitionKey.
	partitions map[string]*inventory.Partition
	// members and foreignPods are by namespace. They include the pods under no policy, since one may come.
	members     map[string]map[types.UID]*member
	foreignPods map[string]map[types.UID]*v1.Pod
	templates   map[types.NamespacedName]*resourceapi.ResourceClaimTemplate
	controllers map[types.UID]controller
	bookings    sets.Set[*member]
	// creationLatency is the longest recent time from a booking to the arrival of its pod.
	creationLatency latencySample
	// unbound has the listed members without a node that spread.IsReplaceable accepts.
	unbound sets.Set[*member]
	// replacementRounds is keyed by the UID of the pods' controller.
	replacementRounds map[types.UID]replacementRound
	waiting           waitingRoom
}

// New returns an empty ledger for the pods that name one of the schedulers.
func New(inv *inventory.Inventory, schedulers ...string) *Ledger {
	return &Ledger{
		inventory: inv, schedulers: sets.New(schedulers...),
		policies: map[string][]*policy{}, partitions: map[string]*inventory.Partition{},
		members: map[string]map[types.UID]*member{}, foreignPods: map[string]map[types.UID]*v1.Pod{},
		templates: map[types.NamespacedName]*resourceapi.ResourceClaimTemplate{}, controllers: map[types.UID]controller{},
		bookings: sets.New[*member](), unbound: sets.New[*member](), replacementRounds: map[types.UID]replacementRound{},
		waiting: newWaitingRoom(),
	}
}

// SetPolicy adds or updates a policy, and tells whether its spec is new.
func (l *Ledger) SetPolicy(api *v1alpha1.SpreadPolicy) (changed bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	old := l.policyNamed(api.Namespace, api.Name)
	if old != nil && old.UID == api.UID && equality.Semantic.DeepEqual(old.Spec, api.Spec) {
		old.latest = api
		return false
	}
	p := &policy{
		Policy: spread.Compile(api), latest: api, workloads: map[spread.Workload]*workload{}, rivals: map[string]int{},
		departed: sets.New[*member](), rejections: map[spread.Workload]*rejection{},
	}
	p.partitionKey = p.GetPartitionKey()
	for _, pod := range l.foreignPods[api.Namespace] {
		p.countForeignPod(pod, +1)
	}
	l.regroup(p)
	l.replacePolicy(api.Namespace, old, p)
	return true
}

// RemovePolicy forgets a policy.
func (l *Ledger) RemovePolicy(api *v1alpha1.SpreadPolicy) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.replacePolicy(api.Namespace, l.policyNamed(api.Namespace, api.Name), nil)
}

func (l *Ledger) policyNamed(namespace, name string) *policy {
	for _, p := range l.policies[namespace] {
		if p.Name == name {
			return p
		}
	}
	return nil
}

// replacePolicy takes nil for either policy.
func (l *Ledger) replacePolicy(namespace string, old, p *policy) {
	policies := slices.DeleteFunc(l.policies[namespace], func(other *policy) bool { return other == old })
	if p != nil {
		policies = append(policies, p)
		slices.SortFunc(policies, func(a, b *policy) int { return a.Compare(b.Policy) })
	}
	if l.policies[namespace] = policies; len(policies) == 0 {
		delete(l.policies, namespace)
	}
	for _, m := range l.members[namespace] {
		if slices.Contains(m.policies, old) || p != nil && p.Selects(m.pod) {
			l.update(m, func() { m.favoured = "" })
			l.noteProgress(m.pod)
		}
	}
	l.waiting.wakeNamespace(namespace)
}

// governing returns the policy that decides for a pod, or nil.
func (l *Ledger) governing(pod *v1.Pod) *policy {
	for _, p := range l.policies[pod.Namespace] {
		if l.schedulers.Has(pod.Spec.SchedulerName) && p.Selects(pod) {
			return p
		}
	}
	return nil
}

// PolicyOf returns the policy that decides for a pod, or nil.
func (l *Ledger) PolicyOf(pod *v1.Pod) *spread.Policy {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if p := l.governing(pod); p != nil {
		return p.Policy
	}
	return nil
}

// OverridingNamespaces lists, in order, the namespaces that have a policy with overriders.
func (l *Ledger) OverridingNamespaces() []string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	var namespaces []string
	for namespace, policies := range l.policies {
		if slices.ContainsFunc(policies, (*policy).Overrides) {
			namespaces = append(namespaces, namespace)
		}
	}
	slices.Sort(namespaces)
	return namespaces
}

// SetPod adds or updates a pod.
func (l *Ledger) SetPod(pod *v1.Pod) {
	if pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
		l.RemovePod(pod)
		return
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if !l.schedulers.Has(pod.Spec.SchedulerName) {
		l.setForeignPod(pod)
		return
	}
	m := l.memberFor(pod)
	if pod.Spec.NodeName != "" {
		l.waiting.leave(pod.UID)
		if m.pod.Spec.NodeName == "" {
			l.noteProgress(pod)
		}
	}
	l.update(m, func() { m.pod, m.listed = pod, true })
}

// RemovePod forgets a pod.
func (l *Ledger) RemovePod(pod *v1.Pod) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.waiting.leave(pod.UID)
	switch m := l.members[pod.Namespace][pod.UID]; {
	case m == nil:
		l.deleteForeignPod(pod)
	case m.revision != nil && m.policies[0].WeighsRoom() && m.node() != "":
		l.update(m, func() { m.departed = true })
	default:
		l.drop(m)
	}
}

// SetTemplate adds or updates a claim template, which describes the claims of a pod that does not exist yet.
func (l *Ledger) SetTemplate(template *resourceapi.ResourceClaimTemplate) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.templates[types.NamespacedName{Namespace: template.Namespace, Name: template.Name}] = template
}

// RemoveTemplate forgets a claim template.
func (l *Ledger) RemoveTemplate(template *resourceapi.ResourceClaimTemplate) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	delete(l.templates, types.NamespacedName{Namespace: template.Namespace, Name: template.Name})
}

// Reserve counts a pod as being on a node. It returns the annotations that the pod should get as it is bound.
func (l *Ledger) Reserve(pod *v1.Pod, node string) map[string]string {
	if !l.schedulers.Has(pod.Spec.SchedulerName) {
		return nil
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.waiting.leave(pod.UID)
	m := l.memberFor(pod)
	l.update(m, func() { m.reservedOn = node })
	if m.revision == nil || m.replica.Group != "" || hasOwnCost(m.pod) {
		return nil
	}
	m.reservedCost = m.revision.costOf(m.revision.standing(), m.seat)
	return costAnnotations(m.reservedCost)
}

// Unreserve takes back Reserve. With a node to return to, the pod keeps its seat
// in that node's target, and its next turn begins there.
func (l *Ledger) Unreserve(pod *v1.Pod, returnTo string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	switch m := l.members[pod.Namespace][pod.UID]; {
	case m == nil:
	case !m.listed:
		l.drop(m)
	default:
		l.update(m, func() { m.reservedOn, m.favoured = "", returnTo })
	}
}
