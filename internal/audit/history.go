package audit

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

// Timestamp identifies a write by its resourceVersion and by the time at which it was observed.
type Timestamp struct {
	Revision int64
	Time     time.Time
}

func (t Timestamp) isSet() bool { return t.Revision != 0 }

// Change is one write to an API object.
type Change struct {
	Timestamp
	// Object is the object after the write or, if Deleted is set, its last version.
	Object  metav1.Object
	Deleted bool
}

// Interval is a period of time.
type Interval struct{ Start, End time.Time }

// DeleteRequest is a request to delete or evict a pod. It may have failed.
type DeleteRequest struct {
	Time          time.Time
	FromScheduler bool
}

// History is every write to a cluster's objects.
type History struct {
	// Changes are in the order of their revisions, across all kinds.
	Changes []Change
	// SchedulerName is the spec.schedulerName of the pods that the audited scheduler binds.
	SchedulerName string
	// DeleteRequests is keyed by the pod's NAMESPACE/NAME, and ordered by time.
	DeleteRequests map[string][]DeleteRequest
	// Outages are the periods in which the leader or the API server was stopped, or was recovering.
	Outages []Interval
}

// CheckEveryRevision runs check on the state after each change, and returns its first error.
func (h History) CheckEveryRevision(check func(State) error) error {
	var state State
	for _, change := range h.Changes {
		if !state.Apply(change) {
			continue
		}
		if err := check(state); err != nil {
			return fmt.Errorf("revision %d: %w", change.Revision, err)
		}
	}
	return nil
}

// HasOutage tells whether an outage overlaps the period from start to end.
func (h History) HasOutage(start, end time.Time) bool {
	return slices.ContainsFunc(h.Outages, func(outage Interval) bool {
		return !outage.Start.After(end) && !outage.End.Before(start)
	})
}

// Apply updates s with a change, and returns false if State has no field for its kind. Earlier copies
// of s keep their contents.
func (s *State) Apply(change Change) bool {
	switch object := change.Object.(type) {
	case *v1.Node:
		s.Nodes = replaceObject(s.Nodes, object, change.Deleted)
	case *v1.Pod:
		s.Pods = replaceObject(s.Pods, object, change.Deleted)
	case *resourceapi.DeviceClass:
		s.Classes = replaceObject(s.Classes, object, change.Deleted)
	case *resourceapi.ResourceSlice:
		s.Slices = replaceObject(s.Slices, object, change.Deleted)
	case *resourceapi.DeviceTaintRule:
		s.TaintRules = replaceObject(s.TaintRules, object, change.Deleted)
	case *resourceapi.ResourceClaim:
		s.Claims = replaceObject(s.Claims, object, change.Deleted)
	case *PodGroup:
		s.PodGroups = replaceObject(s.PodGroups, object, change.Deleted)
	case *v1alpha1.SpreadPolicy:
		s.SpreadPolicies = replaceObject(s.SpreadPolicies, object, change.Deleted)
	default:
		return false
	}
	return true
}

// replaceObject returns a copy of objects in which object is added, replaced or removed.
func replaceObject[T metav1.Object](objects []T, object T, remove bool) []T {
	index := slices.IndexFunc(objects, func(other T) bool {
		return other.GetName() == object.GetName() && other.GetNamespace() == object.GetNamespace()
	})
	if index < 0 {
		if remove {
			return objects
		}
		return append(slices.Clip(objects), object)
	}
	objects = slices.Clone(objects)
	if remove {
		return slices.Delete(objects, index, index+1)
	}
	objects[index] = object
	return objects
}

// filter returns the items for which keep is true, in a new slice.
func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
