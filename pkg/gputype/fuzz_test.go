package gputype

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

// A pod that names a product, or the type that a message lists for it, must get that product.
func FuzzNormalise(f *testing.F) {
	for _, product := range []string{"NVIDIA A100-SXM4-80GB", "AMD_Instinct_MI300X_OAM", "Tesla-T4-SHARED", "rtxa6000", "A100-SXM4-40GB-MIG-1g.5gb"} {
		f.Add(product, int64(40<<30))
	}
	f.Fuzz(func(t *testing.T, product string, memory int64) {
		gpuType := Normalise(product, memory)
		if gpuType != "" && Parse(gpuType).Rank(gpuType) != 0 {
			t.Errorf("the type %q does not cover itself", gpuType)
		}
		if wanted := Parse(product); len(wanted) == 1 && !strings.Contains(product, ",") && wanted.Rank(gpuType) != 0 {
			t.Errorf("the product %q does not cover its type %q", product, gpuType)
		}
	})
}

// Whatever a node's labels say, a unit is some part of one GPU, and has a type that a pod can ask for.
func FuzzLabels(f *testing.F) {
	f.Add("nvidia.com/gpu", "NVIDIA-A30-MIG-2g.12gb", "4", "1g.5gb")
	f.Add("nvidia.com/mig-1c.3g.20gb.shared", "NVIDIA-A100", "40960", "")
	f.Add("amd.com/gpu", "", "-1", "cpx_nps4")
	f.Fuzz(func(t *testing.T, resource, product, amount, partition string) {
		labels := map[string]string{
			"nvidia.com/gpu.product": product, "amd.com/gpu.device-id": product, gkeLabel: product,
			"nvidia.com/gpu.memory": amount, strings.TrimSuffix(resource, ".shared") + ".replicas": amount,
			"cloud.google.com/gke-gpu-partition-size": partition, "amd.com/compute-memory-partition": partition,
		}
		for _, group := range Mappings(nil).CountPluginGPUs(newNode(labels, map[v1.ResourceName]int64{v1.ResourceName(resource): 8})) {
			if unit := group.Resources[0].Unit; !(unit > 0 && unit <= 1) || group.Count < 1 || group.Count > 8 {
				t.Errorf("8 units of %v GPUs each make %d GPUs", unit, group.Count)
			}
		}
		if gpuType := Mappings(nil).TypeOf(Source{Resource: v1.ResourceName(resource)}, labels); len(Parse(gpuType)) != 1 || Parse(gpuType).Rank(gpuType) != 0 {
			t.Errorf("the type %q cannot be asked for", gpuType)
		}
	})
}
