package inventory

import (
	"hash/maphash"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/packing"
)

const maxLayouts = 1024

// layout translates between a node's devices and the scorer's numbers. Nodes with equal hardware share one.
//
// A state has an entry for each scored GPU of the hardware, and then one for each offer.
type layout struct {
	id fingerprint
	// seats is indexed by link and device. It is nil for a link without GPUs.
	seats [][]seat
	// blocked marks the GPUs whose devices are all tainted.
	blocked []bool
	// uniform says that the GPUs are interchangeable.
	uniform bool
}

// seat is a device's place in a state. The size is zero if it has none.
type seat struct {
	gpu  int
	size float32
	// bit stands for the device, and closes for the devices that using it rules out.
	bit, closes uint64
	shareable   bool
	// isDivisible says that the GPU has shares or partitions.
	isDivisible bool
}

// fingerprint stands for content that only scores depend on, so a collision could do no harm.
type fingerprint uint64

var fingerprintSeed = maphash.MakeSeed()

func mix[T comparable](f fingerprint, value T) fingerprint {
	return fingerprint(maphash.Comparable(fingerprintSeed, struct {
		fingerprint
		value T
	}{f, value}))
}

func (inv *Inventory) layoutOf(n *node) *layout {
	h := inv.hardwareOf(n)
	id := fingerprint(len(n.links))
	for _, gpu := range h.scored {
		id = mix(mix(mix(id, gpu.link), gpu.gpuType), n.links[gpu.link].pool.usage.Pool.Layout())
		for _, d := range gpu.devices {
			id = mix(id, uint64(d.index)<<32|uint64(math.Float32bits(d.size)))
		}
	}
	for _, o := range h.offers {
		id = mix(mix(id, o), n.allocatable.Extended[o.resource])
	}
	l, found := inv.scorer.layouts.Get(id)
	if !found {
		l = newLayout(id, n, h)
		inv.scorer.layouts.Add(id, l)
	}
	return l
}

func newLayout(id fingerprint, n *node, h *hardware) *layout {
	l := &layout{id: id, seats: make([][]seat, len(n.links)), blocked: make([]bool, len(h.scored)), uniform: len(h.types) == 1}
	sameSize := func(a, b gpuDevice) bool { return a.size == b.size && a.shareable == b.shareable }
	for g, gpu := range h.scored {
		pool := n.links[gpu.link].pool.usage.Pool
		if l.seats[gpu.link] == nil {
			l.seats[gpu.link] = make([]seat, pool.Len())
		}
		l.blocked[g] = !slices.ContainsFunc(gpu.devices, func(d gpuDevice) bool { return !pool.Blocked(d.index) })
		l.uniform = l.uniform && slices.EqualFunc(gpu.devices, h.scored[0].devices, sameSize)
		for i, d := range gpu.devices {
			s := seat{gpu: g, size: d.size, bit: 1 << i, shareable: d.shareable}
			for j, other := range gpu.devices {
				s.isDivisible = s.isDivisible || other.shareable || other.size < 1
				if i == j && !d.shareable || i != j && pool.Exclusive(d.index, other.index) {
					s.closes |= 1 << j
				}
			}
			l.seats[gpu.link][d.index] = s
		}
	}
	return l
}

// seatOf is nil unless the pick is a GPU or a part of one.
func (l *layout) seatOf(pick allocator.Pick) *seat {
	if seats := l.seats[pick.Link]; seats != nil && seats[pick.Device].size > 0 {
		return &seats[pick.Device]
	}
	return nil
}

func (s *seat) take(pick allocator.Pick) packing.Take {
	return packing.Take{GPU: s.gpu, Amount: amountOf(float64(s.size * pick.Fraction)), Closes: s.closes}
}

// amountOf rounds down, so that three thirds fit in a whole. The allowance covers the error of a float32.
func amountOf(gpus float64) int { return int(gpus*packing.Whole + 1e-3) }

func (o offer) amount(units int64) int {
	return int(min(units, math.MaxInt32/packing.Whole)) * max(amountOf(o.unit), 1)
}

// stateOf appends to gpus. On a node that offers its GPUs in two ways, the way in use leaves none to the other.
func (l *layout) stateOf(h *hardware, n room, gpus []packing.GPU) packing.State {
	state := packing.State{Host: n.allocatable.host().Minus(n.requested.host()), GPUs: gpus}
	for g := range h.scored {
		gpu, usage := &h.scored[g], n.site[h.scored[g].link].Usage
		var entry packing.GPU
		if !l.blocked[g] && !h.pluginInUse(n, usage.Pool.ID.Driver) {
			used, _ := gpu.used(n.site)
			entry.Free = int(math.Round(float64(1-used) * packing.Whole))
			for i, d := range gpu.devices {
				if entry.Free > 0 && usage.Open(d.index) {
					entry.Open |= 1 << i
				}
			}
		}
		if entry.Open == 0 {
			entry.Free = 0
		}
		state.GPUs = append(state.GPUs, entry)
	}
	for _, o := range h.offers {
		entry := packing.GPU{Free: o.amount(n.free(o.resource)), Open: 1}
		switch {
		case h.driverInUse(n, o):
			entry.Free = 0
		case o.alsoDRA && n.requested.Extended[o.resource] == 0:
			state.Twice += entry.Free
		}
		state.GPUs = append(state.GPUs, entry)
	}
	return state
}

// idle is the node with nothing on it.
func (n *node) idle() room {
	site := make(allocator.Site, len(n.links))
	for i, l := range n.links {
		site[i] = allocator.Link{Usage: l.pool.usage.Pool.Usage(), Reach: l.reach}
	}
	return room{node: n, site: site}
}

// appendOffered appends what a pod takes from the node's device plugins.
func (h *hardware) appendOffered(takes []packing.Take, asked map[v1.ResourceName]int64, n *node) []packing.Take {
	for i, o := range h.offers {
		if units := asked[o.resource]; units > 0 && n.allocatable.Extended[o.resource] > 0 {
			takes = append(takes, packing.Take{GPU: len(h.scored) + i, Amount: o.amount(units)})
		}
	}
	return takes
}

// askOf describes a request by the first GPUs that it gets on an idle node. It is nil if it takes none.
func (l *layout) askOf(h *hardware, n *node, need *Need, outline allocator.Outline) *packing.Ask {
	ask := &packing.Ask{Devices: make([]uint64, len(h.scored)+len(h.offers))}
	for _, pick := range outline.Picks(nil) {
		s := l.seatOf(pick)
		if s == nil || s.take(pick).Amount == 0 {
			continue
		}
		if ask.Count++; ask.Count > 1 {
			continue
		}
		if ask.Size = s.take(pick).Amount; s.shareable {
			ask.Form = packing.Share
		}
		for _, rival := range outline.Rivals(nil, pick) {
			if other := l.seatOf(rival); other != nil {
				ask.Devices[other.gpu] |= other.bit
			}
		}
	}
	if takes := h.appendOffered(nil, need.Resources.Extended, n); ask.Count == 0 && len(takes) > 0 {
		ask.Count, ask.Size, ask.Form, ask.Devices[takes[0].GPU] = 1, takes[0].Amount, packing.Counted, 1
	}
	if ask.Count == 0 {
		return nil
	}
	return ask
}
