apiVersion: v1
kind: Service
metadata:
  namespace: {{ .Release.Namespace }}
  name: gpu-scheduler-metrics
  labels:
    {{- include "gpusched.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  selector:
    {{- include "gpusched.selector" . | nindent 4 }}
  ports:
    - name: https
      port: {{ include "gpusched.securePort" . }}
      targetPort: https
{{- if include "gpusched.monitors" (list $ .Values.monitoring.serviceMonitor "ServiceMonitor") }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "gpusched.monitoringMetadata" . | nindent 2 }}
spec:
  # The alerts and the dashboard tell this scheduler from kube-scheduler by job="gpu-scheduler".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "gpusched.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: https
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        # Each replica signs its own certificate when it starts.
        insecureSkipVerify: true
{{- end }}
{{- if include "gpusched.monitors" (list $ .Values.monitoring.prometheusRule "PrometheusRule") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "gpusched.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Release.Namespace }}
  name: gpu-scheduler-dashboard
  labels:
    {{- include "gpusched.labels" . | nindent 4 }}
    {{- merge (dict) .Values.monitoring.labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  gpusched.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
