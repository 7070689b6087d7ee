package gputype

import (
	"math"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestNormalise(t *testing.T) {
	for product, want := range map[string]string{
		"NVIDIA H100 80GB HBM3":             "h100",
		"NVIDIA-H100-PCIe":                  "h100",
		"NVIDIA H100 NVL":                   "h100-nvl",
		"nvidia-h100-mega-80gb":             "h100",
		"nvidia-h200-141gb":                 "h200",
		"NVIDIA A100-SXM4-40GB":             "a100-40gb",
		"NVIDIA-A100-80GB-PCIe-SHARED":      "a100-80gb",
		"A100-SXM4-40GB-MIG-1g.5gb":         "a100-40gb",
		"Tesla-V100-SXM2-32GB":              "v100-32gb",
		"Tesla-T4":                          "t4",
		"NVIDIA A10G":                       "a10g",
		"NVIDIA GB200":                      "gb200",
		"NVIDIA GeForce RTX 4090":           "rtx-4090",
		"NVIDIA RTX 6000 Ada Generation":    "rtx-6000-ada",
		"rtx6000ada":                        "rtx-6000-ada",
		"AMD_Instinct_MI300X_OAM":           "mi300x",
		"AMD_Instinct_MI325X_VF":            "mi325x",
		"Intel(R) Data Center GPU Max 1550": "max-1550",
		"":                                  "",
	} {
		if got := Normalise(product, 0); got != want || Normalise(got, 0) != want {
			t.Errorf("%q becomes %q and then %q, want %q", product, got, Normalise(got, 0), want)
		}
	}
}

func TestTypeOf(t *testing.T) {
	type labels = map[string]string
	nvidia, amd := Source{Resource: "nvidia.com/gpu"}, Source{Resource: "amd.com/gpu"}
	mappings := Mappings{
		{Type: "c500", Resources: []v1.ResourceName{"metax-tech.com/gpu"}},
		{Type: "slow-l4", Product: "l4", NodeLabels: labels{"power": "capped"}},
	}
	for name, c := range map[string]struct {
		gpu    Source
		labels labels
		want   string
	}{
		"attributes beat labels": {Source{Driver: "gpu.nvidia.com", Product: "NVIDIA L40S"}, labels{"nvidia.com/gpu.product": "Tesla-T4"}, "l40s"},
		"memory of a device":     {Source{Driver: "gpu.nvidia.com", Product: "A100", Memory: 40192 << 20}, nil, "a100-40gb"},
		"feature discovery":      {nvidia, labels{"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}, "h100"},
		"GKE":                    {nvidia, labels{gkeLabel: "nvidia-tesla-a100"}, "a100-40gb"},
		"Karpenter":              {nvidia, labels{"karpenter.k8s.aws/instance-gpu-name": "a100", "karpenter.k8s.aws/instance-gpu-memory": "81920"}, "a100-80gb"},
		"DigitalOcean":           {amd, labels{"doks.digitalocean.com/gpu-model": "mi300x"}, "mi300x"},
		"AMD":                    {amd, labels{"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}, "mi300x"},
		"AMD by id":              {amd, labels{"amd.com/gpu.device-id": "74b5"}, "mi300x"},
		"another vendor's label": {amd, labels{"nvidia.com/gpu.product": "Tesla-T4"}, Unknown},
		"mapped resource":        {Source{Resource: "metax-tech.com/gpu"}, nil, "c500"},
		"all conditions hold":    {nvidia, labels{gkeLabel: "nvidia-l4", "power": "capped"}, "slow-l4"},
		"one condition fails":    {nvidia, labels{gkeLabel: "nvidia-l4"}, "l4"},
	} {
		if got := mappings.TypeOf(c.gpu, c.labels); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestRank(t *testing.T) {
	wanted := Parse(" H100, a100 ,,NVIDIA L4")
	if h100, a100, l4 := wanted.Rank("h100"), wanted.Rank("a100-80gb"), wanted.Rank("l4"); h100 != 0 || a100 <= h100 || l4 <= a100 {
		t.Errorf("ranks are %d, %d and %d, want them to rise from 0", h100, a100, l4)
	}
	if wanted.Rank("l40s") >= 0 || Parse("a10").Rank("a100-40gb") >= 0 || Parse("a100-80gb").Rank("a100-40gb") >= 0 {
		t.Error("an entry covers another model")
	}
}

func newNode(labels map[string]string, capacities map[v1.ResourceName]int64) *v1.Node {
	node := &v1.Node{Labels: labels, Annotations: labels}
	node.Status.Capacity, node.Status.Allocatable = v1.ResourceList{}, v1.ResourceList{}
	for name, capacity := range capacities {
		node.Status.Capacity[name] = *resource.NewQuantity(max(capacity, -capacity), resource.DecimalSI)
		node.Status.Allocatable[name] = *resource.NewQuantity(max(capacity, 0), resource.DecimalSI)
	}
	return node
}

func TestCountPluginGPUs(t *testing.T) {
	type labels = map[string]string
	// A negative capacity is that of a plugin that has stopped.
	type capacities = map[v1.ResourceName]int64
	const gpu, mig, product, count = "nvidia.com/gpu", "nvidia.com/mig-", "nvidia.com/gpu.product", "nvidia.com/gpu.count"
	const h100, rtx, replicas = "NVIDIA-H100-80GB-HBM3", "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", gpu + ".replicas"
	const twoGPUs = "GPU-0a1b2c3d-11,10,32768,100,NVIDIA-Tesla V100,0,true:GPU-0a1b2c3d-22,10,32768,100,NVIDIA-Tesla V100,0,true:"
	for name, c := range map[string]struct {
		labels     labels
		capacities capacities
		expected   int
	}{
		"whole":                  {nil, capacities{gpu: 8}, 8},
		"one has failed":         {labels{count: "8"}, capacities{gpu: 7}, 7},
		"time slices":            {labels{replicas: "4"}, capacities{gpu: 8}, 2},
		"time slices by count":   {labels{count: "2"}, capacities{gpu: 20}, 2},
		"stale replicas":         {labels{count: "8", replicas: "4"}, capacities{gpu: 8}, 8},
		"GKE time slices":        {labels{"cloud.google.com/gke-max-shared-clients-per-gpu": "3"}, capacities{gpu: 6}, 2},
		"some are shared":        {labels{replicas: "4"}, capacities{gpu: 6, gpu + ".shared": 8}, 8},
		"just renamed":           {labels{replicas: "4", count: "8"}, capacities{gpu: -8, gpu + ".shared": 32}, 8},
		"just partitioned":       {labels{product: h100}, capacities{gpu: -2, mig + "3g.40gb": 4}, 2},
		"just repartitioned":     {labels{product: h100}, capacities{mig + "1g.10gb": -14, mig + "3g.40gb": 4}, 2},
		"stopped":                {nil, capacities{gpu: -8}, 8},
		"named after the model":  {labels{count: "4"}, capacities{"nvidia.com/a100": 4}, 4},
		"renamed and shared":     {labels{count: "2"}, capacities{"nvidia.com/gpu-ts": 16}, 2},
		"HAMi":                   {labels{SharingAnnotations[0]: twoGPUs}, capacities{gpu: 20, "nvidia.com/gpumem": 65536}, 2},
		"Volcano":                {labels{SharingAnnotations[1]: twoGPUs}, capacities{volcanoResource: 20}, 2},
		"single":                 {labels{product: "A100-SXM4-40GB-MIG-1g.5gb", count: "14"}, capacities{gpu: 14}, 2},
		"single on GKE":          {labels{"cloud.google.com/gke-gpu-partition-size": "2g.10gb"}, capacities{gpu: 24}, 8},
		"single, double memory":  {labels{product: h100 + "-MIG-1g.20gb", count: "32"}, capacities{gpu: 32}, 8},
		"single, four slices":    {labels{product: rtx + "-MIG-1g.24gb", count: "16"}, capacities{gpu: 16}, 4},
		"single and time slices": {labels{product: h100 + "-MIG-3g.40gb", count: "4", replicas: "2"}, capacities{gpu: 8}, 2},
		"mixed":                  {labels{product: h100}, capacities{gpu: 4, mig + "1g.20gb": 8, mig + "3g.40gb": 4}, 8},
		"mixed, four slices":     {labels{product: rtx}, capacities{mig + "1g.24gb": 6, mig + "2g.48gb": 1, mig + "4g.96gb": 1}, 3},
		"mixed and sparse":       {labels{product: h100, count: "4"}, capacities{gpu: 1, mig + "1g.10gb": 3}, 4},
		"compute instances":      {labels{product: h100}, capacities{mig + "1c.3g.40gb": 12}, 2},
		"A30":                    {labels{product: "NVIDIA-A30"}, capacities{mig + "1g.6gb": 8}, 2},
		"AMD":                    {labels{"amd.com/compute-memory-partition": "cpx_nps4"}, capacities{"amd.com/gpu": 64}, 8},
		"AMD mixed":              {nil, capacities{"amd.com/spx_nps1": 2, "amd.com/cpx_nps4": 16}, 4},
		"no GPUs":                {nil, capacities{"rdma/fabric0": 100, "nvidia.com/hostdev": 8, "nvidia.com/sriov_p0": 8}, 0},
	} {
		got, units := 0, 0.0
		for _, group := range Mappings(nil).CountPluginGPUs(newNode(c.labels, c.capacities)) {
			for _, r := range group.Resources {
				units += r.Unit * float64(r.Capacity) * float64(min(group.Count, 1))
			}
			got += group.Count
		}
		if got != c.expected || math.Abs(units-float64(got)) > 1e-6 {
			t.Errorf("%s: got %d GPUs, whose units add up to %v; expected %d", name, got, units, c.expected)
		}
	}
}

func TestValidate(t *testing.T) {
	for _, bad := range []Mapping{{Type: "Big,Fast", Product: "x"}, {Product: "x"}, {Type: "everything"}} {
		if (Mappings{bad}).Validate() == nil {
			t.Errorf("%+v is accepted", bad)
		}
	}
}
