package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// SchedulerEnv names a scheduler binary to use instead of building one, such as a race build.
const SchedulerEnv = "GPUSCHED_SCHEDULER"

// RepoRoot is the directory of the repository that contains the working directory.
var RepoRoot = sync.OnceValues(func() (string, error) {
	return goCommand("", "list", "-m", "-f", "{{.Dir}}")
})

var controlPlaneBinary = sync.OnceValues(func() (string, error) {
	return BuildKubernetes("./internal/sandbox/controlplane")
})

// SchedulerBinary is the path of our scheduler, built on first use unless SchedulerEnv is set.
var SchedulerBinary = sync.OnceValues(func() (string, error) {
	if binary := os.Getenv(SchedulerEnv); binary != "" {
		return binary, nil
	}
	return BuildCommand("scheduler")
})

// BuildCommand builds one of the project's commands, and returns the binary's path.
func BuildCommand(name string) (string, error) {
	if err := declareTestInputs("cmd", "pkg"); err != nil {
		return "", err
	}
	return build("./cmd/" + name)
}

// declareTestInputs reads source directories that the test binary does not import. Go's test cache
// watches what a test reads, and would otherwise replay a pass after the scheduler had changed.
func declareTestInputs(dirs ...string) error {
	root, err := RepoRoot()
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		err := filepath.WalkDir(filepath.Join(root, dir), func(_ string, _ fs.DirEntry, err error) error { return err })
		if err != nil {
			return err
		}
	}
	return nil
}

// BuildKubernetes builds a main package, stamped with the Kubernetes version that go.mod requires,
// and returns the binary's path.
func BuildKubernetes(pkg string) (string, error) {
	version, err := goCommand("", "list", "-m", "-f", "{{.Version}}", "k8s.io/kubernetes")
	if err != nil {
		return "", err
	}
	major, rest, _ := strings.Cut(strings.TrimPrefix(version, "v"), ".")
	minor, _, _ := strings.Cut(rest, ".")
	var stamps []string
	for _, versionPackage := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		stamps = append(stamps, fmt.Sprintf("-X %[1]s.gitVersion=%s -X %[1]s.gitMajor=%[3]s -X %[1]s.gitMinor=%[4]s",
			versionPackage, version, major, minor))
	}
	return build(pkg, stamps...)
}

// build links into a fixed place, where the go command finds an up-to-date binary and leaves it.
func build(pkg string, linkerFlags ...string) (binary string, err error) {
	root, err := RepoRoot()
	if err != nil {
		return "", err
	}
	binary = filepath.Join(root, "bin", "sandbox", path.Base(pkg))
	if err := os.MkdirAll(filepath.Dir(binary), 0o755); err != nil {
		return "", err
	}

	// Test packages run in parallel processes: let one link while the others wait.
	lock, err := os.OpenFile(binary+".lock", os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Name(), err)
	}

	_, err = goCommand(root, "build", "-buildvcs=false", "-ldflags=-s -w "+strings.Join(linkerFlags, " "), "-o", binary, pkg)
	return binary, err
}

func goCommand(dir string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(context.Background(), "go", args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
