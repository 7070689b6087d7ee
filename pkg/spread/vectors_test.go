//go:build vectors

package spread

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

var vectorsDir = flag.String("vectors", "", "the folder that holds division.json and overrides.json")

func readVectors[T any](t *testing.T, name string) []T {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(*vectorsDir, name))
	if err != nil {
		t.Fatal(err)
	}
	file := decode[struct{ Vectors []T }](t, string(content))
	if len(file.Vectors) == 0 {
		t.Fatalf("%s has no vectors", name)
	}
	return file.Vectors
}

type divisionVector struct {
	ID, Strategy, NameOrder string
	Replicas                int64
	Targets                 []string
	Rules                   []struct {
		Targets []string
		Weight  int32
	}
	Weights, Initial, Available, Expected map[string]int64
}

// weights reads static rules as a policy would, with one node in each of the vector's targets.
func (v divisionVector) weights() map[string]int64 {
	switch v.Strategy {
	case "webster":
		return v.Weights
	case "dynamic":
		return v.Available
	}
	api := &v1alpha1.SpreadPolicy{}
	for _, rule := range v.Rules {
		for _, name := range rule.Targets {
			selector := v1alpha1.Selector{MatchLabels: map[string]v1alpha1.LabelValue{"pool": v1alpha1.LabelValue(name)}}
			api.Spec.Targets = append(api.Spec.Targets, v1alpha1.Target{Name: strings.Repeat("t", len(api.Spec.Targets)+1), Weight: new(max(rule.Weight, 1)), NodeSelector: selector})
		}
	}
	policy, weights := Compile(api), map[string]int64{}
	for _, name := range v.Targets {
		if target, found := policy.TargetOf(labelled("pool", name)); found {
			weights[name] = policy.Targets[len(target)-1].Weight
		}
	}
	return weights
}

func TestDivisionVectors(t *testing.T) {
	for _, v := range readVectors[divisionVector](t, "division.json") {
		weights := v.weights()
		names := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(weights)), maps.Keys(v.Initial)))))
		if v.NameOrder == "descending" {
			slices.Reverse(names)
		}
		var shares []Share
		for i, name := range names {
			shares = append(shares, Share{Weight: weights[name], Held: v.Initial[name], Tie: uint64(i)})
		}
		got := map[string]int64{}
		for i, share := range Webster.Grow(shares, v.Replicas) {
			if share.Held > 0 {
				got[names[i]] = share.Held
			}
		}
		if diff := cmp.Diff(v.Expected, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", v.ID, diff)
		}
	}
}

type overrideVector struct {
	ID, Kind, Note             string
	Input, Overrider, Expected json.RawMessage
	Error                      bool
}

// pod puts a vector's input or result where it belongs.
func (v overrideVector) pod(t *testing.T, value json.RawMessage) *v1.Pod {
	switch v.Kind {
	case "pod":
		return new(decode[v1.Pod](t, string(value)))
	case "labels", "annotations":
		return new(decode[v1.Pod](t, `{"metadata": {"`+v.Kind+`": `+string(value)+`}}`))
	}
	return new(decode[v1.Pod](t, `{"spec": {"containers": [{"`+v.Kind+`": `+string(value)+`}]}}`))
}

func TestOverrideVectors(t *testing.T) {
	for _, v := range readVectors[overrideVector](t, "overrides.json") {
		overriders := string(v.Overrider)
		if v.Kind != "pod" {
			overriders = `{"` + v.Kind + `Overrider": [` + overriders + `]}`
		}
		got, warnings, err := Override(v.pod(t, v.Input), new(decode[v1alpha1.Overriders](t, overriders)), nil)
		if refuse := v.Error || strings.HasPrefix(v.Note, "hazard"); refuse != (err != nil) {
			t.Errorf("%s (%s): got error %v", v.ID, v.Note, err)
		}
		if err != nil {
			continue
		}
		if diff := cmp.Diff(v.pod(t, v.Expected), got, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", v.ID, diff)
		}
		if dropped := strings.Contains(string(v.Input), "@") && !strings.Contains(string(v.Expected), "@"); dropped != (len(warnings) > 0) {
			t.Errorf("%s: got warnings %q", v.ID, warnings)
		}
	}
}
