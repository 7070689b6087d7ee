package main

import (
	"archive/tar"
	"debug/elf"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

// dist is what `make image` wrote. `make test-image` runs that first.
const dist = "../../dist"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestImageRunsTheStampedScheduler(t *testing.T) {
	index, err := layout.ImageIndexFromPath(filepath.Join(dist, layoutDir))
	must(t, err)
	must(t, validate.Index(index))
	manifest, err := index.IndexManifest()
	must(t, err)
	if len(manifest.Manifests) != 1 {
		t.Fatalf("the layout holds %d images, want 1", len(manifest.Manifests))
	}
	image, err := index.Image(manifest.Manifests[0].Digest)
	must(t, err)
	config, err := image.ConfigFile()
	must(t, err)
	if config.Config.User != "65532:65532" {
		t.Errorf("the user is %q, which runAsNonRoot needs to be a number above zero", config.Config.User)
	}

	program := filepath.Join(unpack(t, image), config.Config.Entrypoint[0])
	binary, err := elf.Open(program)
	must(t, err)
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the scheduler needs a dynamic loader, and the image has none")
	}
	must(t, binary.Close())
	printed, err := exec.CommandContext(t.Context(), program, "--version").Output()
	must(t, err)
	if want := "gpusched " + os.Getenv("GPUSCHED_VERSION") + " ("; !strings.HasPrefix(string(printed), want) {
		t.Errorf("--version printed %q, want it to begin with %q", printed, want)
	}
}

func TestArchiveIsValid(t *testing.T) {
	image, err := tarball.ImageFromPath(filepath.Join(dist, archiveFile), nil)
	must(t, err)
	must(t, validate.Image(image))
}

func unpack(t *testing.T, image v1.Image) (dir string) {
	t.Helper()
	dir = t.TempDir()
	stream := mutate.Extract(image)
	archive := tar.NewReader(stream)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			must(t, stream.Close())
			return dir
		}
		must(t, err)
		content, err := io.ReadAll(archive)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, header.Name), content, header.FileInfo().Mode()))
	}
}
