# Shares of a GPU's memory. Three notebooks pack onto one 80Gi GPU, which leaves the other whole.
apiVersion: v1
kind: Namespace
metadata: {name: shares}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: shares, name: quarter}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            capacity: {requests: {memory: 20Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: shares, name: notebook}
spec:
  replicas: 3
  selector: {matchLabels: {app: notebook}}
  template:
    metadata: {labels: {app: notebook}}
    spec:
      schedulerName: gpu-scheduler
      nodeSelector: {pool: shared}
      resourceClaims: [{name: gpu, resourceClaimTemplateName: quarter}]
      containers:
        - name: main
          image: example.com/workload:v1
          resources: {claims: [{name: gpu}]}
