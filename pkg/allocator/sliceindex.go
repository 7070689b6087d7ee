package allocator

import (
	"iter"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
)

// sliceIndex finds a node's pools without looking at the rest of the fleet. It is built for every pod, so it parses and compiles nothing.
type sliceIndex struct {
	// named leads to the slices of each pool and of each node. Most pools have their node's name, and one entry serves for both.
	named   map[string]int32
	entries []namedSlice
	// labelled holds the selectors that need a label to have some value, and elsewhere all other attachments.
	labelled  map[Landmark][]selectedPool
	elsewhere []selectedPool
}

// namedSlice is a link of a list, which spares an allocation for each name.
type namedSlice struct {
	slice *resourceapi.ResourceSlice
	// next counts from one, as the values of named do.
	next int32
	// attached is false if the name is only that of the slice's pool.
	attached bool
}

type selectedPool struct {
	id PoolID
	// selector is nil for all nodes.
	selector *v1.NodeSelector
}

func newSliceIndex(all []*resourceapi.ResourceSlice) sliceIndex {
	pools := len(all)
	if pools > 0 {
		// A guess, which spares the map most of its growing.
		pools /= int(max(all[0].Spec.Pool.ResourceSliceCount, 1))
	}
	x := sliceIndex{named: make(map[string]int32, pools), entries: make([]namedSlice, 0, len(all))}
	for _, slice := range all {
		last := attachmentOf(slice, nil)
		if x.attach(slice, last); last.node != slice.Spec.Pool.Name {
			x.name(slice.Spec.Pool.Name, slice, false)
		}
		if !ptr.Deref(slice.Spec.PerDeviceNodeSelection, false) {
			continue
		}
		for i := range slice.Spec.Devices {
			if to := attachmentOf(slice, &slice.Spec.Devices[i]); to != last {
				x.attach(slice, to)
				last = to
			}
		}
	}
	return x
}

func (x *sliceIndex) name(name string, slice *resourceapi.ResourceSlice, attached bool) {
	x.entries = append(x.entries, namedSlice{slice, x.named[name], attached})
	x.named[name] = int32(len(x.entries))
}

func (x *sliceIndex) attach(slice *resourceapi.ResourceSlice, to attachment) {
	if to.node != "" {
		x.name(to.node, slice, true)
		return
	}
	selected := selectedPool{PoolOf(slice), to.selector}
	if to.selector == nil {
		if to.all {
			x.elsewhere = append(x.elsewhere, selected)
		}
		return
	}
	for mark := range landmarksOf(to.selector) {
		if mark == Anywhere {
			x.elsewhere = append(x.elsewhere, selected)
			continue
		}
		if x.labelled == nil {
			x.labelled = map[Landmark][]selectedPool{}
		}
		x.labelled[mark] = append(x.labelled[mark], selected)
	}
}

func (x *sliceIndex) under(name string) iter.Seq[namedSlice] {
	return func(yield func(namedSlice) bool) {
		for at := x.named[name]; at > 0; at = x.entries[at-1].next {
			if !yield(x.entries[at-1]) {
				return
			}
		}
	}
}

// slicesOf lists all generations of a pool.
func (x *sliceIndex) slicesOf(id PoolID) (found []*resourceapi.ResourceSlice) {
	for entry := range x.under(id.Name) {
		// The entries of one slice are next to each other.
		if PoolOf(entry.slice) == id && (len(found) == 0 || found[len(found)-1] != entry.slice) {
			found = append(found, entry.slice)
		}
	}
	return found
}

// poolsAt lists in order the pools of which some generation reaches a node.
func (x *sliceIndex) poolsAt(node *v1.Node) (found []PoolID) {
	for entry := range x.under(node.Name) {
		if entry.attached {
			found = append(found, PoolOf(entry.slice))
		}
	}
	found = appendSelecting(found, x.elsewhere, node)
	if x.labelled != nil {
		for key, value := range node.Labels {
			found = appendSelecting(found, x.labelled[Landmark{key, value}], node)
		}
	}
	slices.SortFunc(found, PoolID.Compare)
	return slices.Compact(found)
}

func appendSelecting(found []PoolID, candidates []selectedPool, node *v1.Node) []PoolID {
	for _, c := range candidates {
		matches := c.selector == nil || len(found) > 0 && found[len(found)-1] == c.id
		if !matches {
			matches, _ = nodeaffinity.NewLazyErrorNodeSelector(c.selector).Match(node) // A selector that does not parse matches nothing.
		}
		if matches {
			found = append(found, c.id)
		}
	}
	return found
}
