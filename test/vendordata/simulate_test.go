//go:build vendordata

package vendordata

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/kubectl"
	"gpusched.io/gpusched/internal/world"
)

// The files go to the plugin as they are. The offered pods outrank any that the files bring along.
func TestSimulateFitsAsManyPodsAsKubeScheduler(t *testing.T) {
	for _, r := range readRows(t) {
		t.Run(r.name, func(t *testing.T) {
			ask, needed := r.asking(&world.World{T: t})
			var objects []runtime.Object
			if needed != nil {
				objects = append(objects, needed)
			}
			for i := range r.fit + 2 {
				objects = append(objects, fleet.Pod(fmt.Sprintf("offered-%d", i), ask, withoutCPUOrMemory, func(pod *v1.Pod) { pod.Spec.Priority = new(int32(1)) }))
			}
			var paths []string
			for _, file := range slices.Concat(r.sliceFiles, r.classFiles, []string{r.claimFile}) {
				paths = append(paths, filepath.Join(os.Getenv(dataEnv), file))
			}
			pods, notes := kubectl.Simulate(t, kubectl.Encode(t, objects...), append(paths, "-")...)
			placed := len(slices.DeleteFunc(pods, func(pod kubectl.Placement) bool { return pod.Node == "" || !strings.HasPrefix(pod.Name, "offered-") }))
			if strings.Contains(notes, "1 allocated claim(s)") {
				// The saved claim has one of the places.
				placed++
			}
			if placed != r.fit || !strings.Contains(notes, "assuming a large node") {
				t.Errorf("%d pods fit, want %d; notes:\n%s", placed, r.fit, notes)
			}
		})
	}
}
