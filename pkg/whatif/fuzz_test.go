package whatif_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/overview"
	"gpusched.io/gpusched/pkg/render"
	"gpusched.io/gpusched/pkg/snapshot"
	"gpusched.io/gpusched/pkg/whatif"
)

// Saved objects have passed no API server. Whatever they hold, the answer is a result or an error that names the file.
func FuzzSavedObjects(f *testing.F) {
	for _, c := range []struct {
		machine fleet.Machine
		need    fleet.Part
	}{{fleet.H100("node", 1), fleet.GPUs(1)}, {fleet.SharedH100("node", 1), fleet.MemoryShare("1Gi")}} {
		saved := snapshot.New(fleet.Classes()[0], c.machine.Node, c.machine.Slices[0], fleet.Template("one", c.need), fleet.Pod("pod", fleet.WithTemplate("one")))
		var text, compact bytes.Buffer
		if err := errors.Join(render.ObjectsAsJSON(&text, saved.Objects()), json.Compact(&compact, text.Bytes())); err != nil {
			f.Fatal(err)
		}
		f.Add(compact.Bytes())
	}
	f.Add([]byte("\ufeffapiVersion: v1\r\nkind: Pod\r\nmetadata: {name: a}\r\nspec: {containers: [{name: a}]}\r\n---\r\nkind: List\r\nitems: []"))
	f.Fuzz(func(t *testing.T, text []byte) {
		saved, err := snapshot.Reader{Namespace: "default", MaxSize: 1 << 16, Stdin: bytes.NewReader(text)}.Read("-")
		if err != nil {
			if !strings.Contains(err.Error(), "standard input") {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		saved.Mend()
		cluster := overview.New(saved, inventory.Settings{})
		_, nodesErr := cluster.Nodes(overview.Filter{})
		_, workloadsErr := cluster.Workloads(overview.Filter{})
		if err := errors.Join(nodesErr, workloadsErr); err != nil {
			t.Errorf("a listing without a filter fails: %v", err)
		}
		simulation, err := whatif.Simulate(t.Context(), saved, whatif.Options{})
		for _, pod := range simulation.Pods {
			if err == nil && pod.Node == "" && pod.Reason == "" {
				t.Errorf("pod %s is pending without a reason", pod.Name)
			}
		}
	})
}
