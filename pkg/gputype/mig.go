package gputype

import (
	"math"
	"regexp"
	"strconv"
	"strings"
)

var (
	migProfile   = regexp.MustCompile(`(?i)mig-(?:(\d+)c\.)?(\d)g\.(\d+)gb`)
	memoryInName = regexp.MustCompile(`(?i)(\d+)gb`)
)

// migModel is a GPU that MIG can divide. Of its memory slices, a partition takes 1, 2, 4 or 8.
type migModel struct{ computeSlices, memorySlices, gigabytes float64 }

// migModels is searched in order, by prefix of the type. Other GPUs have 7 compute slices, 8 memory slices,
// and the memory in their name.
var migModels = []struct {
	prefix string
	migModel
}{
	{"a30", migModel{4, 4, 24}}, {"rtx-pro-6000", migModel{4, 4, 96}}, {"rtx-pro-5000", migModel{2, 2, 0}},
	{"a100-40gb", migModel{7, 8, 40}}, {"a100-80gb", migModel{7, 8, 80}},
	{"h100-nvl", migModel{7, 8, 94}}, {"h100", migModel{7, 8, 80}}, {"h800", migModel{7, 8, 80}},
	{"h200", migModel{7, 8, 141}}, {"h20", migModel{7, 8, 96}}, {"gh200", migModel{7, 8, 96}},
	{"b200", migModel{7, 8, 180}}, {"gb200", migModel{7, 8, 186}},
}

func findMIGModel(nodeLabels map[string]string) migModel {
	product, memory := productIn(nodeLabels, nvidia)
	product, _, _ = strings.Cut(strings.ToLower(product), "-mig-")
	model, gpuType := migModel{computeSlices: 7, memorySlices: 8}, Normalise(product, memory)
	for _, known := range migModels {
		if strings.HasPrefix(gpuType, known.prefix) {
			model = known.migModel
			break
		}
	}
	// A GH200's name has the memory of its CPU.
	if match := memoryInName.FindStringSubmatch(product); match != nil && !strings.HasPrefix(gpuType, "gh200") {
		model.gigabytes = parseFloat(match[1])
	}
	return model
}

// getPartitionSize returns a whole GPU for a name without a MIG profile.
func getPartitionSize(name string, nodeLabels map[string]string) deviceSize {
	profile := migProfile.FindStringSubmatch(name)
	if profile == nil {
		return deviceSize{1, 1}
	}
	model, computeSlices := findMIGModel(nodeLabels), max(parseFloat(profile[2]), 1)
	memorySlices := math.Exp2(math.Ceil(math.Log2(computeSlices)))
	if model.gigabytes > 0 {
		// One profile of each model has a single compute slice and twice its memory.
		memorySlices = max(memorySlices, math.Round(model.memorySlices*parseFloat(profile[3])/model.gigabytes))
	}
	// A name such as 1c.3g.40gb is one of three compute instances that divide a partition.
	share := 1.0
	if instanceSlices := parseFloat(profile[1]); instanceSlices > 0 {
		share = min(instanceSlices/computeSlices, 1)
	}
	return deviceSize{share * min(computeSlices/model.computeSlices, 1), share * min(memorySlices/model.memorySlices, 1)}
}

// parseFloat returns 0 for an empty string.
func parseFloat(digits string) float64 {
	value, _ := strconv.ParseFloat(digits, 64)
	return value
}
