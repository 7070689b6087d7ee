# Two GPUs, each with an RDMA NIC on its own PCIe root.
apiVersion: v1
kind: Namespace
metadata: {name: rdma}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: rdma, name: two-pairs}
spec:
  spec:
    devices:
      requests:
        - name: gpu-0
          exactly: {deviceClassName: gpu.nvidia.com}
        - name: nic-0
          exactly:
            deviceClassName: dra.net
            selectors:
              - cel:
                  expression: device.attributes['dra.net'].rdma
        - name: gpu-1
          exactly: {deviceClassName: gpu.nvidia.com}
        - name: nic-1
          exactly:
            deviceClassName: dra.net
            selectors:
              - cel:
                  expression: device.attributes['dra.net'].rdma
      constraints:
        - requests: [gpu-0, nic-0]
          matchAttribute: resource.kubernetes.io/pcieRoot
        - requests: [gpu-1, nic-1]
          matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: v1
kind: Pod
metadata: {namespace: rdma, name: worker}
spec:
  schedulerName: gpu-scheduler
  nodeSelector: {pool: a100}
  resourceClaims: [{name: gpu, resourceClaimTemplateName: two-pairs}]
  containers:
    - name: main
      image: example.com/workload:v1
      resources: {claims: [{name: gpu}]}
