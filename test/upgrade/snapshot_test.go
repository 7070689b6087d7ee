package upgrade

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/kubectl"
	"gpusched.io/gpusched/pkg/snapshot"
)

const snapshotPath = sampleDirectory + "snapshot.json"

func TestSnapshotIsReadWhole(t *testing.T) {
	content, err := os.ReadFile(snapshotPath)
	if err != nil {
		t.Fatal(err)
	}
	var list struct{ Items []json.RawMessage }
	if err := json.Unmarshal(content, &list); err != nil {
		t.Fatal(err)
	}
	read, err := snapshot.Reader{MaxSize: snapshot.DefaultMaxSize}.Read(snapshotPath)
	if err != nil {
		t.Fatal(err)
	}
	// The reader reports a skipped kind or an unknown field in Notes.
	if got, want := len(read.Objects()), len(list.Items); got != want || len(read.Notes) > 0 {
		t.Errorf("read %d of %d objects, with notes %q", got, want, read.Notes)
	}
}

func TestSimulateOnSnapshot(t *testing.T) {
	t.Parallel()
	additions := kubectl.Encode(t,
		withLabels(fleet.DevicePlugin("degraded-3", fleet.NVIDIAResource, 4, nil), "clique", "0").Node,
		withLabels(fleet.DevicePlugin("typed-0", fleet.NVIDIAResource, 1, map[string]string{
			"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "power": "capped",
		})).Node,
		// The snapshot's claims leave one GPU free in that pool.
		fleet.Pod("one", inPool("claims"), withGPUs(1)), fleet.Pod("two", inPool("claims"), withGPUs(2)),
	)
	placements, _ := kubectl.Simulate(t, additions,
		snapshotPath, "-f", "-", "--scheduler-config="+sampleDirectory+"config.yaml")
	got := map[string][]string{}
	for _, placement := range placements {
		workload, _, _ := strings.Cut(placement.Name, "-")
		got[workload] = append(got[workload], placement.Node)
	}
	want := map[string][]string{
		"degraded": {"degraded-3", "degraded-3"}, "typed": {"typed-0"}, "fabric": {""}, "one": {"claims-0"}, "two": {""},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("nodes by workload (-want +got):\n%s", diff)
	}
}
