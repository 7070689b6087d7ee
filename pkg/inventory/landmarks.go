package inventory

import (
	"maps"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/allocator"
)

// landmarks pairs network-attached pools with the nodes that they might reach. With a pool
// for each rack, matching every pool against every node would take time quadratic in the fleet.
type landmarks struct {
	// keys are the labels that any pool has gone by. Only those are indexed.
	keys  sets.Set[string]
	nodes map[allocator.Landmark]sets.Set[*node]
	pools map[allocator.Landmark]sets.Set[*pool]
}

func newLandmarks() landmarks {
	return landmarks{sets.New[string](), map[allocator.Landmark]sets.Set[*node]{}, map[allocator.Landmark]sets.Set[*pool]{}}
}

// of takes a node that may be nil.
func (l *landmarks) of(api *v1.Node) []allocator.Landmark {
	if api == nil {
		return nil
	}
	marks := []allocator.Landmark{allocator.Anywhere}
	for key := range l.keys {
		if value, found := api.Labels[key]; found {
			marks = append(marks, allocator.Landmark{Key: key, Value: value})
		}
	}
	return marks
}

// moveNode follows a change of the node's labels, and returns the pools that might reach it now.
func (l *landmarks) moveNode(n *node, old *v1.Node) (near []*pool) {
	for _, mark := range l.of(old) {
		remove(l.nodes, mark, n)
	}
	for _, mark := range l.of(n.api) {
		insert(l.nodes, mark, n)
		near = append(near, l.pools[mark].UnsortedList()...)
	}
	return near
}

// movePool follows a change of the pool's attachments, and returns the nodes that it might reach now.
func (l *landmarks) movePool(p *pool, old *allocator.Attachments) (near []*node) {
	for _, mark := range old.Landmarks {
		remove(l.pools, mark, p)
	}
	for _, mark := range p.attachments.Landmarks {
		if mark != allocator.Anywhere && !l.keys.Has(mark.Key) {
			l.index(mark.Key)
		}
		insert(l.pools, mark, p)
		near = append(near, l.nodes[mark].UnsortedList()...)
	}
	return near
}

func (l *landmarks) index(key string) {
	l.keys.Insert(key)
	for n := range l.nodes[allocator.Anywhere] {
		if value, found := n.api.Labels[key]; found {
			insert(l.nodes, allocator.Landmark{Key: key, Value: value}, n)
		}
	}
}

func (l *landmarks) allPools() sets.Set[*pool] {
	all := sets.New[*pool]()
	for _, pools := range l.pools {
		maps.Copy(all, pools)
	}
	return all
}
