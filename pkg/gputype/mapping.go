package gputype

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Mapping is an operator's own type. It applies to the GPUs that meet all of its conditions.
type Mapping struct {
	Type string `json:"type"`
	// Product is a part of the product name in a device's attributes or a node's labels. Case is ignored.
	Product    string            `json:"product,omitempty"`
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	// Drivers and Resources also declare that these DRA drivers and device plugins offer GPUs.
	Drivers   []string          `json:"drivers,omitempty"`
	Resources []v1.ResourceName `json:"resources,omitempty"`
}

// Mappings are tried in order, before the built-in rules. Nil leaves only those.
type Mappings []Mapping

// Validate reports every mapping that could never be asked for, or that would apply to all GPUs.
func (mappings Mappings) Validate() error {
	var problems []error
	for _, m := range mappings {
		if len(validation.IsDNS1123Subdomain(m.Type)) > 0 {
			problems = append(problems, fmt.Errorf("type %q must consist of lower-case letters, digits, dashes and dots", m.Type))
		}
		if len(m.Product)+len(m.NodeLabels)+len(m.Drivers)+len(m.Resources) == 0 {
			problems = append(problems, fmt.Errorf("type %q needs a product, nodeLabels, drivers or resources", m.Type))
		}
	}
	return errors.Join(problems...)
}

// IsDriver tells whether a DRA driver publishes GPUs.
func (mappings Mappings) IsDriver(driver string) bool {
	return strings.Contains(driver, "gpu") || driver == "gaudi.intel.com" ||
		slices.ContainsFunc(mappings, func(m Mapping) bool { return slices.Contains(m.Drivers, driver) })
}

// Source is what is known of one GPU, apart from its node's labels.
type Source struct {
	// Either a DRA driver or a device plugin's resource offers the GPU.
	Driver   string
	Resource v1.ResourceName
	// Product and Memory, in bytes, come from a device's attributes. They may be empty.
	Product string
	Memory  int64
}

// TypeOf prefers the operator's mappings, then the device's own word, then the node's labels.
func (mappings Mappings) TypeOf(gpu Source, nodeLabels map[string]string) string {
	if gpu.Product == "" {
		gpu.Product, gpu.Memory = productIn(nodeLabels, Vendor(gpu.Driver+string(gpu.Resource)))
	}
	if gpu.Product == "" && modelResource.MatchString(string(gpu.Resource)) {
		gpu.Product = modelResource.FindStringSubmatch(string(gpu.Resource))[2]
	}
	for _, m := range mappings {
		offered := len(m.Drivers)+len(m.Resources) == 0 || slices.Contains(m.Drivers, gpu.Driver) || slices.Contains(m.Resources, gpu.Resource)
		if offered && strings.Contains(strings.ToLower(gpu.Product), strings.ToLower(m.Product)) &&
			labels.ValidatedSetSelector(m.NodeLabels).Matches(labels.Set(nodeLabels)) {
			return m.Type
		}
	}
	return cmp.Or(Normalise(gpu.Product, gpu.Memory), Unknown)
}

const nvidia = "nvidia.com"

// Vendor is equal for a DRA driver and a device plugin's resource that may offer the same GPUs.
func Vendor(driverOrResource string) string {
	domain, _, _ := strings.Cut(driverOrResource, "/")
	switch {
	case domain == "habana.ai":
		return "intel.com"
	case driverOrResource == volcanoResource:
		return nvidia
	}
	parts := strings.Split(domain, ".")
	return strings.Join(parts[max(len(parts)-2, 0):], ".")
}

// productLabels are in order of precision. Those without a vendor can describe any GPU.
var productLabels = []struct{ vendor, key string }{
	{nvidia, "nvidia.com/gpu.product"},
	{"amd.com", "amd.com/gpu.product-name"},
	{"amd.com", "beta.amd.com/gpu.product-name"},
	{"intel.com", "gpu.intel.com/product"},
	{"", gkeLabel},
	{"", "karpenter.k8s.aws/instance-gpu-name"},
	{"", "eks.amazonaws.com/instance-gpu-name"},
	{"", "karpenter.azure.com/sku-gpu-name"},
	{"", "k8s.amazonaws.com/accelerator"},
	{"", "doks.digitalocean.com/gpu-model"},
}

const gkeLabel = "cloud.google.com/gke-accelerator"

// amdModels names the PCI ids of data-centre GPUs, since virtual functions often report no product name.
var amdModels = map[string]string{"738c": "mi100", "740f": "mi210", "74a1": "mi300x", "74b5": "mi300x", "74a5": "mi325x", "74b9": "mi325x"}

func productIn(nodeLabels map[string]string, vendor string) (product string, memory int64) {
	for _, label := range productLabels {
		if product = nodeLabels[label.key]; product == "" || label.vendor != "" && label.vendor != vendor {
			continue
		}
		if label.key == gkeLabel && product == "nvidia-tesla-a100" {
			// GKE has another name for the larger one.
			return product, 40 * gibibyte
		}
		return product, memoryIn(nodeLabels)
	}
	if vendor == "amd.com" {
		return amdModels[nodeLabels["amd.com/gpu.device-id"]], 0
	}
	return "", 0
}

// memoryIn returns the bytes on one GPU, or zero.
func memoryIn(nodeLabels map[string]string) int64 {
	for _, key := range []string{"nvidia.com/gpu.memory", "karpenter.k8s.aws/instance-gpu-memory", "eks.amazonaws.com/instance-gpu-memory"} {
		if mebibytes := number(nodeLabels[key]); mebibytes > 0 {
			return mebibytes << 20
		}
	}
	return 0
}

// number is zero for text that is none.
func number(text string) int64 {
	value, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0
	}
	return value
}
