// Command kubelet is upstream's kubelet with its DRA manager and device manager, and without cgroups, mounts or a
// server. It is a process of its own because the kubelet cannot be stopped, and lowers the limit on open files.
package main

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	cadvisorapi "github.com/google/cadvisor/lib/model"
	"github.com/spf13/pflag"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"
	remote "k8s.io/cri-client/pkg"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	cadvisortest "k8s.io/kubernetes/pkg/kubelet/cadvisor/testing"
	"k8s.io/kubernetes/pkg/kubemark"
)

var (
	kubeconfig      = pflag.String("kubeconfig", "", "Path of the kubeconfig.")
	nodeName        = pflag.String("node-name", "", "Name of the node to register.")
	nodeLabels      = pflag.StringToString("node-labels", nil, "Labels of the node.")
	rootDirectory   = pflag.String("root-dir", "", "Existing directory for all files.")
	runtimeSocket   = pflag.String("runtime-socket", "", "Unix socket of the container runtime and image service.")
	pluginSocket    = pflag.String("device-plugin-socket", "", "Unix socket at which device plugins register.")
	coreCount       = pflag.Int("cores", 1, "CPU capacity of the node.")
	memoryByteCount = pflag.Uint64("memory", 1<<30, "Memory capacity of the node, in bytes.")
)

func main() {
	utilfeature.DefaultMutableFeatureGate.AddFlag(pflag.CommandLine)
	pflag.Parse()
	klog.Fatal(run(context.Background()))
}

func run(ctx context.Context) error {
	// The kubelet looks up its node name, and reads Docker's configuration under HOME.
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the test node has no DNS")
	}}
	if err := errors.Join(os.Setenv("HOME", *rootDirectory), os.Setenv("TMPDIR", *rootDirectory)); err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1
	client, clientErr := kubernetes.NewForConfig(config)
	endpoint := "unix://" + *runtimeSocket
	runtime, runtimeErr := remote.NewRemoteRuntimeServiceBuilder().
		WithEndpoint(endpoint).WithConnectionTimeout(time.Minute).Build(ctx)
	images, imagesErr := remote.NewRemoteImageServiceBuilder().
		WithEndpoint(endpoint).WithConnectionTimeout(time.Minute).Build(ctx)
	manager, managerErr := newContainerManager(klog.Background(), client)
	if err := errors.Join(clientErr, runtimeErr, imagesErr, managerErr); err != nil {
		return err
	}
	flags, configuration := newConfiguration(endpoint)
	kubelet := kubemark.NewHollowKubelet(flags, configuration, client, client, &machine{}, images, runtime, manager)
	// Any other recorder makes the kubelet open /dev/kmsg.
	recorder := record.NewFakeRecorder(0)
	kubelet.KubeletDeps.Recorder = recorder
	go kubelet.Run(ctx)
	for {
		klog.InfoS("Event", "text", <-recorder.Events)
	}
}

func newConfiguration(runtimeEndpoint string) (*options.KubeletFlags, *kubeletconfig.KubeletConfiguration) {
	const maxPodCount = 110
	flags, c := kubemark.GetHollowKubeletConfig(&kubemark.HollowKubeletOptions{
		NodeName: *nodeName, NodeLabels: *nodeLabels, MaxPods: maxPodCount,
	})
	flags.RootDirectory = *rootDirectory
	c.ContainerRuntimeEndpoint, c.ImageServiceEndpoint = runtimeEndpoint, runtimeEndpoint
	c.EnableServer, c.MakeIPTablesUtilChains, c.LocalStorageCapacityIsolation = false, false, false
	c.ResolverConfig, c.RegistryPullQPS = "", 0
	c.NodeStatusUpdateFrequency.Duration = time.Second
	return flags, c
}

// machine gives the fake cAdvisor the node's size.
type machine struct{ cadvisortest.Fake }

func (*machine) MachineInfo(klog.Logger) (*cadvisorapi.MachineInfo, error) {
	return &cadvisorapi.MachineInfo{NumCores: *coreCount, MemoryCapacity: *memoryByteCount}, nil
}
