package main

import (
	"math/rand/v2"
	"slices"
)

// churnLoad is how many times the fleet's GPUs are asked for in a run with churn.
const churnLoad = 3

// policy places jobs on a fleet. It returns the function that takes the job away again, or nil if it refuses.
type policy func(job) (leave func(), err error)

// contender starts a policy on an empty fleet.
type contender func(trace) policy

// figures are in per cent: of the fleet's GPU, and of the jobs with several GPUs.
type figures struct{ idle, refused float64 }

type outcome struct{ fill, churn figures }

// meter gathers figures over a part of a run.
type meter struct{ idle, readings, wide, wideRefused float64 }

func (m *meter) read(idle float64, j job, refused bool) {
	m.idle, m.readings = m.idle+idle, m.readings+1
	if j.gpus > 1 {
		if m.wide++; refused {
			m.wideRefused++
		}
	}
}

func (m *meter) figures() figures {
	return figures{100 * m.idle / max(m.readings, 1), 100 * m.wideRefused / max(m.wide, 1)}
}

// arrivals is the trace in random order, cut short or extended by random samples to ask for load times the fleet.
func arrivals(t trace, load int, random *rand.Rand) []job {
	var jobs []job
	order := random.Perm(len(t.jobs))
	for wanted := load * t.capacity(); wanted > 0; wanted -= jobs[len(jobs)-1].size() {
		if len(jobs) < len(order) {
			jobs = append(jobs, t.jobs[order[len(jobs)]])
		} else {
			jobs = append(jobs, t.jobs[random.IntN(len(t.jobs))])
		}
	}
	return jobs
}

// replay fills the fleet until as much has arrived as it has, and then goes on with churn if asked to.
// A seed gives every contender the same nodes, arrivals and departures.
func replay(t trace, start contender, seed uint64, churn bool) (outcome, error) {
	random := rand.New(rand.NewPCG(seed, 0))
	t.machines = slices.Clone(t.machines)
	random.Shuffle(len(t.machines), func(i, j int) { t.machines[i], t.machines[j] = t.machines[j], t.machines[i] })
	jobs, place, capacity := arrivals(t, churnLoad, random), start(t), t.capacity()

	type arrived struct {
		size  int
		leave func()
	}
	var present []arrived
	var filling, churning meter
	var result outcome
	offered, used, full := 0, 0, false
	for i, j := range jobs {
		if !full && offered+j.size() > capacity {
			full, result.fill = true, figures{100 - 100*float64(used)/float64(capacity), filling.figures().refused}
			if !churn {
				break
			}
		}
		for offered+j.size() > capacity && len(present) > 0 {
			at := random.IntN(len(present))
			gone := present[at]
			present[at], present = present[len(present)-1], present[:len(present)-1]
			if offered -= gone.size; gone.leave != nil {
				gone.leave()
				used -= gone.size
			}
		}
		leave, err := place(j)
		if err != nil {
			return outcome{}, err
		}
		if present, offered = append(present, arrived{j.size(), leave}), offered+j.size(); leave != nil {
			used += j.size()
		}
		filling.read(0, j, leave == nil)
		if i >= len(jobs)/2 {
			churning.read(1-float64(used)/float64(capacity), j, leave == nil)
		}
	}
	result.churn = churning.figures()
	return result, nil
}
