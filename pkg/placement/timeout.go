package placement

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/inventory"
)

// planningTimeout bounds the time that all plans for one Request take from the scheduling loop.
const planningTimeout = 700 * time.Millisecond

// minWorkCount is how many members and nodes a plan handles before its timeout applies.
// It keeps a pause of the process from failing the plan of a small gang on a small fleet.
const minWorkCount = 200

var errPlanningTimeout = fmt.Errorf("planning exceeded its limit of %s, and will be continued; "+
	"a gang with fewer distinct pod specs or inter-pod terms is planned faster", planningTimeout)

type timeoutKey struct{}

// WithTimeout returns a context that replaces the planner's time limit.
func WithTimeout(ctx context.Context, timeout time.Duration) context.Context {
	return context.WithValue(ctx, timeoutKey{}, timeout)
}

// WithoutTimeout returns a context in which planning has no time limit, so that its result does not depend on timing.
func WithoutTimeout(ctx context.Context) context.Context { return WithTimeout(ctx, math.MaxInt64) }

// planningTimer measures one call of Plan. The zero value is stopped, and never expires.
type planningTimer struct {
	startTime time.Time
	remaining time.Duration
	workCount int
}

// start does nothing if the timer is running. elapsed is the time of earlier calls.
func (t *planningTimer) start(ctx context.Context, elapsed time.Duration) {
	if t.startTime.IsZero() {
		timeout, _ := ctx.Value(timeoutKey{}).(time.Duration)
		t.startTime, t.remaining = time.Now(), cmp.Or(timeout, planningTimeout)-elapsed
	}
}

func (t *planningTimer) elapsed() time.Duration {
	if t.startTime.IsZero() {
		return 0
	}
	return time.Since(t.startTime)
}

// checkTimeout adds workCount units of work, and returns errPlanningTimeout if the time is up.
func (t *planningTimer) checkTimeout(workCount int) error {
	if t.workCount += workCount; t.workCount >= minWorkCount && t.elapsed() > t.remaining {
		return errPlanningTimeout
	}
	return nil
}

// isHalfExpired tells the planner to skip work that only improves a plan.
func (t *planningTimer) isHalfExpired() bool {
	return t.workCount >= minWorkCount && t.elapsed() > t.remaining/2
}

// HasTimedOut tells whether a plan for the request has ended at the time limit.
func (r *Request) HasTimedOut() bool { return r.hasTimedOut }

func isTimeout(err error) bool { return errors.Is(err, errPlanningTimeout) }

// maxSavedTrials bounds the gangs whose planning can be continued after a timeout.
const maxSavedTrials = 64

type progressKey struct {
	firstMember types.UID
	clearance   inventory.Clearance
}

type savedPlacement struct {
	member   types.UID
	nodeName string
}

func (a *attempt) getProgressKey() progressKey { return progressKey{a.members[0].Pod.UID, a.clearance} }

// saveProgress keeps the placements of t for the gang's next plan. It holds no capacity for them.
func (a *attempt) saveProgress(t *trial) {
	saved := make([]savedPlacement, len(t.placements))
	for i, placement := range t.placements {
		saved[i] = savedPlacement{placement.Need.Pod.UID, placement.Node}
	}
	a.progress.Add(a.getProgressKey(), saved)
}

// resumePlacements repeats the saved placements that are still feasible, which costs far less than finding them did.
// They serve one trial, so the search is not confined to them.
func (s *domainSearch) resumePlacements(ctx context.Context, t *trial) error {
	value, found := s.progress.Get(s.getProgressKey())
	if !found {
		return nil
	}
	saved := slices.DeleteFunc(slices.Clone(value.([]savedPlacement)), func(p savedPlacement) bool {
		return s.kindByMember[p.member] == nil || !s.domain.contains(s.inventory, p.nodeName)
	})
	if len(saved) > 0 {
		s.progress.Remove(s.getProgressKey())
	}
	members := map[types.UID]*inventory.Need{}
	for _, member := range s.members {
		members[member.Pod.UID] = member
	}
	for _, p := range saved {
		if s.hasEnoughPlacements(t) {
			break
		}
		k, member := s.kindByMember[p.member], members[p.member]
		q, err := t.settle(ctx, k, member, p.nodeName)
		if q != nil {
			_, err = t.accept(ctx, k, member, q)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
