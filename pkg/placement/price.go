package placement

import (
	"math"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubernetes/pkg/scheduler/util"

	"gpusched.io/gpusched/pkg/inventory"
)

// price ranks sets of victims. An earlier entry outweighs all later ones, and a further victim never lowers it.
type price [priceEntries]int64

const (
	priceViolations = iota
	priceTopRank
	pricePods
	priceRankSum
	// priceHeads counts gang members that are evicted singly although they are first in their gang's precedence.
	priceHeads
	priceDevices
	// priceSeniority sums, over members that are evicted singly, the members that follow them in precedence.
	priceSeniority
	priceEntries
)

// invalidPrice is the price of victims that would leave a gang with fewer than its minimum.
var invalidPrice = price{math.MaxInt64}

func (p price) compare(other price) int { return slices.Compare(p[:], other[:]) }

// add leaves out violations, which depend on the other victims.
func (p *price) add(other price) {
	p[priceTopRank] = max(p[priceTopRank], other[priceTopRank])
	for entry := pricePods; entry < priceEntries; entry++ {
		p[entry] += other[entry]
	}
}

// unit is evicted whole: a pod, or all of a gang.
type unit struct {
	residents []inventory.Resident
	// price leaves out violations, which depend on the other victims.
	price   price
	started time.Time
	// disrupts counts its pods under each budget.
	disrupts map[*budget]int64
	// gang is set if the unit is a member, or the whole, of a gang whose members can be evicted singly.
	gang *elasticGang
	// evicted is scratch space for a search.
	evicted bool
}

func (u *unit) isGang() bool { return len(u.residents) > 1 }

// merge adds the pods of other to u.
func (u *unit) merge(other *unit) {
	u.residents = append(u.residents, other.residents...)
	u.price.add(other.price)
	if u.started.IsZero() || other.started.Before(u.started) {
		u.started = other.started
	}
	for guard, pods := range other.disrupts {
		if u.disrupts == nil {
			u.disrupts = map[*budget]int64{}
		}
		u.disrupts[guard] += pods
	}
}

type budget struct {
	api      *policyv1.PodDisruptionBudget
	selector labels.Selector
}

// bill is what the victims so far add up to.
type bill struct {
	price     price
	disrupted map[*budget]int64
	// singles sums up, for each gang, the members that are evicted singly.
	singles map[*elasticGang]*unit
}

func newBill() bill { return bill{disrupted: map[*budget]int64{}, singles: map[*elasticGang]*unit{}} }

// with returns the price once more units are evicted.
func (b *bill) with(units []*unit) price {
	units, isValid := b.resolveGangs(units)
	if !isValid {
		return invalidPrice
	}
	p := b.price
	var more map[*budget]int64
	for _, u := range units {
		u = b.subtractSingles(u)
		p.add(u.price)
		for guard, pods := range u.disrupts {
			if more == nil {
				more = map[*budget]int64{}
			}
			left := max(int64(guard.api.Status.DisruptionsAllowed)-b.disrupted[guard]-more[guard], 0)
			p[priceViolations] += max(pods-left, 0)
			more[guard] += pods
		}
	}
	return p
}

// add takes units that resolveGangs has returned.
func (b *bill) add(units []*unit) {
	b.price = b.with(units)
	for _, u := range units {
		for guard, pods := range b.subtractSingles(u).disrupts {
			b.disrupted[guard] += pods
		}
		if u.isSingleMember() {
			if b.singles[u.gang] == nil {
				b.singles[u.gang] = &unit{}
			}
			b.singles[u.gang].merge(u)
		}
	}
}

// market prices the pods that one request could have evicted.
type market struct {
	*Planner
	clearance inventory.Clearance
	// requester is a pod whose own gang is never for sale.
	requester types.UID
	// units has nil for the pods that must stay.
	units       map[types.UID]*unit
	byNamespace map[string][]*budget
	timer       planningTimer
}

func (p *Planner) newMarket(clearance inventory.Clearance, requester *v1.Pod) *market {
	return &market{Planner: p, clearance: clearance, requester: requester.UID, units: map[types.UID]*unit{}, byNamespace: map[string][]*budget{}}
}

// unitsAmong returns each unit once.
func (m *market) unitsAmong(residents []inventory.Resident) ([]*unit, error) {
	var units []*unit
	for _, resident := range residents {
		if _, known := m.units[resident.Pod.UID]; !known {
			if err := m.appraise(resident); err != nil {
				return nil, err
			}
		}
		u := m.units[resident.Pod.UID]
		for _, candidate := range []*unit{u, u.wholeGang()} {
			if candidate != nil && !slices.Contains(units, candidate) {
				units = append(units, candidate)
			}
		}
	}
	return units, nil
}

// appraise records the unit of a pod, and those of the other members of its gang.
func (m *market) appraise(resident inventory.Resident) error {
	residents, gang := []inventory.Resident{resident}, m.getGang(resident.Pod)
	if len(gang.Members) > 0 {
		residents = m.inventory.Residents(gang.Members)
	}
	slices.SortFunc(residents, func(a, b inventory.Resident) int { return inventory.ComparePrecedence(a.Pod, b.Pod) })
	// singles is indexed like residents, with nil for a pod that the clearance does not remove.
	singles, whole := make([]*unit, len(residents)), &unit{}
	isOwnGang := slices.Contains(gang.Members, m.requester)
	for i, r := range residents {
		if isOwnGang || !m.clearance.Removes(r.Pod) {
			continue
		}
		singles[i] = &unit{residents: []inventory.Resident{r}, started: util.GetPodStartTime(r.Pod).Time}
		if err := m.charge(singles[i], r); err != nil {
			return err
		}
		whole.merge(singles[i])
	}
	if len(whole.residents) < len(residents) {
		whole = nil
	}
	// Under Draining nobody is evicted, and the members of a gang finish together.
	isElastic := gang.Surplus > 0 && len(residents) > 1 && m.clearance != Draining
	if isElastic {
		linkElasticGang(singles, whole, gang.Surplus)
	}
	for i, r := range residents {
		if m.units[r.Pod.UID] = whole; isElastic {
			m.units[r.Pod.UID] = singles[i]
		}
	}
	return nil
}

func (m *market) charge(u *unit, r inventory.Resident) error {
	if m.clearance == Draining {
		// Nobody is evicted, so all that counts is how much has to finish.
		u.price[pricePods] += int64(r.Devices)
		u.price[priceRankSum]++
		return nil
	}
	// Ranks start at one, so that any victim costs more than none.
	rank := rankOf(inventory.Below(r.Pod))
	u.price[priceTopRank] = max(u.price[priceTopRank], rank)
	u.price[pricePods]++
	u.price[priceRankSum] += rank
	u.price[priceDevices] += int64(r.Devices)
	budgets, err := m.budgetsIn(r.Pod.Namespace)
	for _, b := range budgets {
		if _, counted := b.api.Status.DisruptedPods[r.Pod.Name]; !counted && b.selector.Matches(labels.Set(r.Pod.Labels)) {
			if u.disrupts == nil {
				u.disrupts = map[*budget]int64{}
			}
			u.disrupts[b]++
		}
	}
	return err
}

func rankOf(priority inventory.Ceiling) int64 { return int64(priority-inventory.Nobody) + 1 }

func (m *market) budgetsIn(namespace string) ([]*budget, error) {
	if budgets, known := m.byNamespace[namespace]; known {
		return budgets, nil
	}
	listed, err := m.budgets.PodDisruptionBudgets(namespace).List(labels.Everything())
	var budgets []*budget
	for _, api := range listed {
		// A selector that does not parse protects nothing from the eviction API either.
		if selector, invalid := metav1.LabelSelectorAsSelector(api.Spec.Selector); invalid == nil {
			budgets = append(budgets, &budget{api: api, selector: selector})
		}
	}
	m.byNamespace[namespace] = budgets
	return budgets, err
}
