// Package testnode runs upstream's kubelet as a node of a sandbox cluster, without root or containers.
//
// The kubelet is a child process. The container runtime, DRA drivers and the device plugin are fakes in the test's
// process, which reach it through Unix sockets, and fail the test if one device is given out twice.
package testnode

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	nodeutil "k8s.io/component-helpers/node/util"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

var buildKubelet = sync.OnceValues(func() (string, error) {
	return sandbox.BuildKubernetes("./internal/testnode/kubelet")
})

// Node is a running kubelet. It ends with the test that started it.
type Node struct {
	world   *world.World
	machine fleet.Machine
	// directory is short, because the path of a Unix socket is limited to about 100 bytes.
	directory string
	runtime   *containerRuntime

	mutex sync.Mutex
	// preparedClaims outlasts a restart of the driver, as a driver's checkpoint does.
	preparedClaims map[types.UID]*resourceapi.ResourceClaim
}

// Start registers a node with the name, labels, CPU and memory of machine, and waits until it is ready.
// It starts no driver and no device plugin.
func Start(w *world.World, machine fleet.Machine, kubeletFlags ...string) *Node {
	w.T.Helper()
	binary, err := buildKubelet()
	w.Must(err)
	directory, err := os.MkdirTemp("", "node")
	w.Must(err)
	w.T.Cleanup(func() { w.Must(os.RemoveAll(directory)) })
	n := &Node{
		world: w, machine: machine, directory: directory, preparedClaims: map[types.UID]*resourceapi.ResourceClaim{},
	}
	n.runtime = startRuntime(w, n.getPath("cri.sock"), n.checkExclusiveUse)
	capacity := machine.Node.Status.Capacity
	kubelet, err := w.StartProgram("kubelet", binary, append([]string{
		"--node-name=" + machine.Node.Name, "--node-labels=" + labels.Set(machine.Node.Labels).String(),
		"--root-dir=" + directory, "--runtime-socket=" + n.getPath("cri.sock"),
		"--device-plugin-socket=" + n.getPath(pluginRegistrationSocket),
		fmt.Sprint("--cores=", capacity.Cpu().Value()), fmt.Sprint("--memory=", capacity.Memory().Value()),
	}, kubeletFlags...)...)
	w.Must(err)
	w.T.Cleanup(func() {
		if w.T.Failed() {
			w.T.Logf("log of the kubelet of %s:\n%s", machine.Node.Name, kubelet.Log())
		}
		w.Must(kubelet.Kill())
	})
	n.waitForStatus("ready", func(status *v1.NodeStatus) bool {
		_, condition := nodeutil.GetNodeCondition(status, v1.NodeReady)
		return condition != nil && condition.Status == v1.ConditionTrue
	})
	return n
}

func (n *Node) getPath(name string) string { return filepath.Join(n.directory, name) }

func (n *Node) waitForStatus(description string, isReached func(*v1.NodeStatus) bool) {
	n.world.T.Helper()
	n.world.Eventually(func() error {
		node, err := n.world.Client.CoreV1().Nodes().Get(n.world.T.Context(), n.machine.Node.Name, metav1.GetOptions{})
		if err == nil && !isReached(&node.Status) {
			return fmt.Errorf("node %s is not %s: %+v", node.Name, description, node.Status)
		}
		return err
	})
}
