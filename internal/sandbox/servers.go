package sandbox

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
)

const etcdDataDir = "etcd"

// noRateLimit lifts the client rate limit of kube-scheduler and kube-controller-manager.
const noRateLimit = "--kube-api-qps=-1"

func (c *Cluster) startEtcd() (err error) {
	if c.options.Snapshot != "" {
		if err := os.CopyFS(c.path(etcdDataDir), os.DirFS(c.options.Snapshot)); err != nil {
			return err
		}
	}
	if c.etcdPort, err = FreePort(); err != nil {
		return err
	}
	clientURL := c.EtcdURL()
	c.etcd, err = c.launch("etcd", c.etcdPort, c.controlPlane, "etcd",
		"--data-dir="+c.path(etcdDataDir),
		"--listen-client-urls="+clientURL,
		"--advertise-client-urls="+clientURL,
		"--listen-peer-urls="+loopbackURL("http", 0),
		"--unsafe-no-fsync",
		"--quota-backend-bytes=8000000000",
		// A lone member still waits out one election.
		"--heartbeat-interval=20",
		"--election-timeout=100",
		"--log-level=error",
	)
	return err
}

// EtcdURL is where the API server keeps its objects.
func (c *Cluster) EtcdURL() string { return loopbackURL("http", c.etcdPort) }

// SaveSnapshot copies the cluster's objects to a new directory, for Options.Snapshot. It ends the API
// server and etcd first, so only Stop may follow.
func (c *Cluster) SaveSnapshot(dir string) error {
	if err := errors.Join(c.StopAPIServer(), c.etcd.Stop()); err != nil {
		return err
	}
	return os.CopyFS(dir, os.DirFS(c.path(etcdDataDir)))
}

// StartAPIServer starts a stopped API server at the same address, and waits until it is ready.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	// An API server that finds etcd's port closed backs off for a second.
	err := c.etcd.waitUntil(ctx, func(ctx context.Context) error {
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", loopbackAddress(c.etcdPort))
		if err != nil {
			return err
		}
		return connection.Close()
	})
	if err != nil {
		return err
	}
	isRestart := c.apiServer != nil
	c.apiServer, err = c.launchServer("kube-apiserver", c.apiPort, c.servingFlags(c.apiPort), []string{
		"--etcd-servers=" + c.EtcdURL(),
		"--advertise-address=" + loopback,
		"--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.96.0.0/16",
		"--enable-aggregator-routing",
		"--authorization-mode=RBAC",
		"--token-auth-file=" + c.path(tokensFile),
		// No client has a certificate, but a scheduler logs errors until these authorities are published.
		"--client-ca-file=" + c.path(certificateFile),
		"--requestheader-client-ca-file=" + c.path(certificateFile),
		"--requestheader-allowed-names=front-proxy",
		"--requestheader-username-headers=X-Remote-User",
		"--service-account-issuer=" + c.Config.Host,
		"--service-account-key-file=" + c.path(signingKeyFile),
		"--service-account-signing-key-file=" + c.path(signingKeyFile),
		// Both rely on a controller: to lift a new node's not-ready taint, and to make default accounts.
		"--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
	}, c.options.APIServerFlags)
	if err != nil {
		return err
	}
	return c.apiServer.waitUntil(ctx, func(ctx context.Context) error {
		request := c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0)
		if isRestart {
			// The roles exist. The hook reads each in turn, which can take minutes on a loaded machine.
			request = request.Param("exclude", "poststarthook/rbac/bootstrap-roles")
		}
		if err := request.Do(ctx).Error(); err != nil {
			return err
		}
		// Readiness does not wait for the system namespaces.
		_, err := c.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return err
	})
}

// APIServer is the API server that was started last.
func (c *Cluster) APIServer() *Process { return c.apiServer }

// StopAPIServer kills the API server, cutting off requests and watches.
func (c *Cluster) StopAPIServer() error { return c.apiServer.Kill() }

// RestartAPIServer is StopAPIServer, then StartAPIServer.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	if err := c.StopAPIServer(); err != nil {
		return err
	}
	return c.StartAPIServer(ctx)
}

// StartControllers does what Options.Controllers does, for a test that must first create objects without them.
func (c *Cluster) StartControllers(ctx context.Context) error {
	controllers, err := c.controllerNames()
	if err != nil {
		return err
	}
	manager, err := c.launchServer("kube-controller-manager", 0, []string{
		"--kubeconfig=" + c.Kubeconfig,
		"--secure-port=0",
		"--leader-elect=false",
		"--controllers=" + strings.Join(controllers, ","),
		noRateLimit,
	}, c.options.ControllerManagerFlags)
	if err != nil {
		return err
	}
	return manager.waitUntil(ctx, func(ctx context.Context) error {
		_, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

func (c *Cluster) controllerNames() ([]string, error) {
	info, err := c.Client.Discovery().ServerVersion()
	if err != nil {
		return nil, err
	}
	served, err := version.ParseGeneric(info.GitVersion)
	if err != nil {
		return nil, err
	}
	names := []string{
		"resourceclaim-controller", "deployment-controller", "replicaset-controller", "statefulset-controller",
		"job-controller", "garbage-collector-controller", "namespace-controller", "serviceaccount-controller",
		"disruption-controller",
	}
	// A manager refuses to start when given a name that it does not know.
	if served.AtLeast(version.MajorMinor(1, 33)) {
		names = append(names, "device-taint-eviction-controller")
	}
	return names, nil
}

func (c *Cluster) launchServer(name string, port int, flags ...[]string) (*Process, error) {
	return c.launch(name, port, append(c.serverCommand(name), slices.Concat(flags...)...)...)
}

func (c *Cluster) serverCommand(name string) []string {
	if c.options.ServerDir != "" {
		return []string{filepath.Join(c.options.ServerDir, name)}
	}
	return []string{c.controlPlane, name}
}
