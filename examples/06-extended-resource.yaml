# Pods that ask for nvidia.com/gpu and name no claim.
apiVersion: v1
kind: Namespace
metadata: {name: extended}
---
# The node runs the DRA driver, so the scheduler makes a claim.
apiVersion: v1
kind: Pod
metadata: {namespace: extended, name: on-dra}
spec:
  schedulerName: gpu-scheduler
  nodeSelector: {pool: a100}
  containers:
    - name: main
      image: example.com/workload:v1
      resources: {limits: {nvidia.com/gpu: 2}}
---
# The node runs the device plugin, so its kubelet picks the GPU.
apiVersion: v1
kind: Pod
metadata: {namespace: extended, name: on-device-plugin}
spec:
  schedulerName: gpu-scheduler
  nodeSelector: {pool: t4}
  containers:
    - name: main
      image: example.com/workload:v1
      resources: {limits: {nvidia.com/gpu: 1}}
