package fleet

import (
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// RoleLabel is the pod label that the inter-pod terms of this package select.
const RoleLabel = "role"

// WithRole sets the pod's RoleLabel.
func WithRole(role string) PodOption {
	return func(pod *v1.Pod) { metav1.SetMetaDataLabel(&pod.ObjectMeta, RoleLabel, role) }
}

func newRoleTerm(role, topologyKey string) v1.PodAffinityTerm {
	return v1.PodAffinityTerm{
		TopologyKey: topologyKey, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{RoleLabel: role}},
	}
}

func ensureAffinity(pod *v1.Pod) *v1.Affinity {
	if pod.Spec.Affinity == nil {
		pod.Spec.Affinity = &v1.Affinity{}
	}
	return pod.Spec.Affinity
}

// WithRequiredAffinity requires the topology value of a pod with role.
func WithRequiredAffinity(role, topologyKey string) PodOption {
	return func(pod *v1.Pod) {
		ensureAffinity(pod).PodAffinity = &v1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{newRoleTerm(role, topologyKey)},
		}
	}
}

// WithRequiredAntiAffinity excludes the topology values of pods with role.
func WithRequiredAntiAffinity(role, topologyKey string) PodOption {
	return func(pod *v1.Pod) {
		ensureAffinity(pod).PodAntiAffinity = &v1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{newRoleTerm(role, topologyKey)},
		}
	}
}

// WithPreferredAffinity prefers the topology values of pods with role.
func WithPreferredAffinity(role, topologyKey string) PodOption {
	return func(pod *v1.Pod) {
		terms := []v1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: newRoleTerm(role, topologyKey)}}
		ensureAffinity(pod).PodAffinity = &v1.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms}
	}
}

// WithPreferredAntiAffinity avoids the topology values of pods with role.
func WithPreferredAntiAffinity(role, topologyKey string) PodOption {
	return func(pod *v1.Pod) {
		terms := []v1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: newRoleTerm(role, topologyKey)}}
		ensureAffinity(pod).PodAntiAffinity = &v1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: terms,
		}
	}
}

// WithPreferredNodeLabel prefers the nodes whose label key has value.
func WithPreferredNodeLabel(key, value string) PodOption {
	return func(pod *v1.Pod) {
		terms := []v1.PreferredSchedulingTerm{{Weight: 100, Preference: newNodeTerm(key, value)}}
		ensureAffinity(pod).NodeAffinity = &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms}
	}
}

func newNodeTerm(key, value string) v1.NodeSelectorTerm {
	return v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{
		{Key: key, Operator: v1.NodeSelectorOpIn, Values: []string{value}},
	}}
}

// WithTopologySpread adds a constraint with maxSkew 1 over the pods with role.
func WithTopologySpread(role, topologyKey string, action v1.UnsatisfiableConstraintAction) PodOption {
	return func(pod *v1.Pod) {
		pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, v1.TopologySpreadConstraint{
			MaxSkew: 1, TopologyKey: topologyKey, WhenUnsatisfiable: action,
			LabelSelector: newRoleTerm(role, topologyKey).LabelSelector,
		})
	}
}

// WithHostPort makes the pod use a TCP port of its node.
func WithHostPort(port int32) PodOption {
	return func(pod *v1.Pod) {
		pod.Spec.Containers[0].Ports = []v1.ContainerPort{
			{ContainerPort: port, HostPort: port, Protocol: v1.ProtocolTCP},
		}
	}
}

// WithVolumeClaim makes the pod use a PersistentVolumeClaim.
func WithVolumeClaim(name string) PodOption {
	return func(pod *v1.Pod) {
		source := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: name, VolumeSource: source})
	}
}

// StorageDriver is the CSI driver of the volumes of NewVolume.
const StorageDriver = "disk.example.com"

// NewStaticStorageClass returns a WaitForFirstConsumer class without a provisioner.
func NewStaticStorageClass(name string) *storagev1.StorageClass {
	return &storagev1.StorageClass{
		Name: name, Provisioner: "kubernetes.io/no-provisioner",
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
}

// NewVolume returns an available volume that is reachable from the nodes whose label key has value.
func NewVolume(name, class, key, value string) *v1.PersistentVolume {
	return &v1.PersistentVolume{
		Name: name,
		Spec: v1.PersistentVolumeSpec{
			StorageClassName: class, AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
			Capacity: v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")},
			CSI:      &v1.CSIPersistentVolumeSource{Driver: StorageDriver, VolumeHandle: name},
			NodeAffinity: &v1.VolumeNodeAffinity{
				Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{newNodeTerm(key, value)}},
			},
		},
		Status: v1.PersistentVolumeStatus{Phase: v1.VolumeAvailable},
	}
}

// NewVolumeClaim returns a claim in the default namespace. It is bound to volumeName, unless that is empty.
func NewVolumeClaim(name, class, volumeName string) *v1.PersistentVolumeClaim {
	claim := &v1.PersistentVolumeClaim{ObjectMeta: namespaced("volume-claim", name), Spec: v1.PersistentVolumeClaimSpec{
		StorageClassName: &class, VolumeName: volumeName,
		AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
		Resources: v1.VolumeResourceRequirements{
			Requests: v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")},
		},
	}}
	if volumeName != "" {
		claim.Annotations = map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
	}
	return claim
}
