// Package kubectl runs the kubectl plugin in tests.
package kubectl

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"gpusched.io/gpusched/internal/sandbox"
)

var binary = sync.OnceValues(func() (string, error) { return sandbox.BuildCommand("kubectl-gpu") })

// Result is what the plugin printed, and its exit status.
type Result struct {
	Out, Err string
	Status   int
}

// Run gives the plugin no cluster, unless the arguments name a kubeconfig.
func Run(t testing.TB, stdin string, args ...string) Result {
	t.Helper()
	path, err := binary()
	if err != nil {
		t.Fatal(err)
	}
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Env = []string{"KUBECONFIG=" + os.DevNull}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Placement is a pod in the output of simulate.
type Placement struct {
	Namespace, Name, Node, Reason string
	Devices                       []string
}

// Simulate fails the test unless the plugin succeeds. It also returns the notes.
func Simulate(t testing.TB, stdin string, paths ...string) ([]Placement, string) {
	t.Helper()
	result := Run(t, stdin, append([]string{"simulate", "-o", "json", "-f"}, paths...)...)
	var simulation struct{ Pods []Placement }
	if err := json.Unmarshal([]byte(result.Out), &simulation); err != nil || result.Status != 0 {
		t.Fatalf("simulate exits with %d: %s", result.Status, result.Err)
	}
	return simulation.Pods, result.Err
}

// Encode gives Kubernetes' own objects as a stream of JSON.
func Encode(t testing.TB, objects ...runtime.Object) string {
	t.Helper()
	var text strings.Builder
	for _, object := range objects {
		kinds, _, err := scheme.Scheme.ObjectKinds(object)
		if err == nil {
			object.GetObjectKind().SetGroupVersionKind(kinds[0])
			err = json.NewEncoder(&text).Encode(object)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return text.String()
}
