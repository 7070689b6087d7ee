// Package overview tells which GPUs a cluster has, and which workloads use them.
package overview

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/gputype"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/snapshot"
)

// Cluster is a snapshot as the scheduler's inventory sees it.
type Cluster struct {
	saved     *snapshot.Snapshot
	inventory *inventory.Inventory
	templates map[types.NamespacedName]*resourceapi.ResourceClaimTemplate
	gpuTypes  gputype.Mappings
	// gpuClasses are the classes whose selectors name a GPU driver.
	gpuClasses sets.Set[string]
	// canUseTypes caches Inventory.CanUseTypes during one listing.
	canUseTypes map[inventory.Kind]bool
}

// New takes stock of a snapshot.
func New(saved *snapshot.Snapshot, settings inventory.Settings) *Cluster {
	inv := inventory.New()
	inv.AddSettings(settings)
	for _, object := range saved.Objects() {
		switch o := object.(type) {
		case *v1.Node:
			inv.SetNode(o)
		case *resourceapi.DeviceClass:
			inv.SetClass(o)
		case *resourceapi.ResourceSlice:
			inv.SetSlice(o)
		case *resourceapi.DeviceTaintRule:
			inv.SetTaintRule(o)
		case *resourceapi.ResourceClaim:
			inv.SetClaim(o)
		case *v1.Pod:
			// Other pods hold GPUs only through their claims.
			if len(extendedResources(&o.Spec)) > 0 {
				inv.SetPod(o)
			}
		}
	}
	return Over(saved, inv, settings.GPUTypes)
}

// Over is New with an inventory that has the snapshot's objects already.
func Over(saved *snapshot.Snapshot, inv *inventory.Inventory, gpuTypes gputype.Mappings) *Cluster {
	c := &Cluster{saved: saved, inventory: inv, templates: snapshot.ByName[*resourceapi.ResourceClaimTemplate](saved), gpuTypes: gpuTypes, gpuClasses: sets.New[string]()}
	for _, class := range snapshot.All[*resourceapi.DeviceClass](saved) {
		if namesGPUDriver(class, gpuTypes) {
			c.gpuClasses.Insert(class.Name)
		}
	}
	return c
}

func (c *Cluster) noteAbsentTypes(types gputype.Wanted) {
	if len(types) > 0 {
		if description := types.DescribeAbsent(c.inventory.ListGPUTypes()); description != "" {
			c.saved.Note("%s", description)
		}
	}
}

// Filter picks the rows of a listing. Its zero value picks all.
type Filter struct {
	// Namespace is empty for all.
	Namespace string
	// Fragment is a part of the name. Case is ignored.
	Fragment string
	Types    gputype.Wanted
	Labels   labels.Selector
	Fields   fields.Selector
}

func (f Filter) admits(name string, objectLabels map[string]string) bool {
	return strings.Contains(strings.ToLower(name), strings.ToLower(f.Fragment)) && (f.Labels == nil || f.Labels.Matches(labels.Set(objectLabels)))
}

func (f Filter) admitsFields(values fields.Set) bool {
	return f.Fields == nil || f.Fields.Matches(values)
}

// checkFields refuses a field that would silently match nothing.
func (f Filter) checkFields(supported ...string) error {
	if f.Fields == nil {
		return nil
	}
	for _, requirement := range f.Fields.Requirements() {
		if !slices.Contains(supported, requirement.Field) {
			return fmt.Errorf("cannot select by field %q; use %s", requirement.Field, strings.Join(supported, ", "))
		}
	}
	return nil
}

// extendedResources names the resources, other than Kubernetes' own, that any container has a limit for.
func extendedResources(spec *v1.PodSpec) []v1.ResourceName {
	var names []v1.ResourceName
	for _, containers := range [][]v1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			for name := range containers[i].Resources.Limits {
				if strings.Contains(string(name), "/") && !slices.Contains(names, name) {
					names = append(names, name)
				}
			}
		}
	}
	return names
}

// Allocated lists a pod's claims that have devices.
func (c *Cluster) Allocated(pod *v1.Pod) []*resourceapi.ResourceClaim {
	keys := claims.Keys(pod)
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		keys = append(keys, claims.Key{Namespace: pod.Namespace, Name: extended.ResourceClaimName})
	}
	var allocated []*resourceapi.ResourceClaim
	for _, key := range keys {
		if claim := c.inventory.Claim(key); claim != nil && claim.Status.Allocation != nil && !slices.Contains(allocated, claim) {
			allocated = append(allocated, claim)
		}
	}
	return allocated
}

// DeviceNames gives each device of an allocation as driver/pool/device.
func DeviceNames(allocation *resourceapi.AllocationResult) []string {
	names := make([]string, len(allocation.Devices.Results))
	for i, result := range allocation.Devices.Results {
		names[i] = result.Driver + "/" + result.Pool + "/" + result.Device
	}
	return names
}
