package inventory

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/claims"
)

// terminationSlack is how long past its grace period a pod is still expected to go.
const terminationSlack = time.Minute

// Resident is a pod that is bound to a node or reserved on it.
type Resident struct {
	Pod  *v1.Pod
	Node string
	// Devices counts what its claims and device plugins give it.
	Devices int
}

// departure is a pod that is terminating, or is gone while its claims still list it.
type departure struct {
	uid types.UID
	// node is empty if it is not known.
	node   string
	claims []claims.Key
}

func tiesToNode(owner metav1.OwnerReference) bool {
	return owner.Kind == "DaemonSet" || owner.Kind == "Node"
}

// NoteDeparture records that a pod is terminating or gone, so that overlays can count on its room.
func (inv *Inventory) NoteDeparture(pod *v1.Pod) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.noteDeparture(pod.UID, pod.Spec.NodeName, claimsUsedBy(pod)...)
}

func (inv *Inventory) noteDeparture(uid types.UID, nodeName string, keys ...claims.Key) {
	room := &inv.waiting
	d := room.departures[uid]
	if d == nil {
		d = &departure{uid: uid}
		room.departures[uid] = d
	}
	for _, key := range keys {
		if !slices.Contains(d.claims, key) {
			d.claims = append(d.claims, key)
		}
	}
	if d.node == "" && nodeName != "" {
		d.node = nodeName
		insert(room.departuresFrom, nodeName, d)
	}
}

// NoteEarlierDepartures finds the pods that went before the inventory was watching, and that claims still list.
func (inv *Inventory) NoteEarlierDepartures(exists func(namespace, name string, uid types.UID) bool) {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	for key, c := range inv.claims {
		if c.charged == nil {
			continue
		}
		for _, user := range c.api.Status.ReservedFor {
			if user.Resource == "pods" && inv.pods[user.UID] == nil && !exists(key.Namespace, user.Name, user.UID) {
				inv.noteDeparture(user.UID, inv.soleNodeOf(c.charged), key)
			}
		}
	}
}

// soleNodeOf is empty if no device of the allocation belongs to one node.
func (inv *Inventory) soleNodeOf(allocation *resourceapi.AllocationResult) string {
	for _, result := range allocation.Devices.Results {
		p := inv.pools[allocator.PoolID{Driver: result.Driver, Name: result.Pool}]
		if p != nil && len(p.attachments.Nodes) == 1 {
			return p.attachments.Nodes[0]
		}
	}
	return ""
}

func (inv *Inventory) forgetFinishedDepartures() {
	for uid, d := range inv.waiting.departures {
		lists := func(key claims.Key) bool {
			api := inv.claim(key)
			return api != nil && slices.ContainsFunc(api.Status.ReservedFor, func(user resourceapi.ResourceClaimConsumerReference) bool { return user.UID == uid })
		}
		if inv.pods[uid] == nil && !slices.ContainsFunc(d.claims, lists) {
			delete(inv.waiting.departures, uid)
			remove(inv.waiting.departuresFrom, d.node, d)
		}
	}
}

// Anticipate takes for gone what is going anyway: terminating pods below a priority, and claims whose users have all left.
func (o *Overlay) Anticipate(leaving Ceiling) *Overlay {
	o.leaving = leaving
	return o
}

// NodesWithDepartures returns the nodes on which a pod is terminating, or has left its claims behind.
func (inv *Inventory) NodesWithDepartures() sets.Set[string] {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	return sets.KeySet(inv.waiting.departuresFrom)
}

// Residents divides a node's pods into those that could be asked to leave, and those that
// the overlay takes for gone. A pod that has outstayed its grace period is neither.
func (o *Overlay) Residents(nodeName string) (present, gone []Resident) {
	o.inv.mutex.Lock()
	defer o.inv.mutex.Unlock()
	n := o.inv.nodes[nodeName]
	if n == nil {
		return nil, nil
	}
	for t := range o.tenantsFor(n) {
		if o.isGone(t, nil) {
			gone = append(gone, o.inv.resident(t))
		} else if !t.isTerminating() {
			present = append(present, o.inv.resident(t))
		}
	}
	return present, gone
}

// Residents returns those of the pods that have a node and are not terminating.
func (inv *Inventory) Residents(uids []types.UID) []Resident {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	var residents []Resident
	for _, uid := range uids {
		if t := inv.pods[uid]; t != nil && !t.isTerminating() {
			residents = append(residents, inv.resident(t))
		}
	}
	return residents
}

func (inv *Inventory) resident(t *tenant) Resident {
	r := Resident{Pod: t.pod, Node: t.node.name}
	for _, key := range claimsUsedBy(t.pod) {
		if allocation := inv.claims[key].allocation(); allocation != nil {
			r.Devices += len(allocation.Devices.Results)
		}
	}
	for name, amount := range t.requests.Extended {
		if v1helper.IsExtendedResourceName(name) {
			r.Devices += int(amount)
		}
	}
	return r
}

// Occupies tells whether a pod still takes room. Its devices stay held for a moment after it is gone.
func (inv *Inventory) Occupies(pod *v1.Pod) bool {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	keys := append(claims.Keys(pod), inv.extendedClaims[pod.UID].UnsortedList()...)
	return inv.pods[pod.UID] != nil || slices.ContainsFunc(keys, func(key claims.Key) bool {
		api := inv.claim(key)
		return api != nil && api.Status.Allocation != nil && claims.ReservedFor(api, pod)
	})
}
