package gang

import v1 "k8s.io/api/core/v1"

// IsPlanned tells whether pod is in a plan that is being carried out. Its capacity is then kept from other pods.
func (d *Directory) IsPlanned(pod *v1.Pod) bool {
	if _, named := d.gangOf(pod); !named {
		return false
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	g := d.byPod[pod.UID]
	return g != nil && g.round.seatOf(pod) != nil
}

// IsShortOfRoom tells whether the last plan for the pod's gang failed because too few members fit.
func (d *Directory) IsShortOfRoom(pod *v1.Pod) bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	g := d.byPod[pod.UID]
	return g != nil && g.refusal != nil && g.refusal.cause == lacksRoom
}
