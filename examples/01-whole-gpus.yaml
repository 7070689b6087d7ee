# Whole GPUs: four H100s on one NUMA node for one pod, and one AMD GPU for each of two replicas.
apiVersion: v1
kind: Namespace
metadata: {name: whole}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: whole, name: four-h100}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            count: 4
            selectors:
              - cel:
                  expression: device.attributes['gpu.nvidia.com'].productName.contains('H100')
      constraints:
        - matchAttribute: resource.kubernetes.io/numaNode
---
apiVersion: v1
kind: Pod
metadata: {namespace: whole, name: train}
spec:
  schedulerName: gpu-scheduler
  resourceClaims: [{name: gpu, resourceClaimTemplateName: four-h100}]
  containers:
    - name: main
      image: example.com/workload:v1
      resources: {claims: [{name: gpu}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: whole, name: one-amd}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.amd.com}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: whole, name: serve}
spec:
  replicas: 2
  selector: {matchLabels: {app: serve}}
  template:
    metadata: {labels: {app: serve}}
    spec:
      schedulerName: gpu-scheduler
      resourceClaims: [{name: gpu, resourceClaimTemplateName: one-amd}]
      containers:
        - name: main
          image: example.com/workload:v1
          resources: {claims: [{name: gpu}]}
