package tenants

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/gputype"
)

// input is one kind of valid pod that is costly to schedule. No node fits it.
type input struct {
	name string
	// newClaims returns the parts of each claim. The serial makes them differ from those of other pods.
	newClaims func(serial int) [][]fleet.Part
	editPod   fleet.PodOption
	// message is a part of the pod's final message. It is empty if the search may not end during a test.
	message string
	// isSingle limits the input to one pod, because the API server is slow to accept it.
	isSingle bool
}

const (
	attributes = "device.attributes['gpu.nvidia.com']"
	memory     = "device.capacity['gpu.nvidia.com'].memory"
)

func withSelector(format string) func(int) [][]fleet.Part {
	return func(serial int) [][]fleet.Part {
		return [][]fleet.Part{{fleet.GPUs(1).Where(strings.ReplaceAll(format, "SERIAL", fmt.Sprint(serial)))}}
	}
}

func nestLoops(depth int, body string) string {
	return strings.Repeat("[0,1,2,3,4,5,6,7,8,9].exists(x, ", depth) + body + strings.Repeat(")", depth)
}

// newRequests returns one claim's worth of requests.
func newRequests(count int, newRequest func(index int) fleet.Request) (parts []fleet.Part) {
	for i := range count {
		parts = append(parts, newRequest(i).Named(fmt.Sprint("request-", i)))
	}
	return parts
}

func withShares(claimCount, requestCount, baseMebibytes, stepMebibytes int) func(int) [][]fleet.Part {
	return func(serial int) (claims [][]fleet.Part) {
		for c := range claimCount {
			claims = append(claims, newRequests(requestCount, func(i int) fleet.Request {
				return fleet.MemoryShare(fmt.Sprint(baseMebibytes+stepMebibytes*(c*requestCount+i)+serial%7, "Mi")).
					Tolerating(fmt.Sprint("pod-", serial))
			}))
		}
		return claims
	}
}

func withManySelectors(perRequest int) func(int) [][]fleet.Part {
	return func(serial int) [][]fleet.Part {
		return [][]fleet.Part{newRequests(32, func(r int) fleet.Request {
			request := fleet.GPUs(1)
			for i := range perRequest {
				request = request.Where(fmt.Sprintf("%s.type != '%d-%d-%d'", attributes, serial, r, i))
			}
			return request
		})}
	}
}

func withNodeAffinity(valueCount int) fleet.PodOption {
	return func(pod *v1.Pod) {
		requirement := v1.NodeSelectorRequirement{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn}
		for i := range valueCount {
			requirement.Values = append(requirement.Values, fmt.Sprint(pod.Name, "-", i))
		}
		terms := []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{requirement}}}
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{NodeSelectorTerms: terms},
		}}
	}
}

var inputs = []input{
	{
		name:      "quantity-exponent",
		newClaims: withSelector(memory + ".compareTo(quantity('1e999999999')) >= SERIAL"),
		message:   "exponent or digit count exceeds the limit of 1000",
	},
	{
		name:      "computed-quantity",
		newClaims: withSelector(memory + ".add(quantity('1e' + '99999' + '9999')).asInteger() == SERIAL"),
		message:   "exponent or digit count exceeds the limit of 1000",
	},
	{name: "nested-loops", newClaims: withSelector(nestLoops(4, "x == -1 - SERIAL")), message: "none matches selector"},
	{name: "per-device-loops", newClaims: withSelector(nestLoops(4, attributes+".uuid == 'SERIAL'"))},
	{
		name:      "regex",
		newClaims: withSelector(attributes + ".uuid.matches('SERIAL" + strings.Repeat("[0-9a-f]{0,1000}", 20) + "x')"),
	},
	{name: "long-selector", newClaims: withSelector(strings.Repeat("1 == 2 || ", 300) + "SERIAL < 0")},
	{name: "many-selectors", newClaims: withManySelectors(7)},
	{
		name: "too-many-selectors", newClaims: withManySelectors(32), isSingle: true,
		message: "1024 distinct selectors, which exceeds the limit of 256",
	},
	{name: "hard-search", newClaims: withShares(1, 24, 20_400, 600)},
	{name: "many-requests", newClaims: withShares(8, 32, 2500, 1)},
	{
		name: "too-many-requests", newClaims: withShares(200, 32, 1000, 1), isSingle: true,
		message: "6400 requests, which exceeds the limit of 256",
	},
	{
		name:      "capacity-exponent",
		newClaims: func(int) [][]fleet.Part { return [][]fleet.Part{{fleet.MemoryShare("1e3000")}} },
		message:   "the limit is 1e+30",
	},
	{
		name: "resource-exponent", message: "amount of memory exceeds the limit of 1e+30",
		editPod: func(pod *v1.Pod) {
			pod.Spec.InitContainers = []v1.Container{*pod.Spec.Containers[0].DeepCopy()}
			pod.Spec.InitContainers[0].Name = "init"
			pod.Spec.Containers[0].Resources.Requests[v1.ResourceMemory] = resource.MustParse("1e3000")
		},
	},
	{
		name: "long-annotation", message: "250000 bytes, which exceeds the limit of 1024",
		editPod: func(pod *v1.Pod) {
			pod.Annotations = map[string]string{gputype.Annotation: strings.Repeat("a,", 125_000)}
		},
	},
	{
		name: "many-tolerations", message: "tolerations, which exceeds the limit of 256",
		editPod: func(pod *v1.Pod) {
			for i := range 300 {
				toleration := v1.Toleration{Key: fmt.Sprint("key-", i), Operator: v1.TolerationOpExists}
				pod.Spec.Tolerations = append(pod.Spec.Tolerations, toleration)
			}
		},
	},
	{name: "large-affinity", editPod: withNodeAffinity(2048), message: "node affinity"},
}

// newObjects returns a pod of the input and its claims.
func (in input) newObjects(serial int) (pod *v1.Pod, claims []*resourceapi.ResourceClaim) {
	pod = fleet.Pod(fmt.Sprint(in.name, "-", serial))
	if in.newClaims != nil {
		for i, parts := range in.newClaims(serial) {
			claims = append(claims, fleet.Claim(fmt.Sprint(pod.Name, "-", i), parts...))
			fleet.WithClaim(claims[i].Name)(pod)
		}
	}
	if in.editPod != nil {
		in.editPod(pod)
	}
	return pod, claims
}

func newMachines() []fleet.Machine {
	return append(fleet.Many("node", 20, func(name string) fleet.Machine { return fleet.H100(name, 8) }),
		fleet.SharedH100("shared", 8))
}
