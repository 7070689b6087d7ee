// Package sandbox runs a real Kubernetes control plane as child processes, on loopback only.
//
// It builds the servers with the go command instead of importing them, so programs that use it link
// quickly, and must run inside the repository.
package sandbox

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
)

// Options say what to run. The zero value is etcd and an API server.
type Options struct {
	// Controllers runs the controllers for claims, workloads, garbage, namespaces, service accounts,
	// disruption budgets and device taints. Nothing watches the health of nodes.
	Controllers bool
	// Kubelet runs a stand-in for every node's kubelet.
	Kubelet bool
	// ServerDir holds a kube-apiserver, kube-controller-manager and kube-scheduler to use instead of go.mod's.
	ServerDir string
	// APIServerFlags and ControllerManagerFlags follow the sandbox's own, and so override them.
	APIServerFlags, ControllerManagerFlags []string
	// Snapshot is a directory written by Cluster.SaveSnapshot. The cluster starts from a copy.
	Snapshot string
}

// Cluster is a running control plane.
type Cluster struct {
	// Config, the clients and the Kubeconfig file act as an administrator. The first three have no
	// rate limit.
	Config     *rest.Config
	Client     kubernetes.Interface
	Dynamic    dynamic.Interface
	Kubeconfig string
	// Kubelet is nil unless Options.Kubelet was set.
	Kubelet *Kubelet
	// Dir holds data, credentials and logs until Stop.
	Dir string

	options           Options
	controlPlane      string
	etcdPort, apiPort int
	etcd, apiServer   *Process
	mapper            *restmapper.DeferredDiscoveryRESTMapper
	anonymous         *http.Client

	installing          sync.Mutex
	schedulerKubeconfig string // set once the scheduler's account is installed

	mutex     sync.Mutex
	processes []*Process // in the order started, ended ones included
}

// Start returns once the cluster is ready. The context bounds only that wait: the caller must Stop.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	controlPlane, err := controlPlaneBinary()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "gpusched-sandbox-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir, options: options, controlPlane: controlPlane}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

// StartForTest starts a cluster that ends with the test. Whatever Stop reports fails the test, and a
// failed test prints the end of each scheduler's log.
func StartForTest(t testing.TB, options Options) *Cluster {
	t.Helper()
	c, err := Start(t.Context(), options)
	if err != nil {
		t.Fatalf("start the sandbox: %v", err)
	}
	t.Cleanup(func() {
		for _, p := range c.started() {
			if t.Failed() && p.name == schedulerProcess {
				t.Logf("log of %s:\n%s", p.cmd, p.logTail())
			}
		}
		if err := c.Stop(); err != nil {
			t.Errorf("stop the sandbox: %v", err)
		}
	})
	return c
}

func (c *Cluster) start(ctx context.Context) (err error) {
	if c.apiPort, err = FreePort(); err != nil {
		return err
	}
	if err := c.startEtcd(); err != nil {
		return err
	}
	if err := c.createCredentials(); err != nil {
		return err
	}
	if err := c.createClients(); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	if c.options.Kubelet {
		if c.Kubelet, err = startKubelet(c.Client); err != nil {
			return err
		}
	}
	if c.options.Controllers {
		return c.StartControllers(ctx)
	}
	return nil
}

// Stop kills every process and removes the cluster's files. It reports what Process.Kill does, for
// every process that the cluster ever ran.
func (c *Cluster) Stop() error {
	if c.Kubelet != nil {
		c.Kubelet.stop()
	}
	var errs []error
	for _, p := range slices.Backward(c.started()) {
		errs = append(errs, p.Kill())
	}
	return errors.Join(append(errs, os.RemoveAll(c.Dir))...)
}

func (c *Cluster) started() []*Process {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return slices.Clone(c.processes)
}

func (c *Cluster) path(name string) string { return filepath.Join(c.Dir, name) }
