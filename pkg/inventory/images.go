package inventory

import (
	"slices"

	"github.com/distribution/reference"
	v1 "k8s.io/api/core/v1"
)

// maxImageBytes exceeds the length of any valid image reference. The API sets no limit, and parsing is slow.
const maxImageBytes = 1024

// imagesOf lists a pod's images, as written and as container runtimes report them.
func imagesOf(pod *v1.Pod) []string {
	var images []string
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if len(container.Image) > maxImageBytes {
			continue
		}
		images = append(images, container.Image)
		// The kubelet reports a name that does not parse.
		if full, err := reference.ParseDockerRef(container.Image); err == nil {
			images = append(images, full.String())
		}
	}
	slices.Sort(images)
	return slices.Compact(images)
}

// bytesPresent is how much of the images a node need not pull.
func bytesPresent(images []string, api *v1.Node) (bytes int64) {
	for _, image := range api.Status.Images {
		if slices.ContainsFunc(image.Names, func(name string) bool { return slices.Contains(images, name) }) {
			bytes += max(image.SizeBytes, 1)
		}
	}
	return bytes
}
