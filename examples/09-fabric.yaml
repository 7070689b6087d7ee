# GPUs that a controller attaches over a fabric, by the handshake in docs/handshake.md. Only the rack of cpu-0 has a
# chassis, of four: the controller refuses every other node, and all nodes once too few GPUs are left.
apiVersion: v1
kind: Namespace
metadata: {name: fabric}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.fabric.example.com
  annotations: {gpusched.io/controller: fabric.example.com}
spec:
  selectors: [{cel: {expression: "false"}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: fabric, name: three-gpus}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly: {deviceClassName: gpu.fabric.example.com, count: 3}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: fabric, name: attached}
spec:
  replicas: 2
  selector: {matchLabels: {app: attached}}
  template:
    metadata: {labels: {app: attached}}
    spec:
      schedulerName: gpu-scheduler
      resourceClaims: [{name: gpus, resourceClaimTemplateName: three-gpus}]
      containers:
        - name: main
          image: example.com/workload:v1
          resources: {claims: [{name: gpus}]}
