package snapshot

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/allocator"
)

// largeNode has the kubelet's default number of pods, and more of all else than a real node.
var largeNode = v1.ResourceList{
	v1.ResourceCPU: resource.MustParse("1024"), v1.ResourceMemory: resource.MustParse("16Ti"),
	v1.ResourceEphemeralStorage: resource.MustParse("100Ti"), v1.ResourcePods: resource.MustParse("110"),
}

// Mend makes a whole cluster of objects that were saved in parts, and notes what it assumes.
func (s *Snapshot) Mend() {
	s.countSlices()
	s.assumeNodes()
	s.linkClaims()
}

// assignUIDs also replaces the UID that a copy of an object has kept.
func (s *Snapshot) assignUIDs() {
	seen := sets.New[types.UID]()
	for _, object := range s.Objects() {
		if object.GetUID() == "" || seen.Has(object.GetUID()) {
			object.SetUID(types.UID(object.GetObjectKind().GroupVersionKind().Kind + "/" + NameOf(object).String()))
		}
		seen.Insert(object.GetUID())
	}
}

// countSlices takes a pool that states no size as complete.
func (s *Snapshot) countSlices() {
	type generation struct {
		pool   allocator.PoolID
		number int64
	}
	generationOf := func(slice *resourceapi.ResourceSlice) generation {
		return generation{allocator.PoolOf(slice), slice.Spec.Pool.Generation}
	}
	saved, counts := All[*resourceapi.ResourceSlice](s), map[generation]int64{}
	for _, slice := range saved {
		counts[generationOf(slice)]++
	}
	for _, slice := range saved {
		if slice.Spec.Pool.ResourceSliceCount == 0 {
			slice.Spec.Pool.ResourceSliceCount = counts[generationOf(slice)]
		}
	}
}

func (s *Snapshot) assumeNodes() {
	absent := sets.New[string]()
	for _, slice := range All[*resourceapi.ResourceSlice](s) {
		absent.Insert(ptr.Deref(slice.Spec.NodeName, ""))
		for i := range slice.Spec.Devices {
			absent.Insert(ptr.Deref(slice.Spec.Devices[i].NodeName, ""))
		}
	}
	for _, node := range All[*v1.Node](s) {
		absent.Delete(node.Name)
	}
	for _, name := range sets.List(absent.Delete("")) {
		labels := map[string]string{v1.LabelHostname: name, v1.LabelOSStable: "linux"}
		s.Add(&v1.Node{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("Node/" + name), Labels: labels},
		})
	}
	var assumed []string
	for _, node := range All[*v1.Node](s) {
		// A real node reports conditions, even while it has nothing to offer.
		if len(node.Status.Allocatable) == 0 && len(node.Status.Conditions) == 0 {
			node.Status.Allocatable, node.Status.Capacity = maps.Clone(largeNode), maps.Clone(largeNode)
			assumed = append(assumed, node.Name)
		}
	}
	if len(assumed) > 0 {
		s.Note("assuming a large node (%s CPUs, %s of memory, %s pods), as no Node object gives the size of %s",
			largeNode.Cpu(), largeNode.Memory(), largeNode.Pods(), someOf(assumed))
	}
}

// linkClaims goes by name, since UIDs are often edited out of one file and left in another.
func (s *Snapshot) linkClaims() {
	pods := ByName[*v1.Pod](s)
	var orphans []string
	for _, claim := range All[*resourceapi.ResourceClaim](s) {
		used := false
		link := func(name string, uid *types.UID) {
			if pod := pods[types.NamespacedName{Namespace: claim.Namespace, Name: name}]; pod != nil {
				*uid, used = pod.UID, true
			}
		}
		for i, owner := range claim.OwnerReferences {
			if owner.Kind == "Pod" {
				link(owner.Name, &claim.OwnerReferences[i].UID)
			}
		}
		for i, user := range claim.Status.ReservedFor {
			if user.Resource == "pods" {
				link(user.Name, &claim.Status.ReservedFor[i].UID)
			}
		}
		if claim.Status.Allocation != nil && !used {
			orphans = append(orphans, NameOf(claim).String())
		}
	}
	if slices.Sort(orphans); len(orphans) > 0 {
		s.Note("counting the devices of %d allocated claim(s) as in use, though their pods are absent: %s", len(orphans), someOf(orphans))
	}
}
