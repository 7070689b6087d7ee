package kubectl

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/kubectl"
	"gpusched.io/gpusched/internal/world"
)

const secret = "hunter2"

// The overrider doubles the GPUs of a replica on the A100s, so ignoring it gives another answer.
const policy = `
apiVersion: gpusched.io/v1alpha1
kind: SpreadPolicy
metadata: {name: serve, namespace: default}
spec:
  selector: {matchLabels: {app: serve}}
  whenUnsatisfiable: DoNotSchedule
  targets:
  - {name: h100, weight: 1, nodeSelector: {matchLabels: {pool: h100}}}
  - name: a100
    weight: 1
    nodeSelector: {matchLabels: {pool: a100}}
    overriders:
      argsOverrider: [{containerName: main, operator: add, value: [--token=` + secret + `]}]
      plaintext: [{path: /spec/resourceClaims/0/resourceClaimTemplateName, operator: replace, value: two}]
`

const reader = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: reader, namespace: default}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: reader}
rules: [{apiGroups: ["", apps, batch, resource.k8s.io, gpusched.io], resources: ["*"], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}
subjects: [{kind: ServiceAccount, name: reader, namespace: default}]
`

func TestPredictionsComeTrue(t *testing.T) {
	w := world.New(t, pool("h100", fleet.H100("h100-0", 8)), pool("a100", fleet.A100("a100-0", 4)))
	w.Must(w.ApplyYAML(t.Context(), []byte(reader)))
	kubeconfig, err := w.KubeconfigFor(t.Context(), world.Namespace, "reader")
	w.Must(err)
	run := func(stdin string, args ...string) kubectl.Result {
		return kubectl.Run(t, stdin, append(args, "--kubeconfig", kubeconfig)...)
	}
	w.Create(fleet.Template("one", fleet.GPUs(1)), fleet.Template("two", fleet.GPUs(2)), fleet.Pod("first", fleet.WithTemplate("two"), func(pod *v1.Pod) {
		pod.Annotations, pod.Spec.NodeSelector = map[string]string{"example.com/key": secret}, map[string]string{"pool": "h100"}
		pod.Spec.Containers[0].Env, pod.Spec.Containers[0].Args = []v1.EnvVar{{Name: "TOKEN", Value: secret}}, []string{secret}
	}))
	w.Eventually(func() error { return says(run("", "explain", "first"), "check that gpu-scheduler is running") })

	w.Must(w.ApplyFiles(t.Context(), "../../manifests/crds/gpusched.io_spreadpolicies.yaml"))
	w.Eventually(func() error { return w.ApplyYAML(t.Context(), []byte(policy)) })
	w.Leads(w.Schedule(w.WithWebhooks()))
	w.BoundTo("first", "h100-0")

	serve, want := deployment("serve", 8, fleet.WithTemplate("one")), map[string]int{"h100-0": 4, "a100-0": 2}
	manifest := kubectl.Encode(t, serve)
	fit := run(manifest, "fit", "-f", "-", "-o", "json")
	var fitting struct {
		Workloads []struct {
			Nodes []struct {
				Name     string
				Replicas int
			}
		}
	}
	if err := json.Unmarshal([]byte(fit.Out), &fitting); err != nil || fit.Status != 2 {
		t.Fatalf("fit gave %+v", fit)
	}
	counts := map[string]map[string]int{"fit": {}, "simulate": {}, "the scheduler": {}}
	for _, node := range fitting.Workloads[0].Nodes {
		counts["fit"][node.Name] = node.Replicas
	}
	saved := run("", "snapshot")
	if strings.Contains(saved.Out, secret) {
		t.Errorf("the snapshot has a secret:\n%s", saved.Out)
	}
	simulated, _ := kubectl.Simulate(t, manifest, save(t, "cluster.json", saved.Out), "-")
	for _, pod := range simulated {
		counts["simulate"][pod.Node]++
	}
	w.Create(serve)
	w.Eventually(func() error { return says(run("", "workloads"), "deployment/serve 6/8 2") })
	for _, pod := range w.Pods("app=serve") {
		counts["the scheduler"][pod.Spec.NodeName]++
	}
	for who, got := range counts {
		delete(got, "")
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s differs:\n%s", who, diff)
		}
	}
	w.Must(says(run("", "nodes"), "h100-0 Ready h100 2/8"))
	w.Must(says(run(manifest, "fit", "-f", "-"), "6 of 8 replicas fit, counting 6 placed already"))
}

// says overlooks the width of columns.
func says(result kubectl.Result, want string) error {
	if !strings.Contains(strings.Join(strings.Fields(result.Out), " "), want) {
		return fmt.Errorf("got %+v, want %q", result, want)
	}
	return nil
}
