apiVersion: v1
kind: Node
metadata: {name: n0, labels: {kubernetes.io/hostname: n0}}
status:
  capacity: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 4}
  allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 4}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: standard, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: disk.example.com
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: models}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: llm}
spec:
  replicas: 1
  selector: {matchLabels: {app: llm}}
  template:
    metadata: {labels: {app: llm}}
    spec:
      schedulerName: gpu-scheduler
      containers: [{name: main, image: example.com/work:1, resources: {limits: {nvidia.com/gpu: 1}}}]
      volumes: [{name: models, persistentVolumeClaim: {claimName: models}}]
