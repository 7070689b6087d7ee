package testnode

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/types"
	criapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-client/pkg/fake"

	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

// Kinds of CDI device, by which a container's devices show where they came from.
const (
	claimKind  = "test.gpusched.io/claim="
	pluginKind = "test.gpusched.io/plugin="
)

type container struct {
	podUID     types.UID
	name       string
	command    []string
	cdiDevices []string
	isRunning  bool
}

// containerRuntime adds devices and exit codes to upstream's fake.
type containerRuntime struct {
	*fake.RemoteRuntime
	// onStart is called whenever a container has started.
	onStart func()

	mutex sync.Mutex
	// containers is keyed by ID, and keeps the removed ones.
	containers map[string]*container
}

func startRuntime(w *world.World, socket string, onStart func()) *containerRuntime {
	r := &containerRuntime{RemoteRuntime: fake.NewFakeRemoteRuntime(), onStart: onStart, containers: map[string]*container{}}
	// The kubelet rejects an image without a size.
	r.ImageService.SetFakeImageSize(1)
	r.RuntimeService.FakeStatus = &criapi.RuntimeStatus{Conditions: []*criapi.RuntimeCondition{
		{Type: criapi.RuntimeReady, Status: true}, {Type: criapi.NetworkReady, Status: true},
	}}
	listener, err := new(net.ListenConfig).Listen(w.T.Context(), "unix", socket)
	w.Must(err)
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	criapi.RegisterRuntimeServiceServer(server, r)
	criapi.RegisterImageServiceServer(server, r)
	served := make(chan error)
	go func() { served <- server.Serve(listener) }()
	w.T.Cleanup(func() {
		server.Stop()
		w.Must(<-served)
	})
	return r
}

func (r *containerRuntime) CreateContainer(
	ctx context.Context, request *criapi.CreateContainerRequest,
) (*criapi.CreateContainerResponse, error) {
	response, err := r.RemoteRuntime.CreateContainer(ctx, request)
	if err != nil {
		return nil, err
	}
	config := request.GetConfig()
	c := &container{
		podUID: types.UID(request.GetSandboxConfig().GetMetadata().GetUid()), name: config.GetMetadata().GetName(),
		command: config.GetCommand(),
	}
	for _, device := range config.GetCDIDevices() {
		c.cdiDevices = append(c.cdiDevices, device.GetName())
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.containers[response.GetContainerId()] = c
	return response, nil
}

func (r *containerRuntime) StartContainer(
	ctx context.Context, request *criapi.StartContainerRequest,
) (*criapi.StartContainerResponse, error) {
	id := request.GetContainerId()
	response, err := r.RemoteRuntime.StartContainer(ctx, request)
	if err != nil {
		return nil, err
	}
	command, _ := r.setRunning(id, true)
	if r.onStart(); slices.Contains(command, sandbox.CommandExit) {
		return response, r.exit(ctx, id)
	}
	return response, nil
}

func (r *containerRuntime) StopContainer(
	ctx context.Context, request *criapi.StopContainerRequest,
) (*criapi.StopContainerResponse, error) {
	return &criapi.StopContainerResponse{}, r.exit(ctx, request.GetContainerId())
}

func (r *containerRuntime) exit(ctx context.Context, id string) error {
	command, wasRunning := r.setRunning(id, false)
	if !wasRunning {
		return nil
	}
	r.RuntimeService.Lock()
	if fakeContainer := r.RuntimeService.Containers[id]; fakeContainer != nil {
		fakeContainer.ExitCode = sandbox.GetExitCode(command)
	}
	r.RuntimeService.Unlock()
	return r.RuntimeService.StopContainer(ctx, id, 0)
}

func (r *containerRuntime) setRunning(id string, isRunning bool) (command []string, wasRunning bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	c := r.containers[id]
	wasRunning, c.isRunning = c.isRunning, isRunning
	return c.command, wasRunning
}

// listPluginDevices returns the device plugin's devices, once for each running container that has them.
func (r *containerRuntime) listPluginDevices() (devices []string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, c := range r.containers {
		for _, device := range c.cdiDevices {
			if name, isFromPlugin := strings.CutPrefix(device, pluginKind); isFromPlugin && c.isRunning {
				devices = append(devices, name)
			}
		}
	}
	return devices
}

// GetContainerDevices returns, by container name, the sorted names of the devices that the runtime was asked to inject.
func (n *Node) GetContainerDevices(pod types.UID) map[string][]string {
	n.runtime.mutex.Lock()
	defer n.runtime.mutex.Unlock()
	devicesByContainer := map[string][]string{}
	for _, c := range n.runtime.containers {
		if c.podUID != pod {
			continue
		}
		var names []string
		for _, device := range c.cdiDevices {
			_, name, _ := strings.Cut(device, "=")
			names = append(names, name)
		}
		slices.Sort(names)
		devicesByContainer[c.name] = names
	}
	return devicesByContainer
}
