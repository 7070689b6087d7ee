package live

import v1 "k8s.io/api/core/v1"

// PodObserver receives each pod event just before the inventory does. It can thus nominate
// the capacity of a removed pod before any pending pod finds that capacity free.
type PodObserver interface {
	SetPod(*v1.Pod)
	RemovePod(*v1.Pod)
}

// AddPodObserver must be called before the informers start.
func (f *Fleet) AddPodObserver(observer PodObserver) {
	f.podObservers = append(f.podObservers, observer)
}

func (f *Fleet) setPod(pod *v1.Pod) {
	for _, observer := range f.podObservers {
		observer.SetPod(pod)
	}
	f.SetPod(pod)
}

func (f *Fleet) removePod(pod *v1.Pod) {
	for _, observer := range f.podObservers {
		observer.RemovePod(pod)
	}
	f.RemovePod(pod)
}
