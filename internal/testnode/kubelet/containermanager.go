package main

import (
	"context"
	"errors"
	_ "unsafe" // For go:linkname.

	cadvisorapi "github.com/google/cadvisor/lib/model"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	criapi "k8s.io/cri-api/pkg/apis"
	"k8s.io/klog/v2"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/cm/containermap"
	"k8s.io/kubernetes/pkg/kubelet/cm/devicemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/dra"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/config"
	kubecontainer "k8s.io/kubernetes/pkg/kubelet/container"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
	"k8s.io/kubernetes/pkg/kubelet/pluginmanager/cache"
	"k8s.io/kubernetes/pkg/kubelet/status"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// newDeviceManager is the only constructor that takes a socket path: the exported one uses /var/lib/kubelet.
// The compiler does not check this signature, so compare it with upstream's after each update of Kubernetes.
//
//go:linkname newDeviceManager k8s.io/kubernetes/pkg/kubelet/cm/devicemanager.newManagerImpl
func newDeviceManager(klog.Logger, string, []cadvisorapi.Node, topologymanager.Store) (*devicemanager.ManagerImpl, error)

// containerManager adds the real managers of devices to upstream's stub.
type containerManager struct {
	cm.ContainerManager
	topology topologymanager.Manager
	plugins  *devicemanager.ManagerImpl
	claims   *dra.Manager
}

func newContainerManager(logger klog.Logger, client kubernetes.Interface) (*containerManager, error) {
	topology, err := topologymanager.NewManager(logger, nil, topologymanager.PolicyNone, "container", nil)
	if err != nil {
		return nil, err
	}
	plugins, pluginsErr := newDeviceManager(logger, *pluginSocket, nil, topology)
	claims, claimsErr := dra.NewManager(logger, client, *rootDirectory)
	topology.AddHintProvider(logger, plugins)
	return &containerManager{cm.NewStubContainerManager(), topology, plugins, claims}, errors.Join(pluginsErr, claimsErr)
}

func (m *containerManager) Start(
	ctx context.Context, _ *v1.Node, listPods cm.ActivePodsFunc, getNode cm.GetNodeFunc, sources config.SourcesReady,
	_ status.PodStatusProvider, _ criapi.RuntimeService, _ bool,
) error {
	return errors.Join(
		m.claims.Start(ctx, dra.ActivePodsFunc(listPods), dra.GetNodeFunc(getNode), sources),
		m.plugins.Start(klog.FromContext(ctx), devicemanager.ActivePodsFunc(listPods), sources, containermap.NewContainerMap(), nil),
	)
}

func (m *containerManager) GetPluginRegistrationHandlers() map[string]cache.PluginHandler {
	return map[string]cache.PluginHandler{
		registration.DRAPlugin: m.claims.GetWatcherHandler(), registration.DevicePlugin: m.plugins.GetWatcherHandler(),
	}
}

// GetAllocateResourcesPodAdmitHandler returns the topology manager, which is what calls the device manager.
func (m *containerManager) GetAllocateResourcesPodAdmitHandler(klog.Logger) lifecycle.PodAdmitHandler {
	return m.topology
}

func (m *containerManager) GetDevicePluginResourceCapacity(logger klog.Logger) (_, _ v1.ResourceList, _ []string) {
	return m.plugins.GetCapacity(logger)
}

func (m *containerManager) UpdatePluginResources(node *framework.NodeInfo, pods *lifecycle.PodAdmitAttributes) error {
	return m.plugins.UpdatePluginResources(node, pods)
}

// GetResources returns only CDI devices, which is all that the test node's driver and device plugin give.
func (m *containerManager) GetResources(
	ctx context.Context, pod *v1.Pod, container *v1.Container,
) (*kubecontainer.RunContainerOptions, error) {
	fromClaims, claimsErr := m.claims.GetResources(pod, container)
	fromPlugins, pluginsErr := m.plugins.GetDeviceRunContainerOptions(ctx, pod, container)
	if err := errors.Join(claimsErr, pluginsErr); err != nil {
		return nil, err
	}
	options := &kubecontainer.RunContainerOptions{CDIDevices: fromClaims.CDIDevices}
	if fromPlugins != nil {
		options.CDIDevices = append(options.CDIDevices, fromPlugins.CDIDevices...)
	}
	return options, nil
}

func (m *containerManager) PrepareDynamicResources(ctx context.Context, pod *v1.Pod) error {
	return m.claims.PrepareResources(ctx, pod)
}

func (m *containerManager) UnprepareDynamicResources(ctx context.Context, pod *v1.Pod) error {
	return m.claims.UnprepareResources(ctx, pod)
}

func (m *containerManager) PodMightNeedToUnprepareResources(pod types.UID) bool {
	return m.claims.PodMightNeedToUnprepareResources(pod)
}
