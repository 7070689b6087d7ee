apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpusched.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpusched.clusterMetadata" . | nindent 2 }}
rules:
  {{- range $path, $_ := .Files.Glob "rules/*.yaml" }}
  {{- $.Files.Get $path | trim | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "gpusched.clusterMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpu-scheduler
{{ include "gpusched.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpusched.metadata" . | nindent 2 }}
rules:
  # RBAC cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpu-scheduler]
    verbs: [get, update]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [gpu-scheduler]
    verbs: [get, update, patch]
  # Argo CD does not apply EndpointSlices. OpenShift requires the second resource for a pod's address.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices, endpointslices/restricted]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpusched.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gpu-scheduler
{{ include "gpusched.subjects" . }}
---
# Lets the scheduler check the client certificates of those who read its metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
  name: gpu-scheduler-authentication-reader
  labels:
    {{- include "gpusched.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
{{ include "gpusched.subjects" . }}
