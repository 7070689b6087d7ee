package inventory

import (
	"cmp"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/claims"
)

// maxDistant bounds the claims that are followed in one pool, since each judgement of a node goes through them all.
const maxDistant = 256

// Afar has the overlay also follow the network-attached devices that pods on other nodes would free, by leaving
// or under a clearance. It comes after Anticipate, and takes a pass over all claims if any such device is held.
func (o *Overlay) Afar(c Clearance) *Overlay {
	o.inv.lockSettled()
	defer o.inv.mutex.Unlock()
	o.findDistant(c)
	return o
}

func (o *Overlay) findDistant(c Clearance) {
	o.distant = map[*pool][]claims.Key{}
	roaming := map[*resourceapi.AllocationResult][]*pool{}
	for p := range o.inv.landmarks.allPools() {
		for allocation := range p.held {
			roaming[allocation] = append(roaming[allocation], p)
		}
	}
	if len(roaming) == 0 {
		return
	}
	cleared, ranks := o.inv.Overlay(c).Anticipate(o.leaving), map[claims.Key]Ceiling{}
	for key, held := range o.inv.claims {
		pools := roaming[held.charged]
		if len(pools) == 0 || len(held.api.Status.ReservedFor) == 0 || !cleared.losesAllUsers(held, nil) {
			continue
		}
		ranks[key] = Nobody
		for _, t := range o.inv.usersOf(key) {
			if t.pod.DeletionTimestamp == nil {
				ranks[key] = max(ranks[key], Below(t.pod))
			}
		}
		for _, p := range pools {
			o.distant[p] = append(o.distant[p], key)
		}
	}
	for p, keys := range o.distant {
		slices.SortFunc(keys, func(a, b claims.Key) int {
			return cmp.Or(cmp.Compare(ranks[a], ranks[b]), strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
		})
		o.distant[p] = keys[:min(len(keys), maxDistant)]
	}
}

func (inv *Inventory) usersOf(key claims.Key) (users []*tenant) {
	if api := inv.claim(key); api != nil {
		for _, user := range api.Status.ReservedFor {
			if t := inv.pods[user.UID]; t != nil {
				users = append(users, t)
			}
		}
	}
	return users
}

// tenantsFor returns the pods whose leaving could make room on a node.
func (o *Overlay) tenantsFor(n *node) sets.Set[*tenant] {
	if len(o.distant) == 0 {
		return n.tenants
	}
	all := n.tenants.Clone()
	for _, l := range n.links {
		for _, key := range o.distant[l.pool] {
			all.Insert(o.inv.usersOf(key)...)
		}
	}
	return all
}

// DistantProspects returns, by name, the nodes that would take a pod if both they and the pools that Afar found were cleared.
func (o *Overlay) DistantProspects(need *Need, c Clearance) (prospects []Prospect) {
	o.inv.lockSettled()
	defer o.inv.mutex.Unlock()
	cleared, nodes := o.inv.Overlay(c).Anticipate(o.leaving), sets.New[*node]()
	cleared.vacated = map[*pool]*allocator.Usage{}
	for p, keys := range o.distant {
		cleared.vacated[p] = p.usage.Without(releasedIn(p, need, cleared.appendFreed(nil, keys, nil))...)
		nodes.Insert(p.nodes.UnsortedList()...)
	}
	s := surveyor{overlay: cleared, need: need}
	for n := range nodes {
		if f := s.examine(n, 0); f.Node != nil {
			prospects = append(prospects, f.Prospect)
		}
	}
	slices.SortFunc(prospects, func(a, b Prospect) int { return strings.Compare(a.Node.Name, b.Node.Name) })
	return prospects
}
