{{/*
Names do not depend on the release: a cluster has one scheduler of this name, and one device guard.

With `helm upgrade --reuse-values`, .Values has the defaults of the previous chart. Templates must
therefore accept the absence of any value that an earlier release did not have.
*/}}
{{- define "gpusched.selector" -}}
app.kubernetes.io/name: gpu-scheduler
{{- end }}

{{- define "gpusched.labels" -}}
{{ include "gpusched.selector" . }}
app.kubernetes.io/part-of: gpusched
{{- end }}

{{- define "gpusched.clusterMetadata" -}}
name: gpu-scheduler
labels:
  {{- include "gpusched.labels" . | nindent 2 }}
{{- end }}

{{- define "gpusched.metadata" -}}
namespace: {{ .Release.Namespace }}
{{ include "gpusched.clusterMetadata" . }}
{{- end }}

{{/*
Without this label, AKS adds a namespaceSelector to each webhook, and the leader keeps removing it.
*/}}
{{- define "gpusched.webhookMetadata" -}}
{{ include "gpusched.clusterMetadata" . }}
  admissions.enforcer/disabled: "true"
{{- end }}

{{- define "gpusched.image" -}}
{{- $image := .Values.image }}
{{- if $image.digest }}
{{- $image.repository }}{{ with $image.tag }}:{{ . }}{{ end }}@{{ $image.digest }}
{{- else }}
{{- $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end }}
{{- end }}

{{/*
The port for metrics and probes. On a control plane node's network, kube-scheduler listens on 10259.
*/}}
{{- define "gpusched.securePort" -}}
{{- $port := .Values.securePort | default (empty .Values.hostNetwork | ternary 10259 10359) | int }}
{{- if eq $port (int .Values.admission.port) }}
{{- fail (printf "securePort and admission.port must differ, but both are %d" $port) }}
{{- end }}
{{- $port }}
{{- end }}

{{- define "gpusched.subjects" -}}
subjects:
  - kind: ServiceAccount
    namespace: {{ .Release.Namespace }}
    name: gpu-scheduler
{{- end }}

{{- define "gpusched.config" -}}
{{- $typeMeta := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" }}
{{- merge (deepCopy .Values.config) $typeMeta | toYaml }}
{{- end }}

{{/*
Given (list $ SETTING KIND), prints something if a Prometheus Operator object of that kind is wanted.
*/}}
{{- define "gpusched.monitors" -}}
{{- $setting := index . 1 | toString }}
{{- $served := (first .).Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (last .)) }}
{{- if or (eq $setting "true") (and (eq $setting "auto") $served) }}yes{{ end }}
{{- end }}

{{- define "gpusched.monitoringMetadata" -}}
{{ include "gpusched.metadata" . }}
{{- with .Values.monitoring.labels }}
{{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
