//go:build vendordata

// Package vendordata runs vendors' own slices, classes and claims, which the repository does not hold.
package vendordata

import (
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

const dataEnv = "GPUSCHED_VENDOR_DATA"

// row is a line of expected.tsv: how many pods with this claim kube-scheduler fits on one node of 110 pods.
type row struct {
	name                   string
	sliceFiles, classFiles []string
	claimFile, claimName   string
	fit                    int
}

func readRows(t *testing.T) []row {
	t.Helper()
	if os.Getenv(dataEnv) == "" {
		t.Fatalf("set %s, or run make vendor-data DIR=...", dataEnv)
	}
	table, err := os.ReadFile(filepath.Join(os.Getenv(dataEnv), "expected.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	reader := csv.NewReader(strings.NewReader(string(table)))
	reader.Comma, reader.LazyQuotes, reader.FieldsPerRecord = '\t', true, 7
	records, err := reader.ReadAll()
	if err != nil || len(records) < 2 {
		t.Fatalf("expected.tsv has %d lines; error: %v", len(records), err)
	}
	var rows []row
	for _, fields := range records[1:] {
		fit, err := strconv.Atoi(fields[5])
		if err != nil {
			t.Fatal(err)
		}
		rows = append(rows, row{fields[0], strings.Split(fields[1], ","), strings.Split(fields[2], ","), fields[3], fields[4], fit})
	}
	return rows
}

// read returns the files' objects of one kind, in the default namespace and without their absent owners.
func read[T any](w *world.World, kind string, files ...string) []*T {
	w.T.Helper()
	var found []*T
	for _, file := range files {
		objects, err := sandbox.ReadYAML(filepath.Join(os.Getenv(dataEnv), file))
		w.Must(err)
		for _, object := range objects {
			if saved := object.(*unstructured.Unstructured); saved.GetKind() == kind {
				saved.SetNamespace(world.Namespace)
				saved.SetOwnerReferences(nil)
				var typed T
				w.Must(runtime.DefaultUnstructuredConverter.FromUnstructured(saved.Object, &typed))
				found = append(found, &typed)
			}
		}
	}
	return found
}

func TestAsManyPodsFitAsWithKubeScheduler(t *testing.T) {
	for _, r := range readRows(t) {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			w := &world.World{Cluster: sandbox.StartForTest(t, sandbox.Options{Controllers: true}), T: t}
			for _, class := range read[resourceapi.DeviceClass](w, "DeviceClass", r.classFiles...) {
				w.Create(class)
			}
			published := read[resourceapi.ResourceSlice](w, "ResourceSlice", r.sliceFiles...)
			w.Must(w.AddMachines(t.Context(), fleet.CPUOnly(*published[0].Spec.NodeName)))
			for _, slice := range published {
				w.Create(slice)
			}
			w.Schedule()
			ask, needed := r.asking(w)
			if needed != nil {
				w.Create(needed)
			}
			for i := range r.fit + 2 {
				w.Create(fleet.Pod(fmt.Sprintf("pod-%d", i), ask, withoutCPUOrMemory))
			}
			w.Settled(r.fit)
			w.Audit()
		})
	}
}

func withoutCPUOrMemory(pod *v1.Pod) { pod.Spec.Containers[0].Resources.Requests = nil }

// asking returns the way for a pod to ask for what the row names, and the claim or template that it needs, if any.
func (r row) asking(w *world.World) (fleet.PodOption, runtime.Object) {
	w.T.Helper()
	for _, template := range read[resourceapi.ResourceClaimTemplate](w, "ResourceClaimTemplate", r.claimFile) {
		if template.Name == r.claimName {
			return fleet.WithTemplate(template.Name), template
		}
	}
	for _, claim := range read[resourceapi.ResourceClaim](w, "ResourceClaim", r.claimFile) {
		switch {
		case claim.Name != r.claimName:
		case claim.Status.Allocation == nil:
			return fleet.WithClaim(claim.Name), claim
		default:
			// It was saved from a running pod, so each pod gets one like it.
			template := fleet.Template("saved")
			template.Spec.Spec = claim.Spec
			return fleet.WithTemplate(template.Name), template
		}
	}
	pods := read[v1.Pod](w, "Pod", r.claimFile)
	at := slices.IndexFunc(pods, func(pod *v1.Pod) bool { return pod.Name == r.claimName })
	if at < 0 {
		w.T.Fatalf("%s has no template, claim or pod named %s", r.claimFile, r.claimName)
	}
	return func(pod *v1.Pod) {
		pod.Spec.Containers[0].Resources.Limits = pods[at].Spec.Containers[0].Resources.Limits
	}, nil
}
