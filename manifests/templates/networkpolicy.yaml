{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gpusched.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gpusched.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: {{ .Values.admission.port }}
      from:
        {{- toYaml .Values.networkPolicy.admissionFrom | nindent 8 }}
    - ports:
        - port: {{ include "gpusched.securePort" . }}
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
