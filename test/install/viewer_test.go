package install

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

func TestViewerRoleSufficesForKubectlGPU(t *testing.T) {
	t.Parallel()
	const roleName = name + "-viewer"
	plugin, err := sandbox.BuildCommand("kubectl-gpu")
	if err != nil {
		t.Fatal(err)
	}
	w := world.NewWith(t, sandbox.Options{}, fleet.H100("node", 1))
	w.Must(w.ApplyFiles(t.Context(), manifestFile, "../../manifests/crds/podgroups.yaml"))
	w.Create(&v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "viewer"}})
	w.Ask("training", fleet.GPUs(1))
	kubeconfig, err := w.KubeconfigFor(t.Context(), world.Namespace, "viewer")
	w.Must(err)
	runPlugin := func(args ...string) (string, error) {
		command := exec.CommandContext(t.Context(), plugin, append(args, "--kubeconfig="+kubeconfig)...)
		command.Stdin = strings.NewReader(`{apiVersion: v1, kind: Pod, metadata: {name: new}, spec: {containers: [
			{name: main, image: example.com/main, resources: {limits: {nvidia.com/gpu: 1}}}]}}`)
		printed, err := command.CombinedOutput()
		return string(printed), err
	}
	if printed, err := runPlugin("nodes"); err == nil || !strings.Contains(printed, "forbidden") {
		t.Fatalf("expected a Forbidden error without the role, got %v:\n%s", err, printed)
	}

	w.Create(&rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "viewer"},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: roleName},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: world.Namespace, Name: "viewer"}},
	})
	w.Eventually(func() error {
		_, err := runPlugin("nodes")
		return err
	})
	for command, expected := range map[string]string{
		"nodes": "h100", "workloads -A": "training", "explain training": "training",
		"fit -f -": "1 of 1", "snapshot": "ResourceSlice",
	} {
		printed, err := runPlugin(strings.Fields(command)...)
		// The plugin prints a note for each optional kind that it may not list.
		if err != nil || !strings.Contains(printed, expected) || strings.Contains(printed, "may not list") {
			t.Errorf("%s: expected %q and no omitted kind, got %v:\n%s", command, expected, err, printed)
		}
	}

	role, err := w.Client.RbacV1().ClusterRoles().Get(t.Context(), roleName, metav1.GetOptions{})
	w.Must(err)
	for _, rule := range role.Rules {
		if !slices.Equal(rule.Verbs, []string{"list"}) {
			t.Errorf("the role grants %v on %v, expected only list", rule.Verbs, rule.Resources)
		}
	}
}
