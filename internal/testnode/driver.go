package testnode

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"gpusched.io/gpusched/internal/audit"
)

// driver prepares whatever it is asked to, so that only the scheduler keeps a device from being used twice.
type driver struct {
	*Node
	name string
}

// StartDriver runs a DRA driver that publishes the machine's slices of that name, if it has any.
func (n *Node) StartDriver(name string) (stop func()) {
	w := n.world
	w.T.Helper()
	registryDirectory, dataDirectory := n.getPath("plugins_registry"), n.getPath(name)
	w.Must(errors.Join(os.MkdirAll(registryDirectory, 0o700), os.MkdirAll(dataDirectory, 0o700)))
	// The helper's RegistrationStatus is not safe for concurrent use.
	var isRegistered atomic.Bool
	recordRegistration := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if status, isStatus := request.(*registration.RegistrationStatus); isStatus {
			isRegistered.Store(status.GetPluginRegistered())
		}
		return handle(ctx, request)
	}
	helper, err := kubeletplugin.Start(context.WithoutCancel(w.T.Context()), &driver{n, name},
		kubeletplugin.DriverName(name), kubeletplugin.NodeName(n.machine.Node.Name), kubeletplugin.KubeClient(w.Client),
		kubeletplugin.RegistrarDirectoryPath(registryDirectory), kubeletplugin.PluginDataDirectoryPath(dataDirectory),
		kubeletplugin.HealthService(false), kubeletplugin.GRPCInterceptor(recordRegistration))
	w.Must(err)
	w.T.Cleanup(helper.Stop)
	w.Eventually(func() error {
		if !isRegistered.Load() {
			return errors.New("the kubelet has not registered driver " + name)
		}
		return nil
	})
	var pool resourceslice.Pool
	for _, slice := range n.machine.Slices {
		if spec := slice.Spec; spec.Driver == name {
			pool.Slices = append(pool.Slices, resourceslice.Slice{
				Devices: spec.Devices, SharedCounters: spec.SharedCounters, SkipNodeOperations: spec.SkipNodeOperations,
			})
		}
	}
	if len(pool.Slices) > 0 {
		pools := map[string]resourceslice.Pool{n.machine.Node.Name: pool}
		w.Must(helper.PublishResources(w.T.Context(), resourceslice.DriverResources{Pools: pools}))
	}
	return helper.Stop
}

func (d *driver) PrepareResourceClaims(
	_ context.Context, claims []*resourceapi.ResourceClaim,
) (map[types.UID]kubeletplugin.PrepareResult, error) {
	defer d.checkExclusiveUse()
	d.mutex.Lock()
	defer d.mutex.Unlock()
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		var devices []kubeletplugin.Device
		for _, result := range claim.Status.Allocation.Devices.Results {
			if result.Driver == d.name {
				devices = append(devices, kubeletplugin.Device{
					Requests: []string{result.Request}, PoolName: result.Pool, DeviceName: result.Device,
					ShareID: result.ShareID, CDIDeviceIDs: []string{claimKind + result.Device},
				})
			}
		}
		d.preparedClaims[claim.UID], results[claim.UID] = claim, kubeletplugin.PrepareResult{Devices: devices}
	}
	return results, nil
}

func (d *driver) UnprepareResourceClaims(
	_ context.Context, claims []kubeletplugin.NamespacedObject,
) (map[types.UID]error, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	results := map[types.UID]error{}
	for _, claim := range claims {
		delete(d.preparedClaims, claim.UID)
		results[claim.UID] = nil
	}
	return results, nil
}

func (d *driver) HandleError(_ context.Context, err error, message string) {
	if !errors.Is(err, kubeletplugin.ErrRecoverable) {
		d.world.T.Errorf("driver %s: %s: %v", d.name, message, err)
	}
}

func (d *driver) WatchHealthStatus(context.Context, chan<- kubeletplugin.DeviceHealthReport) error {
	return errors.ErrUnsupported
}

// CountPreparedClaims returns how many claims the node's drivers have prepared, and not yet unprepared.
func (n *Node) CountPreparedClaims() int {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return len(n.preparedClaims)
}

// checkExclusiveUse fails the test if the prepared claims and the device plugin's running containers
// together use more of a device than exists.
func (n *Node) checkExclusiveUse() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	pluginUse := &resourceapi.AllocationResult{}
	for _, device := range n.runtime.listPluginDevices() {
		pluginUse.Devices.Results = append(pluginUse.Devices.Results, resourceapi.DeviceRequestAllocationResult{
			Driver: pluginDriver, Pool: n.machine.Node.Name, Device: device,
		})
	}
	claims := slices.AppendSeq([]*resourceapi.ResourceClaim{
		{Name: "the device plugin", Status: resourceapi.ResourceClaimStatus{Allocation: pluginUse}},
	}, maps.Values(n.preparedClaims))
	if err := (audit.State{Slices: n.machine.Slices, Claims: claims}).Overdraft(); err != nil {
		n.world.T.Errorf("on node %s: %v", n.machine.Node.Name, err)
	}
}
