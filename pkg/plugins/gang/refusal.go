package gang

import (
	"time"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/placement"
)

const (
	firstDelay = 200 * time.Millisecond
	maxDelay   = 10 * time.Second
	// longestRest is as long as the queue leaves any pod untried.
	longestRest = 5 * time.Minute
)

// refusal answers for every member until something changes, so a gang that cannot start is planned once.
type refusal struct {
	message string
	cause   cause
	// mayFit says that counting does not rule the gang out. It is then planned again at retryAt.
	mayFit  bool
	retryAt time.Time
	// stale has the next member's attempt plan again.
	stale bool
	// request was counted against the inventory's gains at countedAt. It is nil if it could not be read.
	request   *placement.Request
	gains     uint64
	countedAt time.Time
	// heldBy is the hold that the message names, or nil.
	heldBy *inventory.NodeHold
	// leftovers says that members have claims or nominations from an unfinished round.
	leftovers bool
}

// cause is the kind of a refusal.
type cause uint8

const (
	roundFailed cause = iota
	lacksObjects
	lacksRoom
	inEvictionBackoff
)

func (g *gang) refuse(r *refusal) {
	if r.mayFit {
		g.delay = min(max(2*g.delay, firstDelay), maxDelay)
	}
	if g.refusal != nil {
		// A retry wakes one member, but all should tell of a hold, or that they now lack something else.
		g.asleep = g.asleep || r.heldBy != g.refusal.heldBy || r.cause != g.refusal.cause
	}
	r.retryAt, g.refusal = time.Now().Add(g.delay), r
	if g.refusedSince.IsZero() && g.isComplete() {
		g.refusedSince = time.Now()
	}
}

// restAfter keeps plans that fail although the numbers add up to a small share of the scheduling loop, however many gangs have them.
func (d *Directory) restAfter(work time.Duration) time.Duration {
	retrying := 0
	for _, g := range d.gangs {
		if g.refusal != nil && g.refusal.mayFit {
			retrying++
		}
	}
	return min(recountRest*work*time.Duration(retrying), longestRest)
}
