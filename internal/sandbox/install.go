package sandbox

import (
	"context"
	"path/filepath"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Where manifests/install.yaml puts the scheduler's account, Lease, Service and EndpointSlice.
const (
	InstallNamespace = metav1.NamespaceSystem
	InstallName      = "gpu-scheduler"
)

// InstallManifest reads manifests/install.yaml.
func InstallManifest() ([]runtime.Object, error) {
	root, err := RepoRoot()
	if err != nil {
		return nil, err
	}
	return ReadYAML(filepath.Join(root, "manifests", "install.yaml"))
}

// InstallSchedulerAccount returns the path of a kubeconfig that acts as the installed scheduler. The
// first call applies the install's RBAC and the objects that the scheduler fills in, but no CRD.
func (c *Cluster) InstallSchedulerAccount(ctx context.Context) (string, error) {
	c.installing.Lock()
	defer c.installing.Unlock()
	if c.schedulerKubeconfig != "" {
		return c.schedulerKubeconfig, nil
	}
	objects, err := InstallManifest()
	if err != nil {
		return "", err
	}
	objects = slices.DeleteFunc(objects, func(object runtime.Object) bool {
		return slices.Contains([]string{"CustomResourceDefinition", "Deployment", "PodDisruptionBudget"}, KindOf(object))
	})
	if err := c.Apply(ctx, objects...); err != nil {
		return "", err
	}
	kubeconfig, err := c.KubeconfigFor(ctx, InstallNamespace, InstallName)
	if err != nil {
		return "", err
	}
	c.schedulerKubeconfig = kubeconfig
	return kubeconfig, nil
}
