package allocator

import (
	"fmt"
	"slices"
	"testing"

	resourceapi "k8s.io/api/resource/v1"

	"gpusched.io/gpusched/internal/fleet"
)

func TestWithoutUndoesWithInAnyOrder(t *testing.T) {
	for seed := range uint64(300) {
		d, c := newDice(seed), &cluster{}
		c.nodes, c.slices = d.fleet()
		c.compile()
		idle := slices.Clone(c.usages)
		for range 12 {
			c.hold(d.foreignHold(c.slices))
		}
		d.Shuffle(len(c.held), func(i, j int) { c.held[i], c.held[j] = c.held[j], c.held[i] })
		for i, usage := range c.usages {
			got, want := usage.Without(c.held[:5]...), usage.Pool.Usage(c.held[5:]...)
			if !got.Equal(want) || got.state != want.state {
				t.Fatalf("seed %d: %s differs from a rebuild", seed, usage.Pool.ID)
			}
			if got.Without(c.held[5:]...).InUse() || !idle[i].Equal(usage.Pool.Usage()) {
				t.Fatalf("seed %d: %s is not idle", seed, usage.Pool.ID)
			}
		}
	}
}

func TestOverdrawn(t *testing.T) {
	for _, tc := range []struct {
		machine       fleet.Machine
		first, second fleet.Request
		want          string
	}{
		{fleet.H100("node", 1), fleet.GPUs(1), fleet.GPUs(1), "device gpu.nvidia.com/node/gpu-0 is held by another claim"},
		{fleet.H100("node", 1), fleet.GPUs(1), fleet.GPUs(1).Admin(), "<nil>"},
		{fleet.SharedH100("node", 1), fleet.MemoryShare("40Gi"), fleet.MemoryShare("40Gi"), "<nil>"},
		{fleet.SharedH100("node", 1), fleet.MemoryShare("40Gi"), fleet.MemoryShare("41Gi"), "device gpu.nvidia.com/node/gpu-0 has too little memory left"},
		{fleet.MIGH100("node", 1), mig("4g.40gb", 1), fleet.GPUs(1),
			"device gpu.nvidia.com/node/gpu-0 needs counter copy-engines, which other claims have used up"},
	} {
		first, second := holding(clusterOf(tc.machine).place(t, tc.first)...), holding(clusterOf(tc.machine).place(t, tc.second)...)
		if got := fmt.Sprint(clusterOf(tc.machine).hold(first, second).usages[0].Overdrawn(second)); got != tc.want {
			t.Errorf("got %s, want %s", got, tc.want)
		}
	}
}

func TestSharedPartitionDrawsItsCountersOnce(t *testing.T) {
	c := clusterOf(changed(fleet.MIGH100("node", 1), func(d *resourceapi.Device) { d.AllowMultipleAllocations, d.Capacity = new(true), nil }))
	if first, second := c.place(t, fleet.GPUs(1)), c.place(t, fleet.GPUs(1)); first == nil || second == nil {
		t.Error("the GPU does not take two shares")
	}
	if got := c.place(t, mig("1g.10gb", 1)); got != nil {
		t.Errorf("got %s of a GPU that is shared whole", got[0].Device)
	}
}

func TestHeldPartitionThatIsNoLongerListed(t *testing.T) {
	const held = "gpu-0-mig-4g40gb-5-0"
	before := clusterOf(fleet.MIGH100("node", 1)).holdDevices("node", held)
	republished := fleet.MIGH100("node", 1).Slices
	republished[1].Spec.Devices = slices.DeleteFunc(republished[1].Spec.Devices, func(d resourceapi.Device) bool { return d.Name == held })
	for previous, want := range map[*Usage]int{before.usages[0]: 3, nil: 0} {
		pool := NewPool(before.usages[0].Pool.ID, republished, previous)
		usage, small := pool.Usage(before.held...), before.shape(t, oneClaim(mig("1g.10gb", 1))...)
		if got := small.Copies(Site{{Usage: usage}}, 10, ample()); got != want || !pool.Withdrawn(held) {
			t.Errorf("%d partitions fit beside it, want %d; withdrawn: %t", got, want, pool.Withdrawn(held))
		}
		released := Site{{Usage: usage.Without(before.held...)}}
		if got := small.Copies(released, 10, ample()); got != 7 {
			t.Errorf("%d partitions fit once it is released, want 7", got)
		}
		if before.shape(t, oneClaim(mig("4g.40gb", 1))...).Fit(released, ample()).Verdict != DoesNotFit {
			t.Error("it is offered again")
		}
	}
}
