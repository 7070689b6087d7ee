package allocator

import (
	"strings"

	resourceapi "k8s.io/api/resource/v1"
)

// lookup finds an attribute or capacity, whose name may leave out the driver's own domain.
func lookup[V any](entries map[resourceapi.QualifiedName]V, driver string, name resourceapi.QualifiedName) (V, bool) {
	if value, found := entries[name]; found {
		return value, true
	}
	domain, id, qualified := strings.Cut(string(name), "/")
	if !qualified {
		value, found := entries[resourceapi.QualifiedName(driver+"/"+domain)]
		return value, found
	}
	value, found := entries[resourceapi.QualifiedName(id)]
	return value, found && domain == driver && !strings.Contains(id, "/")
}

func sameName(driver string, a, b resourceapi.QualifiedName) bool {
	return a == b || string(a) == driver+"/"+string(b) || string(b) == driver+"/"+string(a)
}
