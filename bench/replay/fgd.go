package main

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// typicalShare is the part of the workload, most popular kinds first, that FGD is told about.
const typicalShare = 0.95

// descent is Fragmentation Gradient Descent, from "Beware of Fragmentation" (Weng and others, USENIX ATC 2023).
// It puts a job where the GPU that a typical job could not use grows least.
type descent struct {
	nodes []fgdNode
	// scores remembers, for each kind of job, its best move on each node.
	scores map[job][]move
}

type fgdNode struct {
	machine
	free []int
	// typical lists the typical jobs that accept the node's model.
	typical []popularity
	version int
}

type popularity struct {
	job
	share float64
}

// move is a set of GPUs, as bits. The score is negative if the job does not fit.
type move struct {
	version, score int
	gpus           uint64
}

func fgd(t trace) policy {
	d, typical := &descent{scores: map[job][]move{}}, typicalJobs(t.jobs)
	for _, m := range t.machines {
		accepting := slices.DeleteFunc(slices.Clone(typical), func(p popularity) bool { return p.gpus == 0 || !p.accepts(m.model) })
		d.nodes = append(d.nodes, fgdNode{machine: m, free: slices.Repeat([]int{wholeGPU}, m.gpus), typical: accepting, version: 1})
	}
	return d.place
}

func (j job) accepts(model string) bool {
	return j.models == "" || strings.Contains("|"+j.models+"|", "|"+model+"|")
}

// typicalJobs leaves memory out, as FGD's measure does.
func typicalJobs(jobs []job) []popularity {
	var kinds []popularity
	for _, j := range jobs {
		j.memoryMiB = 0
		at := slices.IndexFunc(kinds, func(p popularity) bool { return p.job == j })
		if at < 0 {
			at, kinds = len(kinds), append(kinds, popularity{job: j})
		}
		kinds[at].share++
	}
	slices.SortStableFunc(kinds, func(a, b popularity) int { return cmp.Compare(b.share, a.share) })
	kept, covered := 0, 0.0
	for ; covered < typicalShare*float64(len(jobs)); kept++ {
		covered += kinds[kept].share
	}
	for i := range kinds {
		kinds[i].share /= covered
	}
	return kinds[:kept]
}

func (d *descent) place(j job) (func(), error) {
	if d.scores[j] == nil {
		d.scores[j] = make([]move, len(d.nodes))
	}
	moves, best := d.scores[j], 0
	for i := range d.nodes {
		if moves[i].version != d.nodes[i].version {
			moves[i] = d.nodes[i].bestMove(j)
		}
		if moves[i].score > moves[best].score {
			best = i
		}
	}
	n, chosen := &d.nodes[best], moves[best]
	if chosen.score < 0 {
		return nil, nil
	}
	change := func(times int) {
		n.add(j, chosen.gpus, times)
		n.version++
	}
	change(1)
	return func() { change(-1) }, nil
}

func (n *fgdNode) add(j job, gpus uint64, times int) {
	n.milliCPU, n.memoryMiB = n.milliCPU-times*j.milliCPU, n.memoryMiB-times*j.memoryMiB
	for i := range n.free {
		n.free[i] -= times * j.milliGPU * int(gpus>>i&1)
	}
}

func (n *fgdNode) bestMove(j job) move {
	best := move{version: n.version, score: -1}
	if j.milliCPU > n.milliCPU || j.memoryMiB > n.memoryMiB || !j.accepts(n.model) {
		return best
	}
	for _, gpus := range n.choices(j) {
		before := n.usable()
		n.add(j, gpus, 1)
		growth := before - n.usable() - float64(j.size())
		n.add(j, gpus, -1)
		// As a scheduler plugin, FGD squeezes the growth into a whole score from 0 to 100.
		if score := int(100 / (1 + math.Exp(growth/wholeGPU))); score > best.score {
			best.score, best.gpus = score, gpus
		}
	}
	return best
}

// choices lists the sets of GPUs that are worth trying.
func (n *fgdNode) choices(j job) (choices []uint64) {
	var gpus uint64
	missing := j.gpus
	for i, free := range n.free {
		switch {
		case free < j.milliGPU || missing == 0:
		case j.gpus > 1:
			gpus, missing = gpus|1<<i, missing-1
		case slices.Index(n.free, free) == i:
			choices = append(choices, 1<<i)
		}
	}
	if missing == 0 {
		return []uint64{gpus}
	}
	return choices
}

// usable is the free GPU that is not fragmented, for a typical job.
func (n *fgdNode) usable() (milliGPU float64) {
	for _, p := range n.typical {
		count, sum := 0, 0
		for _, free := range n.free {
			if free >= p.milliGPU {
				count, sum = count+1, sum+free
			}
		}
		if count >= p.gpus && p.milliCPU <= n.milliCPU {
			milliGPU += p.share * float64(sum)
		}
	}
	return milliGPU
}
