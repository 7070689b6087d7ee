package inventory

import (
	"math"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/allocator"
)

// maxSurveys bounds the surveys that are remembered node by node.
const maxSurveys = 64

// Prospect is a node that would take a pod, once cleared.
type Prospect struct {
	Node *v1.Node
	Cost Cost
	// Copies is how many such pods it would take.
	Copies int
	// Cleared counts the pods that were imagined gone. Lowest is the priority of the lowest of them, or Nobody.
	Cleared int
	Lowest  Ceiling
}

// Inquiry says what a survey is to find out.
type Inquiry struct {
	Clearance
	// Count asks for Copies, which is otherwise one.
	Count bool
}

type surveyKey struct {
	need needKey
	Inquiry
}

// finding has no Node if the pod would not fit.
type finding struct {
	version uint64
	Prospect
}

// Survey returns the nodes that would take a pod, less those held against it. Repeating it costs one judgement per changed node.
func (inv *Inventory) Survey(need *Need, inquiry Inquiry) (prospects []Prospect) {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	key := surveyKey{need.key, inquiry}
	findings, _ := inv.waiting.surveys.Get(key) // A new survey has none.
	findings = append(findings, make([]finding, len(inv.slots)-len(findings))...)
	inv.waiting.surveys.Add(key, findings)
	s := surveyor{overlay: inv.Overlay(inquiry.Clearance), need: need, count: inquiry.Count, copies: copyCounts{}}
	holds := inv.waiting.holdsAgainst(need.Pod)
	for slot, n := range inv.slots {
		f := &findings[slot]
		if f.version != inv.versions[slot] {
			*f = s.examine(n, inv.versions[slot])
		}
		if f.Node != nil && holds.On(n.name) == nil {
			if prospects == nil {
				prospects = make([]Prospect, 0, len(findings)-slot)
			}
			prospects = append(prospects, f.Prospect)
		}
	}
	return prospects
}

type surveyor struct {
	overlay *Overlay
	need    *Need
	count   bool
	copies  copyCounts
}

func (s *surveyor) examine(n *node, version uint64) finding {
	fit := s.overlay.judge(s.need, n, nil)
	if fit.Devices == allocator.Undecided {
		return finding{}
	} else if !fit.Usable() {
		return finding{version: version}
	}
	p := Prospect{Node: n.api, Cost: fit.Cost, Copies: 1, Lowest: Nobody}
	for t := range n.tenants {
		if s.overlay.cleared.Removes(t.pod) {
			if p.Cleared++; p.Cleared == 1 || p.Lowest.Covers(t.pod) {
				p.Lowest = Below(t.pod)
			}
		}
	}
	if s.count {
		p.Copies = s.copies.count(s.overlay.inv, s.need, s.overlay.roomOf(n, s.need, nil), math.MaxInt, &s.overlay.budget)
	}
	return finding{version, p}
}

// Gains grows with every change that could help a waiting pod.
func (inv *Inventory) Gains() uint64 {
	inv.lockSettled()
	defer inv.mutex.Unlock()
	return inv.waiting.gainCount + inv.classChanges
}
