{{- $isCritical := has .Values.priorityClassName (list "system-cluster-critical" "system-node-critical") }}
{{- if and $isCritical (ne .Release.Namespace "kube-system") (ne (toString .Values.resourceQuota) "false") }}
# GKE admits pods of this priority class only if a quota covers it. The limit is never reached, because
# the quota also counts terminating pods, and pods of other workloads in the namespace.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "gpusched.metadata" . | nindent 2 }}
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [{{ .Values.priorityClassName }}]
{{- end }}
