apiVersion: v1
kind: Node
metadata: {name: n0, labels: {kubernetes.io/hostname: n0}}
status:
  capacity: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}
  allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Pod
metadata: {name: resizing}
spec:
  nodeName: n0
  resources: {requests: {cpu: 8}}
  containers: [{name: main, image: example.com/work:1, resources: {limits: {nvidia.com/gpu: 1}}}]
status:
  phase: Running
  resources: {requests: {cpu: 48}}
  allocatedResources: {cpu: 48}
  containerStatuses: [{name: main}]
---
apiVersion: v1
kind: Pod
metadata: {name: next}
spec:
  schedulerName: gpu-scheduler
  resources: {requests: {cpu: 32}}
  containers: [{name: main, image: example.com/work:1, resources: {limits: {nvidia.com/gpu: 1}}}]
