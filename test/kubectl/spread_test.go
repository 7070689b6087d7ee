package kubectl

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/kubectl"
)

// spreadCluster has one node in each pool, and a policy whose target b overrides the GPU resource and the priority.
const spreadCluster = `
{"apiVersion": "v1", "kind": "List", "items": [
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a0", "labels": {"pool": "a"}},
  "status": {"allocatable": {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": "8"}}},
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "b0", "labels": {"pool": "b"}},
  "status": {"allocatable": {"cpu": "64", "memory": "512Gi", "pods": "110", "amd.com/gpu": "8"}}},
{"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "reserved"}, "value": 1000},
{"apiVersion": "gpusched.io/v1alpha1", "kind": "SpreadPolicy", "metadata": {"name": "pools"}, "spec": {"selector": {}, "targets": [
  {"name": "a", "nodeSelector": {"matchLabels": {"pool": "a"}}},
  {"name": "empty", "weight": 0, "nodeSelector": {"matchLabels": {"pool": "empty"}}},
  {"name": "b", "nodeSelector": {"matchLabels": {"pool": "b"}}, "overriders": {"plaintext": [
    {"operator": "replace", "path": "/spec/containers/0/resources/limits", "value": {"amd.com/gpu": 1}},
    {"operator": "add", "path": "/spec/priorityClassName", "value": "reserved"}]}}]}},
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pinned", "annotations": {"gpusched.io/spread-target": "pools/empty"}},
  "spec": {"schedulerName": "gpu-scheduler", "containers": [{"name": "main", "image": "llm"}],
  "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
    {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["empty"]}]}]}}}}}]}`

func TestFitJudgesTheOverriddenPod(t *testing.T) {
	manifest := kubectl.Encode(t, deployment("llm", 16, fleet.WithResource(fleet.NVIDIAResource, 1)))
	for expected, cluster := range map[string]string{
		"16 of 16 replicas fit":              spreadCluster,
		"PriorityClass absent was not found": strings.Replace(spreadCluster, `"value": "reserved"`, `"value": "absent"`, 1),
	} {
		result := kubectl.Run(t, "", "fit", "--snapshot", save(t, "cluster.json", cluster), "-f", save(t, "llm.json", manifest))
		if !strings.Contains(result.Out, expected) {
			t.Errorf("got %s%s, expected %q", result.Out, result.Err, expected)
		}
	}
}

func TestExplainNamesThePin(t *testing.T) {
	result := kubectl.Run(t, "", "explain", "pinned", "--namespace", v1.NamespaceDefault, "--snapshot", save(t, "cluster.json", spreadCluster))
	if !strings.Contains(result.Out, "pinned it to target empty") || strings.Contains(result.Out, "widen") {
		t.Errorf("got %s%s", result.Out, result.Err)
	}
}
