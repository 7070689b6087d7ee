package kubectl

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/kubectl"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func TestGoldenOutput(t *testing.T) {
	cluster, manifest := busyCluster(t), kubectl.Encode(t, deployment("serve", 9, fleet.WithTemplate("one")))
	for name, commands := range map[string][]string{
		"nodes":     {"nodes", "nodes -o wide --gpu-type a100,t4 --field-selector spec.unschedulable=false", "nodes 100-1 -l pool=h100 --no-headers", "nodes shared -o yaml", "nodes --field-selector spec.color=red"},
		"workloads": {"workloads -A -o wide", "workloads --gpu-type a100 -o json", "workloads tra -l app=train --field-selector spec.nodeName=h100-1", "workloads -n other"},
		"explain":   {"explain fragmented", "explain large", "explain typo", "explain wrong-pool", "explain plugin-busy", "explain unclaimed", "explain train-0", "explain nobody"},
		"fit":       {"fit -f -", "fit -f - --replicas 2 -o json"},
		"simulate":  {"simulate -f -"},
	} {
		t.Run(name, func(t *testing.T) {
			var got string
			for _, command := range commands {
				result := kubectl.Run(t, manifest, append(strings.Fields(command), "--snapshot", cluster)...)
				got += fmt.Sprintf("$ kubectl gpu %s\n%s%s[exit %d]\n\n", command, result.Err, result.Out, result.Status)
			}
			path := "testdata/" + name + ".txt"
			if *update {
				if err := os.WriteFile(path, []byte(got), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(string(want), got); diff != "" {
				t.Errorf("output differs (-want +got); -update accepts it:\n%s", diff)
			}
		})
	}
}

func TestCompletionOffersPendingPodsAndTypes(t *testing.T) {
	cluster := busyCluster(t)
	if pods := kubectl.Run(t, "", "__complete", "explain", "--snapshot", cluster, "").Out; !strings.Contains(pods, "fragmented\n") || strings.Contains(pods, "train-0") {
		t.Errorf("pods offered:\n%s", pods)
	}
	if types := kubectl.Run(t, "", "__complete", "nodes", "--snapshot", cluster, "--gpu-type", "").Out; !strings.HasPrefix(types, "a100-40gb\nh100\nt4\n") {
		t.Errorf("types offered:\n%s", types)
	}
}
