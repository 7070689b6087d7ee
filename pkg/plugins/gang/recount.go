package gang

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/placement"
)

const (
	// recountInterval catches what no gain announces, such as a claim that was missing.
	recountInterval = 30 * time.Second
	// recountRest is how many times longer recounting rests than it works, so that waiting gangs barely slow other pods.
	recountRest = 20
)

// recountAll asks the inventory alone, away from the scheduling cycle, which refused gangs may fit by now.
func (d *Directory) recountAll(ctx context.Context) {
	gains := d.fleet.Gains()
	var due []*gang
	d.mutex.Lock()
	for _, g := range d.gangs {
		if r := g.refusal; r != nil && !r.mayFit && g.isComplete() && (r.request == nil || r.gains != gains || time.Since(r.countedAt) > recountInterval) {
			due = append(due, g)
		}
	}
	d.mutex.Unlock()
	// The rests of one pass are bounded together, since the first gang of a shape does the work for all.
	owed, restLeft := time.Duration(0), maxDelay
	var census placement.Census
	for i, g := range due {
		start := time.Now()
		if err := d.recount(g, &census, gains); err != nil {
			klog.FromContext(ctx).Error(err, "Could not count the room for a gang", "gang", g.key.NamespacedName)
		}
		rest := min(recountRest*time.Since(start), restLeft)
		owed, restLeft = owed+rest, restLeft-rest
		// With no burst to make way for, all are counted before the rest.
		if i < len(due)-1 && !d.fleet.Writer.Busy() {
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(owed):
			owed = 0
		}
	}
}

// recount takes the gains as of the start of the census, so that any later one leads to another.
func (d *Directory) recount(g *gang, census *placement.Census, gains uint64) error {
	d.mutex.Lock()
	r := g.refusal
	if r == nil {
		d.mutex.Unlock()
		return nil
	}
	request, countedAt := r.request, r.countedAt
	var members *roster
	if request == nil || time.Since(countedAt) > recountInterval {
		members, countedAt = d.rosterOf(g), time.Now()
	}
	d.mutex.Unlock()

	mayFit := true
	if members != nil {
		var lacking error
		if request, lacking = d.read(members); lacking != nil {
			// A gang that has only now come to lack something is tried, so that it says so.
			mayFit = r.request != nil
		}
	}
	var err error
	if request != nil && r.request != nil {
		p := d.plugins[request.Members[0].Pod.Spec.SchedulerName]
		mayFit, err = census.MayFit(p.planner, request, p.clearanceFor(request))
		mayFit = mayFit || (d.holdAgainst(request) == nil) != (r.heldBy == nil)
		// The census counts the capacity that is kept for the gang itself as taken.
		withoutNominations := d.fleet.Overlay(inventory.Clearance{Pods: inventory.Nobody, Earmarks: inventory.Everybody})
		mayFit = mayFit || d.findUsableLostMember(g, withoutNominations, request.Members) != nil
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	r.request, r.gains, r.countedAt, r.mayFit = request, gains, countedAt, mayFit
	return err
}
