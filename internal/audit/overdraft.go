package audit

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// holding is what all claims together hold of one device.
type holding struct {
	claims []string
	// whole says that some claim holds the device itself rather than a share.
	whole    bool
	consumed map[resourceapi.QualifiedName]resource.Quantity
}

type counterID struct {
	poolID
	set, counter string
}

// Overdraft finds exclusive devices that are held twice, and capacities and shared counters of which
// more is held than exists, and counter sets whose held devices are incompatible.
// Admin access holds nothing. It reads Slices and Claims.
func (s State) Overdraft() error {
	var found findings
	pools := newestPools(s.Slices)
	drawn := map[counterID]resource.Quantity{}
	// commonGroups is keyed by counter set. The empty name stands for no group.
	commonGroups := map[counterID]sets.Set[string]{}
	for id, held := range holdings(s.Claims) {
		d, published := pools.find(id)
		if len(held.claims) > 1 && (held.whole || published && !d.shareable()) {
			found.addf("exclusive device %s is held by %v", id, held.claims)
		}
		if !published {
			continue
		}
		for name, consumed := range held.consumed {
			found.about(fmt.Sprintf("capacity %s of %s, held by %v", name, id, held.claims), within(consumed, d.Capacity[name].Value))
		}
		// A device draws on its counters once, however many claims share it.
		for _, consumption := range d.ConsumesCounters {
			narrowGroups(commonGroups, counterID{poolID: id.poolID, set: consumption.CounterSet}, consumption.CompatibilityGroups)
			for name, counter := range consumption.Counters {
				add(drawn, counterID{id.poolID, consumption.CounterSet, name}, counter.Value)
			}
		}
	}
	for id, groups := range commonGroups {
		if len(groups) == 0 {
			found.addf("the held devices of counter set %s of %s have no compatibility group in common", id.set, id.poolID)
		}
	}
	for id, amount := range drawn {
		for _, set := range pools[id.poolID].counterSets() {
			if counter, defined := set.Counters[id.counter]; defined && set.Name == id.set {
				found.about(fmt.Sprintf("counter %s/%s of %s", id.set, id.counter, id.poolID), within(amount, counter.Value))
			}
		}
	}
	return found.err()
}

// narrowGroups keeps those of a counter set's common groups that one more device has.
func narrowGroups(commonGroups map[counterID]sets.Set[string], set counterID, deviceGroups []string) {
	groups := sets.New(deviceGroups...)
	if len(groups) == 0 {
		groups.Insert("")
	}
	if earlier, exists := commonGroups[set]; exists {
		groups = groups.Intersection(earlier)
	}
	commonGroups[set] = groups
}

func holdings(claims []*resourceapi.ResourceClaim) map[deviceID]*holding {
	all := map[deviceID]*holding{}
	for _, claim := range claims {
		if claim.Status.Allocation == nil {
			continue
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			if ptr.Deref(result.AdminAccess, false) {
				continue
			}
			held := all[resultID(result)]
			if held == nil {
				held = &holding{consumed: map[resourceapi.QualifiedName]resource.Quantity{}}
				all[resultID(result)] = held
			}
			held.claims = append(held.claims, key(claim))
			held.whole = held.whole || result.ShareID == nil
			for name, amount := range result.ConsumedCapacity {
				add(held.consumed, name, amount)
			}
		}
	}
	return all
}

func add[K comparable](totals map[K]resource.Quantity, key K, amount resource.Quantity) {
	total := totals[key]
	total.Add(amount)
	totals[key] = total
}

func within(amount, limit resource.Quantity) error {
	if amount.Cmp(limit) > 0 {
		return fmt.Errorf("overdrawn: %s of %s", &amount, &limit)
	}
	return nil
}
