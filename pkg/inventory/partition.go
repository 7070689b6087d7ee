package inventory

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// NoGroup stands where the index of a group would, for a node that is in none.
const NoGroup = -1

// Classifier names a node's group, judging by its labels alone.
type Classifier func(*v1.Node) (group string, found bool)

// Partition sorts the nodes into groups, as of one moment. Its methods need no lock, since the groups never change.
type Partition struct {
	// Names lists the groups. A group is known by its index here.
	Names []string

	classify Classifier
	byName   map[string]int
	byNode   map[string]int
	slots    [][]int

	// The rest belongs to the inventory's lock. members and versions are indexed by slot.
	members  []membership
	versions []uint64
	tallies  map[tallyKey]*tally
	// verifiedAt is the inventory's clock when Outdated last returned false.
	verifiedAt uint64
}

type membership struct {
	api   *v1.Node
	group int
}

// Partition sorts the nodes. The given groups come first, and exist even if empty.
func (inv *Inventory) Partition(groups []string, classify Classifier) *Partition {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	p := &Partition{
		classify: classify, byName: map[string]int{}, byNode: map[string]int{},
		members: make([]membership, len(inv.slots)), versions: slices.Clone(inv.versions), tallies: map[tallyKey]*tally{},
	}
	for _, name := range groups {
		p.add(name)
	}
	for slot := range inv.slots {
		m := &p.members[slot]
		if m.api, m.group = inv.apiAt(slot), NoGroup; m.api == nil {
			continue
		}
		if name, found := classify(m.api); found {
			m.group = p.add(name)
			p.byNode[m.api.Name], p.slots[m.group] = m.group, append(p.slots[m.group], slot)
		}
	}
	return p
}

func (p *Partition) add(name string) int {
	if group := p.Named(name); group != NoGroup {
		return group
	}
	p.byName[name] = len(p.Names)
	p.Names, p.slots = append(p.Names, name), append(p.slots, nil)
	return len(p.Names) - 1
}

func (inv *Inventory) apiAt(slot int) *v1.Node {
	if n := inv.slots[slot]; n != nil {
		return n.api
	}
	return nil
}

// Named returns the group of that name, or NoGroup.
func (p *Partition) Named(name string) int { return groupIn(p.byName, name) }

// GroupOf returns the group of a node, or NoGroup.
func (p *Partition) GroupOf(node string) int { return groupIn(p.byNode, node) }

func groupIn(index map[string]int, key string) int {
	if group, found := index[key]; found {
		return group
	}
	return NoGroup
}

// Size counts the nodes of a group.
func (p *Partition) Size(group int) int { return len(p.slots[group]) }

// Outdated tells whether a node has joined or left a group since the partition was made.
func (inv *Inventory) Outdated(p *Partition) bool {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	if p.verifiedAt == inv.clock {
		return false
	}
	for len(p.members) < len(inv.slots) {
		p.members, p.versions = append(p.members, membership{group: NoGroup}), append(p.versions, 0)
	}
	for slot, version := range inv.versions {
		if p.versions[slot] == version {
			continue
		}
		api := inv.apiAt(slot)
		if !p.stillHolds(p.members[slot], api) {
			return true
		}
		p.members[slot].api, p.versions[slot] = api, version
	}
	p.verifiedAt = inv.clock
	return false
}

// IsCordoned tells whether a group has nodes, and each of them is cordoned or not ready.
func (inv *Inventory) IsCordoned(p *Partition, group int) bool {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	isDown := func(t v1.Taint) bool { return t.Key == v1.TaintNodeNotReady || t.Key == v1.TaintNodeUnreachable }
	return p.Size(group) > 0 && !slices.ContainsFunc(p.slots[group], func(slot int) bool {
		api := inv.apiAt(slot)
		return api != nil && !api.Spec.Unschedulable && !slices.ContainsFunc(api.Spec.Taints, isDown)
	})
}

func (p *Partition) stillHolds(m membership, api *v1.Node) bool {
	if api == nil {
		return m.group == NoGroup
	}
	same := m.api != nil && m.api.Name == api.Name
	if same && (m.api == api || maps.Equal(m.api.Labels, api.Labels)) {
		return true
	}
	name, found := p.classify(api)
	if m.group == NoGroup {
		return !found
	}
	return same && found && name == p.Names[m.group]
}

// BestIn is Best within one group.
func (inv *Inventory) BestIn(p *Partition, group int, need *Need, limit int) []string {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	return inv.best(need, slices.Values(p.slots[group]), limit)
}
