package allocator

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"
)

var (
	randomCases = flag.Int("cases", 15000, "how many random cases TestAgreesWithUpstream runs")
	firstSeed   = flag.Uint64("seed", 1, "the seed of its first fleet")
)

var defaultFeatures = structured.Features{
	AdminAccess: true, ConsumableCapacity: true, DeviceBindingAndStatus: true, DeviceTaints: true,
	FractionalCapacityRange: true, PartitionableDevices: true, PrioritizedList: true,
	ListTypeAttributes: true, DerivedAttributes: true, CompatibilityGroups: true, OptionalNodeOperations: true,
}

// A case is one set of claims against one node in one state. A hundred fleets share a catalog.
func TestAgreesWithUpstream(t *testing.T) {
	catalog, counts := NewCatalog(), map[string]int{}
	for seed := *firstSeed; counts["cases"] < *randomCases; seed++ {
		if seed%100 == 0 {
			catalog = NewCatalog()
		}
		d, c := newDice(seed), &cluster{catalog: catalog, classes: randomClasses}
		c.nodes, c.slices = d.fleet()
		c.compile()
		for range 2 {
			claims := d.claims()
			for range 2 {
				for _, node := range c.nodes {
					trial := trial{cluster: c, node: node, claims: claims, shape: c.shape(t, claims...), counts: counts}
					if err := trial.run(d.oneIn(8)); err != nil {
						t.Fatalf("seed %d, %s: %v\n%s", seed, node.Name, err, trial.dump())
					}
					if d.oneIn(10) {
						c.hold(trial.allocations...)
					}
				}
				c.hold(d.foreignHold(c.slices))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%8d %s", counts[name], name)
	}
	for name, percent := range map[string]int{
		"fit": 25, "refused": 25, "searched exhaustively": 10, "fell back": 3, "compared values": 1, "had twin constraints": 5, "had twin requests": 5,
		"had lists": 3, "had derived attributes": 3, "had repeated slots": 1, "had compatibility groups": 10, "lacked the node feature": 2,
	} {
		if counts["cases"] >= 5000 && counts[name]*100 < counts["cases"]*percent {
			t.Errorf("only %d of %d cases %s, want %d%%", counts[name], counts["cases"], name, percent)
		}
	}
}

type trial struct {
	*cluster
	node        *v1.Node
	claims      []*resourceapi.ResourceClaim
	shape       *Shape
	counts      map[string]int
	allocations []*resourceapi.AllocationResult
}

func (t *trial) count(name string, happened bool) {
	if happened {
		t.counts[name]++
	}
}

func (t *trial) run(alwaysBruteForce bool) error {
	site, search := t.site(t.node), &t.catalog.solver.exhaustive
	search.moves, t.catalog.solver.symmetry.classes = search.moves[:0], nil
	answer := t.shape.Fit(site, ample())
	fits := answer.Verdict == Fits
	t.count("cases", true)
	t.count("fit", fits)
	t.count("refused", !fits)
	t.count("fell back", answer.Fallbacks > 0)
	t.count("searched exhaustively", len(search.moves) > 0)
	t.count("compared values", slices.ContainsFunc(t.catalog.solver.symmetry.classes, func(c []digest) bool { return len(c) > 0 }))
	t.count("had twin constraints", slices.ContainsFunc(t.shape.constraints, func(c constraint) bool { return c.twin >= 0 }))
	t.count("had twin requests", slices.ContainsFunc(t.shape.requests, func(r request) bool { return r.twin >= 0 }))
	q, _ := t.shape.Question(site, ample())
	t.count("had lists", len(q.problem.lists) > 0)
	t.count("had derived attributes", t.shape.hasDerivedAttributes)
	t.count("had repeated slots", slices.ContainsFunc(q.problem.slots, func(s slot) bool { return s.isRepeated }))
	t.count("had compatibility groups", slices.ContainsFunc(q.problem.slots, func(s slot) bool { return len(s.memberships) > 0 }))
	t.count("lacked the node feature", slices.ContainsFunc(site, func(l Link) bool { return l.Reach.lacksNodeFeature }))
	if err := t.checkAnswer(site, answer); err != nil {
		return err
	}
	upstreamFits, upstreamErr := t.askUpstream()
	agreed := upstreamErr == nil && upstreamFits == fits
	t.count("upstream agreed", agreed)
	t.count("upstream ran too long", errors.Is(upstreamErr, context.Canceled))
	t.count("upstream returned an error", upstreamErr != nil && !errors.Is(upstreamErr, context.Canceled))
	if agreed && answer.Fallbacks == 0 && !alwaysBruteForce {
		return nil
	}
	t.count("checked by brute force", true)
	b := newBruteForce(t.cluster, t.node, t.claims)
	if best, possible := b.best(); possible != fits || !slices.Equal(best, t.chosen()) {
		return fmt.Errorf("we chose %v, brute force %v; upstream fits: %t, %w", t.chosen(), best, upstreamFits, upstreamErr)
	}
	if agreed || upstreamErr != nil {
		return nil
	}
	reason := t.knownDifference(b)
	if reason == "" {
		return fmt.Errorf("we and brute force say %t, and upstream differs for no known reason", fits)
	}
	t.count("upstream differed: "+reason, true)
	return nil
}

func (t *trial) checkAnswer(site Site, answer *Answer) error {
	// A search that is cut short may not guess.
	q, _ := t.shape.Question(site, ample())
	if hurried := q.searchWith(&t.catalog.solver, t.counts["cases"]%200); hurried.Verdict != Undecided &&
		(hurried.Verdict != answer.Verdict || hurried.Fallbacks != answer.Fallbacks) {
		return fmt.Errorf("a small budget gives %+v, a large one %+v", hurried, answer)
	}
	switch answer.Verdict {
	case Fits:
		t.allocations, _ = t.shape.Allocate(site, t.node.Name, t.claims, ample())
		return t.audit(t.node, t.claims, t.allocations)
	case DoesNotFit:
		diagnosis := t.shape.Diagnose()
		diagnosis.Add(site, ample())
		reasons := diagnosis.Reasons()
		if len(reasons) == 0 || reasons[0].Cause == SearchUnfinished || strings.Contains(reasons[0].Text, "%!") {
			return fmt.Errorf("the diagnosis is %v", reasons)
		}
		return nil
	}
	return errors.New("undecided")
}

func (t *trial) chosen() (refs []string) {
	for _, allocation := range t.allocations {
		var ofClaim []string
		for _, result := range allocation.Devices.Results {
			ofClaim = append(ofClaim, result.Request)
		}
		refs = append(refs, slices.Compact(ofClaim)...)
	}
	return refs
}

func (t *trial) knownDifference(b *bruteForce) string {
	switch {
	case slices.ContainsFunc(t.shape.alternatives, func(a alternative) bool { return a.admin }):
		return "admin access"
	case b.overdrawn:
		return "overdrawn counter"
	case b.unlisted:
		return "held device is not listed"
	}
	return ""
}

// impatient ends upstream's search after a number of steps, which unlike a deadline is reproducible.
type impatient struct {
	context.Context
	steps  int
	cancel func()
}

func (i *impatient) Err() error {
	if i.steps--; i.steps < 0 {
		i.cancel()
	}
	return i.Context.Err()
}

func (t *trial) askUpstream() (bool, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	upstream, err := structured.NewAllocator(ctx, defaultFeatures, allocatedState(t.held), t.classes, t.slices, expressions())
	if err != nil {
		return false, err
	}
	results, err := upstream.Allocate(&impatient{ctx, 500, cancel}, t.node, t.claims)
	return results != nil, err
}

func allocatedState(held []*resourceapi.AllocationResult) structured.AllocatedState {
	state := structured.AllocatedState{
		AllocatedDevices: sets.New[structured.DeviceID](), AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity: structured.NewConsumedCapacityCollection(),
	}
	for _, allocation := range held {
		for _, result := range allocation.Devices.Results {
			switch id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device); {
			case result.AdminAccess != nil:
			case result.ShareID == nil:
				state.AllocatedDevices.Insert(id)
			default:
				state.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, result.ShareID))
				if result.ConsumedCapacity != nil {
					state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity))
				}
			}
		}
	}
	return state
}

func (t *trial) dump() string {
	var objects []any
	for _, claim := range t.claims {
		objects = append(objects, claim.Spec.Devices)
	}
	for _, link := range t.site(t.node) {
		for _, slice := range link.Usage.Pool.slices {
			objects = append(objects, slice.Spec)
		}
	}
	text, err := json.Marshal(map[string]any{"objects": objects, "held": t.held, "result": t.allocations})
	if err != nil {
		return err.Error()
	}
	return string(text)
}
