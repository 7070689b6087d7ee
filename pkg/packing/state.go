// Package packing puts a worth on what a node has free, given the requests that a cluster has seen.
// A placement wastes as much as it lowers that worth. The package works on plain numbers, and does no I/O.
package packing

import (
	"math/bits"
	"slices"
)

// Whole is one physical GPU. All amounts of GPU are in these units.
const Whole = 1000

// Host is amounts of what a pod needs beside its GPUs: CPU, memory and disk.
type Host [3]int64

// Minus returns what is left after a request.
func (h Host) Minus(request Host) Host {
	return Host{h[0] - request[0], h[1] - request[1], h[2] - request[2]}
}

func (h *Host) covers(request *Host) bool {
	return h[0] >= request[0] && h[1] >= request[1] && h[2] >= request[2]
}

// State is what a node has free.
type State struct {
	Host Host
	GPUs []GPU
	// Twice is the amount that GPUs lists twice, since it is offered in two ways.
	Twice int
}

// GPU is what is free of one physical GPU, or of all that one device plugin's resource counts.
type GPU struct {
	Free int
	// Open has a bit for each of the GPU's devices that can still be had.
	Open uint64
}

// Free is the node's free GPU in all.
func (s State) Free() int {
	free := -s.Twice
	for _, gpu := range s.GPUs {
		free += gpu.Free
	}
	return max(free, 0)
}

// Take is a placement's effect on one entry of State.GPUs.
type Take struct {
	GPU, Amount int
	// Closes has a bit for each device that can no longer be had.
	Closes uint64
}

// After returns the state with a pod placed. It reuses the memory of buffer.
func (s State) After(request Host, takes []Take, buffer []GPU) State {
	next := State{Host: s.Host.Minus(request), GPUs: append(buffer[:0], s.GPUs...), Twice: s.Twice}
	for _, take := range takes {
		gpu := &next.GPUs[take.GPU]
		gpu.Free, gpu.Open = max(gpu.Free-take.Amount, 0), gpu.Open&^take.Closes
	}
	return next
}

// Ask is the GPU that one request takes on one kind of node.
type Ask struct {
	// Count is how many devices it needs at once, each of this Size.
	Count, Size int
	// Devices has, for each entry of State.GPUs, a bit for each device that would do.
	Devices []uint64
	Form    Form
}

// Form is how a request draws on a device.
type Form uint8

const (
	// Exclusive requests take a GPU or a partition for themselves.
	Exclusive Form = iota
	// Share requests take part of a device that others can use too.
	Share
	// Counted requests take from a device plugin's count.
	Counted
)

func (a *Ask) equal(other *Ask) bool {
	return a.Count == other.Count && a.Size == other.Size && a.Form == other.Form && slices.Equal(a.Devices, other.Devices)
}

// usable is the free GPU that requests like this one could take if no others came.
func (a *Ask) usable(gpus []GPU) int {
	places := 0
	for i, gpu := range gpus {
		open := gpu.Open & a.Devices[i]
		if open == 0 || gpu.Free < a.Size {
			continue
		}
		fits := int(uint32(gpu.Free) / uint32(a.Size))
		if a.Form == Exclusive {
			fits = min(fits, bits.OnesCount64(open))
		}
		places += fits
	}
	return (places - places%a.Count) * a.Size
}

// reachable is the free GPU of the sort that the request can use, however it is cut up.
func (a *Ask) reachable(gpus []GPU) (free int) {
	for i, gpu := range gpus {
		if a.Devices[i] != 0 {
			free += gpu.Free
		}
	}
	return free
}
