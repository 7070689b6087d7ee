apiVersion: v1
kind: Node
metadata: {name: n0, labels: {kubernetes.io/hostname: n0}}
status:
  capacity: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}
  allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: llm}
spec:
  replicas: 4
  selector: {matchLabels: {app: llm}}
  template:
    metadata: {labels: {app: llm}}
    spec:
      schedulerName: gpu-scheduler
      resources: {limits: {cpu: 24, memory: 200Gi}}
      containers: [{name: main, image: example.com/work:1, resources: {limits: {nvidia.com/gpu: 1}}}]
