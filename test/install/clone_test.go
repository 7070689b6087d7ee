//go:build install

package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

// The clone has only what is committed.
func TestCloneInstallsBinariesThatKnowTheirVersion(t *testing.T) {
	const version = "v0.98.7"
	w := world.New(t, fleet.H100("node", 1))
	root, err := sandbox.RepoRoot()
	w.Must(err)
	clone, byGo, byMake := t.TempDir(), t.TempDir(), t.TempDir()
	run := func(dir string, command ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
		cmd.Dir = dir
		return output(t, cmd)
	}
	git := []string{"git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false", "-c", "tag.gpgSign=false"}
	run(clone, "git", "clone", "file://"+root, ".")
	// A commit of its own has no other tag.
	run(clone, append(git, "commit", "--allow-empty", "--message=Release")...)
	run(clone, append(git, "tag", version)...)
	// Go reads the tag by default, though GOFLAGS can turn that off. The Makefile must not depend on it.
	run(clone, "env", "GOBIN="+byGo, "go", "install", "-buildvcs=true", "-ldflags=-s -w", "./cmd/...")
	run(clone, "env", "-u", "MAKEFLAGS", "-u", "VERSION", "GOBIN="+byMake, "GOFLAGS=-buildvcs=false", "make", "install")
	commands, err := os.ReadDir(filepath.Join(clone, "cmd"))
	w.Must(err)
	w.Must(os.RemoveAll(clone))

	for _, dir := range []string{byGo, byMake} {
		for _, command := range commands {
			wantAll(t, run(dir, "./"+command.Name(), "--version"), "gpusched "+version+" (Kubernetes v1.")
		}
	}
	_, err = w.StartSchedulerCommand([]string{filepath.Join(byMake, "scheduler")}, "--kubeconfig="+w.SchedulerKubeconfig())
	w.Must(err)
	w.Ask("first", fleet.GPUs(1))
	w.BoundTo("first", "node")
}
