// Package podcreation predicts what the API server's defaults, built-in admission plugins and validation make of a
// new pod.
package podcreation

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	nodelisters "k8s.io/client-go/listers/node/v1"
	schedulinglisters "k8s.io/client-go/listers/scheduling/v1"
	"k8s.io/client-go/tools/cache"
)

// ErrNotFound is wrapped by the error for a class that does not exist.
var ErrNotFound = errors.New("not found")

// Classes looks up the PriorityClass and the RuntimeClass of a pod.
type Classes struct {
	Priorities schedulinglisters.PriorityClassLister
	Runtimes   nodelisters.RuntimeClassLister
}

// NewClasses must be called before the factory is started. The lookups are valid once sources have synced.
func NewClasses(factory informers.SharedInformerFactory) (classes Classes, sources []cache.InformerSynced) {
	priorities, runtimes := factory.Scheduling().V1().PriorityClasses(), factory.Node().V1().RuntimeClasses()
	return Classes{Priorities: priorities.Lister(), Runtimes: runtimes.Lister()},
		[]cache.InformerSynced{priorities.Informer().HasSynced, runtimes.Informer().HasSynced}
}

// SetPriority sets spec.priority and spec.preemptionPolicy. If the class does not exist, it sets 0 and fails.
func (c Classes) SetPriority(pod *v1.Pod) error {
	pod.Spec.Priority, pod.Spec.PreemptionPolicy = new(int32(0)), nil
	class, err := c.findPriorityClass(pod.Spec.PriorityClassName)
	if class != nil {
		pod.Spec.Priority, pod.Spec.PreemptionPolicy = new(class.Value), class.PreemptionPolicy
	}
	return err
}

// findPriorityClass returns the global default, which may be nil, for an empty name.
func (c Classes) findPriorityClass(name string) (found *schedulingv1.PriorityClass, err error) {
	if name != "" {
		if found, err = c.Priorities.Get(name); err != nil {
			return nil, fmt.Errorf("PriorityClass %s was %w", name, ErrNotFound)
		}
		return found, nil
	}
	classes, err := c.Priorities.List(labels.Everything())
	for _, class := range classes {
		// Of several defaults, the API server takes the lowest.
		if class.GlobalDefault && (found == nil || class.Value < found.Value) {
			found = class
		}
	}
	return found, err
}

// AddRuntimeClass adds the overhead, node selector and tolerations of the pod's RuntimeClass.
func (c Classes) AddRuntimeClass(pod *v1.Pod) error {
	class, err := c.findRuntimeClass(pod.Spec.RuntimeClassName)
	if class == nil {
		return err
	}
	if class.Overhead != nil {
		pod.Spec.Overhead = class.Overhead.PodFixed.DeepCopy()
	}
	if class.Scheduling == nil {
		return nil
	}
	if labels.Conflicts(pod.Spec.NodeSelector, class.Scheduling.NodeSelector) {
		return fmt.Errorf("spec.nodeSelector conflicts with that of RuntimeClass %s", class.Name)
	}
	pod.Spec.NodeSelector = labels.Merge(pod.Spec.NodeSelector, class.Scheduling.NodeSelector)
	pod.Spec.Tolerations = slices.Concat(pod.Spec.Tolerations, class.Scheduling.Tolerations)
	return nil
}

// removeRuntimeClass reverts AddRuntimeClass for the named class, except for what template has too.
func (c Classes) removeRuntimeClass(pod *v1.Pod, name *string, template *v1.PodSpec) {
	pod.Spec.Overhead = nil
	class, _ := c.findRuntimeClass(name) // A class that was deleted since has left nothing that could be recognized.
	if class == nil || class.Scheduling == nil {
		return
	}
	maps.DeleteFunc(pod.Spec.NodeSelector, func(key, value string) bool {
		return class.Scheduling.NodeSelector[key] == value && template.NodeSelector[key] != value
	})
	pod.Spec.Tolerations = slices.DeleteFunc(pod.Spec.Tolerations, func(toleration v1.Toleration) bool {
		return hasToleration(class.Scheduling.Tolerations, toleration) && !hasToleration(template.Tolerations, toleration)
	})
}

func hasToleration(tolerations []v1.Toleration, toleration v1.Toleration) bool {
	return slices.ContainsFunc(tolerations, func(t v1.Toleration) bool { return equality.Semantic.DeepEqual(t, toleration) })
}

func (c Classes) findRuntimeClass(name *string) (*nodev1.RuntimeClass, error) {
	if name == nil {
		return nil, nil
	}
	class, err := c.Runtimes.Get(*name)
	if err != nil {
		return nil, fmt.Errorf("RuntimeClass %s was %w", *name, ErrNotFound)
	}
	return class, nil
}
