package placement

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"gpusched.io/gpusched/pkg/inventory"
)

const (
	// fewestQuotes is how many nodes are priced before the best is taken, if as many would do.
	fewestQuotes = 100
	// quoteTries and settleTries bound the search for victims on each of those nodes, and on the best.
	quoteTries  = 8
	settleTries = 512
)

// trial is one way of placing a request, as far as it has got.
type trial struct {
	*market
	request *Request
	overlay *inventory.Overlay
	stage   *stage
	// draining are the nodes on which something is leaving anyway.
	draining   sets.Set[string]
	bill       bill
	placements []*inventory.Placement
	victims    []*unit
	// placed has the UIDs of placements, and removed those of the pods that the overlay has evicted.
	placed  sets.Set[types.UID]
	removed []types.UID
	// isProtected, unless nil, selects units that must not be evicted.
	isProtected func(*unit) bool
	// rankings and exhaustedAt are discarded by restore. The latter is len(placements) when a kind last found no node.
	rankings    map[kindInDomain]*nodeRanking
	exhaustedAt map[kindInDomain]int
	// objection is the last reason that a filter gave.
	objection string
}

type kindInDomain struct {
	kind   *kind
	domain *domain
}

// quote is the victims that one pod would need on one node.
type quote struct {
	node    string
	victims []*unit
	// settled quotes have had the full search, and pass every filter.
	settled bool
}

func (m *market) newTrial(request *Request) *trial {
	members := make(sets.Set[types.UID], len(request.Members))
	for _, member := range request.Members {
		members.Insert(member.Pod.UID)
	}
	t := &trial{market: m, request: request, stage: newStage(m.profile, members)}
	t.rebuild()
	if m.clearance != inventory.AsIs {
		t.draining = m.inventory.NodesWithDepartures()
	}
	return t
}

// rebuild derives the overlay and the bill from t.placements, t.victims and t.removed.
func (t *trial) rebuild() {
	cleared := inventory.Clearance{Pods: inventory.Nobody, Earmarks: t.clearance.Earmarks}
	t.overlay = t.inventory.Overlay(cleared).Anticipate(t.clearance.Earmarks)
	t.bill, t.placed = newBill(), sets.New[types.UID]()
	t.rankings, t.exhaustedAt = map[kindInDomain]*nodeRanking{}, map[kindInDomain]int{}
	for _, uid := range t.removed {
		t.overlay.Evict(uid)
	}
	for i := range t.victims {
		t.bill.add(t.victims[i : i+1])
	}
	for _, placement := range t.placements {
		t.overlay.Add(placement)
		t.placed.Insert(placement.Need.Pod.UID)
	}
}

// checkpoint is the progress of a trial at one moment.
type checkpoint struct{ placementCount, victimCount, removedCount, moveCount int }

func (t *trial) newCheckpoint() checkpoint {
	return checkpoint{len(t.placements), len(t.victims), len(t.removed), len(t.stage.moves)}
}

// restore reverts all placements and evictions since c.
func (t *trial) restore(ctx context.Context, c checkpoint) error {
	if c == t.newCheckpoint() {
		return nil
	}
	t.placements, t.victims = t.placements[:c.placementCount], t.victims[:c.victimCount]
	t.removed = t.removed[:c.removedCount]
	t.rebuild()
	return t.stage.truncate(ctx, c.moveCount)
}

func (t *trial) isPlaced(member *inventory.Need) bool { return t.placed.Has(member.Pod.UID) }

func (t *trial) hasPlacedAll(members []*inventory.Need) bool {
	return !slices.ContainsFunc(members, func(member *inventory.Need) bool { return !t.isPlaced(member) })
}

func (t *trial) isMarked(uid types.UID) bool {
	u := t.units[uid]
	return u != nil && (u.evicted || u.wholeGang() != nil && u.wholeGang().evicted)
}

// quote asks only the overlay. It returns nil if the pod cannot have the node.
func (t *trial) quote(need *inventory.Need, node string, tries int) (*quote, error) {
	return t.search(node, tries, func([]*unit) bool { return t.overlay.Fit(need, node, t.isMarked).Usable() })
}

func (t *trial) search(node string, tries int, fits func([]*unit) bool) (*quote, error) {
	if err := t.timer.checkTimeout(1); err != nil {
		return nil, err
	}
	s := victimSearch{bill: &t.bill, tries: tries}
	if t.clearance.Pods != inventory.Nobody {
		present, _ := t.overlay.Residents(node)
		var err error
		if s.units, err = t.unitsAmong(present); err != nil {
			return nil, err
		}
		s.units = slices.DeleteFunc(s.units, func(u *unit) bool {
			return u.isSingleMember() && t.bill.getRemainingSurplus(u.gang) == 0 ||
				t.isProtected != nil && t.isProtected(u)
		})
	}
	if s.fits = func() bool { return fits(s.units) }; !s.run() {
		return nil, nil
	}
	return &quote{node: node, victims: s.best}, nil
}

// settle is quote with the filters too. They join the search only if they object to its result.
func (t *trial) settle(ctx context.Context, k *kind, need *inventory.Need, node string) (*quote, error) {
	q, err := t.quote(need, node, settleTries)
	if q == nil || !t.permits(need, node) {
		return nil, err
	}
	var status *fwk.Status
	passes := func(victims []*unit) bool {
		status = t.stage.filterMember(ctx, k, need.Pod, node, t.leaving(node, victims))
		if status.IsRejected() {
			t.objection = status.Message()
		} else if !status.IsSuccess() {
			err = status.AsError()
		}
		return status.IsSuccess()
	}
	if !passes(q.victims) {
		if status.Code() != fwk.Unschedulable {
			return nil, err
		}
		var searchErr error
		q, searchErr = t.search(node, settleTries/8, func(units []*unit) bool {
			return t.overlay.Fit(need, node, t.isMarked).Usable() && passes(slices.DeleteFunc(slices.Clone(units), func(u *unit) bool { return !u.evicted }))
		})
		// The search has assumed that evicting more never hurts, but a gang can include the target of a pod affinity.
		if q != nil && !passes(q.victims) {
			q = nil
		}
		err = cmp.Or(err, searchErr)
	}
	if q == nil || err != nil {
		return nil, err
	}
	q.settled = true
	return q, nil
}

// permits applies the request's limits and objections.
func (t *trial) permits(need *inventory.Need, nodeName string) bool {
	if left, limited := t.request.Limits[nodeName]; limited {
		for _, placement := range t.placements {
			if placement.Node == nodeName {
				left--
			}
		}
		if left <= 0 {
			return false
		}
	}
	objects := t.request.Objections[need.Pod.UID]
	if objects == nil {
		return true
	}
	node := t.inventory.Node(nodeName)
	if node == nil {
		return false
	}
	objection := objects(node)
	t.objection = cmp.Or(objection, t.objection)
	return objection == ""
}

// leaving lists the victims' pods, and those that are leaving the node anyway.
func (t *trial) leaving(node string, victims []*unit) []inventory.Resident {
	if t.clearance == inventory.AsIs {
		return nil
	}
	_, gone := t.overlay.Residents(node)
	// A victim that has begun to terminate since it was priced is in both lists.
	gone = slices.DeleteFunc(gone, func(r inventory.Resident) bool {
		u := t.units[r.Pod.UID]
		return u != nil && (slices.Contains(victims, u) || slices.Contains(victims, u.wholeGang()))
	})
	return append(gone, residentsOf(victims)...)
}

func residentsOf(units []*unit) (residents []inventory.Resident) {
	for _, u := range removeCoveredMembers(units) {
		residents = append(residents, u.residents...)
	}
	return residents
}

// choose returns nil if the node has changed since it was quoted.
func (t *trial) choose(need *inventory.Need, q *quote) *inventory.Placement {
	mark(q.victims, true)
	defer mark(q.victims, false)
	return t.overlay.Choose(need, q.node, t.isMarked)
}

// accept is false if the node has changed since it was quoted.
func (t *trial) accept(ctx context.Context, k *kind, need *inventory.Need, q *quote) (bool, error) {
	placement := t.choose(need, q)
	if placement == nil {
		return false, nil
	}
	if err := t.evict(ctx, q.node, q.victims); err != nil {
		return false, err
	}
	t.overlay.Add(placement)
	t.placements = append(t.placements, placement)
	t.placed.Insert(need.Pod.UID)
	return true, t.stage.add(ctx, k, need.Pod, q.node)
}

func (t *trial) evict(ctx context.Context, node string, victims []*unit) error {
	leaving := t.leaving(node, victims)
	for _, resident := range leaving {
		t.overlay.Evict(resident.Pod.UID)
		t.removed = append(t.removed, resident.Pod.UID)
	}
	t.bill.add(victims)
	t.victims = append(t.victims, victims...)
	return t.stage.remove(ctx, leaving)
}

func newPlan(placements []*inventory.Placement, victims []*unit, p price) *Plan {
	plan := &Plan{Placements: placements, Victims: residentsOf(victims), ViolatedBudgets: listViolatedBudgets(victims), price: p}
	slices.SortStableFunc(plan.Victims, func(a, b inventory.Resident) int { return cmp.Compare(inventory.Below(b.Pod), inventory.Below(a.Pod)) })
	return plan
}
