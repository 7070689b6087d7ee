package gputype

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// maxGPUCount bounds the count of a node that reports an absurd one.
const maxGPUCount = 1024

const nvidiaCountLabel = "nvidia.com/gpu.count"

// SharingAnnotations list a node's physical GPUs under the device plugins of HAMi and Volcano.
var SharingAnnotations = []string{"hami.io/node-nvidia-register", "volcano.sh/node-vgpu-register"}

var (
	gpuUUID = regexp.MustCompile(`GPU-[0-9a-f-]{8,}`)
	// amdPartitions is how many devices each compute mode makes of one GPU.
	amdPartitions = map[string]float64{"dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}
)

// PluginGPUs is some of a node's physical GPUs, and the device-plugin resources into which they are divided.
type PluginGPUs struct {
	// Count is 0 for a resource without devices, and for one whose GPUs are now offered under another name.
	Count     int
	Resources []PluginResource
}

// PluginResource is an extended resource that counts GPUs or parts of them.
type PluginResource struct {
	Name v1.ResourceName
	// Capacity includes the units that the plugin reports as unhealthy.
	Capacity, Allocatable int64
	// Unit is the fraction of a physical GPU that one of the resource stands for.
	Unit float64
}

// CountPluginGPUs returns the physical GPUs behind a node's extended resources. Every count of a device plugin's
// GPUs, whether of a node or of a pod, derives from it.
func (mappings Mappings) CountPluginGPUs(node *v1.Node) (groups []PluginGPUs) {
	var partitions []PluginResource
	names := sets.KeySet(node.Status.Capacity).Insert(slices.Collect(maps.Keys(node.Status.Allocatable))...)
	for _, name := range sets.List(names) {
		if !strings.Contains(string(name), "/") || !mappings.IsResource(name) {
			continue
		}
		capacity, allocatable := node.Status.Capacity[name], node.Status.Allocatable[name]
		r := PluginResource{Name: name, Allocatable: max(allocatable.Value(), 0)}
		if r.Capacity = max(capacity.Value(), r.Allocatable); r.Allocatable > 0 && isMIGResource(name) {
			partitions = append(partitions, r)
		} else {
			groups = append(groups, countGroup(node, r))
		}
	}
	if len(partitions) > 0 {
		groups = append(groups, countGroup(node, partitions...))
	}
	reconcileWithLabels(node, groups)
	return groups
}

func isMIGResource(name v1.ResourceName) bool {
	return strings.HasPrefix(string(name), "nvidia.com/mig-")
}

// countGroup returns the fewest GPUs that can make up the resources.
func countGroup(node *v1.Node, resources ...PluginResource) PluginGPUs {
	var compute, memory, count float64
	for i, r := range resources {
		size, replicaCount := getDeviceSize(r.Name, node.Labels), float64(getReplicaCount(r.Name, node))
		deviceCount, fraction := float64(r.Capacity)/replicaCount, max(size.compute, size.memory)
		compute, memory = compute+deviceCount*size.compute, memory+deviceCount*size.memory
		count = max(count, compute, memory, deviceCount/math.Floor(1/fraction+rounding))
		resources[i].Unit = fraction / replicaCount
	}
	group := PluginGPUs{Resources: resources}
	group.setCount(int(min(math.Ceil(count-rounding), maxGPUCount)))
	return group
}

const rounding = 1e-6

// setCount scales the units so that the capacities add up to count GPUs.
func (g *PluginGPUs) setCount(count int) {
	var total float64
	for _, r := range g.Resources {
		total += r.Unit * float64(r.Capacity)
	}
	if g.Count = count; count == 0 || total == 0 {
		return
	}
	for i := range g.Resources {
		g.Resources[i].Unit = min(g.Resources[i].Unit*float64(count)/total, 1)
	}
}

func (g *PluginGPUs) isServing() bool { return g.Resources[0].Allocatable > 0 }

func (g *PluginGPUs) getVendor() string { return Vendor(string(g.Resources[0].Name)) }

// reconcileWithLabels corrects the counts by what the node says of its physical GPUs.
func reconcileWithLabels(node *v1.Node, groups []PluginGPUs) {
	servingByVendor, countByVendor := map[string][]*PluginGPUs{}, map[string]int{}
	for i := range groups {
		if g := &groups[i]; g.isServing() {
			servingByVendor[g.getVendor()] = append(servingByVendor[g.getVendor()], g)
			countByVendor[g.getVendor()] += g.Count
		}
	}
	statedCount := countNVIDIAGPUs(node)
	if serving := servingByVendor[nvidia]; statedCount > 0 && len(serving) > 0 {
		last := serving[len(serving)-1]
		rest, first := statedCount-(countByVendor[nvidia]-last.Count), last.Resources[0]
		// Partitions need not fill their GPUs, and a plugin may share each GPU without a label that says so.
		isSparse := isMIGResource(first.Name) && rest > last.Count && int64(rest) <= last.countUnits()
		isShared := !isMIGResource(first.Name) && rest > 0 && first.Capacity >= int64(rest) && first.Capacity%int64(rest) == 0
		if isSparse || isShared {
			countByVendor[nvidia] = statedCount
			last.setCount(rest)
		}
	}
	// The kubelet keeps a stopped plugin's capacity for five minutes, while the same GPUs return under another name.
	for i := range groups {
		g := &groups[i]
		if count := countByVendor[g.getVendor()]; !g.isServing() && count > 0 &&
			(g.getVendor() != nvidia || count+g.Count > statedCount) {
			g.Count = 0
		}
	}
}

func (g *PluginGPUs) countUnits() (count int64) {
	for _, r := range g.Resources {
		count += r.Capacity
	}
	return count
}

// countNVIDIAGPUs returns 0 unless the node's metadata has the number of physical GPUs.
func countNVIDIAGPUs(node *v1.Node) int {
	for _, key := range SharingAnnotations {
		if uuids := sets.New(gpuUUID.FindAllString(node.Annotations[key], maxGPUCount)...); len(uuids) > 0 {
			return len(uuids)
		}
	}
	// Under the single MIG strategy, the label counts partitions.
	size := getDeviceSize("nvidia.com/gpu", node.Labels)
	count := float64(number(node.Labels[nvidiaCountLabel])) / math.Floor(1/max(size.compute, size.memory)+rounding)
	return int(min(math.Ceil(count-rounding), maxGPUCount))
}

// CountLabeledGPUs returns how many GPUs a node's metadata says it has, or 0, and the source to give TypeOf for them.
func CountLabeledGPUs(node *v1.Node) (int, Source) {
	count := countNVIDIAGPUs(node)
	for _, key := range []string{
		"karpenter.k8s.aws/instance-gpu-count", "eks.amazonaws.com/instance-gpu-count", "karpenter.azure.com/sku-gpu-count",
		"cloud.google.com/gke-accelerator-count",
	} {
		count = cmp.Or(count, int(min(number(node.Labels[key]), maxGPUCount)))
	}
	return max(count, 0), Source{Driver: nvidia}
}

// getReplicaCount returns how many units the labels say that one device is shared as.
func getReplicaCount(name v1.ResourceName, node *v1.Node) int64 {
	original, _ := strings.CutSuffix(string(name), ".shared")
	// Beside its renamed form, a resource has the devices that are not shared.
	if renamed := node.Status.Allocatable[name+".shared"]; !renamed.IsZero() {
		return 1
	}
	count := number(node.Labels[original+".replicas"])
	if original == "nvidia.com/gpu" {
		count = cmp.Or(count, number(node.Labels["cloud.google.com/gke-max-shared-clients-per-gpu"]))
	}
	return max(count, 1)
}

// deviceSize is a device's fractions of its physical GPU.
type deviceSize struct{ compute, memory float64 }

func getDeviceSize(name v1.ResourceName, nodeLabels map[string]string) deviceSize {
	vendor, id, _ := strings.Cut(strings.TrimSuffix(string(name), ".shared"), "/")
	switch {
	case vendor == nvidia && id == "gpu":
		profile := migProfile.FindString(nodeLabels["nvidia.com/gpu.product"])
		return getPartitionSize(cmp.Or(profile, "mig-"+nodeLabels["cloud.google.com/gke-gpu-partition-size"]), nodeLabels)
	case vendor == nvidia:
		return getPartitionSize(id, nodeLabels)
	case vendor == "amd.com" && id == "gpu":
		id = nodeLabels["amd.com/compute-memory-partition"]
	}
	mode, _, _ := strings.Cut(id, "_")
	fraction := 1 / max(amdPartitions[mode], 1)
	return deviceSize{fraction, fraction}
}
