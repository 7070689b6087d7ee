package allocator

import (
	"iter"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures/features/draoptionalnodeoperations"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
)

// Site is the pools that one node can reach, as they are used now.
type Site []Link

// Link is one pool of a site.
type Link struct {
	Usage *Usage
	Reach Reach
}

// Reach is the part of a pool that a node can use. The zero value is all of it.
type Reach struct {
	devices []bool
	sum     digest
	// lacksNodeFeature says that the pool has devices that need nodeOperationsFeature, and the node does not declare it.
	lacksNodeFeature bool
}

// nodeOperationsFeature is declared by a kubelet that honours skipNodeOperations.
const nodeOperationsFeature = draoptionalnodeoperations.DRAOptionalNodeOperationsFeatureGate

// CanSkipNodeOperations tells whether a node can use the devices of a slice with skipNodeOperations.
func CanSkipNodeOperations(node *v1.Node) bool {
	return slices.Contains(node.Status.DeclaredFeatures, nodeOperationsFeature)
}

// supports is false for a device that allocationMode All includes, but that the node cannot use.
func (r Reach) supports(d *device) bool { return !r.lacksNodeFeature || !d.skipsNodeOperations }

func (r Reach) withLackingFeature(isLacking bool) Reach {
	if isLacking {
		r.lacksNodeFeature, r.sum = true, r.sum.then(digestOf(nodeOperationsFeature))
	}
	return r
}

// IsWhole tells whether no device was left out.
func (r Reach) IsWhole() bool { return r.devices == nil }

// Has tells whether a device is within reach.
func (r Reach) Has(device int) bool { return r.devices == nil || r.devices[device] }

func reachOf(pool *Pool, reaches func(device int) bool) Reach {
	reach := Reach{devices: make([]bool, len(pool.devices)), sum: digest{1}}
	for i := range reach.devices {
		if reaches(i) {
			reach.devices[i], reach.sum = true, reach.sum.then(digest{uint64(i)})
		}
	}
	return reach
}

// Only returns the link with its reach cut down to the devices that pass a test.
func (l Link) Only(keep func(device int) bool) Link {
	reach := reachOf(l.Usage.Pool, func(i int) bool { return l.Reach.Has(i) && keep(i) })
	return Link{Usage: l.Usage, Reach: reach.withLackingFeature(l.Reach.lacksNodeFeature)}
}

// HideCoveredPartitions leaves out each partition that only such requests match as also match a whole device of link.
func (s *Shape) HideCoveredPartitions(link Link, isPartition []bool, budget *Budget) Link {
	m := s.match(link.Usage.Pool, budget)
	if m == nil {
		return link
	}
	isNeeded, hasCovered := make([]bool, len(isPartition)), false
	for _, screening := range m.screenings {
		var partitions []int
		matchesWhole := false
		for i, d := range screening.devices {
			if d.stage > tooSmall && isPartition[i] {
				partitions = append(partitions, i)
			}
			matchesWhole = matchesWhole || d.stage > tooSmall && !isPartition[i] && link.Reach.Has(i)
		}
		for _, i := range partitions {
			isNeeded[i], hasCovered = isNeeded[i] || !matchesWhole, hasCovered || matchesWhole
		}
	}
	if !hasCovered {
		return link
	}
	return link.Only(func(device int) bool { return !isPartition[device] || isNeeded[device] })
}

// With returns the site with more allocations held.
func (s Site) With(allocations ...*resourceapi.AllocationResult) Site {
	next := slices.Clone(s)
	for i := range next {
		next[i].Usage = next[i].Usage.With(allocations...)
	}
	return next
}

// attachment is where a slice or a device can be used from.
type attachment struct {
	node     string
	selector *v1.NodeSelector
	all      bool
}

func attachmentOf(slice *resourceapi.ResourceSlice, api *resourceapi.Device) attachment {
	if api != nil && ptr.Deref(slice.Spec.PerDeviceNodeSelection, false) {
		return attachment{ptr.Deref(api.NodeName, ""), api.NodeSelector, ptr.Deref(api.AllNodes, false)}
	}
	return attachment{ptr.Deref(slice.Spec.NodeName, ""), slice.Spec.NodeSelector, ptr.Deref(slice.Spec.AllNodes, false)}
}

// Landmark is a label of a node.
type Landmark struct{ Key, Value string }

// Anywhere is the landmark that every node has.
var Anywhere = Landmark{}

// Attachments matches a pool against nodes.
type Attachments struct {
	// Nodes are the nodes that the pool names.
	Nodes []string
	// Any other node that reaches the pool has one of these.
	Landmarks []Landmark

	pool      *Pool
	selectors map[*v1.NodeSelector]*nodeaffinity.LazyErrorNodeSelector
}

// Attachments prepares to find the nodes that can reach the pool.
func (p *Pool) Attachments() *Attachments {
	a := &Attachments{pool: p}
	for _, slice := range p.slices {
		a.add(attachmentOf(slice, nil))
		for i := range slice.Spec.Devices {
			a.add(attachmentOf(slice, &slice.Spec.Devices[i]))
		}
	}
	slices.Sort(a.Nodes)
	a.Nodes = slices.Compact(a.Nodes)
	return a
}

func (a *Attachments) add(to attachment) {
	if to.all {
		a.addLandmark(Anywhere)
	}
	if to.node != "" && (len(a.Nodes) == 0 || a.Nodes[len(a.Nodes)-1] != to.node) {
		a.Nodes = append(a.Nodes, to.node)
	}
	if to.selector != nil && a.selectors[to.selector] == nil {
		if a.selectors == nil {
			a.selectors = map[*v1.NodeSelector]*nodeaffinity.LazyErrorNodeSelector{}
		}
		a.selectors[to.selector] = nodeaffinity.NewLazyErrorNodeSelector(to.selector)
		for mark := range landmarksOf(to.selector) {
			a.addLandmark(mark)
		}
	}
}

// landmarksOf yields landmarks of which every selected node has one.
func landmarksOf(selector *v1.NodeSelector) iter.Seq[Landmark] {
	isIn := func(r v1.NodeSelectorRequirement) bool { return r.Operator == v1.NodeSelectorOpIn }
	return func(yield func(Landmark) bool) {
		for _, term := range selector.NodeSelectorTerms {
			at := slices.IndexFunc(term.MatchExpressions, isIn)
			if at < 0 {
				yield(Anywhere)
				return
			}
			for _, value := range term.MatchExpressions[at].Values {
				if !yield(Landmark{term.MatchExpressions[at].Key, value}) {
					return
				}
			}
		}
	}
}

func (a *Attachments) addLandmark(mark Landmark) {
	if !slices.Contains(a.Landmarks, mark) {
		a.Landmarks = append(a.Landmarks, mark)
	}
}

func (a *Attachments) includes(to attachment, node *v1.Node) bool {
	if selector := a.selectors[to.selector]; selector != nil {
		matches, _ := selector.Match(node) // A selector that does not parse matches nothing.
		return matches
	}
	return to.all || to.node == node.Name
}

// Reach returns the devices that a node can use. It is false if no slice of the pool concerns the node.
func (a *Attachments) Reach(node *v1.Node) (Reach, bool) {
	reached, lacksFeature := 0, false
	for _, slice := range a.pool.slices {
		lacksFeature = lacksFeature || len(slice.Spec.SkipNodeOperations) > 0 && !CanSkipNodeOperations(node)
		if a.includes(attachmentOf(slice, nil), node) {
			reached++
		}
	}
	if reached == len(a.pool.slices) {
		return Reach{}.withLackingFeature(lacksFeature), reached > 0
	}
	var last attachment
	var included bool
	reach := reachOf(a.pool, func(i int) bool {
		d := &a.pool.devices[i]
		if to := attachmentOf(d.slice, d.api); to != last {
			last, included = to, a.includes(to, node)
		}
		return included && !d.withdrawn
	})
	return reach.withLackingFeature(lacksFeature), reached > 0 || slices.Contains(reach.devices, true)
}
