// Package snapshot holds the API objects that decide where GPU pods go, fetched from a cluster or read from files.
package snapshot

import (
	"fmt"
	"reflect"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/inventory"
)

// GCPercent suits a process that loads one snapshot. Most of what it allocates is in use until it ends, so collecting often would only cost time.
const GCPercent = 200

// Object is an API object of one of the kinds.
type Object interface {
	runtime.Object
	metav1.Object
}

// Snapshot keeps the objects of each kind in the order in which they came.
type Snapshot struct {
	objects map[reflect.Type][]Object
	// Notes tell the user what was assumed or left out, here or in working out an answer.
	Notes []string
	// Skipped has the objects of other kinds that the files had.
	Skipped []SkippedObject
	// listed has the types that an API server has listed.
	listed sets.Set[reflect.Type]
}

// SkippedObject is an object of a kind that a snapshot cannot hold.
type SkippedObject struct {
	Kind, Name string
	// HasPodSpec says that it has containers or GPU resources, so that some controller may create pods for it.
	HasPodSpec bool
}

// New returns a snapshot of the given objects.
func New(objects ...Object) *Snapshot {
	s := &Snapshot{objects: map[reflect.Type][]Object{}, listed: sets.New[reflect.Type]()}
	s.Add(objects...)
	return s
}

// Add appends objects, without looking for others of the same name.
func (s *Snapshot) Add(objects ...Object) {
	for _, object := range objects {
		goType := reflect.TypeOf(object)
		s.objects[goType] = append(s.objects[goType], object)
	}
}

// Note adds to the Notes, unless they say so already.
func (s *Snapshot) Note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(s.Notes, note) {
		s.Notes = append(s.Notes, note)
	}
}

// Objects lists everything, with nodes before their devices, and claims before their pods.
func (s *Snapshot) Objects() []Object {
	var objects []Object
	for _, k := range allKinds {
		objects = append(objects, s.objects[k.goType]...)
	}
	return objects
}

// All lists the objects of one type.
func All[T Object](s *Snapshot) []T {
	objects := s.objects[reflect.TypeFor[T]()]
	typed := make([]T, len(objects))
	for i, object := range objects {
		typed[i] = object.(T)
	}
	return typed
}

// IsListed tells whether an API server has listed a type, so that an absent object is known not to exist.
func IsListed[T Object](s *Snapshot) bool { return s.listed.Has(reflect.TypeFor[T]()) }

// IsStored tells whether an object was saved from an API server, as opposed to written as a manifest.
func IsStored(object metav1.Object) bool { return object.GetResourceVersion() != "" }

// ByName indexes the objects of one type.
func ByName[T Object](s *Snapshot) map[types.NamespacedName]T {
	objects := s.objects[reflect.TypeFor[T]()]
	index := make(map[types.NamespacedName]T, len(objects))
	for _, object := range objects {
		index[NameOf(object)] = object.(T)
	}
	return index
}

// Drop removes the objects of one type that pass a test.
func Drop[T Object](s *Snapshot, unwanted func(T) bool) {
	goType := reflect.TypeFor[T]()
	s.objects[goType] = slices.DeleteFunc(s.objects[goType], func(object Object) bool { return unwanted(object.(T)) })
}

// Apply puts each object in the place of the one of its name, or else adds it. It returns how many it replaced.
func (s *Snapshot) Apply(objects ...Object) (replaced int) {
	places := map[reflect.Type]map[types.NamespacedName]int{}
	for _, object := range objects {
		goType := reflect.TypeOf(object)
		if places[goType] == nil {
			places[goType] = map[types.NamespacedName]int{}
			for at, present := range s.objects[goType] {
				places[goType][NameOf(present)] = at
			}
		}
		if at, found := places[goType][NameOf(object)]; found {
			s.objects[goType][at] = object
			replaced++
		} else {
			places[goType][NameOf(object)] = len(s.objects[goType])
			s.Add(object)
		}
	}
	return replaced
}

// NameOf returns an object's namespace and name.
func NameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// Finished tells whether a pod has ended, and so takes no room.
func Finished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// Default fills in what the API server would, as the object is created.
// It also clamps a pod's quantities, as the scheduler's informer does.
func Default(object runtime.Object) {
	if pod, isPod := object.(*v1.Pod); isPod {
		inventory.ClampQuantities(pod)
	}
	scheme.Default(object)
}
