package chaos

import (
	"path/filepath"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

const (
	rackLabel = "rack"
	// overriderNamespace keeps the fail-closed overriders webhook away from the other workloads.
	overriderNamespace = "overriders"
)

// machines have 33 GPUs: few enough that the workloads compete for them.
var machines = []fleet.Machine{
	withRack("a", fleet.H100("dra-0", 4)),
	withRack("a", fleet.H100("dra-1", 4)),
	withRack("b", fleet.H100("dra-2", 4)),
	withRack("b", fleet.H100WithFabrics("dra-3", 4)),
	withRack("c", fleet.A100("dra-4", 4)),
	withRack("a", fleet.DevicePlugin("plugin-0", fleet.NVIDIAResource, 4, nil)),
	withRack("b", fleet.DevicePlugin("plugin-1", fleet.NVIDIAResource, 4, nil)),
	withRack("c", fleet.SharedH100("shared-0", 2)),
	withRack("c", fleet.MIGH100("mig-0", 2)),
	withRack("b", fleet.UniformMIGH100("mig-1", 1)),
	fleet.CPUOnly(launcherNode),
}

const launcherNode = "cpu-0"

var claimTemplates = map[string]fleet.Part{
	"one-gpu":      fleet.GPUs(1),
	"two-gpus":     fleet.GPUs(2),
	"four-gpus":    fleet.GPUs(4),
	"gpu-pair":     fleet.SeparateGPUs(2),
	"fabric-pair":  fleet.GPUsOnOneFabric(2),
	"derived-pair": fleet.GPUsOnOneDerivedRoot(2),
	"share":        fleet.MemoryShare("30Gi"),
	"mig-1g":       fleet.MIG("1g.10gb", 1),
	"mig-3g":       fleet.MIG("3g.40gb", 1),
	"fallback":     fleet.FirstAvailable("any", fleet.MIG("2g.20gb", 1), fleet.MemoryShare("20Gi")),
}

// priorityClasses holds the classes of workloads. The empty name is priority 0.
var priorityClasses = []string{"", "low", "low", "medium", "high", "non-preempting"}

func withRack(rack string, machine fleet.Machine) fleet.Machine {
	return machine.WithLabels(map[string]string{rackLabel: rack})
}

// createSharedObjects creates the objects that belong to no workload.
func (e *environment) createSharedObjects() {
	crdPaths, err := filepath.Glob("../../manifests/crds/*.yaml")
	e.Must(err)
	e.Must(e.ApplyFiles(e.T.Context(), crdPaths...))
	e.Create(
		&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: overriderNamespace}},
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "low"}, Value: 10},
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "medium"}, Value: 20},
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "high"}, Value: 30},
		&schedulingv1.PriorityClass{
			ObjectMeta: metav1.ObjectMeta{Name: "non-preempting"}, Value: 25, PreemptionPolicy: new(v1.PreemptNever),
		},
	)
	for _, namespace := range []string{world.Namespace, overriderNamespace} {
		for name, part := range claimTemplates {
			template := fleet.Template(name, part)
			template.Namespace = namespace
			e.Create(template)
		}
	}
}
