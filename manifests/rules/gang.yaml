# Gangs.
- apiGroups: [scheduling.x-k8s.io, scheduling.k8s.io]
  resources: [podgroups]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [podgroups/status]
  verbs: [patch, update]
