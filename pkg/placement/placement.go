// Package placement works out where a pod or a whole gang could go, and who would have to leave.
//
// It asks an overlay of the inventory about devices and room, and the framework's filters about
// everything else. It changes neither. Preemption, gangs and starvation holds all plan with it.
package placement

import (
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	policylisters "k8s.io/client-go/listers/policy/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/inventory"
)

// Gang is what victim selection must know about the gang of a pod.
type Gang struct {
	// Members lists bound and unbound members. It is empty for a pod without a gang.
	Members []types.UID
	// Surplus is how many bound members can be evicted singly. Evicting more requires evicting all of them.
	Surplus int
}

// GangLookup returns the gang of a pod.
type GangLookup func(*v1.Pod) Gang

// Planner plans for one profile. It must be called in a scheduling cycle; away from one, take a Census.
type Planner struct {
	inventory *inventory.Inventory
	profile   framework.Framework
	getGang   GangLookup
	budgets   policylisters.PodDisruptionBudgetLister
	// getScoreWeights returns the weight of each score plugin, once the profile is built.
	getScoreWeights func() map[string]int64
	// progress maps a progressKey to the placements of a trial that timed out.
	progress *lru.Cache
}

// NewPlanner must be called before the informers start.
func NewPlanner(inv *inventory.Inventory, handle fwk.Handle, getGang GangLookup) *Planner {
	profile := handle.(framework.Framework)
	return &Planner{
		inventory: inv, profile: profile, getGang: getGang, progress: lru.New(maxSavedTrials),
		budgets:         handle.SharedInformerFactory().Policy().V1().PodDisruptionBudgets().Lister(),
		getScoreWeights: sync.OnceValue(func() map[string]int64 { return listScoreWeights(profile) }),
	}
}

// Objection says why a pod may not go on a node, or returns nothing.
type Objection = func(*v1.Node) string

// Request is pods that are to be placed together.
type Request struct {
	// Members may be in any order. If not all fit, they are taken by priority, then age, then name.
	Members []*inventory.Need
	// Least is how many must be placed. Nobody is evicted for the rest.
	Least int
	// Required and Preferred are node labels of which all members must, or should, share one value. Either may be empty.
	Required, Preferred string
	// Beside are the nodes of members that are placed already.
	Beside []*v1.Node
	// Limits are the most members that some nodes may take.
	Limits map[string]int
	// Objections keep single members off nodes.
	Objections map[types.UID]Objection

	// planningTime is the time that Plan has spent on this request.
	planningTime time.Duration
	// hasTimedOut fails all further plans. One that evicts must not follow one without victims that was cut short.
	hasTimedOut bool
}

func (r *Request) inquiry(clearance inventory.Clearance) inventory.Inquiry {
	return inventory.Inquiry{Clearance: clearance, Count: len(r.Members) > 1}
}

// Plan places at least as many members as were asked for.
type Plan struct {
	Placements []*inventory.Placement
	// Victims are in descending order of priority.
	Victims []inventory.Resident
	// ViolatedBudgets allow fewer disruptions than the victims that they select.
	ViolatedBudgets []*policyv1.PodDisruptionBudget
	price           price
	order           *planOrder
}

// Violations counts the victims that a disruption budget should have protected.
func (p *Plan) Violations() int64 { return p.price[priceViolations] }

// Preempting is what pods may take room from: whatever is below all of them. If one
// must never preempt, that is only what is kept for others, which evicts nobody.
func Preempting(members ...*inventory.Need) inventory.Clearance {
	below := inventory.Everybody
	for _, member := range members {
		below = min(below, inventory.Below(member.Pod))
	}
	if slices.ContainsFunc(members, func(m *inventory.Need) bool { return ptr.Deref(m.Pod.Spec.PreemptionPolicy, "") == v1.PreemptNever }) {
		return inventory.Clearance{Pods: inventory.Nobody, Earmarks: below}
	}
	return inventory.Clearance{Pods: below, Earmarks: below}
}

// Draining finds the nodes that are closest to fitting, by supposing that any pod may finish.
var Draining = inventory.Clearance{Pods: inventory.Everybody, Earmarks: inventory.Everybody}
