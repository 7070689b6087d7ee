package inventory

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"gpusched.io/gpusched/pkg/gputype"
)

// Settings are an operator's own descriptions of the fleet.
type Settings struct {
	// GPUTypes are tried before the built-in ones.
	GPUTypes gputype.Mappings `json:"gpuTypes"`
	// NodePoolLabels name a node's pool. They are tried before those of the clouds and autoscalers.
	NodePoolLabels []string `json:"nodePoolLabels"`
}

// Validate reports every invalid entry.
func (s Settings) Validate() error {
	var errs []error
	if err := s.GPUTypes.Validate(); err != nil {
		errs = append(errs, fmt.Errorf("gpuTypes: %w", err))
	}
	for _, label := range s.NodePoolLabels {
		if problems := content.IsLabelKey(label); len(problems) > 0 {
			errs = append(errs, fmt.Errorf("nodePoolLabels: %q: %s", label, problems[0]))
		}
	}
	return errors.Join(errs...)
}

// Add appends the entries of other.
func (s *Settings) Add(other Settings) {
	s.GPUTypes, s.NodePoolLabels = append(s.GPUTypes, other.GPUTypes...), append(s.NodePoolLabels, other.NodePoolLabels...)
}

// AddSettings adds to the settings so far.
func (inv *Inventory) AddSettings(settings Settings) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.settings.Add(settings)
	inv.classesChanged()
	for _, n := range inv.nodes {
		n.forgetHardware()
		inv.gained(n)
	}
}
