package allocator

import (
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
)

// maxConfig is how many configuration entries the API accepts in an allocation. A claim and three classes can each be valid, and exceed it together.
const maxConfig = 2 * resourceapi.DeviceConfigMaxSize

// configuration lists each class's entries once and then the claim's, since drivers let later entries win.
func configuration(chosen []*alternative, ofClaim []resourceapi.DeviceClaimConfiguration) []resourceapi.DeviceAllocationConfiguration {
	var entries []resourceapi.DeviceAllocationConfiguration
	add := func(source resourceapi.AllocationConfigSource, refs []string, config resourceapi.DeviceConfiguration) {
		covered := 0
		for _, a := range chosen {
			if a.isAmong(refs) {
				covered++
			}
		}
		if covered == len(chosen) {
			refs = nil
		} else if covered == 0 {
			return
		}
		entries = append(entries, resourceapi.DeviceAllocationConfiguration{Source: source, Requests: refs, DeviceConfiguration: config})
	}
	for i, a := range chosen {
		sameClass := func(b *alternative) bool { return b.DeviceClassName == a.DeviceClassName }
		if len(a.class.Spec.Config) == 0 || slices.IndexFunc(chosen, sameClass) < i {
			continue
		}
		var refs []string
		for _, b := range chosen {
			if sameClass(b) {
				refs = append(refs, b.ref)
			}
		}
		for _, config := range a.class.Spec.Config {
			add(resourceapi.AllocationConfigSourceClass, refs, config.DeviceConfiguration)
		}
	}
	for _, config := range ofClaim {
		add(resourceapi.AllocationConfigSourceClaim, config.Requests, config.DeviceConfiguration)
	}
	return entries
}

// isAmong tells whether a constraint or a configuration entry with this list of requests applies to the alternative.
func (a *alternative) isAmong(refs []string) bool {
	return len(refs) == 0 || slices.Contains(refs, a.ref) || slices.Contains(refs, resourceclaim.BaseRequestRef(a.ref))
}

// crowdedClaim is a claim whose choice of alternatives decides whether it stays within maxConfig.
type crowdedClaim struct {
	claim  int
	config []resourceapi.DeviceClaimConfiguration
}

// copyConfigRequests copies of each entry only the request names, which decide whether it counts towards maxConfig.
func copyConfigRequests(config []resourceapi.DeviceClaimConfiguration) []resourceapi.DeviceClaimConfiguration {
	copied := make([]resourceapi.DeviceClaimConfiguration, len(config))
	for i := range config {
		copied[i].Requests = slices.Clone(config[i].Requests)
	}
	return copied
}

// mayOverflow tells whether a claim and all the classes that it names have more than maxConfig entries.
func mayOverflow(spec *resourceapi.DeviceClaim, classes []*resourceapi.DeviceClass) bool {
	entries := len(spec.Config)
	for _, class := range classes {
		entries += len(class.Spec.Config)
	}
	return entries > maxConfig
}

// limitConfig refuses a claim that has too many entries whatever it chooses, and leaves any other to the search.
func (s *Shape) limitConfig(c crowdedClaim) error {
	unavoidable := make([]int, len(s.requests))
	for r, request := range s.requests {
		if unavoidable[r] = request.first; request.end-request.first > 1 {
			unavoidable[r] = len(s.alternatives)
		}
	}
	if entries := s.countConfig(c, unavoidable); entries > maxConfig {
		return fmt.Errorf("has %d config entries with those of its classes, and an allocation can hold %d", entries, maxConfig)
	}
	s.crowded = append(s.crowded, c)
	return nil
}

// countConfig leaves out the requests whose choice is still open.
func (s *Shape) countConfig(c crowdedClaim, choices []int) int {
	var chosen []*alternative
	for r, request := range s.requests {
		if request.claim == c.claim && choices[r] < len(s.alternatives) {
			chosen = append(chosen, &s.alternatives[choices[r]])
		}
	}
	return len(configuration(chosen, c.config))
}
