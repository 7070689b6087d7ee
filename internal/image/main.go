// Command image wraps the static scheduler binary in a container image, without a daemon or a base image.
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// What the output directory gets: an OCI layout, and the same image for `docker load`.
const (
	layoutDir   = "image"
	archiveFile = "image.tar"
)

const entrypoint = "scheduler"

func main() {
	binary := flag.String("binary", "", "the scheduler, built for Linux without cgo")
	arch := flag.String("arch", "", "the binary's GOARCH")
	tag := flag.String("tag", "", "the image's name, as REPOSITORY:VERSION")
	out := flag.String("out", "", "directory for "+layoutDir+"/ and "+archiveFile)
	flag.Parse()
	log.SetFlags(0)
	if err := write(*binary, *arch, *tag, *out); err != nil {
		log.Fatal(err)
	}
	log.Printf("Wrote %s to %s and %s", *tag, filepath.Join(*out, layoutDir), filepath.Join(*out, archiveFile))
}

func write(binary, arch, reference, out string) error {
	tag, err := name.NewTag(reference)
	if err != nil {
		return err
	}
	image, err := assemble(binary, arch, tag.TagStr())
	if err != nil {
		return err
	}
	index, err := layout.Write(filepath.Join(out, layoutDir), empty.Index)
	if err != nil {
		return err
	}
	return errors.Join(
		index.AppendImage(image, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag.TagStr()})),
		tarball.WriteToFile(filepath.Join(out, archiveFile), tag, image),
	)
}

func assemble(binary, arch, version string) (v1.Image, error) {
	layer, err := layerOf(binary)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/" + entrypoint},
			// A kubelet can verify runAsNonRoot only for a number.
			User: "65532:65532",
			Labels: map[string]string{
				"org.opencontainers.image.title":    "gpusched",
				"org.opencontainers.image.version":  version,
				"org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func layerOf(binary string) (v1.Layer, error) {
	content, err := os.ReadFile(binary)
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	if err := writer.WriteHeader(&tar.Header{Name: entrypoint, Mode: 0o555, Size: int64(len(content))}); err != nil {
		return nil, err
	}
	if _, err := writer.Write(content); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
