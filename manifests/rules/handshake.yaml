# Agreeing on a node with a driver's controller.
- apiGroups: [gpusched.io, resource.k8s.io]
  resources: [podschedulingcontexts]
  verbs: [list, watch, create, patch, delete]
# The classes of Kubernetes 1.30.
- apiGroups: [resource.k8s.io]
  resources: [resourceclasses]
  verbs: [list, watch]
