package allocator

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
)

// level is one way in which drivers group devices that are close to each other.
type level struct {
	// attributes are other names for the same thing.
	attributes []resourceapi.QualifiedName
	// span is the cost of each further group that one pool's devices reach into.
	// apart is the cost of a device, such as a NIC, with none from another pool in its group.
	span, apart float32
}

// A fabric partition decides whether NVLink can be used at all. Next, a NIC should be beside its GPU.
var levels = [...]level{
	{attributes: []resourceapi.QualifiedName{"partition8"}, span: 32},
	{attributes: []resourceapi.QualifiedName{"partition4"}, span: 32},
	{attributes: []resourceapi.QualifiedName{"partition2"}, span: 32},
	{attributes: []resourceapi.QualifiedName{"resource.kubernetes.io/numaNode", "numaNode"}, span: 2, apart: 8},
	{attributes: []resourceapi.QualifiedName{"resource.kubernetes.io/pcieRoot"}, span: 1, apart: 8},
}

// topology is where a pool's devices sit. It is built when first read.
type topology struct {
	// places has a row for each chip, with the zero digest where it has no group.
	places [][len(levels)]digest
	// pattern says which devices share a group. exact also covers the groups' names, which matter only between pools.
	pattern, exact digest
}

func (p *Pool) topology() *topology {
	if p.places != nil {
		return p.places
	}
	t := &topology{places: make([][len(levels)]digest, len(p.chips))}
	numbers := map[digest]int32{{}: 0}
	// The partitions of a chip are all in one place.
	for chip, members := range p.chips {
		var row [len(levels)]int32
		for l := range levels {
			if attribute, isScalar := scalar(p.Attribute(int(members[0]), levels[l].attributes...)); isScalar {
				t.places[chip][l] = attributeValue(attribute).and(digest{uint64(l)})
				row[l] = number(numbers, t.places[chip][l])
			}
		}
		t.pattern, t.exact = t.pattern.then(digestOf(row)), t.exact.then(digestOf(t.places[chip]))
	}
	p.places = t
	return t
}

func digestTopology(parts []part) (sum digest) {
	if len(parts) == 1 {
		return parts[0].Usage.Pool.topology().pattern
	}
	for _, part := range parts {
		sum = sum.then(part.Usage.Pool.topology().exact)
	}
	return sum
}

// numberPlaces numbers the groups of all levels together, from 1. Place 0 is nowhere.
func (p *problem) numberPlaces() {
	numbers := map[digest]int32{{}: 0}
	for i := range p.slots {
		slot := &p.slots[i]
		for l, place := range slot.pool.topology().places[slot.chip] {
			slot.places[l] = number(numbers, place)
		}
	}
	p.placeCount = len(numbers)
}

// misalignment is how far apart the picks are.
func (s *solver) misalignment(picks []pick) (cost float32) {
	for i, p := range picks {
		for l := range levels {
			near := s.neighboursOf(p.slot, l, picks[:i])
			if near.own == 0 && near.ownElsewhere > 0 {
				cost += levels[l].span
			}
			if near = s.neighboursOf(p.slot, l, picks); near.others == 0 && near.othersElsewhere > 0 {
				cost += levels[l].apart
			}
		}
	}
	return cost
}

// neighbourhood counts picks from a device's own pool and from others, inside and outside its group.
type neighbourhood struct{ own, ownElsewhere, others, othersElsewhere int }

func (s *solver) neighboursOf(i int32, level int, picks []pick) (near neighbourhood) {
	slot := &s.slots[i]
	if slot.places[level] == 0 {
		return near
	}
	for _, p := range picks {
		switch other := &s.slots[p.slot]; {
		case other.places[level] == 0:
		case other.part == slot.part && other.places[level] == slot.places[level]:
			near.own++
		case other.part == slot.part:
			near.ownElsewhere++
		case other.places[level] == slot.places[level]:
			near.others++
		default:
			near.othersElsewhere++
		}
	}
	return near
}

// group counts the devices in one place that a task could use, and those of them that it can still have.
type group struct{ all, free int }

func (s *solver) countGroups(t *task) {
	s.places = reset(s.places, s.placeCount)
	for _, i := range t.option.candidates {
		free := s.canTake(t.option, i)
		for _, place := range s.slots[i].places {
			if s.places[place].all++; free {
				s.places[place].free++
			}
		}
	}
}

// placement rates the next pick of a task by where it is. Lower is better, and an earlier entry outweighs the later ones.
type placement [3]float32

const (
	// distance foresees misalignment.
	distance = iota
	// brokenGroups counts whole groups that would be left part used, and slack the devices left over in its groups.
	brokenGroups
	slack
)

// placementOf needs countGroups.
func (s *solver) placementOf(t *task, i int32) (p placement) {
	for l, place := range s.slots[i].places {
		if place == 0 {
			continue
		}
		near, g := s.neighboursOf(i, l, s.picks), s.places[place]
		if near.others+near.othersElsewhere > 0 && near.others <= near.own {
			// A partner that is spoken for is better than none.
			p[distance] += levels[l].apart / float32(1+min(near.others, 1))
		}
		if near.own > 0 {
			continue
		}
		p[distance] += levels[l].span * (1 + float32(max(t.missing-g.free, 0))/float32(2*t.missing))
		if p[slack] += float32(max(g.free-t.missing, 0)); g.free == g.all && g.free > t.missing {
			p[brokenGroups]++
		}
	}
	return p
}

func (p placement) less(other placement) bool { return slices.Compare(p[:], other[:]) < 0 }
