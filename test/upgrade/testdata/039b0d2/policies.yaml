# Between them, the two policies set every field of a SpreadPolicy.
apiVersion: gpusched.io/v1alpha1
kind: SpreadPolicy
metadata: {name: overridden}
spec:
  selector:
    matchLabels: {app: overridden}
    matchExpressions: [{key: canary, operator: DoesNotExist}]
  division: Weighted
  whenUnsatisfiable: DoNotSchedule
  targets:
    - {name: h100, weight: 2, nodeSelector: {matchLabels: {pool: overridden, model: h100}}}
    - name: a100
      weight: 1
      nodeSelector:
        matchLabels: {pool: overridden}
        matchExpressions: [{key: model, operator: In, values: [a100]}]
      overriders:
        imageOverrider:
          - {component: Registry, operator: replace, value: mirror.example.com}
          - {component: Repository, operator: add, value: -ampere, predicate: {path: /spec/initContainers/0/image}}
          # Replacing a digest gives the pod the annotation gpusched.io/spread-warning.
          - {component: Tag, operator: replace, value: ampere}
        commandOverrider: [{containerName: main, operator: add, value: [--ampere]}]
        argsOverrider: [{containerName: main, operator: remove, value: [--fp8]}]
        labelsOverrider: [{operator: add, value: {architecture: ampere}}]
        annotationsOverrider: [{operator: add, value: {example.com/architecture: ampere}}]
        plaintext: [{operator: add, path: /spec/containers/0/workingDir, value: /ampere}]
---
apiVersion: gpusched.io/v1alpha1
kind: SpreadPolicy
metadata: {name: aggregated}
spec:
  selector: {matchLabels: {app: aggregated}}
  topologyKey: zone
  dynamicWeight: AvailableReplicas
  division: Aggregated
  whenUnsatisfiable: ScheduleAnyway
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: whole
  annotations: {gpusched.io/required-topology: clique}
spec: {minMember: 2, scheduleTimeoutSeconds: 600, minResources: {nvidia.com/gpu: 4}}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: degraded
  annotations: {gpusched.io/preferred-topology: clique}
spec: {minMember: 3, scheduleTimeoutSeconds: 600}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: fabric.example.com
  annotations: {gpusched.io/controller: fabric.example.com}
spec:
  selectors: [{cel: {expression: "false"}}]
