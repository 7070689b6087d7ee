package testnode

import (
	"fmt"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	plugin "k8s.io/kubernetes/pkg/kubelet/cm/devicemanager/plugin/v1beta1"

	"gpusched.io/gpusched/internal/fleet"
)

const (
	pluginRegistrationSocket = "device-plugins/kubelet.sock"
	// pluginDriver is the DRA driver whose device of the same name is the same GPU.
	pluginDriver = fleet.NVIDIADriver
)

// StartDevicePlugin serves gpuCount GPUs, named gpu-0 onwards, as fleet.NVIDIAResource.
// It and stop return once the node's status shows the change.
func (n *Node) StartDevicePlugin(gpuCount int) (stop func()) {
	w := n.world
	w.T.Helper()
	var devices []*pluginapi.Device
	for index := range gpuCount {
		devices = append(devices, &pluginapi.Device{ID: fmt.Sprint("gpu-", index), Health: pluginapi.Healthy})
	}
	logger := klog.Background().V(1)
	stub := plugin.NewDevicePluginStub(logger, devices, n.getPath("device-plugins/gpu.sock"), fleet.NVIDIAResource, false, false)
	stub.SetAllocFunc(allocatePluginDevices)
	w.Must(stub.Start(w.T.Context()))
	stopServer := sync.OnceFunc(func() { w.Must(stub.Stop(logger)) })
	w.T.Cleanup(stopServer)
	w.Must(stub.Register(w.T.Context(), n.getPath(pluginRegistrationSocket), fleet.NVIDIAResource, ""))
	n.waitForPluginGPUs(gpuCount)
	return func() {
		stopServer()
		n.waitForPluginGPUs(0)
	}
}

func (n *Node) waitForPluginGPUs(count int) {
	n.waitForStatus(fmt.Sprintf("at %d allocatable GPUs", count), func(status *v1.NodeStatus) bool {
		allocatable := status.Allocatable[fleet.NVIDIAResource]
		return allocatable.Value() == int64(count)
	})
}

func allocatePluginDevices(
	request *pluginapi.AllocateRequest, _ map[string]*pluginapi.Device,
) (*pluginapi.AllocateResponse, error) {
	response := &pluginapi.AllocateResponse{}
	for _, container := range request.GetContainerRequests() {
		allocated := &pluginapi.ContainerAllocateResponse{}
		for _, id := range container.GetDevicesIds() {
			allocated.CdiDevices = append(allocated.CdiDevices, &pluginapi.CDIDevice{Name: pluginKind + id})
		}
		response.ContainerResponses = append(response.ContainerResponses, allocated)
	}
	return response, nil
}
