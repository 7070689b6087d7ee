package snapshot

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/gputype"
	"gpusched.io/gpusched/pkg/spread"
)

// schedulingAnnotations are the prefixes of those that the scheduler reads. Any other may hold a secret,
// and kubectl's last-applied-configuration holds a copy of the whole object.
var schedulingAnnotations = append([]string{
	"gpusched.io/", "resource.kubernetes.io/", "scheduling.k8s.io/", "pv.kubernetes.io/", "volume.kubernetes.io/selected-node",
	"volume.beta.kubernetes.io/storage-class", "storage.alpha.kubernetes.io/migrated-plugins", v1.PodDeletionCost,
	"storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class",
}, gputype.SharingAnnotations...)

// quotingAnnotations are ours, but can repeat the values of overriders.
var quotingAnnotations = []string{spread.WarningAnnotation, spread.RevertAnnotation}

// Redact removes in place what could be secret, and the workloads with their templates. It keeps what decides where the pods go.
func (s *Snapshot) Redact() {
	for _, k := range controllers {
		delete(s.objects, k.goType)
	}
	if nodes := ByName[*v1.Node](s); IsListed[*v1.Node](s) {
		// A reader would assume a node for the slices that a deleted one has left.
		Drop(s, func(slice *resourceapi.ResourceSlice) bool {
			name := ptr.Deref(slice.Spec.NodeName, "")
			return name != "" && nodes[types.NamespacedName{Name: name}] == nil
		})
	}
	for _, object := range s.Objects() {
		object.SetManagedFields(nil)
		redactAnnotations(object.GetAnnotations())
		switch o := object.(type) {
		case *v1.Pod:
			redactPod(o)
		case *v1.Node:
			redactNode(o)
		case *storagev1.CSINode:
			for i, driver := range o.Spec.Drivers {
				o.Spec.Drivers[i] = storagev1.CSINodeDriver{Name: driver.Name, TopologyKeys: driver.TopologyKeys, Allocatable: driver.Allocatable}
			}
		case *resourceapi.DeviceClass:
			o.Spec.Config = nil
		case *resourceapi.ResourceClaimTemplate:
			redactAnnotations(o.Spec.Annotations)
			o.Spec.Spec.Devices.Config = nil
		case *resourceapi.ResourceClaim:
			if o.Spec.Devices.Config, o.Status.Devices = nil, nil; o.Status.Allocation != nil {
				o.Status.Allocation.Devices.Config = nil
			}
		case *v1.PersistentVolume:
			redactVolume(o)
		case *v1.PersistentVolumeClaim:
			o.Status.Conditions = nil
		case *storagev1.StorageClass:
			o.Parameters, o.MountOptions = nil, nil
		case *v1alpha1.SpreadPolicy:
			redactPolicy(o)
		}
	}
}

func redactAnnotations(annotations map[string]string) {
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		return slices.Contains(quotingAnnotations, key) ||
			!slices.ContainsFunc(schedulingAnnotations, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
}

// redactNode names what stays, so that a field which Kubernetes adds later cannot leak.
func redactNode(node *v1.Node) {
	status := node.Status
	for i := range status.Conditions {
		status.Conditions[i].Message = ""
	}
	node.Spec = v1.NodeSpec{Unschedulable: node.Spec.Unschedulable, Taints: node.Spec.Taints}
	node.Status = v1.NodeStatus{
		Capacity: status.Capacity, Allocatable: status.Allocatable, Conditions: status.Conditions, Images: status.Images,
		DeclaredFeatures: status.DeclaredFeatures, NodeInfo: v1.NodeSystemInfo{KubeletVersion: status.NodeInfo.KubeletVersion},
	}
}

// redactPod likewise names what stays.
func redactPod(pod *v1.Pod) {
	spec, status := pod.Spec, pod.Status
	pod.Spec = v1.PodSpec{
		NodeName: spec.NodeName, SchedulerName: spec.SchedulerName, SchedulingGates: spec.SchedulingGates, SchedulingGroup: spec.SchedulingGroup,
		NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations, TopologySpreadConstraints: spec.TopologySpreadConstraints,
		Priority: spec.Priority, PriorityClassName: spec.PriorityClassName, PreemptionPolicy: spec.PreemptionPolicy,
		Resources: spec.Resources, ResourceClaims: spec.ResourceClaims, Overhead: spec.Overhead, HostNetwork: spec.HostNetwork, RestartPolicy: spec.RestartPolicy,
		InitContainers: redactContainers(spec.InitContainers), Containers: redactContainers(spec.Containers),
	}
	for _, volume := range spec.Volumes {
		if volume.Ephemeral != nil {
			// The scheduler reads the claim that was made from the template.
			volume.Ephemeral.VolumeClaimTemplate = nil
		}
		if volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil {
			pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
		}
	}
	pod.Status = v1.PodStatus{
		Phase: status.Phase, StartTime: status.StartTime, NominatedNodeName: status.NominatedNodeName,
		ResourceClaimStatuses: status.ResourceClaimStatuses, ExtendedResourceClaimStatus: status.ExtendedResourceClaimStatus,
		Resources: status.Resources, AllocatedResources: status.AllocatedResources,
		NodeAllocatableResourceClaimStatuses: status.NodeAllocatableResourceClaimStatuses,
		InitContainerStatuses:                redactStatuses(status.InitContainerStatuses), ContainerStatuses: redactStatuses(status.ContainerStatuses),
		Conditions: slices.DeleteFunc(status.Conditions, func(c v1.PodCondition) bool {
			return (c.Type != v1.PodScheduled || c.Status == v1.ConditionTrue) && c.Type != v1.PodResizePending
		}),
	}
}

func redactContainers(containers []v1.Container) []v1.Container {
	for i, c := range containers {
		hostPorts := slices.DeleteFunc(c.Ports, func(port v1.ContainerPort) bool { return port.HostPort == 0 })
		containers[i] = v1.Container{Name: c.Name, Image: c.Image, Resources: c.Resources, Ports: hostPorts, RestartPolicy: c.RestartPolicy}
	}
	return containers
}

// redactStatuses keeps what a pod holds while it is resized.
func redactStatuses(statuses []v1.ContainerStatus) []v1.ContainerStatus {
	for i, status := range statuses {
		statuses[i] = v1.ContainerStatus{Name: status.Name, Resources: status.Resources, AllocatedResources: status.AllocatedResources}
	}
	return statuses
}

func redactVolume(volume *v1.PersistentVolume) {
	var source v1.PersistentVolumeSource
	if csi := volume.Spec.CSI; csi != nil {
		// A handle can embed an account or a key. Counting attachments needs only something unique.
		source.CSI = &v1.CSIPersistentVolumeSource{Driver: csi.Driver, VolumeHandle: volume.Name}
	}
	volume.Spec.PersistentVolumeSource, volume.Spec.MountOptions, volume.Status.Message = source, nil, ""
}

// schedulingPath matches the parts of a pod that an overrider can change to some effect on scheduling.
var schedulingPath = regexp.MustCompile(`^/(metadata/labels|spec/(nodeSelector|affinity|tolerations|topologySpreadConstraints|resourceClaims|resources|` +
	`runtimeClassName|priorityClassName|(initC|c)ontainers/\d+/(resources|image)))(/|$)`)

func redactPolicy(policy *v1alpha1.SpreadPolicy) {
	policy.Status = v1alpha1.SpreadPolicyStatus{}
	for _, target := range policy.Spec.Targets {
		o := target.Overriders
		if o == nil {
			continue
		}
		o.Command, o.Args = nil, nil
		o.Annotations = slices.DeleteFunc(o.Annotations, func(annotations v1alpha1.MapOverrider) bool {
			redactAnnotations(annotations.Value)
			return len(annotations.Value) == 0
		})
		o.Plaintext = slices.DeleteFunc(o.Plaintext, func(patch v1alpha1.PlaintextOverrider) bool { return !schedulingPath.MatchString(string(patch.Path)) })
	}
}
