# Every key of the chart's values, each with a value other than its default.
global: {team: platform}
image:
  repository: registry.example.com/gpusched
  tag: v0.1.0-custom
  pullPolicy: Always
  pullSecrets: [{name: registry-credentials}]
replicas: 3
deviceGuard: BestEffort
admission:
  port: 9444
  addressType: IPv6
config:
  parallelism: 7
  profiles:
    - pluginConfig: [{name: GPU, args: {bindingTimeout: 5m}}]
extraArgs: [--v=3]
resources:
  requests: {cpu: 750m, memory: 3Gi}
  limits: {memory: 5Gi}
priorityClassName: system-node-critical
nodeSelector: {example.com/role: control}
tolerations: [{key: example.com/dedicated, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: example.com/stable, operator: Exists}]}]
podAnnotations: {example.com/owner: platform}
monitoring:
  serviceMonitor: true
  prometheusRule: true
  dashboard: true
  labels: {release: prometheus}
