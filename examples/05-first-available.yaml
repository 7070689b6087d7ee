# Alternatives in order of preference. The fleet has no H200, so the pod gets an MI300X.
apiVersion: v1
kind: Namespace
metadata: {name: fallback}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: fallback, name: large-memory}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          firstAvailable:
            - name: h200
              deviceClassName: gpu.nvidia.com
              selectors:
                - cel:
                    expression: device.attributes['gpu.nvidia.com'].productName.contains('H200')
            - name: mi300x
              deviceClassName: gpu.amd.com
            - name: any-two
              deviceClassName: gpu.nvidia.com
              count: 2
---
apiVersion: v1
kind: Pod
metadata: {namespace: fallback, name: infer}
spec:
  schedulerName: gpu-scheduler
  resourceClaims: [{name: gpu, resourceClaimTemplateName: large-memory}]
  containers:
    - name: main
      image: example.com/workload:v1
      resources: {claims: [{name: gpu}]}
