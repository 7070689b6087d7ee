package gputype

import (
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// volcanoResource is the resource of Volcano's vGPU device plugin, which shares NVIDIA's GPUs.
const volcanoResource = "volcano.sh/vgpu-number"

var (
	gpuResource = regexp.MustCompile(`^(nvidia\.com/(gpu|gpu[-_.].+|mig-.+)|amd\.com/(gpu|[sdtqc]px_nps\d)|` +
		`gpu\.intel\.com/(i915|xe)|intel\.com/(gpu|gaudi)|habana\.ai/gaudi|` + regexp.QuoteMeta(volcanoResource) + `)$`)
	// modelResource is a resource that was renamed after a model. NVIDIA's NICs have resources in the same domain.
	modelResource = regexp.MustCompile(`(?i)^nvidia\.com/(.*[-_.])?` +
		`(a\d{2,4}g?|h\d{2,3}|l(4|20|40s?)|t4|v100s?|p100|(b|gb|gh)\d{3}|rtx[a-z\d]*)([-_.].*)?$`)
)

// IsResource tells whether an extended resource counts GPUs or parts of them.
func (mappings Mappings) IsResource(name v1.ResourceName) bool {
	return gpuResource.MatchString(string(name)) || modelResource.MatchString(string(name)) ||
		slices.ContainsFunc(mappings, func(m Mapping) bool { return slices.Contains(m.Resources, name) })
}

// IsRDMA tells whether an extended resource is a way onto an RDMA network. Its units are slots, and say nothing about GPUs.
func IsRDMA(name v1.ResourceName) bool {
	return strings.HasPrefix(string(name), "rdma/") || name == "vpc.amazonaws.com/efa"
}
