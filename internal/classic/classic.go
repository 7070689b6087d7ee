// Package classic runs Kubernetes 1.30 and 1.31 with drivers that allocate by handshake, for tests and the benchmark.
package classic

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
)

// Version is a release of Kubernetes that serves PodSchedulingContexts.
type Version struct {
	Name string
	// Gates is the flag that turns the handshake on in its components.
	Gates string
	api   string
	// dirEnv names the directory of its servers.
	dirEnv string
}

// The two versions.
var (
	V130 = Version{"1.30", "--feature-gates=DynamicResourceAllocation=true", "v1alpha2", "GPUSCHED_KUBE_130"}
	V131 = Version{"1.31", "--feature-gates=DynamicResourceAllocation=true,DRAControlPlaneController=true", "v1alpha3", "GPUSCHED_KUBE_131"}
)

// Options are those of a sandbox with this version's servers and a claim controller.
func (v Version) Options() (sandbox.Options, error) {
	dir := os.Getenv(v.dirEnv)
	if dir == "" {
		return sandbox.Options{}, fmt.Errorf("%s must name the directory of Kubernetes %s's servers; the targets in make/handshake.mk set it", v.dirEnv, v.Name)
	}
	return sandbox.Options{
		Controllers: true, ServerDir: dir,
		APIServerFlags:         []string{v.Gates, "--runtime-config=resource.k8s.io/" + v.api + "=true"},
		ControllerManagerFlags: []string{v.Gates},
	}, nil
}

// Resource returns a resource of this version's claim API.
func (v Version) Resource(name string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "resource.k8s.io", Version: v.api, Resource: name}
}

// BuildDriver builds this version's module in test/handshake/drivers, and returns the binary's path.
func (v Version) BuildDriver(ctx context.Context) (string, error) {
	root, err := sandbox.RepoRoot()
	if err != nil {
		return "", err
	}
	binary := filepath.Join(root, "bin", "sandbox", "driver-"+v.Name)
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, ".")
	build.Dir = filepath.Join(root, "test", "handshake", "drivers", v.Name)
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the driver for %s: %w\n%s", v.Name, err, output)
	}
	return binary, nil
}

// Fields are part of an untyped object.
type Fields = map[string]any

func (v Version) object(kind, name string, content Fields) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: content}
	object.SetGroupVersionKind(v.Resource("").GroupVersion().WithKind(kind))
	object.SetName(name)
	return object
}

// Class is a class of a driver, with the same name. Unless pool is empty, it suits only the nodes with that label "pool".
func (v Version) Class(driver, pool string) *unstructured.Unstructured {
	content := Fields{}
	if pool != "" {
		content["suitableNodes"] = Fields{"nodeSelectorTerms": []any{Fields{"matchExpressions": []any{Fields{"key": "pool", "operator": "In", "values": []any{pool}}}}}}
	}
	if v == V131 {
		return v.object("DeviceClass", driver, Fields{"spec": content})
	}
	content["driverName"] = driver
	return v.object("ResourceClass", driver, content)
}

func (v Version) claimSpec(driver string) Fields {
	if v == V130 {
		return Fields{"resourceClassName": driver}
	}
	return Fields{"controller": driver, "devices": Fields{"requests": []any{Fields{"name": "device", "deviceClassName": driver}}}}
}

// Claim asks a driver for one device.
func (v Version) Claim(name, driver string) *unstructured.Unstructured {
	return v.object("ResourceClaim", name, Fields{"spec": v.claimSpec(driver)})
}

// Template is for claims that ask a driver for one device.
func (v Version) Template(name, driver string) *unstructured.Unstructured {
	return v.object("ResourceClaimTemplate", name, Fields{"spec": Fields{"spec": v.claimSpec(driver)}})
}

// Pod is fleet.Pod in this version's form.
func (v Version) Pod(name string, options ...fleet.PodOption) (*unstructured.Unstructured, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(fleet.Pod(name, options...))
	if err != nil {
		return nil, err
	}
	if entries, has := content["spec"].(Fields)["resourceClaims"].([]any); has && v == V130 {
		for i, entry := range entries {
			source := entry.(Fields)
			entries[i] = Fields{"name": source["name"], "source": source}
			delete(source, "name")
		}
	}
	pod := &unstructured.Unstructured{Object: content}
	pod.SetGroupVersionKind(v1.SchemeGroupVersion.WithKind("Pod"))
	return pod, nil
}
