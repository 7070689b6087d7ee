# MIG partitions, cut on demand from the counters of a GPU.
apiVersion: v1
kind: Namespace
metadata: {name: mig}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: mig, name: 3g-40gb}
spec:
  spec:
    devices:
      requests:
        - name: mig
          exactly:
            deviceClassName: mig.nvidia.com
            selectors:
              - cel:
                  expression: device.attributes['gpu.nvidia.com'].profile == '3g.40gb'
---
apiVersion: v1
kind: Pod
metadata: {namespace: mig, name: large}
spec:
  schedulerName: gpu-scheduler
  resourceClaims: [{name: gpu, resourceClaimTemplateName: 3g-40gb}]
  containers:
    - name: main
      image: example.com/workload:v1
      resources: {claims: [{name: gpu}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: mig, name: 1g-10gb}
spec:
  spec:
    devices:
      requests:
        - name: mig
          exactly:
            deviceClassName: mig.nvidia.com
            selectors:
              - cel:
                  expression: device.attributes['gpu.nvidia.com'].profile == '1g.10gb'
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: mig, name: small}
spec:
  replicas: 3
  selector: {matchLabels: {app: small}}
  template:
    metadata: {labels: {app: small}}
    spec:
      schedulerName: gpu-scheduler
      resourceClaims: [{name: gpu, resourceClaimTemplateName: 1g-10gb}]
      containers:
        - name: main
          image: example.com/workload:v1
          resources: {claims: [{name: gpu}]}
