# What `kubectl gpu` lists. The chart binds this role to nobody: it exposes the pod specs of all namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-scheduler-viewer
  labels:
    {{- include "gpusched.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, persistentvolumes, persistentvolumeclaims, limitranges, resourcequotas]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, devicetaintrules, resourceclaims, resourceclaimtemplates]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list]
  - apiGroups: [gpusched.io]
    resources: [spreadpolicies]
    verbs: [list]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses, podgroups]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities]
    verbs: [list]
