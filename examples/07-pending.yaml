# Pods that stay pending, each for a different reason.
apiVersion: v1
kind: Namespace
metadata: {name: pending}
---
# No node has this many GPUs.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: pending, name: too-large}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.nvidia.com, count: 12}
---
apiVersion: v1
kind: Pod
metadata: {namespace: pending, name: too-large}
spec:
  schedulerName: gpu-scheduler
  nodeSelector: {pool: h100}
  resourceClaims: [{name: gpu, resourceClaimTemplateName: too-large}]
  containers:
    - name: main
      image: example.com/workload:v1
      resources: {claims: [{name: gpu}]}
---
# The attribute is productName.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: pending, name: misspelt}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              - cel:
                  expression: device.attributes['gpu.nvidia.com'].productname.contains('H100')
---
apiVersion: v1
kind: Pod
metadata: {namespace: pending, name: misspelt}
spec:
  schedulerName: gpu-scheduler
  nodeSelector: {pool: h100}
  resourceClaims: [{name: gpu, resourceClaimTemplateName: misspelt}]
  containers:
    - name: main
      image: example.com/workload:v1
      resources: {claims: [{name: gpu}]}
---
# On a GB200 node, no PCIe root has both a GPU and a NIC.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: pending, name: unaligned}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.nvidia.com}
        - name: nic
          exactly: {deviceClassName: dra.net}
      constraints:
        - requests: [gpu, nic]
          matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: v1
kind: Pod
metadata: {namespace: pending, name: unaligned}
spec:
  schedulerName: gpu-scheduler
  nodeSelector: {pool: gb200}
  resourceClaims: [{name: gpu, resourceClaimTemplateName: unaligned}]
  containers:
    - name: main
      image: example.com/workload:v1
      resources: {claims: [{name: gpu}]}
---
# This DeviceClass is not installed.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: pending, name: no-driver}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.intel.com}
---
apiVersion: v1
kind: Pod
metadata: {namespace: pending, name: no-driver}
spec:
  schedulerName: gpu-scheduler
  resourceClaims: [{name: gpu, resourceClaimTemplateName: no-driver}]
  containers:
    - name: main
      image: example.com/workload:v1
      resources: {claims: [{name: gpu}]}
