# Two jobs that each want whole H100 nodes in one rack. The job of two runs. No rack has four nodes, so the job of four holds nothing.
apiVersion: v1
kind: Namespace
metadata: {name: gangs}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {namespace: gangs, name: whole-node}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.nvidia.com, count: 8}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  namespace: gangs
  name: two
  annotations: {gpusched.io/required-topology: rack}
spec: {minMember: 2}
---
apiVersion: batch/v1
kind: Job
metadata: {namespace: gangs, name: two}
spec:
  parallelism: 2
  completions: 2
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: two}
    spec:
      schedulerName: gpu-scheduler
      restartPolicy: Never
      nodeSelector: {pool: h100}
      resourceClaims: [{name: gpu, resourceClaimTemplateName: whole-node}]
      containers:
        - name: main
          image: example.com/workload:v1
          resources: {claims: [{name: gpu}]}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  namespace: gangs
  name: four
  annotations: {gpusched.io/required-topology: rack}
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {namespace: gangs, name: four}
spec:
  parallelism: 4
  completions: 4
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: four}
    spec:
      schedulerName: gpu-scheduler
      restartPolicy: Never
      nodeSelector: {pool: h100}
      resourceClaims: [{name: gpu, resourceClaimTemplateName: whole-node}]
      containers:
        - name: main
          image: example.com/workload:v1
          resources: {claims: [{name: gpu}]}
