apiVersion: v1
kind: List
items:
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: worker-gpus, uid: copied}
  spec:
    driver: gpu.example.com
    nodeName: worker
    pool: {name: worker}
    devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}]
- apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  metadata: {name: gpu.example.com}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: left-behind
  ownerReferences: [{apiVersion: v1, kind: Pod, name: gone, uid: gone}]
spec:
  devices:
    requests: [{name: gpu, exactly: {deviceClassName: gpu.example.com}}]
status:
  allocation:
    devices:
      results: [{request: gpu, driver: gpu.example.com, pool: worker, device: gpu-0}]
---
apiVersion: resource.k8s.io/v1beta1
kind: ResourceClaimTemplate
metadata: {name: one}
spec:
  spec:
    devices:
      requests: [{name: gpu, deviceClassName: gpu.example.com}]
---
apiVersion: v1
kind: Service
metadata: {name: unrelated}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, uid: copied}
spec:
  parallelism: 3
  template:
    spec:
      restartPolicy: Never
      resourceClaims: [{name: gpu, resourceClaimTemplateName: one}]
      containers: [{name: main, image: example.com/train}]
