# Six replicas in the ratio 3:2:1 over three pools. Those on the MI300Xs get a ROCm image and a claim for an AMD GPU.
apiVersion: v1
kind: Namespace
metadata: {name: spread}
---
apiVersion: gpusched.io/v1alpha1
kind: SpreadPolicy
metadata: {namespace: spread, name: llm}
spec:
  selector: {matchLabels: {app: llm}}
  targets:
    - {name: h100, weight: 3, nodeSelector: {matchLabels: {pool: h100}}}
    - {name: a100, weight: 2, nodeSelector: {matchLabels: {pool: a100}}}
    - name: mi300
      weight: 1
      nodeSelector: {matchLabels: {pool: mi300}}
      overriders:
        imageOverrider: [{component: Tag, operator: add, value: -rocm}]
        plaintext: [{operator: replace, path: /spec/resourceClaims/0/resourceClaimTemplateName, value: amd}]
---
# Four more, in proportion to the room in each zone.
apiVersion: gpusched.io/v1alpha1
kind: SpreadPolicy
metadata: {namespace: spread, name: embed}
spec:
  selector: {matchLabels: {app: embed}}
  topologyKey: topology.kubernetes.io/zone
  dynamicWeight: AvailableReplicas
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: spread, name: nvidia}
spec:
  spec:
    devices:
      requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: spread, name: amd}
spec:
  spec:
    devices:
      requests: [{name: gpu, exactly: {deviceClassName: gpu.amd.com}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: spread, name: llm}
spec:
  replicas: 6
  selector: {matchLabels: {app: llm}}
  template:
    metadata: {labels: {app: llm}}
    spec:
      schedulerName: gpu-scheduler
      resourceClaims: [{name: gpu, resourceClaimTemplateName: nvidia}]
      containers:
        - name: main
          image: example.com/workload:v1
          resources: {claims: [{name: gpu}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: spread, name: embed}
spec:
  replicas: 4
  selector: {matchLabels: {app: embed}}
  template:
    metadata: {labels: {app: embed}}
    spec:
      schedulerName: gpu-scheduler
      nodeSelector: {pool: h100}
      resourceClaims: [{name: gpu, resourceClaimTemplateName: nvidia}]
      containers:
        - name: main
          image: example.com/workload:v1
          resources: {claims: [{name: gpu}]}
