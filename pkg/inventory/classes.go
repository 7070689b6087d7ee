package inventory

import (
	"cmp"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// SetClass adds or updates a DeviceClass.
func (inv *Inventory) SetClass(class *resourceapi.DeviceClass) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.classes[class.Name] = class
	inv.classesChanged()
}

// RemoveClass forgets a DeviceClass.
func (inv *Inventory) RemoveClass(class *resourceapi.DeviceClass) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	delete(inv.classes, class.Name)
	inv.classesChanged()
}

func (inv *Inventory) classesChanged() {
	inv.classChanges++
	inv.waiting.wakeAll()
}

// Class returns the DeviceClass of that name, or nil.
func (inv *Inventory) Class(name string) *resourceapi.DeviceClass {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	return inv.class(name)
}

func (inv *Inventory) class(name string) *resourceapi.DeviceClass { return inv.classes[name] }

// classServing returns the class behind an extended resource, or nil. Of several, the API prefers the newest, then the first by name.
func (inv *Inventory) classServing(resource v1.ResourceName) *resourceapi.DeviceClass {
	if name, implicit := strings.CutPrefix(string(resource), resourceapi.ResourceDeviceClassPrefix); implicit {
		return inv.classes[name]
	}
	var best *resourceapi.DeviceClass
	for _, class := range inv.classes {
		if ptr.Deref(class.Spec.ExtendedResourceName, "") == string(resource) &&
			(best == nil || cmp.Or(class.CreationTimestamp.Compare(best.CreationTimestamp.Time), strings.Compare(best.Name, class.Name)) > 0) {
			best = class
		}
	}
	return best
}
