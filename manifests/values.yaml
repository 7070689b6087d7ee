image:
  # No image is published: push the one from `make image`, and name it here.
  repository: localhost/gpusched
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., which takes precedence over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One replica leads. The others keep their caches warm, to take over. 0 stops the scheduler.
replicas: 2

# Checks other schedulers' allocations: Enforce, BestEffort or Off. See "The device guard" in docs/install.md.
deviceGuard: Enforce

admission:
  port: 9443
  # The family of the pods' primary addresses: IPv4 or IPv6. An upgrade cannot change it.
  addressType: IPv4

# The HTTPS port for metrics and probes. 0 means 10259, or 10359 with hostNetwork.
securePort: 0

# For an API server that cannot reach pod addresses. Each replica then needs its own node.
hostNetwork: false
# Empty means ClusterFirst, or ClusterFirstWithHostNet with hostNetwork.
dnsPolicy: ""

# Restricts ingress to the scheduler's pods. Both lists hold NetworkPolicy peers.
networkPolicy:
  enabled: false
  # Required if enabled: the source of the API server's webhook calls.
  admissionFrom: []
  # Who may connect to securePort. Empty means any source.
  metricsFrom: []

# The CRD podgroups.scheduling.x-k8s.io, which other projects install too. Helm never deletes it.
#   auto:  create it if the cluster has none. Omitted by `helm template` and Argo CD, which cannot check.
#   true:  always render it, as part of the release.
#   false: never render it.
podGroupCRD: auto

# The fields of a KubeSchedulerConfiguration. It changes only what it names.
config: {}

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Each replica needs about 200Mi, plus 10Mi for every 1,000 devices in ResourceSlices.
resources:
  requests:
    cpu: 500m
    memory: 1Gi

priorityClassName: system-cluster-critical
# Outside kube-system, GKE admits pods of a system-* priority class only if a ResourceQuota covers that class.
resourceQuota: true

nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# Replaces the default, which prefers a different node for each replica.
affinity: {}
# A constraint without a labelSelector selects the scheduler's pods.
topologySpreadConstraints: []
podAnnotations: {}
podLabels: {}

monitoring:
  # true, false, or auto: on where the Prometheus Operator's CRD is installed.
  serviceMonitor: auto
  prometheusRule: auto
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Added to all three, for a Prometheus that selects by label.
  labels: {}
